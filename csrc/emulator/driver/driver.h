/* What the files of the emulated driver share.
 *
 * One mutex guards all state. Every entry point takes it with ENTER, and every function declared
 * here expects it held. It is dropped only to sleep and to do a stream's work, so whoever calls a
 * function marked "sleeps" must hold a reference to anything that it uses afterwards.
 */
#ifndef GPUISO_EMULATOR_DRIVER_H
#define GPUISO_EMULATOR_DRIVER_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abi.h"
#include "hardware.h"
#include "ptx/ptx.h"

#define EXPORT __attribute__((visibility("default")))
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried = (call);                                                                   \
        if (tried != CUDA_SUCCESS)                                                                 \
            return tried;                                                                          \
    } while (0)
#define REQUIRE(condition, error) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_##error)

#define ENTRY(name, suffix, version, needs, ...) EXPORT CUresult name##suffix(__VA_ARGS__);
#include "entries.h"
#undef ENTRY

typedef enum {
#define ENTRY(name, suffix, ...) ENTRY_##name##suffix,
#include "entries.h"
#undef ENTRY
    ENTRY_COUNT
} Entry;

enum {
    MAX_DEVICES = 8,
    MAX_SMS = 256,
    MAX_CONTEXT_DEPTH = 255,
    MAX_CAPTURE_STREAMS = 32,
    MESSAGE_SIZE = PTX_LOG_SIZE + 256,
};

static inline uint64_t round_up(uint64_t value, uint64_t unit) {
    return (value + unit - 1) / unit * unit;
}

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* ---- Objects ---- */

typedef struct Capture Capture;
typedef struct Context Context;
typedef struct Module Module;
typedef struct Op Op;
typedef struct Stream Stream;

/* What memory, events and modules belong to. A green context shares its primary context's
 * space, and a reset starts a new one. */
typedef struct {
    uint64_t id;
    CUdevice device;
} Space;

typedef struct {
    uint64_t bits[MAX_SMS / 64];
} SmSet;

static inline bool sm_in(const SmSet *set, unsigned sm) {
    return set->bits[sm / 64] >> (sm % 64) & 1;
}

struct Context {
    CUcontext handle;
    CUgreenCtx green; /* NULL unless this is a green context */
    uint64_t id;
    Space space;
    Stream *legacy; /* NULL while a primary context is inactive */
    bool primary;
    unsigned retains; /* of a primary context */
    unsigned sm_count;
    SmSet sms;           /* of a green context */
    uint64_t current_on; /* the thread that has a green context current, or 0 */
};

/* How many nodes of each stream in a capture some point depends on. */
typedef struct {
    uint32_t nodes[MAX_CAPTURE_STREAMS];
} CaptureClock;

/* How far the head of a stream has come, in simulated time. */
typedef struct {
    enum { UNTIMED, STARTING, RUNNING } stage;
    const Op *node; /* the head, or one of its graph's */
    uint64_t ready, arrival, block_ns, blocks_left;
    unsigned blocks_running;
    uint64_t sm_ns, simulation; /* the stream's total, and which simulation that is of */
} Progress;

struct Stream {
    unsigned refs;
    CUstream handle;
    Context *context; /* NULL once the context is gone */
    Space space;
    unsigned sm_count;
    SmSet sms;       /* of a green context; else empty */
    uint64_t thread; /* the owner of a per-thread default stream, or 0 */
    bool legacy, blocking;
    int priority;

    Op *head, *tail;
    unsigned queued_work;
    bool scheduled; /* the head waits for a worker, or has one */
    bool abandoned; /* its space is gone, so its work is skipped */
    bool after_wait; /* the last thing that it was given is a wait for an event */
    Stream *next_ready, *next_busy, *previous_busy;
    Progress progress;

    Capture *capture;
    unsigned lane; /* its place in the capture's clocks */
};

