/* Checking a launch, and copying its parameters. */
#include <stdarg.h>

#include "launch.h"

enum { DEPENDENT_GRAPH_VERSION = 12030 }; /* the first whose graphs have programmatic edges */

/* A CUkernel runs in its stream's context; a CUfunction only in its own. */
static CUresult find_target(CUfunction handle, CUstream stream_handle, Function **function,
                            Stream **stream) {
    const Function *kernel = handle_peek(KIND_KERNEL, handle);
    if (kernel) {
        TRY(stream_get(stream_handle, stream));
        return kernel_instance(kernel, (*stream)->space, function);
    }
    TRY(stream_get_in_current(stream_handle, stream));
    *function = handle_use(KIND_FUNCTION, handle);
    REQUIRE(*function && (*function)->module->space.id == (*stream)->space.id, INVALID_HANDLE);
    return CUDA_SUCCESS;
}

CUresult launch_target(CUfunction handle, CUstream stream_handle, uint64_t *loads,
                       Function **function, Stream **stream) {
    TRY(find_target(handle, stream_handle, function, stream));
    if ((*function)->loaded)
        return CUDA_SUCCESS;
    if (loads)
        ++*loads;
    TRY(function_load((*function)->handle));
    return find_target(handle, stream_handle, function, stream); /* that may have slept */
}

/* Leaves the reason for cuGetErrorString. */
__attribute__((format(printf, 1, 2))) static CUresult refuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(this_thread.refusal, sizeof this_thread.refusal, format, arguments);
    va_end(arguments);
    if (settings.verbose)
        fprintf(stderr, "gpuiso emulator: %s\n", this_thread.refusal);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult read_attribute(const CUlaunchAttribute *attribute, LaunchMode *mode) {
    uint32_t first; /* the rest of the value may be uninitialised */
    memcpy(&first, attribute->value, sizeof first);
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_IGNORE:
    case CU_LAUNCH_ATTRIBUTE_PRIORITY:
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        mode->cooperative = first != 0;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        memcpy(mode->cluster, attribute->value, sizeof mode->cluster);
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        REQUIRE(first <= CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING, INVALID_VALUE);
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        mode->dependent = first != 0;
        return CUDA_SUCCESS;
    default:
        return refuse("the emulator does not support launch attribute %d", (int)attribute->id);
    }
}

CUresult launch_mode(const CUlaunchConfig *config, const Stream *stream, LaunchMode *mode) {
    REQUIRE(config->attrs || config->numAttrs == 0, INVALID_VALUE);
    *mode = (LaunchMode){.sm_count = stream->sm_count, .sms = stream->sms};
    for (unsigned i = 0; i < config->numAttrs; i++)
        TRY(read_attribute(&config->attrs[i], mode));
    return CUDA_SUCCESS;
}

CUresult launch_check_block(const CUlaunchConfig *config, unsigned *threads) {
    static const uint32_t most[] = {MAX_BLOCK_THREADS, MAX_BLOCK_THREADS, MAX_BLOCK_Z};
    const uint32_t block[] = {config->blockDimX, config->blockDimY, config->blockDimZ};
    for (int axis = 0; axis < 3; axis++)
        REQUIRE(block[axis] > 0 && block[axis] <= most[axis], INVALID_VALUE);
    *threads = block[0] * block[1] * block[2];
    return CUDA_SUCCESS;
}

/* Fills in the op's grid, block and cluster. */
static CUresult set_shape(Op *op, const Function *function, const CUlaunchConfig *config) {
    static const uint32_t max_grid[] = {MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ};
    const uint32_t grid[] = {config->gridDimX, config->gridDimY, config->gridDimZ};
    const uint32_t block[] = {config->blockDimX, config->blockDimY, config->blockDimZ};
    const PtxKernel *code = function->code;
    unsigned threads, cluster_size;
    TRY(launch_check_block(config, &threads));
    REQUIRE((int)threads <= function_max_threads(function), INVALID_VALUE);
    REQUIRE(config->sharedMemBytes <= (unsigned)function_max_dynamic_shared(function),
            INVALID_VALUE);
    op->kernel.shared_bytes = config->sharedMemBytes;
    uint64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++) {
        uint64_t unit = code->grid_counts_clusters ? code->required_cluster[axis] : 1;
        uint32_t required = code->required_block[axis];
        REQUIRE(grid[axis] > 0 && grid[axis] * unit <= max_grid[axis], INVALID_VALUE);
        REQUIRE(required == 0 || block[axis] == required, INVALID_VALUE);
        blocks *= op->kernel.grid[axis] = (uint32_t)(grid[axis] * unit);
        op->kernel.block[axis] = block[axis];
    }

    const LaunchMode *mode = &op->kernel.mode;
    TRY(cluster_choose(function, mode->cluster, op->kernel.cluster, &cluster_size));
    if (!cluster_size && !mode->cooperative)
        return CUDA_SUCCESS;
    unsigned per_sm = blocks_per_sm(function, threads, config->sharedMemBytes);
    unsigned resident = per_sm * mode->sm_count;
    if (cluster_size) {
        for (int axis = 0; axis < 3; axis++)
            REQUIRE(op->kernel.grid[axis] % op->kernel.cluster[axis] == 0, INVALID_CLUSTER_SIZE);
        resident = cluster_size * clusters_resident(cluster_size, per_sm, mode->sm_count);
        REQUIRE(resident > 0, INVALID_CLUSTER_SIZE);
    }
    REQUIRE(!mode->cooperative || blocks <= resident, COOPERATIVE_LAUNCH_TOO_LARGE);
    return CUDA_SUCCESS;
}

