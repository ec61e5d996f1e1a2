/* Launches and calls that hardware refuses, schedules, and memory. */
#include "outcome.h"
#include "probes.h"
#include "support/capture.h"
#include "support/expect.h"
#include "support/memory.h"

#include <stdlib.h>

/* `planted` is false in the child that must succeed, and true in the one that must be stopped. */
#define TEST_STOPS(name, report)                                                                                       \
    static void name(bool planted);                                                                                    \
    Test(stops, name) { expect_only_planted_fails(name, report); }                                                     \
    static void name(bool planted)

static void launch_empty(dim3 grid, dim3 block, size_t shared_bytes) {
    if (cudaLaunchKernel(probe_kernel(EMPTY), grid, block, NULL, shared_bytes, NULL)) abort();
}

static const dim3 one = {1, 1, 1};

TEST_STOPS(empty_grid, "gridDim.x is 0") { launch_empty((dim3){!planted, 1, 1}, one, 0); }
TEST_STOPS(tall_grid, "gridDim.y is 65536") { launch_empty((dim3){1, 65535 + planted, 1}, one, 0); }
TEST_STOPS(deep_block, "blockDim.z is 65") { launch_empty(one, (dim3){1, 1, 64 + planted}, 0); }
TEST_STOPS(large_block, "1056 threads") { launch_empty(one, (dim3){32, 32 + planted, 1}, 0); }
TEST_STOPS(launch_bounds, "limit of 64\n  in kernel bounded_kernel") { LAUNCH_PROBE(BOUNDED, 1, 64 + planted, NULL); }
TEST_STOPS(shared_without_asking, "limit of 49152") { launch_empty(one, one, 49152 + planted); }

TEST_STOPS(shared_past_the_chip, "over the 232448 that sm_90") {
    cudaFuncSetAttribute(probe_kernel(EMPTY), cudaFuncAttributeMaxDynamicSharedMemorySize, 232448);
    launch_empty(one, one, 232448 + planted);
}

TEST_STOPS(allocation_in_capture, "cudaMalloc during graph capture") {
    const moe_launch launch = begin_capture(0);
    if (!planted) end_capture(launch);
    device_unwritten(1);
}

TEST_STOPS(synchronisation_in_capture, "cudaStreamSynchronize during graph capture") {
    const moe_launch launch = begin_capture(0);
    if (!planted) end_capture(launch);
    cudaStreamSynchronize(launch.stream);
}

TEST_STOPS(default_stream_in_capture, "default stream during graph capture") {
    void *byte = device_unwritten(1);
    const moe_launch launch = begin_capture(0);
    cudaMemsetAsync(byte, 0, 1, planted ? NULL : launch.stream);
}

TEST_STOPS(long_fill, "9 bytes at byte 0 of an allocation of 8") { cudaMemset(device_unwritten(8), 0, 8 + planted); }

TEST_STOPS(bad_setting, "MOE_EMULATE_SMS is 'many'") {
    setenv("MOE_EMULATE_SMS", planted ? "many" : "3", 1);
    launch_empty(one, one, 0);
}

TEST_STOPS(more_waiting_blocks_than_fit, "1 more blocks cannot start") {
    setenv("MOE_EMULATE_SMS", "3", 1);
    int *arrived = device_filled(sizeof(int), 0);
    LAUNCH_PROBE(WAIT_FOR_ALL, 6 + planted, 1024, &arrived);
}

/* In a graph. */
static void launch_together(unsigned blocks) {
    unsigned *arrived = device_filled(sizeof *arrived, 0);
    cudaLaunchAttribute together = {.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    const moe_launch launch = begin_capture(0);
    const cudaLaunchConfig_t config = {{blocks, 1, 1}, {1024, 1, 1}, 0, launch.stream, &together, 1};
    if (cudaLaunchKernelExC(&config, probe_kernel(WAIT_FOR_ALL), (void *[]){&arrived})) abort();
    const capture graph = end_capture(launch);
    replay(&graph);
    if (*(unsigned *)to_host(arrived, sizeof *arrived) != blocks) abort();
}

TEST_STOPS(more_cooperative_blocks_than_fit, "7 cooperative blocks, but only 6 fit") {
    setenv("MOE_EMULATE_SMS", "3", 1);
    int resident = 0;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, probe_kernel(WAIT_FOR_ALL), 1024, 0);
    launch_together(3 * resident + planted);
}

