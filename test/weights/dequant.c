#include "case.h"

static void expect_dequant(const moe_expert_weights *host, weights_shape shape) {
    describe_case("%s, %d x %d, gate %d", weights_description(host), shape.out, shape.in, shape.gate);
    const size_t bytes = (size_t)weight_count(shape) * 2;
    const moe_dequant_weights_params p = {library_shape(shape), weights_to_device(host, shape),
                                          device_filled(bytes, 1)};
    expect_ok((shape.type == BF16 ? dequant_weights_bf16 : dequant_weights_f16)(&p, default_launch));
    const void *out = to_host(p.out, bytes);
    const double *exact = expanded(host, shape);
    for (int64_t i = 0; i < weight_count(shape); i++) {
        const double got = number_load(shape.type, out, i),
                     want = number_round(shape.type, number_round(F32, exact[i]));
        expect(got == want || (isnan(got) && isnan(want)), "weight %lld is %g, not %g", (long long)i, got, want);
    }
}

Test(dequant, random_weights) {
    for (int trial = 0; trial < 48; trial++) {
        weights_recipe recipe = random_weights_recipe(MOE_FORMAT_16_BIT + trial % 6);
        recipe.row_gap = one_in(3), recipe.expert_gap = one_in(3);
        const int32_t channels = recipe.format == MOE_FORMAT_FP8 ? 136 : 16;
        const weights_shape shape = random_shape(channels, 8 * random_between(1, 20));
        const moe_expert_weights w = random_weights(recipe, shape);
        expect_dequant(&w, shape);
        release_buffers();
    }
}

/* Each row has every code, and one of the scales at the edges of its type. */
static void expect_every_code(weights_recipe recipe) {
    static const uint32_t edges[][8] = {
        [MOE_WEIGHT_SCALE_F32] = {0, 1, 0x00800000, 0x3F800001, 0xBF800000, 0x7F7FFFFF, 0x7F800000, 0x7FC00000},
        [MOE_WEIGHT_SCALE_BF16] = {0, 1, 0x0080, 0x3F81, 0xBF80, 0x7F7F, 0x7F80, 0x7FC0},
        [MOE_WEIGHT_SCALE_F16] = {0, 1, 0x0400, 0x3C01, 0xBC00, 0x7BFF, 0x7C00, 0x7E00},
        [MOE_WEIGHT_SCALE_E8M0] = {0, 1, 2, 127, 128, 253, 254, 255},
        [MOE_WEIGHT_SCALE_E4M3] = {0, 1, 8, 0x39, 0xB8, 0x7E, 0x7F, 0xFF}};
    const weights_shape shape = down_weights_shape(BF16, 1, 8, 256);
    const moe_expert_weights w = random_weights(recipe, shape);
    const weights_layout layout = weights_layout_of(&w, shape);
    for (int i = 0; i < weight_count(shape); i++)
        code_store(layout.bits, (void *)w.data, i, (unsigned)i % (1U << layout.bits));
    for (int64_t i = 0; i < 8 * layout.groups * layout.scale_bytes; i++)
        code_store(8, (void *)w.scales, i,
                   edges[layout.scale_type][i / layout.scale_bytes / layout.groups] >> i % layout.scale_bytes * 8 &
                       255);
    expect_dequant(&w, shape);
}

Test(dequant, every_code_at_the_smallest_and_largest_scales) {
    expect_every_code((weights_recipe){.format = MOE_FORMAT_MXFP4});
    expect_every_code((weights_recipe){.format = MOE_FORMAT_NVFP4, .global_scales = true});
    for (int type = MOE_WEIGHT_SCALE_F32; type <= MOE_WEIGHT_SCALE_E8M0; type++) {
        expect_every_code((weights_recipe){.format = MOE_FORMAT_FP8, .scale_type = type, .fp8_scaling = MOE_FP8_ROW});
        for (int format = MOE_FORMAT_INT4; format <= MOE_FORMAT_INT8; format++)
            for (int kind = 0; kind < 4; kind++)
                expect_every_code((weights_recipe){.format = format,
                                                   .scale_type = type,
                                                   .zeros = kind == 1,
                                                   .shifts = kind == 2,
                                                   .signed_codes = kind == 3});
    }
}

Test(dequant, rows_may_lie_back_to_back_at_any_width) {
    const weights_shape shape = down_weights_shape(BF16, 2, 16, 80);
    moe_expert_weights w = random_weights((weights_recipe){.format = MOE_FORMAT_NVFP4}, shape);
    w.row_stride = 0;
    expect_dequant(&w, shape);
}
