/* What the tenants' own threads do with turns. */
#include <stdlib.h>

#include "turn_queue.h"

/* For callers that have no need of a turn. The mutex's holder may be stalled in the driver. */
#define SECONDS_OF_PATIENCE 0.05
#define SECONDS_FOR_A_CALL 20e-6

static bool lock_soon(gi_turns *turns) {
    for (double start = gi_now(); pthread_mutex_trylock(&turns->mutex) != 0;) {
        double waited = gi_now() - start;
        if (waited > SECONDS_OF_PATIENCE) return false;
        gi_pause(waited);
    }
    return true;
}

gi_turns *gi_turns_create(void) {
    gi_turns *turns = calloc(1, sizeof *turns);
    if (turns) pthread_mutex_init(&turns->mutex, NULL);
    return turns;
}

void gi_turns_stop(gi_turns *turns) {
    if (!lock_soon(turns)) return;
    turns->keeper.stopped = true;
    gi_bell_ring(&turns->keeper.bell);
    pthread_mutex_unlock(&turns->mutex);
}

void gi_turns_destroy(gi_turns *turns) {
    for (bool running = true; running; sched_yield()) {
        gi_turns_stop(turns);
        pthread_mutex_lock(&turns->mutex);
        running = turns->keeper.running;
        pthread_mutex_unlock(&turns->mutex);
    }
    gi_shares_destroy(&turns->shares);
    pthread_mutex_destroy(&turns->mutex);
    free(turns);
}

/* ---- Takers ---- */

void gi_taker_init(gi_taker *taker, gi_turns *turns, const gi_device_calls *calls, void *owner) {
    taker->turns = turns;
    taker->calls = calls;
    taker->owner = owner;
}

void gi_taker_forfeit(gi_taker *taker, bool for_good) {
    if (for_good)
        atomic_fetch_or(&taker->forfeits, GI_FORFEIT_FOR_GOOD);
    else
        atomic_fetch_add(&taker->forfeits, 2 * GI_FORFEIT_FOR_GOOD);
    gi_bell_ring(&taker->bell);
    gi_bell_ring(&taker->turns->keeper.bell);
}

static void give_back_grant(gi_taker *taker) {
    if (taker->turns->holder != taker || taker->open) return;
    taker->turns->holder = NULL;
    taker->turns->changes++;
}

bool gi_taker_set_weight(gi_taker *taker, double weight) {
    gi_turns *turns = taker->turns;
    pthread_mutex_lock(&turns->mutex);
    if (weight > 0 && taker->member)
        gi_shares_set_weight(&turns->shares, &taker->share, weight);
    else if (weight > 0)
        taker->member = gi_shares_add(&turns->shares, &taker->share, weight);
    bool done = taker->member || weight == 0;
    if (taker->member) {
        taker->weighted = weight > 0;
        gi_taker_review(taker);
    }
    if (taker->member && weight == 0) {
        if (taker->open) gi_turn_end(taker->open);
        give_back_grant(taker);
        gi_taker_forfeit(taker, false);
    }
    pthread_mutex_unlock(&turns->mutex);
    return done;
}

static void settle(gi_taker *taker) {
    if (taker->open && gi_door_inside(atomic_load(&taker->door)) == 0) gi_turn_end(taker->open);
    gi_queue_retire(taker->turns);
}

void gi_taker_settle(gi_taker *taker) {
    if (atomic_load(&taker->unbilled) == 0 || !lock_soon(taker->turns)) return;
    settle(taker);
    pthread_mutex_unlock(&taker->turns->mutex);
}

bool gi_taker_leave(gi_taker *taker) {
    gi_turns *turns = taker->turns;
    if (!lock_soon(turns)) return false;
    if (atomic_load(&taker->unbilled) > 0) settle(taker);
    bool idle = atomic_load(&taker->unbilled) == 0;
    if (idle && taker->member) {
        give_back_grant(taker);
        gi_shares_remove(&turns->shares, &taker->share);
        taker->member = taker->weighted = false;
    }
    pthread_mutex_unlock(&turns->mutex);
    return idle;
}

void **gi_taker_event(gi_taker *taker) {
    for (gi_turn *turn; (turn = taker->spare) != NULL; free(turn)) {
        if (turn->start) return &turn->start;
        for (unsigned i = 0; i < GI_MOST_LANES; i++)
            if (turn->lanes[i].end) return &turn->lanes[i].end;
        taker->spare = turn->next;
    }
    return NULL;
}

/* ---- Asking ---- */

static bool has_launches_left(const gi_taker *taker) {
    return gi_door_left(atomic_load(&taker->door)) > 0;
}

static void stop_asking(gi_taker *taker, gi_request *request) {
    if (request->asked && taker->member) gi_shares_withdraw(&taker->turns->shares, &taker->share);
    request->asked = false;
}

static bool take_from_holder(gi_turns *turns) {
    if (turns->holder && turns->holder->open) return gi_turn_end(turns->holder->open);
    if (turns->holder) gi_holder_defer(turns);
    return true;
}

/* A thread that blocks here cannot go on with another tenant's turn, or come back for its next. */
static void pass_over_own_thread(gi_taker *taker) {
    gi_turns *turns = taker->turns;
    gi_taker *other = turns->holder;
    if (other && other != taker && other->thread == taker->thread) take_from_holder(turns);
    while ((other = (gi_taker *)gi_shares_next(&turns->shares)) && other->share.waiters == 0 &&
           other->thread == taker->thread)
        gi_shares_stop_expecting(&turns->shares, &other->share);
}

