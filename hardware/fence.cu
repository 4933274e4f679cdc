// The kernels of the fence's probes and of its tests on any driver. Each ends by itself.
#define KERNEL extern "C" __global__ void
typedef unsigned long long u64;

struct Progress {
    u64 start, begun, overdue;  // The grid's first clock reading, and two counts of blocks.
};

__device__ u64 now() {
    u64 nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

// One deadline for the whole grid, however many waves of blocks it takes.
__device__ u64 begin(Progress *progress, u64 milliseconds) {
    u64 mine = now(), first = atomicCAS(&progress->start, 0, mine);
    if (threadIdx.x == 0) atomicAdd(&progress->begun, 1);
    return (first ? first : mine) + milliseconds * 1000000;
}

KERNEL spin(Progress *progress, u64 milliseconds) {
    u64 deadline = begin(progress, milliseconds);
    while (now() < deadline) {}
    if (threadIdx.x == 0) atomicAdd(&progress->overdue, 1);
}

// It has no loop, so only the check at a block's start can shorten it.
KERNEL dawdle(Progress *progress, u64 milliseconds) {
    u64 deadline = begin(progress, milliseconds);
    if (now() < deadline) __nanosleep(200000);
}

// Multiplies matrices of ones, which gives 8 everywhere, unless one thread of each block traps.
KERNEL multiply(float4 *out, int culprit) {
    if (threadIdx.x == culprit) __trap();
    unsigned ones = 0x3C003C00;
    float4 d = {};
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %4}, {%4}, {%0, %1, %2, %3};"
                 : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w)
                 : "r"(ones));
    out[blockIdx.x * blockDim.x + threadIdx.x] = d;
}

KERNEL note_grid(u64 *count, u64 *ids) {
    u64 id;
    asm volatile("mov.u64 %0, %%gridid;" : "=l"(id));
    ids[atomicAdd(count, 1)] = id;
}

// The first launch traps. Each later one counts for long enough to poll its mailbox.
KERNEL trap_once(u64 *launches, volatile u64 *count, int trips) {
    if (atomicAdd(launches, 1) == 0) __trap();
    for (int trip = 0; trip < trips; trip++) *count = *count + 1;
}
