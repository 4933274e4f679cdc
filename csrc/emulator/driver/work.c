/* What the device does for each kind of op, and what queued ops depend on. */
#include "simulation.h"

/* A kernel is handed this much of an allocation at a time, so the rest stays unmapped. */
#define WINDOW_SIZE (UINT64_C(32) << 20)

Op *op_new(OpKind kind, size_t payload) {
    Op *op = allocate(sizeof *op + payload);
    op->refs = 1;
    op->kind = kind;
    return op;
}

Op *op_copy_node(const Op *node) {
    size_t payload = node->kind == OP_KERNEL ? node->kernel.code->param_bytes : 0;
    Op *copy = memcpy(allocate(sizeof *node + payload), node, sizeof *node + payload);
    copy->refs = 1;
    copy->next = NULL;
    copy->node.handle = NULL;
    if (copy->kind == OP_KERNEL)
        copy->kernel.module->refs++;
    return copy;
}

Op *op_retain(Op *op) {
    op->refs++;
    return op;
}

void op_release(Op *op) {
    if (!op || --op->refs > 0)
        return;
    if (op->kind == OP_KERNEL)
        module_release(op->kernel.module);
    else if (op->kind == OP_GRAPH)
        graph_release(op->graph);
    free(op);
}

/* ---- Running ---- */

typedef struct {
    Space space;
    Op *queued; /* the op in the stream: for a graph's node, the graph's launch */
    char *message;
} Job;

static void *host_memory(Job *job, uint64_t address, uint64_t size, bool overwrite) {
    if (address >= DEVICE_BASE)
        return arena_access(address, size, overwrite);
    job->queued->touches_host = true;
    return (void *)address;
}