/* Asks before it ends its own turn, so that it contends for the next. */
static int contend(gi_taker *taker, gi_request *request, bool blocking) {
    gi_turns *turns = taker->turns;
    if (!gi_keeper_summon(turns, request->clock)) return GI_NO_MEMORY;
    if (!request->asked) {
        gi_shares_ask(&turns->shares, &taker->share);
        taker->thread = request->thread;
        request->asked = true;
    }
    request->rings_seen = atomic_load(&taker->bell);
    request->imminent = taker->open && !gi_turn_end(taker->open);
    if (request->imminent) return GI_NOT_YET;
    if (blocking && turns->holder != taker && !gi_is_promised(taker)) pass_over_own_thread(taker);
    gi_queue_retire(turns);
    gi_queue_grant(turns, taker);
    return turns->holder == taker || gi_is_promised(taker) ? GI_ADMITTED : GI_NOT_YET;
}

static int begin(gi_taker *taker, gi_request *request) {
    gi_turns *turns = taker->turns;
    int status = contend(taker, request, true);
    if (status != GI_ADMITTED) return status;
    if (turns->holder == taker) return gi_turn_begin(taker, request->stream, turns->allowance);
    request->imminent = taker->strays == 0 && !take_from_holder(turns);
    return request->imminent ? GI_NOT_YET : gi_turn_begin(taker, request->stream, 1);
}

/* Work that is larger than what is left still goes in, as the turn's last. */
static void enter(gi_turn *turn, uint64_t launches) {
    uint64_t door = atomic_load(&turn->taker->door), taken;
    do {
        taken = launches < gi_door_left(door) ? launches : gi_door_left(door);
    } while (!atomic_compare_exchange_weak(
        &turn->taker->door, &door, (door & ~GI_DOOR_PROMISED) - taken * GI_DOOR_LAUNCH + 1));
    turn->launches += launches - taken;
}

static int admit(gi_taker *taker, gi_request *request) {
    gi_turn *turn = taker->open;
    if (!taker->weighted) return GI_UNWEIGHTED;
    bool joined = gi_turn_lane(turn, request->stream) != NULL;
    int status = GI_ADMITTED;
    if (!has_launches_left(taker) || (!joined && turn->lane_count == GI_MOST_LANES))
        status = begin(taker, request);
    else if (!joined)
        status = gi_turn_join(turn, request->stream);
    if (status != GI_ADMITTED) return status;
    /* Calls without the mutex never take the last launch, so one is still left. */
    enter(taker->open, request->launches);
    gi_lane_open(taker->open, request->stream);
    return GI_ADMITTED;
}

static void withdraw(gi_taker *taker, gi_request *request) {
    stop_asking(taker, request);
    if (taker->share.waiters == 0 && !gi_is_promised(taker)) give_back_grant(taker);
}

int gi_turn_try(gi_taker *taker, gi_request *request) {
    pthread_mutex_lock(&taker->turns->mutex);
    int status = admit(taker, request);
    if (status != GI_NOT_YET) withdraw(taker, request);
    pthread_mutex_unlock(&taker->turns->mutex);
    return status;
}

void gi_turn_sleep(gi_taker *taker, const gi_request *request, double seconds) {
    gi_clock_sleep(request->clock, request->imminent ? SECONDS_FOR_A_CALL : seconds, &taker->bell,
                   request->rings_seen);
}

int gi_turn_book(gi_taker *taker, gi_request *request) {
    if (!lock_soon(taker->turns)) return GI_NOT_YET;
    int status = GI_ADMITTED;
    if (!taker->weighted)
        status = GI_UNWEIGHTED;
    else if (!has_launches_left(taker) && !gi_is_promised(taker))
        status = contend(taker, request, false);
    if (status == GI_ADMITTED) {
        atomic_fetch_or(&taker->door, GI_DOOR_PROMISED);
        gi_taker_review(taker);
    }
    if (status != GI_NOT_YET) stop_asking(taker, request);
    pthread_mutex_unlock(&taker->turns->mutex);
    return status;
}

void gi_turn_withdraw(gi_taker *taker, gi_request *request) {
    if (!request->asked) return;
    pthread_mutex_lock(&taker->turns->mutex);
    withdraw(taker, request);
    pthread_mutex_unlock(&taker->turns->mutex);
}

/* ---- Marking ---- */

void gi_turn_mark_and_leave(gi_taker *taker, gi_stream *stream) {
    pthread_mutex_lock(&taker->turns->mutex);
    gi_lane *lane = gi_turn_lane(taker->open, stream);
    lane->marked_at = 0;
    gi_lane_mark(taker->open, lane, 1);
    gi_turn_leave(taker);
    pthread_mutex_unlock(&taker->turns->mutex);
}

void gi_turn_mark(gi_taker *taker, gi_stream *stream, bool for_good) {
    if (for_good)
        pthread_mutex_lock(&taker->turns->mutex);
    else if (atomic_load(&taker->unbilled) == 0 || !lock_soon(taker->turns))
        return;
    gi_lane *lane = gi_turn_lane(taker->open, stream);
    if (lane && lane->ours) {
        gi_lane_mark(taker->open, lane, 0);
        gi_lane_seal(taker->open, lane);
        lane->ours = !for_good;
    }
    pthread_mutex_unlock(&taker->turns->mutex);
}
