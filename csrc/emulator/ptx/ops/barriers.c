/* A block's barriers. A warp's lanes first meet each other, and then arrive as one. */
#include "ptx/run/machine.h"

static void release_if_complete(Block *block, Barrier *barrier) {
    bool complete = barrier->expected ? barrier->arrivals >= barrier->expected
                                      : !(block->live_warps & ~barrier->arrived);
    if (!barrier->arrivals || !complete) return;
    uint64_t result = barrier->reduction == OP_AND  ? barrier->votes == barrier->voters
                      : barrier->reduction == OP_OR ? barrier->votes != 0
                                                    : barrier->votes;
    FOR_EACH_LANE(index, barrier->blocked) {
        Warp *warp = &block->warps[index];
        if (barrier->reduction) fill_row(warp->exchange.results[0], result);
        ptx_resume(warp, warp->live);
    }
    *barrier = (Barrier){0};
}

void ptx_recount_barriers(Block *block) {
    for (unsigned i = 0; i < BARRIER_COUNT; i++)
        if (block->barriers[i].arrivals) release_if_complete(block, &block->barriers[i]);
}

static void count_arrival(Warp *warp, const Instruction *in, Lanes members, bool waits) {
    unsigned lane = first_lane(members);
    Row *sources = warp->exchange.sources;
    uint64_t id = sources[0][lane], threads = sources[1][lane];
    if (id >= BARRIER_COUNT || threads % WARP_SIZE || lanes_like_first(sources[0], members) != members)
        ptx_fault(warp, in, lane, PTX_RUN_ILLEGAL_INSTRUCTION,
                  "a barrier needs one number below %d for the warp, and a count of whole warps",
                  BARRIER_COUNT);
    Barrier *barrier = &warp->block->barriers[id];
    barrier->expected = threads / WARP_SIZE;
    barrier->arrivals++;
    barrier->arrived |= 1u << warp->index;
    barrier->blocked |= (uint32_t)waits << warp->index;
    if (in->operation) {
        barrier->reduction = in->operation;
        barrier->voters += __builtin_popcount(members);
        barrier->votes += __builtin_popcount(true_lanes(sources[2]) & members);
    }
    release_if_complete(warp->block, barrier);
}

static bool arrive_and_wait(Warp *warp, const Instruction *in, Lanes members) {
    count_arrival(warp, in, members, true);
    return false;
}

static bool arrive_and_go_on(Warp *warp, const Instruction *in, Lanes members) {
    count_arrival(warp, in, members, false);
    return true;
}

static void synchronize(Warp *warp, UNUSED const Instruction *in, Lanes lanes) {
    ptx_wait_for_warp(warp, lanes, arrive_and_wait);
}

static void arrive(Warp *warp, UNUSED const Instruction *in, Lanes lanes) {
    ptx_wait_for_warp(warp, lanes, arrive_and_go_on);
}

#define BARRIER(opcode, options)                                               \
    {opcode, "sync" options, 0, 0, "u?u", synchronize, 0},                     \
    {opcode, "arrive" options, 0, 0, "uu", arrive, 0},                         \
    {opcode, "popc red" options, T(U32), 0, "Tu?up", synchronize, 0},          \
    {opcode, "and|or red" options, T(PRED), 0, "Tu?up", synchronize, 0}

const Form ptx_barrier_forms[] = {
    BARRIER("bar", " cta?"),
    BARRIER("barrier", " cta? aligned?"),
    {0},
};
