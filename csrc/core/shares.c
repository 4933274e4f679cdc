#include "shares.h"

#include <math.h>
#include <stdlib.h>

#define SHORTEST_GRACE 0.5e-3
#define SHORTEST_LAUNCH 1e-9
/* Beyond these a pass could overflow, and no ratio of weights would show anyway. */
#define LEAST_WEIGHT 1e-100
#define MOST_WEIGHT 1e100
/* At a pass of this many of its own seconds, a share's charges still count to the nanosecond. */
#define MOST_SECONDS_OF_PASS 1e6

/* Coming back in time adds one, and being late takes two. */
enum { PUNCTUAL = 2, MOST_PUNCTUAL = 3 };

/* ---- The tournament ---- */

static const gi_contender NOBODY = {INFINITY, NULL};

static gi_contender entry_of(const gi_shares *shares, gi_share *share) {
    bool expected = share->away && share->punctuality >= PUNCTUAL && shares->now <= share->due_back;
    bool contends = !share->barred && (share->waiters > 0 || expected);
    return contends ? (gi_contender){share->pass, share} : NOBODY;
}

/* Branches on the passes would be mispredicted half the time, so the winner is found by index. */
static void enter(gi_shares *shares, size_t slot, gi_contender entry) {
    gi_contender *nodes = shares->tournament;
    size_t node = shares->capacity + slot;
    if (nodes[node].share == entry.share && nodes[node].pass == entry.pass) return;
    nodes[node] = entry;
    for (double pass = entry.pass; node > 1; node /= 2) {
        double rival = nodes[node ^ 1].pass;
        gi_share *winner = nodes[node ^ (rival < pass)].share;
        pass = gi_lesser(rival, pass);
        nodes[node / 2] = (gi_contender){pass, winner};
    }
}

static void update(gi_shares *shares, gi_share *share) {
    enter(shares, share->slot, entry_of(shares, share));
}

static void rebuild(gi_shares *shares) {
    for (size_t node = 0; node < 2 * shares->capacity; node++)
        shares->tournament[node] = NOBODY;
    for (size_t slot = 0; slot < shares->count; slot++)
        update(shares, shares->members[slot]);
}

static bool grow(gi_shares *shares) {
    size_t capacity = shares->capacity ? 2 * shares->capacity : 2;
    gi_share **members = realloc(shares->members, capacity * sizeof *members);
    if (!members) return false;
    shares->members = members;
    gi_contender *tournament = realloc(shares->tournament, 2 * capacity * sizeof *tournament);
    if (!tournament) return false;
    shares->tournament = tournament;
    shares->capacity = capacity;
    rebuild(shares);
    return true;
}

/* ---- Members ---- */

static double usable(double weight) {
    return gi_lesser(gi_greater(weight, LEAST_WEIGHT), MOST_WEIGHT);
}

bool gi_shares_add(gi_shares *shares, gi_share *share, double weight) {
    if (shares->count == shares->capacity && !grow(shares)) return false;
    *share = (gi_share){
        .weight = usable(weight), .pass = shares->floor, .slot = shares->count, .allowance = 1};
    shares->members[shares->count++] = share;
    return true;
}

void gi_shares_remove(gi_shares *shares, gi_share *share) {
    gi_share *last = shares->members[--shares->count];
    shares->waiters -= share->waiters;
    shares->unfinished -= share->unfinished;
    enter(shares, last->slot, NOBODY);
    if (last == share) return;
    shares->members[last->slot = share->slot] = last;
    update(shares, last);
}

void gi_shares_destroy(gi_shares *shares) {
    free(shares->members);
    free(shares->tournament);
}

/* Brings the floor to zero, if it has grown too large for this share's charges to show. */
static void keep_precise(gi_shares *shares, const gi_share *share) {
    if (shares->floor * share->weight <= MOST_SECONDS_OF_PASS) return;
    for (size_t slot = 0; slot < shares->count; slot++)
        shares->members[slot]->pass -= shares->floor;
    shares->floor = 0;
    rebuild(shares);
}

