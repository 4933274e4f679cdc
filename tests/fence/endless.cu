// These end only once the host sets *p, or cancels them.
#define K extern "C" __global__ void

K spin(volatile int *p) { while (!*p) {} }

K at_barriers(volatile int *p) {
    for (int x = 0; !__syncthreads_or(*p);) p[1] = x += __shfl_xor_sync(~0u, x, 1);
}

K one_spins(volatile int *p) {
    if (threadIdx.x == 37) while (!*p) {}
    __syncthreads();
}

K asleep(volatile int *p) { while (!*p) __nanosleep(100); }

__device__ __noinline__ void wait_for(volatile int *p) { while (!*p) {} }
K in_function(volatile int *p) { wait_for(p); }

// It counts towards its bound, but in steps of nothing.
K no_step(volatile int *p) { for (int i = threadIdx.x; i < 100 && !*p; i += p[2]) {} }

// The second time round, s starts where it ended, and doubles its way to zero.
K no_reset(volatile int *p) {
    int s = 1;
#pragma unroll 1
    while (!*p) {
#pragma unroll 1
        do p[1] = s <<= 1;
        while (s < 32);
    }
}

K count(int *p) { atomicAdd(p, 1); }
