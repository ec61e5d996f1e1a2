#include "permute/case.h"
#include "support/capture.h"

#define ARRAY(type, ...) to_device((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
#define EXPECT_ARRAY(type, device, ...)                                                                                \
    expect_same_bytes(to_host(device, sizeof((type[]){__VA_ARGS__})), ((type[]){__VA_ARGS__}),                         \
                      sizeof((type[]){__VA_ARGS__}))

Test(permute_edges, skipped_slots_move_nothing) {
    const moe_permute_params p = {{.tokens = 2, .rows = 3, .slot_to_row = ARRAY(int32_t, 1, -1, -1, 0), .top_k = 2},
                                  1,
                                  .in = ARRAY(uint8_t, 10, 11),
                                  .out = device_poisoned(3)};
    expect_ok(fp8_permute->permute(&p, default_launch));
    EXPECT_ARRAY(uint8_t, p.out, 11, 10, POISON);
}

Test(permute_edges, padding_gets_zeros_and_a_valid_scale) {
    const moe_row_map map = {.tokens = 3,
                             .rows = 9,
                             .slot_to_row = ARRAY(int32_t, 4, 0, 5),
                             .top_k = 1,
                             .experts = 2,
                             .alignment = 4,
                             .offsets = ARRAY(int32_t, 0, 4, 8),
                             .counts = ARRAY(int32_t, 1, 2),
                             .row_to_token = ARRAY(int32_t, 1, -1, -1, -1, 0, 2, -1, -1, -1)};
    const moe_permute_params p = {map,
                                  1,
                                  .in = ARRAY(uint8_t, 10, 11, 12),
                                  .out = device_poisoned(9),
                                  .in_scales = {ARRAY(uint32_t, 120, 121, 122), .layout = MOE_SCALES_PACKED},
                                  .out_scales = {device_poisoned(36), .layout = MOE_SCALES_PACKED}};
    expect_ok(fp8_permute->permute(&p, default_launch));
    EXPECT_ARRAY(uint8_t, p.out, 11, 0, 0, 0, 10, 12, 0, 0, POISON);
    EXPECT_ARRAY(uint32_t, p.out_scales.data, 121, 85, 85, 85, 120, 122, 85, 85, UINT32_MAX);
}

Test(permute_edges, a_shifted_or_pitched_destination_keeps_its_gaps) {
    for (int pitched = 0; pitched < 2; pitched++) {
        const routing r = make_routing((routing_shape){FIXED_K, 9, 4, .top_k = 2});
        const matrix in = random_byte_matrix((matrix_shape){2, 9, 16, 0, 0}, NULL);
        const matrix out = poisoned_matrix((matrix_shape){2, r.host.rows, 16, .gap = pitched, .shift = !pitched});
        expect_ok(bf16_permute->permute(
            &(moe_permute_params){r.device, 16, in.device, 0, out.device, .out_stride = out.stride}, default_launch));
        reference_permute(&(moe_permute_params){r.host, 16, in.host, 0, out.host, .out_stride = out.stride},
                          bf16_permute->types);
        expect_matrix(out);
    }
}

Test(permute_edges, fast_math_keeps_subnormal_products) {
    const moe_permute_params p = {{.tokens = 1, .rows = 1, .slot_to_row = ARRAY(int32_t, 0), .top_k = 1},
                                  1,
                                  .in = ARRAY(float, 0x1p-140F),
                                  .out = device_poisoned(4),
                                  .weights = {.data = ARRAY(float, 0.5F)},
                                  .apply_weights = true};
    expect_ok(fast_math_permute.permute(&p, default_launch));
    EXPECT_ARRAY(float, p.out, 0x1p-141F);
}

/* Three rows in sparse memory. The last starts past 2^31 elements, and holds `first`, then zeros. */
static const int64_t huge_stride = ((int64_t)1 << 30) + 16;
static uint8_t *far_rows(uint8_t first) {
    uint8_t *rows = device_unwritten(2 * huge_stride + 16);
    overwrite_device(rows + 2 * huge_stride, (uint8_t[16]){first}, 16);
    return rows;
}

