#include "blocks.h"

#include <stdlib.h>

#define NODES_PER_BATCH 64

struct gi_node_batch {
    struct gi_node_batch *next;
    gi_block nodes[NODES_PER_BATCH];
};

static void drop_node(gi_blocks *blocks, gi_block *node) {
    node->next = blocks->spare_nodes;
    blocks->spare_nodes = node;
}

static gi_block *new_node(gi_blocks *blocks) {
    if (!blocks->spare_nodes) {
        struct gi_node_batch *batch = malloc(sizeof *batch);
        if (!batch) return NULL;
        batch->next = blocks->batches;
        blocks->batches = batch;
        for (int i = NODES_PER_BATCH; i-- > 0;) drop_node(blocks, &batch->nodes[i]);
    }
    gi_block *node = blocks->spare_nodes;
    blocks->spare_nodes = node->next;
    return node;
}

void gi_blocks_destroy(gi_blocks *blocks) {
    while (blocks->batches) {
        struct gi_node_batch *next = blocks->batches->next;
        free(blocks->batches);
        blocks->batches = next;
    }
}

static unsigned bin_of(uint64_t size) {
    uint64_t granules = size / GI_GRANULE;
    if (granules < 4) return (unsigned)granules;
    unsigned power = 63 - (unsigned)__builtin_clzll(granules);
    unsigned bin = 4 * (power - 1) + ((granules >> (power - 2)) & 3);
    return bin < GI_BINS ? bin : GI_BINS - 1;
}

static uint64_t stranded_in(const gi_block *block) {
    return block->pool == GI_LARGE && !gi_is_whole_segment(block) ? block->size : 0;
}

static void bin_insert(gi_blocks *blocks, gi_block *block) {
    unsigned bin = bin_of(block->size);
    gi_block **head = &blocks->pools[block->pool].bins[bin];
    block->state = GI_FREE;
    block->previous = NULL;
    block->next = *head;
    if (block->next) block->next->previous = block;
    *head = block;
    blocks->pools[block->pool].occupied[bin / 64] |= UINT64_C(1) << bin % 64;
    blocks->stranded += stranded_in(block);
}

static void bin_remove(gi_blocks *blocks, gi_block *block) {
    blocks->stranded -= stranded_in(block);
    block->state = GI_LIVE;
    if (block->next) block->next->previous = block->previous;
    if (block->previous) {
        block->previous->next = block->next;
        return;
    }
    unsigned bin = bin_of(block->size);
    blocks->pools[block->pool].bins[bin] = block->next;
    if (!block->next) blocks->pools[block->pool].occupied[bin / 64] &= ~(UINT64_C(1) << bin % 64);
}

gi_block *gi_blocks_add(gi_blocks *blocks, uint64_t address, uint64_t size, gi_pool pool) {
    gi_block *block = new_node(blocks);
    if (!block) return NULL;
    *block = (gi_block){.address = address, .size = size, .pool = pool};
    return gi_blocks_release(blocks, block);
}

void gi_blocks_remove(gi_blocks *blocks, gi_block *first) {
    for (gi_block *block = first; block; block = block->above) {
        bin_remove(blocks, block);
        drop_node(blocks, block);
    }
}

gi_block *gi_blocks_cut(gi_blocks *blocks, gi_block *block, uint64_t size, bool from_top) {
    gi_block *upper = NULL;
    if (block->size != size && !(upper = new_node(blocks))) return NULL;
    bin_remove(blocks, block);
    if (!upper) return block;
    uint64_t lower_size = from_top ? block->size - size : size;
    *upper = (gi_block){.address = block->address + lower_size,
                        .size = block->size - lower_size,
                        .below = block,
                        .above = block->above,
                        .pool = block->pool};
    if (upper->above) upper->above->below = upper;
    block->above = upper;
    block->size = lower_size;
    bin_insert(blocks, from_top ? block : upper);
    return from_top ? upper : block;
}

static void absorb_above(gi_blocks *blocks, gi_block *block) {
    gi_block *above = block->above;
    block->size += above->size;
    block->above = above->above;
    if (block->above) block->above->below = block;
    drop_node(blocks, above);
}

gi_block *gi_blocks_release(gi_blocks *blocks, gi_block *block) {
    if (gi_is_free(block->above) && block->above->pool == block->pool) {
        bin_remove(blocks, block->above);
        absorb_above(blocks, block);
    }
    if (gi_is_free(block->below) && block->below->pool == block->pool) {
        block = block->below;
        bin_remove(blocks, block);
        absorb_above(blocks, block);
    }
    block->freed_at = ++blocks->clock;
    bin_insert(blocks, block);
    return block;
}

gi_block *gi_blocks_move(gi_blocks *blocks, gi_block *block, gi_pool pool) {
    bin_remove(blocks, block);
    block->pool = pool;
    return gi_blocks_release(blocks, block);
}

static gi_block *first_from_bin(const gi_blocks *blocks, gi_pool pool, unsigned bin) {
    for (; bin < GI_BINS; bin = (bin | 63) + 1) {
        uint64_t later = blocks->pools[pool].occupied[bin / 64] >> bin % 64;
        if (later) return blocks->pools[pool].bins[bin + (unsigned)__builtin_ctzll(later)];
    }
    return NULL;
}

gi_block *gi_blocks_first(const gi_blocks *blocks, gi_pool pool, uint64_t size) {
    return first_from_bin(blocks, pool, bin_of(size));
}

gi_block *gi_blocks_next(const gi_blocks *blocks, const gi_block *block) {
    return block->next ? block->next : first_from_bin(blocks, block->pool, bin_of(block->size) + 1);
}

gi_block *gi_blocks_best_fit(const gi_blocks *blocks, gi_pool pool, uint64_t size, unsigned most) {
    gi_block *best = NULL;
    /* The request's own bin mixes sizes that fit with sizes that do not; any later bin fits. */
    for (gi_block *head = gi_blocks_first(blocks, pool, size); head;
         head = first_from_bin(blocks, pool, bin_of(head->size) + 1)) {
        unsigned left = most;
        for (gi_block *block = head; block && left--; block = block->next) {
            if (block->size == size) return block;
            if (block->size > size && (!best || block->size < best->size)) best = block;
        }
        if (best) break;
    }
    return best;
}
