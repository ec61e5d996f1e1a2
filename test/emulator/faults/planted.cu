// The tests expect each report to name a line that is marked as planted.
#include "planted.h"

#include <cooperative_groups.h>
#include <cstring>
#include <cuda_pipeline_primitives.h>

#define KERNEL(name) static __global__ void name##_kernel(int *words, const int *freed, int planted)
#define SHARED_WORDS __shared__ __align__(16) int shared[PLANTED_WORDS]

static __device__ int thread() { return int(threadIdx.x); }
static __device__ void write_all(int *words) {
    words[thread()] = thread();
    __syncthreads();
}

KERNEL(global_overrun) {
    words[thread() + planted] = 1; // planted
}

KERNEL(global_underrun) {
    write_all(words);
    if (thread() == 0) words[1] = words[-planted]; // planted
}

KERNEL(global_misaligned) {
    write_all(words);
    if (thread() == 0) words[9] = __popcll(*reinterpret_cast<uint64_t *>(words + planted)); // planted
}

KERNEL(global_unwritten) {
    if (thread() != 5 || !planted) words[thread()] = 1;
    __syncthreads();
    words[thread()] += 1; // planted
}

KERNEL(global_half_written) {
    for (int i = 0; i < 2 - planted; i++) reinterpret_cast<short *>(words + thread())[i] = 1;
    __syncthreads();
    words[thread()] += 1; // planted
}

// Its padding is copied, though never written.
struct padded {
    int word;
    char byte;
};

KERNEL(struct_unwritten) {
    padded *items = reinterpret_cast<padded *>(words);
    if (thread() < 8) items[thread()].byte = 1;
    if (thread() < 8 && (thread() != 3 || !planted)) items[thread()].word = 1;
    __syncthreads();
    if (thread() < 8) items[8 + thread()] = items[thread()]; // planted
}

KERNEL(use_after_free) {
    if (planted) words[thread()] = *freed; // planted
}

static __constant__ int table[4] = {1, 2, 3, 4};

KERNEL(constant_overrun) {
    words[thread()] = table[3 + planted]; // planted
}

KERNEL(local_overrun) {
    int own[8] = {};
    own[7 + planted] = 1; // planted
    words[thread()] = own[thread() % 8];
}

KERNEL(shared_overrun) {
    SHARED_WORDS;
    __shared__ int neighbour[PLANTED_WORDS];
    shared[thread() + planted] = neighbour[thread()] = 1; // planted
    __syncthreads();
    words[thread()] = shared[thread() ^ 1] + neighbour[thread() ^ 1];
}

KERNEL(dynamic_overrun) {
    extern __shared__ int dynamic[];
    dynamic[thread() + planted] = 1; // planted
}

KERNEL(shared_misaligned) {
    SHARED_WORDS;
    if (thread() == 0) *reinterpret_cast<uint64_t *>(shared + planted) = 1; // planted
    __syncthreads();
    words[thread()] = shared[1];
}

KERNEL(shared_unwritten) {
    SHARED_WORDS;
    if (thread() != 22 || !planted) shared[thread()] = thread();
    __syncthreads();
    words[thread()] = shared[thread() ^ 1]; // planted
}

// nvcc loads all four words, whatever the count.
KERNEL(chosen_unwritten) {
    SHARED_WORDS;
    if (thread() < 2) shared[thread()] = thread();
    __syncthreads();
    int sum = 0;
    for (int i = 0; i < 4; i++) sum += i < 2 + planted ? shared[i] : 0; // planted
    words[thread()] = sum;
}

KERNEL(read_after_write) {
    SHARED_WORDS;
    shared[thread()] = thread();
    if (!planted) __syncthreads();
    if (thread() >= 32) words[thread()] = shared[thread() - 32]; // planted
}

KERNEL(read_before_write) {
    SHARED_WORDS;
    shared[thread()] = thread(); // planted
    if (!planted) __syncthreads();
    if (thread() < 32) words[thread()] = shared[thread() + 32];
}

KERNEL(write_after_read) {
    SHARED_WORDS;
    write_all(shared);
    if (thread() >= 32) words[thread()] = shared[thread() - 32];
    if (!planted) __syncthreads();
    if (thread() < 32) shared[thread()] = 0; // planted
}

// Many threads may write one value.
KERNEL(write_after_write) {
    SHARED_WORDS;
    shared[0] = planted * thread(); // planted
    __syncthreads();
    words[thread()] = shared[0];
}

// Whoever wrote that value too may read it at once.
KERNEL(read_after_equal_writes) {
    SHARED_WORDS;
    if (thread() < 32 || !planted) shared[0] = 7;
    words[thread()] = shared[planted / 2]; // planted
}

KERNEL(lanes_out_of_step) {
    volatile SHARED_WORDS;
    shared[thread()] = thread();
    if (!planted) __syncwarp();
    words[thread()] = shared[thread() ^ 1]; // planted
}

KERNEL(half_warp_barrier) {
    SHARED_WORDS;
    shared[thread()] = thread();
    __syncwarp(thread() & 16 ? 0xFFFF0000 : 0xFFFF);
    words[thread()] = shared[thread() ^ (planted ? 16 : 8)]; // planted
}