TEST_STOPS(no_cooperative_launches, "on a device that has none") {
    if (planted) setenv("MOE_EMULATE_COOPERATIVE", "0", 1);
    int offered = -1;
    cudaDeviceGetAttribute(&offered, cudaDevAttrCooperativeLaunch, 0);
    if (offered != !planted) abort();
    launch_together(2);
}

TEST_STOPS(unregistered_host_memory, "far from any allocation") {
    static int words[32];
    int *to = words, *from = device_filled(sizeof words, 1);
    if (!planted) cudaHostRegister(words, sizeof words, 0);
    LAUNCH_PROBE(STRIDED_COPY, 1, 32, &to, &from, &(int64_t){1});
    if (words[31] != 0x01010101) abort();
}

TEST_STOPS(copy_of_unwritten_memory, "uninitialised") {
    int *first = device_unwritten(128), *second = device_unwritten(128);
    cudaMemset(first, 0, planted ? 124 : 128);
    cudaMemcpy(second, first, 128, cudaMemcpyDeviceToDevice);
    LAUNCH_PROBE(STRIDED_COPY, 1, 32, &first, &second, &(int64_t){1});
}

Test(schedule, a_seed_reorders_lanes_warps_and_blocks) {
    setenv("MOE_EMULATE_SEED", "1", 1);
    enum { BLOCKS = 16, THREADS = 64 };
    int *tickets = device_unwritten(BLOCKS * THREADS * sizeof(int)), *next = device_filled(sizeof(int), 0);
    expect_cuda(LAUNCH_PROBE(TAKE_TICKETS, BLOCKS, THREADS, &tickets, &next));
    const int *got = to_host(tickets, BLOCKS * THREADS * sizeof(int));
    for (int step = 1; step <= THREADS; step = step == 1 ? 32 : 2 * step) {
        int overtaken = 0;
        for (int first = 0; first < (BLOCKS - 1) * THREADS; first += THREADS)
            overtaken += got[first] > got[first + step];
        cr_assert(overtaken > 0 && overtaken < BLOCKS - 1, "threads %d apart kept one order", step);
    }
}

Test(schedule, a_long_loop_is_no_deadlock) {
    int rounds = 5000000;
    unsigned *to = device_unwritten(sizeof *to), want = 1;
    expect_cuda(LAUNCH_PROBE(LONG_LOOP, 1, 1, &to, &rounds));
    while (rounds--) want = want * 3 + 1;
    cr_assert_eq(*(unsigned *)to_host(to, sizeof *to), want);
}

Test(memory, huge_allocations_cost_only_what_is_touched) {
    int64_t stride = (1LL << 28) + 1;
    int *from = device_unwritten(32 * stride * sizeof(int)), *to = device_unwritten(128), want[32];
    for (int i = 0; i < 32; i++) want[i] = i;
    expect_cuda(cudaMemcpy2D(from, stride * sizeof(int), want, sizeof(int), sizeof(int), 32, cudaMemcpyHostToDevice));
    expect_cuda(LAUNCH_PROBE(STRIDED_COPY, 1, 32, &to, &from, &stride));
    expect_same_bytes(to_host(to, sizeof want), want, sizeof want);
    void *too_large = NULL;
    cr_assert_eq(cudaMalloc(&too_large, 64ULL << 30), cudaErrorMemoryAllocation);
    cr_assert_eq(cudaGetLastError(), cudaErrorMemoryAllocation);
    cr_assert_eq(cudaGetLastError(), cudaSuccess);
}
