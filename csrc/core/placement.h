/* Where a request goes, so that the buffers which live long strand little of a tenant's quota.
 *
 * Tiny, small and medium requests are cut from slabs, each kind from its own. A large one gets a
 * segment to itself, which can go back to the driver as soon as it is freed. In a reservation the
 * slabs come from the top, and large blocks from the bottom. Locking is left to the caller. */
#ifndef GI_PLACEMENT_H
#define GI_PLACEMENT_H

#include "blocks.h"

#define GI_SLAB_BYTES (UINT64_C(2) << 20) /* at most */
#define GI_EVICTIONS_KEPT 64

typedef struct {
    bool in_reservation;
    uint64_t capacity, slab_bytes;
    uint64_t peak; /* of the bytes in use */
    /* Large sizes that lost their segments to make room. One that comes back is part of a loop. */
    struct gi_eviction {
        uint64_t size;
        bool brief, came_back, evicted_again;
    } evictions[GI_EVICTIONS_KEPT];
    unsigned eviction_count;
    gi_block *latest_large; /* if it starts its segment, until the next large request */
} gi_placement;

/* Suits it to a heap that can come to hold `capacity`, and forgets the peak and the evictions. */
void gi_placement_reset(gi_placement *placement, uint64_t capacity, bool in_reservation);

/* Cuts a live block from the free ones, or returns NULL. With `anywhere` it takes any that fits.
 * `in_use` includes the request. */
gi_block *gi_place(gi_placement *placement, gi_blocks *blocks, uint64_t size, uint64_t in_use,
                   bool anywhere);

/* For the new segment that a request needs. `room` holds at least the request. */
uint64_t gi_segment_size(const gi_placement *placement, uint64_t size, uint64_t room);
gi_pool gi_segment_pool(const gi_placement *placement, uint64_t size);

/* Of a segment's first block. */
void gi_note_growth(gi_placement *placement, gi_block *first);
void gi_note_eviction(gi_placement *placement, const gi_block *first);

#endif
