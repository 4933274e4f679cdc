/* The part of the CUDA driver API that gpuiso uses, declared by hand so that building needs no
 * toolkit. A test compares it with cuda.h. */
#ifndef GI_CUDA_API_H
#define GI_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#include "constants.h"
#include "symbols.h"

#define GI_ENUMERATOR(name, value) name = value,
enum { GI_CUDA_CONSTANTS(GI_ENUMERATOR) };

/* Enumerations, which the ABI passes as ints. */
typedef int CUresult;
typedef int CUdevice_attribute;
typedef int CUfunction_attribute;
typedef int CUpointer_attribute;
typedef int CUjit_option;
typedef int CUlaunchAttributeID;
typedef int CUstreamCaptureMode;
typedef int CUstreamCaptureStatus;
typedef int CUexecAffinityType;
typedef int CUdevResourceType;
typedef int CUdriverProcAddressQueryResult;

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphExec_st *CUgraphExec;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUkern_st *CUkernel;
typedef struct CUgreenCtx_st *CUgreenCtx;
typedef struct CUdevResourceDesc_st *CUdevResourceDesc;
typedef void (*CUhostFn)(void *);

typedef struct {
    CUexecAffinityType type;
    union {
        struct {
            unsigned int val;
        } smCount;
    } param;
} CUexecAffinityParam;

typedef struct {
    CUdevResourceType type;
    unsigned char private_to_driver[92];
    union {
        struct {
            unsigned int smCount;
        } sm;
        unsigned char room_to_grow[48];
    };
} CUdevResource;

typedef struct {
    CUlaunchAttributeID id;
    union {
        uint64_t room_to_grow[8];
        int cooperative;
        int programmaticStreamSerializationAllowed;
        struct {
            unsigned int x, y, z;
        } clusterDim;
    } value;
} CUlaunchAttribute;

typedef struct {
    unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    CUstream hStream;
    CUlaunchAttribute *attrs;
    unsigned int numAttrs;
} CUlaunchConfig;

typedef struct {
    CUfunction func;
    unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes;
    void **kernelParams, **extra;
    CUkernel kern;
    CUcontext ctx;
} CUDA_KERNEL_NODE_PARAMS;

/* cuGetProcAddress_v2, the one symbol taken from the library with dlsym. */
typedef CUresult (*gi_get_proc_address)(const char *, void **, int, uint64_t,
                                        CUdriverProcAddressQueryResult *);

#define GI_API_FIELD(field, name, version, parameters) CUresult(*field) parameters;
typedef struct {
    GI_CUDA_SYMBOLS(GI_API_FIELD)
} gi_api;

typedef struct {
    const char *name;
    int version;
    size_t offset; /* of its field in gi_api */
} gi_symbol;

/* Ends with a NULL name. */
static inline const gi_symbol *gi_symbols(void) {
#define GI_SYMBOL_ROW(field, name, version, parameters) {#name, version, offsetof(gi_api, field)},
    static const gi_symbol rows[] = {GI_CUDA_SYMBOLS(GI_SYMBOL_ROW){NULL, 0, 0}};
    return rows;
}

#endif