Test(permute_edges, rows_may_start_past_2_to_the_31) {
    uint8_t *in = far_rows(7), *out = far_rows(POISON), *last = out + 2 * huge_stride;
    const int32_t *row_map = ARRAY(int32_t, -1, -1, 2);
    for (int width = 3; width <= 16; width += 13) {
        moe_permute_params p = {{.tokens = 3, .rows = 3, .slot_to_row = row_map, .top_k = 1},
                                width,
                                in,
                                huge_stride,
                                out,
                                .out_stride = huge_stride};
        expect_ok(fp8_permute->permute(&p, default_launch));
        EXPECT_ARRAY(uint8_t, last, 7, 0, 0);

        p.map = (moe_row_map){.tokens = 1,
                              .rows = 3,
                              .slot_to_row = row_map,
                              .top_k = 1,
                              .experts = 1,
                              .alignment = 3,
                              .offsets = ARRAY(int32_t, 0, 3),
                              .counts = ARRAY(int32_t, 1)};
        expect_ok(fp8_permute->permute(&p, default_launch));
        EXPECT_ARRAY(uint8_t, last, 0, 0, 0);

        expect_ok(fp8_permute->restore(
            &(moe_restore_chunks_params){3, width, row_map, in, huge_stride, out, .out_stride = huge_stride},
            default_launch));
        EXPECT_ARRAY(uint8_t, last, 7, 0, 0);
        overwrite_device(last, (uint8_t[]){POISON}, 1);
    }
}

/* Each pair of layouts takes another way from one array to the other. */
Test(permute_edges, weights_and_scales_may_start_past_2_to_the_31) {
    const int64_t stride = ((int64_t)1 << 31) + 4;
    float *in = device_unwritten((stride + 2) * sizeof(float));
    overwrite_device(in, (float[]){1, 2}, sizeof(float[2]));
    overwrite_device(in + stride, (float[]){3, 4}, sizeof(float[2]));
    const int32_t *swapped = ARRAY(int32_t, 1, 0);
    const float want[][2][2] = {{{3, 4}, {1, 2}}, {{3, 1}, {4, 2}}, {{2, 4}, {1, 3}}, {{2, 1}, {4, 3}}};
    for (int pair = 0; pair < COUNT(want); pair++) {
        float *out = device_unwritten((stride + 2) * sizeof(float));
        const moe_permute_params p = {
            {.tokens = 2, .rows = 2, .slot_to_row = swapped, .top_k = 1, .row_to_token = swapped},
            32,
            .in = device_filled(sizeof(float[2][32]), 0),
            .out = device_poisoned(sizeof(float[2][32])),
            .in_scales = {in, 16, (moe_scale_layout)(pair / 2), stride},
            .out_scales = {out, 16, (moe_scale_layout)(pair % 2), stride},
            .weights = {.data = in, .stride = stride},
            .row_weights = device_poisoned(sizeof(float[2]))};
        expect_ok(fast_math_permute.permute(&p, default_launch));
        EXPECT_ARRAY(float, p.row_weights, 3, 1);
        for (int line = 0; line < 2; line++)
            expect_same_bytes(to_host(out + line * stride, sizeof(float[2])), want[pair][line], sizeof(float[2]));
    }
}

Test(permute_edges, a_graph_of_chunk_calls_replays_with_new_sizes) {
    for (uint32_t flags = 0; flags <= MOE_LAUNCH_PDL; flags++) {
        int32_t *sizes = ARRAY(int32_t, 2, 1);
        const moe_reorder_chunks_params p = {3,
                                             1,
                                             2,
                                             sizes,
                                             ARRAY(int32_t, 1, 0),
                                             device_poisoned(12),
                                             ARRAY(uint16_t, 5, 6, 7),
                                             .out = device_poisoned(6)};
        const moe_restore_chunks_params back = {3, 1, p.row_map, p.out, .out = device_poisoned(6)};
        const moe_launch launch = begin_capture(flags);
        expect_ok(bf16_permute->reorder(&p, launch));
        expect_ok(bf16_permute->restore(&back, launch));
        const capture graph = end_capture(launch);
        cr_assert_eq(graph.launches, 3);
        overwrite_device(sizes, (int32_t[]){1, 2}, sizeof(int32_t[2]));
        replay(&graph);
        EXPECT_ARRAY(int32_t, p.row_map, 2, 0, 1);
        EXPECT_ARRAY(uint16_t, p.out, 6, 7, 5);
        EXPECT_ARRAY(uint16_t, back.out, 5, 6, 7);
    }
}