static CUresult pack_from_buffer(const PtxKernel *code, void **extra, unsigned char *packed) {
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (code->param_bytes == 0)
        return CUDA_SUCCESS;
    REQUIRE(buffer && size && *size >= code->param_bytes, INVALID_VALUE);
    memcpy(packed, buffer, code->param_bytes);
    return CUDA_SUCCESS;
}

static CUresult pack(const PtxKernel *code, void **params, void **extra, unsigned char *packed) {
    REQUIRE(!(params && extra), INVALID_VALUE);
    if (extra)
        return pack_from_buffer(code, extra, packed);
    for (uint32_t i = 0; i < code->param_count; i++) {
        REQUIRE(params && params[i], INVALID_VALUE);
        memcpy(packed + code->params[i].offset, params[i], code->params[i].size);
    }
    return CUDA_SUCCESS;
}

static CUresult fill_in(Op *op, const Function *function, const CUlaunchConfig *config,
                        void **params, void **extra) {
    const PtxKernel *code = function->code;
    TRY(set_shape(op, function, config));
    if (code->refusal)
        return refuse("the emulator cannot run kernel '%s': %s", code->name, code->refusal);
    return pack(code, params, extra, op->payload);
}

CUresult kernel_op_new(Function *function, const CUlaunchConfig *config, LaunchMode mode,
                       void **params, void **extra, Op **made) {
    Op *op = op_new(OP_KERNEL, function->code->param_bytes);
    op->kernel.module = function->module;
    op->kernel.module->refs++;
    op->kernel.code = function->code;
    op->kernel.mode = mode;
    CUresult result = fill_in(op, function, config, params, extra);
    if (result == CUDA_SUCCESS)
        *made = op;
    else
        op_release(op);
    return result;
}

/* Nothing promises that the attribute is ignored where the feature is missing. */
static CUresult check_dependent(const Stream *stream) {
    if (device_capability() < CLUSTER_CAPABILITY)
        return refuse("a dependent launch needs compute capability 9.0");
    if (stream->capture && settings.driver_version < DEPENDENT_GRAPH_VERSION)
        return capture_check_stream(stream);
    return CUDA_SUCCESS;
}

__attribute__((noinline)) static CUresult launch(Entry entry, const CUlaunchConfig *config,
                                                 CUfunction handle, void **params, void **extra) {
    LOCKED(enter(entry));
    TRY(entered);
    REQUIRE(config, INVALID_VALUE);
    Function *function;
    Stream *stream;
    TRY(launch_target(handle, config->hStream, &driver.lazy_loads, &function, &stream));
    LaunchMode mode;
    TRY(launch_mode(config, stream, &mode));
    mode.cooperative |= entry == ENTRY_cuLaunchCooperativeKernel;
    if (mode.dependent)
        TRY(check_dependent(stream));
    Op *op;
    TRY(kernel_op_new(function, config, mode, params, extra, &op));
    if (!stream->capture)
        output_flush_printf(stream->space);
    return stream_submit(stream, op);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **params, void **extra) {
    if (only_counting()) {
        count_call(TALLY_LAUNCH);
        return CUDA_SUCCESS;
    }
    CUlaunchConfig config = {
        grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0,
    };
    return launch(ENTRY_cuLaunchKernel, &config, function, params, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                          void **extra) {
    if (only_counting()) {
        count_call(TALLY_LAUNCH_EX);
        return CUDA_SUCCESS;
    }
    return launch(ENTRY_cuLaunchKernelEx, config, function, params, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned grid_x, unsigned grid_y,
                                   unsigned grid_z, unsigned block_x, unsigned block_y,
                                   unsigned block_z, unsigned shared_bytes, CUstream stream,
                                   void **params) {
    if (only_counting()) {
        count_call(TALLY_LAUNCH_COOPERATIVE);
        return CUDA_SUCCESS;
    }
    CUlaunchConfig config = {
        grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0,
    };
    return launch(ENTRY_cuLaunchCooperativeKernel, &config, function, params, NULL);
}
