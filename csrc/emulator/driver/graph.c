/* Captured graphs, which never change, and their executable instances, whose kernel nodes can. */
#include "launch.h"

typedef struct {
    Graph *graph;
    Op *last_launch;
} GraphExec;

typedef struct {
    uint64_t graph_id;
    size_t index;
} Node;

void graph_release(Graph *graph) {
    if (--graph->refs > 0)
        return;
    for (Op *node = graph->nodes, *next; node; node = next) {
        next = node->next;
        op_release(node);
    }
    free(graph);
}

static Graph *graph_retain(Graph *graph) {
    graph->refs++;
    return graph;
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
    exec->graph = graph_retain(graph);
    *handle = handle_open(KIND_GRAPH_EXEC, exec);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle) {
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
    exec->last_launch->graph = graph_retain(exec->graph);
    return stream_submit(stream, op_retain(exec->last_launch));
}

static CUgraphNode handle_of_node(const Graph *graph, size_t index) {
    FOR_EACH_HANDLE(KIND_GRAPH_NODE, handle) {
        const Node *node = handle_peek(KIND_GRAPH_NODE, handle);
        if (node->graph_id == graph->id && node->index == index)
            return handle;
    }
    Node *node = allocate(sizeof *node);
    *node = (Node){graph->id, index};
    return handle_open(KIND_GRAPH_NODE, node);
}

/* No order is promised, so the last node comes first. */
CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    ENTER(cuGraphGetNodes);
    const Graph *graph = handle_use(KIND_GRAPH, handle);
    REQUIRE(graph && count, INVALID_VALUE);
    size_t total = 0;
    for (const Op *node = graph->nodes; node; node = node->next)
        total++;
    for (size_t i = 0; nodes && i < *count; i++)
        nodes[i] = i < total ? handle_of_node(graph, total - 1 - i) : NULL;
    *count = nodes ? smaller(*count, total) : total;
    return CUDA_SUCCESS;
}

/* The original, and launches already queued, keep the nodes that they have. */
static void own_nodes(GraphExec *exec) {
    if (exec->graph->refs == 1)
        return;
    Graph *copy = allocate(sizeof *copy);
    *copy = (Graph){.refs = 1, .id = exec->graph->id, .space = exec->graph->space};
    Op **end = &copy->nodes;
    for (const Op *node = exec->graph->nodes; node; node = node->next, end = &(*end)->next)
        *end = op_copy_node(node);
    graph_release(exec->graph);
    exec->graph = copy;
}

CUresult cuGraphExecKernelNodeSetParams_v2(CUgraphExec handle, CUgraphNode node_handle,
                                           const CUDA_KERNEL_NODE_PARAMS *params) {
    ENTER(cuGraphExecKernelNodeSetParams_v2);
    REQUIRE(params, INVALID_VALUE);
    REQUIRE(params->func || !params->kern, NOT_SUPPORTED);
    TRY(function_load(params->func));
    GraphExec *exec = handle_use(KIND_GRAPH_EXEC, handle);
    const Node *node = handle_use(KIND_GRAPH_NODE, node_handle);
    Function *function = handle_use(KIND_FUNCTION, params->func);
    REQUIRE(exec && node && function && node->graph_id == exec->graph->id, INVALID_VALUE);
    REQUIRE(function->module->space.id == exec->graph->space.id, INVALID_VALUE);
    own_nodes(exec);
    Op **link = &exec->graph->nodes;
    for (size_t i = 0; i < node->index; i++)
        link = &(*link)->next;
    Op *before = *link;
    REQUIRE(before->kind == OP_KERNEL, INVALID_VALUE);
    CUlaunchConfig config = {
        params->gridDimX,  params->gridDimY,  params->gridDimZ,       params->blockDimX,
        params->blockDimY, params->blockDimZ, params->sharedMemBytes, NULL, NULL, 0,
    };
    TRY(kernel_op_new(function, &config, before->kernel.mode, params->kernelParams, params->extra,
                      link));
    (*link)->next = before->next;
    (*link)->kernel.overlaps = before->kernel.overlaps;
    op_release(before);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER(cuGraphDestroy);
    Graph *graph = handle_use(KIND_GRAPH, handle);
    REQUIRE(graph, INVALID_VALUE);
    FOR_EACH_HANDLE(KIND_GRAPH_NODE, node_handle) {
        Node *node = handle_peek(KIND_GRAPH_NODE, node_handle);
        if (node->graph_id == graph->id) {
            handle_close(KIND_GRAPH_NODE, node_handle);
            free(node);
        }
    }
    handle_close(KIND_GRAPH, handle);
    graph_release(graph);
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
