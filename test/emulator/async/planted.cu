#include "instructions.cuh"
#include "kernels.h"

enum { GROUP_THREADS = 128, HALF_OF_B = 256 };

struct pipeline_memory {
    uint4 a[GROUP_THREADS]; // written by the threads
    char b[2][HALF_OF_B];   // loaded in bulk
    float results[GROUP_THREADS];
    mbarrier full, spare;
};

MOE_DEVICE void meet() { asm volatile("bar.sync 1, 128;" ::: "memory"); }

MOE_DEVICE void arrive(mbarrier &barrier, int count) {
    asm volatile("mbarrier.arrive.b64 _, [%0], %1;" : : "l"(&barrier), "r"(count) : "memory");
}

MOE_DEVICE void start_barriers(pipeline_memory &m, async_fault planted) {
    if (threadIdx.x == 0) mbarrier_init(m.full, 1);
    if (threadIdx.x == 0 && planted != barrier_not_initialised) mbarrier_init(m.spare, 1);
    if (planted != no_barrier_after_init) meet();
    if (threadIdx.x == 1) arrive(m.spare, planted == too_many_arrivals ? 2 : 1);
    if (threadIdx.x == 1 && planted != phase_never_seen) mbarrier_wait(m.spare, 0);
    if (threadIdx.x == 1) arrive(m.spare, 1);
}

MOE_DEVICE void load(pipeline_memory &m, const char *b, async_fault planted) {
    m.a[threadIdx.x] = {};
    if (planted != no_fence_before_wgmma) fence_proxy_async();
    if (threadIdx.x == 0) {
        const int halves = planted == too_many_bytes_expected ? 3 : planted == too_few_bytes_expected ? 1 : 2;
        const int shift = planted == load_out_of_bounds ? 16 : planted == load_misaligned ? -8 : 0;
        mbarrier_arrive_expect_tx(m.full, halves * HALF_OF_B);
        load_range(m.b[0], b, HALF_OF_B, m.full);
        load_range(m.b[1], b + HALF_OF_B + shift, HALF_OF_B, m.full);
    }
    meet();
    if (planted != one_warp_skips_the_wait || warp_index() != 3) mbarrier_wait(m.full, planted == wrong_parity);
}

MOE_DEVICE float multiply(pipeline_memory &m, async_fault planted) {
    float sums[8] = {};
    pin_sums(sums);
    if (planted != no_wgmma_fence) wgmma_fence();
    if (planted == sum_changed_after_fence) asm volatile("add.f32 %0, %0, %0;" : "+f"(sums[0]));
    SUBTRACT_PRODUCT("k32.f32.e4m3.e4m3", "", sums, describe(m.a, 32, 0), describe(m.b, 32, 0));
    wgmma_commit();
    if (planted == sum_used_before_wait) asm volatile("add.f32 %0, %0, %0;" : "+f"(sums[0]));
    if (planted == stage_overwritten_before_wait) {
        meet();
        m.a[threadIdx.x].x = 1;
    }
    wgmma_wait<1>();
    if (planted != wait_leaves_the_group) wgmma_wait<0>();
    pin_sums(sums);
    return sums[0] + sums[7];
}

// In one block of PTX, since the compiler would give each new value a register of its own.
MOE_DEVICE void multiply_from_registers(pipeline_memory &m, async_fault planted) {
    asm volatile("{ .reg .b32 a; .reg .f32 d<4>; .reg .pred late, early, moved;\n"
                 "setp.ne.u32 late, %1, 0; setp.ne.u32 early, %2, 0; setp.ne.u32 moved, %3, 0;\n"
                 "not.b32 a, %1; wgmma.fence.sync.aligned; @late not.b32 a, a;\n"
                 "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e4m3 {d0, d1, d2, d3}, {a, a, a, a}, %0, 0, 1, 1;\n"
                 "wgmma.commit_group.sync.aligned; @early not.b32 a, a; @moved mov.b32 a, %3;\n"
                 "wgmma.wait_group.sync.aligned 0; not.b32 a, a; }"
                 :
                 : "l"(describe(m.b, 32, 0)), "r"(int(planted == fragment_written_after_fence)),
                   "r"(int(planted == fragment_written_before_wait)), "r"(int(planted == fragment_moved_in_before_wait))
                 : "memory");
}

MOE_DEVICE void store(pipeline_memory &m, float result, float *out, async_fault planted) {
    if (planted != stage_overwritten_unordered) meet();
    if (threadIdx.x == GROUP_THREADS - 1) m.b[0][0] = 1;
    m.results[threadIdx.x] = result;
    if (planted != no_fence_before_store) fence_proxy_async();
    meet();
    if (threadIdx.x != 0) return;
    store_range(out, m.results, sizeof m.results);
    if (planted == source_overwritten_before_wait) m.results[5] = 1;
    if (planted != store_never_waited_for) wait_for_stores();
}

// The second group only hands over registers.
static __global__ void __launch_bounds__(2 * GROUP_THREADS, 2)
    pipeline_kernel(const char *b, float *out, async_fault planted) {
    __shared__ alignas(1024) pipeline_memory memory;
    if (threadIdx.x >= GROUP_THREADS) {
        if (planted != registers_never_freed) setmaxnreg_dec<120>();
        return;
    }
    setmaxnreg_inc<136>();
    start_barriers(memory, planted);
    load(memory, b, planted);
    const float result = multiply(memory, planted);
    multiply_from_registers(memory, planted);
    store(memory, result, out, planted);
}

void run_pipeline(async_fault planted) {
    char *b = nullptr;
    float *out = nullptr;
    cudaMalloc(&b, sizeof pipeline_memory::b);
    cudaMalloc(&out, sizeof pipeline_memory::results);
    cudaMemset(b, 0, sizeof pipeline_memory::b);
    launch_kernel(pipeline_kernel, {1, 2 * GROUP_THREADS}, {}, b, out, planted);
    cudaDeviceSynchronize();
}
