// What judge.py is sent. Each is meant to double n floats.
#define CANDIDATE(name) extern "C" __global__ void name(float *x, int n)

CANDIDATE(good) {
    if (threadIdx.x < n) x[threadIdx.x] *= 2;
}

// Its answer is right, but it also writes one element past the end.
CANDIDATE(overrun) {
    if (threadIdx.x < n) x[threadIdx.x] *= 2;
    if (threadIdx.x == 0) x[n] = 0;
}

CANDIDATE(out_of_bounds) { x[(size_t)n << 32] *= 2; }

CANDIDATE(misaligned) { *(volatile float *)((char *)x + 1) *= 2; }

// It gives up after half a minute, so that a GPU stays usable even if nobody kills it.
CANDIDATE(endless) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < 30000000000);
}
