/* Events: each remembers the mark that its last record put in a stream. */
#include "driver.h"

static CUresult event_get(CUevent handle, Event **event) {
    *event = handle_use(KIND_EVENT, handle);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult event_get_uncaptured(CUevent handle, Event **event) {
    TRY(event_get(handle, event));
    return capture_check_event(*event);
}

static void destroy(CUevent handle, Event *event) {
    handle_close(KIND_EVENT, handle);
    op_release(event->mark);
    free(event);
}

void events_leave_space(Space space) {
    FOR_EACH_HANDLE(KIND_EVENT, handle) {
        Event *event = handle_peek(KIND_EVENT, handle);
        if (event->space.id == space.id)
            destroy(handle, event);
    }
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER(cuEventCreate);
    unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    bool timed = !(flags & CU_EVENT_DISABLE_TIMING);
    REQUIRE(handle && !(flags & ~known), INVALID_VALUE);
    REQUIRE(!(timed && flags & CU_EVENT_INTERPROCESS), INVALID_VALUE);
    Event *event = allocate(sizeof *event);
    event->space = context_current()->space;
    event->timed = timed;
    *handle = handle_open(KIND_EVENT, event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER(cuEventDestroy_v2);
    Event *event;
    TRY(event_get(handle, &event));
    destroy(handle, event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
    ENTER(cuEventRecord);
    Event *event;
    Stream *stream;
    TRY(event_get(handle, &event));
    TRY(stream_get(stream_handle, &stream));
    REQUIRE(event->space.id == stream->space.id, INVALID_HANDLE);
    if (stream->capture)
        return capture_record(stream, event);
    TRY(capture_check_stream(stream));
    op_release(event->mark);
    event->mark = op_new(OP_MARK, 0);
    event->capture_id = 0;
    return stream_submit(stream, op_retain(event->mark));
}

CUresult cuEventQuery(CUevent handle) {
    ENTER(cuEventQuery);
    Event *event;
    TRY(event_get_uncaptured(handle, &event));
    return event->mark && !event->mark->done ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER_EVEN_IF_FAULTED(cuEventSynchronize);
    Event *event;
    TRY(event_get_uncaptured(handle, &event));
    Space space = event->space;
    return output_flush_all(space, queue_await(event->mark));
}

static CUresult elapsed(float *milliseconds, CUevent start_handle, CUevent end_handle) {
    REQUIRE(milliseconds, INVALID_VALUE);
    Event *start, *end;
    TRY(event_get_uncaptured(start_handle, &start));
    TRY(event_get_uncaptured(end_handle, &end));
    REQUIRE(start->timed && end->timed && start->mark && end->mark, INVALID_HANDLE);
    REQUIRE(start->space.id == end->space.id, INVALID_HANDLE);
    REQUIRE(start->mark->done && end->mark->done, NOT_READY);
    *milliseconds = (float)(int64_t)(end->mark->reached_ns - start->mark->reached_ns) / 1e6f;
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(cuEventElapsedTime);
    return elapsed(milliseconds, start, end);
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    ENTER(cuEventElapsedTime_v2);
    return elapsed(milliseconds, start, end);
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
    ENTER(cuStreamWaitEvent);
    Event *event;
    Stream *stream;
    TRY(stream_get(stream_handle, &stream));
    TRY(event_get(handle, &event));
    REQUIRE(flags != CU_EVENT_WAIT_EXTERNAL || !stream->capture, NOT_SUPPORTED);
    REQUIRE(flags == 0, INVALID_VALUE);
    stream->after_wait = true;
    if (stream->capture || event->capture_id)
        return capture_wait(stream, event);
    TRY(capture_check_stream(stream));
    queue_push_wait(stream, event->mark);
    return CUDA_SUCCESS;
}
