/* The devices in simulated time. An SM runs one block at a time, to its end. A free one goes to the
 * most urgent kernel that may use it, and among equals to the one that has waited longest.
 *
 * An op has its effect when its time is over, on the thread that is moving the clock. */
#include <math.h>

#include "simulation.h"

typedef struct Declaration {
    struct Declaration *next;
    double seconds;
    int argument; /* that multiplies them, or -1 */
    bool execute;
    char kernel[];
} Declaration;

/* Blocks of one kernel that began together. */
typedef struct {
    Stream *stream;
    SmSet sms;
    unsigned blocks;
    uint64_t end;
} Wave;

static Declaration *declarations;
static Wave waves[MAX_DEVICES * MAX_SMS];
static size_t wave_count;
static SmSet occupied[MAX_DEVICES];
static uint64_t arrivals, simulations, sm_ns;
static bool may_dispatch;

/* ---- Durations ---- */

void timeline_declare(const char *kernel, double seconds, int argument, bool execute) {
    Declaration *newest = allocate(sizeof *newest + strlen(kernel) + 1);
    *newest = (Declaration){declarations, seconds, argument, execute};
    strcpy(newest->kernel, kernel);
    declarations = newest;
}

static const Declaration *declaration_of(const Op *op) {
    const Declaration *each = declarations;
    while (each && strcmp(each->kernel, op->kernel.code->name) != 0)
        each = each->next;
    return each;
}

bool timeline_skips(const Op *kernel) {
    const Declaration *declared = declaration_of(kernel);
    return declared && !declared->execute;
}

static uint64_t block_time(const Op *op) {
    const Declaration *declared = declaration_of(op);
    const PtxKernel *code = op->kernel.code;
    uint64_t factor = 0;
    if (!declared)
        return simulation.kernel;
    if (declared->argument < 0 || isinf(declared->seconds))
        return nanoseconds(declared->seconds);
    if ((uint32_t)declared->argument < code->param_count &&
        code->params[declared->argument].size <= sizeof factor)
        memcpy(&factor, op->payload + code->params[declared->argument].offset,
               code->params[declared->argument].size);
    else
        undefined_behaviour("the time of kernel '%s' is declared by argument %d, which is no "
                            "integer of its", code->name, declared->argument);
    return nanoseconds(declared->seconds * (double)factor);
}

static uint64_t transfer_time(const Op *op) {
    size_t size = op->kind == OP_COPY ? op->copy.size : op->kind == OP_FILL ? op->fill.size : 0;
    return nanoseconds((double)size / simulation.bytes_per_ns / 1e9);
}

/* ---- A stream's progress ---- */

/* With NULL, the head has only to take effect. */
static void begin_node(Stream *stream, const Op *node) {
    Progress *progress = &stream->progress;
    while (node && node->node.disabled)
        node = node->next;
    progress->node = node;
    progress->stage = STARTING;
    progress->ready = after(simulation.now, node ? after(simulation.gap, transfer_time(node)) : 0);
    progress->blocks_left = 0;
    if (node && node->kind == OP_KERNEL) {
        const uint32_t *grid = node->kernel.grid;
        progress->blocks_left = (uint64_t)grid[0] * grid[1] * grid[2];
        progress->block_ns = block_time(node);
    }
}

bool timeline_take(Stream *stream) {
    Op *op = stream->head;
    if (!simulation.active || op->kind == OP_HOST_FUNCTION)
        return false;
    begin_node(stream, op->kind == OP_GRAPH ? op->graph->nodes : op);
    return stream->scheduled = true;
}

static void end_wave(Wave *wave) {
    for (size_t word = 0; word < LENGTH(wave->sms.bits); word++)
        occupied[wave->stream->space.device].bits[word] &= ~wave->sms.bits[word];
    wave->stream->progress.blocks_running -= wave->blocks;
    *wave = waves[--wave_count];
    may_dispatch = true;
}

void timeline_forget(Stream *stream) {
    for (size_t i = wave_count; stream->progress.blocks_running > 0 && i-- > 0;)
        if (waves[i].stream == stream)
            end_wave(&waves[i]);
    stream->progress.stage = UNTIMED;
}

/* ---- Dispatching ---- */