KERNEL(flag_without_fence) {
    SHARED_WORDS;
    write_all(shared);
    if (thread() == 0) {
        shared[1] = 7;
        if (!planted) __threadfence_block();
        atomicExch(shared, 1);
    }
    if (thread() != 32) return;
    while (!atomicAdd(shared, 0)) continue;
    __threadfence_block();
    *words = shared[1]; // planted
}

KERNEL(missing_grid_barrier) {
    if (blockIdx.x == 0 && thread() < 32) words[thread()] = 1;
    if (!planted) cooperative_groups::this_grid().sync();
    if (blockIdx.x == 1 && thread() < 32) words[32 + thread()] = words[thread()]; // planted
}

// The barrier that there is does not cover what comes after it.
KERNEL(blocks_overwrite_input) {
    cooperative_groups::this_grid().sync();
    if (blockIdx.x == 1 && thread() == 0) words[1] = words[0];
    if (!planted) cooperative_groups::this_grid().sync();
    if (blockIdx.x == 0 && thread() == 0) words[0] = 1; // planted
}

// Blocks may share a word, and may write one value.
KERNEL(blocks_write_one_byte) {
    if (thread() == 0) words[1] = 7;
    if (thread() == 0) reinterpret_cast<char *>(words)[planted ? 0 : blockIdx.x] = char(1 + blockIdx.x); // planted
}

KERNEL(last_block_without_fence) {
    if (thread() == 33) words[1 + blockIdx.x] = 1;
    __syncthreads();
    if (thread() != 0) return;
    if (!planted) __threadfence();
    if (atomicAdd(words, 1) == 0) return;
    __threadfence();
    words[3] = words[1] + words[2]; // planted
}

// The last block to count itself out may clear a counter, with no fence.
KERNEL(counter_cleared_early) {
    if (thread() != 0) return;
    words[2 + blockIdx.x] = atomicAdd(words, 1); // planted
    if (atomicInc(reinterpret_cast<unsigned *>(words + 1), 1) == !planted) *words = 0;
}

KERNEL(barrier_sizes_differ) {
    asm volatile("bar.sync 1, %0;" : : "r"(64 + planted * (thread() & 32))); // planted
}

KERNEL(outside_member_mask) {
    if (thread() < 16 + planted) words[thread()] = __shfl_sync(0xFFFF, thread(), 0); // planted
}

KERNEL(different_barriers) {
    asm volatile("bar.sync %0, 64;" : : "r"(planted * (thread() / 32))); // planted
}

KERNEL(divergent_barrier) {
    if (thread() < 16 || !planted) __syncthreads(); // planted
    write_all(words);
}

KERNEL(missing_lanes) {
    if (thread() < 16) __syncwarp(planted ? ~0U : 0xFFFF); // planted
    write_all(words);
}

KERNEL(flag_never_set) {
    write_all(words);
    if (thread() == 40 && !planted) atomicExch(words, 1);
    while (thread() == 0 && !*static_cast<volatile int *>(words)) continue; // planted
}

static __device__ void start_copy(int *shared, int *words) {
    write_all(words);
    __pipeline_memcpy_async(shared + thread(), words + thread(), sizeof(int));
    __pipeline_commit();
}

KERNEL(copy_not_waited_for) {
    SHARED_WORDS;
    start_copy(shared, words);
    __pipeline_wait_prior(planted);
    words[thread()] = shared[thread()]; // planted
}

KERNEL(copy_of_another_warp) {
    SHARED_WORDS;
    start_copy(shared, words);
    __pipeline_wait_prior(0);
    if (!planted) __syncthreads();
    if (thread() < 32) words[thread()] = shared[thread() + 32]; // planted
}

KERNEL(trap) {
    if (planted && thread() == 7) __trap(); // planted
}

KERNEL(before_grid_dependency) {
    if (!planted) asm volatile("griddepcontrol.wait;" ::: "memory");
    words[thread()] = 1; // planted
}

KERNEL(unknown_opcode) {
    if (planted) asm volatile("vabsdiff.u32.u32.u32 %0, %0, %0;" : "+r"(planted)); // planted
}

KERNEL(unknown_modifier) {
    if (planted) asm volatile("mad.hi.sat.s32 %0, %0, %0, %0;" : "+r"(planted)); // planted
}

static void run(void (*kernel)(int *, const int *, int), const char *report, bool planted) {
    const bool two_blocks = strstr(report, "global memory race");
    int *words = nullptr, *freed = nullptr;
    cudaMalloc(&words, PLANTED_WORDS * sizeof(int));
    cudaMalloc(&freed, sizeof(int));
    cudaFree(freed);
    if (two_blocks) cudaMemset(words, 0, PLANTED_WORDS * sizeof(int));
    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = kernel == before_grid_dependency_kernel;
    attributes[1].id = cudaLaunchAttributeCooperative;
    attributes[1].val.cooperative = two_blocks;
    const cudaLaunchConfig_t config = {1U + two_blocks, PLANTED_WORDS, PLANTED_WORDS * sizeof(int),
                                       nullptr,         attributes,    2};
    if (cudaLaunchKernelEx(&config, kernel, words, freed, planted)) abort();
}

#define DEFINE_PLANTED(name, report, thread)                                                                           \
    void run_##name(bool planted) { run(name##_kernel, report, planted); }
PLANTED_FAULTS(DEFINE_PLANTED)
