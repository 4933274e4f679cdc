// As fence.cu, for what needs compute capability 8.0.

// Even blocks trap while they copy to shared memory. Odd ones, which get that memory next, count
// their threads whose own word stayed as it was, and those whose word did not.
extern "C" __global__ void abandon_copies(const unsigned *source, unsigned *intact_and_damaged) {
    __shared__ unsigned tile[128];
    volatile unsigned *mine = &tile[threadIdx.x];
    if (blockIdx.x % 2 == 0) {
        unsigned target = __cvta_generic_to_shared(&tile[threadIdx.x]);
        size_t from = __cvta_generic_to_global(source + blockIdx.x * blockDim.x + threadIdx.x);
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(target), "l"(from));
        asm volatile("cp.async.commit_group;");
        __trap();
    }
    *mine = ~0u;
    __nanosleep(5000);
    atomicAdd(&intact_and_damaged[*mine != ~0u], 1);
}
