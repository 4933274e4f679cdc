/* Pacing for polled waits. The driver's own waits take no deadline and ignore signals. */
#ifndef GI_BACKOFF_H
#define GI_BACKOFF_H

#include <sched.h>
#include <time.h>

static inline double gi_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#define GI_LONGEST_NAP 1e-3
#define GI_SECONDS_TO_SPIN 1e-3

/* So that the end of a wait is noticed at most a sixteenth of its length, or `longest`, late. */
static inline double gi_nap_seconds(double seconds_waited, double longest) {
    return seconds_waited / 16 < longest ? seconds_waited / 16 : longest;
}

/* Short kernels are met by spinning. Long ones cost no core. */
static inline void gi_pause(double seconds_waited) {
    if (seconds_waited < 20e-6) return;
    if (seconds_waited < GI_SECONDS_TO_SPIN) {
        sched_yield();
        return;
    }
    double seconds = gi_nap_seconds(seconds_waited, GI_LONGEST_NAP);
    struct timespec nap = {.tv_sec = 0, .tv_nsec = (long)(seconds * 1e9)};
    nanosleep(&nap, NULL);
}

#endif
