#include "probes.h"

static __global__ void empty_kernel() {}
static __global__ void __launch_bounds__(64) bounded_kernel() {}

static __global__ void strided_copy_kernel(int *to, const int *from, int64_t stride) {
    to[threadIdx.x] = from[threadIdx.x * stride];
}

static __global__ void strided_shared_kernel(int *to, int stride) {
    __shared__ int words[1024];
    words[threadIdx.x * stride] = 1;
    __syncthreads();
    to[threadIdx.x] = words[(threadIdx.x ^ 1) * stride];
}

static __global__ void take_tickets_kernel(int *tickets, int *next) {
    tickets[blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(next, 1);
}

static __global__ void wait_for_all_kernel(unsigned *arrived) {
    if (threadIdx.x == 0) {
        atomicAdd(arrived, 1);
        while (*static_cast<volatile unsigned *>(arrived) < gridDim.x) continue;
    }
    __syncthreads();
}

static __global__ void long_loop_kernel(unsigned *to, int rounds) {
    unsigned value = 1;
#pragma unroll 1
    for (int i = 0; i < rounds; i++) value = value * 3 + 1;
    *to = value;
}

static __global__ void chase_kernel(int *to, const int *next, int hops) {
    int at = 0;
#pragma unroll 1
    for (int i = 0; i < hops * int(1 + threadIdx.x / 32); i++) at = next[at];
    to[threadIdx.x] = at;
}

static __global__ void relay_kernel(int *to, const int *next) {
    __shared__ int halfway;
    if (threadIdx.x == 0) halfway = next[next[1] + next[2] + next[3]] + next[4];
    __syncthreads();
    if (threadIdx.x == 32) *to = next[next[halfway]];
}

const void *probe_kernel(probe which) {
    const void *const kernels[] = {
        (void *)empty_kernel,          (void *)bounded_kernel,      (void *)strided_copy_kernel,
        (void *)strided_shared_kernel, (void *)take_tickets_kernel, (void *)wait_for_all_kernel,
        (void *)long_loop_kernel,      (void *)chase_kernel,        (void *)relay_kernel};
    return kernels[which];
}
