#include "placement.h"

#include <limits.h>
#include <stddef.h>

#define QUICK_SCAN 8
#define FULL_SCAN UINT_MAX

/* bench/test_quota.py measures what these are worth. */
#define SMALLEST_SLAB (UINT64_C(64) << 10)
#define SLABS_IN_CAPACITY 128
#define STRANDED_SHARE 32
static const unsigned fewest_in_slab[] = {[GI_TINY] = 256, [GI_SMALL] = 16, [GI_MEDIUM] = 2};

void gi_placement_reset(gi_placement *placement, uint64_t capacity, bool in_reservation) {
    uint64_t slab = GI_SLAB_BYTES;
    while (slab > SMALLEST_SLAB && slab > capacity / SLABS_IN_CAPACITY) slab /= 2;
    *placement =
        (gi_placement){.in_reservation = in_reservation, .capacity = capacity, .slab_bytes = slab};
}

static gi_pool pool_for(const gi_placement *placement, uint64_t size) {
    for (gi_pool pool = GI_TINY; pool < GI_LARGE; pool++)
        if (size <= placement->slab_bytes / fewest_in_slab[pool]) return pool;
    return GI_LARGE;
}

static gi_block *best_of_any_pool(const gi_blocks *blocks, uint64_t size) {
    gi_block *block = NULL;
    for (gi_pool pool = 0; pool < GI_POOLS && !block; pool++)
        block = gi_blocks_best_fit(blocks, pool, size, FULL_SCAN);
    return block;
}

/* ---- Among segments ---- */

static struct gi_eviction *eviction_of(gi_placement *placement, uint64_t size) {
    for (int i = 0; i < GI_EVICTIONS_KEPT; i++)
        if (placement->evictions[i].size == size) return &placement->evictions[i];
    return NULL;
}

static void note_large(gi_placement *placement, gi_block *block) {
    block->brief = false;
    placement->latest_large = block->below ? NULL : block;
}

void gi_note_growth(gi_placement *placement, gi_block *first) {
    if (first->pool != GI_LARGE || placement->in_reservation) return;
    struct gi_eviction *known = eviction_of(placement, first->size);
    if (known) known->came_back = true;
    note_large(placement, first);
}

void gi_note_eviction(gi_placement *placement, const gi_block *first) {
    if (first->pool != GI_LARGE) return;
    bool latest = first == placement->latest_large;
    if (latest) placement->latest_large = NULL;
    struct gi_eviction *known = eviction_of(placement, first->size);
    if (!known) {
        known = &placement->evictions[placement->eviction_count++ % GI_EVICTIONS_KEPT];
        *known = (struct gi_eviction){.size = first->size, .brief = true};
    }
    known->brief &= latest || first->brief;
    known->evicted_again = known->came_back;
}

/* What a block leaves of its segment is stranded for as long as it lives. */
static bool may_cut(gi_placement *placement, const gi_blocks *blocks, const gi_block *block,
                    uint64_t size) {
    if (!gi_is_whole_segment(block)) return eviction_of(placement, size);
    uint64_t rest = block->size - size, stranded = blocks->stranded + rest;
    uint64_t allowance = placement->capacity / STRANDED_SHARE;
    bool peak_fits = placement->peak + stranded <= placement->capacity;
    if (rest <= size && stranded <= allowance && peak_fits) return true;
    /* A loop whose sizes cannot all be cached side by side would call the driver for ever. So one
     * of its buffers at a time may strand more, if the loop's other buffers will not miss that. */
    const struct gi_eviction *known = eviction_of(placement, size);
    return known && blocks->stranded <= allowance && (known->brief || peak_fits) &&
           (rest <= size || known->evicted_again);
}

static gi_block *large_fit(gi_placement *placement, const gi_blocks *blocks, uint64_t size) {
    if (gi_is_free(placement->latest_large)) placement->latest_large->brief = true;
    placement->latest_large = NULL;
    gi_block *block = gi_blocks_best_fit(blocks, GI_LARGE, size, FULL_SCAN);
    if (!block || (block->size != size && !may_cut(placement, blocks, block, size))) return NULL;
    note_large(placement, block);
    return block;
}

