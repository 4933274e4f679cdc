/* The registry of buffers and kernels: generation-tagged handles, owners and holds.
 *
 * A slot goes from live to dead (gi_slot_kill) to vacant (gi_registry_recycle). A hold taken while
 * it is live keeps it from being recycled. Exactly one caller learns that the slot is both dead
 * and not held, and that caller recycles it. Slots never move, so holding needs no lock. */
#ifndef GI_REGISTRY_H
#define GI_REGISTRY_H

#include "sync.h"

/* A handle is generation << GI_INDEX_BITS | index, below 2^53 so that JSON keeps it exact.
 * A slot that has used up its generations is never handed out again. */
#define GI_INDEX_BITS 26
#ifndef GI_GENERATION_BITS
#define GI_GENERATION_BITS 27
#endif

#define GI_SLOT_HOLDS UINT64_C(0xffffffff)
#define GI_SLOT_LIVE (UINT64_C(1) << 32)
#define GI_SLOT_GENERATION_SHIFT 33

typedef enum { GI_BUFFER, GI_KERNEL } gi_kind;
typedef enum { GI_ALREADY_DEAD, GI_STILL_HELD, GI_NOT_HELD } gi_kill_result;

typedef struct gi_registry gi_registry;

typedef struct gi_slot {
    gi_word state; /* generation, live bit and hold count; the rest is guarded by the stripe */
    uint64_t owner;
    union {
        void *object;
        struct gi_slot *next_vacant;
    };
    uint32_t index;
    gi_kind kind;
} gi_slot;

gi_registry *gi_registry_create(void);
void gi_registry_destroy(gi_registry *registry);

/* Returns NULL when host memory or the handle space has run out. */
gi_slot *gi_registry_insert(gi_registry *registry, uint64_t owner, gi_kind kind, void *object,
                            uint64_t *handle);

/* Returns the object if the handle is live, of this kind and this owner's, and `retain` accepts
 * it. `retain` runs under the stripe's lock, so the slot cannot be recycled meanwhile. */
void *gi_registry_find(gi_registry *registry, uint64_t handle, uint64_t owner, gi_kind kind,
                       bool (*retain)(void *object));

void gi_registry_recycle(gi_registry *registry, gi_slot *slot);

static inline bool gi_state_matches(uint64_t state, uint64_t handle) {
    return state >> 32 == ((handle >> GI_INDEX_BITS) << 1 | 1);
}

static inline bool gi_slot_is_live(const gi_slot *slot, uint64_t handle) {
    return gi_state_matches(gi_load(&slot->state), handle);
}

static inline bool gi_slot_hold(gi_slot *slot, uint64_t handle) {
    uint64_t seen = gi_load(&slot->state);
    do {
        if (gi_unlikely(!gi_state_matches(seen, handle))) return false;
    } while (!gi_replace(&slot->state, &seen, seen + 1));
    return true;
}

/* True if that was the last hold on a dead slot. */
static inline bool gi_slot_release(gi_slot *slot) {
    return gi_unlikely(!(gi_add(&slot->state, -1) & (GI_SLOT_LIVE | GI_SLOT_HOLDS)));
}

/* With GI_STILL_HELD the caller is given a hold too, so that it can take note of the wait before
 * the slot goes. */
static inline gi_kill_result gi_slot_kill(gi_slot *slot, uint64_t handle) {
    uint64_t seen = gi_load(&slot->state);
    bool held;
    do {
        if (!gi_state_matches(seen, handle)) return GI_ALREADY_DEAD;
        held = seen & GI_SLOT_HOLDS;
    } while (!gi_replace(&slot->state, &seen, (seen & ~GI_SLOT_LIVE) + held));
    return held ? GI_STILL_HELD : GI_NOT_HELD;
}

#endif
