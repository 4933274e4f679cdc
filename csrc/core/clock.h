/* The time by which a thread waits. It is the system's, written NULL, unless a test has given the
 * thread another. Times of different threads must therefore never be compared. */
#ifndef GI_CLOCK_H
#define GI_CLOCK_H

#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backoff.h"

/* Counts its rings. A sleeper names the count that it last saw, so it misses none. */
typedef atomic_uint gi_bell;

typedef struct gi_clock {
    double (*now)(void);
    /* The bell may be NULL. Returns false once this clock has been given up. */
    bool (*sleep)(double seconds, const gi_bell *bell, unsigned seen);
    /* To put another thread on the clock: this one reserves a place, which that one takes. */
    void *(*reserve)(void);
    void (*take)(void *place);
    void (*leave)(void);
} gi_clock;

static inline double gi_clock_now(const gi_clock *clock) { return clock ? clock->now() : gi_now(); }

static inline void gi_clock_pause(const gi_clock *clock, double seconds_waited) {
    if (!clock)
        gi_pause(seconds_waited);
    else if (seconds_waited < GI_SECONDS_TO_SPIN)
        clock->sleep(0, NULL, 0);
    else
        clock->sleep(gi_nap_seconds(seconds_waited, GI_LONGEST_NAP), NULL, 0);
}

static inline bool gi_clock_sleep(const gi_clock *clock, double seconds, const gi_bell *bell,
                                  unsigned seen) {
    if (clock) return clock->sleep(seconds, bell, seen);
    struct timespec span = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    syscall(SYS_futex, bell, FUTEX_WAIT_PRIVATE, seen, &span, NULL, 0);
    return true;
}

static inline void gi_bell_ring(gi_bell *bell) {
    atomic_fetch_add(bell, 1);
    syscall(SYS_futex, bell, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

#endif
