/* Simulated time: clock.c moves it for the host's threads, and timeline.c for the devices. */
#ifndef GPUISO_EMULATOR_SIMULATION_H
#define GPUISO_EMULATOR_SIMULATION_H

#include "driver.h"

#define NEVER UINT64_MAX

typedef struct {
    bool active;
    uint64_t now, origin; /* nanoseconds since its start, and the real clock at that start */
    uint64_t call, notice, gap, kernel;
    double bytes_per_ns;
} Simulation;

extern Simulation simulation;

static inline uint64_t after(uint64_t time, uint64_t span) {
    return span > NEVER - time ? NEVER : time + span;
}

static inline uint64_t nanoseconds(double seconds) {
    return seconds < 1e9 ? (uint64_t)(seconds * 1e9 + 0.5) : NEVER;
}

/* ---- clock.c ---- */

uint64_t clock_event_ns(void);

/* These do nothing unless the calling thread is on the clock. */
void clock_charge_call(void);   /* sleeps, but lets no other thread on the clock run */
void clock_charge_launch(void); /* sleeps */
bool clock_await(const atomic_uint *bell); /* sleeps; false if it is not on the clock */

/* ---- timeline.c ---- */

void timeline_start(void);
void timeline_stop(void);
void timeline_declare(const char *kernel, double seconds, int argument, bool execute);
bool timeline_skips(const Op *kernel);
double timeline_sm_seconds(const Stream *stream); /* NULL for all */

bool timeline_take(Stream *stream); /* its head, unless that needs a worker at once */
void timeline_forget(Stream *stream);
uint64_t timeline_next_event(void);
void timeline_move_to(uint64_t time); /* no further than the next event; sleeps */
bool timeline_has_real_work(void);

#endif
