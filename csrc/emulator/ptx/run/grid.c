/* A running grid's life: how it starts, goes on, faults and ends. */
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "ptx/run/machine.h"

void ptx_stop(Grid *grid, PtxRunStatus status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(grid->message, PTX_LOG_SIZE, format, arguments);
    va_end(arguments);
    grid->status = status;
    longjmp(grid->exit, 1);
}

void ptx_fault(Warp *warp, const Instruction *in, unsigned lane, PtxRunStatus status,
               const char *format, ...) {
    char what[PTX_LOG_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    const uint32_t *block = warp->block->id;
    ptx_stop(warp->grid, status, "%s, at PTX line %u, in block (%u,%u,%u), thread (%u,%u,%u) of %s",
             what, in->line, block[0], block[1], block[2], (unsigned)warp->thread_id[0][lane],
             (unsigned)warp->thread_id[1][lane], (unsigned)warp->thread_id[2][lane],
             warp->grid->kernel->name);
}

void *ptx_resize(Grid *grid, void *memory, size_t size) {
    memory = realloc(memory, size ? size : 1);
    if (!memory) ptx_stop(grid, PTX_RUN_OUT_OF_MEMORY, "the host is out of memory");
    return memory;
}

uint64_t ptx_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void prepare(Grid *grid) {
    const Function *kernel = grid->kernel->code;
    if (kernel->refusal) ptx_stop(grid, PTX_RUN_ILLEGAL_INSTRUCTION, "%s", kernel->refusal);
    size_t size = grid->module->shared.count * sizeof *grid->shared_offsets;
    grid->shared_offsets = memset(ptx_resize(grid, NULL, size), 0xFF, size);
    for (uint32_t i = 0; i < kernel->shared_slot_count; i++)
        grid->shared_offsets[kernel->shared_slots[i].variable] = kernel->shared_slots[i].offset;
    /* The copy is aligned for any load. */
    grid->params = ptx_resize(grid, NULL, size = grid->kernel->param_bytes);
    if (size) memcpy(grid->params, grid->launch.params, size);
    ptx_add_cluster(grid);
}

static void run_guarded(Grid *grid) {
    if (setjmp(grid->exit)) return;
    if (!grid->started) prepare(grid);
    ptx_run_clusters(grid);
}

PtxRun *ptx_run_new(const PtxKernel *kernel, const PtxLaunch *launch, char message[PTX_LOG_SIZE]) {
    Grid *grid = malloc(sizeof *grid);
    if (!grid) return NULL;
    unsigned threads = launch->block[0] * launch->block[1] * launch->block[2];
    uint64_t dynamic = launch->dynamic_shared_bytes;
    *grid = (Grid){
        .module = kernel->code->module,
        .kernel = kernel,
        .launch = *launch,
        .explicit_cluster = launch->cluster[0],
        .cluster_size = 1,
        .cluster_count = 1,
        .thread_count = threads,
        .warp_count = (threads + WARP_SIZE - 1) / WARP_SIZE,
        .shared_bytes = dynamic ? kernel->code->dynamic_shared_start + dynamic : kernel->shared_bytes,
        .workspace.size = sizeof grid->workspace,
        .message = message,
    };
    if (!launch->sm_count) grid->launch.sm_count = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (!grid->explicit_cluster) grid->launch.cluster[axis] = 1;
        grid->cluster_size *= grid->launch.cluster[axis];
        grid->cluster_count *= launch->grid[axis] / grid->launch.cluster[axis];
    }
    return grid;
}

PtxRunStatus ptx_run_advance(PtxRun *grid, PtxOverlap overlap) {
    grid->overlap = overlap;
    /* The host may flush subnormals or trap on overflow; a kernel must not notice. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    ptx_hide_stores(grid, false);
    run_guarded(grid);
    ptx_hide_stores(grid, overlap.has_dependent && ptx_run_has_triggered(grid));
    fesetenv(&environment);
    return grid->status;
}

bool ptx_run_has_triggered(const PtxRun *grid) {
    return grid->triggered == grid->cluster_count * grid->cluster_size;
}

void ptx_run_free(PtxRun *grid) {
    ptx_free_clusters(grid);
    free(grid->shared_offsets);
    free(grid->params);
    free(grid->text);
    free(grid->unflushed);
    free(grid);
}
