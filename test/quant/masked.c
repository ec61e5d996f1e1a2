#include "quant/case.h"

#include <stdlib.h>

/* On one emulated multiprocessor, each warp takes many tiles. */
static void use_a_small_chip(void) { setenv("MOE_EMULATE_SMS", "1", 1); }

Test(masked, random_shapes_match_the_reference, .init = use_a_small_chip) {
    random_seed(403);
    for (int i = 0; i < 100; i++) {
        quant_case c = random_quant_case();
        moe_quant_params *p = &c.shape;
        p->experts = one_in(5) ? random_between(30, 100) : random_between(0, 4);
        int32_t *counts = host_zeros(sizeof *counts * (p->experts + 1));
        for (int expert = 0; expert < moe_max(p->experts, 1); expert++)
            counts[expert] = one_in(1 + p->experts / 5) ? random_between(0, p->rows) : 0;
        p->counts = p->experts < 5 && one_in(6) ? NULL : counts;
        if (one_in(3)) p->scales.expert_stride = (int64_t)moe_scales_bytes(&p->scales, 1, p->rows, p->width) / 4 + 3;
        p->activate = one_in(2);
        if (p->activate) p->activation = (moe_activation){random_between(0, 4), random_between(0, 2), 0};
        check_quant(c);
        release_buffers();
    }
}

Test(masked, every_activation_group_and_layout, .init = use_a_small_chip) {
    const int32_t counts[] = {9, 0, 2};
    for (int i = 0; i < 6 * 5 * 4; i++) {
        moe_quant_params p = {.rows = 10, .width = 144, .experts = COUNT(counts), .counts = counts};
        p.scales = (moe_scales){.group = group_sizes[i / 4 % 5], .layout = i % 4};
        p.activate = i >= 20;
        if (p.activate) p.activation = (moe_activation){i / 20 - 1, i % 3, 0};
        check_quant((quant_case){.shape = p});
        release_buffers();
    }
}

Test(masked, many_tiles_for_each_block, .init = use_a_small_chip) {
    const int32_t counts[] = {140, 3, 0, 20};
    for (int i = 0; i < 6; i++) {
        const moe_scales scales = {.group = i % 2 ? MOE_WHOLE_ROW : 32, .layout = MOE_SCALES_TILED};
        const moe_quant_params p = {.rows = 150,
                                    .width = i % 2 ? 2064 : 400,
                                    .scales = scales,
                                    .experts = COUNT(counts) - i % 2,
                                    .counts = counts + i % 2,
                                    .activate = i / 2 == 1,
                                    .activation.function = i / 2 == 1 ? MOE_RELU2 : 0};
        check_quant((quant_case){.shape = p, .out_shift = i / 4});
    }
}

/* A block shares the counts of 512 experts at a time. */
Test(masked, more_experts_than_a_block_shares, .init = use_a_small_chip) {
    const int experts[] = {97, 128, 129, 200, 512, 550};
    int32_t counts[550];
    for (int expert = 0; expert < COUNT(counts); expert++) counts[expert] = (expert + 2) % 3;
    for (int i = 0; i < 2 * COUNT(experts); i++) {
        const moe_quant_params p = {.rows = i % 2 || i > 7 ? 2 : 90,
                                    .width = i % 2 ? (int[]){520, 1032}[i / 2 % 2] : 16,
                                    .scales.group = i % 2 ? MOE_WHOLE_ROW : 0,
                                    .experts = experts[i / 2],
                                    .counts = counts};
        check_quant((quant_case){.shape = p});
        release_buffers();
    }
}

Test(masked, counts_are_clamped_to_the_capacity) {
    const int32_t counts[] = {INT32_MAX, -1, 5, INT32_MIN, 4};
    for (int i = 0; i < 8; i++) {
        const moe_scales scales = {.group = i & 4 ? MOE_WHOLE_ROW : 0, .layout = i % 4};
        check_quant((quant_case){
            .shape = {.rows = 4, .width = 160, .scales = scales, .experts = COUNT(counts), .counts = counts}});
    }
}

/* A replay also shows that the counts are read on the device. */
Test(masked, dead_rows_do_not_reach_live_ones) {
    enum { CAPACITY = 4, WIDTH = 128 };
    const quant_result want = check_quant(
        (quant_case){.shape = {.rows = CAPACITY, .width = WIDTH, .activate = true, .counts = &(int32_t){1}}});
    moe_quant_params p = want.host;
    const size_t row_bytes = 2 * WIDTH * number_size(BF16);
    void *in = device_unwritten(CAPACITY * row_bytes), *count = device_filled(sizeof(int32_t), 0);
    p.in = in, p.counts = count;
    p.out = device_unwritten(CAPACITY * WIDTH), p.scales.data = device_unwritten(CAPACITY * sizeof(float));
    const moe_launch launch = begin_capture(0);
    expect_ok(quant_instance_for(BF16, E4M3)->quant(&p, launch));
    const capture captured = end_capture(launch);

    overwrite_device(count, &(int32_t){1}, sizeof(int32_t));
    for (int padding = 0; padding <= POISON; padding += POISON) {
        expect_cuda(cudaMemset(in, padding, CAPACITY * row_bytes));
        expect_cuda(cudaMemset(p.out, UNTOUCHED, CAPACITY * WIDTH));
        overwrite_device(in, want.host.in, row_bytes);
        replay(&captured);
        expect_same_bytes(to_host(p.out, CAPACITY * WIDTH), want.host.out, CAPACITY * WIDTH);
        expect_same_bytes(to_host(p.scales.data, sizeof(float)), want.host.scales.data, sizeof(float));
    }
}
