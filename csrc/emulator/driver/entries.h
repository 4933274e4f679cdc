/* Every entry point, as rows of ENTRY(name, suffix, version, needs, parameter types...).
 * The exported symbol is the name plus the suffix; `version` is where this ABI first appeared.
 * Rows that share a name are listed oldest first. */

/* Driver */
ENTRY(cuInit, , 2000, NOTHING, unsigned)
ENTRY(cuDriverGetVersion, , 2020, NOTHING, int *)
ENTRY(cuGetErrorName, , 6000, NOTHING, CUresult, const char **)
ENTRY(cuGetErrorString, , 6000, NOTHING, CUresult, const char **)
ENTRY(cuGetExportTable, , 3000, NOTHING, const void **, const CUuuid *)
ENTRY(cuGetProcAddress, , 11030, NOTHING, const char *, void **, int, cuuint64_t)
ENTRY(cuGetProcAddress, _v2, 12000, NOTHING, const char *, void **, int, cuuint64_t,
      CUdriverProcAddressQueryResult *)

/* Devices */
ENTRY(cuDeviceGet, , 2000, INIT, CUdevice *, int)
ENTRY(cuDeviceGetCount, , 2000, INIT, int *)
ENTRY(cuDeviceGetName, , 2000, INIT, char *, int, CUdevice)
ENTRY(cuDeviceGetUuid, _v2, 11040, INIT, CUuuid *, CUdevice)
ENTRY(cuDeviceTotalMem, _v2, 3020, INIT, size_t *, CUdevice)
ENTRY(cuDeviceGetAttribute, , 2000, INIT, int *, CUdevice_attribute, CUdevice)
ENTRY(cuDeviceGetExecAffinitySupport, , 11040, INIT, int *, CUexecAffinityType, CUdevice)

/* Contexts */
ENTRY(cuDevicePrimaryCtxRetain, , 7000, HEALTH, CUcontext *, CUdevice)
ENTRY(cuDevicePrimaryCtxRelease, _v2, 11000, INIT, CUdevice)
ENTRY(cuDevicePrimaryCtxReset, _v2, 11000, HEALTH, CUdevice)
ENTRY(cuDevicePrimaryCtxGetState, , 7000, INIT, CUdevice, unsigned *, int *)
ENTRY(cuCtxCreate, _v2, 3020, HEALTH, CUcontext *, unsigned, CUdevice)
ENTRY(cuCtxCreate, _v3, 11040, HEALTH, CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice)
ENTRY(cuCtxCreate, _v4, 12050, HEALTH, CUcontext *, CUctxCreateParams *, unsigned, CUdevice)
ENTRY(cuCtxDestroy, _v2, 4000, HEALTH, CUcontext)
ENTRY(cuCtxGetCurrent, , 4000, INIT | LOCK_FREE, CUcontext *)
ENTRY(cuCtxSetCurrent, , 4000, INIT, CUcontext)
ENTRY(cuCtxPushCurrent, _v2, 4000, INIT, CUcontext)
ENTRY(cuCtxPopCurrent, _v2, 4000, INIT, CUcontext *)
ENTRY(cuCtxGetDevice, , 2000, INIT, CUdevice *)
ENTRY(cuCtxGetDevice, _v2, 13000, INIT, CUdevice *, CUcontext)
ENTRY(cuCtxGetId, , 12000, INIT, CUcontext, unsigned long long *)
ENTRY(cuCtxSynchronize, , 2000, HEALTH | NO_CAPTURE, void)
ENTRY(cuCtxSynchronize, _v2, 13000, HEALTH | NO_CAPTURE, CUcontext)
ENTRY(cuCtxGetStreamPriorityRange, , 5050, CONTEXT, int *, int *)
ENTRY(cuCtxGetExecAffinity, , 11040, CONTEXT, CUexecAffinityParam *, CUexecAffinityType)

/* Green contexts */
ENTRY(cuDeviceGetDevResource, , 12040, INIT, CUdevice, CUdevResource *, CUdevResourceType)
ENTRY(cuGreenCtxGetDevResource, , 12040, HEALTH, CUgreenCtx, CUdevResource *, CUdevResourceType)
ENTRY(cuDevSmResourceSplitByCount, , 12040, INIT, CUdevResource *, unsigned *,
      const CUdevResource *, CUdevResource *, unsigned, unsigned)