typedef struct {
    Space space;
    bool timed;
    Op *mark;            /* the last record outside a capture, or NULL */
    uint64_t capture_id; /* the capture that it was last recorded in, or 0 */
    CaptureClock clock;
} Event;

/* A CUfunction, or in a library a CUkernel. */
typedef struct Function {
    void *handle;
    Module *module;
    const PtxKernel *code;
    bool loaded;
    int attributes[CU_FUNC_ATTRIBUTE_MAX];
    unsigned attributes_set; /* a bit for each; the others have their defaults */
    const struct Function *origin; /* the CUkernel that this is an instance of, or NULL */
} Function;

/* A CUmodule, or a CUlibrary: a module in no space, from which each context gets an instance. */
struct Module {
    unsigned refs;
    void *handle; /* NULL once unloaded */
    Space space;
    PtxModule *ptx;
    PtxRange *variables;
    Function *functions;
    char *source;    /* of a library */
    Module *library; /* of an instance */
};

typedef struct {
    unsigned refs;
    uint64_t id; /* an executable graph's copy keeps its original's */
    Space space;
    Op *nodes;        /* in an order that respects every dependency */
    unsigned kernels; /* of an executable graph: how many a launch runs */
} Graph;

typedef enum { ON_DEVICE, PINNED, PAGEABLE } Residence;

typedef struct {
    uint64_t address;
    Residence residence;
    Space space; /* where the address means something: in a peer copy, not the stream's */
} Place;

typedef enum {
    /* These take no time, and need no worker. */
    OP_MARK,
    OP_WAIT,
    OP_FREE,
    /* These are work. */
    OP_COPY,
    OP_FILL,
    OP_KERNEL,
    OP_HOST_FUNCTION,
    OP_GRAPH,
} OpKind;

/* What a launch asks for besides its shape. A graph's node keeps this through updates. */
typedef struct {
    uint32_t cluster[3]; /* zeros if it names none */
    bool cooperative, dependent;
    unsigned sm_count; /* these two are its stream's, wherever a graph is later launched */
    SmSet sms;
} LaunchMode;

/* An entry in a stream's queue, or a node of a graph. */
struct Op {
    unsigned refs;
    OpKind kind;
    Op *next;
    bool running, done;
    bool ran_early;    /* together with an earlier kernel in its stream */
    bool awaited;      /* by an OP_WAIT */
    bool touches_host; /* it has been given pinned memory */
    bool simulated;    /* it was queued in simulated time */
    atomic_bool cancel;
    struct {
        uint64_t id;        /* a copy keeps its original's */
        CUgraphNode handle; /* NULL until somebody asks for it */
        bool disabled;
    } node;
    union {
        uint64_t reached_ns; /* OP_MARK */
        Op *target;          /* OP_WAIT */
        uint64_t address;    /* OP_FREE */
        Graph *graph;
        struct {
            Place to, from;
            size_t size;
        } copy;
        struct {
            Place to;
            size_t size;
            uint32_t pattern;
        } fill;
        struct {
            Module *module;
            const PtxKernel *code;
            uint32_t grid[3], block[3], shared_bytes;
            uint32_t cluster[3]; /* the launch's or the function's; else zeros */
            LaunchMode mode;
            bool overlaps; /* it may start before the end of the kernel whose `next` it is */
        } kernel;
        struct {
            CUhostFn function;
            void *data;
        } host;
    };
    _Alignas(16) unsigned char payload[]; /* a kernel's parameters, or a staged upload */
};

static inline bool op_is_work(const Op *op) { return op->kind >= OP_COPY; }

/* ---- settings.c ---- */

typedef struct {
    uint64_t memory, driver_version, devices, sm_count, max_contexts, queue_depth;
    uint64_t compute_capability; /* 10 * major + minor, or 0 to accept every target */
    uint64_t stall_frees, stall_loads, verbose;
    char mps_directory[512]; /* where the imagined daemon listens; empty if there is none */
} Settings;

extern Settings settings;

