#include "turn_queue.h"

#include <stdlib.h>
#include <string.h>

#define SECONDS_OF_LEEWAY 2e-3
#define LONGEST_ESTIMATE_BELIEVED 10e-3

enum { MOST_FAILURES = 3 }; /* of a turn's event calls, after which it is billed by estimate */

gi_turn *gi_queue_head(const gi_turns *turns) {
    gi_turn *turn = turns->first;
    while (turn && turn->stray)
        turn = turn->next;
    return turn;
}

/* Strays come first. */
static gi_turn *tail_of(const gi_turns *turns) {
    gi_turn *turn = gi_queue_head(turns);
    while (turn && turn->next)
        turn = turn->next;
    return turn;
}

bool gi_turn_is_overdue(const gi_turn *turn) {
    double believed = gi_lesser(turn->estimate, LONGEST_ESTIMATE_BELIEVED);
    return turn->seconds_first > 2 * believed + SECONDS_OF_LEEWAY;
}

bool gi_turn_is_forfeit(const gi_turn *turn) {
    uint64_t forfeits = atomic_load(&turn->taker->forfeits);
    return forfeits != turn->forfeits || forfeits & GI_FORFEIT_FOR_GOOD;
}

uint64_t gi_turn_launches(const gi_turn *turn, uint64_t door) {
    return turn->launches - gi_door_left(door);
}

void gi_taker_bill(gi_taker *taker, double seconds) {
    atomic_store(&taker->seconds, atomic_load(&taker->seconds) + seconds);
}

void gi_taker_review(gi_taker *taker) {
    gi_shares_bar(&taker->turns->shares, &taker->share,
                  gi_is_promised(taker) || taker->strays > 0 || !taker->weighted);
}

/* ---- Beginning ---- */

/* A door that has only the next serial. None is 0, which is a stream that has joined no turn. */
static uint64_t next_door(uint64_t door) {
    return ((door >> GI_DOOR_SERIAL_SHIFT) % UINT32_MAX + 1) << GI_DOOR_SERIAL_SHIFT;
}

static int create_once(gi_taker *taker, void **event) {
    return *event ? 0 : taker->calls->create(taker->owner, event);
}

static void add_lane(gi_turn *turn, gi_stream *stream) {
    gi_lane *lane = &turn->lanes[turn->lane_count++];
    *lane = (gi_lane){
        .stream_id = stream->id, .stream = stream->handle, .end = lane->end, .ours = stream->ours};
}

static int follow_last_turn(gi_taker *taker, const gi_stream *stream) {
    const gi_turn *last = tail_of(taker->turns);
    int status = 0;
    for (unsigned i = 0; last && i < last->lane_count && status == 0; i++) {
        const gi_lane *lane = &last->lanes[i];
        if (lane->stream_id != stream->id)
            status = taker->calls->hold_back(taker->owner, stream->handle,
                                             lane->marked ? lane->end : last->start);
    }
    return status;
}

int gi_turn_begin(gi_taker *taker, gi_stream *stream, unsigned allowance) {
    if (!taker->spare && !(taker->spare = calloc(1, sizeof(gi_turn)))) return GI_NO_MEMORY;
    gi_turn *turn = taker->spare, **link = &taker->turns->first;
    bool stray = taker->strays > 0; /* It was promised, but its streams may be stuck. */
    int status;
    if ((status = create_once(taker, &turn->start)) ||
        (status = create_once(taker, &turn->lanes[0].end)) ||
        (status = stray ? 0 : follow_last_turn(taker, stream)) ||
        (status = taker->calls->record(taker->owner, turn->start, stream->handle)))
        return status;

    taker->spare = turn->next;
    gi_turn fresh = {.taker = taker,
                     .start = turn->start,
                     .launches = allowance,
                     .forfeits = atomic_load(&taker->forfeits),
                     .estimate = GI_TURN_SECONDS,
                     .stray = stray};
    memcpy(fresh.lanes, turn->lanes, sizeof fresh.lanes);
    *turn = fresh;
    while (*link && !stray)
        link = &(*link)->next;
    turn->next = *link;
    *link = taker->open = turn;
    taker->strays += stray;
    if (!stray) taker->turns->holder = taker;
    taker->turns->changes++;
    atomic_fetch_add(&taker->unbilled, 1);
    add_lane(turn, stream);
    atomic_store(&taker->door, next_door(atomic_load(&taker->door)) | allowance * GI_DOOR_LAUNCH);
    gi_taker_review(taker);
    return 0;
}

int gi_turn_join(gi_turn *turn, gi_stream *stream) {
    gi_taker *taker = turn->taker;
    int status = create_once(taker, &turn->lanes[turn->lane_count].end);
    if (status == 0) status = taker->calls->hold_back(taker->owner, stream->handle, turn->start);
    if (status == 0) add_lane(turn, stream);
    return status;
}

gi_lane *gi_turn_lane(gi_turn *turn, const gi_stream *stream) {
    for (unsigned i = 0; turn && i < turn->lane_count; i++)
        if (turn->lanes[i].stream_id == stream->id) return &turn->lanes[i];
    return NULL;
}

void gi_lane_open(gi_turn *turn, gi_stream *stream) {
    gi_turn_lane(turn, stream)->sealed = false;
    if (stream->ours)
        atomic_store(&stream->serial, atomic_load(&turn->taker->door) >> GI_DOOR_SERIAL_SHIFT);
}

/* ---- Ending ---- */

