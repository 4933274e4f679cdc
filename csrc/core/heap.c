#include "heap.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    gi_block *first;
    uint64_t address, size;
    uint64_t idle_for; /* set for sorting: 0 unless it is idle */
} segment;

/* The lock guards everything here and in the heap's blocks. Call neither Python nor the driver
 * while holding it. */
struct gi_heap {
    _Alignas(GI_CACHE_LINE) gi_lock lock;
    bool prepaid, closed;
    bool pays_by_block; /* else the budget has `flat_charge` in place of the bytes in use */
    gi_usage usage;
    gi_budget *budget;
    gi_block *parked; /* the last block freed, left unmerged: loops ask for the same size again */
    uint64_t flat_charge;
    uint64_t budgeted, committed; /* its parts of the budget's `reserved` and `committed` */
    uint64_t device_bytes;
    segment *segments; /* those in use, and after them those evicted */
    size_t segment_count, evicted_count, segment_capacity;
    gi_placement placement;
    gi_blocks blocks;
};

static uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

static uint64_t left_of(uint64_t most, uint64_t used) { return most > used ? most - used : 0; }

static uint64_t whole_slabs(uint64_t bytes) {
    return (bytes + GI_SLAB_BYTES - 1) & ~(GI_SLAB_BYTES - 1);
}

/* ---- Quota ---- */

static uint64_t least_limit_for(uint64_t reserved) {
    return reserved ? whole_slabs(reserved) - GI_SLAB_BYTES + 1 : 0;
}

/* Changes one heap's part of a sum that must stay within the budget's limit. */
static bool change_part(const gi_budget *budget, gi_word *sum, uint64_t from, uint64_t to) {
    uint64_t seen = gi_load(sum);
    do {
        if (to > from && to - from > left_of(budget->limit, seen)) return false;
    } while (!gi_replace(sum, &seen, seen - from + to));
    return true;
}

static void note_peak_locked(gi_heap *heap) {
    if (heap->usage.in_use > heap->usage.peak) heap->usage.peak = heap->usage.in_use;
    uint64_t in_use = gi_load(&heap->budget->in_use), peak = gi_load(&heap->budget->peak);
    while (in_use > peak && !gi_replace(&heap->budget->peak, &peak, in_use)) {
    }
}

static void refund_locked(gi_heap *heap, uint64_t size) {
    heap->usage.in_use -= size;
    if (heap->pays_by_block) gi_add(&heap->budget->in_use, -(int64_t)size);
}

static bool charge_flat_locked(gi_heap *heap, uint64_t charge) {
    if (!change_part(heap->budget, &heap->budget->in_use, heap->flat_charge, charge)) return false;
    heap->flat_charge = charge;
    return true;
}

/* A reservation whose limit was lowered pays for what it still holds. */
static bool prepay_locked(gi_heap *heap, uint64_t limit) {
    uint64_t held = smaller(heap->usage.reserved, heap->flat_charge);
    return charge_flat_locked(heap, held > gi_charge_for(limit) ? held : limit);
}

static bool budget_reserved_locked(gi_heap *heap, uint64_t reserved) {
    /* The rounding is for open tenants. Losing it may take the budget past its limit. */
    uint64_t committed = heap->closed ? reserved : least_limit_for(reserved);
    if (heap->closed)
        gi_add(&heap->budget->committed, (int64_t)(committed - heap->committed));
    else if (!change_part(heap->budget, &heap->budget->committed, heap->committed, committed))
        return false;
    heap->committed = committed;
    gi_add(&heap->budget->reserved, (int64_t)(reserved - heap->budgeted));
    heap->budgeted = reserved;
    return true;
}

static void reset_placement_locked(gi_heap *heap) {
    uint64_t shared = smaller(heap->budget->limit, heap->device_bytes);
    gi_placement_reset(&heap->placement, smaller(heap->usage.limit, shared), heap->prepaid);
}

gi_heap *gi_heap_create(gi_budget *budget, uint64_t device_bytes, bool prepaid) {
    gi_heap *heap = aligned_alloc(GI_CACHE_LINE, sizeof *heap);
    if (!heap) return NULL;
    memset(heap, 0, sizeof *heap);
    heap->budget = budget;
    heap->device_bytes = device_bytes;
    heap->prepaid = prepaid;
    heap->pays_by_block = !prepaid;
    return heap;
}

void gi_heap_destroy(gi_heap *heap) {
    if (!heap) return;
    gi_blocks_destroy(&heap->blocks);
    free(heap->segments);
    free(heap);
}

bool gi_heap_set_limit(gi_heap *heap, uint64_t limit) {
    gi_lock_acquire(&heap->lock);
    bool covered = !heap->prepaid || heap->closed || prepay_locked(heap, limit);
    if (covered) {
        heap->usage.limit = limit;
        heap->usage.ceiling = heap->prepaid ? gi_charge_for(limit) : whole_slabs(limit);
        reset_placement_locked(heap);
    }
    gi_lock_release(&heap->lock);
    return covered;
}

