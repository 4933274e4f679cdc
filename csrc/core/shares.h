/* The policy of weighted turns: whose is next, and how many launches it may hold.
 *
 * It is a pure state machine, with no thread, lock, clock or device. Each share has a pass, which
 * is its seconds over its weight, and the contender with the lowest goes next. A share contends
 * while it waits, and while it is expected back: one that waits for each launch is never there when
 * the choice is made, and would otherwise lose every time. */
#ifndef GI_SHARES_H
#define GI_SHARES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GI_TURN_SECONDS 1e-3
#define GI_MOST_LAUNCHES 256
#define GI_LONGEST_GRACE 1.5e-3 /* after its work has finished, for a share that is expected */

static inline double gi_lesser(double a, double b) { return a < b ? a : b; }
static inline double gi_greater(double a, double b) { return a > b ? a : b; }

typedef struct {
    double weight, pass;
    double seconds_per_launch; /* 0 until a turn has finished */
    double due_back;
    size_t slot;
    unsigned allowance, waiters, unfinished, punctuality;
    bool away; /* it was not waiting when its last turn ended, and has not asked since */
    bool barred;
} gi_share;

typedef struct {
    double pass;
    gi_share *share;
} gi_contender;

/* All zeros is an empty one. */
typedef struct {
    gi_share **members;
    gi_contender *tournament; /* node n holds the winner of 2n and 2n + 1; the slots come last */
    size_t count, capacity;
    double floor; /* the pass that an idle share rejoins at */
    double now;
    unsigned waiters, unfinished;
} gi_shares;

bool gi_shares_add(gi_shares *shares, gi_share *share, double weight); /* false: out of memory */
void gi_shares_remove(gi_shares *shares, gi_share *share);
void gi_shares_destroy(gi_shares *shares);
void gi_shares_set_weight(gi_shares *shares, gi_share *share, double weight);
void gi_shares_bar(gi_shares *shares, gi_share *share, bool barred);
static inline void gi_shares_elapse(gi_shares *shares, double seconds) { shares->now += seconds; }

/* A waiter comes, and goes, served or not. */
void gi_shares_ask(gi_shares *shares, gi_share *share);
void gi_shares_withdraw(gi_shares *shares, gi_share *share);

/* Whose turn is next, or NULL. If that share has no waiter, the device is to be kept for it. */
gi_share *gi_shares_next(gi_shares *shares);
void gi_shares_stop_expecting(gi_shares *shares, gi_share *share);

/* A turn's life. Granting gives its allowance of launches. Ending it charges an estimate, which is
 * returned. When its work has finished, `age` seconds after it began, the charge is corrected. */
unsigned gi_shares_grant(gi_shares *shares, gi_share *share);
double gi_shares_end(gi_shares *shares, gi_share *share, uint64_t launches);
void gi_shares_finish(gi_shares *shares, gi_share *share, uint64_t launches, double estimate,
                      double seconds, double age);

/* For time outside its turns in which it kept the others off the device. */
void gi_shares_charge(gi_shares *shares, gi_share *share, double seconds);

#endif