void gi_lane_mark(gi_turn *turn, gi_lane *lane, uint64_t callers_inside) {
    gi_taker *taker = turn->taker;
    uint64_t door = atomic_load(&taker->door), launches = gi_turn_launches(turn, door);
    if (lane->sealed || lane->marked_at == launches) return;
    for (int tries = 0; tries < MOST_FAILURES; tries++) {
        if (taker->calls->record(taker->owner, lane->end, lane->stream) != 0) continue;
        lane->marked = true;
        /* Another call inside has been counted, and may not have queued its work yet. */
        lane->marked_at = gi_door_inside(door) == callers_inside ? launches : 0;
        return;
    }
}

/* A new serial sends each stream's next launch by the mutex, where it opens its lane again. */
void gi_lane_seal(gi_turn *turn, gi_lane *lane) {
    gi_taker *taker = turn->taker;
    uint64_t door = atomic_load(&taker->door);
    if (lane->sealed || gi_door_inside(door) > 0 || lane->marked_at != gi_turn_launches(turn, door))
        return;
    lane->sealed =
        atomic_compare_exchange_strong(&taker->door, &door, next_door(door) | (uint32_t)door);
}

void gi_turn_shut(gi_turn *turn) {
    uint64_t left_bits = GI_DOOR_PROMISED - GI_DOOR_LAUNCH;
    turn->launches = gi_turn_launches(turn, atomic_fetch_and(&turn->taker->door, ~left_bits));
}

bool gi_turn_end(gi_turn *turn) {
    gi_taker *taker = turn->taker;
    gi_turns *turns = taker->turns;
    gi_turn_shut(turn);
    if (gi_door_inside(atomic_load(&taker->door)) > 0) return false;
    for (unsigned i = 0; i < turn->lane_count; i++)
        if (turn->lanes[i].ours) gi_lane_mark(turn, &turn->lanes[i], 0);
    turn->estimate = gi_shares_end(&turns->shares, &taker->share, turn->launches);
    taker->open = NULL;
    gi_taker_review(taker);
    if (turns->holder == taker) turns->holder = NULL;
    turns->changes++;
    return true;
}

/* The holder has not come. It loses the device, and in return its next launch will not wait. */
void gi_holder_defer(gi_turns *turns) {
    atomic_fetch_or(&turns->holder->door, GI_DOOR_PROMISED);
    gi_taker_review(turns->holder);
    turns->holder = NULL;
    turns->changes++;
}

/* ---- Finishing ---- */

/* False while its work goes on. Negative seconds mean that the driver would not say. */
static bool time_turn(gi_turn *turn, double *seconds) {
    const gi_taker *taker = turn->taker;
    *seconds = -1;
    for (unsigned i = 0; i < turn->lane_count; i++) {
        const gi_lane *lane = &turn->lanes[i];
        bool reached = false;
        double span = 0;
        if (!lane->marked) continue;
        int status = taker->calls->query(taker->owner, lane->end, &reached);
        if (status == 0 && !reached) return false;
        if (status == 0)
            status = taker->calls->seconds(taker->owner, turn->start, lane->end, &span);
        if (status != 0 && ++turn->failures < MOST_FAILURES) return false;
        if (status == 0 && span > *seconds) *seconds = span;
    }
    return true;
}

static void retire(gi_turn *turn, double seconds) {
    gi_taker *taker = turn->taker;
    gi_shares_finish(&taker->turns->shares, &taker->share, turn->launches, turn->estimate, seconds,
                     turn->age);
    double billed = turn->disturbed ? gi_lesser(seconds, turn->estimate) : seconds;
    if (turn->launches == turn->launches_seen) billed += turn->seconds_dry;
    gi_shares_charge(&taker->turns->shares, &taker->share, billed - seconds);
    gi_taker_bill(taker, gi_greater(billed - turn->prepaid, 0));
    atomic_fetch_sub(&taker->unbilled, 1);
    if (turn->stray && --taker->strays == 0) gi_taker_review(taker);
    turn->next = taker->spare;
    taker->spare = turn;
    taker->turns->changes++;
}

void gi_queue_retire(gi_turns *turns) {
    for (gi_turn **link = &turns->first, *turn; (turn = *link) != NULL;) {
        double seconds;
        if (turn != turn->taker->open && time_turn(turn, &seconds)) {
            *link = turn->next;
            retire(turn, seconds < 0 ? turn->estimate : seconds);
        } else if (turn->stray) {
            link = &turn->next;
        } else {
            return;
        }
    }
}

/* ---- Granting ---- */

/* A queued turn cannot be called back, so none goes behind a stranger's that may not end. */
static bool has_room_for(const gi_turns *turns, const gi_taker *taker) {
    const gi_turn *head = gi_queue_head(turns);
    if (!head || head->next) return !head;
    return head->taker == taker || (head->taker->share.seconds_per_launch > 0 &&
                                    !gi_turn_is_overdue(head) && !gi_turn_is_forfeit(head));
}

void gi_queue_grant(gi_turns *turns, const gi_taker *asker) {
    gi_taker *next = turns->holder ? NULL : (gi_taker *)gi_shares_next(&turns->shares);
    if (!next || next->share.waiters == 0 || !has_room_for(turns, next)) return;
    turns->holder = next;
    turns->allowance = gi_shares_grant(&turns->shares, &next->share);
    turns->seconds_granted = 0;
    turns->changes++;
    if (next != asker || next->share.waiters > 1) gi_bell_ring(&next->bell);
}
