#include "gather/case.h"
#include "support/capture.h"

static void *numbers(number_type type, int count, const double *values) {
    void *host = host_zeros((size_t)count * number_size(type));
    for (int i = 0; i < count; i++) number_store(type, host, i, values[i]);
    return to_device(host, (size_t)count * number_size(type));
}
#define NUMBERS(type, ...) numbers(type, COUNT(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})
#define INDICES(...) to_device((int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}))

static void expect_values(number_type type, const void *device, int count, const double *want) {
    const void *got = to_host(device, (size_t)count * number_size(type));
    for (int i = 0; i < count; i++)
        expect(number_load(type, got, i) == want[i], "element %d is %g, not %g", i, number_load(type, got, i), want[i]);
}
#define EXPECT_VALUES(type, device, ...)                                                                               \
    expect_values(type, device, COUNT(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__})

static moe_row_map one_token(int rows, int top_k, const int32_t *slot_to_row) {
    return (moe_row_map){.tokens = 1, .rows = rows, .slot_to_row = slot_to_row, .top_k = top_k};
}

static const void *gathered(const gather_instance *instance, moe_gather_params p) {
    p.out = device_poisoned(number_size(instance->types.out) * p.width);
    expect_ok(instance->forward(&p, default_launch));
    return p.out;
}

Test(gather_edges, a_single_slot_keeps_its_weight) {
    const moe_gather_params p = {
        one_token(1, 1, INDICES(0)), {.data = NUMBERS(F32, 2.5)}, 2, .in = NUMBERS(BF16, 2, 4)};
    EXPECT_VALUES(BF16, gathered(bf16_gather, p), 5, 10);
}

Test(gather_edges, an_expert_named_twice_counts_twice) {
    const moe_gather_params p = {
        one_token(2, 2, INDICES(0, 1)), {.data = NUMBERS(F32, 0.25, 0.75)}, 1, .in = NUMBERS(BF16, 8, 8)};
    EXPECT_VALUES(BF16, gathered(bf16_gather, p), 8);
}

Test(gather_edges, nan_in_other_rows_and_skipped_weights_does_no_harm) {
    const moe_gather_params p = {one_token(3, 2, INDICES(1, -1)),
                                 {.data = NUMBERS(F32, 0.5, NAN)},
                                 2,
                                 .in = NUMBERS(BF16, NAN, NAN, 2, 6, NAN, NAN)};
    EXPECT_VALUES(BF16, gathered(bf16_gather, p), 1, 3);

    const moe_gather_backward_params back = {p.map,
                                             p.weights,
                                             2,
                                             .out_grad = NUMBERS(BF16, 1, 2),
                                             .in = p.in,
                                             .in_grad = (void *)p.in,
                                             .weight_grads = device_poisoned(8)};
    expect_ok(bf16_gather->backward(&back, default_launch));
    EXPECT_VALUES(F32, back.weight_grads, 14, 0);
    EXPECT_VALUES(BF16, (const uint16_t *)back.in_grad + 2, 0.5, 1);
}

Test(gather_edges, slots_are_summed_in_their_own_order) {
    const moe_gather_params p = {one_token(3, 3, INDICES(0, 2, 1)), .width = 1, .in = NUMBERS(F32, 0x1p24, -0x1p24, 1)};
    EXPECT_VALUES(F32, gathered(&gather_instances[GATHER_F32], p), 0);
}

Test(gather_edges, the_sum_is_rounded_once) {
    const moe_gather_params p = {one_token(2, 8, INDICES(0, 1, 1, 1, 1, 1, 1, 1)), .width = 1,
                                 .in = NUMBERS(BF16, 256, 1)};
    EXPECT_VALUES(BF16, gathered(bf16_gather, p), 264);
}

Test(gather_edges, fp8_takes_a_factor_and_saturates) {
    const moe_gather_params p = {one_token(2, 2, INDICES(0, 1)), .width = 3, .factor = 0.75F,
                                 .in = NUMBERS(E4M3, 448, -448, 3, 448, -448, 5)};
    EXPECT_VALUES(E4M3, gathered(&gather_instances[GATHER_E4M3], p), 448, -448, 6);
}

Test(gather_edges, fast_math_keeps_subnormals) {
    const moe_gather_params p = {
        one_token(1, 2, INDICES(0, 0)), {.data = NUMBERS(F32, 0.5, 0.25)}, 1, .in = NUMBERS(F32, 0x1p-140)};
    EXPECT_VALUES(F32, gathered(&fast_math_gather, p), 0x3p-142);

    const moe_gather_backward_params back = {
        p.map, p.weights, 1, .out_grad = p.in, .in = NUMBERS(F32, 2), .weight_grads = device_poisoned(8)};
    expect_ok(fast_math_gather.backward(&back, default_launch));
    EXPECT_VALUES(F32, back.weight_grads, 0x1p-139, 0x1p-139);
}

