/* The driver's own cost: loops with no Python in them. Each returns a CUresult. */
#include <dlfcn.h>

#include "binding/cuda_api.h"

static gi_api api;

__attribute__((constructor)) static void bind(void) {
    gi_get_proc_address look_up = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
    for (const gi_symbol *symbol = gi_symbols(); symbol->name; symbol++)
        look_up(symbol->name, (void **)((char *)&api + symbol->offset), symbol->version, 0, NULL);
}

int launch(int times, CUfunction function, CUstream stream, void **params) {
    CUresult status = CUDA_SUCCESS;
    while (times-- && !status)
        status = api.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, stream, params, NULL);
    return status;
}

/* The step of examples/solver_step.py, where every kernel is saxpy. */
int solve(int steps, CUfunction saxpy, CUstream stream, float *coupling, float *x, float *v,
          unsigned grid, unsigned block, int n, float dt) {
    float force = 0, back = -dt;
    void *drive[] = {&n, &force, &coupling, &v};
    void *drift[] = {&n, &dt, &v, &x}, *kick[] = {&n, &back, &x, &v};
    CUresult status = CUDA_SUCCESS;
    for (int i = 0; i < 20 * steps && !status; i++) {
        force = (float)(i % 3) / 4;
        void **params = i % 20 == 0 ? drive : i % 2 ? drift : kick;
        status = api.cuLaunchKernel(saxpy, grid, 1, 1, block, 1, 1, 0, stream, params, NULL);
    }
    return status;
}

int alloc_and_free(int times) {
    CUresult status = CUDA_SUCCESS;
    for (CUdeviceptr address; times-- && !status;)
        if (!(status = api.cuMemAlloc(&address, 4096))) status = api.cuMemFree(address);
    return status;
}

int create_and_destroy_stream(int times) {
    CUresult status = CUDA_SUCCESS;
    for (CUstream stream; times-- && !status;)
        if (!(status = api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING)))
            status = api.cuStreamDestroy(stream);
    return status;
}
