// The kernels of `gpuiso demo` and `gpuiso bench`.
extern "C" __global__ void vec_add(const float *a, const float *b, float *sum, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) sum[i] = a[i] + b[i];
}

// Its bug is there for the fence to catch.
extern "C" __global__ void off_by_one(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] = -1;
}