void gi_heap_keep_only(gi_heap *heap, uint64_t in_use, uint64_t reserved) {
    gi_lock_acquire(&heap->lock);
    if (heap->pays_by_block) heap->flat_charge = heap->usage.in_use;
    heap->pays_by_block = false;
    heap->closed = true;
    charge_flat_locked(heap, smaller(in_use, heap->flat_charge));
    budget_reserved_locked(heap, smaller(reserved, heap->budgeted));
    gi_lock_release(&heap->lock);
}

gi_usage gi_heap_usage(gi_heap *heap) {
    gi_lock_acquire(&heap->lock);
    gi_usage usage = heap->usage;
    gi_lock_release(&heap->lock);
    return usage;
}

/* ---- Blocks ---- */

static void unpark_locked(gi_heap *heap) {
    if (heap->parked) gi_blocks_release(&heap->blocks, heap->parked);
    heap->parked = NULL;
}

static inline gi_block *take_locked(gi_heap *heap, uint64_t size, bool anywhere) {
    gi_block *block = heap->parked;
    /* Taking it from between two free blocks would keep them apart. */
    if (block && block->size == size && !(gi_is_free(block->below) && gi_is_free(block->above))) {
        heap->parked = NULL;
    } else {
        unpark_locked(heap);
        block = gi_place(&heap->placement, &heap->blocks, size, heap->usage.in_use, anywhere);
    }
    if (block) note_peak_locked(heap);
    return block;
}

gi_heap_result gi_heap_alloc(gi_heap *heap, uint64_t size, gi_block **block) {
    gi_heap_result result;
    gi_lock_acquire(&heap->lock);
    if (size > heap->usage.limit || heap->usage.in_use > heap->usage.limit - size) {
        result = GI_OVER_TENANT_LIMIT;
    } else if (heap->pays_by_block && !change_part(heap->budget, &heap->budget->in_use, 0, size)) {
        result = GI_OVER_RUNTIME_LIMIT;
    } else {
        heap->usage.in_use += size;
        *block = take_locked(heap, size, false);
        result = *block ? GI_OK : GI_NEEDS_ROOM;
    }
    gi_lock_release(&heap->lock);
    return result;
}

gi_block *gi_heap_take(gi_heap *heap, uint64_t size, bool anywhere) {
    gi_lock_acquire(&heap->lock);
    gi_block *block = take_locked(heap, size, anywhere);
    gi_lock_release(&heap->lock);
    return block;
}

void gi_heap_refund(gi_heap *heap, uint64_t size) {
    gi_lock_acquire(&heap->lock);
    refund_locked(heap, size);
    gi_lock_release(&heap->lock);
}

void gi_heap_give(gi_heap *heap, gi_block *block) {
    gi_lock_acquire(&heap->lock);
    gi_blocks_release(&heap->blocks, block);
    gi_lock_release(&heap->lock);
}

void gi_heap_free(gi_heap *heap, gi_block *block) {
    gi_lock_acquire(&heap->lock);
    refund_locked(heap, block->size);
    unpark_locked(heap);
    heap->parked = block;
    gi_lock_release(&heap->lock);
}

void gi_heap_drain(gi_heap *heap, gi_block *block) {
    gi_lock_acquire(&heap->lock);
    refund_locked(heap, block->size);
    block->state = GI_DRAINING;
    gi_lock_release(&heap->lock);
}

/* ---- Segments ---- */

static gi_heap_result reserve_locked(gi_heap *heap, uint64_t size, bool exact, uint64_t *bytes) {
    uint64_t reserved = heap->usage.reserved, room = left_of(heap->usage.ceiling, reserved);
    if (size > room) {
        *bytes = reserved + size - heap->usage.ceiling;
        return GI_OVER_TENANT_LIMIT;
    }
    do { /* again if another heap took the budget's room meanwhile */
        uint64_t others = gi_load(&heap->budget->committed) - heap->committed;
        uint64_t most = whole_slabs(left_of(heap->budget->limit, others));
        uint64_t shared_room = left_of(most, reserved);
        if (size > shared_room) {
            *bytes = reserved + size - most;
            return GI_OVER_RUNTIME_LIMIT;
        }
        *bytes = exact ? size : gi_segment_size(&heap->placement, size, smaller(room, shared_room));
    } while (!budget_reserved_locked(heap, reserved + *bytes));
    heap->usage.reserved += *bytes;
    return GI_OK;
}

gi_heap_result gi_heap_reserve(gi_heap *heap, uint64_t size, bool exact, uint64_t *bytes) {
    gi_lock_acquire(&heap->lock);
    gi_heap_result result = reserve_locked(heap, size, exact, bytes);
    gi_lock_release(&heap->lock);
    return result;
}