static gi_block *slab_fit(const gi_placement *placement, gi_blocks *blocks, gi_pool pool,
                          uint64_t size) {
    gi_block *block = gi_blocks_best_fit(blocks, pool, size, QUICK_SCAN);
    if (block) return block;
    /* An empty slab serves any kind. */
    for (gi_pool other = GI_TINY; other < GI_LARGE; other++) {
        block = gi_blocks_first(blocks, other, placement->slab_bytes / 2);
        for (; block; block = gi_blocks_next(blocks, block))
            if (gi_is_whole_segment(block) && block->size >= size)
                return gi_blocks_move(blocks, block, pool);
    }
    return gi_blocks_best_fit(blocks, pool, size, FULL_SCAN);
}

gi_pool gi_segment_pool(const gi_placement *placement, uint64_t size) {
    return placement->in_reservation ? GI_LARGE : pool_for(placement, size);
}

uint64_t gi_segment_size(const gi_placement *placement, uint64_t size, uint64_t room) {
    if (placement->in_reservation) return room;
    if (pool_for(placement, size) == GI_LARGE) return size;
    uint64_t slab = room < placement->slab_bytes ? room : placement->slab_bytes;
    return slab - slab % size; /* so that equal buffers can fill the quota */
}

/* ---- In a reservation ---- */

/* Gives `pool` a slab from the highest free place that holds `size`. */
static gi_block *cut_slab(const gi_placement *placement, gi_blocks *blocks, gi_pool pool,
                          uint64_t size) {
    gi_block *highest = NULL, *block = gi_blocks_first(blocks, GI_LARGE, size);
    for (; block; block = gi_blocks_next(blocks, block))
        if (block->size >= size && (!highest || block->address > highest->address)) highest = block;
    if (!highest) return NULL;
    uint64_t slab = highest->size < placement->slab_bytes ? highest->size : placement->slab_bytes;
    if (!(block = gi_blocks_cut(blocks, highest, slab, true))) return NULL;
    block->pool = pool;
    return gi_blocks_release(blocks, block);
}

/* Joins the free blocks that only their pools keep apart. */
static void dissolve_slabs(gi_blocks *blocks) {
    for (gi_pool pool = GI_TINY; pool < GI_LARGE; pool++) {
        for (gi_block *block = gi_blocks_first(blocks, pool, 0), *next; block; block = next) {
            next = gi_blocks_next(blocks, block);
            if (gi_is_free(block->below) || gi_is_free(block->above))
                gi_blocks_move(blocks, block, GI_LARGE);
        }
    }
}

static gi_block *reserved_fit(const gi_placement *placement, gi_blocks *blocks, gi_pool pool,
                              uint64_t size) {
    gi_block *block = gi_blocks_best_fit(blocks, pool, size, QUICK_SCAN);
    if (!block && pool != GI_LARGE) {
        /* The finer kinds first, or their next slabs would lie below all of this kind's. */
        uint64_t half_slab = placement->slab_bytes / 2;
        for (gi_pool finer = GI_TINY; finer < pool; finer++)
            if (!gi_blocks_first(blocks, finer, half_slab))
                cut_slab(placement, blocks, finer, half_slab);
        block = cut_slab(placement, blocks, pool, size);
    }
    if (block) return block;
    dissolve_slabs(blocks);
    return best_of_any_pool(blocks, size);
}

gi_block *gi_place(gi_placement *placement, gi_blocks *blocks, uint64_t size, uint64_t in_use,
                   bool anywhere) {
    if (in_use > placement->peak) placement->peak = in_use;
    gi_pool pool = pool_for(placement, size);
    gi_block *block = placement->in_reservation ? reserved_fit(placement, blocks, pool, size)
                      : anywhere                ? best_of_any_pool(blocks, size)
                      : pool == GI_LARGE        ? large_fit(placement, blocks, size)
                                                : slab_fit(placement, blocks, pool, size);
    if (!block) return NULL;
    bool among_large = placement->in_reservation || block->pool == GI_LARGE;
    return gi_blocks_cut(blocks, block, size, among_large && pool != GI_LARGE);
}