ENTRY(cuDevResourceGenerateDesc, , 12040, INIT, CUdevResourceDesc *, CUdevResource *, unsigned)
ENTRY(cuGreenCtxCreate, , 12040, HEALTH, CUgreenCtx *, CUdevResourceDesc, CUdevice, unsigned)
ENTRY(cuGreenCtxDestroy, , 12040, HEALTH, CUgreenCtx)
ENTRY(cuCtxFromGreenCtx, , 12040, HEALTH, CUcontext *, CUgreenCtx)
ENTRY(cuGreenCtxStreamCreate, , 12050, HEALTH, CUstream *, CUgreenCtx, unsigned, int)

/* Streams */
ENTRY(cuStreamCreate, , 2000, CONTEXT, CUstream *, unsigned)
ENTRY(cuStreamCreateWithPriority, , 5050, CONTEXT, CUstream *, unsigned, int)
ENTRY(cuStreamDestroy, _v2, 4000, HEALTH, CUstream)
ENTRY(cuStreamQuery, , 2000, HEALTH | NO_CAPTURE, CUstream)
ENTRY(cuStreamSynchronize, , 2000, HEALTH | NO_CAPTURE, CUstream)
ENTRY(cuStreamGetPriority, , 5050, HEALTH, CUstream, int *)
ENTRY(cuStreamGetFlags, , 5050, HEALTH, CUstream, unsigned *)
ENTRY(cuStreamGetCtx, , 9020, HEALTH, CUstream, CUcontext *)
ENTRY(cuStreamGetCtx, _v2, 12050, HEALTH, CUstream, CUcontext *, CUgreenCtx *)
ENTRY(cuStreamGetGreenCtx, , 12040, HEALTH, CUstream, CUgreenCtx *)
ENTRY(cuLaunchHostFunc, , 10000, HEALTH, CUstream, CUhostFn, void *)

/* Events */
ENTRY(cuEventCreate, , 2000, CONTEXT, CUevent *, unsigned)
ENTRY(cuEventDestroy, _v2, 4000, HEALTH, CUevent)
ENTRY(cuEventRecord, , 2000, HEALTH, CUevent, CUstream)
ENTRY(cuEventQuery, , 2000, HEALTH | NO_CAPTURE, CUevent)
ENTRY(cuEventSynchronize, , 2000, HEALTH | NO_CAPTURE, CUevent)
ENTRY(cuEventElapsedTime, , 2000, HEALTH, float *, CUevent, CUevent)
ENTRY(cuEventElapsedTime, _v2, 12080, HEALTH, float *, CUevent, CUevent)
ENTRY(cuStreamWaitEvent, , 3020, HEALTH, CUstream, CUevent, unsigned)

/* Capture and graphs */
ENTRY(cuStreamBeginCapture, _v2, 10010, HEALTH, CUstream, CUstreamCaptureMode)
ENTRY(cuStreamEndCapture, , 10000, HEALTH, CUstream, CUgraph *)
ENTRY(cuStreamIsCapturing, , 10000, HEALTH, CUstream, CUstreamCaptureStatus *)
ENTRY(cuStreamGetCaptureInfo, _v2, 11030, HEALTH, CUstream, CUstreamCaptureStatus *, cuuint64_t *,
      CUgraph *, const CUgraphNode **, size_t *)
ENTRY(cuStreamGetCaptureInfo, _v3, 12030, HEALTH, CUstream, CUstreamCaptureStatus *, cuuint64_t *,
      CUgraph *, const CUgraphNode **, const CUgraphEdgeData **, size_t *)
ENTRY(cuThreadExchangeStreamCaptureMode, , 10010, INIT | LOCK_FREE, CUstreamCaptureMode *)
ENTRY(cuGraphCreate, , 10000, HEALTH, CUgraph *, unsigned)
ENTRY(cuGraphAddKernelNode, _v2, 12000, CONTEXT, CUgraphNode *, CUgraph, const CUgraphNode *,
      size_t, const CUDA_KERNEL_NODE_PARAMS *)
ENTRY(cuGraphInstantiateWithFlags, , 11040, CONTEXT, CUgraphExec *, CUgraph, unsigned long long)
ENTRY(cuGraphLaunch, , 10000, CONTEXT, CUgraphExec, CUstream)
ENTRY(cuGraphGetNodes, , 10000, HEALTH, CUgraph, CUgraphNode *, size_t *)
ENTRY(cuGraphExecKernelNodeSetParams, _v2, 12000, HEALTH, CUgraphExec, CUgraphNode,
      const CUDA_KERNEL_NODE_PARAMS *)
