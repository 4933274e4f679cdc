/* Graphs and their nodes. */
#include "launch.h"

typedef struct {
    uint64_t graph_id, id;
} Node;

Graph *graph_new(Space space) {
    Graph *graph = allocate(sizeof *graph);
    *graph = (Graph){.refs = 1, .id = new_id(), .space = space};
    return graph;
}

void graph_release(Graph *graph) {
    if (--graph->refs > 0)
        return;
    for (Op *node = graph->nodes, *next; node; node = next) {
        next = node->next;
        op_release(node);
    }
    free(graph);
}

void graph_destroy(Graph *graph) {
    for (const Op *op = graph->nodes; op; op = op->next) {
        if (op->node.handle) {
            free(handle_peek(KIND_GRAPH_NODE, op->node.handle));
            handle_close(KIND_GRAPH_NODE, op->node.handle);
        }
    }
    graph_release(graph);
}

const CUgraphNode *graph_node_handle(const Graph *graph, Op *op) {
    if (!op->node.handle) {
        Node *node = allocate(sizeof *node);
        *node = (Node){graph->id, op->node.id};
        op->node.handle = handle_open(KIND_GRAPH_NODE, node);
    }
    return &op->node.handle;
}

Op **graph_find_node(Graph *graph, CUgraphNode handle) {
    const Node *node = handle_use(KIND_GRAPH_NODE, handle);
    if (node && node->graph_id == graph->id)
        for (Op **link = &graph->nodes; *link; link = &(*link)->next)
            if ((*link)->node.id == node->id)
                return link;
    return NULL;
}

CUresult node_load(const CUDA_KERNEL_NODE_PARAMS *params) {
    REQUIRE(params, INVALID_VALUE);
    REQUIRE(params->func || !params->kern, NOT_SUPPORTED);
    return function_load(params->func);
}

CUresult node_op_new(const CUDA_KERNEL_NODE_PARAMS *params, Space space, LaunchMode mode, Op **op) {
    Function *function = handle_use(KIND_FUNCTION, params->func);
    REQUIRE(function && function->module->space.id == space.id, INVALID_VALUE);
    REQUIRE(!(mode.cooperative && params->extra), INVALID_VALUE);
    CUlaunchConfig config = {
        params->gridDimX,  params->gridDimY,  params->gridDimZ,       params->blockDimX,
        params->blockDimY, params->blockDimZ, params->sharedMemBytes, NULL, NULL, 0,
    };
    return kernel_op_new(function, &config, mode, params->kernelParams, params->extra, op);
}

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    ENTER(cuGraphCreate);
    REQUIRE(handle && flags == 0, INVALID_VALUE);
    *handle = handle_open(KIND_GRAPH, graph_new((Space){0}));
    return CUDA_SUCCESS;
}

/* A new node runs as early as its dependencies allow, so that a missing one shows. */
static CUresult place_after(Graph *graph, const CUgraphNode *dependencies, size_t count,
                            Op ***place) {
    REQUIRE(dependencies || count == 0, INVALID_VALUE);
    Op **link = &graph->nodes;
    for (size_t i = 0; i < count; i++) {
        Op **found = graph_find_node(graph, dependencies[i]);
        REQUIRE(found, INVALID_VALUE);
        for (size_t earlier = 0; earlier < i; earlier++)
            REQUIRE(dependencies[earlier] != dependencies[i], INVALID_VALUE);
        for (Op *later = *link; later; later = later->next)
            if (later == *found)
                link = &later->next;
    }
    while (*link && (*link)->kind == OP_KERNEL && (*link)->kernel.overlaps)
        link = &(*link)->next;
    *place = link;
    return CUDA_SUCCESS;
}

/* The node runs on the current context's SMs, wherever the graph is launched. */
CUresult cuGraphAddKernelNode_v2(CUgraphNode *node_handle, CUgraph handle,
                                 const CUgraphNode *dependencies, size_t count,
                                 const CUDA_KERNEL_NODE_PARAMS *params) {
    ENTER(cuGraphAddKernelNode_v2);
    TRY(node_load(params));
    Context *context;
    TRY(context_get(NULL, &context));
    Graph *graph = handle_use(KIND_GRAPH, handle);
    REQUIRE(node_handle && graph, INVALID_VALUE);
    REQUIRE(!graph->nodes || graph->space.id == context->space.id, NOT_SUPPORTED);
    Op **link, *op;
    TRY(place_after(graph, dependencies, count, &link));
    LaunchMode mode = {.sm_count = context->sm_count, .sms = context->sms};
    TRY(node_op_new(params, context->space, mode, &op));
    graph->space = context->space;
    op->node.id = new_id();
    op->next = *link;
    *link = op;
    *node_handle = *graph_node_handle(graph, op);
    return CUDA_SUCCESS;
}

/* No order is promised, so the last node comes first. */
CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    ENTER(cuGraphGetNodes);
    const Graph *graph = handle_use(KIND_GRAPH, handle);
    REQUIRE(graph && count, INVALID_VALUE);
    size_t total = 0;
    for (const Op *node = graph->nodes; node; node = node->next)
        total++;
    for (size_t i = total; nodes && i < *count; i++)
        nodes[i] = NULL;
    size_t place = total;
    for (Op *node = graph->nodes; nodes && node; node = node->next)
        if (--place < *count)
            nodes[place] = *graph_node_handle(graph, node);
    *count = nodes ? smaller(*count, total) : total;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER(cuGraphDestroy);
    Graph *graph = handle_use(KIND_GRAPH, handle);
    REQUIRE(graph, INVALID_VALUE);
    handle_close(KIND_GRAPH, handle);
    graph_destroy(graph);
    return CUDA_SUCCESS;
}
