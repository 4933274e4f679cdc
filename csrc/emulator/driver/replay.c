/* Executable graphs: their launches, and the updates of their nodes. */
#include "launch.h"

typedef struct {
    Graph *graph;
    Op *last_launch;
} GraphExec;

static Graph *copy_of(const Graph *graph) {
    Graph *copy = allocate(sizeof *copy);
    *copy = (Graph){.refs = 1, .id = graph->id, .space = graph->space};
    Op **end = &copy->nodes;
    for (const Op *node = graph->nodes; node; node = node->next, end = &(*end)->next) {
        *end = op_copy_node(node);
        copy->kernels += node->kind == OP_KERNEL && !node->node.disabled;
    }
    return copy;
}

static CUresult check_modules_loaded(const Graph *graph) {
    for (const Op *node = graph->nodes; node; node = node->next) {
        if (node->kind == OP_KERNEL && !node->kernel.module->handle) {
            undefined_behaviour("the module of kernel '%s' has been unloaded",
                                node->kernel.code->name);
            return CUDA_ERROR_INVALID_VALUE;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph_handle,
                                     unsigned long long flags) {
    ENTER(cuGraphInstantiateWithFlags);
    unsigned long long harmless = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                  CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    Graph *graph = handle_use(KIND_GRAPH, graph_handle);
    REQUIRE(handle && graph && !(flags & ~harmless), INVALID_VALUE);
    TRY(check_modules_loaded(graph));
    GraphExec *exec = allocate(sizeof *exec);
    exec->graph = copy_of(graph);
    if (!graph->space.id) /* it was created, and has no node */
        exec->graph->space = context_current()->space;
    *handle = handle_open(KIND_GRAPH_EXEC, exec);
    return CUDA_SUCCESS;
}

static CUresult count_launch(CUgraphExec handle) {
    count_call(TALLY_GRAPH_LAUNCH);
    pthread_mutex_lock(&driver_lock);
    const GraphExec *exec = handle_peek(KIND_GRAPH_EXEC, handle);
    driver.replayed_kernels += exec ? exec->graph->kernels : 0;
    pthread_mutex_unlock(&driver_lock);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
    if (only_counting())
        return count_launch(handle);
    ENTER(cuGraphLaunch);
    Stream *stream;
    TRY(stream_get_in_current(stream_handle, &stream));
    GraphExec *exec = handle_use(KIND_GRAPH_EXEC, handle);
    REQUIRE(exec && exec->graph->space.id == stream->space.id, INVALID_VALUE);
    TRY(capture_check_stream(stream));
    TRY(check_modules_loaded(exec->graph));
    /* Launches of one instance never overlap, whatever their streams. */
    queue_push_wait(stream, exec->last_launch);
    op_release(exec->last_launch);
    exec->last_launch = op_new(OP_GRAPH, 0);
    exec->last_launch->graph = exec->graph;
    exec->graph->refs++;
    driver.replayed_kernels += exec->graph->kernels;
    return stream_submit(stream, op_retain(exec->last_launch));
}

/* Launches that are already queued keep the nodes that they have. */
static CUresult node_to_change(CUgraphExec handle, CUgraphNode node, Graph **graph, Op ***link) {
    GraphExec *exec = handle_use(KIND_GRAPH_EXEC, handle);
    REQUIRE(exec, INVALID_VALUE);
    if (exec->graph->refs > 1) {
        Graph *copy = copy_of(exec->graph);
        graph_release(exec->graph);
        exec->graph = copy;
    }
    *graph = exec->graph;
    *link = graph_find_node(exec->graph, node);
    REQUIRE(*link, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec handle, CUgraphNode node,
                                           const CUDA_KERNEL_NODE_PARAMS *params) {
    if (only_counting()) {
        count_call(TALLY_NODE_UPDATE);
        return CUDA_SUCCESS;
    }
    ENTER(cuGraphExecKernelNodeSetParams_v2);
    TRY(node_load(params));
    Graph *graph;
    Op **link;
    TRY(node_to_change(handle, node, &graph, &link));
    Op *before = *link;
    REQUIRE(before->kind == OP_KERNEL, INVALID_VALUE);
    TRY(node_op_new(params, graph->space, before->kernel.mode, link));
    (*link)->next = before->next;
    (*link)->node = before->node;
    (*link)->kernel.overlaps = before->kernel.overlaps;
    op_release(before);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec handle, CUgraphNode node, unsigned enabled) {
    ENTER(cuGraphNodeSetEnabled);
    Graph *graph;
    Op **link;
    TRY(node_to_change(handle, node, &graph, &link));
    Op *op = *link;
    REQUIRE(op->kind == OP_KERNEL || op->kind == OP_COPY || op->kind == OP_FILL, INVALID_VALUE);
    if (op->kind == OP_KERNEL)
        graph->kernels += op->node.disabled - !enabled;
    op->node.disabled = !enabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
    ENTER(cuGraphExecDestroy);
    GraphExec *exec = handle_use(KIND_GRAPH_EXEC, handle);
    REQUIRE(exec, INVALID_VALUE);
    handle_close(KIND_GRAPH_EXEC, handle);
    op_release(exec->last_launch);
    graph_release(exec->graph);
    free(exec);
    return CUDA_SUCCESS;
}
