/* Holds one thread, which is the driver's, until another opens it or a time has passed.
 *
 * The two share it, and the last to let go frees it. It needs no GIL. */
#ifndef GI_LATCH_H
#define GI_LATCH_H

#include <stdatomic.h>
#include <stdlib.h>

#include "backoff.h"

typedef enum { GI_SHUT, GI_OPENED, GI_OPENED_EARLY, GI_EXPIRED } gi_latch_state;

typedef struct gi_latch {
    _Atomic gi_latch_state state;
    atomic_int holders;
    double deadline;
} gi_latch;

static inline gi_latch *gi_latch_create(double seconds) {
    gi_latch *latch = malloc(sizeof *latch);
    if (latch) *latch = (gi_latch){GI_SHUT, 2, gi_now() + seconds};
    return latch;
}

static inline void gi_latch_let_go(gi_latch *latch) {
    if (atomic_fetch_sub(&latch->holders, 1) == 1) free(latch);
}

/* Only the first reason counts, and that is returned. */
static inline gi_latch_state gi_latch_open(gi_latch *latch, gi_latch_state reason) {
    gi_latch_state before = GI_SHUT;
    return atomic_compare_exchange_strong(&latch->state, &before, reason) ? reason : before;
}

/* The held thread's whole part. */
static inline void gi_latch_wait(void *shared) {
    gi_latch *latch = shared;
    for (double start = gi_now(); atomic_load(&latch->state) == GI_SHUT;) {
        double now = gi_now();
        if (now >= latch->deadline) gi_latch_open(latch, GI_EXPIRED);
        gi_pause(now - start);
    }
    gi_latch_let_go(latch);
}

#endif