/* Returns NULL, or what is wrong. */
const char *settings_set(const char *name, const char *value);
bool settings_read_environment(void);
bool settings_reach_mps(void);

/* ---- dispatch.c ---- */

typedef struct {
    bool initialised, forked, mps_client, eager_loading;
    CUresult pending_fault; /* becomes `fault` once the device has stopped */
    CUresult fault;
    char fault_message[MESSAGE_SIZE];
    uint64_t last_id;
    uint64_t lazy_loads;
    uint64_t captured_kernels, replayed_kernels; /* since the calls were reset */
    bool load_stalled; /* a load is waiting for the device, and other calls wait for it */
    int (*holds_gil)(void); /* if set, says whether the calling thread holds Python's lock */
} Driver;

typedef struct {
    struct {
        CUcontext handle;
        uint64_t id; /* tells a destroyed context from the next one with its handle */
    } stack[MAX_CONTEXT_DEPTH + 1]; /* stack[0] stays empty */
    unsigned depth;
    uint64_t id;
    const char *call;
    CUstreamCaptureMode capture_mode;
    bool in_host_function;
    struct Tally *tally;
    char refusal[MESSAGE_SIZE]; /* why the last launch was not supported */
} Thread;

extern Driver driver;
extern pthread_mutex_t driver_lock;
extern _Thread_local Thread this_thread;

CUresult enter(Entry entry);

static inline void leave(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&driver_lock);
}

