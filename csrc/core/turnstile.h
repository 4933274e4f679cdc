/* A gate that can be opened again, and that is passed without any outer lock: a fenced launch holds
 * it for just the driver's call, so that a cancel can tell when no launch is still on its way. */
#ifndef GI_TURNSTILE_H
#define GI_TURNSTILE_H

#include "sync.h"

typedef struct {
    _Atomic uint64_t state;
} gi_turnstile;

static inline void gi_turnstile_leave(gi_turnstile *turnstile) {
    atomic_fetch_sub_explicit(&turnstile->state, 1, memory_order_release);
}

static inline bool gi_turnstile_enter(gi_turnstile *turnstile) {
    uint64_t seen = atomic_fetch_add_explicit(&turnstile->state, 1, memory_order_acquire);
    if (gi_unlikely(seen & GI_GATE_SHUT)) gi_turnstile_leave(turnstile);
    return !(seen & GI_GATE_SHUT);
}

static inline void gi_turnstile_shut(gi_turnstile *turnstile) {
    atomic_fetch_or(&turnstile->state, GI_GATE_SHUT);
}

static inline void gi_turnstile_open(gi_turnstile *turnstile) {
    atomic_fetch_and(&turnstile->state, ~GI_GATE_SHUT);
}

static inline bool gi_turnstile_is_drained(gi_turnstile *turnstile) {
    return atomic_load(&turnstile->state) == GI_GATE_SHUT;
}

#endif
