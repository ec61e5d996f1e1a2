#include "permute/case.h"
#include "support/capture.h"

Test(permute_refusals, of_permute) {
    void *in = device_poisoned(256), *out = device_poisoned(256), *odd = (char *)in + 1;
    const moe_permute_params valid = {
        {.tokens = 2, .rows = 2, .slot_to_row = in, .top_k = 2, .experts = 1}, 64, in, .out = out};
    moe_permute_params scaled = valid;
    scaled.in_scales.data = in, scaled.out_scales.data = (char *)out + 128;
    const moe_launch launch = begin_capture(0);
#define PERMUTE(...) expect_refusal_after(bf16_permute->permute, valid, launch, __VA_ARGS__)
#define SCALED(...) expect_refusal_after(fp8_permute->permute, scaled, launch, __VA_ARGS__)
    PERMUTE("map.top_k", p.map.top_k = -1);
    PERMUTE("map.offsets", p.map.alignment = 2);
    PERMUTE("in is", p.in = NULL);
    PERMUTE("in is", p.in = odd);
    PERMUTE("in_stride", p.in_stride = 63);
    PERMUTE("out is", p.out = NULL);
    PERMUTE("out is", p.out = in);
    PERMUTE("out_stride", p.out_stride = -64);
    PERMUTE("in_stride", p.in_stride = INT64_MAX);
    PERMUTE("out_stride", p.out_stride = INT64_MAX / 2);
    PERMUTE("weights.stride", p.weights.stride = INT64_MAX);
    PERMUTE("weights.data", p.zero_unweighted = true);
    PERMUTE("weights.data", p.apply_weights = true);
    PERMUTE("weights.data", p.row_weights = out);
    PERMUTE("row_weights", p.weights.data = in);
    PERMUTE("row_weights", p.weights.data = in, p.row_weights = odd);
    PERMUTE("row_weights", p.weights.data = p.row_weights = in);
    PERMUTE("same buffer", p.weights.data = in, p.row_weights = out);
    SCALED("same buffer", p.out_scales.data = out);
    SCALED("same buffer", p.weights.data = in, p.row_weights = p.out_scales.data);
    SCALED("out_scales.data", p.out_scales.data = in);
    SCALED("apply_weights", p.weights.data = in, p.apply_weights = true);
    SCALED("scales.data", p.in_scales.data = NULL);
    SCALED("scales.data", p.out_scales.data = NULL);
    SCALED("out_scales.group", p.out_scales.group = 32);
    SCALED("UE8M0", p.out_scales.layout = MOE_SCALES_TILED);
    SCALED("map.row_to_token", p.out_scales.layout = MOE_SCALES_COLUMN_MAJOR);
    SCALED("map.counts", p.out_scales.layout = MOE_SCALES_COLUMN_MAJOR, p.map.row_to_token = in,
           p.map.masked_capacity = 2);
    expect_refusal(bf16_permute->permute(NULL, launch), "params");
    expect_ok(bf16_permute->permute(&(moe_permute_params){{.experts = 3, .alignment = 4}, .width = 8}, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(permute_refusals, of_chunks) {
    void *in = device_poisoned(256), *out = device_poisoned(256), *odd = (char *)in + 1;
    const moe_reorder_chunks_params valid = {2, 8, 2, in, in, (int32_t *)out + 32, in, .out = out};
    const moe_launch launch = begin_capture(0);
#define REORDER(...) expect_refusal_after(bf16_permute->reorder, valid, launch, __VA_ARGS__)
    REORDER("rows", p.rows = -1);
    REORDER("width", p.width = 0);
    REORDER("chunks", p.chunks = -1);
    REORDER("chunks", p.chunks = MOE_MAX_CHUNKS + 1);
    REORDER("sizes", p.sizes = NULL);
    REORDER("order", p.order = odd);
    REORDER("row_map", p.row_map = NULL);
    REORDER("in is", p.in = odd);
    REORDER("in_stride", p.in_stride = 7);
    REORDER("out is", p.out = in);
    REORDER("out_stride", p.out_stride = 7);
    REORDER("in_stride", p.in_stride = INT64_MAX);
    REORDER("out_stride", p.out_stride = INT64_MAX);
    REORDER("row_id_map", p.row_id_map = out);
    REORDER("row_id_map", p.row_map = NULL, p.row_id_map = odd);
    REORDER("same buffer", p.row_map = out);
    REORDER("same buffer", p.in_weights = in, p.out_weights = out);
    REORDER("in_weights is", p.out_weights = out);
    REORDER("out_weights is", p.in_weights = in);
    expect_refusal(bf16_permute->restore(&(moe_restore_chunks_params){2, 8, NULL, in, .out = out}, launch), "row_map");
    expect_ok(bf16_permute->reorder(&(moe_reorder_chunks_params){.width = 8, .chunks = 4}, launch));
    expect_ok(bf16_permute->restore(&(moe_restore_chunks_params){.width = 8}, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}
