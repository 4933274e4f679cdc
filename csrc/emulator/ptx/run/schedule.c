/* Decides which of a grid's blocks run.
 *
 * Clusters run in order, one at a time, which is fastest. But they may wait for one another, so
 * while none finishes, more are made resident, up to what the device would hold.
 */
#include <sched.h>
#include <time.h>

#include "ptx/run/machine.h"

enum {
    BLOCKS_PER_SM = 32,
    WARPS_PER_SM = 64,
    MAX_HELD_WARPS = 2048, /* bounds the memory of a grid that waits for another */
    /* Rounds without a finished cluster before another starts; polling hastens that. */
    PATIENCE = 512,
    POLLING_ROUND_COST = 64,
    NAP_NANOSECONDS = 20000,
};

/* What came of a turn. A group's outcome is the greatest of its members'. */
typedef enum { STUCK, HELD /* for the primary or the dependent grid */, ASLEEP, RAN } Outcome;

static Outcome best(Outcome a, Outcome b) { return a > b ? a : b; }

static uint64_t clusters_in(const Grid *grid, uint64_t blocks) {
    return blocks > grid->cluster_size ? blocks / grid->cluster_size : 1;
}

static uint64_t resident_limit(const Grid *grid) {
    uint64_t per_sm = WARPS_PER_SM / grid->warp_count;
    return clusters_in(grid, (per_sm < BLOCKS_PER_SM ? per_sm : BLOCKS_PER_SM) * grid->launch.sm_count);
}

static uint64_t held_limit(const Grid *grid) {
    uint64_t held = clusters_in(grid, MAX_HELD_WARPS / grid->warp_count);
    return held < resident_limit(grid) ? held : resident_limit(grid);
}

/* Only the last wave can pause: the blocks before it have to make room for it. */
void ptx_trigger(Grid *grid, Block *block) {
    if (block->triggered) return;
    block->triggered = true;
    grid->triggered++;
    block->paused = grid->overlap.has_dependent &&
                    grid->cluster_count - block->cluster->serial <= held_limit(grid);
}

/* For when the blocks that have yet to trigger wait for those that have. */
static void unpause_all(Grid *grid) {
    for (Cluster *cluster = grid->clusters; cluster; cluster = cluster->next)
        for (unsigned rank = 0; rank < grid->cluster_size; rank++) cluster->blocks[rank]->paused = false;
}

static void retire_warp(Grid *grid, Warp *warp) {
    Block *block = warp->block;
    block->live_warps &= ~(1u << warp->index);
    ptx_recount_barriers(block);
    ptx_recount_cluster_barrier(grid, block->cluster);
    if (block->live_warps) return;
    ptx_trigger(grid, block);
    block->cluster->live_blocks--;
}

static Outcome give_turn(Grid *grid, Warp *warp) {
    if (!(warp->live & ~warp->waiting)) return STUCK;
    if (warp->block->paused && grid->overlap.has_dependent) return HELD;
    if (warp->awaits_primary && grid->overlap.behind_primary) return HELD;
    if (warp->wake_time && ptx_now() < warp->wake_time) return ASLEEP;
    warp->wake_time = 0;
    warp->block->begun = true;
    ptx_run_warp(warp);
    if (!warp->live) retire_warp(grid, warp);
    return RAN;
}

static _Noreturn void report_deadlock(Grid *grid, Cluster *cluster) {
    Block **block = cluster->blocks;
    while (!(*block)->live_warps) block++;
    Warp *warp = &(*block)->warps[first_lane((*block)->live_warps)];
    const Path *path = &warp->paths[0];
    ptx_fault(warp, &grid->module->code.items[path->pc - 1], first_lane(path->lanes),
              PTX_RUN_DEADLOCK, "deadlock: every thread waits for others that cannot come");
}

static Outcome run_cluster(Grid *grid, Cluster *cluster) {
    Outcome outcome = STUCK;
    for (unsigned rank = 0; rank < grid->cluster_size; rank++) {
        Block *block = cluster->blocks[rank];
        FOR_EACH_LANE(i, block->live_warps) outcome = best(outcome, give_turn(grid, &block->warps[i]));
    }
    if (outcome == STUCK) report_deadlock(grid, cluster);
    return outcome;
}

/* Gives each resident warp a turn. */
static Outcome run_round(Grid *grid) {
    Outcome outcome = STUCK;
    grid->polled = false;
    for (Cluster *cluster = grid->clusters; cluster; cluster = cluster->next) {
        if (grid->launch.cancel && atomic_load(grid->launch.cancel))
            ptx_stop(grid, PTX_RUN_CANCELLED, "the launch was cancelled");
        if (!cluster->live_blocks) continue;
        outcome = best(outcome, run_cluster(grid, cluster));
        if (cluster->live_blocks) continue;
        grid->finished++;
        if (grid->started < grid->cluster_count) ptx_start_next_cluster(grid, cluster);
    }
    return outcome;
}

/* Returns false if there is none left, or no room for it. */
static bool admit_more(Grid *grid, bool all_held) {
    if (grid->started == grid->cluster_count) return false;
    if (grid->launch.cooperative && !all_held) { /* a grid's barrier needs every one of them */
        while (grid->started < grid->cluster_count) ptx_add_cluster(grid);
        return true;
    }
    if (grid->started - grid->finished >= (all_held ? held_limit : resident_limit)(grid)) return false;
    ptx_add_cluster(grid);
    return true;
}

static bool has_gone_far_enough(const Grid *grid) {
    return grid->overlap.has_dependent ? ptx_run_has_triggered(grid)
                                       : grid->finished == grid->cluster_count;
}

void ptx_run_clusters(Grid *grid) {
    unsigned impatience = 0;
    bool polling = false; /* since impatience was last zero */
    while (!has_gone_far_enough(grid)) {
        uint64_t finished = grid->finished;
        Outcome outcome = run_round(grid);
        if (outcome == ASLEEP) nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
        if (grid->finished > finished) impatience = polling = 0;
        polling |= grid->polled;
        impatience += grid->polled ? POLLING_ROUND_COST : 1;
        if (outcome != HELD && impatience < PATIENCE) continue;

        bool may_need_primary = polling && outcome != HELD && grid->overlap.behind_primary;
        if (may_need_primary) return;
        if (!admit_more(grid, outcome == HELD) && (polling || outcome == HELD)) {
            if (grid->overlap.behind_primary) return;
            if (grid->overlap.has_dependent) unpause_all(grid);
            if (polling) sched_yield(); /* they may be waiting for another host thread */
        }
        impatience = polling = 0;
    }
}
