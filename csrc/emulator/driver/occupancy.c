/* How many of a function's blocks an SM holds at once. */
#include "launch.h"

enum {
    SM_QUARTERS = 4,     /* each has its own registers, and holds whole warps */
    REGISTER_UNIT = 256, /* of a warp's allocation */
    SHARED_UNIT = 128,   /* of a block's */
};

/* The smallest split of an SM's memory with its cache that leaves `bytes` shared. */
static uint64_t shared_split(uint64_t bytes) {
    static const unsigned kibibytes[] = {8, 16, 32, 64, 100, 132, 164, 196};
    for (size_t i = 0; i < LENGTH(kibibytes); i++)
        if (bytes <= kibibytes[i] * 1024)
            return kibibytes[i] * 1024;
    return SM_SHARED_BYTES;
}

static uint64_t limit_by_shared(const Function *function, size_t dynamic) {
    uint64_t each =
        round_up(RESERVED_SHARED_BYTES + function->code->shared_bytes + dynamic, SHARED_UNIT);
    int percent = function_attribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    uint64_t preferred = percent < 0 ? SM_SHARED_BYTES : (uint64_t)percent * SM_SHARED_BYTES / 100;
    return shared_split(preferred > each ? preferred : each) / each;
}

static uint64_t limit_by_registers(const Function *function, unsigned warps) {
    uint64_t each = round_up(function->code->registers * WARP_THREADS, REGISTER_UNIT);
    return SM_REGISTERS / SM_QUARTERS / each * SM_QUARTERS / warps;
}

unsigned blocks_per_sm(const Function *function, unsigned threads, size_t dynamic_shared) {
    if (threads > (unsigned)function_max_threads(function) ||
        dynamic_shared > (size_t)function_max_dynamic_shared(function))
        return 0;
    unsigned warps = (threads + WARP_THREADS - 1) / WARP_THREADS;
    uint64_t blocks = smaller(SM_BLOCKS, SM_THREADS / WARP_THREADS / warps);
    blocks = smaller(blocks, limit_by_registers(function, warps));
    return (unsigned)smaller(blocks, limit_by_shared(function, dynamic_shared));
}

/* ---- Queries ---- */

static CUresult find(CUfunction handle, unsigned flags, Function **function) {
    REQUIRE(flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE, INVALID_VALUE);
    Stream *stream;
    return launch_target(handle, NULL, NULL, function, &stream);
}

static CUresult count_blocks(int *blocks, CUfunction handle, int threads, size_t dynamic_shared,
                             unsigned flags) {
    REQUIRE(blocks && threads > 0, INVALID_VALUE);
    Function *function;
    TRY(find(handle, flags, &function));
    *blocks = (int)blocks_per_sm(function, (unsigned)threads, dynamic_shared);
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction handle, int threads,
                                                     size_t dynamic_shared) {
    ENTER(cuOccupancyMaxActiveBlocksPerMultiprocessor);
    return count_blocks(blocks, handle, threads, dynamic_shared, 0);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction handle,
                                                              int threads, size_t dynamic_shared,
                                                              unsigned flags) {
    ENTER(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags);
    return count_blocks(blocks, handle, threads, dynamic_shared, flags);
}

/* The largest of the block sizes that put the most threads on an SM. */
static CUresult suggest(int *grid, int *block, CUfunction handle, CUoccupancyB2DSize shared_for,
                        size_t dynamic_shared, int limit, unsigned flags) {
    REQUIRE(grid && block && limit >= 0, INVALID_VALUE);
    Function *function;
    TRY(find(handle, flags, &function));
    if (limit == 0 || limit > function_max_threads(function))
        limit = function_max_threads(function);
    int most_threads = *grid = *block = 0;
    for (int size = limit; size > 0; size = (size - 1) / WARP_THREADS * WARP_THREADS) {
        if (shared_for) { /* it may call the driver, or wait for a thread that does */
            pthread_mutex_unlock(&driver_lock);
            dynamic_shared = shared_for(size);
            pthread_mutex_lock(&driver_lock);
            TRY(find(handle, flags, &function));
        }
        int blocks = (int)blocks_per_sm(function, (unsigned)size, dynamic_shared);
        if (blocks * size > most_threads) {
            most_threads = blocks * size;
            *block = size;
            *grid = blocks * (int)context_current()->sm_count;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *grid, int *block, CUfunction handle,
                                          CUoccupancyB2DSize shared_for, size_t dynamic_shared,
                                          int limit) {
    ENTER(cuOccupancyMaxPotentialBlockSize);
    return suggest(grid, block, handle, shared_for, dynamic_shared, limit, 0);
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid, int *block, CUfunction handle,
                                                   CUoccupancyB2DSize shared_for,
                                                   size_t dynamic_shared, int limit,
                                                   unsigned flags) {
    ENTER(cuOccupancyMaxPotentialBlockSizeWithFlags);
    return suggest(grid, block, handle, shared_for, dynamic_shared, limit, flags);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *bytes, CUfunction handle, int blocks,
                                                 int threads) {
    ENTER(cuOccupancyAvailableDynamicSMemPerBlock);
    REQUIRE(bytes && blocks > 0 && threads > 0, INVALID_VALUE);
    Function *function;
    TRY(find(handle, 0, &function));
    /* No bisection: a larger block can force a larger split, and then more blocks fit. */
    for (int size = function_max_dynamic_shared(function); size >= 0; size--) {
        if (blocks_per_sm(function, (unsigned)threads, (size_t)size) >= (unsigned)blocks) {
            *bytes = (size_t)size;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}
