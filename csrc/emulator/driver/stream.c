/* Streams, and the implicit order between the legacy stream and blocking ones. */
#include "driver.h"

Stream *stream_new(Context *context, unsigned flags, int priority) {
    Stream *stream = must_have(malloc(sizeof *stream));
    *stream = (Stream){
        .refs = 1,
        .context = context,
        .space = context->space,
        .sm_count = context->sm_count,
        .sms = context->sms,
        .blocking = !(flags & CU_STREAM_NON_BLOCKING),
        .priority = priority > 0 ? 0 : priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority,
    };
    return stream;
}

void stream_release(Stream *stream) {
    if (--stream->refs == 0)
        free(stream);
}

static Stream *open_stream(Context *context, unsigned flags, int priority) {
    Stream *stream = stream_new(context, flags, priority);
    stream->handle = handle_open(KIND_STREAM, stream);
    return stream;
}

/* Work already queued still runs. */
static void close_stream(Stream *stream) {
    capture_leave(stream);
    handle_close(KIND_STREAM, stream->handle);
    stream_release(stream);
}

void streams_leave_context(Context *context) {
    FOR_EACH_HANDLE(KIND_STREAM, handle) {
        Stream *stream = handle_peek(KIND_STREAM, handle);
        if (stream->context != context)
            continue;
        capture_leave(stream);
        stream->context = NULL;
        /* A green context does not destroy its streams: they leak. */
        if (!context->green)
            close_stream(stream);
    }
    FOR_EACH_BUSY(stream)
        if (stream->context == context)
            stream->context = NULL;
    stream_release(context->legacy);
    context->legacy = NULL;
}

static Stream *per_thread_stream(Context *context) {
    FOR_EACH_HANDLE(KIND_STREAM, handle) {
        Stream *stream = handle_peek(KIND_STREAM, handle);
        if (stream->context == context && stream->thread == this_thread.id)
            return stream;
    }
    Stream *stream = open_stream(context, 0, 0);
    stream->thread = this_thread.id;
    return stream;
}

static bool is_default(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

CUresult stream_get(CUstream handle, Stream **stream) {
    if (!is_default(handle)) {
        *stream = handle_use(KIND_STREAM, handle);
        REQUIRE(*stream, INVALID_HANDLE);
        REQUIRE((*stream)->context, CONTEXT_IS_DESTROYED);
        return CUDA_SUCCESS;
    }
    Context *context;
    TRY(context_get(NULL, &context));
    REQUIRE(handle != CU_STREAM_PER_THREAD || !context->green, INVALID_HANDLE);
    *stream = handle == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy;
    return CUDA_SUCCESS;
}

CUresult stream_get_in_current(CUstream handle, Stream **stream) {
    Context *context;
    TRY(context_get(NULL, &context));
    TRY(stream_get(handle, stream));
    REQUIRE((*stream)->space.id == context->space.id, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

/* ---- Ordering ---- */

static bool legacy_waits_for(const Stream *legacy, const Stream *other) {
    return other != legacy && other->blocking && other->context == legacy->context;
}

static void order_implicitly(Stream *stream) {
    if (stream->legacy) {
        FOR_EACH_BUSY(other)
            if (legacy_waits_for(stream, other))
                queue_push_wait(stream, other->tail);
    } else if (stream->blocking) {
        queue_push_wait(stream, stream->context->legacy->tail);
    }
}

CUresult stream_submit(Stream *stream, Op *op) {
    /* A wait counts even if it was already over, so that the outcome does not depend on timing. */
    if (op->kind == OP_KERNEL)
        op->kernel.overlaps = op->kernel.mode.dependent && !stream->after_wait;
    stream->after_wait = false;
    if (stream->capture)
        return capture_add(stream, op);
    CUresult conflict = capture_check_stream(stream);
    if (conflict) {
        op_release(op);
        return conflict;
    }
    bool is_work = op_is_work(op);
    order_implicitly(stream);
    queue_push(stream, op);
    return is_work ? queue_await_room(stream) : CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream handle) {
    ENTER(cuStreamQuery);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    TRY(capture_check_stream(stream));
    if (stream->legacy)
        FOR_EACH_BUSY(other)
            REQUIRE(!legacy_waits_for(stream, other), NOT_READY);
    return stream->head ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle) {
    ENTER_EVEN_IF_FAULTED(cuStreamSynchronize);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    TRY(capture_check_stream(stream));
    if (stream->legacy)
        order_implicitly(stream);
    Space space = stream->space;
    return output_flush_all(space, queue_await(stream->tail));
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *data) {
    ENTER(cuLaunchHostFunc);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    REQUIRE(function, INVALID_VALUE);
    Op *op = op_new(OP_HOST_FUNCTION, 0);
    op->host.function = function;
    op->host.data = data;
    return stream_submit(stream, op);
}

/* ---- Creating and destroying ---- */

static CUresult create(CUstream *handle, Context *context, unsigned flags, int priority) {
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *handle = open_stream(context, flags, priority)->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER(cuStreamCreate);
    return create(handle, context_current(), flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
    ENTER(cuStreamCreateWithPriority);
    return create(handle, context_current(), flags, priority);
}

CUresult cuGreenCtxStreamCreate(CUstream *handle, CUgreenCtx green, unsigned flags, int priority) {
    ENTER(cuGreenCtxStreamCreate);
    Context *context = handle_use(KIND_GREEN_CONTEXT, green);
    REQUIRE(context, INVALID_CONTEXT);
    REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    return create(handle, context, flags, priority);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
    ENTER(cuStreamDestroy_v2);
    REQUIRE(!is_default(handle), INVALID_HANDLE);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    close_stream(stream);
    return CUDA_SUCCESS;
}

/* ---- Queries ---- */

static CUresult get_for_query(CUstream handle, const void *answer, Stream **stream) {
    REQUIRE(answer, INVALID_VALUE);
    return stream_get(handle, stream);
}

CUresult cuStreamGetPriority(CUstream handle, int *priority) {
    ENTER(cuStreamGetPriority);
    Stream *stream;
    TRY(get_for_query(handle, priority, &stream));
    *priority = stream->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
    ENTER(cuStreamGetFlags);
    Stream *stream;
    TRY(get_for_query(handle, flags, &stream));
    *flags = stream->blocking ? 0 : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    ENTER(cuStreamGetCtx);
    Stream *stream;
    TRY(get_for_query(handle, context, &stream));
    *context = stream->context->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *context, CUgreenCtx *green) {
    ENTER(cuStreamGetCtx_v2);
    Stream *stream;
    TRY(get_for_query(handle, context, &stream));
    *context = space_owner(stream->space);
    if (green)
        *green = stream->context->green;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream handle, CUgreenCtx *green) {
    ENTER(cuStreamGetGreenCtx);
    Stream *stream;
    TRY(get_for_query(handle, green, &stream));
    *green = stream->context->green;
    return CUDA_SUCCESS;
}
