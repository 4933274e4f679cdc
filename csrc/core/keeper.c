/* The thread that does for a device's turns whatever depends on time: it ends the idle ones, bills
 * the finished ones, and wakes the next holder. It alone reads a clock. */
#include <signal.h>
#include <sys/prctl.h>

#include "turn_queue.h"

#define TICK 50e-6
#define SECONDS_TO_BEGIN 2e-3 /* that a new holder has */
#define SECONDS_TO_PARK (GI_LONGEST_GRACE + TICK)
#define SECONDS_TO_LINGER 1.0

/* ---- Time that events miss. It is sampled, and billed only if another taker waits. ---- */

static void bill_for_waiting(gi_taker *taker, double seconds) {
    gi_taker_bill(taker, seconds);
    gi_shares_charge(&taker->turns->shares, &taker->share, seconds);
}

static bool holds_others_up(const gi_taker *taker) {
    return taker->turns->shares.waiters > taker->share.waiters;
}

/* With nothing queued, the device is kept for a holder that has not begun or for one expected. */
static void watch_idle_device(gi_turns *turns, double seconds, bool unchanged) {
    gi_taker *idler = turns->holder ? turns->holder : (gi_taker *)gi_shares_next(&turns->shares);
    bool at_fault = idler && (turns->holder ? unchanged : idler->share.waiters == 0);
    if (at_fault && holds_others_up(idler))
        bill_for_waiting(idler, gi_lesser(seconds, unchanged ? GI_LONGEST_GRACE : 2 * TICK));
}

/* Whether the work of an open turn is known to be done. */
static bool has_run_dry(const gi_turn *turn, uint64_t launches) {
    bool reached = true;
    for (unsigned i = 0; i < turn->lane_count && reached; i++) {
        const gi_lane *lane = &turn->lanes[i];
        if ((!lane->sealed && lane->marked_at != launches) ||
            turn->taker->calls->query(turn->taker->owner, lane->end, &reached) != 0)
            return false;
    }
    return reached;
}

/* ---- A round ---- */

static void watch_open_turn(gi_turn *turn, double seconds) {
    uint64_t door = atomic_load(&turn->taker->door), launches = gi_turn_launches(turn, door);
    bool quiet = launches == turn->launches_seen && gi_door_inside(door) == 0;
    turn->taker->turns->changes += launches != turn->launches_seen;
    if (launches != turn->launches_seen) turn->seconds_dry = 0; /* Its events cover that now. */
    turn->launches_seen = launches;
    if (holds_others_up(turn->taker) && has_run_dry(turn, launches))
        turn->seconds_dry += gi_lesser(seconds, 2 * TICK);
    turn->seconds_quiet = quiet ? turn->seconds_quiet + seconds : 0;
    /* One that is still launching ends the turn itself, and so contends for the next. */
    if (turn->seconds_quiet >= TICK)
        gi_turn_end(turn);
    else if (turn->seconds_first >= 2 * GI_TURN_SECONDS)
        gi_turn_shut(turn);
}

/* Its stream may be behind work from outside the scheme, which its events would leave unbilled. */
static void watch_head(gi_turn *head, double seconds) {
    gi_taker *taker = head->taker;
    if (!head->started && head->seconds_first > 0) {
        if (taker->calls->query(taker->owner, head->start, &head->started)) head->started = true;
        if (!head->started && !head->disturbed) bill_for_waiting(taker, seconds);
    }
    head->seconds_first += seconds;
}

/* So that a kernel which never ends shows in its tenant's bill. */
static void bill_overruns(gi_turns *turns, double seconds) {
    for (gi_turn *turn = turns->first; turn; turn = turn->next) {
        if (!turn->started || turn->disturbed || !gi_turn_is_overdue(turn)) continue;
        if (turn == turn->taker->open) continue;
        turn->prepaid += seconds;
        gi_taker_bill(turn->taker, seconds);
    }
}

/* The turns behind the head are stuck with it, so they go too, and their takers sit out. */
static void abandon_queue(gi_turns *turns) {
    for (gi_turn *turn = gi_queue_head(turns); turn; turn = turn->next) {
        gi_taker *taker = turn->taker;
        turn->stray = true;
        taker->strays++;
        if (turn == taker->open) gi_turn_shut(turn);
        if (turns->holder == taker) turns->holder = NULL;
        gi_taker_review(taker);
    }
    turns->changes++;
}

static bool has_evicted_work(const gi_turns *turns) {
    for (const gi_turn *turn = turns->first; turn && turn->stray; turn = turn->next)
        if (gi_turn_is_forfeit(turn)) return true;
    return false;
}

/* One that has not started may be on a stream that it shares with a stray. */
static bool must_be_abandoned(const gi_turn *head) {
    return gi_turn_is_overdue(head) &&
           (gi_turn_is_forfeit(head) || (head->disturbed && !head->started));
}