/* Holds the lock until the function returns. */
#define LOCKED(status) __attribute__((cleanup(leave), unused)) CUresult entered = (status)
#define CONTROL LOCKED((pthread_mutex_lock(&driver_lock), CUDA_SUCCESS))
#define ENTER(symbol)                                                                              \
    LOCKED(enter(ENTRY_##symbol));                                                                 \
    TRY(entered)
/* For the waits, which have something to do after a fault too. */
#define ENTER_EVEN_IF_FAULTED(symbol)                                                              \
    LOCKED(enter(ENTRY_##symbol));                                                                 \
    TRY(entered == driver.fault ? CUDA_SUCCESS : entered)

static inline uint64_t new_id(void) { return ++driver.last_id; }

bool inject_failure(const char *name, uint64_t nth, CUresult code);
void report_calls(FILE *out);
void report_kernels(FILE *out);
void report_calls_with_gil(FILE *out);
void reset_calls(void);
void clear_failures(void);

/* ---- forking.c ---- */

void after_fork_in_parent(void); /* takes the lock itself */
void after_fork_in_child(void);

/* ---- output.c ---- */

typedef enum { OUTPUT_PRINTF = 1, OUTPUT_ASSERT = 2 } OutputKind;

void output_hold(Space space, OutputKind kind, const char *bytes, size_t length);
void output_flush_printf(Space space);
CUresult output_flush_all(Space space, CUresult waited); /* ends a wait, and returns `waited` */

/* ---- counting.c ---- */

/* One thread's calls while launches are only counted. Only that thread writes it. */
typedef enum {
    TALLY_LAUNCH,
    TALLY_LAUNCH_EX,
    TALLY_LAUNCH_COOPERATIVE,
    TALLY_GRAPH_LAUNCH,
    TALLY_NODE_UPDATE,
    TALLY_GET_CURRENT,
    TALLY_KINDS
} TallyKind;
typedef struct Tally {
    _Alignas(128) _Atomic uint64_t calls[TALLY_KINDS];
    struct Tally *next;
} Tally;

extern atomic_bool counting_only;
extern pthread_key_t counting_key;

bool counting_enable(bool enabled);
uint64_t counting_total(TallyKind kind);
Thread *counting_join(void);

/* These two need no lock. */
static inline bool only_counting(void) {
    return atomic_load_explicit(&counting_only, memory_order_acquire); /* orders counting_key */
}

static inline Thread *count_call(TallyKind kind) {
    Thread *thread = pthread_getspecific(counting_key);
    if (__builtin_expect(thread == NULL, 0))
        thread = counting_join();
    _Atomic uint64_t *calls = &thread->tally->calls[kind];
    /* With a single writer, a plain load and store lose nothing. */
    uint64_t before = atomic_load_explicit(calls, memory_order_relaxed);
    atomic_store_explicit(calls, before + 1, memory_order_relaxed);
    return thread;
}

/* ---- errors.c ---- */

__attribute__((format(printf, 1, 2))) void undefined_behaviour(const char *format, ...);
void report_undefined_behaviour(FILE *out);
void clear_undefined_behaviour(void);
const char *describe_result(CUresult code); /* NULL for an unknown code */
bool result_is_sticky(CUresult code);

/* For bookkeeping, which cannot go on without the memory: these abort instead of failing. */
void *must_have(void *memory);
static inline void *allocate(size_t size) { return must_have(calloc(1, size ? size : 1)); }

/* ---- handles.c ---- */

typedef enum {
    KIND_CONTEXT,
    KIND_GREEN_CONTEXT,
    KIND_DESCRIPTOR,
    KIND_STREAM,
    KIND_EVENT,
    KIND_MODULE,
    KIND_FUNCTION,
    KIND_LIBRARY,
    KIND_KERNEL,
    KIND_GRAPH,
    KIND_GRAPH_EXEC,
    KIND_GRAPH_NODE,
    KIND_POOL,
    KIND_COUNT
} Kind;

void *handle_open(Kind kind, void *object);
void handle_close(Kind kind, const void *handle);
void *handle_peek(Kind kind, const void *handle); /* the object, or NULL */
void *handle_use(Kind kind, const void *handle);  /* the same, but logs a stale handle */
void *handle_after(Kind kind, const void *handle); /* the next live one; start from NULL */
const char *kind_name(Kind kind);

/* The body may close handles. */
#define FOR_EACH_HANDLE(kind, handle)                                                              \
    for (void *handle = NULL; (handle = handle_after(kind, handle)) != NULL;)

/* ---- device.c, context.c, green.c ---- */

CUresult device_check(CUdevice device);
unsigned device_capability(void);

Context *context_new(Space space, unsigned sm_count);
void context_delete(Context *context);
CUresult context_get(CUcontext handle, Context **context); /* NULL means the current one */
Context *context_current(void);                            /* for entries that need CONTEXT */
Context *primary_context(CUdevice device);
CUresult primary_retain(CUdevice device);
CUresult primary_release(CUdevice device); /* sleeps */
CUcontext space_owner(Space space);

void report_partitions(FILE *out);

/* ---- queue.c ---- */

extern Stream *busy_streams; /* those with anything queued */
#define FOR_EACH_BUSY(stream)                                                                      \
    for (Stream *stream = busy_streams; stream; stream = stream->next_busy)

void queue_push(Stream *stream, Op *op); /* takes the caller's reference */
void queue_push_wait(Stream *stream, Op *target);
void queue_hand_to_worker(Stream *stream);
void queue_run_here(Stream *stream); /* sleeps */
void queue_open_gate(Op *gate);
void queue_abandon(Space space);
void queue_raise_fault(CUresult code, const char *message);
/* These sleep, and return the fault if there is one. */
CUresult queue_await(Op *op);
CUresult queue_await_room(Stream *stream);
CUresult queue_await_fault(void);
CUresult queue_await_space(Space space, const Context *only);
void queue_await_host_users(void);
CUresult queue_stall_load(Space space); /* only if the settings say so */
void queue_await_stalled_load(void);

/* ---- work.c ---- */

Op *op_new(OpKind kind, size_t payload);
Op *op_copy_node(const Op *node);
Op *op_retain(Op *op);
void op_release(Op *op); /* accepts NULL */
CUresult work_run(const Stream *stream, Op *op, char message[MESSAGE_SIZE]); /* sleeps */
bool work_needs_memory(uint64_t base, uint64_t size);
bool work_needs_module(const Module *module);
bool work_remains_in(Space space);

/* ---- overlap.c ---- */

/* Runs a kernel and the next `dependents` ops. Call it without the lock. */
PtxRunStatus overlap_run(const Op *op, unsigned dependents, const PtxLaunch *common,
                         char message[PTX_LOG_SIZE]);

/* ---- stream.c, event.c ---- */

Stream *stream_new(Context *context, unsigned flags, int priority);
void stream_release(Stream *stream);
void streams_leave_context(Context *context);
CUresult stream_get(CUstream handle, Stream **stream);
CUresult stream_get_in_current(CUstream handle, Stream **stream);
CUresult stream_submit(Stream *stream, Op *op); /* takes the reference; sleeps if it is work */

void events_leave_space(Space space);

/* ---- capture.c, graph.c, replay.c ---- */

CUresult capture_add(Stream *stream, Op *op);
CUresult capture_record(Stream *stream, Event *event);
CUresult capture_wait(Stream *stream, const Event *event);
void capture_leave(Stream *stream);
/* These fail where the call conflicts with a capture, and then invalidate that capture. */
CUresult capture_check_thread(void);
CUresult capture_check_stream(const Stream *stream);
CUresult capture_check_event(const Event *event);
CUresult capture_check_space(Space space);

Graph *graph_new(Space space);
void graph_release(Graph *graph);
void graph_destroy(Graph *graph); /* closes its nodes' handles too */
const CUgraphNode *graph_node_handle(const Graph *graph, Op *node);
/* NULL unless the node is one of `graph`, or of its original. */
Op **graph_find_node(Graph *graph, CUgraphNode handle);

/* ---- arena.c, regions.c, memory.c, pool.c ---- */

/* Above every host address, so that the host cannot dereference a device pointer. */
#define DEVICE_BASE UINT64_C(0x7000000000000)

bool arena_create(uint64_t size);
uint64_t arena_end(void);
void *arena_access(uint64_t address, uint64_t size, bool overwrite);
void arena_discard(uint64_t address, uint64_t size);
void arena_zero(void *host, size_t size); /* needs no lock */

typedef enum {
    REGION_DEVICE,
    REGION_POOL,
    REGION_VARIABLE,
    REGION_HOST_ALLOCATED,
    REGION_HOST_REGISTERED,
} RegionKind;

typedef struct {
    uint64_t base, size, id;
    Space space;
    RegionKind kind;
    bool portable; /* usable from other spaces */
    bool freeing;
} Region;

static inline bool region_on_host(const Region *region) { return region->base < DEVICE_BASE; }

/* A Region pointer is good until the next region is added or removed. */
CUresult region_allocate(RegionKind kind, Space space, uint64_t size, uint64_t align,
                         uint64_t *base);
CUresult region_pin(Region region);
void region_remove(uint64_t base);
Region *region_at(uint64_t address);
Region *region_seen_from(Space space, uint64_t address);
const Region *region_registered_in(uint64_t start, uint64_t end); /* the first, or NULL */
uint64_t region_bytes_used(CUdevice device);
uint64_t region_bytes_pooled(CUdevice device);
void regions_leave_space(Space space);
void regions_discard_unused(void);
void report_regions(FILE *out);

CUresult memory_claim(uint64_t address, Space space, Region **region);
void memory_check_unneeded(const Region *region);
void stall_on(Space space); /* sleeps, if the settings say so */

CUmemoryPool pool_handle(CUdevice device);

/* ---- image.c, module.c ---- */

/* Finds the PTX in an image, and parses it. */
CUresult image_parse(const void *image, PtxModule **ptx, char **source, char log[PTX_LOG_SIZE]);
CUresult image_read(const char *path, char **image); /* the caller frees it */

void module_release(Module *module);
void modules_leave_space(Space space);
CUresult kernel_instance(const Function *kernel, Space space, Function **function);

#endif
