/* Runs a kernel together with the dependent launches that directly follow it.
 *
 * The newest grid always goes as far as it can, and the oldest goes on only when it must. So a
 * dependent sees as little of its primary's work as it is allowed to, and the same every time.
 */
#include "driver.h"

enum { MAX_IN_FLIGHT = 3 };

typedef struct {
    PtxRun *runs[MAX_IN_FLIGHT]; /* the oldest first */
    unsigned count;
} Flight;

static PtxRunStatus start(Flight *flight, const Op *op, PtxLaunch launch, char *message) {
    static atomic_uint_least64_t started;
    launch.id = atomic_fetch_add(&started, 1) + 1;
    memcpy(launch.grid, op->kernel.grid, sizeof launch.grid);
    memcpy(launch.block, op->kernel.block, sizeof launch.block);
    memcpy(launch.cluster, op->kernel.cluster, sizeof launch.cluster);
    launch.cooperative = op->kernel.mode.cooperative;
    launch.dynamic_shared_bytes = op->kernel.shared_bytes;
    launch.params = op->payload;
    PtxRun *run = ptx_run_new(op->kernel.code, &launch, message);
    if (!run) {
        snprintf(message, PTX_LOG_SIZE, "the host is out of memory");
        return PTX_RUN_OUT_OF_MEMORY;
    }
    flight->runs[flight->count++] = run;
    return PTX_RUN_OK;
}

static PtxRunStatus finish_oldest(Flight *flight) {
    PtxRunStatus status = ptx_run_advance(flight->runs[0], (PtxOverlap){0});
    ptx_run_free(flight->runs[0]);
    memmove(flight->runs, flight->runs + 1, --flight->count * sizeof *flight->runs);
    return status;
}

PtxRunStatus overlap_run(const Op *op, unsigned dependents, const PtxLaunch *common,
                         char message[PTX_LOG_SIZE]) {
    Flight flight = {0};
    PtxRunStatus status = start(&flight, op, *common, message);
    while (status == PTX_RUN_OK && flight.count > 0) {
        PtxRun *newest = flight.runs[flight.count - 1];
        PtxOverlap place = {.behind_primary = flight.count > 1, .has_dependent = dependents > 0};
        if ((status = ptx_run_advance(newest, place)) != PTX_RUN_OK)
            break;
        if (dependents > 0 && flight.count < MAX_IN_FLIGHT && ptx_run_has_triggered(newest)) {
            dependents--;
            status = start(&flight, op = op->next, *common, message);
        } else {
            status = finish_oldest(&flight);
        }
    }
    while (flight.count > 0)
        ptx_run_free(flight.runs[--flight.count]);
    return status;
}
