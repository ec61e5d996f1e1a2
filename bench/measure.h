/* The two ways to measure a case whose buffers are ready: counts on the emulator, and timings. */
#pragma once

#include "case.h"
#include "emulator/counts.h"

#include <cuda_runtime_api.h>

enum { MOST_KERNELS = 16 };

typedef struct kernel_counts {
    moe_launch_counts launch;
    int64_t blocks;
    int threads, registers; /* 0 registers where they were not asked for */
    double occupancy;       /* the share of a multiprocessor's warps that registers and shared memory leave room for */
} kernel_counts;

typedef struct counts {
    int launches;
    uint64_t warp_instructions, bytes_moved, bank_conflicts;
    uint64_t longest_warp, dependent_trips; /* summed over the launches, which wait for one another */
    kernel_counts kernels[MOST_KERNELS];
    int heaviest; /* the kernel with the most instructions */
} counts;

/* Of the launches since moe_emulator_reset_counts(). Registers take a run of ptxas for each kernel. */
counts collect_counts(bool with_registers);

/* Microseconds a call: the median, and the tenth and ninetieth percentiles. */
typedef struct timing {
    double median, low, high;
    double host;       /* to queue a call outside a graph */
    int calls, copies; /* in one sample, and of the buffers that they rotate through */
} timing;

/* Every call goes to this stream. It is a blocking one, so cudaMemcpy is ordered with it. */
cudaStream_t bench_stream(void);

/* Calls the operation on the current copy of its buffers. */
void run_case(const bench_case *c);
void queue_case(const bench_case *c, cudaStream_t stream);

/* Runs a layer whose result has been checked again, in chains on two streams, and wants the same bits. */
void stress_case(const bench_case *c);

/* Copies the buffers, then times a graph that rotates through the copies. */
timing time_case(const bench_case *c);

/* Times `replay`, which queues `calls` calls of the case or of a peer. */
timing time_replays(const bench_case *c, void (*replay)(void), int calls);
