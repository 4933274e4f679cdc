/* Which clusters a function may have, and how many of them the device holds. */
#include "launch.h"

/* A cluster stays within one group of SMs (a GPC). Real groups differ from card to card; filling
 * each in turn leaves a small last one, which large clusters cannot use. */
enum { GROUP_SMS = 18 };

static unsigned largest_allowed(const Function *function) {
    if (device_capability() < CLUSTER_CAPABILITY)
        return 0;
    bool any = function_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    unsigned limit = any ? PTX_MAX_CLUSTER_BLOCKS : PORTABLE_CLUSTER_BLOCKS;
    uint32_t compiled = function->code->max_cluster_blocks;
    return compiled ? (unsigned)smaller(compiled, limit) : limit;
}

static bool is_given(const uint32_t cluster[3]) { return cluster[0] || cluster[1] || cluster[2]; }

static bool get_required(const Function *function, uint32_t cluster[3]) {
    for (int axis = 0; axis < 3; axis++)
        cluster[axis] =
            (uint32_t)function_attribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + axis);
    return is_given(cluster);
}

CUresult cluster_choose(const Function *function, const uint32_t asked[3], uint32_t cluster[3],
                        unsigned *size) {
    if (!get_required(function, cluster))
        memcpy(cluster, asked, 3 * sizeof *asked);
    REQUIRE(!is_given(asked) || !memcmp(cluster, asked, 3 * sizeof *asked), INVALID_CLUSTER_SIZE);
    *size = is_given(cluster);
    if (!*size)
        return function->code->needs_cluster ? CUDA_ERROR_INVALID_CLUSTER_SIZE : CUDA_SUCCESS;
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(cluster[axis] > 0 && cluster[axis] <= largest_allowed(function) / *size,
                INVALID_CLUSTER_SIZE);
        *size *= cluster[axis];
    }
    return CUDA_SUCCESS;
}

/* Nothing promises that two blocks of a cluster can share an SM, so here they cannot. */
static unsigned resident_in_group(unsigned size, unsigned per_sm, unsigned sms) {
    return sms < size ? 0 : per_sm * sms / size;
}

unsigned clusters_resident(unsigned size, unsigned per_sm, unsigned sm_count) {
    return sm_count / GROUP_SMS * resident_in_group(size, per_sm, GROUP_SMS) +
           resident_in_group(size, per_sm, sm_count % GROUP_SMS);
}

/* ---- Queries ---- */

typedef struct {
    Function *function;
    LaunchMode mode;
    unsigned per_sm;
} Query;

static CUresult read_query(const int *answer, CUfunction handle, const CUlaunchConfig *config,
                           Query *query) {
    REQUIRE(answer && config, INVALID_VALUE);
    Stream *stream;
    unsigned threads;
    TRY(launch_target(handle, config->hStream, NULL, &query->function, &stream));
    TRY(launch_mode(config, stream, &query->mode));
    TRY(launch_check_block(config, &threads));
    query->per_sm = blocks_per_sm(query->function, threads, config->sharedMemBytes);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction handle, const CUlaunchConfig *config) {
    ENTER(cuOccupancyMaxActiveClusters);
    Query query;
    TRY(read_query(count, handle, config, &query));
    uint32_t cluster[3];
    unsigned size;
    TRY(cluster_choose(query.function, query.mode.cluster, cluster, &size));
    REQUIRE(size > 0, INVALID_CLUSTER_SIZE);
    /* It takes a launch's configuration, so the grid has to be one that could be launched. */
    const uint32_t grid[] = {config->gridDimX, config->gridDimY, config->gridDimZ};
    for (int axis = 0; axis < 3; axis++) {
        REQUIRE(grid[axis] > 0, INVALID_VALUE);
        REQUIRE(query.function->code->grid_counts_clusters || grid[axis] % cluster[axis] == 0,
                INVALID_CLUSTER_SIZE);
    }
    *count = (int)clusters_resident(size, query.per_sm, query.mode.sm_count);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction handle,
                                            const CUlaunchConfig *config) {
    ENTER(cuOccupancyMaxPotentialClusterSize);
    Query query;
    TRY(read_query(size, handle, config, &query));
    uint32_t required[3];
    if (get_required(query.function, required)) {
        uint64_t area = smaller((uint64_t)required[0] * required[1], INT32_MAX);
        *size = (int)smaller(area * required[2], INT32_MAX);
        return CUDA_SUCCESS;
    }
    unsigned largest = largest_allowed(query.function);
    while (largest > 0 && !clusters_resident(largest, query.per_sm, query.mode.sm_count))
        largest--;
    *size = (int)largest;
    return CUDA_SUCCESS;
}
