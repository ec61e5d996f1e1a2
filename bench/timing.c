#include "buffers.h"
#include "errors.h"
#include "measure.h"

#include <stdlib.h>
#include <time.h>

enum {
    SAMPLES = 21,
    WARM_UPS = 2,
    HOST_CALLS = 8,
    MOST_COPIES = 128,
    LEAST_CALLS = 16,         /* in the graph of a short case, so that launching the graph does not count */
    LONG_CASE_BYTES = 1 << 30 /* a case that moves this much is long enough to be timed with no graph */
};

static const double steady_us = 5e5; /* for a large case to slow to the speed that it can keep */

static cudaGraphExec_t graph;
static const bench_case *timed_case;

cudaStream_t bench_stream(void) {
    static cudaStream_t stream;
    if (!stream) CUDA(cudaStreamCreate(&stream));
    return stream;
}

static moe_status launch_case(const bench_case *c, cudaStream_t stream) {
    return c->op->run(c, (moe_launch){stream, c->pdl ? MOE_LAUNCH_PDL : 0});
}

static void expect_queued(moe_status status) {
    if (status < 0) give_up(FAILED, "refused: %s", moe_status_message(status));
    if (status > 0) give_up(FAILED, "%s", cudaGetErrorString((cudaError_t)status));
}

void queue_case(const bench_case *c, cudaStream_t stream) { expect_queued(launch_case(c, stream)); }

void run_case(const bench_case *c) {
    queue_case(c, bench_stream());
    CUDA(cudaStreamSynchronize(bench_stream()));
}

static int ascending(const void *a, const void *b) {
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void reach_steady_state(void (*replay)(void)) {
    for (const double start = now_us(); now_us() - start < steady_us;) {
        for (int i = 0; i < WARM_UPS; i++) replay();
        CUDA(cudaStreamSynchronize(bench_stream()));
    }
}

/* The host does not wait between samples, so it stays ahead of the device. */
timing time_replays(const bench_case *c, void (*replay)(void), int calls) {
    const bool emulated = moe_emulator_counts != NULL;
    const int samples = emulated ? 1 : SAMPLES;
    cudaEvent_t marks[SAMPLES + 1];
    for (int i = 0; i <= samples; i++) CUDA(cudaEventCreate(&marks[i]));
    if (is_large(c) && !emulated) reach_steady_state(replay);
    for (int i = emulated ? WARM_UPS : 0; i < WARM_UPS; i++) replay();
    for (int i = 0; i <= samples; i++) {
        if (i > 0) replay();
        CUDA(cudaEventRecord(marks[i], bench_stream()));
    }
    CUDA(cudaStreamSynchronize(bench_stream()));

    float milliseconds[SAMPLES];
    for (int i = 0; i < samples; i++) CUDA(cudaEventElapsedTime(&milliseconds[i], marks[i], marks[i + 1]));
    for (int i = 0; i <= samples; i++) CUDA(cudaEventDestroy(marks[i]));
    qsort(milliseconds, (size_t)samples, sizeof(float), ascending);
    const int middle = samples / 2, tenth = samples / 10;
    const double unit = 1000.0 / calls;
    return (timing){milliseconds[middle] * unit, milliseconds[tenth] * unit, milliseconds[samples - 1 - tenth] * unit,
                    .calls = calls};
}

static void replay_call(void) { queue_case(timed_case, bench_stream()); }
static void replay_graph(void) { CUDA(cudaGraphLaunch(graph, bench_stream())); }

static void capture(const bench_case *c, int calls, int copies) {
    cudaGraph_t captured = NULL;
    moe_status status = MOE_OK;
    CUDA(cudaStreamBeginCapture(bench_stream(), cudaStreamCaptureModeThreadLocal));
    for (int i = 0; i < calls && status == MOE_OK; i++) {
        use_copy(i % copies);
        status = launch_case(c, bench_stream());
    }
    CUDA(cudaStreamEndCapture(bench_stream(), &captured));
    expect_queued(status);
    CUDA(cudaGraphInstantiate(&graph, captured, 0));
    CUDA(cudaGraphDestroy(captured));
}

static double time_host(const bench_case *c, int calls) {
    run_case(c);
    const double start = now_us();
    for (int i = 0; i < calls; i++) queue_case(c, bench_stream());
    const double each = (now_us() - start) / calls;
    CUDA(cudaStreamSynchronize(bench_stream()));
    return each;
}

timing time_case(const bench_case *c) {
    const bool emulated = moe_emulator_counts != NULL;
    int cache_bytes = 0;
    CUDA(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, 0));
    const int64_t bytes = moe_max(bytes_needed(), 1);
    const int copies = make_copies((int)moe_min(moe_ceil_div(3LL * cache_bytes, bytes), emulated ? 2 : MOST_COPIES));

    const int64_t least_calls = emulated ? 1 : moe_min(LEAST_CALLS, moe_ceil_div(LONG_CASE_BYTES, bytes));
    const int calls = (int)moe_round_up(least_calls, copies);
    timed_case = c;
    if (calls > 1) capture(c, calls, copies);
    timing measured = time_replays(c, calls > 1 ? replay_graph : replay_call, calls);
    if (calls > 1) CUDA(cudaGraphExecDestroy(graph));
    measured.copies = copies;
    if (!is_large(c)) measured.host = time_host(c, emulated ? 1 : HOST_CALLS);
    return measured;
}
