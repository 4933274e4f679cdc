/* The turns that a device has queued, and what turns.c and keeper.c share of them.
 *
 * One mutex guards it all, and every function here expects it held. It is kept across the driver's
 * event calls, and never across a launch or a sleep. */
#ifndef GI_TURN_QUEUE_H
#define GI_TURN_QUEUE_H

#include "turns.h"

enum { GI_MOST_LANES = 8 };

#define GI_FORFEIT_FOR_GOOD UINT64_C(1)

/* A stream's part in a turn. */
typedef struct {
    uint64_t stream_id;
    void *stream; /* unless it is `ours`, only for a call that is inside the turn */
    void *end;
    bool ours;
    uint64_t marked_at; /* the turn's launches when `end` was last recorded, or 0 */
    bool marked;
    bool sealed; /* its end stands, unless it gets another launch */
} gi_lane;

struct gi_turn {
    gi_turn *next;
    gi_taker *taker;
    void *start;
    gi_lane lanes[GI_MOST_LANES];
    unsigned lane_count, failures;
    uint64_t launches; /* with those that are left in the door, while it is open */
    uint64_t launches_seen, forfeits;
    double estimate, prepaid;
    double age, seconds_first, seconds_quiet; /* since it began, led the queue, and launched */
    double seconds_dry; /* for which it stayed open after its work was done */
    bool started;   /* on the device */
    bool disturbed; /* an evicted tenant's work ran beside it, so its time is not all its own */
    bool stray;     /* no later turn waits for it */
};

typedef struct {
    bool running, parked, napping, stopped;
    const gi_clock *clock;
    void *place; /* on that clock, until the keeper has taken it */
    gi_bell bell;
    uint64_t changes_seen;
    double seconds_calm;
} gi_keeper;

struct gi_turns {
    pthread_mutex_t mutex;
    gi_shares shares;
    gi_turn *first; /* the unfinished ones, oldest first */
    gi_taker *holder;
    unsigned allowance;     /* of the holder */
    double seconds_granted; /* for which the holder has not begun its turn */
    uint64_t changes;
    gi_keeper keeper;
};

static inline uint64_t gi_door_inside(uint64_t door) { return door % GI_DOOR_LAUNCH; }

static inline bool gi_is_promised(const gi_taker *taker) {
    return atomic_load(&taker->door) & GI_DOOR_PROMISED;
}

gi_turn *gi_queue_head(const gi_turns *turns); /* the first that is no stray */
bool gi_turn_is_overdue(const gi_turn *turn);
bool gi_turn_is_forfeit(const gi_turn *turn);
uint64_t gi_turn_launches(const gi_turn *turn, uint64_t door);

/* These return the driver's status. */
int gi_turn_begin(gi_taker *taker, gi_stream *stream, unsigned allowance);
int gi_turn_join(gi_turn *turn, gi_stream *stream);

gi_lane *gi_turn_lane(gi_turn *turn, const gi_stream *stream);
void gi_lane_mark(gi_turn *turn, gi_lane *lane, uint64_t callers_inside);
void gi_lane_seal(gi_turn *turn, gi_lane *lane);
void gi_lane_open(gi_turn *turn, gi_stream *stream);
void gi_turn_shut(gi_turn *turn);
bool gi_turn_end(gi_turn *turn); /* false while a call is inside */

void gi_taker_bill(gi_taker *taker, double seconds);
void gi_taker_review(gi_taker *taker); /* after a change in whether it may be chosen */
void gi_holder_defer(gi_turns *turns);
void gi_queue_retire(gi_turns *turns);
void gi_queue_grant(gi_turns *turns, const gi_taker *asker);

bool gi_keeper_summon(gi_turns *turns, const gi_clock *clock); /* false if no thread can start */

#endif
