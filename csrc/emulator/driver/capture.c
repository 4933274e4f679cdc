/* Stream capture, and the rules behind errors 900 to 908. */
#include "driver.h"

struct Capture {
    Capture *next;
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    bool invalidated;
    Graph *graph;
    Op **end_of_nodes;
    unsigned lanes;
    Stream *streams[MAX_CAPTURE_STREAMS];     /* the origin first; NULL once destroyed */
    Op *last_nodes[MAX_CAPTURE_STREAMS];
    CaptureClock clocks[MAX_CAPTURE_STREAMS]; /* what each stream's next node would depend on */
};

static Capture *captures;

#define FOR_EACH_CAPTURE(capture)                                                                  \
    for (Capture *capture = captures; capture; capture = capture->next)

static CUresult invalidate(Capture *capture, CUresult error) {
    capture->invalidated = true;
    return error;
}

static Capture *capture_of(const Event *event) {
    FOR_EACH_CAPTURE(capture)
        if (capture->id == event->capture_id)
            return capture;
    return NULL;
}

static void join(Capture *capture, Stream *stream) {
    stream->capture = capture;
    stream->lane = capture->lanes++;
    capture->streams[stream->lane] = stream;
}

/* Returns the graph, which the caller now owns. */
static Graph *finish(Capture *capture) {
    for (unsigned lane = 0; lane < capture->lanes; lane++)
        if (capture->streams[lane])
            capture->streams[lane]->capture = NULL;
    Capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    Graph *graph = capture->graph;
    free(capture);
    return graph;
}

void capture_leave(Stream *stream) {
    Capture *capture = stream->capture;
    if (!capture)
        return;
    capture->streams[stream->lane] = NULL;
    stream->capture = NULL;
    if (stream->lane == 0)
        graph_destroy(finish(capture));
}

/* ---- Calls that conflict with a capture ---- */

