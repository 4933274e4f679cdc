/* A cluster's barrier, and the addresses of its blocks' shared memory. */
#include "ptx/run/machine.h"

enum { NO_RANK = 0xFF }; /* in an address; any access to it faults */

void ptx_recount_cluster_barrier(const Grid *grid, Cluster *cluster) {
    for (unsigned rank = 0; rank < grid->cluster_size; rank++)
        if (cluster->blocks[rank]->live_warps & ~cluster->blocks[rank]->arrived) return;
    for (unsigned rank = 0; rank < grid->cluster_size; rank++) {
        Block *block = cluster->blocks[rank];
        FOR_EACH_LANE(index, block->blocked) ptx_resume(&block->warps[index], block->warps[index].live);
        block->passed = block->arrived & ~block->blocked;
        block->arrived = block->blocked = 0;
    }
}

static bool count_arrival(Warp *warp, const Instruction *in, Lanes members) {
    Block *block = warp->block;
    uint32_t self = 1u << warp->index;
    if ((block->arrived | block->passed) & self)
        ptx_fault(warp, in, first_lane(members), PTX_RUN_ILLEGAL_INSTRUCTION,
                  "a second arrival at the cluster's barrier, with no wait after the first");
    block->arrived |= self;
    ptx_recount_cluster_barrier(warp->grid, block->cluster);
    return true;
}

static bool await_phase(Warp *warp, UNUSED const Instruction *in, UNUSED Lanes members) {
    Block *block = warp->block;
    uint32_t self = 1u << warp->index;
    bool passed = block->passed & self;
    block->passed &= ~self;
    if (!passed) block->blocked |= self;
    /* Blocks go on in order of rank, so the first may exit before the last reads from it. */
    ptx_end_turn(warp);
    return passed;
}

static void arrive(Warp *warp, UNUSED const Instruction *in, Lanes lanes) {
    ptx_wait_for_warp(warp, lanes, count_arrival);
}

static void wait_for_all(Warp *warp, UNUSED const Instruction *in, Lanes lanes) {
    ptx_wait_for_warp(warp, lanes, await_phase);
}

LANEWISE(map_address) {
    uint64_t rank = b < NO_RANK ? b : NO_RANK;
    return (a & ~((uint64_t)NO_RANK << RANK_SHIFT)) | rank << RANK_SHIFT;
}

LANEWISE(rank_of_address) { return (uint32_t)a >> RANK_SHIFT; }

const Form ptx_cluster_forms[] = {
    {"barrier", "cluster arrive release|relaxed? aligned?", 0, 0, "", arrive, 90},
    {"barrier", "cluster wait acquire? aligned?", 0, 0, "", wait_for_all, 90},
    {"mapa", "shared::cluster?", T(U32) | T(U64), 0, "Ttu", map_address, 90},
    {"getctarank", "shared::cluster?", T(U32) | T(U64), 0, "Ut", rank_of_address, 90},
    {0},
};
