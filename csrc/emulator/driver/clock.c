/* The virtual clock. The threads on it, its actors, run one at a time, and time moves only when
 * that one sleeps or calls the driver. So the same program gives the same schedule.
 *
 * There is no thread for the device. Whichever actor finds that none is running moves time on. */
#include <errno.h>
#include <time.h>

#include "controls.h"
#include "simulation.h"

enum { SECOND_NS = 1000 * 1000 * 1000, REAL_NAP_NS = 100 * 1000 };

typedef struct Actor {
    struct Actor *next;
    pthread_cond_t woken;
    uint64_t wake, order;
    const atomic_uint *bell;
    unsigned rings_seen;
    bool asleep, released;
} Actor;

Simulation simulation;

static Actor *actors, *running;
static bool moving_time;
static uint64_t sleeps, stopped_at;
static int (*holds_gil)(void);
static _Thread_local Actor *me;

static uint64_t clock_real_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

uint64_t clock_event_ns(void) {
    return simulation.active ? simulation.origin + simulation.now : clock_real_ns();
}

static bool on_clock(void) { return simulation.active && me && !me->released && !driver.forked; }

static void nap_for_real(uint64_t span) {
    pthread_mutex_unlock(&driver_lock);
    nanosleep(&(struct timespec){0, (long)smaller(span, REAL_NAP_NS)}, NULL);
    pthread_mutex_lock(&driver_lock);
}

/* ---- Taking turns ---- */

static Actor *earliest(const Actor *only) {
    Actor *first = NULL;
    for (Actor *actor = actors; actor; actor = actor->next) {
        if (actor->asleep && actor->bell && atomic_load(actor->bell) != actor->rings_seen) {
            actor->wake = smaller(actor->wake, simulation.now + simulation.notice);
            actor->bell = NULL;
        }
        if (actor->asleep && (!only || actor == only) &&
            (!first || actor->wake < first->wake ||
             (actor->wake == first->wake && actor->order < first->order)))
            first = actor;
    }
    return first;
}

static void run(Actor *actor) {
    actor->asleep = false;
    running = actor;
    pthread_cond_signal(&actor->woken);
}

/* Until an actor is due. With `only`, no other counts. */
static void move_time(const Actor *only) {
    moving_time = true;
    for (Actor *next; on_clock() && (next = earliest(only)) != NULL;) {
        uint64_t event = timeline_next_event(), time = smaller(event, next->wake);
        /* What runs on a worker takes real time, so the clock must not race ahead of that. */
        if (time == NEVER || (time > simulation.now && timeline_has_real_work())) {
            time = time == NEVER ? simulation.now : smaller(time, simulation.now + REAL_NAP_NS);
            nap_for_real(time > simulation.now ? time - simulation.now : REAL_NAP_NS);
            event = timeline_next_event();
        }
        if (!on_clock())
            break;
        timeline_move_to(smaller(time, event));
        if (on_clock() && next->wake <= simulation.now && timeline_next_event() > simulation.now) {
            run(next);
            break;
        }
    }
    moving_time = false;
}

/* An actor that blocks out of sight, on a lock that a sleeping one holds, would stop everything.
 * After a second without a sign of life it is passed over. */
static void await_turn(void) {
    while (on_clock() && running != me) {
        if (!running && !moving_time) {
            move_time(NULL);
            continue;
        }
        struct timespec deadline;
        uint64_t sleeps_before = sleeps;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec++;
        if (pthread_cond_timedwait(&me->woken, &driver_lock, &deadline) == ETIMEDOUT &&
            sleeps == sleeps_before && !moving_time && running != me)
            running = NULL;
    }
}

static void sleep_for(uint64_t span, const atomic_uint *bell, unsigned rings_seen, bool alone) {
    me->wake = after(simulation.now, span);
    me->order = ++sleeps;
    me->bell = bell;
    me->rings_seen = rings_seen;
    me->asleep = true;
    if (running == me && alone) {
        move_time(me);
    } else if (alone) { /* It has been passed over, and must not wait with what it holds. */
        me->asleep = false;
        nap_for_real(span);
    } else {
        running = running == me ? NULL : running;
        await_turn();
    }
}

/* Its caller may hold a lock that another actor would ask for. */
void clock_charge_call(void) {
    if (on_clock())
        sleep_for(simulation.call, NULL, 0, true);
}

void clock_charge_launch(void) {
    if (on_clock())
        sleep_for(simulation.call, NULL, 0, holds_gil && holds_gil());
}

bool clock_await(const atomic_uint *bell) {
    if (!on_clock())
        return false;
    sleep_for(NEVER, bell, atomic_load(bell), holds_gil && holds_gil());
    return true;
}

/* ---- Controls ---- */

bool gpuisoEmulatorSimulate(const GpuisoEmulatorCosts *costs, int (*gil_check)(void)) {
    CONTROL;
    if (simulation.active || moving_time)
        return false;
    simulation = (Simulation){
        .active = true,
        .origin = clock_real_ns(),
        .call = nanoseconds(costs->call),
        .notice = nanoseconds(costs->notice),
        .gap = nanoseconds(costs->gap),
        .kernel = nanoseconds(costs->kernel),
        .bytes_per_ns = costs->bytes_per_second / 1e9,
    };
    holds_gil = gil_check;
    timeline_start();
    return true;
}

void gpuisoEmulatorStopSimulating(void) {
    CONTROL;
    if (!simulation.active || driver.forked)
        return;
    simulation.active = false;
    stopped_at = clock_real_ns();
    for (running = NULL; actors; actors = actors->next) {
        actors->released = true;
        pthread_cond_signal(&actors->woken);
    }
    timeline_stop();
}

double gpuisoEmulatorNow(void) {
    CONTROL;
    /* A thread that outlives the simulation must still meet its deadlines. */
    return (double)(simulation.now + (simulation.active ? 0 : clock_real_ns() - stopped_at)) / 1e9;
}

bool gpuisoEmulatorPause(double seconds, const void *bell, unsigned rings_seen) {
    CONTROL;
    if (on_clock())
        sleep_for(after(nanoseconds(seconds), simulation.notice), bell, rings_seen, false);
    else
        nap_for_real(nanoseconds(seconds));
    return on_clock();
}

void gpuisoEmulatorSleep(double seconds) {
    CONTROL;
    if (on_clock())
        sleep_for(nanoseconds(seconds), NULL, 0, false);
}

void *gpuisoEmulatorReservePlace(void) {
    CONTROL;
    Actor *actor = allocate(sizeof *actor);
    *actor = (Actor){.wake = simulation.now, .order = ++sleeps, .asleep = true};
    pthread_cond_init(&actor->woken, NULL);
    actor->released = !simulation.active;
    if (simulation.active) {
        actor->next = actors;
        actors = actor;
    }
    return actor;
}

void gpuisoEmulatorTakePlace(void *place) {
    CONTROL;
    me = place;
    await_turn();
}

void gpuisoEmulatorLeavePlace(void) {
    CONTROL;
    if (!me || driver.forked)
        return;
    running = running == me ? NULL : running;
    for (Actor **link = &actors; *link;) {
        if (*link == me) {
            *link = me->next;
        } else {
            pthread_cond_signal(&(*link)->woken);
            link = &(*link)->next;
        }
    }
    pthread_cond_destroy(&me->woken);
    free(me);
    me = NULL;
}
