/* What can be asked of a CUfunction or a CUkernel, and set on one. */
#include "launch.h"

CUresult function_load(CUfunction handle) {
    Function *function = handle_peek(KIND_FUNCTION, handle);
    if (!function || function->loaded)
        return CUDA_SUCCESS;
    function->loaded = true;
    return queue_stall_load(function->module->space);
}

int function_max_threads(const Function *function) {
    const PtxKernel *code = function->code;
    uint64_t required =
        (uint64_t)code->required_block[0] * code->required_block[1] * code->required_block[2];
    uint64_t limit = required ? required : code->max_threads;
    return limit ? (int)smaller(limit, MAX_BLOCK_THREADS) : MAX_BLOCK_THREADS;
}

int function_max_dynamic_shared(const Function *function) {
    return function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
}

static CUresult get_name(const char **name, const Function *function) {
    REQUIRE(name && function, INVALID_VALUE);
    *name = function->code->name;
    return CUDA_SUCCESS;
}

static CUresult get_param(const Function *function, size_t index, size_t *offset, size_t *size) {
    REQUIRE(function && offset && index < function->code->param_count, INVALID_VALUE);
    *offset = function->code->params[index].offset;
    if (size)
        *size = function->code->params[index].size;
    return CUDA_SUCCESS;
}

int function_attribute(const Function *function, CUfunction_attribute attribute) {
    if (function->attributes_set >> attribute & 1)
        return function->attributes[attribute];
    if (function->origin)
        return function_attribute(function->origin, attribute);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return function_max_threads(function);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        return (int)function->code->shared_bytes;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
        return (int)function->code->const_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
        return (int)function->code->local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        return (int)function->code->registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
        return (int)function->code->target_sm;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return (int)device_capability();
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return DEFAULT_SHARED_BYTES -
               (int)smaller(function->code->shared_bytes, DEFAULT_SHARED_BYTES);
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return -1;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET:
        return function->code->needs_cluster;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH ... CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
        return (int)
            function->code->required_cluster[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    default:
        return 0;
    }
}

static CUresult get_attribute(int *value, CUfunction_attribute attribute,
                              const Function *function) {
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX, INVALID_VALUE);
    bool needs_loading = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ||
                         attribute == CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES ||
                         attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    REQUIRE(function->loaded || !needs_loading, FUNCTION_NOT_LOADED);
    *value = function_attribute(function, attribute);
    return CUDA_SUCCESS;
}

static CUresult check_settable(const PtxKernel *code, CUfunction_attribute attribute, int value) {
    int least = 0, most;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        most = OPT_IN_SHARED_BYTES - (int)code->shared_bytes;
        break;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        least = -1;
        most = 100;
        break;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH ... CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
        REQUIRE(!code->required_cluster[0], NOT_PERMITTED);
        most = INT32_MAX; /* the launch checks the size */
        break;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
        most = 1;
        break;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        most = CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(value >= least && value <= most, INVALID_VALUE);
    return CUDA_SUCCESS;
}

static CUresult set_attribute(Function *function, CUfunction_attribute attribute, int value) {
    REQUIRE(function, INVALID_HANDLE);
    TRY(check_settable(function->code, attribute, value));
    function->attributes[attribute] = value;
    function->attributes_set |= 1u << attribute;
    return CUDA_SUCCESS;
}

/* ---- CUfunction ---- */

static Function *function_in_current(CUfunction handle) {
    Function *function = handle_use(KIND_FUNCTION, handle);
    return function && function->module->space.id == context_current()->space.id ? function : NULL;
}

CUresult cuFuncGetName(const char **name, CUfunction handle) {
    ENTER(cuFuncGetName);
    return get_name(name, handle_use(KIND_FUNCTION, handle));
}

CUresult cuFuncGetParamInfo(CUfunction handle, size_t index, size_t *offset, size_t *size) {
    ENTER(cuFuncGetParamInfo);
    return get_param(handle_use(KIND_FUNCTION, handle), index, offset, size);
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction handle) {
    ENTER(cuFuncGetAttribute);
    return get_attribute(value, attribute, function_in_current(handle));
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
    ENTER(cuFuncSetAttribute);
    return set_attribute(function_in_current(handle), attribute, value);
}

CUresult cuFuncIsLoaded(CUfunctionLoadingState *state, CUfunction handle) {
    ENTER(cuFuncIsLoaded);
    const Function *function = handle_use(KIND_FUNCTION, handle);
    REQUIRE(function, INVALID_HANDLE);
    REQUIRE(state, INVALID_VALUE);
    *state =
        function->loaded ? CU_FUNCTION_LOADING_STATE_LOADED : CU_FUNCTION_LOADING_STATE_UNLOADED;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction handle) {
    ENTER(cuFuncLoad);
    REQUIRE(handle_use(KIND_FUNCTION, handle), INVALID_HANDLE);
    return function_load(handle);
}

/* ---- CUkernel ---- */

CUresult cuKernelGetName(const char **name, CUkernel handle) {
    ENTER(cuKernelGetName);
    return get_name(name, handle_use(KIND_KERNEL, handle));
}

CUresult cuKernelGetParamInfo(CUkernel handle, size_t index, size_t *offset, size_t *size) {
    ENTER(cuKernelGetParamInfo);
    return get_param(handle_use(KIND_KERNEL, handle), index, offset, size);
}

CUresult cuKernelGetAttribute(int *value, CUfunction_attribute attribute, CUkernel handle,
                              CUdevice device) {
    ENTER(cuKernelGetAttribute);
    TRY(device_check(device));
    return get_attribute(value, attribute, handle_use(KIND_KERNEL, handle));
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel handle,
                              CUdevice device) {
    ENTER(cuKernelSetAttribute);
    TRY(device_check(device));
    return set_attribute(handle_use(KIND_KERNEL, handle), attribute, value);
}
