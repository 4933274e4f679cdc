/* Every driver entry point that gpuiso calls, as X(field, name, ABI version, parameters).
 *
 * Each is looked up at the version given here, never at the driver's: a newer version may take
 * other arguments. One whose version is above 12000 is optional, and NULL on older drivers. A test
 * compares each row with cudaTypedefs.h. */
#define GI_SYMBOL(X, name, version, ...) X(name, name, version, (__VA_ARGS__))

#define GI_CUDA_SYMBOLS(X) \
    GI_SYMBOL(X, cuDriverGetVersion, 2020, int *) \
    GI_SYMBOL(X, cuInit, 2000, unsigned int) \
    GI_SYMBOL(X, cuGetErrorName, 6000, CUresult, const char **) \
    GI_SYMBOL(X, cuGetErrorString, 6000, CUresult, const char **) \
    GI_SYMBOL(X, cuDeviceGetCount, 2000, int *) \
    GI_SYMBOL(X, cuDeviceGet, 2000, CUdevice *, int) \
    GI_SYMBOL(X, cuDeviceGetName, 2000, char *, int, CUdevice) \
    GI_SYMBOL(X, cuDeviceTotalMem, 3020, size_t *, CUdevice) \
    GI_SYMBOL(X, cuDeviceGetAttribute, 2000, int *, CUdevice_attribute, CUdevice) \
    GI_SYMBOL(X, cuDeviceGetExecAffinitySupport, 11040, int *, CUexecAffinityType, CUdevice) \
    GI_SYMBOL(X, cuDevicePrimaryCtxRetain, 7000, CUcontext *, CUdevice) \
    GI_SYMBOL(X, cuCtxCreate, 3020, CUcontext *, unsigned int, CUdevice) \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, (CUcontext *, CUexecAffinityParam *, int, unsigned int, \
        CUdevice)) \
    GI_SYMBOL(X, cuCtxDestroy, 4000, CUcontext) \
    GI_SYMBOL(X, cuCtxGetCurrent, 4000, CUcontext *) \
    GI_SYMBOL(X, cuCtxSetCurrent, 4000, CUcontext) \
    GI_SYMBOL(X, cuCtxPushCurrent, 4000, CUcontext) \
    GI_SYMBOL(X, cuCtxPopCurrent, 4000, CUcontext *) \
    GI_SYMBOL(X, cuCtxGetStreamPriorityRange, 5050, int *, int *) \
    GI_SYMBOL(X, cuCtxGetExecAffinity, 11040, CUexecAffinityParam *, CUexecAffinityType) \
    GI_SYMBOL(X, cuStreamCreate, 2000, CUstream *, unsigned int) \
    GI_SYMBOL(X, cuStreamCreateWithPriority, 5050, CUstream *, unsigned int, int) \
    GI_SYMBOL(X, cuStreamDestroy, 4000, CUstream) \
    GI_SYMBOL(X, cuStreamQuery, 2000, CUstream) \
    GI_SYMBOL(X, cuStreamWaitEvent, 3020, CUstream, CUevent, unsigned int) \
    GI_SYMBOL(X, cuStreamGetPriority, 5050, CUstream, int *) \
    GI_SYMBOL(X, cuStreamGetCtx, 9020, CUstream, CUcontext *) \
    GI_SYMBOL(X, cuStreamBeginCapture, 10010, CUstream, CUstreamCaptureMode) \
    GI_SYMBOL(X, cuStreamEndCapture, 10000, CUstream, CUgraph *) \
    GI_SYMBOL(X, cuStreamIsCapturing, 10000, CUstream, CUstreamCaptureStatus *) \
    GI_SYMBOL(X, cuStreamGetCaptureInfo, 11030, CUstream, CUstreamCaptureStatus *, uint64_t *, \
        CUgraph *, const CUgraphNode **, size_t *) \
    GI_SYMBOL(X, cuThreadExchangeStreamCaptureMode, 10010, CUstreamCaptureMode *) \
    GI_SYMBOL(X, cuGraphCreate, 10000, CUgraph *, unsigned int) \
    GI_SYMBOL(X, cuGraphAddKernelNode, 12000, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, \
        const CUDA_KERNEL_NODE_PARAMS *) \
    GI_SYMBOL(X, cuGraphInstantiateWithFlags, 11040, CUgraphExec *, CUgraph, unsigned long long) \
    GI_SYMBOL(X, cuGraphLaunch, 10000, CUgraphExec, CUstream) \
    GI_SYMBOL(X, cuGraphExecKernelNodeSetParams, 12000, CUgraphExec, CUgraphNode, \
        const CUDA_KERNEL_NODE_PARAMS *) \
    GI_SYMBOL(X, cuGraphNodeSetEnabled, 11060, CUgraphExec, CUgraphNode, unsigned int) \
    GI_SYMBOL(X, cuGraphDestroy, 10000, CUgraph) \
    GI_SYMBOL(X, cuGraphExecDestroy, 10000, CUgraphExec) \
    GI_SYMBOL(X, cuEventCreate, 2000, CUevent *, unsigned int) \
    GI_SYMBOL(X, cuEventRecord, 2000, CUevent, CUstream) \
    GI_SYMBOL(X, cuEventQuery, 2000, CUevent) \
    GI_SYMBOL(X, cuEventSynchronize, 2000, CUevent) \
    GI_SYMBOL(X, cuEventElapsedTime, 2000, float *, CUevent, CUevent) \
    GI_SYMBOL(X, cuEventDestroy, 4000, CUevent) \
    GI_SYMBOL(X, cuMemAlloc, 3020, CUdeviceptr *, size_t) \
    GI_SYMBOL(X, cuMemFree, 3020, CUdeviceptr) \
    GI_SYMBOL(X, cuMemGetInfo, 3020, size_t *, size_t *) \
    GI_SYMBOL(X, cuMemHostRegister, 6050, void *, size_t, unsigned int) \
    GI_SYMBOL(X, cuMemHostGetDevicePointer, 3020, CUdeviceptr *, void *, unsigned int) \
    GI_SYMBOL(X, cuMemHostUnregister, 4000, void *) \
    GI_SYMBOL(X, cuMemcpyHtoDAsync, 3020, CUdeviceptr, const void *, size_t, CUstream) \
    GI_SYMBOL(X, cuMemcpyDtoHAsync, 3020, void *, CUdeviceptr, size_t, CUstream) \
    GI_SYMBOL(X, cuMemcpyDtoDAsync, 3020, CUdeviceptr, CUdeviceptr, size_t, CUstream) \
    GI_SYMBOL(X, cuMemcpyPeerAsync, 4000, CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, \
        CUstream) \
    GI_SYMBOL(X, cuMemsetD8Async, 3020, CUdeviceptr, unsigned char, size_t, CUstream) \
    GI_SYMBOL(X, cuMemsetD16Async, 3020, CUdeviceptr, unsigned short, size_t, CUstream) \
    GI_SYMBOL(X, cuMemsetD32Async, 3020, CUdeviceptr, unsigned int, size_t, CUstream) \
    GI_SYMBOL(X, cuPointerGetAttributes, 7000, unsigned int, CUpointer_attribute *, void **, \
        CUdeviceptr) \
    GI_SYMBOL(X, cuModuleLoadDataEx, 2010, CUmodule *, const void *, unsigned int, \
        CUjit_option *, void **) \
    GI_SYMBOL(X, cuModuleUnload, 2000, CUmodule) \
    GI_SYMBOL(X, cuModuleGetFunction, 2000, CUfunction *, CUmodule, const char *) \
    GI_SYMBOL(X, cuModuleGetGlobal, 3020, CUdeviceptr *, size_t *, CUmodule, const char *) \
    GI_SYMBOL(X, cuModuleGetFunctionCount, 12040, unsigned int *, CUmodule) \
    GI_SYMBOL(X, cuModuleEnumerateFunctions, 12040, CUfunction *, unsigned int, CUmodule) \
    GI_SYMBOL(X, cuFuncGetName, 12030, const char **, CUfunction) \
    GI_SYMBOL(X, cuFuncGetAttribute, 2020, int *, CUfunction_attribute, CUfunction) \
    GI_SYMBOL(X, cuFuncSetAttribute, 9000, CUfunction, CUfunction_attribute, int) \
    GI_SYMBOL(X, cuFuncGetParamInfo, 12040, CUfunction, size_t, size_t *, size_t *) \
    GI_SYMBOL(X, cuFuncLoad, 12040, CUfunction) \
    GI_SYMBOL(X, cuLaunchKernel, 4000, CUfunction, unsigned int, unsigned int, unsigned int, \
        unsigned int, unsigned int, unsigned int, unsigned int, CUstream, void **, void **) \
    GI_SYMBOL(X, cuLaunchKernelEx, 11060, const CUlaunchConfig *, CUfunction, void **, void **) \
    GI_SYMBOL(X, cuLaunchHostFunc, 10000, CUstream, CUhostFn, void *) \
    GI_SYMBOL(X, cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, int *, CUfunction, int, \
        size_t) \
    GI_SYMBOL(X, cuOccupancyMaxActiveClusters, 11070, int *, CUfunction, const CUlaunchConfig *) \
    GI_SYMBOL(X, cuDeviceGetDevResource, 12040, CUdevice, CUdevResource *, CUdevResourceType) \
    GI_SYMBOL(X, cuDevSmResourceSplitByCount, 12040, CUdevResource *, unsigned int *, \
        const CUdevResource *, CUdevResource *, unsigned int, unsigned int) \
    GI_SYMBOL(X, cuDevResourceGenerateDesc, 12040, CUdevResourceDesc *, CUdevResource *, \
        unsigned int) \
    GI_SYMBOL(X, cuGreenCtxCreate, 12040, CUgreenCtx *, CUdevResourceDesc, CUdevice, \
        unsigned int) \
    GI_SYMBOL(X, cuGreenCtxDestroy, 12040, CUgreenCtx) \
    GI_SYMBOL(X, cuGreenCtxStreamCreate, 12050, CUstream *, CUgreenCtx, unsigned int, int)
