// Each kernel has one bug, on the line that ends with its name. Most take (int *p, int i).
#include <cassert>
#include <cstdio>
#include <mma.h>
#define K extern "C" __global__ void

K store(int *p, int i) { p[i] = 666; }  // store
K far_store(int *p, int i) { p[(long long)i << 32] = 666; }  // far_store
K unsigned_store(int *p, unsigned i) { p[i] = 666; }  // unsigned_store
K load(int *p, int i) { p[0] = p[i] + 1; }  // load
K atomic(int *p, int i) { atomicAdd(p + i, 666); }  // atomic
K vector(int4 *p, int i) { p[i] = make_int4(666, 666, 666, 666); }  // vector
K triple(int3 *p, int i) { p[i].z = 666; }  // triple
K misaligned(char *p, int i) { *(volatile int *)(p + i) = 666; }  // misaligned

K walk(int *p, int i) {
#pragma unroll 1
    for (int *end = p + i; p != end; p++)
        *p = 0;  // walk
}

K second(const int *in, int *out, int i) {
    int value = in[0];
    out[i] = value;  // second
}

K either(int *a, int *b, int which, int i) {
    int *volatile chosen = which ? b : a;
    chosen[i] = 666;  // either
}

__device__ __noinline__ int &at(int *p, int i) { return p[i]; }
K by_reference(int *p, int i) {
    at(p, i) = 666;  // by_reference
}

__device__ __noinline__ void put(int *p, int i) {
    p[i] = 666;  // in_function
}
K in_function(int *p, int i) { put(p + 1, i - 1); }

struct Pair { int i; int *first, *second; };
K field(Pair pair) { pair.second[pair.i] = pair.first[0]; }  // field

struct Many { int *each[4]; };
K indexed_field(const __grid_constant__ Many many, int which, int i) {
    many.each[which][i] = 666;  // indexed_field
}

K shared(int *p, int i) {
    __shared__ volatile int before[64], s[64], after[64];
    before[63] = after[0] = s[0] = s[63] = 0;
    s[i] = 666;  // shared
    p[0] = before[63] + after[0] + s[0] + (i == 63 ? 0 : s[63]);
}

K dynamic(int *p, int i) {
    extern __shared__ volatile int d[];
    d[i] = 666;  // dynamic
}

K local(int *p, int i) {
    volatile int v[64];
    v[i] = 666;  // local
}

__constant__ int table[64];
K constant(int *p, int i) { p[0] = table[i]; }  // constant

__device__ int counts[64];
K variable(int *p, int i) { counts[i] = 666; }  // variable

struct Big { int v[64]; };
K parameter(int *p, int i, const __grid_constant__ Big big) { p[0] = big.v[i]; }  // parameter

K generic(int *p, int i) {
    __shared__ int s[64];
    int *volatile q = p[0] ? p : s;
    q[i] = 666;  // generic
}

K chase(int **p, int i) { p[0][i] = 666; }  // chase

K traps(int *p, int i) {
    if (i == 64 && threadIdx.x == 0) __trap();  // traps
    __syncthreads();
}

K asserts(int *p, int i) {
    assert(i < 64);  // asserts
}

K prints(const char *p, int i) {
    printf("%s", p + 4 * i);  // prints
}

K not_in_mask(int *p, int i) {
    p[0] = __shfl_sync(i == 64 ? 2 : 1, 0, 0);  // not_in_mask
}

__device__ __noinline__ int one() { return 1; }
__device__ __noinline__ int two() { return 2; }
__device__ int (*functions[])() = {one, two};
K bad_call(int *p, int i) {
    p[0] = ((int (*)())((size_t)functions[p[1]] + 16 * 100 * (i == 64)))();  // bad_call
}

K fragment(float *p, int stride) {
    nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> tile;
    nvcuda::wmma::fill_fragment(tile, 666);
    nvcuda::wmma::store_matrix_sync(p, tile, stride, nvcuda::wmma::mem_row_major);  // fragment
}

K copy(int *p, int i, int bytes) {
    __shared__ __align__(16) int s[4];
    unsigned to = __cvta_generic_to_shared(s);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(p + i), "r"(bytes));  // copy
    asm volatile("cp.async.wait_all;");
}

K matrix(int *p, int i) {
    extern __shared__ __align__(16) int rows[];
    unsigned from = __cvta_generic_to_shared(rows + (threadIdx.x < 8 ? i : 1 << 20)), got;
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(got) : "r"(from));  // matrix
}

// One thread faults before it can end the others' wait.
K awaited(volatile int *p, int i) {
    if (threadIdx.x == 0) p[i] = 1;  // awaited
    else while (!p[0]) {}
}

K locked(volatile int *p, int i, int *lock) {
    while (atomicCAS(lock, 0, 1)) {}
    for (int j = 0; j < p[0] + 2; j++) p[i] = 0;  // locked
    atomicExch(lock, 0);
}

K between_matrices(int *p, int i) {
    __shared__ int s[256];
    unsigned first, second;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(first) : "r"(i));
    volatile int *own = s + threadIdx.x + i;
    own[0] = own[32] = own[64] = own[96] = first;  // between_matrices
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(second) : "r"(first));
    p[0] = second;
}

// This one is correct.
K lesser(int *a, int *b) { (a < b ? a : b)[1] = 1; (a < b ? b : a)[0] = 2; }
