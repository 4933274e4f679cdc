/* Counters, gates and the lock that the core is built from.
 *
 * A build whose callers all hold one outer lock (CPython's GIL) defines GI_CALLERS_SERIALIZED.
 * Updates to a word are then a plain load and store, and the outer lock stands for every gi_lock: a
 * launch makes a dozen updates, and a locked instruction costs as much as converting an argument.
 * A word may be read without the outer lock in either build. */
#ifndef GI_SYNC_H
#define GI_SYNC_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define GI_CACHE_LINE 64
#define gi_unlikely(condition) __builtin_expect(!!(condition), 0)

typedef struct {
    _Atomic uint64_t value;
} gi_word;

/* Adds a word to a hash, whose high bits are the best mixed. */
static inline uint64_t gi_mix(uint64_t digest, uint64_t word) {
    return ((digest << 5 | digest >> 59) ^ word) * UINT64_C(0x9E3779B97F4A7C15);
}

/* Words publish what was written before them (a slot's owner, a finished enqueue), so every load
 * acquires and every update releases. */
static inline uint64_t gi_load(const gi_word *word) {
    return atomic_load_explicit(&word->value, memory_order_acquire);
}

static inline void gi_store(gi_word *word, uint64_t value) {
    atomic_store_explicit(&word->value, value, memory_order_release);
}

/* Returns the new value. */
static inline uint64_t gi_add(gi_word *word, int64_t amount) {
#ifdef GI_CALLERS_SERIALIZED
    uint64_t sum = atomic_load_explicit(&word->value, memory_order_relaxed) + (uint64_t)amount;
    atomic_store_explicit(&word->value, sum, memory_order_relaxed);
    return sum;
#else
    return atomic_fetch_add_explicit(&word->value, (uint64_t)amount, memory_order_acq_rel) +
           (uint64_t)amount;
#endif
}

/* Replaces `*seen`, just loaded from the word, by `value`. On failure it reloads `*seen`. */
static inline bool gi_replace(gi_word *word, uint64_t *seen, uint64_t value) {
#ifdef GI_CALLERS_SERIALIZED
    (void)seen;
    atomic_store_explicit(&word->value, value, memory_order_relaxed);
    return true;
#else
    return atomic_compare_exchange_strong_explicit(&word->value, seen, value, memory_order_acq_rel,
                                                   memory_order_acquire);
#endif
}

/* A gate counts the calls inside a tenant or a stream. Once shut it admits no more, so whoever
 * then sees it empty may destroy what is behind it. */
typedef struct {
    gi_word state;
} gi_gate;

#define GI_GATE_SHUT (UINT64_C(1) << 63)

static inline bool gi_gate_enter(gi_gate *gate) {
    uint64_t seen = gi_load(&gate->state);
    do {
        if (gi_unlikely(seen & GI_GATE_SHUT)) return false;
    } while (!gi_replace(&gate->state, &seen, seen + 1));
    return true;
}

static inline void gi_gate_leave(gi_gate *gate) { gi_add(&gate->state, -1); }

/* True for the one caller that shut it. */
static inline bool gi_gate_shut(gi_gate *gate) {
    uint64_t seen = gi_load(&gate->state);
    do {
        if (seen & GI_GATE_SHUT) return false;
    } while (!gi_replace(&gate->state, &seen, seen | GI_GATE_SHUT));
    return true;
}

/* Only for one that is drained. */
static inline void gi_gate_reopen(gi_gate *gate) { gi_store(&gate->state, 0); }

static inline bool gi_gate_is_shut(const gi_gate *gate) {
    return gi_load(&gate->state) & GI_GATE_SHUT;
}

static inline bool gi_gate_is_drained(const gi_gate *gate) {
    return gi_load(&gate->state) == GI_GATE_SHUT;
}

/* For sections of a few dozen instructions, where a mutex's second locked instruction shows.
 * A waiter yields, in case the holder was preempted. */
typedef struct {
    atomic_bool held;
} gi_lock;

#ifdef GI_CALLERS_SERIALIZED
static inline void gi_lock_acquire(gi_lock *lock) { (void)lock; }
static inline void gi_lock_release(gi_lock *lock) { (void)lock; }
#else
static inline void gi_lock_acquire(gi_lock *lock) {
    while (gi_unlikely(atomic_exchange_explicit(&lock->held, true, memory_order_acquire))) {
        for (int spins = 0; atomic_load_explicit(&lock->held, memory_order_relaxed); spins++)
            if (spins > 128) sched_yield();
    }
}

static inline void gi_lock_release(gi_lock *lock) {
    atomic_store_explicit(&lock->held, false, memory_order_release);
}
#endif

#endif