Test(gather_edges, the_addend_may_be_the_output_and_needs_no_rows) {
    void *out = NUMBERS(BF16, 1, 2, 3, 4, 5, 6, 7, 8);
    const moe_gather_params p = {one_token(0, 1, INDICES(-1)), .width = 8, .addend = out,
                                 .addend_factors = NUMBERS(F32, 2), .out = out};
    expect_ok(bf16_gather->forward(&p, default_launch));
    EXPECT_VALUES(BF16, out, 2, 4, 6, 8, 10, 12, 14, 16);
}

/* Rounding after either addend would give 256. */
Test(gather_edges, the_residual_may_be_the_output_and_shares_the_one_rounding) {
    for (int width = 7; width <= 8; width++) {
        void *out = NUMBERS(BF16, 1, 0, 0, 0, 0, 0, 2, 0);
        const moe_gather_params p = {one_token(1, 1, INDICES(0)),
                                     .width = width,
                                     .in = NUMBERS(BF16, 256, 0, 0, 0, 0, 0, 3, 0),
                                     .addend = NUMBERS(BF16, 2, 0, 0, 0, 0, 0, 8, 0),
                                     .addend_factors = NUMBERS(F32, 0.5),
                                     .out = out,
                                     .residual = out};
        expect_ok(bf16_gather->forward(&p, default_launch));
        EXPECT_VALUES(BF16, out, 258, 0, 0, 0, 0, 0, 9);
    }
}

Test(gather_edges, skipped_slots_keep_a_sum_of_minus_zero) {
    const moe_gather_params p = {one_token(1, 2, INDICES(0, -1)),
                                 {.data = NUMBERS(F32, 0x1p-100, 1)},
                                 4,
                                 .in = NUMBERS(F32, -0x1p-100, 0, 0, 0)};
    expect_same_bytes(to_host(gathered(&gather_instances[GATHER_F32], p), 8), ((float[]){-0.0F, 0}), 8);
}

/* The backward pass of Transformer Engine's moe_permute_with_probs. */
Test(gather_edges, permutes_backward_pass_returns_the_gradient_of_the_probabilities) {
    const moe_row_map map = {.tokens = 1, .rows = 2, .packed_row_id_map = INDICES(1, 0, -1, 2, 0, -1, 2), .experts = 3};
    const moe_gather_params p = {map, .width = 1, .in = NUMBERS(BF16, 1, 2), .row_weight_grads = NUMBERS(F32, 10, 20),
                                 .weight_grads = device_poisoned(12)};
    EXPECT_VALUES(BF16, gathered(bf16_gather, p), 3);
    EXPECT_VALUES(F32, p.weight_grads, 10, 0, 20);
}

/* Nothing is run, so the buffers need not be there. */
Test(gather_edges, the_most_tokens_fit_a_grid) {
    char *memory = device_unwritten(64);
    const moe_row_map map = {.tokens = INT32_MAX, .rows = INT32_MAX, .slot_to_row = (int32_t *)memory, .top_k = 8};
    const moe_launch launch = begin_capture(0);
    for (int shift = 3; shift <= 24; shift += 7) {
        const int width = 1 << shift;
        expect_ok(bf16_gather->forward(&(moe_gather_params){map, .width = width, .in = memory + 16, .out = memory + 32},
                                       launch));
        expect_ok(bf16_gather->backward(
            &(moe_gather_backward_params){map, .width = width, .out_grad = memory + 16, .in_grad = memory + 32},
            launch));
    }
    cr_assert_eq(end_capture(launch).launches, 8);
}

/* Two rows in sparse memory; the second holds `values`. */
static const int64_t huge_stride = ((int64_t)1 << 31) + 16;
static uint8_t *far_rows(const double *values) {
    uint8_t *rows = device_unwritten(huge_stride + 16), codes[16];
    for (int i = 0; i < 16 && values; i++) number_store(E4M3, codes, i, values[i]);
    if (values) overwrite_device(rows + huge_stride, codes, sizeof codes);
    return rows;
}

Test(gather_edges, rows_may_start_past_2_to_the_31) {
    const gather_instance *fp8 = &gather_instances[GATHER_E4M3];
    const moe_row_map map = {.tokens = 2, .rows = 2, .slot_to_row = INDICES(-1, 1), .top_k = 1};
    uint8_t *in = far_rows((double[16]){1, 2, 3}), *out = far_rows(NULL);
    for (int width = 3; width <= 16; width += 13) {
        const moe_gather_params p = {
            map,        .width = width,           .factor = 2, .in = in, .in_stride = huge_stride,
            .out = out, .out_stride = huge_stride};
        expect_ok(fp8->forward(&p, default_launch));
        EXPECT_VALUES(E4M3, out + huge_stride, 2, 4, 6);

        const moe_gather_backward_params back = {map,
                                                 .width = width,
                                                 .factor = 4,
                                                 .out_grad = in,
                                                 .out_grad_stride = huge_stride,
                                                 .in = out,
                                                 .in_stride = huge_stride,
                                                 .in_grad = out,
                                                 .in_grad_stride = huge_stride,
                                                 .weight_grads = device_poisoned(8)};
        expect_ok(fp8->backward(&back, default_launch));
        EXPECT_VALUES(E4M3, out + huge_stride, 4, 8, 12);
        EXPECT_VALUES(F32, back.weight_grads, 0, 112);
    }
}

