/* The scheduler. Each stream with work at its head gets a thread, so that none waits for another,
 * even behind an endless kernel. Threads start when needed, and end when idle. */
#include <errno.h>
#include <signal.h>
#include <time.h>

#include "simulation.h"

enum { LINGER_NS = 50 * 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };

Stream *busy_streams;

static Stream *first_ready, *last_ready;
static unsigned workers, spare_workers; /* spare: starting, idle or between jobs */
static unsigned device_ops_running;
static pthread_cond_t work_ready = PTHREAD_COND_INITIALIZER;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static atomic_uint progress_bell; /* the same, for threads on the virtual clock */

static void *worker_main(void *unused);

static void announce_progress(void) {
    atomic_fetch_add(&progress_bell, 1);
    pthread_cond_broadcast(&progress);
}

/* Wakes or starts one worker, which calls this in turn if it leaves streams waiting. */
static void summon_worker(void) {
    if (spare_workers > 0) {
        pthread_cond_signal(&work_ready);
        return;
    }
    /* Signals are the application's, so workers inherit a mask that blocks them. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker_main, NULL) == 0) {
        pthread_detach(thread);
        workers++;
        spare_workers++;
    } else if (workers == 0) {
        queue_raise_fault(CUDA_ERROR_LAUNCH_FAILED, "the host cannot start a thread");
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

void queue_hand_to_worker(Stream *stream) {
    stream->scheduled = true;
    stream->next_ready = NULL;
    *(first_ready ? &last_ready->next_ready : &first_ready) = stream;
    last_ready = stream;
    summon_worker();
}

static void become_busy(Stream *stream) {
    stream->refs++;
    stream->previous_busy = NULL;
    stream->next_busy = busy_streams;
    if (busy_streams)
        busy_streams->previous_busy = stream;
    busy_streams = stream;
}

static void become_idle(Stream *stream) {
    *(stream->previous_busy ? &stream->previous_busy->next_busy : &busy_streams) =
        stream->next_busy;
    if (stream->next_busy)
        stream->next_busy->previous_busy = stream->previous_busy;
    stream->tail = NULL;
    stream_release(stream);
}

/* Returns whether another stream waits for the op. */
static bool finish_head(Stream *stream) {
    Op *op = stream->head;
    stream->head = op->next;
    stream->queued_work -= op_is_work(op);
    op->done = true;
    if (op->kind == OP_MARK) {
        op->reached_ns = clock_event_ns();
    } else if (op->kind == OP_WAIT) {
        op_release(op->target); /* now, or finished waits would form ever longer chains */
        op->target = NULL;
    } else if (op->kind == OP_FREE) {
        const Region *region = region_at(op->address);
        if (region && region->freeing) {
            memory_check_unneeded(region);
            region_remove(op->address);
        }
    }
    bool awaited = op->awaited;
    op_release(op);
    announce_progress();
    return awaited;
}

/* Takes a busy stream as far as it goes without a worker, and may release it.
 * Returns whether that has unblocked other streams. */
static bool advance(Stream *stream) {
    bool unblocked = false;
    for (Op *op; (op = stream->head) != NULL; unblocked |= finish_head(stream)) {
        if (stream->scheduled || driver.pending_fault)
            return unblocked;
        if (stream->abandoned)
            continue;
        if (op->kind == OP_WAIT && !op->target->done)
            return unblocked;
        if (op_is_work(op)) {
            if (!timeline_take(stream))
                queue_hand_to_worker(stream);
            return unblocked;
        }
    }
    become_idle(stream);
    return unblocked;
}

static void advance_all(void) {
    for (bool again = true; again;) {
        again = false;
        for (Stream *stream = busy_streams, *next; stream; stream = next) {
            next = stream->next_busy;
            again |= advance(stream);
        }
    }
}

void queue_push(Stream *stream, Op *op) {
    if (stream->head) {
        stream->tail->next = op;
    } else {
        stream->head = op;
        become_busy(stream);
    }
    stream->tail = op;
    op->simulated = simulation.active;
    stream->queued_work += op_is_work(op);
    advance(stream);
}

void queue_push_wait(Stream *stream, Op *target) {
    if (!target || target->done)
        return;
    Op *wait = op_new(OP_WAIT, 0);
    wait->target = op_retain(target);
    target->awaited = true;
    queue_push(stream, wait);
}

/* A gate is an op in no stream, which a held stream waits for. */
void queue_open_gate(Op *gate) {
    gate->done = true;
    advance_all();
}

void queue_abandon(Space space) {
    FOR_EACH_BUSY(stream) {
        if (stream->space.id == space.id) {
            stream->abandoned = true;
            atomic_store(&stream->head->cancel, true);
        }
    }
    advance_all();
}

/* ---- Faults ---- */

/* Whoever sees the fault may free host memory at once, so nothing may be running by then. */
static void publish_fault_once_stopped(void) {
    if (device_ops_running == 0)
        driver.fault = driver.pending_fault;
    announce_progress();
}

/* From here on no op starts or finishes. */
void queue_raise_fault(CUresult code, const char *message) {
    if (driver.pending_fault)
        return;
    driver.pending_fault = code;
    snprintf(driver.fault_message, sizeof driver.fault_message, "%s (%.*s)", describe_result(code),
             MESSAGE_SIZE - 100, message);
    if (settings.verbose)
        fprintf(stderr, "gpuiso emulator: device fault: %s\n", driver.fault_message);
    FOR_EACH_BUSY(stream)
        atomic_store(&stream->head->cancel, true);
    publish_fault_once_stopped();
}

/* ---- Workers ---- */

static void run_head(Stream *stream) {
    Op *op = stream->head;
    bool on_device = op->kind != OP_HOST_FUNCTION;
    char message[MESSAGE_SIZE] = "";
    device_ops_running += on_device;
    op->running = true;
    CUresult result = work_run(stream, op, message);
    op->running = false;
    device_ops_running -= on_device;
    if (result != CUDA_SUCCESS && !stream->abandoned)
        queue_raise_fault(result, message);
}

static void move_on(Stream *stream) {
    timeline_forget(stream);
    if (driver.pending_fault) {
        publish_fault_once_stopped();
        return;
    }
    stream->scheduled = false;
    bool unblocked = finish_head(stream);
    unblocked |= advance(stream);
    if (unblocked)
        advance_all();
}

void queue_run_here(Stream *stream) {
    run_head(stream);
    move_on(stream);
}

static Stream *next_ready_stream(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += (deadline.tv_nsec + LINGER_NS) / SECOND_NS;
    deadline.tv_nsec = (deadline.tv_nsec + LINGER_NS) % SECOND_NS;
    for (int waited = 0; !first_ready && waited != ETIMEDOUT;)
        waited = pthread_cond_timedwait(&work_ready, &driver_lock, &deadline);
    Stream *stream = first_ready;
    if (stream)
        first_ready = stream->next_ready;
    spare_workers--;
    return stream;
}

static void *worker_main(void *unused) {
    pthread_mutex_lock(&driver_lock);
    for (Stream *stream; (stream = next_ready_stream()) != NULL;) {
        if (first_ready)
            summon_worker();
        run_head(stream);
        spare_workers++;
        move_on(stream);
    }
    workers--;
    pthread_mutex_unlock(&driver_lock);
    return unused;
}

/* ---- Waiting ---- */

static void sleep_until_progress(void) {
    if (!clock_await(&progress_bell))
        pthread_cond_wait(&progress, &driver_lock);
}

CUresult queue_await(Op *op) {
    if (!op)
        return driver.fault;
    op_retain(op);
    while (!op->done && !driver.fault)
        sleep_until_progress();
    op_release(op);
    return driver.fault;
}

CUresult queue_await_room(Stream *stream) {
    stream->refs++;
    while (stream->queued_work > settings.queue_depth && !driver.fault)
        sleep_until_progress();
    stream_release(stream);
    return driver.fault;
}

CUresult queue_await_fault(void) {
    while (!driver.fault)
        sleep_until_progress();
    return driver.fault;
}

/* Waits for what is queued now in the space's streams, or just in one context's. */
CUresult queue_await_space(Space space, const Context *only) {
    size_t count = 0;
    FOR_EACH_BUSY(stream)
        count++;
    Op **tails = allocate(count * sizeof *tails);
    count = 0;
    FOR_EACH_BUSY(stream)
        if (stream->space.id == space.id && (!only || stream->context == only))
            tails[count++] = op_retain(stream->tail);
    for (size_t i = 0; i < count; i++) {
        queue_await(tails[i]);
        op_release(tails[i]);
    }
    free(tails);
    return driver.fault;
}

/* A load may wait for the context's work while it holds a lock that other calls need. Which calls
 * is not documented, so here it is nearly all of them, in every context. */
CUresult queue_stall_load(Space space) {
    if (!settings.stall_loads)
        return CUDA_SUCCESS;
    driver.load_stalled = true;
    CUresult result = queue_await_space(space, NULL);
    driver.load_stalled = false;
    announce_progress();
    return result;
}

void queue_await_stalled_load(void) {
    while (driver.load_stalled)
        sleep_until_progress();
}

static bool doomed_op_touches_host(void) {
    FOR_EACH_BUSY(stream) {
        Op *op = stream->head;
        if (op->running && op->touches_host && atomic_load(&op->cancel))
            return true;
    }
    return false;
}

/* Waits until no cancelled op is still using pinned memory, which may then be unmapped. */
void queue_await_host_users(void) {
    while (doomed_op_touches_host())
        sleep_until_progress();
}
