/* What every call goes through: symbol lookup, counting, injected failures and preconditions. */
#include "simulation.h"

Driver driver;
pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local Thread this_thread;

/* What an entry needs. Each of INIT, HEALTH and CONTEXT implies those before it. */
enum {
    NOTHING = 0,
    INIT = 1,
    HEALTH = INIT | 2,    /* no sticky fault */
    CONTEXT = HEALTH | 4, /* a live current context */
    NO_CAPTURE = 8,       /* "potentially unsafe" while a capture is under way */
    LOCK_FREE = 16,       /* reads only fixed facts or the thread's state, so no load delays it */
};

static const struct {
    const char *name;
    unsigned version, needs;
    void *address;
} entries[ENTRY_COUNT] = {
#define ENTRY(name, suffix, version, needs, ...) {#name, version, needs, (void *)name##suffix},
#include "entries.h"
#undef ENTRY
};

/* cuda.core refuses a driver in which any of these is missing, though it need not call them. */
static const char *const unsupported_names[] = {
    "cuArray3DCreate", "cuArrayDestroy", "cuGraphChildGraphNodeGetGraph", "cuGraphExecUpdate",
    "cuGraphInstantiateWithParams", "cuGraphNodeFindInClone", "cuGraphNodeSetParams",
    "cuGraphReleaseUserObject", "cuGraphRetainUserObject", "cuGraphicsUnmapResources",
    "cuGraphicsUnregisterResource", "cuIpcOpenEventHandle", "cuLinkDestroy",
    "cuMemAddressFree", "cuMemAddressReserve", "cuMemCreate",
    "cuMemImportFromShareableHandle", "cuMemMap", "cuMemPoolCreate", "cuMemPoolDestroy",
    "cuMemPoolImportFromShareableHandle", "cuMemPoolImportPointer", "cuMemPoolSetAccess",
    "cuMemRelease", "cuMemSetAccess", "cuMemUnmap", "cuMipmappedArrayCreate",
    "cuMipmappedArrayDestroy", "cuMipmappedArrayGetLevel", "cuSurfObjectCreate",
    "cuSurfObjectDestroy", "cuTexObjectCreate", "cuTexObjectDestroy", "cuUserObjectCreate",
    "cuUserObjectRelease",
};

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

/* ---- Counting calls, and failing them on request ---- */

typedef struct Failure {
    const char *name;
    uint64_t calls_left;
    CUresult code;
    struct Failure *next;
} Failure;

static Failure *failures;
static uint64_t calls[ENTRY_COUNT], calls_at_reset[ENTRY_COUNT];
static bool called_with_gil[ENTRY_COUNT];

static uint64_t calls_ever(Entry entry) {
    switch (entry) {
    case ENTRY_cuLaunchKernel:
        return calls[entry] + counting_total(TALLY_LAUNCH);
    case ENTRY_cuLaunchKernelEx:
        return calls[entry] + counting_total(TALLY_LAUNCH_EX);
    case ENTRY_cuLaunchCooperativeKernel:
        return calls[entry] + counting_total(TALLY_LAUNCH_COOPERATIVE);
    case ENTRY_cuGraphLaunch:
        return calls[entry] + counting_total(TALLY_GRAPH_LAUNCH);
    case ENTRY_cuGraphExecKernelNodeSetParams_v2:
        return calls[entry] + counting_total(TALLY_NODE_UPDATE);
    case ENTRY_cuCtxGetCurrent:
        return calls[entry] + counting_total(TALLY_GET_CURRENT);
    default:
        return calls[entry];
    }
}

void report_calls(FILE *out) {
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++)
        fprintf(out, "%s %llu\n", entries[entry].name,
                (unsigned long long)(calls_ever(entry) - calls_at_reset[entry]));
}

void report_kernels(FILE *out) {
    static const Entry launches[] = {
        ENTRY_cuLaunchKernel, ENTRY_cuLaunchKernelEx, ENTRY_cuLaunchCooperativeKernel,
    };
    uint64_t count = driver.replayed_kernels - driver.captured_kernels;
    for (size_t i = 0; i < LENGTH(launches); i++)
        count += calls_ever(launches[i]) - calls_at_reset[launches[i]];
    fprintf(out, "%llu", (unsigned long long)count);
}

void report_calls_with_gil(FILE *out) {
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++)
        if (called_with_gil[entry])
            fprintf(out, "%s\n", entries[entry].name);
}

void reset_calls(void) {
    driver.captured_kernels = driver.replayed_kernels = 0;
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++)
        calls_at_reset[entry] = calls_ever(entry);
}

bool inject_failure(const char *name, uint64_t nth, CUresult code) {
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++) {
        if (strcmp(entries[entry].name, name) == 0) {
            Failure *failure = allocate(sizeof *failure);
            *failure = (Failure){entries[entry].name, nth, code, failures};
            failures = failure;
            return true;
        }
    }
    return false;
}

void clear_failures(void) {
    for (Failure *failure; (failure = failures) != NULL; free(failure))
        failures = failure->next;
}