/* The plain kernel counts a row's place in vectors, in 32 bits. Rows beyond that go to the general one. */
Test(gather_edges, the_plain_kernel_reaches_far_rows_or_stands_back) {
    uint16_t *in = device_unwritten((huge_stride + 8) * sizeof *in);
    expect_cuda(cudaMemcpy(in + huge_stride, NUMBERS(BF16, 1, 2, 3, 4, 5, 6, 7, 8), 16, cudaMemcpyDeviceToDevice));
    for (int rows = 7; rows <= 8; rows++) {
        const moe_gather_params p = {one_token(rows, 1, INDICES(1)), .width = 8, .in = in, .in_stride = huge_stride,
                                     .out = device_poisoned(16)};
        const moe_launch launch = begin_capture(0);
        expect_ok(bf16_gather->forward(&p, launch));
        const capture graph = end_capture(launch);
        cr_assert(blocks_launched(&graph, rows == 7 ? "plain" : "general"));
        replay(&graph);
        EXPECT_VALUES(BF16, p.out, 1, 2, 3, 4, 5, 6, 7, 8);
    }
}

Test(gather_edges, weights_their_gradients_and_the_addend_may_start_past_2_to_the_31) {
    const gather_instance *f32 = &gather_instances[GATHER_F32];
    float *far = device_unwritten((huge_stride + 2) * sizeof(float));
    overwrite_device(far, &(float){2}, sizeof(float));
    overwrite_device(far + huge_stride, &(float){3}, sizeof(float));
    const moe_gather_params p = {{.tokens = 2, .rows = 2, .slot_to_row = INDICES(1, 0), .top_k = 1},
                                 {.data = far, .stride = huge_stride},
                                 1,
                                 .in = NUMBERS(F32, 10, 100),
                                 .addend = far,
                                 .addend_stride = huge_stride,
                                 .out = device_poisoned(8)};
    expect_ok(f32->forward(&p, default_launch));
    EXPECT_VALUES(F32, p.out, 202, 33);

    const moe_gather_backward_params back = {p.map,
                                             p.weights,
                                             1,
                                             .out_grad = p.out,
                                             .in = p.in,
                                             .in_grad = device_poisoned(8),
                                             .weight_grads = far + 1,
                                             .weight_grads_stride = huge_stride};
    expect_ok(f32->backward(&back, default_launch));
    EXPECT_VALUES(F32, back.in_grad, 99, 404);
    EXPECT_VALUES(F32, far + huge_stride, 3, 330);
}

Test(gather_edges, a_weight_gradient_does_not_depend_on_the_batch) {
    enum { TOKENS = 300, AT = 200, WIDTH = 1856 };
    const routing r = make_routing((routing_shape){FIXED_K, TOKENS, 4, .top_k = 1});
    const uint16_t *out_grad = random_number_matrix((matrix_shape){2, TOKENS, WIDTH, 0, 0}, BF16, NULL).device;
    moe_gather_backward_params p = {
        r.device, .width = WIDTH, .out_grad = out_grad,
        .in = random_number_matrix((matrix_shape){2, r.host.rows, WIDTH, 0, 0}, BF16, NULL).device,
        .weight_grads = device_poisoned(sizeof(float[TOKENS]))};
    expect_ok(bf16_gather->backward(&p, default_launch));
    const float *together = to_host(p.weight_grads, sizeof(float[TOKENS]));
    p.map.tokens = 1, p.map.slot_to_row += AT, p.out_grad = out_grad + (size_t)AT * WIDTH;
    expect_ok(bf16_gather->backward(&p, default_launch));
    EXPECT_VALUES(F32, p.weight_grads, together[AT]);
}

Test(gather_edges, a_graph_replays_with_a_new_map) {
    for (uint32_t flags = 0; flags <= MOE_LAUNCH_PDL; flags++) {
        int32_t *slot_to_row = INDICES(0);
        const moe_gather_params p = {one_token(2, 1, slot_to_row), .width = 1, .in = NUMBERS(BF16, 3, 5),
                                     .out = device_poisoned(2)};
        const moe_gather_backward_params back = {p.map, .width = 1, .out_grad = p.out, .in = p.in,
                                                 .weight_grads = device_poisoned(4)};
        const moe_launch launch = begin_capture(flags);
        expect_ok(bf16_gather->forward(&p, launch));
        expect_ok(bf16_gather->backward(&back, launch));
        const capture graph = end_capture(launch);
        cr_assert_eq(graph.launches, 2);
        overwrite_device(slot_to_row, (int32_t[]){1}, sizeof(int32_t));
        replay(&graph);
        EXPECT_VALUES(F32, back.weight_grads, 25);
    }
}
