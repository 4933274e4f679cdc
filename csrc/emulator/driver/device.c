/* The devices and their attributes. The limits are an H100's. */
#include "driver.h"

enum { DEFAULT_CAPABILITY = 90, MPS_ATTRIBUTE_VERSION = 12030 };

/* Whatever is not listed is 0: a feature that the emulator lacks. */
static const int fixed_attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MAX_BLOCK_THREADS,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = MAX_BLOCK_THREADS,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = MAX_BLOCK_THREADS,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = MAX_BLOCK_Z,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = MAX_GRID_X,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = MAX_GRID_YZ,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = MAX_GRID_YZ,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = DEFAULT_SHARED_BYTES,
    [CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY] = 65536,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = WARP_THREADS,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = SM_REGISTERS,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000,
    [CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS] = 1,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = SM_THREADS,
    [CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT] = 3,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = SM_SHARED_BYTES,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = SM_REGISTERS,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
    [CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = OPT_IN_SHARED_BYTES,
    [CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = SM_BLOCKS,
    [CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK] = RESERVED_SHARED_BYTES,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
};

CUresult device_check(CUdevice device) {
    REQUIRE(device >= 0 && (uint64_t)device < settings.devices, INVALID_DEVICE);
    return CUDA_SUCCESS;
}

unsigned device_capability(void) {
    return settings.compute_capability ? (unsigned)settings.compute_capability : DEFAULT_CAPABILITY;
}

static CUresult check_query(const void *answer, CUdevice device) {
    REQUIRE(answer, INVALID_VALUE);
    return device_check(device);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(cuDeviceGet);
    TRY(check_query(device, ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(cuDeviceGetCount);
    REQUIRE(count, INVALID_VALUE);
    *count = (int)settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(cuDeviceGetName);
    TRY(check_query(name, device));
    REQUIRE(length > 0, INVALID_VALUE);
    snprintf(name, (size_t)length, "gpuiso emulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ENTER(cuDeviceGetUuid_v2);
    TRY(check_query(uuid, device));
    *uuid = (CUuuid){"gpuiso emulator"};
    uuid->bytes[15] = (char)device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ENTER(cuDeviceTotalMem_v2);
    TRY(check_query(bytes, device));
    *bytes = settings.memory;
    return CUDA_SUCCESS;
}

static int attribute_value(CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return (int)settings.sm_count;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return (int)device_capability() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        return (int)device_capability() % 10;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        return device + 1;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
        return device_capability() >= CLUSTER_CAPABILITY;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        return driver.mps_client;
    default:
        return fixed_attributes[attribute];
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(cuDeviceGetAttribute);
    TRY(check_query(value, device));
    CUdevice_attribute end = settings.driver_version < MPS_ATTRIBUTE_VERSION
                                 ? CU_DEVICE_ATTRIBUTE_MPS_ENABLED
                                 : CU_DEVICE_ATTRIBUTE_MAX;
    REQUIRE(attribute > 0 && attribute < end, INVALID_VALUE);
    *value = attribute_value(attribute, device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetExecAffinitySupport(int *supported, CUexecAffinityType type, CUdevice device) {
    ENTER(cuDeviceGetExecAffinitySupport);
    TRY(check_query(supported, device));
    REQUIRE(type == CU_EXEC_AFFINITY_TYPE_SM_COUNT, INVALID_VALUE);
    *supported = driver.mps_client;
    return CUDA_SUCCESS;
}
