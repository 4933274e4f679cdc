/* Turns device addresses into host pointers, checking every access. */
#include <inttypes.h>

#include "ptx/run/machine.h"

static const char *const SPACE_NAMES[] = {"generic", "global", "const", "shared", "local", "param"};
static const char *const ACCESS_NAMES[] = {"read", "write", "atomic"};

INLINE bool holds(PtxRange range, uint64_t address, unsigned size) {
    uint64_t offset = address - range.base;
    return offset < range.size && range.size - offset >= size;
}

/* The allocation that holds `address`, or an empty range. */
static PtxRange global_range(Grid *grid, uint64_t address) {
    unsigned known = grid->range_count < RANGE_CACHE_SIZE ? grid->range_count : RANGE_CACHE_SIZE;
    for (unsigned i = 0; i < known; i++)
        if (holds(grid->ranges[i], address, 1)) return grid->ranges[i];
    PtxRange range;
    if (grid->launch.cooperative && address - WORKSPACE_ADDRESS < sizeof grid->workspace)
        return (PtxRange){WORKSPACE_ADDRESS, sizeof grid->workspace, &grid->workspace};
    if (address >= PTX_GLOBAL_LIMIT || !grid->launch.resolve(grid->launch.context, address, &range))
        return (PtxRange){0};
    return grid->ranges[grid->range_count++ % RANGE_CACHE_SIZE] = range;
}

/* The space that an address really lies in. `window` is what to take off it there. */
static Space space_of(Space named, uint64_t address, uint64_t *window) {
    Space space = named;
    *window = 0;
    if (named == SPACE_GENERIC) {
        *window = address & -WINDOW_SIZE;
        for (space = SPACE_PARAM; space >= SPACE_SHARED && *window != window_of(space);) space--;
        if (space < SPACE_SHARED) space = SPACE_GLOBAL;
    } else if (named >= SPACE_SHARED) {
        *window = address & -WINDOW_SIZE; /* these spaces have 32-bit addresses */
    }
    return space == SPACE_PARAM && address - *window >= STACK_START ? SPACE_LOCAL : space;
}

/* Another block's memory is there only while that block runs, and only for shared::cluster and
 * generic addresses. */
static PtxRange shared_range(Warp *warp, const Instruction *in, unsigned lane, uint64_t address,
                             uint64_t window) {
    const Block *block = warp->block;
    unsigned rank = (address - window) >> RANK_SHIFT;
    if (rank != block->rank && rank < warp->grid->cluster_size &&
        (in->space == SPACE_GENERIC || in->flags & FLAG_CLUSTER)) {
        block = block->cluster->blocks[rank];
        if (!block->begun || !block->live_warps)
            ptx_fault(warp, in, lane, PTX_RUN_ABSENT_BLOCK,
                      "an access to the shared memory of the cluster's block %u, which has %s", rank,
                      block->begun ? "exited" : "not started");
    }
    return (PtxRange){window + shared_base(block), warp->grid->shared_bytes, block->shared};
}

const Block *ptx_block_holding(const Warp *warp, const uint8_t *place) {
    for (unsigned rank = 0; rank < warp->grid->cluster_size; rank++) {
        const Block *block = warp->block->cluster->blocks[rank];
        if ((uintptr_t)place - (uintptr_t)block->shared < warp->grid->shared_bytes) return block;
    }
    return NULL;
}

static PtxRange range_in(Warp *warp, const Instruction *in, unsigned lane, Space space,
                         uint64_t address, uint64_t window) {
    Grid *grid = warp->grid;
    switch (space) {
    case SPACE_SHARED: return shared_range(warp, in, lane, address, window);
    case SPACE_PARAM: return (PtxRange){window, grid->kernel->param_bytes, grid->params};
    case SPACE_LOCAL:
        if (!warp->stacks) return (PtxRange){0};
        return (PtxRange){window + STACK_START, warp->frame[ROW_STACK_TOP][lane] - STACK_START,
                          stack_at(warp, lane, STACK_START)};
    default: return global_range(grid, address);
    }
}