ENTRY(cuGraphNodeSetEnabled, , 11060, HEALTH, CUgraphExec, CUgraphNode, unsigned)
ENTRY(cuGraphDestroy, , 10000, HEALTH, CUgraph)
ENTRY(cuGraphExecDestroy, , 10000, HEALTH, CUgraphExec)

/* Memory */
ENTRY(cuMemAlloc, _v2, 3020, CONTEXT | NO_CAPTURE, CUdeviceptr *, size_t)
ENTRY(cuMemFree, _v2, 3020, CONTEXT | NO_CAPTURE, CUdeviceptr)
ENTRY(cuMemGetInfo, _v2, 3020, CONTEXT, size_t *, size_t *)
ENTRY(cuMemAllocHost, _v2, 3020, CONTEXT | NO_CAPTURE, void **, size_t)
ENTRY(cuMemHostAlloc, , 2020, CONTEXT | NO_CAPTURE, void **, size_t, unsigned)
ENTRY(cuMemFreeHost, , 2000, CONTEXT | NO_CAPTURE, void *)
ENTRY(cuMemHostRegister, _v2, 6050, CONTEXT | NO_CAPTURE, void *, size_t, unsigned)
ENTRY(cuMemHostUnregister, , 4000, CONTEXT | NO_CAPTURE, void *)
ENTRY(cuMemHostGetDevicePointer, _v2, 3020, CONTEXT, CUdeviceptr *, void *, unsigned)
ENTRY(cuPointerGetAttribute, , 4000, HEALTH, void *, CUpointer_attribute, CUdeviceptr)
ENTRY(cuPointerGetAttributes, , 7000, HEALTH, unsigned, CUpointer_attribute *, void **, CUdeviceptr)

/* Memory pools */
ENTRY(cuDeviceGetMemPool, , 11020, HEALTH, CUmemoryPool *, CUdevice)
ENTRY(cuDeviceGetDefaultMemPool, , 11020, HEALTH, CUmemoryPool *, CUdevice)
ENTRY(cuMemPoolGetAttribute, , 11020, HEALTH, CUmemoryPool, CUmemPool_attribute, void *)
ENTRY(cuMemPoolSetAttribute, , 11020, HEALTH, CUmemoryPool, CUmemPool_attribute, void *)
ENTRY(cuMemAllocAsync, , 11020, HEALTH, CUdeviceptr *, size_t, CUstream)
ENTRY(cuMemAllocFromPoolAsync, , 11020, HEALTH, CUdeviceptr *, size_t, CUmemoryPool, CUstream)
ENTRY(cuMemFreeAsync, , 11020, HEALTH, CUdeviceptr, CUstream)

/* Copies and fills */
ENTRY(cuMemcpy, , 4000, CONTEXT, CUdeviceptr, CUdeviceptr, size_t)
ENTRY(cuMemcpyHtoD, _v2, 3020, CONTEXT, CUdeviceptr, const void *, size_t)
ENTRY(cuMemcpyDtoH, _v2, 3020, CONTEXT, void *, CUdeviceptr, size_t)
ENTRY(cuMemcpyDtoD, _v2, 3020, CONTEXT, CUdeviceptr, CUdeviceptr, size_t)
ENTRY(cuMemcpyAsync, , 4000, CONTEXT, CUdeviceptr, CUdeviceptr, size_t, CUstream)
ENTRY(cuMemcpyHtoDAsync, _v2, 3020, CONTEXT, CUdeviceptr, const void *, size_t, CUstream)
ENTRY(cuMemcpyDtoHAsync, _v2, 3020, CONTEXT, void *, CUdeviceptr, size_t, CUstream)
ENTRY(cuMemcpyDtoDAsync, _v2, 3020, CONTEXT, CUdeviceptr, CUdeviceptr, size_t, CUstream)
ENTRY(cuMemcpyPeerAsync, , 4000, CONTEXT, CUdeviceptr, CUcontext, CUdeviceptr, CUcontext, size_t,
      CUstream)
ENTRY(cuMemsetD8, _v2, 3020, CONTEXT, CUdeviceptr, unsigned char, size_t)
ENTRY(cuMemsetD32, _v2, 3020, CONTEXT, CUdeviceptr, unsigned, size_t)
ENTRY(cuMemsetD8Async, , 3020, CONTEXT, CUdeviceptr, unsigned char, size_t, CUstream)
ENTRY(cuMemsetD16Async, , 3020, CONTEXT, CUdeviceptr, unsigned short, size_t, CUstream)
ENTRY(cuMemsetD32Async, , 3020, CONTEXT, CUdeviceptr, unsigned, size_t, CUstream)

