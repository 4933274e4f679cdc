/* The PTX engine: parses a module and runs its kernels on the calling thread.
 *
 * This is the only header that the emulator's driver side includes. A bound module is immutable,
 * so any number of threads may run its kernels at once.
 */
#ifndef GPUISO_EMULATOR_PTX_H
#define GPUISO_EMULATOR_PTX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PTX_LOG_SIZE = 512,
    PTX_NEWEST_VERSION = 90, /* ISA 9.0, as 10 * major + minor */
    PTX_MAX_CLUSTER_BLOCKS = 16,
};

/* Device addresses lie below this. The generic windows of the other spaces lie above. */
#define PTX_GLOBAL_LIMIT (UINT64_C(1) << 56)

/* ---- Loading ---- */

typedef struct PtxModule PtxModule;

typedef enum {
    PTX_LOAD_OK,
    PTX_LOAD_INVALID,
    PTX_LOAD_VERSION_TOO_NEW,
    PTX_LOAD_TARGET_TOO_NEW, /* .target is above the device, or specific to another one */
    PTX_LOAD_OUT_OF_MEMORY,
} PtxLoadStatus;

typedef struct {
    unsigned max_version; /* the newest .version to accept, as 10 * major + minor */
    unsigned sm;          /* the device's compute capability, as 10 * major + minor */
} PtxTarget;

/* Parses `length` bytes of text, which is not kept. On failure `log` says why, and where. */
PtxLoadStatus ptx_module_load(const char *text, size_t length, PtxTarget target,
                              PtxModule **module, char log[PTX_LOG_SIZE]);
void ptx_module_free(PtxModule *module);

/* ---- Kernels ---- */

typedef struct {
    uint32_t offset, size;
} PtxParam;

/* Everything here lives as long as the module. */
typedef struct {
    const char *name;
    const PtxParam *params;
    uint32_t param_count;
    uint32_t param_bytes;  /* the end of the last parameter */
    uint32_t shared_bytes; /* static only */
    uint32_t local_bytes;  /* a thread's frame, callees excluded */
    uint32_t const_bytes;  /* the module's .const variables */
    uint32_t registers;    /* an estimate, from 1 to 64, so that any block size fits */
    uint32_t max_threads;  /* the product of .maxntid, or 0 */
    uint32_t required_block[3]; /* .reqntid, or zeros */
    uint32_t required_cluster[3]; /* .reqnctapercluster, or zeros */
    uint32_t max_cluster_blocks;  /* .maxclusterrank, or 0 */
    bool needs_cluster;           /* .explicitcluster */
    bool grid_counts_clusters;    /* .blocksareclusters */
    uint32_t target_sm;         /* the module's .target, as 10 * major + minor */
    const char *refusal; /* NULL, or the instruction and line that the engine cannot run */
    const struct PtxFunction *code; /* private to the engine */
} PtxKernel;

size_t ptx_kernel_count(const PtxModule *module);
const PtxKernel *ptx_kernel_at(const PtxModule *module, size_t index);
const PtxKernel *ptx_kernel_named(const PtxModule *module, const char *name); /* or NULL */

/* ---- Module variables ---- */

typedef struct {
    const char *name;
    uint64_t size;  /* at least 1 */
    uint32_t align; /* a power of two */
    bool constant;  /* .const rather than .global */
} PtxVariable;

size_t ptx_variable_count(const PtxModule *module);
const PtxVariable *ptx_variable_at(const PtxModule *module, size_t index);

/* Device addresses [base, base + size) are the host's bytes from `host` on. `base` and `host`
 * agree modulo 16, so that what is aligned on the device is aligned on the host. */
typedef struct {
    uint64_t base, size;
    void *host;
} PtxRange;

/* Gives variable i its home in `homes[i]`, and writes all of its initial value there. Call it
 * once, before any kernel runs; `homes` may be NULL if there are no variables. */
void ptx_module_bind(PtxModule *module, const PtxRange *homes);

/* ---- Running ---- */

typedef enum {
    PTX_RUN_OK,
    PTX_RUN_CANCELLED,
    PTX_RUN_ILLEGAL_ADDRESS,       /* CUDA_ERROR_ILLEGAL_ADDRESS */
    PTX_RUN_MISALIGNED_ADDRESS,    /* CUDA_ERROR_MISALIGNED_ADDRESS */
    PTX_RUN_INVALID_ADDRESS_SPACE, /* CUDA_ERROR_INVALID_ADDRESS_SPACE: a local atomic, say */
    PTX_RUN_ILLEGAL_INSTRUCTION,   /* CUDA_ERROR_ILLEGAL_INSTRUCTION; also a refused kernel */
    PTX_RUN_INVALID_PC,            /* CUDA_ERROR_INVALID_PC: a bad function pointer */
    PTX_RUN_STACK_OVERFLOW,        /* CUDA_ERROR_HARDWARE_STACK_ERROR */
    PTX_RUN_TRAP,                  /* CUDA_ERROR_LAUNCH_FAILED */
    PTX_RUN_ABSENT_BLOCK,          /* CUDA_ERROR_LAUNCH_FAILED: its shared memory was used */
    PTX_RUN_ASSERT,                /* CUDA_ERROR_ASSERT; the message is what a GPU prints */
    PTX_RUN_DEADLOCK,              /* a GPU would hang: CUDA_ERROR_LAUNCH_TIMEOUT */
    PTX_RUN_OUT_OF_MEMORY,         /* the host's: CUDA_ERROR_LAUNCH_FAILED */
} PtxRunStatus;

typedef struct {
    uint32_t grid[3], block[3]; /* no zeros; at most 1024 threads in a block */
    uint32_t cluster[3];        /* zeros, or divisors of the grid within PTX_MAX_CLUSTER_BLOCKS */
    bool cooperative;           /* all blocks may be resident, and they get a workspace */
    uint64_t id;                /* its %gridid */
    uint32_t dynamic_shared_bytes;
    const void *params; /* the kernel's param_bytes */
    uint32_t sm_count;  /* the SMs that it may use; 0 counts as 1 */
    const uint16_t *sm_ids; /* their %smid values, ascending; NULL numbers them from 0 */

    /* Finds the allocation that holds `address`, or returns false. The engine remembers the
     * answer until the run is freed, so the host memory must stay mapped until then. */
    bool (*resolve)(void *context, uint64_t address, PtxRange *range);
    /* Takes the text of one printf call. May be NULL. */
    void (*print)(void *context, const char *text, size_t length);
    void *context;

    const atomic_bool *cancel; /* polled often; may be NULL */
} PtxLaunch;

typedef struct PtxRun PtxRun;

/* A grid's place in a chain of dependent launches. With neither set, it runs to its end. */
typedef struct {
    bool behind_primary; /* it stops once it cannot go on without the grid before it */
    bool has_dependent;  /* it stops, as early as it may, once the next grid can start */
} PtxOverlap;

/* Returns NULL if the host is out of memory. The launch is copied; what it points to is not. */
PtxRun *ptx_run_new(const PtxKernel *kernel, const PtxLaunch *launch, char message[PTX_LOG_SIZE]);
/* Unless the result is PTX_RUN_OK, the run is over, and its `message` says what happened, in which
 * thread and on which line. */
PtxRunStatus ptx_run_advance(PtxRun *run, PtxOverlap overlap);
/* Whether every block has exited or run griddepcontrol.launch_dependents. */
bool ptx_run_has_triggered(const PtxRun *run);
void ptx_run_free(PtxRun *run);

#endif