static PtxRunStatus judge(Space space, PtxRange range, uint64_t address, unsigned size,
                          Access access) {
    if (address & (size - 1)) return PTX_RUN_MISALIGNED_ADDRESS;
    if (space == SPACE_PARAM ? access != ACCESS_READ : space == SPACE_LOCAL && access == ACCESS_ATOMIC)
        return PTX_RUN_INVALID_ADDRESS_SPACE;
    return holds(range, address, size) ? PTX_RUN_OK : PTX_RUN_ILLEGAL_ADDRESS;
}

/* Finds one lane's bytes. `common` becomes a range that the other lanes may use too. */
static uint8_t *locate_lane(Warp *warp, const Instruction *in, unsigned lane, uint64_t address,
                            unsigned size, Access access, PtxRange *common) {
    uint64_t window;
    Space space = space_of(in->space, address, &window);
    PtxRange range = range_in(warp, in, lane, space, address, window);
    PtxRunStatus status = judge(space, range, address, size, access);
    if (status != PTX_RUN_OK)
        ptx_fault(warp, in, lane, status, "%s %u-byte %s of %s address 0x%" PRIx64,
                  status == PTX_RUN_MISALIGNED_ADDRESS ? "misaligned"
                  : status == PTX_RUN_ILLEGAL_ADDRESS  ? "out-of-bounds"
                                                       : "forbidden",
                  size, ACCESS_NAMES[access], SPACE_NAMES[space],
                  space >= SPACE_SHARED ? address - window : address);
    if (space != SPACE_LOCAL) *common = range;
    return (uint8_t *)range.host + (address - range.base);
}

/* The usual case, in a form that vectorises: a whole warp, aligned and within one range. */
WIDE_VECTORS static bool locate_all(const uint64_t *restrict addresses, PtxRange range,
                                    unsigned size, uint8_t **restrict places) {
    uint64_t outside = 0, all_bits = 0, last = range.size - size;
    UNROLLED
    for (unsigned lane = 0; lane < WARP_SIZE; lane++) {
        uint64_t offset = addresses[lane] - range.base;
        outside |= offset | (last - offset); /* in the top bit */
        all_bits |= addresses[lane];
        places[lane] = (uint8_t *)((uintptr_t)range.host + offset);
    }
    return !(outside >> 63) && !(all_bits & (size - 1));
}

WIDE_VECTORS static bool are_consecutive(const uint64_t *addresses, uint64_t size) {
    uint64_t differences = 0, expected = addresses[0];
    for (unsigned lane = 0; lane < WARP_SIZE; lane++, expected += size)
        differences |= addresses[lane] ^ expected;
    return !differences;
}

uint8_t *ptx_locate_coalesced(Warp *warp, const Instruction *in, const uint64_t *addresses,
                              unsigned size, Access access) {
    if (!are_consecutive(addresses, size)) return NULL;
    PtxRange range = {0};
    uint8_t *first = locate_lane(warp, in, 0, addresses[0], size, access, &range);
    return holds(range, addresses[0], WARP_SIZE * size) ? first : NULL;
}

void ptx_locate(Warp *warp, const Instruction *in, const uint64_t *addresses, Lanes lanes,
                unsigned size, Access access, uint8_t *places[WARP_SIZE]) {
    PtxRange range = {0};
    if (lanes == ALL_LANES) {
        locate_lane(warp, in, 0, addresses[0], size, access, &range);
        if (range.size && locate_all(addresses, range, size, places)) return;
    }
    FOR_EACH_LANE(lane, lanes) {
        uint64_t address = addresses[lane];
        if (holds(range, address, size) && !(address & (size - 1))) {
            places[lane] = (uint8_t *)range.host + (address - range.base);
        } else {
            PtxRange found = range; /* a copy, so that `range` stays in registers */
            places[lane] = locate_lane(warp, in, lane, address, size, access, &found);
            range = found;
        }
    }
}