static void start_wave(Stream *stream) {
    Progress *progress = &stream->progress;
    const LaunchMode *mode = &progress->node->kernel.mode;
    SmSet *busy = &occupied[stream->space.device];
    bool partitioned = memcmp(&mode->sms, &(SmSet){0}, sizeof(SmSet)) != 0;
    uint64_t wanted = smaller(progress->blocks_left, mode->sm_count - progress->blocks_running);
    Wave wave = {.stream = stream, .end = after(simulation.now, progress->block_ns)};
    for (unsigned sm = 0; sm < settings.sm_count && wave.blocks < wanted; sm++) {
        if (sm_in(busy, sm) || (partitioned && !sm_in(&mode->sms, sm)))
            continue;
        busy->bits[sm / 64] |= UINT64_C(1) << sm % 64;
        wave.sms.bits[sm / 64] |= UINT64_C(1) << sm % 64;
        wave.blocks++;
    }
    if (wave.blocks == 0)
        return;
    waves[wave_count++] = wave;
    progress->blocks_left -= wave.blocks;
    progress->blocks_running += wave.blocks;
    /* One without a duration keeps its SMs for as long as its code really runs. */
    if (wave.end == NEVER && !timeline_skips(progress->node)) {
        progress->stage = UNTIMED;
        queue_hand_to_worker(stream);
    }
}

static bool goes_before(const Stream *a, const Stream *b) {
    return a->priority != b->priority ? a->priority < b->priority
                                      : a->progress.arrival < b->progress.arrival;
}

static void dispatch(void) {
    may_dispatch = false;
    for (Stream *last = NULL, *next;; last = next) {
        next = NULL;
        FOR_EACH_BUSY(stream)
            if (stream->progress.stage == RUNNING && stream->progress.blocks_left > 0 &&
                (!last || goes_before(last, stream)) && (!next || goes_before(stream, next)))
                next = stream;
        if (!next)
            return;
        start_wave(next);
    }
}

/* ---- Time ---- */

uint64_t timeline_next_event(void) {
    uint64_t next = may_dispatch ? simulation.now : NEVER;
    for (size_t i = 0; i < wave_count; i++)
        next = smaller(next, waves[i].end);
    FOR_EACH_BUSY(stream)
        if (stream->progress.stage == STARTING)
            next = smaller(next, stream->progress.ready);
    return next;
}

static Stream *find_finished(void) {
    FOR_EACH_BUSY(stream) {
        Progress *progress = &stream->progress;
        if (progress->stage == STARTING && progress->ready <= simulation.now) {
            progress->stage = RUNNING;
            progress->arrival = ++arrivals;
            may_dispatch = true;
        }
        if (progress->stage == RUNNING && !progress->blocks_left && !progress->blocks_running)
            return stream;
    }
    return NULL;
}

static void count_sm_time(Stream *stream, uint64_t span) {
    if (stream->progress.simulation != simulations)
        stream->progress.sm_ns = 0;
    stream->progress.simulation = simulations;
    stream->progress.sm_ns += span;
    sm_ns += span;
}

void timeline_move_to(uint64_t time) {
    uint64_t span = time > simulation.now ? time - simulation.now : 0;
    simulation.now += span;
    for (size_t i = wave_count; i-- > 0;) {
        count_sm_time(waves[i].stream, span * waves[i].blocks);
        if (waves[i].end <= simulation.now)
            end_wave(&waves[i]);
    }
    for (Stream *stream; (stream = find_finished()) != NULL;) {
        const Op *node = stream->progress.node;
        if (stream->head->kind == OP_GRAPH && node && node->next) {
            begin_node(stream, node->next);
        } else {
            stream->progress.stage = UNTIMED;
            queue_run_here(stream);
        }
    }
    if (may_dispatch)
        dispatch();
}

bool timeline_has_real_work(void) {
    FOR_EACH_BUSY(stream)
        if (stream->scheduled && stream->progress.stage == UNTIMED && !driver.pending_fault)
            return true;
    return false;
}

double timeline_sm_seconds(const Stream *stream) {
    if (stream && stream->progress.simulation != simulations)
        return 0;
    return (double)(stream ? stream->progress.sm_ns : sm_ns) / 1e9;
}

void timeline_start(void) {
    for (Declaration *old; (old = declarations) != NULL; free(old))
        declarations = old->next;
    simulations++;
    sm_ns = 0;
}

/* What is queued goes on in real time. */
void timeline_stop(void) {
    FOR_EACH_BUSY(stream) {
        bool timed = stream->progress.stage != UNTIMED;
        timeline_forget(stream);
        if (timed)
            queue_hand_to_worker(stream);
    }
}
