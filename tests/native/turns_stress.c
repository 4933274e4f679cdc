/* Checks the policy of turns by itself, and then races their hand-over on a pretended device. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "check.h"
#include "core/turns.h"

/* ---- The policy ---- */

static gi_share *take_turn(gi_shares *shares, double seconds) {
    gi_share *next = gi_shares_next(shares);
    for (size_t i = 0; i < shares->count; i++)
        CHECK(!shares->members[i]->waiters || next->pass <= shares->members[i]->pass);
    unsigned launches = gi_shares_grant(shares, next);
    CHECK(1 <= launches && launches <= GI_MOST_LAUNCHES);
    gi_shares_finish(shares, next, launches, gi_shares_end(shares, next, launches), seconds, 0);
    return next;
}

static void check_proportions(double scale) {
    enum { COUNT = 37, TURNS_FOR_EACH_UNIT = 20 };
    gi_shares shares = {0};
    gi_share members[COUNT], leaver;
    int turns[COUNT] = {0};
    CHECK(gi_shares_add(&shares, &leaver, 1e-300));
    gi_shares_ask(&shares, &leaver);
    take_turn(&shares, 5);
    take_turn(&shares, 5); /* The floor is now far beyond what the others' charges would show in. */
    for (int i = 0; i < COUNT; i++) {
        CHECK(gi_shares_add(&shares, &members[i], scale * (i + 1)));
        gi_shares_ask(&shares, &members[i]);
    }
    gi_shares_remove(&shares, &leaver);
    for (int turn = 0; turn < TURNS_FOR_EACH_UNIT * COUNT * (COUNT + 1) / 2; turn++)
        turns[take_turn(&shares, GI_TURN_SECONDS) - members]++;
    for (int i = 0; i < COUNT; i++)
        CHECK(abs(turns[i] - TURNS_FOR_EACH_UNIT * (i + 1)) <= 2);
    gi_shares_destroy(&shares);
}

static void check_that_nobody_saves_up(void) {
    gi_shares shares = {0};
    gi_share busy, idle;
    CHECK(gi_shares_add(&shares, &busy, 1) && gi_shares_add(&shares, &idle, 1));
    gi_shares_ask(&shares, &busy);
    for (int turn = 0; turn < 1000; turn++)
        CHECK(take_turn(&shares, GI_TURN_SECONDS) == &busy);
    gi_shares_ask(&shares, &idle);
    int in_a_row = 0;
    while (take_turn(&shares, GI_TURN_SECONDS) == &idle)
        in_a_row++;
    CHECK(1 <= in_a_row && in_a_row <= 2);
    gi_shares_destroy(&shares);
}

/* ---- A device on which each stream is a time at which its work ends ---- */

typedef struct {
    gi_taker taker;
    gi_stream streams[2];
    double ends[2];
    bool destroyed; /* not atomic: ThreadSanitizer reports any call that races its closing */
} Tenant;

static gi_turns *turns;
static pthread_mutex_t device = PTHREAD_MUTEX_INITIALIZER;
static const Tenant *last_to_run;
static double last_end, others_end;
static atomic_bool exclusive = true;
static atomic_int events;

#define ON_DEVICE(owner, statement)           \
    do {                                      \
        CHECK(!((Tenant *)owner)->destroyed); \
        pthread_mutex_lock(&device);          \
        statement;                            \
        pthread_mutex_unlock(&device);        \
        return 0;                             \
    } while (0)

static int create(void *owner, void **event) {
    ON_DEVICE(owner, (*event = calloc(1, sizeof(double)), events++));
}

static int record(void *owner, void *event, void *stream) {
    ON_DEVICE(owner, *(double *)event = *(double *)stream = fmax(*(double *)stream, gi_now()));
}

static int hold_back(void *owner, void *stream, void *event) {
    ON_DEVICE(owner, *(double *)stream = fmax(*(double *)stream, *(double *)event));
}

static int query(void *owner, void *event, bool *reached) {
    ON_DEVICE(owner, *reached = *(double *)event <= gi_now());
}

static int seconds(void *owner, void *start, void *end, double *span) {
    ON_DEVICE(owner, *span = *(double *)end - *(double *)start);
}

static const gi_device_calls CALLS = {create, record, hold_back, query, seconds};