void gi_shares_set_weight(gi_shares *shares, gi_share *share, double weight) {
    double seconds_ahead = gi_greater(share->pass - shares->floor, 0) * share->weight;
    share->weight = usable(weight);
    keep_precise(shares, share);
    share->pass = shares->floor + seconds_ahead / share->weight;
    update(shares, share);
}

void gi_shares_bar(gi_shares *shares, gi_share *share, bool barred) {
    share->barred = barred;
    update(shares, share);
}

/* ---- Choosing ---- */

void gi_shares_ask(gi_shares *shares, gi_share *share) {
    if (share->away && shares->now <= share->due_back)
        share->punctuality += share->punctuality < MOST_PUNCTUAL;
    else if (share->away)
        share->punctuality = share->punctuality == MOST_PUNCTUAL;
    share->away = false;
    keep_precise(shares, share);
    share->pass = gi_greater(share->pass, shares->floor - GI_TURN_SECONDS / share->weight);
    share->waiters++;
    shares->waiters++;
    update(shares, share);
}

/* It stays in the tournament until it wins, since it will usually have asked again by then. */
void gi_shares_withdraw(gi_shares *shares, gi_share *share) {
    share->waiters--;
    shares->waiters--;
}

gi_share *gi_shares_next(gi_shares *shares) {
    for (gi_share *first; shares->count > 0 && (first = shares->tournament[1].share);) {
        if (entry_of(shares, first).share) return first;
        update(shares, first); /* It has withdrawn, or is late. */
    }
    return NULL;
}

void gi_shares_stop_expecting(gi_shares *shares, gi_share *share) {
    share->away = false;
    share->punctuality = 0;
    update(shares, share);
}

/* ---- Turns ---- */

unsigned gi_shares_grant(gi_shares *shares, gi_share *share) {
    shares->floor = gi_greater(shares->floor, share->pass);
    keep_precise(shares, share);
    return share->allowance;
}

void gi_shares_charge(gi_shares *shares, gi_share *share, double seconds) {
    share->pass += seconds / share->weight;
    update(shares, share);
}

double gi_shares_end(gi_shares *shares, gi_share *share, uint64_t launches) {
    double each = share->seconds_per_launch;
    double estimate = each > 0 ? each * (double)launches : GI_TURN_SECONDS;
    share->unfinished++;
    shares->unfinished++;
    share->away = share->waiters == 0;
    share->due_back = INFINITY;
    gi_shares_charge(shares, share, estimate);
    return estimate;
}

/* The estimate rises at once and falls slowly, and a turn is at most twice one that was timed. */
static void learn(gi_share *share, uint64_t launches, double seconds) {
    double each = gi_greater(seconds / (double)launches, SHORTEST_LAUNCH);
    share->seconds_per_launch = gi_greater(each, (each + share->seconds_per_launch) / 2);
    double proven = gi_lesser(gi_greater(share->allowance, 2 * (double)launches), GI_MOST_LAUNCHES);
    double fitting = GI_TURN_SECONDS / share->seconds_per_launch + 0.5;
    share->allowance = (unsigned)gi_greater(gi_lesser(fitting, proven), 1);
}

void gi_shares_finish(gi_shares *shares, gi_share *share, uint64_t launches, double estimate,
                      double seconds, double age) {
    learn(share, launches, seconds);
    shares->unfinished--;
    /* A polled wait ends up to a sixteenth of its length late. */
    if (--share->unfinished == 0)
        share->due_back = shares->now + gi_lesser(SHORTEST_GRACE + age / 16, GI_LONGEST_GRACE);
    gi_shares_charge(shares, share, seconds - estimate);
    /* Time that nobody else wanted is no debt. */
    if (shares->unfinished == 0 && shares->waiters == share->waiters)
        shares->floor = gi_greater(shares->floor, share->pass);
}