/* Memory is looked up again when the op runs, since it may have been freed in the meantime. */
static CUresult locate(Job *job, Place place, size_t size, bool overwrite, void **host) {
    if (place.residence == PAGEABLE) {
        *host = (void *)place.address;
        return CUDA_SUCCESS;
    }
    const Region *region = region_seen_from(place.space, place.address);
    if (!region || size > region->base + region->size - place.address) {
        snprintf(job->message, MESSAGE_SIZE, "a copy or fill reached freed memory at %p",
                 (void *)place.address);
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    *host = host_memory(job, place.address, size, overwrite);
    return CUDA_SUCCESS;
}

static CUresult run_copy(Job *job, const Op *op) {
    void *from, *to;
    TRY(locate(job, op->copy.from, op->copy.size, false, &from));
    TRY(locate(job, op->copy.to, op->copy.size, true, &to));
    pthread_mutex_unlock(&driver_lock);
    memmove(to, from, op->copy.size);
    pthread_mutex_lock(&driver_lock);
    return CUDA_SUCCESS;
}

static CUresult run_fill(Job *job, const Op *op) {
    void *to;
    size_t size = op->fill.size;
    uint32_t pattern = op->fill.pattern;
    TRY(locate(job, op->fill.to, size, true, &to));
    pthread_mutex_unlock(&driver_lock);
    if (pattern == 0 && op->fill.to.residence == ON_DEVICE) {
        arena_zero(to, size);
    } else if (pattern == (pattern & 0xff) * 0x01010101u) {
        memset(to, (int)(pattern & 0xff), size);
    } else {
        for (size_t done = 0; done < size; done += sizeof pattern)
            memcpy((char *)to + done, &pattern, smaller(size - done, sizeof pattern));
    }
    pthread_mutex_lock(&driver_lock);
    return CUDA_SUCCESS;
}

/* On Linux one process's contexts on a device appear to share their page tables. So a kernel's
 * access to another's memory works, though nothing promises it. */
static const Region *region_reached_from(Space space, uint64_t address) {
    const Region *region = region_seen_from(space, address);
    if (region)
        return region;
    region = region_at(address);
    if (!region || region_on_host(region) || region->space.device != space.device)
        return NULL;
    undefined_behaviour("a kernel reached another context's memory at %p", (void *)address);
    return region;
}

/* The engine calls this, and print_text, without the lock. */
static bool resolve_address(void *context, uint64_t address, PtxRange *range) {
    Job *job = context;
    pthread_mutex_lock(&driver_lock);
    const Region *region = region_reached_from(job->space, address);
    if (region) {
        uint64_t offset = region_on_host(region) ? 0 : address - region->base;
        offset -= offset % WINDOW_SIZE;
        range->base = region->base + offset;
        range->size = region_on_host(region) ? region->size
                                             : smaller(region->size - offset, WINDOW_SIZE);
        range->host = host_memory(job, range->base, range->size, false);
    }
    pthread_mutex_unlock(&driver_lock);
    return region != NULL;
}

static void print_text(void *context, const char *text, size_t length) {
    const Job *job = context;
    pthread_mutex_lock(&driver_lock);
    if (!atomic_load(&job->queued->cancel) || driver.pending_fault) /* else its context is gone */
        output_hold(job->space, OUTPUT_PRINTF, text, length);
    pthread_mutex_unlock(&driver_lock);
}

static bool is_skipped(const Job *job, const Op *kernel) {
    return job->queued->simulated && timeline_skips(kernel);
}

/* How many of the ops after this one run together with it. */
static unsigned count_dependents(const Job *job, const Op *op) {
    unsigned count = 0;
    for (; op->kind == OP_KERNEL && !op->awaited && op->next; op = op->next, count++)
        if (op->next->kind != OP_KERNEL || !op->next->kernel.overlaps || op->next->node.disabled ||
            is_skipped(job, op) || is_skipped(job, op->next))
            break;
    return count;
}

static CUresult run_kernels(Job *job, const Op *op) {
    static const CUresult results[] = {
        [PTX_RUN_OK] = CUDA_SUCCESS,
        [PTX_RUN_CANCELLED] = CUDA_ERROR_ILLEGAL_ADDRESS, /* its memory was taken away */
        [PTX_RUN_ILLEGAL_ADDRESS] = CUDA_ERROR_ILLEGAL_ADDRESS,
        [PTX_RUN_MISALIGNED_ADDRESS] = CUDA_ERROR_MISALIGNED_ADDRESS,
        [PTX_RUN_INVALID_ADDRESS_SPACE] = CUDA_ERROR_INVALID_ADDRESS_SPACE,
        [PTX_RUN_ILLEGAL_INSTRUCTION] = CUDA_ERROR_ILLEGAL_INSTRUCTION,
        [PTX_RUN_INVALID_PC] = CUDA_ERROR_INVALID_PC,
        [PTX_RUN_STACK_OVERFLOW] = CUDA_ERROR_HARDWARE_STACK_ERROR,
        [PTX_RUN_TRAP] = CUDA_ERROR_LAUNCH_FAILED,
        [PTX_RUN_ABSENT_BLOCK] = CUDA_ERROR_LAUNCH_FAILED,
        [PTX_RUN_ASSERT] = CUDA_ERROR_ASSERT,
        [PTX_RUN_DEADLOCK] = CUDA_ERROR_LAUNCH_TIMEOUT,
        [PTX_RUN_OUT_OF_MEMORY] = CUDA_ERROR_LAUNCH_FAILED,
    };
    uint16_t sm_ids[MAX_SMS];
    unsigned listed = 0;
    for (unsigned sm = 0; sm < settings.sm_count; sm++)
        if (sm_in(&op->kernel.mode.sms, sm))
            sm_ids[listed++] = (uint16_t)sm;
    PtxLaunch launch = {
        .sm_count = op->kernel.mode.sm_count,
        .sm_ids = listed ? sm_ids : NULL,
        .resolve = resolve_address,
        .print = print_text,
        .context = job,
        .cancel = &job->queued->cancel,
    };
    unsigned dependents = count_dependents(job, op);
    pthread_mutex_unlock(&driver_lock);
    PtxRunStatus status = overlap_run(op, dependents, &launch, job->message);
    pthread_mutex_lock(&driver_lock);
    if (status == PTX_RUN_ASSERT) {
        output_hold(job->space, OUTPUT_ASSERT, job->message, strlen(job->message));
        output_hold(job->space, OUTPUT_ASSERT, "\n", 1);
    }
    return results[status];
}

static CUresult run_host_function(const Op *op) {
    this_thread.in_host_function = true;
    pthread_mutex_unlock(&driver_lock);
    op->host.function(op->host.data);
    pthread_mutex_lock(&driver_lock);
    this_thread.in_host_function = false;
    this_thread.call = NULL;
    return CUDA_SUCCESS;
}

static CUresult run(Job *job, const Op *op) {
    if (atomic_load(&job->queued->cancel)) {
        snprintf(job->message, MESSAGE_SIZE, "its memory was freed while it ran");
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    switch (op->kind) {
    case OP_COPY:
        return run_copy(job, op);
    case OP_FILL:
        return run_fill(job, op);
    case OP_KERNEL:
        return is_skipped(job, op) ? CUDA_SUCCESS : run_kernels(job, op);
    case OP_HOST_FUNCTION:
        return run_host_function(op);
    case OP_GRAPH:
        for (const Op *node = op->graph->nodes; node; node = node->next) {
            if (node->node.disabled)
                continue;
            TRY(run(job, node));
            for (unsigned ran_too = count_dependents(job, node); ran_too > 0; ran_too--)
                node = node->next;
        }
        return CUDA_SUCCESS;
    default:
        return CUDA_SUCCESS;
    }
}

CUresult work_run(const Stream *stream, Op *op, char message[MESSAGE_SIZE]) {
    if (op->ran_early)
        return CUDA_SUCCESS;
    /* The head stays in place until they have all ended, so it is what a cancellation reaches. */
    Job job = {stream->space, op, message};
    Op *dependent = op;
    for (unsigned left = count_dependents(&job, op); left > 0; left--)
        (dependent = dependent->next)->ran_early = true;
    return run(&job, op);
}

/* ---- What unfinished work depends on ---- */

typedef bool Predicate(const Op *op, const void *subject);

static bool any_of(const Op *ops, Predicate *matches, const void *subject) {
    for (const Op *op = ops; op; op = op->next)
        if (op->kind == OP_GRAPH ? any_of(op->graph->nodes, matches, subject)
                                 : !op->node.disabled && matches(op, subject))
            return true;
    return false;
}

static bool any_queued(Predicate *matches, const void *subject) {
    FOR_EACH_BUSY(stream)
        if (!stream->abandoned && any_of(stream->head, matches, subject))
            return true;
    return false;
}

static bool within(const PtxRange *range, uint64_t address) {
    return address - range->base < range->size;
}

static bool uses_memory(const Op *op, const void *range) {
    switch (op->kind) {
    case OP_COPY:
        return within(range, op->copy.to.address) || within(range, op->copy.from.address);
    case OP_FILL:
        return within(range, op->fill.to.address);
    case OP_KERNEL:
        /* A kernel is taken to need whatever its parameters point into. */
        for (uint64_t at = 0, word; at + sizeof word <= op->kernel.code->param_bytes;
             at += sizeof word) {
            memcpy(&word, op->payload + at, sizeof word);
            if (within(range, word))
                return true;
        }
        return false;
    default:
        return false;
    }
}

static bool uses_module(const Op *op, const void *module) {
    return op->kind == OP_KERNEL && op->kernel.module == module;
}

bool work_needs_memory(uint64_t base, uint64_t size) {
    return any_queued(uses_memory, &(PtxRange){base, size, NULL});
}

bool work_needs_module(const Module *module) { return any_queued(uses_module, module); }

bool work_remains_in(Space space) {
    FOR_EACH_BUSY(stream)
        if (stream->space.id == space.id && stream->queued_work > 0)
            return true;
    return false;
}
