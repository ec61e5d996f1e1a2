#include "quant/case.h"

/* Each shape takes another way to memory. */
Test(shapes, every_type_group_and_layout_on_every_path) {
    const struct {
        int rows, width;
    } shapes[] = {{3, 150}, {3, 152}, {9, 48}, {9, 176}};
    for (int types = 0; types < 9; types++)
        for (int options = 0; options < 4 * COUNT(group_sizes); options++)
            for (int i = 0; i < COUNT(shapes); i++) {
                const moe_scales scales = {.group = group_sizes[options / 4], .layout = options % 4};
                const quant_result result = check_quant(
                    (quant_case){.instance = quant_instance_for(wide_types[types / 3], code_types[types % 3]),
                                 .shape = {.rows = shapes[i].rows, .width = shapes[i].width, .scales = scales}});
                const bool plain =
                    shapes[i].width % 8 == 0 && scales.group == (scales.layout == MOE_SCALES_TILED ? 32 : 128);
                const char *kernel = scales.group == MOE_WHOLE_ROW ? "whole_rows" : plain ? "plain" : "general";
                expect(blocks_launched(&result.launched, kernel), "%s ran", result.launched.kernels[0].name);
                release_buffers();
            }
}

Test(shapes, random_ones_match_the_reference) {
    random_seed(400);
    for (int i = 0; i < 250; i++) {
        quant_case c = random_quant_case();
        c.any_bits = one_in(4);
        check_quant(c);
        release_buffers();
    }
}

Test(shapes, models_whose_widths_end_in_a_short_group) {
    const int widths[] = {704, 1856, 2880};
    for (int i = 0; i < 4 * COUNT(widths); i++)
        check_quant((quant_case){.shape = {.rows = 9, .width = widths[i / 4], .scales.layout = i % 4}});
}

Test(shapes, a_shifted_or_odd_pitch_leaves_the_gaps_untouched) {
    check_quant((quant_case){.shape = {.rows = 20, .width = 16}, .out_shift = 1});
    check_quant((quant_case){.shape = {.rows = 20, .width = 16}, .in_shift = 1});
    check_quant((quant_case){.shape = {.rows = 20, .width = 16, .in_stride = 17}});
    check_quant((quant_case){.shape = {.rows = 20, .width = 16, .out_stride = 17}});
    check_quant((quant_case){.shape = {.rows = 20, .width = 1}});
}

/* The largest value lies in the first, a middle and the last trip in turn. */
Test(shapes, whole_rows_wider_than_a_block_holds) {
    const struct {
        number_type in;
        int width;
    } cases[] = {{BF16, 16384}, {BF16, 33008}, {F32, 16400}, {F16, 16500}};
    for (int i = 0; i < COUNT(cases); i++) {
        const int width = cases[i].width;
        float *values = random_array(F32, 3 * width, 1);
        values[0] = 50, values[width + width / 2] = -60, values[3 * width - 1] = 70;
        check_quant((quant_case){.instance = quant_instance_for(cases[i].in, E4M3),
                                 .shape = {.rows = 3, .width = width, .scales.group = MOE_WHOLE_ROW},
                                 .values = values});
    }
}

/* The GEMMs take FP8 rows of any multiple of 8, padded to 16 bytes. */
Test(shapes, padded_rows_take_the_plain_kernel) {
    for (int i = 0; i < 4; i++) {
        const int width = i % 2 ? 40 : 1864;
        const quant_result result = check_quant(
            (quant_case){.shape = {.rows = 75, .width = width, .out_stride = width + 8, .scales.layout = i / 2}});
        expect(blocks_launched(&result.launched, "plain"), "%s ran", result.launched.kernels[0].name);
    }
}

Test(shapes, more_rows_than_a_grid_dimension_holds) {
    check_quant((quant_case){.shape = {.rows = 66000, .width = 16}});
}

/* Only the rows themselves are touched, so the memory between them is never committed. */
static void check_far_rows(int width, moe_scales scales, bool activate) {
    const int64_t stride = ((int64_t)1 << 30) + 16;
    const quant_instance *instance = quant_instance_for(BF16, E4M3);
    const moe_activation activation = {.gate = activate ? MOE_GATE_NONE : 0};
    const quant_result near = check_quant((quant_case){
        .shape = {.rows = 3, .width = width, .scales = scales, .activate = activate, .activation = activation}});
    moe_quant_params p = near.host;
    p.in_stride = p.out_stride = p.scales.stride = stride;
    uint16_t *in = device_unwritten((2 * stride + width) * sizeof *in);
    uint8_t *codes = device_unwritten(2 * stride + width);
    float *far_scales = device_unwritten((2 * stride + width) * sizeof *far_scales);
    p.in = in, p.out = codes, p.scales.data = far_scales;
    for (int row = 0; row < 3; row++)
        overwrite_device(in + row * stride, (const uint16_t *)near.host.in + row * width, width * sizeof *in);
    expect_ok(instance->quant(&p, default_launch));
    const moe_dequant_params back = {3, width, codes, stride, in, stride, p.scales, 0, NULL};
    expect_ok(instance->dequant(&back, default_launch));

    for (int row = 0; row < 3; row++) {
        expect_same_bytes(to_host(codes + row * stride, width), (const char *)near.host.out + row * width, width);
        const void *restored = to_host(in + row * stride, width * sizeof *in);
        for (int i = 0; i < width; i++) {
            const float scale = scale_at(&near, row, (int)(i / moe_scales_group(&scales, width)));
            const double want = number_round(BF16, (float)code_at(&near, row, i) * scale);
            expect(number_load(BF16, restored, i) == want, "(%d, %d) does not come back as %g", row, i, want);
        }
    }
    release_buffers();
}

Test(shapes, rows_that_start_past_2_to_the_31) {
    for (int path = 0; path < 3; path++) {
        const int width = path == 0 ? 300 : 384;
        check_far_rows(width, (moe_scales){.group = MOE_WHOLE_ROW}, path == 2);
        check_far_rows(width, (moe_scales){.layout = MOE_SCALES_COLUMN_MAJOR}, path == 2);
    }
}
