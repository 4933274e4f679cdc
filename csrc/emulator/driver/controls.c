/* Test controls. */
#include "controls.h"

#include "simulation.h"

int gpuisoEmulatorVersion(void) { return 1; }

const char *gpuisoEmulatorSet(const char *name, const char *value) {
    CONTROL;
    if (driver.initialised && strcmp(name, "STALL_FREES") != 0 && strcmp(name, "STALL_LOADS") != 0)
        return "set before cuInit";
    return settings_set(name, value);
}

/* Without a current context, the default stream is that of the first primary context. */
static Stream *named_stream(CUstream handle) {
    if (handle && handle != CU_STREAM_LEGACY)
        return handle_peek(KIND_STREAM, handle);
    if (context_current())
        return context_current()->legacy;
    for (CUdevice device = 0; device_check(device) == CUDA_SUCCESS; device++)
        if (primary_context(device)->legacy)
            return primary_context(device)->legacy;
    return NULL;
}

void *gpuisoEmulatorHold(void *handle) {
    CONTROL;
    Stream *stream = driver.initialised && !driver.forked ? named_stream(handle) : NULL;
    if (!stream)
        return NULL;
    Op *gate = op_new(OP_MARK, 0);
    queue_push_wait(stream, gate);
    return gate;
}

void gpuisoEmulatorRelease(void *gate) {
    CONTROL;
    if (driver.forked)
        return;
    this_thread.call = NULL;
    queue_open_gate(gate);
    op_release(gate);
}

void gpuisoEmulatorDeclare(const char *kernel, double seconds, int argument, bool execute) {
    CONTROL;
    timeline_declare(kernel, seconds, argument, execute);
}

double gpuisoEmulatorSmSeconds(bool all, void *handle) {
    CONTROL;
    const Stream *stream = !all && driver.initialised ? named_stream(handle) : NULL;
    return all || stream ? timeline_sm_seconds(stream) : -1;
}

bool gpuisoEmulatorFail(const char *function, uint64_t nth, int code) {
    CONTROL;
    return inject_failure(function, nth, (CUresult)code);
}

void gpuisoEmulatorClearFailures(void) {
    CONTROL;
    clear_failures();
}

bool gpuisoEmulatorCountLaunchesOnly(bool enabled) {
    CONTROL;
    return counting_enable(enabled && !driver.forked);
}

void gpuisoEmulatorWatchGil(int (*holds_gil)(void)) {
    CONTROL;
    driver.holds_gil = holds_gil;
}

/* Whether the client made the object, and so must destroy it. */
static bool needs_destroying(Kind kind, const void *object) {
    switch (kind) {
    case KIND_CONTEXT:
        return !((const Context *)object)->primary && !((const Context *)object)->green;
    case KIND_STREAM:
        return ((const Stream *)object)->thread == 0;
    case KIND_MODULE:
        return ((const Module *)object)->library == NULL;
    case KIND_DESCRIPTOR:
    case KIND_FUNCTION:
    case KIND_KERNEL:
    case KIND_GRAPH_NODE:
    case KIND_POOL:
        return false;
    default:
        return true;
    }
}

static void report_handles(FILE *out) {
    for (Kind kind = 0; kind < KIND_COUNT; kind++)
        FOR_EACH_HANDLE(kind, handle)
            if (needs_destroying(kind, handle_peek(kind, handle)))
                fprintf(out, "%s %p\n", kind_name(kind), handle);
    report_regions(out);
}

static void report_fault(FILE *out) {
    if (driver.pending_fault)
        fputs(driver.fault_message, out);
}

static void report_lazy_loads(FILE *out) {
    fprintf(out, "%llu", (unsigned long long)driver.lazy_loads);
}

char *gpuisoEmulatorReport(const char *topic) {
    static const struct {
        const char *topic;
        void (*write)(FILE *out);
    } reports[] = {
        {"calls", report_calls},
        {"calls with the GIL", report_calls_with_gil},
        {"kernels", report_kernels},
        {"handles", report_handles},
        {"log", report_undefined_behaviour},
        {"fault", report_fault},
        {"lazy loads", report_lazy_loads},
        {"partitions", report_partitions},
    };
    CONTROL;
    char *text;
    size_t length;
    FILE *out = must_have(open_memstream(&text, &length));
    for (size_t i = 0; i < LENGTH(reports); i++)
        if (strcmp(topic, reports[i].topic) == 0)
            reports[i].write(out);
    fclose(out);
    return must_have(text);
}

void gpuisoEmulatorFreeReport(char *report) { free(report); }

void gpuisoEmulatorResetCalls(void) {
    CONTROL;
    reset_calls();
}

void gpuisoEmulatorClearLog(void) {
    CONTROL;
    clear_undefined_behaviour();
}

void gpuisoEmulatorTrim(void) {
    CONTROL;
    if (driver.initialised && !driver.forked)
        regions_discard_unused();
}
