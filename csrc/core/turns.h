/* The hand-over of a device among weighted tenants, its takers. shares.h says who is next.
 *
 * Only the holder of the turn queues work. A timing event precedes the turn and one follows it on
 * each of its streams, and the next turn's stream waits for those. So two may be queued at once,
 * and the device goes from one to the other by itself.
 *
 * Nothing here needs the GIL. All but the inline functions may block, so call them without it. */
#ifndef GI_TURNS_H
#define GI_TURNS_H

#include <pthread.h>

#include "clock.h"
#include "shares.h"

/* The driver's calls. Each returns its status, which is 0 for success. */
typedef struct {
    int (*create)(void *owner, void **event);
    int (*record)(void *owner, void *event, void *stream);
    int (*hold_back)(void *owner, void *stream, void *event);
    int (*query)(void *owner, void *event, bool *reached);
    int (*seconds)(void *owner, void *start, void *end, double *seconds);
} gi_device_calls;

/* Besides the driver's statuses. */
enum { GI_ADMITTED = 0, GI_NOT_YET = -1, GI_UNWEIGHTED = -2, GI_NO_MEMORY = -3 };

typedef struct gi_turns gi_turns;
typedef struct gi_turn gi_turn;

typedef struct {
    gi_share share; /* first, so that a share is its taker */
    _Atomic uint64_t door;
    _Atomic uint64_t forfeits;
    _Atomic double seconds; /* its bill */
    atomic_uint unbilled;   /* turns */
    gi_bell bell;
    /* The rest is under the device's mutex. */
    gi_turns *turns;
    const gi_device_calls *calls;
    void *owner;
    gi_turn *open, *spare;
    uint64_t thread; /* the last to ask */
    unsigned strays;
    bool member, weighted;
} gi_taker;

/* Lives as long as its stream. */
typedef struct {
    void *handle;
    uint64_t id;
    bool ours; /* so that another thread may record an event on it at any time */
    _Atomic uint32_t serial; /* of the last turn that it joined */
} gi_stream;

/* One caller's wish for a turn. The fields after `launches` start as zeros. */
typedef struct {
    uint64_t thread;
    const gi_clock *clock;
    gi_stream *stream;
    uint64_t launches;
    bool asked;
    bool imminent; /* it waits only for a call that is inside a turn, and no bell will tell */
    unsigned rings_seen;
} gi_request;

gi_turns *gi_turns_create(void);
void gi_turns_destroy(gi_turns *turns); /* once every taker has left */
void gi_turns_stop(gi_turns *turns);    /* for the process's exit: its thread makes no more calls */

/* The taker must be all zeros. */
void gi_taker_init(gi_taker *taker, gi_turns *turns, const gi_device_calls *calls, void *owner);
/* A weight of 0 takes it out of the scheme. False if memory is short. */
bool gi_taker_set_weight(gi_taker *taker, double weight);
/* If its turns so far overrun, the others stop waiting for them. It wakes the taker's waiters, and
 * never blocks. */
void gi_taker_forfeit(gi_taker *taker, bool for_good);
static inline double gi_taker_seconds(gi_taker *taker) { return atomic_load(&taker->seconds); }
/* Brings its bill up to date with the work that has finished. */
void gi_taker_settle(gi_taker *taker);
/* False while it has work. Afterwards, destroy each event that gi_taker_event gives. */
bool gi_taker_leave(gi_taker *taker);
void **gi_taker_event(gi_taker *taker); /* NULL after the last; clear it to get the next */

/* The door is the holder's way in without the mutex. From the top: the turn's serial, whether a
 * launch has been promised, the launches left, and the calls that are inside. */
#define GI_DOOR_SERIAL_SHIFT 32
#define GI_DOOR_PROMISED (UINT64_C(1) << 31)
#define GI_DOOR_LAUNCH (UINT64_C(1) << 20)

static inline uint64_t gi_door_left(uint64_t door) {
    return door % GI_DOOR_PROMISED / GI_DOOR_LAUNCH;
}

/* For a launch in the middle of a turn. If it is true, queue the work and call gi_turn_leave. */
static inline bool gi_turn_enter(gi_taker *taker, gi_stream *stream, uint64_t launches) {
    uint32_t serial = atomic_load_explicit(&stream->serial, memory_order_acquire);
    uint64_t door = atomic_load_explicit(&taker->door, memory_order_relaxed);
    do {
        if (door >> GI_DOOR_SERIAL_SHIFT != serial || gi_door_left(door) <= launches) return false;
    } while (!atomic_compare_exchange_weak(
        &taker->door, &door, (door & ~GI_DOOR_PROMISED) - launches * GI_DOOR_LAUNCH + 1));
    return true;
}

static inline void gi_turn_leave(gi_taker *taker) { atomic_fetch_sub(&taker->door, 1); }

/* For any other launch. After GI_ADMITTED, queue the work and call gi_turn_mark_and_leave. After
 * GI_NOT_YET the request stands: sleep and try again, or withdraw it. */
int gi_turn_try(gi_taker *taker, gi_request *request);
void gi_turn_sleep(gi_taker *taker, const gi_request *request, double seconds);
void gi_turn_mark_and_leave(gi_taker *taker, gi_stream *stream);
void gi_turn_withdraw(gi_taker *taker, gi_request *request);

/* As gi_turn_try, for a launch that is yet to come. After GI_ADMITTED that will not wait. */
int gi_turn_book(gi_taker *taker, gi_request *request);

static inline bool gi_turn_has_news(gi_taker *taker, const gi_request *request) {
    return request->imminent || atomic_load(&taker->bell) != request->rings_seen;
}

/* Before the stream gets anything that takes no turn, which is then neither billed nor waited for;
 * and with `for_good`, before it is destroyed. */
void gi_turn_mark(gi_taker *taker, gi_stream *stream, bool for_good);

#endif
