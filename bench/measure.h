/* The two ways to measure a case whose buffers are ready: counts on the emulator, and timings. */
#pragma once

#include "case.h"
#include "emulator/counts.h"

#include <cuda_runtime_api.h>

enum { MOST_KERNELS = 16 };

typedef struct kernel_counts {
    moe_launch_counts launch;
    int64_t blocks;
    int threads, registers;
    double occupancy; /* the share of a multiprocessor's warps that registers and shared memory leave room for */
} kernel_counts;

typedef struct counts {
    int launches;
    uint64_t warp_instructions, bytes_moved, bank_conflicts;
    uint64_t longest_warp, dependent_trips; /* summed over the launches, which wait for one another */
    kernel_counts kernels[MOST_KERNELS];
    int heaviest; /* the kernel with the most instructions */
} counts;

/* Of the launches since moe_emulator_reset_counts(). */
counts collect_counts(void);

/* Microseconds a call: the median, and the tenth and ninetieth percentiles. */
typedef struct timing {
    double median, low, high;
    int calls, copies; /* in one sample, and of the buffers that they rotate through */
} timing;

/* Every call goes to this stream. It is a blocking one, so cudaMemcpy is ordered with it. */
cudaStream_t bench_stream(void);

/* Calls the operation on the current copy of its buffers. */
void run_case(const bench_case *c);

/* Copies the buffers, then times a graph that rotates through the copies. */
timing time_case(const bench_case *c);

/* Times `replay`, which queues `calls` calls. */
timing time_replays(void (*replay)(void), int calls);