static bool forbids_unsafe_calls(const Capture *capture) {
    if (this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture->thread == this_thread.id)
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           this_thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

static bool blocks_legacy(const Capture *capture, const Stream *legacy) {
    for (unsigned lane = 0; lane < capture->lanes; lane++) {
        const Stream *stream = capture->streams[lane];
        if (stream && stream->blocking && stream->context == legacy->context)
            return true;
    }
    return false;
}

CUresult capture_check_thread(void) {
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_CAPTURE(capture)
        if (forbids_unsafe_calls(capture))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult capture_check_space(Space space) {
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_CAPTURE(capture)
        if (capture->graph->space.id == space.id)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

CUresult capture_check_stream(const Stream *stream) {
    if (stream->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUresult result = CUDA_SUCCESS;
    FOR_EACH_CAPTURE(capture)
        if (stream->legacy && blocks_legacy(capture, stream))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

CUresult capture_check_event(const Event *event) {
    if (!event->capture_id)
        return CUDA_SUCCESS;
    Capture *capture = capture_of(event);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_CAPTURED_EVENT;
}

/* ---- Calls that a capture records ---- */

CUresult capture_add(Stream *stream, Op *op) {
    Capture *capture = stream->capture;
    if (capture->invalidated) {
        op_release(op);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    /* A dependent goes right behind its primary, ahead of what other streams have added since. */
    Op *last = capture->last_nodes[stream->lane];
    if (op->kind == OP_KERNEL)
        op->kernel.overlaps &= last && last->kind == OP_KERNEL;
    Op **link = op->kind == OP_KERNEL && op->kernel.overlaps ? &last->next : capture->end_of_nodes;
    driver.captured_kernels += op->kind == OP_KERNEL;
    op->node.id = new_id();
    op->next = *link;
    *link = capture->last_nodes[stream->lane] = op;
    if (!op->next)
        capture->end_of_nodes = &op->next;
    capture->clocks[stream->lane].nodes[stream->lane]++;
    return CUDA_SUCCESS;
}

CUresult capture_record(Stream *stream, Event *event) {
    REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    event->capture_id = stream->capture->id;
    event->clock = stream->capture->clocks[stream->lane];
    return CUDA_SUCCESS;
}

/* The stream is capturing, or the event was recorded in a capture, or both. */
CUresult capture_wait(Stream *stream, const Event *event) {
    Capture *capture = capture_of(event);
    if (!capture) {
        REQUIRE(stream->capture, CAPTURED_EVENT);
        REQUIRE(!stream->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
        bool recorded = event->mark || event->capture_id;
        return recorded ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                        : CUDA_SUCCESS;
    }
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    if (stream->legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture && stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (!stream->capture) {
        REQUIRE(capture->lanes < MAX_CAPTURE_STREAMS, NOT_SUPPORTED);
        REQUIRE(stream->space.id == capture->graph->space.id, NOT_SUPPORTED);
        join(capture, stream);
    }
    CaptureClock *clock = &capture->clocks[stream->lane];
    for (unsigned lane = 0; lane < capture->lanes; lane++)
        if (clock->nodes[lane] < event->clock.nodes[lane])
            clock->nodes[lane] = event->clock.nodes[lane];
    return CUDA_SUCCESS;
}

/* ---- Entry points ---- */

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
    ENTER(cuStreamBeginCapture_v2);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(!stream->legacy, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    Graph *graph = graph_new(stream->space);
    Capture *capture = allocate(sizeof *capture);
    *capture = (Capture){
        .next = captures,
        .id = new_id(),
        .thread = this_thread.id,
        .mode = mode,
        .graph = graph,
        .end_of_nodes = &graph->nodes,
    };
    captures = capture;
    join(capture, stream);
    return CUDA_SUCCESS;
}

static CUresult outcome(const Capture *capture) {
    REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread.id,
            STREAM_CAPTURE_WRONG_THREAD);
    REQUIRE(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    for (unsigned lane = 1; lane < capture->lanes; lane++)
        REQUIRE(capture->clocks[0].nodes[lane] == capture->clocks[lane].nodes[lane],
                STREAM_CAPTURE_UNJOINED);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph_handle) {
    ENTER(cuStreamEndCapture);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    if (graph_handle)
        *graph_handle = NULL;
    REQUIRE(stream->capture, ILLEGAL_STATE);
    if (stream->lane != 0)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = outcome(stream->capture);
    Graph *graph = finish(stream->capture);
    if (result == CUDA_SUCCESS && graph_handle)
        *graph_handle = handle_open(KIND_GRAPH, graph);
    else
        graph_destroy(graph);
    return result;
}

static CUresult read_status(const Stream *stream, CUstreamCaptureStatus *status) {
    REQUIRE(status, INVALID_VALUE);
    FOR_EACH_CAPTURE(capture)
        REQUIRE(!stream->legacy || !blocks_legacy(capture, stream), STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    ENTER(cuStreamIsCapturing);
    Stream *stream;
    TRY(stream_get(handle, &stream));
    return read_status(stream, status);
}

/* It gives no unfinished graph, and no dependencies that a wait for an event has added. */
static CUresult describe(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **dependencies, size_t *count) {
    Stream *stream;
    TRY(stream_get(handle, &stream));
    TRY(read_status(stream, status));
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        return CUDA_SUCCESS;
    REQUIRE(!graph && !((dependencies || count) && stream->after_wait), NOT_SUPPORTED);
    Op *last = stream->capture->last_nodes[stream->lane];
    if (id)
        *id = stream->capture->id;
    if (dependencies)
        *dependencies = last ? graph_node_handle(stream->capture->graph, last) : NULL;
    if (count)
        *count = last != NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies,
                                   size_t *count) {
    ENTER(cuStreamGetCaptureInfo_v2);
    return describe(handle, status, id, graph, dependencies, count);
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies,
                                   const CUgraphEdgeData **edges, size_t *count) {
    static const CUgraphEdgeData ordinary;
    ENTER(cuStreamGetCaptureInfo_v3);
    REQUIRE(dependencies || !edges, INVALID_VALUE);
    if (edges)
        *edges = &ordinary;
    return describe(handle, status, id, graph, dependencies, count);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(cuThreadExchangeStreamCaptureMode);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode previous = this_thread.capture_mode;
    this_thread.capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
