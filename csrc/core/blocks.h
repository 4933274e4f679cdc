/* Blocks of device memory: free lists by size, cutting and merging. It decides nothing, and leaves
 * locking to its caller. */
#ifndef GI_BLOCKS_H
#define GI_BLOCKS_H

#include <stdbool.h>
#include <stdint.h>

#define GI_GRANULE 256
#define GI_BINS 128 /* four for each power of two; the last takes everything from 2 TiB */

typedef enum { GI_TINY, GI_SMALL, GI_MEDIUM, GI_LARGE, GI_POOLS } gi_pool;

typedef enum {
    GI_LIVE,
    GI_DRAINING, /* freed, but other streams may still be using it */
    GI_FREE,
} gi_block_state;

/* A segment's first block keeps its node for as long as the segment is there. */
typedef struct gi_block {
    uint64_t address, size;
    struct gi_block *below, *above;   /* neighbours in the segment */
    struct gi_block *previous, *next; /* in a bin, while free */
    uint32_t freed_at;                /* by the clock below */
    uint8_t pool, state;
    bool brief; /* placement's note on a segment: its buffer went before the next large one came */
} gi_block;

typedef struct {
    struct {
        uint64_t occupied[GI_BINS / 64];
        gi_block *bins[GI_BINS];
    } pools[GI_POOLS];
    uint64_t stranded; /* free bytes of the large pool that share a segment with other blocks */
    uint32_t clock;
    gi_block *spare_nodes;
    struct gi_node_batch *batches;
} gi_blocks;

static inline bool gi_is_free(const gi_block *block) { return block && block->state == GI_FREE; }

static inline bool gi_is_whole_segment(const gi_block *block) {
    return !block->below && !block->above;
}

void gi_blocks_destroy(gi_blocks *blocks);

/* Adds a segment as one free block. This and gi_blocks_cut return NULL without host memory. */
gi_block *gi_blocks_add(gi_blocks *blocks, uint64_t address, uint64_t size, gi_pool pool);

/* Removes a segment, all of whose blocks are free. */
void gi_blocks_remove(gi_blocks *blocks, gi_block *first);

/* Takes `size` from one end of a free block, and returns that part, live. */
gi_block *gi_blocks_cut(gi_blocks *blocks, gi_block *block, uint64_t size, bool from_top);

/* Frees a block, and merges it with free neighbours of its pool. Returns the result. */
gi_block *gi_blocks_release(gi_blocks *blocks, gi_block *block);

/* Moves a free block to a pool, where it merges likewise. */
gi_block *gi_blocks_move(gi_blocks *blocks, gi_block *block, gi_pool pool);

/* The pool's smallest free block that holds `size`, among the first `most` of each bin. */
gi_block *gi_blocks_best_fit(const gi_blocks *blocks, gi_pool pool, uint64_t size, unsigned most);

/* Lists a pool's free blocks, bin by bin, from the bin of `size` upwards. Some may be smaller. */
gi_block *gi_blocks_first(const gi_blocks *blocks, gi_pool pool, uint64_t size);
gi_block *gi_blocks_next(const gi_blocks *blocks, const gi_block *block);

#endif
