/* The thread that does for a device's turns whatever depends on time: it ends the idle ones, bills
 * the finished ones, and wakes the next holder. It alone reads a clock. */
#include <signal.h>
#include <sys/prctl.h>

#include "turn_queue.h"

#define TICK 50e-6
#define SECONDS_TO_BEGIN 2e-3 /* that a new holder has */
#define SECONDS_TO_PARK (GI_LONGEST_GRACE + TICK)
#define SECONDS_TO_LINGER 1.0

/* The taker for whom the device stands idle while another waits, or NULL. */
static gi_taker *idler_of(gi_turns *turns) {
    if (gi_queue_head(turns)) return NULL;
    gi_taker *idler = turns->holder ? turns->holder : (gi_taker *)gi_shares_next(&turns->shares);
    return idler && turns->shares.waiters > idler->share.waiters ? idler : NULL;
}

static void bill_for_waiting(gi_taker *taker, double seconds) {
    gi_taker_bill(taker, seconds);
    gi_shares_charge(&taker->turns->shares, &taker->share, seconds);
}

static void watch_open_turn(gi_turn *turn, double seconds) {
    uint64_t door = atomic_load(&turn->taker->door), launches = gi_turn_launches(turn, door);
    bool quiet = launches == turn->launches_seen && gi_door_inside(door) == 0;
    turn->taker->turns->changes += launches != turn->launches_seen;
    turn->launches_seen = launches;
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
        if (!head->started) bill_for_waiting(taker, seconds);
    }
    head->seconds_first += seconds;
}

/* So that a kernel which never ends shows in its tenant's bill. */
static void bill_overruns(gi_turns *turns, double seconds) {
    for (gi_turn *turn = turns->first; turn; turn = turn->next) {
        if (!turn->started || !gi_turn_is_overdue(turn) || turn == turn->taker->open) continue;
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
        atomic_fetch_and(&taker->door, ~GI_DOOR_PROMISED);
        gi_taker_review(taker);
    }
    turns->changes++;
}

static void make_round(gi_turns *turns, double seconds) {
    gi_keeper *keeper = &turns->keeper;
    bool unchanged = turns->changes == keeper->changes_seen;
    gi_taker *idler = unchanged ? idler_of(turns) : NULL;
    if (idler) bill_for_waiting(idler, seconds < GI_LONGEST_GRACE ? seconds : GI_LONGEST_GRACE);
    gi_shares_elapse(&turns->shares, seconds);
    if (turns->holder && !turns->holder->open && unchanged &&
        (turns->seconds_granted += seconds) >= SECONDS_TO_BEGIN)
        gi_holder_defer(turns);
    for (gi_turn *turn = turns->first; turn; turn = turn->next) {
        turn->age += seconds;
        if (turn == turn->taker->open) watch_open_turn(turn, seconds);
    }
    gi_queue_retire(turns);
    bill_overruns(turns, seconds);
    gi_turn *head = gi_queue_head(turns);
    if (head) watch_head(head, seconds);
    if (head && gi_turn_is_overdue(head) && gi_turn_is_forfeit(head)) abandon_queue(turns);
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
        double nap = gi_nap_seconds(keeper->seconds_calm, GI_LONGEST_NAP);
        keeper->napping = nap > 2 * TICK;
        if (!sleep_unlocked(turns, clock, nap > TICK ? nap : TICK) && keeper->clock == clock)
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
