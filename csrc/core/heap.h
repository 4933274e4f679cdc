/* A tenant's books: its quota, its share of the runtime's, and its segments of device memory. The
 * caller gets those from the driver, and nothing here touches them. Every function is thread-safe.
 *
 * Two things are limited: the bytes in use, exactly, and the bytes reserved from the driver, cache
 * included, after rounding each tenant's part of a limit up to GI_SLAB_BYTES. */
#ifndef GI_HEAP_H
#define GI_HEAP_H

#include "placement.h"
#include "sync.h"

#define GI_NO_LIMIT (UINT64_C(1) << 63)

/* The quota that a runtime's tenants share. */
typedef struct {
    uint64_t limit;
    gi_word in_use, peak, reserved;
    gi_word committed; /* the sum of the least limits that would allow what each heap reserves */
} gi_budget;

typedef struct {
    uint64_t in_use, peak, reserved;
    uint64_t limit, ceiling; /* on in_use, and on reserved */
    uint64_t leaving;        /* reserved still, but on its way back to the driver */
} gi_usage;

/* The bytes in the segments that hold no live buffer. */
typedef struct {
    uint64_t idle, draining, leaving;
    uint64_t rounded; /* all three in whole slabs, which is the most that freeing them can bring */
    uint64_t largest_idle, largest_of_all;
} gi_cache;

typedef enum {
    GI_OK,
    GI_NEEDS_ROOM, /* charged; follow with gi_heap_take, gi_heap_add_segment or gi_heap_refund */
    GI_OVER_TENANT_LIMIT,
    GI_OVER_RUNTIME_LIMIT,
} gi_heap_result;

typedef struct gi_heap gi_heap;

static inline uint64_t gi_charge_for(uint64_t bytes) {
    return (bytes + GI_GRANULE - 1) & ~(uint64_t)(GI_GRANULE - 1);
}

/* Its limit starts at 0. A `prepaid` heap is a reservation: the budget is charged all its limit. */
gi_heap *gi_heap_create(gi_budget *budget, uint64_t device_bytes, bool prepaid);
void gi_heap_destroy(gi_heap *heap);

/* False if the budget cannot cover a reservation's growth. */
bool gi_heap_set_limit(gi_heap *heap, uint64_t limit);

/* For a closed tenant: from now on the budget counts only this much, which cannot grow. */
void gi_heap_keep_only(gi_heap *heap, uint64_t in_use, uint64_t reserved);

gi_usage gi_heap_usage(gi_heap *heap);
gi_cache gi_heap_cache(gi_heap *heap);

/* ---- Blocks. Sizes are nonzero results of gi_charge_for. ---- */

/* Charges `size`, and takes a well-placed cached block if there is one. */
gi_heap_result gi_heap_alloc(gi_heap *heap, uint64_t size, gi_block **block);

/* Takes a cached block for a size already charged; with `anywhere`, however badly placed. */
gi_block *gi_heap_take(gi_heap *heap, uint64_t size, bool anywhere);

void gi_heap_refund(gi_heap *heap, uint64_t size);
void gi_heap_give(gi_heap *heap, gi_block *block);  /* caches it, without a refund */
void gi_heap_free(gi_heap *heap, gi_block *block);  /* both */
void gi_heap_drain(gi_heap *heap, gi_block *block); /* refunds it; gi_heap_give comes later */

/* ---- Segments ---- */

/* Books a segment that holds `size`, and with `exact` no more. `bytes` gets its size or, if a limit
 * is in the way, how much is lacking. Follow with gi_heap_add_segment or gi_heap_unreserve. */
gi_heap_result gi_heap_reserve(gi_heap *heap, uint64_t size, bool exact, uint64_t *bytes);
void gi_heap_unreserve(gi_heap *heap, uint64_t segment_size, bool was_leaving);

/* Adds a booked segment, and returns a live block of `size` in it; NULL without host memory. */
gi_block *gi_heap_add_segment(gi_heap *heap, uint64_t address, uint64_t segment_size,
                              uint64_t size);

/* Makes idle segments leave, the longest unused first, until that comes to `bytes` or none is left.
 * Returns how much it came to. Without `for_room` it is a trim, and placement starts afresh. */
uint64_t gi_heap_evict(gi_heap *heap, uint64_t bytes, bool for_room);

/* Gives each evicted segment's address once, and then 0. */
uint64_t gi_heap_next_evicted(gi_heap *heap);

#endif
