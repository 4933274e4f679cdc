// What the clients of asyncio_service.py run. `make kernels` compiles them to service.ptx.

extern "C" __global__ void predict(const float *model, const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = model[i] * x[i];
}

extern "C" __global__ void overwrite_model(float *model, const float *x, float *y, int n) {
    model[0] = x[0];
}

extern "C" __global__ void never_converge(const float *model, const float *x, volatile float *y,
                                          int n) {
    do y[0] = model[0] * x[0];
    while (y[0] != 0);
}
