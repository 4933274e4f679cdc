/* What gpuiso knows of the calling thread. Reaching it allocates nothing, so no finalizer runs. */
#ifndef GI_THREAD_STATE_H
#define GI_THREAD_STATE_H

#include <stdbool.h>
#include <stdint.h>

#include "core/clock.h"

typedef struct {
    uint64_t id;        /* never used again, unlike the system's */
    int calls;          /* how many of gpuiso's calls it is in the middle of */
    int highest_rank;   /* among the locks that it holds */
    bool in_background; /* it serves every tenant, so it must not wait for one */
    void *latch;        /* that holds a stream while this thread queues work on it, or NULL */
    const gi_clock *clock;
} gi_thread;

/* Each module would get a copy of its own, so only threads.pyx calls this. */
static inline gi_thread *gi_thread_storage(void) {
    static _Thread_local gi_thread thread;
    return &thread;
}

#endif
