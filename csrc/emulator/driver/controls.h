/* The emulator's own exports, which gpuiso.testing wraps. They are not a stable interface. */
#ifndef GPUISO_EMULATOR_CONTROLS_H
#define GPUISO_EMULATOR_CONTROLS_H

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

/* That this symbol exists is how a client tells the emulator from a real driver. */
int gpuisoEmulatorVersion(void);

/* Returns NULL, or what the value should have been. */
const char *gpuisoEmulatorSet(const char *name, const char *value);

/* Work queued on the stream from now on waits until the gate is released, which must happen
 * exactly once. Returns NULL if there is no such stream. */
void *gpuisoEmulatorHold(void *stream);
void gpuisoEmulatorRelease(void *gate);

/* Makes the nth call from now fail. Returns false if no entry point has this name. */
bool gpuisoEmulatorFail(const char *function, uint64_t nth, int code);
void gpuisoEmulatorClearFailures(void);

bool gpuisoEmulatorCountLaunchesOnly(bool enabled);

/* From now on, notes each call that could wait behind a load while `holds_gil` returns nonzero. */
void gpuisoEmulatorWatchGil(int (*holds_gil)(void));

/* Returns lines of text, to be freed with gpuisoEmulatorFreeReport. The topics are "calls",
 * "calls with the GIL", "kernels", "handles", "log", "fault", "lazy loads" and "partitions". */
char *gpuisoEmulatorReport(const char *topic);
void gpuisoEmulatorFreeReport(char *report);

void gpuisoEmulatorResetCalls(void);
void gpuisoEmulatorClearLog(void);

/* Returns the pages behind unallocated device memory to the host. */
void gpuisoEmulatorTrim(void);

/* ---- Simulated time. Everything is in seconds. ---- */

typedef struct {
    double call, notice, gap, kernel, bytes_per_second;
} GpuisoEmulatorCosts;

/* False if it is simulating already. While `holds_gil` is nonzero, no other thread runs. */
bool gpuisoEmulatorSimulate(const GpuisoEmulatorCosts *costs, int (*holds_gil)(void));
void gpuisoEmulatorStopSimulating(void);

/* `argument` is the index of the one that multiplies the seconds, or -1. */
void gpuisoEmulatorDeclare(const char *kernel, double seconds, int argument, bool execute);
double gpuisoEmulatorSmSeconds(bool all, void *stream); /* negative if there is no such stream */

/* A thread gets on the clock by taking a place, which holds time up from when it is reserved. */
void *gpuisoEmulatorReservePlace(void);
void gpuisoEmulatorTakePlace(void *place);
void gpuisoEmulatorLeavePlace(void);

double gpuisoEmulatorNow(void);
void gpuisoEmulatorSleep(double seconds);
/* Ends early once the unsigned int at `bell`, if that is not NULL, differs from `seen`; and either
 * way a notice late. Returns whether the thread is still on the clock. */
bool gpuisoEmulatorPause(double seconds, const void *bell, unsigned seen);

#pragma GCC visibility pop

#endif