/* moe_permute_with_probs: a routed slot of probability 0 is padding, whatever its token holds. */
Test(permute_edges, a_row_of_weight_zero_gets_zeros_on_request) {
    const moe_row_map map = {.tokens = 1, .rows = 2, .packed_row_id_map = ARRAY(int32_t, 1, 0, 1, 0, 2), .experts = 2};
    moe_permute_params p = {map,
                            2,
                            ARRAY(float, 3, INFINITY),
                            .out = device_poisoned(16),
                            .weights = {.data = ARRAY(float, 0.5F, 0)},
                            .row_weights = device_poisoned(8)};
    expect_ok(fast_math_permute.permute(&p, default_launch));
    EXPECT_ARRAY(float, p.out, 3, INFINITY, 3, INFINITY);
    p.zero_unweighted = true;
    expect_ok(fast_math_permute.permute(&p, default_launch));
    EXPECT_ARRAY(float, p.out, 3, INFINITY, 0, 0);
    EXPECT_ARRAY(float, p.row_weights, 0.5F, 0);

    p.weights.data = ARRAY(float, 0, 0x1p-140F);
    expect_ok(fast_math_permute.permute(&p, default_launch));
    EXPECT_ARRAY(float, p.out, 0, 0, 3, INFINITY);
}

/* Nothing is run, so the buffers need not be there. */
Test(permute_edges, the_most_tokens_fit_a_grid) {
    char *memory = device_unwritten(64);
    const moe_row_map map = {.tokens = INT32_MAX,
                             .rows = INT32_MAX,
                             .slot_to_row = (int32_t *)memory,
                             .top_k = 1,
                             .experts = 8,
                             .alignment = 128,
                             .offsets = (int32_t *)memory,
                             .counts = (int32_t *)memory};
    const moe_launch launch = begin_capture(0);
    for (int shift = 3; shift <= 24; shift += 7) {
        const int width = 1 << shift;
        expect_ok(bf16_permute->permute(&(moe_permute_params){map, width, memory + 16, .out = memory + 32}, launch));
        expect_ok(bf16_permute->restore(
            &(moe_restore_chunks_params){INT32_MAX, width, map.slot_to_row, memory + 16, .out = memory + 32}, launch));
    }
    cr_assert_eq(end_capture(launch).launches, 8);
}

/* vLLM's modular kernels round the weight to the rows' type, then the product. Here Weight decides the first. */
Test(permute_edges, a_weight_of_the_rows_type_is_applied_as_vllm_does) {
    const float x = 1.5F, weight = 0x1.006p0F; /* in f16, 0x1.008p0 */
    const permute_instance *f16 = &permute_instances[PERMUTE_F16];
    uint16_t in = 0, narrow_weight = 0, want = 0;
    number_store(F16, &in, 0, x), number_store(F16, &narrow_weight, 0, weight);
    number_store(F16, &want, 0, x * number_round(F16, weight));
    cr_assert_neq(number_load(F16, &want, 0), number_round(F16, x * weight));
    const moe_permute_params p = {{.tokens = 1, .rows = 1, .slot_to_row = ARRAY(int32_t, 0), .top_k = 1},
                                  1,
                                  ARRAY(uint16_t, in),
                                  .out = device_poisoned(2),
                                  .weights = {.data = ARRAY(uint16_t, narrow_weight)},
                                  .apply_weights = true};
    expect_ok(f16->permute(&p, default_launch));
    EXPECT_ARRAY(uint16_t, p.out, want);
}