static CUresult injected_failure(const char *name) {
    CUresult code = CUDA_SUCCESS;
    for (Failure **link = &failures, *failure; (failure = *link) != NULL;) {
        if (strcmp(failure->name, name) == 0 && --failure->calls_left == 0) {
            code = failure->code;
            *link = failure->next;
            free(failure);
        } else {
            link = &failure->next;
        }
    }
    if (!result_is_sticky(code) || driver.forked)
        return code;
    queue_raise_fault(code, "injected by a test");
    return queue_await_fault();
}

/* In simulated time. It comes first, while the call has looked nothing up that could go stale. */
static void take_time(Entry entry) {
    switch (entry) {
    case ENTRY_cuLaunchKernel:
    case ENTRY_cuLaunchKernelEx:
    case ENTRY_cuLaunchCooperativeKernel:
    case ENTRY_cuGraphLaunch:
        clock_charge_launch();
        break;
    default:
        clock_charge_call();
    }
}

CUresult enter(Entry entry) {
    pthread_mutex_lock(&driver_lock);
    Thread *thread = &this_thread;
    unsigned needs = entries[entry].needs;
    if (thread->id == 0)
        thread->id = new_id();
    if (simulation.active && needs != NOTHING && !(needs & LOCK_FREE))
        take_time(entry);
    thread->call = entries[entry].name;
    calls[entry]++;
    if (failures)
        TRY(injected_failure(entries[entry].name));
    if (needs == NOTHING)
        return CUDA_SUCCESS;

    thread->refusal[0] = '\0';
    REQUIRE(driver.initialised && !driver.forked, NOT_INITIALIZED);
    REQUIRE(entries[entry].version <= settings.driver_version, NOT_SUPPORTED);
    if (thread->in_host_function) {
        undefined_behaviour("called from a host function");
        return CUDA_ERROR_NOT_PERMITTED;
    }
    if (!(needs & LOCK_FREE)) {
        called_with_gil[entry] |= driver.holds_gil && driver.holds_gil();
        queue_await_stalled_load();
    }
    if ((needs & HEALTH) == HEALTH)
        TRY(driver.fault);
    if ((needs & CONTEXT) == CONTEXT)
        TRY(context_get(NULL, &(Context *){NULL}));
    return needs & NO_CAPTURE ? capture_check_thread() : CUDA_SUCCESS;
}

/* ---- Start-up ---- */

static bool environment_is_valid;

__attribute__((constructor)) static void on_load(void) {
    environment_is_valid = settings_read_environment();
    pthread_atfork(NULL, after_fork_in_parent, after_fork_in_child);
}

CUresult cuInit(unsigned flags) {
    ENTER(cuInit);
    REQUIRE(flags == 0 && environment_is_valid, INVALID_VALUE);
    REQUIRE(!driver.forked, NOT_INITIALIZED);
    REQUIRE(settings.devices > 0, NO_DEVICE);
    if (driver.initialised)
        return CUDA_SUCCESS;
    /* Addresses outnumber bytes, to leave room for gaps and fragmentation. */
    uint64_t addresses = 2 * settings.memory * settings.devices + (UINT64_C(1) << 30);
    REQUIRE(arena_create(addresses), OUT_OF_MEMORY);
    const char *loading = getenv("CUDA_MODULE_LOADING");
    driver.eager_loading = loading && strcmp(loading, "EAGER") == 0;
    driver.mps_client = settings_reach_mps();
    driver.initialised = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    ENTER(cuDriverGetVersion);
    REQUIRE(version, INVALID_VALUE);
    *version = (int)settings.driver_version;
    return CUDA_SUCCESS;
}

/* NVIDIA's own libraries ask for private tables. NVRTC calls this without checking that it exists,
 * and does without its cache when refused. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    ENTER(cuGetExportTable);
    REQUIRE(table && id, INVALID_VALUE);
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* ---- Symbol lookup ---- */

static CUresult look_up(const char *name, void **address, int version, cuuint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
    REQUIRE(name && address, INVALID_VALUE);
    *address = NULL;
    REQUIRE(version >= 0 && (unsigned)version <= settings.driver_version, INVALID_VALUE);
    REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, INVALID_VALUE);

    CUdriverProcAddressQueryResult missing = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    for (Entry entry = 0; entry < ENTRY_COUNT; entry++) {
        if (strcmp(entries[entry].name, name) != 0)
            continue;
        if (entries[entry].version <= (unsigned)version)
            *address = entries[entry].address;
        else if (entries[entry].version <= settings.driver_version)
            missing = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    for (size_t i = 0; i < LENGTH(unsupported_names); i++)
        if (strcmp(unsupported_names[i], name) == 0)
            *address = (void *)unsupported;
    if (status)
        *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
    ENTER(cuGetProcAddress);
    TRY(look_up(name, address, version, flags, NULL));
    return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    ENTER(cuGetProcAddress_v2);
    return look_up(name, address, version, flags, status);
}
