/* The device's own limits, measured in the same way as everything else. */
#include "instances/yardsticks.h"
#include "shared.h"

static void prepare_copy(const bench_case *c) {
    add_random("x", ACTIVATIONS, BF16, c->tokens, c->model.hidden);
    add_numbers("out", BF16, c->tokens, c->model.hidden);
}

static moe_status run_copy(const bench_case *c, moe_launch launch) {
    const size_t bytes = (size_t)c->tokens * c->model.hidden * number_size(BF16);
    return cudaMemcpyAsync(on_device("out"), on_device("x"), bytes, cudaMemcpyDeviceToDevice, launch.stream);
}

static void check_copy(const bench_case *c) { expect_bytes("out", c->tokens - 1, download_row("x", c->tokens - 1)); }

static void nothing(const bench_case *c) { (void)c; }

static moe_status run_empty(const bench_case *c, moe_launch launch) { return call("bench_empty", c, launch); }

/* One dense product with the arithmetic of an expert's three matrices. */
static int gemm_outputs(const bench_case *c) { return 3 * c->model.intermediate; }

static void prepare_gemm(const bench_case *c) {
    add_random("x", ACTIVATIONS, BF16, c->tokens, c->model.hidden);
    add_random("w_up", WEIGHTS, BF16, gemm_outputs(c), c->model.hidden);
    add_numbers("out", BF16, c->tokens, gemm_outputs(c));
    add_workspace(32 << 20);
}

static moe_status run_gemm(const bench_case *c, moe_launch launch) {
    const gemm_params p = {c->tokens,         gemm_outputs(c),  c->model.hidden,        on_device("x"),
                           on_device("w_up"), on_device("out"), on_device("workspace"), workspace_bytes()};
    return call("bench_gemm", &p, launch);
}

bench_case yardstick(int which, bool small) {
    static const operation copy = {"yardsticks", 0, 0, false, prepare_copy, run_copy, check_copy},
                           empty = {"yardsticks", 0, 0, false, nothing, run_empty, nothing},
                           gemm = {"yardsticks", 0, 1 << KIND_BF16, false, prepare_gemm, run_gemm, nothing};
    const bench_case cases[YARDSTICKS] = {
        [DEVICE_COPY] =
            {&copy, {.name = "device copy", .hidden = 8192}, small ? 16 : 65536, &dtype_kinds[KIND_BF16], .tuning = ""},
        [EMPTY_LAUNCH] = {&empty, {.name = "empty launch"}, 0, &dtype_kinds[KIND_BF16], .tuning = ""},
        [CUBLAS_GEMM] = {&gemm,
                         {.name = "cuBLAS GEMM", .top_k = 1, .hidden = 8192, .intermediate = 2816},
                         8192,
                         &dtype_kinds[KIND_BF16],
                         .tuning = ""},
    };
    return cases[which];
}