/* Modules */
ENTRY(cuModuleLoad, , 2000, CONTEXT, CUmodule *, const char *)
ENTRY(cuModuleLoadData, , 2000, CONTEXT, CUmodule *, const void *)
ENTRY(cuModuleLoadDataEx, , 2010, CONTEXT, CUmodule *, const void *, unsigned, CUjit_option *,
      void **)
ENTRY(cuModuleUnload, , 2000, CONTEXT, CUmodule)
ENTRY(cuModuleGetFunction, , 2000, CONTEXT, CUfunction *, CUmodule, const char *)
ENTRY(cuModuleGetGlobal, _v2, 3020, CONTEXT, CUdeviceptr *, size_t *, CUmodule, const char *)
ENTRY(cuModuleGetFunctionCount, , 12040, CONTEXT, unsigned *, CUmodule)
ENTRY(cuModuleEnumerateFunctions, , 12040, CONTEXT, CUfunction *, unsigned, CUmodule)
ENTRY(cuLibraryLoadData, , 12000, HEALTH, CUlibrary *, const void *, CUjit_option *, void **,
      unsigned, CUlibraryOption *, void **, unsigned)
ENTRY(cuLibraryLoadFromFile, , 12000, HEALTH, CUlibrary *, const char *, CUjit_option *, void **,
      unsigned, CUlibraryOption *, void **, unsigned)
ENTRY(cuLibraryUnload, , 12000, HEALTH, CUlibrary)
ENTRY(cuLibraryGetKernel, , 12000, HEALTH, CUkernel *, CUlibrary, const char *)
ENTRY(cuKernelGetFunction, , 12000, CONTEXT, CUfunction *, CUkernel)

/* Functions */
ENTRY(cuFuncGetName, , 12030, HEALTH, const char **, CUfunction)
ENTRY(cuFuncGetParamInfo, , 12040, HEALTH, CUfunction, size_t, size_t *, size_t *)
ENTRY(cuFuncGetAttribute, , 2020, CONTEXT, int *, CUfunction_attribute, CUfunction)
ENTRY(cuFuncSetAttribute, , 9000, CONTEXT, CUfunction, CUfunction_attribute, int)
ENTRY(cuFuncIsLoaded, , 12040, HEALTH, CUfunctionLoadingState *, CUfunction)
ENTRY(cuFuncLoad, , 12040, HEALTH, CUfunction)
ENTRY(cuKernelGetName, , 12030, HEALTH, const char **, CUkernel)
ENTRY(cuKernelGetParamInfo, , 12040, HEALTH, CUkernel, size_t, size_t *, size_t *)
ENTRY(cuKernelGetAttribute, , 12000, HEALTH, int *, CUfunction_attribute, CUkernel, CUdevice)
ENTRY(cuKernelSetAttribute, , 12000, HEALTH, CUfunction_attribute, int, CUkernel, CUdevice)
ENTRY(cuLaunchKernel, , 4000, HEALTH, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned,
      unsigned, unsigned, CUstream, void **, void **)
ENTRY(cuLaunchKernelEx, , 11060, HEALTH, const CUlaunchConfig *, CUfunction, void **, void **)
ENTRY(cuLaunchCooperativeKernel, , 9000, HEALTH, CUfunction, unsigned, unsigned, unsigned, unsigned,
      unsigned, unsigned, unsigned, CUstream, void **)

/* Occupancy */
ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessor, , 6050, CONTEXT, int *, CUfunction, int, size_t)
ENTRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, , 7000, CONTEXT, int *, CUfunction, int,
      size_t, unsigned)
ENTRY(cuOccupancyMaxPotentialBlockSize, , 6050, CONTEXT, int *, int *, CUfunction,
      CUoccupancyB2DSize, size_t, int)
ENTRY(cuOccupancyMaxPotentialBlockSizeWithFlags, , 7000, CONTEXT, int *, int *, CUfunction,
      CUoccupancyB2DSize, size_t, int, unsigned)
ENTRY(cuOccupancyAvailableDynamicSMemPerBlock, , 10020, CONTEXT, size_t *, CUfunction, int, int)
ENTRY(cuOccupancyMaxActiveClusters, , 11070, HEALTH, int *, CUfunction, const CUlaunchConfig *)
ENTRY(cuOccupancyMaxPotentialClusterSize, , 11070, HEALTH, int *, CUfunction,
      const CUlaunchConfig *)