static void make_round(gi_turns *turns, double seconds) {
    gi_keeper *keeper = &turns->keeper;
    bool unchanged = turns->changes == keeper->changes_seen;
    gi_shares_elapse(&turns->shares, seconds);
    if (turns->holder && !turns->holder->open && unchanged &&
        (turns->seconds_granted += seconds) >= SECONDS_TO_BEGIN)
        gi_holder_defer(turns);
    bool was_open = turns->holder && turns->holder->open; /* Then it has this round's sample. */
    bool beside_evicted_work = has_evicted_work(turns);
    for (gi_turn *turn = turns->first; turn; turn = turn->next) {
        turn->age += seconds;
        turn->disturbed |= beside_evicted_work && !gi_turn_is_forfeit(turn);
        if (turn == turn->taker->open) watch_open_turn(turn, seconds);
    }
    gi_queue_retire(turns);
    bill_overruns(turns, seconds);
    gi_turn *head = gi_queue_head(turns);
    if (head)
        watch_head(head, seconds);
    else if (!was_open)
        watch_idle_device(turns, seconds, turns->changes == keeper->changes_seen);
    if (head && must_be_abandoned(head)) abandon_queue(turns);
    gi_queue_grant(turns, NULL);
    unchanged = turns->changes == keeper->changes_seen;
    keeper->seconds_calm = unchanged ? keeper->seconds_calm + seconds : 0;
    keeper->changes_seen = turns->changes;
}

static bool sleep_unlocked(gi_turns *turns, const gi_clock *clock, double seconds) {
    unsigned seen = atomic_load(&turns->keeper.bell);
    pthread_mutex_unlock(&turns->mutex);
    bool still_running = gi_clock_sleep(clock, seconds, &turns->keeper.bell, seen);
    pthread_mutex_lock(&turns->mutex);
    return still_running;
}

/* Until there is nothing to watch, or another clock to go by. */
static void keep_by(gi_turns *turns, const gi_clock *clock) {
    gi_keeper *keeper = &turns->keeper;
    keeper->seconds_calm = 0;
    for (double then = gi_clock_now(clock), now;; then = now) {
        double longest = gi_greater(GI_LONGEST_NAP, keeper->seconds_calm / 1000);
        double nap = gi_nap_seconds(keeper->seconds_calm, longest);
        keeper->napping = nap > 2 * TICK;
        if (!sleep_unlocked(turns, clock, gi_greater(nap, TICK)) && keeper->clock == clock)
            keeper->clock = NULL;
        if (keeper->stopped || keeper->clock != clock) return;
        now = gi_clock_now(clock);
        make_round(turns, now - then);
        keeper->parked = !turns->first && !turns->holder && !gi_shares_next(&turns->shares) &&
                         keeper->seconds_calm > SECONDS_TO_PARK;
        if (keeper->parked) return;
    }
}

static void *keep(void *shared) {
    gi_turns *turns = shared;
    gi_keeper *keeper = &turns->keeper;
    prctl(PR_SET_NAME, "gpuiso turns");
    prctl(PR_SET_TIMERSLACK, 1000UL); /* The default is as long as a tick. */
    pthread_mutex_lock(&turns->mutex);
    while (!keeper->parked && !keeper->stopped) {
        const gi_clock *clock = keeper->clock;
        void *place = keeper->place;
        keeper->place = NULL;
        if (place) {
            pthread_mutex_unlock(&turns->mutex);
            clock->take(place);
            pthread_mutex_lock(&turns->mutex);
        }
        keep_by(turns, clock);
        if (place) clock->leave();
        if (keeper->parked && !keeper->stopped) sleep_unlocked(turns, NULL, SECONDS_TO_LINGER);
    }
    keeper->running = false;
    pthread_mutex_unlock(&turns->mutex);
    return NULL;
}

static bool start(gi_turns *turns) {
    /* Signals are the application's, so the thread inherits a mask that blocks them. */
    sigset_t all, previous;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    turns->keeper.running = pthread_create(&thread, NULL, keep, turns) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (turns->keeper.running) pthread_detach(thread);
    turns->keeper.parked = true;
    return turns->keeper.running;
}

/* The keeper goes by the clock of whoever wakes it, and leaves the system's for any other. */
bool gi_keeper_summon(gi_turns *turns, const gi_clock *clock) {
    gi_keeper *keeper = &turns->keeper;
    if (keeper->stopped) return true;
    if (!keeper->running && !start(turns)) return false;
    if (keeper->parked || (clock && clock != keeper->clock && !keeper->place)) {
        keeper->clock = clock;
        keeper->place = clock ? clock->reserve() : NULL;
        keeper->parked = false;
    } else if (!keeper->napping) {
        return true;
    }
    keeper->napping = false;
    gi_bell_ring(&keeper->bell);
    return true;
}
