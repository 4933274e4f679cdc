// Kernels whose blocks, or grids, work together. They need sm_90, so the tests compile them.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

// Each round, every block takes the next one's word and adds one.
extern "C" __global__ void __launch_bounds__(1024, 2) rotate(unsigned *words, unsigned rounds) {
    cg::grid_group grid = cg::this_grid();
    unsigned self = grid.block_rank();
    bool acts = threadIdx.x == blockDim.x - 1;
    if (acts) words[self] = self;
    for (unsigned round = 0; round < rounds; round++) {
        grid.sync();
        unsigned next = words[(self + 1) % grid.num_blocks()];
        grid.sync();
        if (acts) words[self] = next + 1;
    }
}

extern "C" __global__ void describe(unsigned *out) {
    cg::cluster_group cluster = cg::this_cluster();
    dim3 index = cluster.block_index(), shape = cluster.dim_blocks();
    dim3 id = __clusterIdx(), count = __clusterGridDimInClusters();
    unsigned facts[] = {index.x, index.y, index.z, shape.x, shape.y, shape.z, id.x, id.y, id.z,
                        count.x, count.y, count.z, cluster.block_rank(), cluster.num_blocks(),
                        __clusterDimIsSpecified()};
    out += 15 * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
    for (unsigned fact : facts) *out++ = fact;
}

// Gives the index of the cluster's next block, and the number of threads in the cluster.
__device__ void trade(unsigned *out, bool sync_first, bool sync_last) {
    __shared__ unsigned index, visitors;
    cg::cluster_group cluster = cg::this_cluster();
    index = blockIdx.x;
    visitors = 0;
    if (sync_first) cluster.sync();
    unsigned *next = cluster.map_shared_rank(&index, (cluster.block_rank() + 1) % cluster.num_blocks());
    for (unsigned rank = 0; rank < cluster.num_blocks(); rank++)
        atomicAdd(cluster.map_shared_rank(&visitors, rank), 1);
    out[2 * blockIdx.x] = *next;
    if (sync_last) cluster.sync();
    out[2 * blockIdx.x + 1] = visitors;
}

extern "C" __global__ void exchange(unsigned *out, unsigned sync_first, unsigned sync_last) {
    trade(out, sync_first, sync_last);
}

extern "C" __global__ void __cluster_dims__(4) exchange_in_fours(unsigned *out) {
    trade(out, true, true);
}

// The trigger comes before the work (1), after it (2), after it and a fence (3), or never (0).
extern "C" __global__ void produce(unsigned *words, unsigned trigger) {
    if (trigger == 1) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    words[blockIdx.x * blockDim.x + threadIdx.x] += 1;
    if (trigger == 3) __threadfence();
    if (trigger >= 2) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

// Gives a word as it is before the wait, and after it.
extern "C" __global__ void consume(volatile unsigned *words, unsigned *seen, unsigned waits) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    seen[2 * i] = words[i];
    if (waits) asm volatile("griddepcontrol.wait;" ::: "memory");
    seen[2 * i + 1] = words[i];
}

// A link of a chain. Before its wait, it lets the next one start.
extern "C" __global__ void relay(unsigned *words, unsigned digit, unsigned syncs) {
    if (!syncs || blockIdx.x == 0) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
    if (syncs == 1) cg::this_cluster().sync();
    if (syncs == 2) cg::this_grid().sync();
    asm volatile("griddepcontrol.wait;" ::: "memory");
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    words[i] = 10 * words[i] + digit;
}

extern "C" __global__ void await_word(volatile unsigned *word) {
    while (!*word) {}
}
