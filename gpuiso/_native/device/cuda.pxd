# Cython's view of binding/cuda_api.h. The C compiler checks each use against that header.
#
# Release the GIL around every call: any may wait behind a module load, which waits for kernels.
# The exceptions are those that read only the thread's own state or a fixed text: cuCtxGetCurrent,
# cuThreadExchangeStreamCaptureMode, cuDriverGetVersion and cuGetError*.

from libc.stdint cimport uint64_t


cdef extern from "binding/cuda_api.h" nogil:
    ctypedef int CUresult
    ctypedef int CUdevice
    ctypedef unsigned long long CUdeviceptr
    ctypedef int CUjit_option
    ctypedef int CUpointer_attribute
    ctypedef void* CUcontext
    ctypedef void* CUstream
    ctypedef void* CUevent
    ctypedef void* CUmodule
    ctypedef void* CUfunction
    ctypedef void* CUgraph
    ctypedef void* CUgraphExec
    ctypedef void* CUgraphNode
    ctypedef void* CUkernel
    ctypedef void* CUgreenCtx
    ctypedef void* CUdevResourceDesc
    ctypedef void (*CUhostFn)(void*) noexcept nogil

    ctypedef struct CUexecAffinityParam:
        int type
        unsigned int sm_count "param.smCount.val"

    ctypedef struct CUdevResource:
        unsigned int sm_count "sm.smCount"

    ctypedef struct CUlaunchAttribute:
        int id
        int cooperative "value.cooperative"
        int may_overlap "value.programmaticStreamSerializationAllowed"
        unsigned int cluster_x "value.clusterDim.x"
        unsigned int cluster_y "value.clusterDim.y"
        unsigned int cluster_z "value.clusterDim.z"

    ctypedef struct CUlaunchConfig:
        unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        CUstream hStream
        CUlaunchAttribute* attrs
        unsigned int numAttrs

    ctypedef struct CUDA_KERNEL_NODE_PARAMS:
        CUfunction func
        unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
        void** kernelParams
        void** extra
        CUkernel kern
        CUcontext ctx

    enum:
        CUDA_SUCCESS
        CUDA_ERROR_INVALID_VALUE
        CUDA_ERROR_OUT_OF_MEMORY
        CUDA_ERROR_STUB_LIBRARY
        CUDA_ERROR_DEVICE_UNAVAILABLE
        CUDA_ERROR_NO_DEVICE
        CUDA_ERROR_INVALID_IMAGE
        CUDA_ERROR_NO_BINARY_FOR_GPU
        CUDA_ERROR_ECC_UNCORRECTABLE
        CUDA_ERROR_INVALID_PTX
        CUDA_ERROR_NVLINK_UNCORRECTABLE
        CUDA_ERROR_JIT_COMPILER_NOT_FOUND
        CUDA_ERROR_UNSUPPORTED_PTX_VERSION
        CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY
        CUDA_ERROR_CONTAINED
        CUDA_ERROR_INVALID_SOURCE
        CUDA_ERROR_NOT_FOUND
        CUDA_ERROR_NOT_READY
        CUDA_ERROR_ILLEGAL_ADDRESS
        CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        CUDA_ERROR_LAUNCH_TIMEOUT
        CUDA_ERROR_ASSERT
        CUDA_ERROR_HARDWARE_STACK_ERROR
        CUDA_ERROR_ILLEGAL_INSTRUCTION
        CUDA_ERROR_MISALIGNED_ADDRESS
        CUDA_ERROR_INVALID_ADDRESS_SPACE
        CUDA_ERROR_INVALID_PC
        CUDA_ERROR_LAUNCH_FAILED
        CUDA_ERROR_TENSOR_MEMORY_LEAK
        CUDA_ERROR_NOT_SUPPORTED
        CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
        CUDA_ERROR_MPS_MAX_CLIENTS_REACHED
        CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED
        CUDA_ERROR_MPS_CLIENT_TERMINATED
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT
        CUDA_ERROR_EXTERNAL_DEVICE
        CUDA_ERROR_INVALID_CLUSTER_SIZE
        CU_GET_PROC_ADDRESS_LEGACY_STREAM
        CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y
        CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y
        CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
        CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
        CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH
        CU_DEVICE_ATTRIBUTE_MPS_ENABLED
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES
        CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
        CU_FUNC_ATTRIBUTE_NUM_REGS
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
        CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT
        CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH
        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
        CU_CLUSTER_SCHEDULING_POLICY_SPREAD
        CU_SHAREDMEM_CARVEOUT_MAX_SHARED
        CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        CU_JIT_ERROR_LOG_BUFFER
        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES
        CU_POINTER_ATTRIBUTE_CONTEXT
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        CU_MEMORYTYPE_DEVICE
        CU_MEMHOSTREGISTER_DEVICEMAP
        CU_STREAM_NON_BLOCKING
        CU_STREAM_CAPTURE_MODE_RELAXED
        CU_STREAM_CAPTURE_STATUS_NONE
        CU_STREAM_CAPTURE_STATUS_ACTIVE
        CU_EVENT_DEFAULT
        CU_EVENT_DISABLE_TIMING
        CU_EXEC_AFFINITY_TYPE_SM_COUNT
        CU_DEV_RESOURCE_TYPE_SM
        CU_GREEN_CTX_DEFAULT_STREAM

    ctypedef CUresult (*gi_get_proc_address)(
        const char*, void**, int, unsigned long long, void*) noexcept

    ctypedef struct gi_symbol:
        const char* name
        int version
        size_t offset

    const gi_symbol* gi_symbols()

    ctypedef struct gi_api:
        CUresult cuDriverGetVersion(int*) nogil
        CUresult cuInit(unsigned int) nogil
        CUresult cuGetErrorName(CUresult, const char**) nogil
        CUresult cuGetErrorString(CUresult, const char**) nogil
        CUresult cuDeviceGetCount(int*) nogil
        CUresult cuDeviceGet(CUdevice*, int) nogil
        CUresult cuDeviceGetName(char*, int, CUdevice) nogil
        CUresult cuDeviceTotalMem(size_t*, CUdevice) nogil
        CUresult cuDeviceGetAttribute(int*, int, CUdevice) nogil
        CUresult cuDeviceGetExecAffinitySupport(int*, int, CUdevice) nogil
        CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice) nogil
        CUresult cuCtxCreate(CUcontext*, unsigned int, CUdevice) nogil
        CUresult cuCtxCreate_v3(CUcontext*, CUexecAffinityParam*, int, unsigned int, CUdevice) nogil
        CUresult cuCtxDestroy(CUcontext) nogil
        CUresult cuCtxGetCurrent(CUcontext*) nogil
        CUresult cuCtxSetCurrent(CUcontext) nogil
        CUresult cuCtxPushCurrent(CUcontext) nogil
        CUresult cuCtxPopCurrent(CUcontext*) nogil
        CUresult cuCtxGetStreamPriorityRange(int*, int*) nogil
        CUresult cuCtxGetExecAffinity(CUexecAffinityParam*, int) nogil
        CUresult cuStreamCreate(CUstream*, unsigned int) nogil
        CUresult cuStreamCreateWithPriority(CUstream*, unsigned int, int) nogil
        CUresult cuStreamDestroy(CUstream) nogil
        CUresult cuStreamQuery(CUstream) nogil
        CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned int) nogil
        CUresult cuStreamGetPriority(CUstream, int*) nogil
        CUresult cuStreamGetCtx(CUstream, CUcontext*) nogil
        CUresult cuStreamBeginCapture(CUstream, int) nogil
        CUresult cuStreamEndCapture(CUstream, CUgraph*) nogil
        CUresult cuStreamIsCapturing(CUstream, int*) nogil
        CUresult cuStreamGetCaptureInfo(
            CUstream, int*, uint64_t*, CUgraph*, const CUgraphNode**, size_t*) nogil
        CUresult cuThreadExchangeStreamCaptureMode(int*) nogil
        CUresult cuGraphCreate(CUgraph*, unsigned int) nogil
        CUresult cuGraphAddKernelNode(
            CUgraphNode*, CUgraph, const CUgraphNode*, size_t, const CUDA_KERNEL_NODE_PARAMS*) nogil
        CUresult cuGraphInstantiateWithFlags(CUgraphExec*, CUgraph, unsigned long long) nogil
        CUresult cuGraphLaunch(CUgraphExec, CUstream) nogil
        CUresult cuGraphExecKernelNodeSetParams(
            CUgraphExec, CUgraphNode, const CUDA_KERNEL_NODE_PARAMS*) nogil
        CUresult cuGraphNodeSetEnabled(CUgraphExec, CUgraphNode, unsigned int) nogil
        CUresult cuGraphDestroy(CUgraph) nogil
        CUresult cuGraphExecDestroy(CUgraphExec) nogil
        CUresult cuEventCreate(CUevent*, unsigned int) nogil
        CUresult cuEventRecord(CUevent, CUstream) nogil
        CUresult cuEventQuery(CUevent) nogil
        CUresult cuEventSynchronize(CUevent) nogil
        CUresult cuEventElapsedTime(float*, CUevent, CUevent) nogil
        CUresult cuEventDestroy(CUevent) nogil
        CUresult cuMemAlloc(CUdeviceptr*, size_t) nogil
        CUresult cuMemFree(CUdeviceptr) nogil
        CUresult cuMemGetInfo(size_t*, size_t*) nogil
        CUresult cuMemHostRegister(void*, size_t, unsigned int) nogil
        CUresult cuMemHostGetDevicePointer(CUdeviceptr*, void*, unsigned int) nogil
        CUresult cuMemHostUnregister(void*) nogil
        CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream) nogil
        CUresult cuMemcpyDtoHAsync(void*, CUdeviceptr, size_t, CUstream) nogil
        CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream) nogil
        CUresult cuMemcpyPeerAsync(
            CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t, CUstream) nogil
        CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream) nogil
        CUresult cuMemsetD16Async(CUdeviceptr, unsigned short, size_t, CUstream) nogil
        CUresult cuMemsetD32Async(CUdeviceptr, unsigned int, size_t, CUstream) nogil
        CUresult cuPointerGetAttributes(
            unsigned int, CUpointer_attribute*, void**, CUdeviceptr) nogil
        CUresult cuModuleLoadDataEx(
            CUmodule*, const void*, unsigned int, CUjit_option*, void**) nogil
        CUresult cuModuleUnload(CUmodule) nogil
        CUresult cuModuleGetFunction(CUfunction*, CUmodule, const char*) nogil
        CUresult cuModuleGetGlobal(CUdeviceptr*, size_t*, CUmodule, const char*) nogil
        CUresult cuModuleGetFunctionCount(unsigned int*, CUmodule) nogil
        CUresult cuModuleEnumerateFunctions(CUfunction*, unsigned int, CUmodule) nogil
        CUresult cuFuncGetName(const char**, CUfunction) nogil
        CUresult cuFuncGetAttribute(int*, int, CUfunction) nogil
        CUresult cuFuncSetAttribute(CUfunction, int, int) nogil
        CUresult cuFuncGetParamInfo(CUfunction, size_t, size_t*, size_t*) nogil
        CUresult cuFuncLoad(CUfunction) nogil
        CUresult cuLaunchKernel(
            CUfunction, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int,
            unsigned int, unsigned int, CUstream, void**, void**) nogil
        CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**) nogil
        CUresult cuLaunchHostFunc(CUstream, CUhostFn, void*) nogil
        CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int*, CUfunction, int, size_t) nogil
        CUresult cuOccupancyMaxActiveClusters(int*, CUfunction, const CUlaunchConfig*) nogil
        CUresult cuDeviceGetDevResource(CUdevice, CUdevResource*, int) nogil
        CUresult cuDevSmResourceSplitByCount(
            CUdevResource*, unsigned int*, const CUdevResource*, CUdevResource*, unsigned int,
            unsigned int) nogil
        CUresult cuDevResourceGenerateDesc(CUdevResourceDesc*, CUdevResource*, unsigned int) nogil
        CUresult cuGreenCtxCreate(CUgreenCtx*, CUdevResourceDesc, CUdevice, unsigned int) nogil
        CUresult cuGreenCtxDestroy(CUgreenCtx) nogil
        CUresult cuGreenCtxStreamCreate(CUstream*, CUgreenCtx, unsigned int, int) nogil