void gi_heap_unreserve(gi_heap *heap, uint64_t segment_size, bool was_leaving) {
    gi_lock_acquire(&heap->lock);
    heap->usage.reserved -= segment_size;
    if (was_leaving) heap->usage.leaving -= segment_size;
    budget_reserved_locked(heap, smaller(heap->usage.reserved, heap->budgeted));
    if (heap->prepaid && !heap->closed) prepay_locked(heap, heap->usage.limit);
    gi_lock_release(&heap->lock);
}

static gi_block *add_segment_locked(gi_heap *heap, segment added, uint64_t size) {
    size_t total = heap->segment_count + heap->evicted_count;
    if (total == heap->segment_capacity) {
        segment *more = realloc(heap->segments, (2 * total + 1) * sizeof *more);
        if (!more) return NULL;
        heap->segments = more;
        heap->segment_capacity = 2 * total + 1;
    }
    gi_pool pool = gi_segment_pool(&heap->placement, size);
    if (!(added.first = gi_blocks_add(&heap->blocks, added.address, added.size, pool))) return NULL;
    gi_block *block = gi_blocks_cut(&heap->blocks, added.first, size, false);
    if (!block) {
        gi_blocks_remove(&heap->blocks, added.first);
        return NULL;
    }
    gi_note_growth(&heap->placement, block);
    if (heap->evicted_count) heap->segments[total] = heap->segments[heap->segment_count];
    heap->segments[heap->segment_count++] = added;
    note_peak_locked(heap);
    return block;
}

gi_block *gi_heap_add_segment(gi_heap *heap, uint64_t address, uint64_t segment_size,
                              uint64_t size) {
    gi_lock_acquire(&heap->lock);
    segment added = {.address = address, .size = segment_size};
    gi_block *block = add_segment_locked(heap, added, size);
    gi_lock_release(&heap->lock);
    return block;
}

/* That of its busiest block. */
static gi_block_state state_of(const segment *subject) {
    gi_block_state state = GI_FREE;
    for (const gi_block *block = subject->first; block && state != GI_LIVE; block = block->above)
        if (block->state < state) state = block->state;
    return state;
}

gi_cache gi_heap_cache(gi_heap *heap) {
    gi_lock_acquire(&heap->lock);
    unpark_locked(heap);
    gi_cache cache = {.leaving = heap->usage.leaving, .rounded = whole_slabs(heap->usage.leaving)};
    for (size_t i = 0; i < heap->segment_count; i++) {
        const segment *each = &heap->segments[i];
        gi_block_state state = state_of(each);
        if (state != GI_LIVE) {
            *(state == GI_FREE ? &cache.idle : &cache.draining) += each->size;
            cache.rounded += whole_slabs(each->size);
        }
        if (state == GI_FREE && each->size > cache.largest_idle) cache.largest_idle = each->size;
        if (each->size > cache.largest_of_all) cache.largest_of_all = each->size;
    }
    gi_lock_release(&heap->lock);
    return cache;
}

static int longest_idle_last(const void *left, const void *right) {
    uint64_t a = ((const segment *)left)->idle_for, b = ((const segment *)right)->idle_for;
    return (a > b) - (a < b);
}

uint64_t gi_heap_evict(gi_heap *heap, uint64_t bytes, bool for_room) {
    uint64_t evicted = 0;
    gi_lock_acquire(&heap->lock);
    unpark_locked(heap);
    for (size_t i = 0; i < heap->segment_count; i++) {
        segment *each = &heap->segments[i];
        uint32_t age = heap->blocks.clock - each->first->freed_at;
        each->idle_for = state_of(each) == GI_FREE ? UINT64_C(1) + age : 0;
    }
    if (heap->segment_count)
        qsort(heap->segments, heap->segment_count, sizeof(segment), longest_idle_last);
    while (evicted < bytes && heap->segment_count) {
        const segment *oldest = &heap->segments[heap->segment_count - 1];
        if (!oldest->idle_for) break;
        if (for_room) gi_note_eviction(&heap->placement, oldest->first);
        gi_blocks_remove(&heap->blocks, oldest->first);
        evicted += oldest->size;
        heap->segment_count--;
        heap->evicted_count++;
    }
    heap->usage.leaving += evicted;
    if (!for_room) reset_placement_locked(heap);
    gi_lock_release(&heap->lock);
    return evicted;
}

uint64_t gi_heap_next_evicted(gi_heap *heap) {
    gi_lock_acquire(&heap->lock);
    uint64_t address = 0;
    if (heap->evicted_count)
        address = heap->segments[heap->segment_count + --heap->evicted_count].address;
    gi_lock_release(&heap->lock);
    return address;
}