static void launch(const Tenant *tenant, gi_stream *stream, double length) {
    pthread_mutex_lock(&device);
    double *end = stream->handle, start = fmax(*end, gi_now());
    if (tenant != last_to_run) others_end = last_end;
    CHECK(start >= others_end || !exclusive);
    *end = start + length;
    last_end = fmax(last_end, *end);
    last_to_run = tenant;
    pthread_mutex_unlock(&device);
}

/* ---- Its users ---- */

enum { TENANTS = 3, CALLS_EACH = 3000, LIVES = 4 };

static void launch_in_turn(Tenant *tenant, gi_stream *stream, unsigned *seed) {
    gi_taker *taker = &tenant->taker;
    gi_request request = {(uintptr_t)seed, NULL, stream, 1 + rand_r(seed) % 3, false, false, 0};
    double length = rand_r(seed) % 100 ? 2e-6 : 300e-6;
    if (gi_turn_enter(taker, stream, request.launches)) {
        launch(tenant, stream, length);
        gi_turn_leave(taker);
        return;
    }
    int status;
    while ((status = gi_turn_try(taker, &request)) == GI_NOT_YET && rand_r(seed) % 20)
        gi_turn_sleep(taker, &request, 0.02);
    gi_turn_withdraw(taker, &request);
    CHECK(status == GI_ADMITTED || status == GI_NOT_YET || !exclusive);
    if (status != GI_ADMITTED) return;
    launch(tenant, stream, length);
    gi_turn_mark_and_leave(taker, stream);
}

static void *use(void *shared) {
    static atomic_uint seeds;
    Tenant *tenant = shared;
    unsigned seed = ++seeds;
    for (int call = 0; call < CALLS_EACH; call++) {
        gi_stream *stream = &tenant->streams[rand_r(&seed) % 10 == 0];
        gi_request booking = {.thread = (uintptr_t)&seed};
        switch (rand_r(&seed) % 200) {
        case 0: gi_taker_settle(&tenant->taker); break;
        case 1: gi_turn_mark(&tenant->taker, stream, false); break;
        case 2: gi_taker_set_weight(&tenant->taker, rand_r(&seed) % 4 + exclusive); break;
        case 3: gi_pause(5e-3); break;
        case 4:
            gi_turn_book(&tenant->taker, &booking);
            gi_turn_withdraw(&tenant->taker, &booking);
            break;
        case 5:
            if (!exclusive) gi_taker_forfeit(&tenant->taker, false);
            break;
        default: launch_in_turn(tenant, stream, &seed);
        }
    }
    return NULL;
}

static void *live(void *unused) {
    static _Atomic uint64_t ids;
    for (int life = 0; life < LIVES; life++) {
        Tenant *tenant = calloc(1, sizeof *tenant);
        pthread_t helper;
        for (int i = 0; i < 2; i++)
            tenant->streams[i] = (gi_stream){&tenant->ends[i], ++ids, i == 0 || life % 2, 0};
        gi_taker_init(&tenant->taker, turns, &CALLS, tenant);
        CHECK(gi_taker_set_weight(&tenant->taker, 1));
        CHECK(pthread_create(&helper, NULL, use, tenant) == 0);
        use(tenant);
        pthread_join(helper, NULL);
        if (!exclusive) gi_taker_forfeit(&tenant->taker, true);
        while (!gi_taker_leave(&tenant->taker))
            sched_yield();
        CHECK(gi_taker_seconds(&tenant->taker) > 0);
        for (void **event; (event = gi_taker_event(&tenant->taker)) != NULL; *event = NULL)
            free(*event), events--;
        tenant->destroyed = true;
        free(tenant);
    }
    return unused;
}

static void race(void) {
    pthread_t threads[TENANTS];
    for (int i = 0; i < TENANTS; i++)
        CHECK(pthread_create(&threads[i], NULL, live, NULL) == 0);
    for (int i = 0; i < TENANTS; i++)
        pthread_join(threads[i], NULL);
    CHECK(events == 0);
}

int main(void) {
    check_proportions(1);
    check_proportions(1e-60);
    check_proportions(1e60);
    check_that_nobody_saves_up();
    turns = gi_turns_create();
    race();
    exclusive = false; /* A tenant that gives up its weight or its turns may overlap the others. */
    race();
    gi_turns_destroy(turns);
    puts("turns: ok");
    return 0;
}
