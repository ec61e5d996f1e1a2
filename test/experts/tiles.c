/* The many-rows kernels: shapes, schedules and options. */
#include "emulator/counts.h"
#include "experts/case.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

static const experts_precision precisions[] = {ALL_16_BIT, WEIGHT_ONLY, FP8_IN, FP8_IN_AND_OUT};

/* The same number of bytes along a row in each precision, and so the same number of stages. */
static int width_of(experts_precision precision, int bytes) { return precision >= FP8_IN ? bytes : bytes / 2; }

/* Up in each precision, and down in each that it has. `in_width` comes as bytes. */
static void check_every_form(experts_case c) {
    const int bytes = c.in_width;
    for (int i = 0; i < COUNT(precisions); i++) {
        c.precision = precisions[i];
        c.in_width = width_of(c.precision, bytes);
        check_case(c);
        if (c.precision == FP8_IN_AND_OUT) continue;
        experts_case down = c;
        down.down = true;
        down.tokens = 0;
        check_case(down);
    }
}

Test(tiles, many_rows_take_them_unasked) {
    check_every_form(
        (experts_case){.kernel = "tile_kernel", EXPERT_COUNTS(330, 256), .in_width = 256, .out_width = 32});
}

Test(tiles, neighbours_within_a_tile_meet_their_own_weights) {
    check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(3, 0, 2), .in_width = 128, .out_width = 64});
}

Test(tiles, empty_and_one_row_experts) {
    check_every_form(
        (experts_case){ON_TILES, EXPERT_COUNTS(0, 0, 1, 0, 1, 1, 0), .in_width = 16, .out_width = 16, .tokens = 2});
    check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(0, 0), .in_width = 16, .out_width = 16, .spare_rows = 3});
}

Test(tiles, rows_end_in_every_slab) {
    check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(7, 16, 17, 33, 56, 65, 89, 97, 127, 129, 145, 160, 161),
                                    .in_width = 144, .out_width = 32, .tokens = 40});
}

Test(tiles, columns_end_anywhere) {
    const int widths[] = {8, 24, 40, 120, 136, 248, 264};
    for (int i = 0; i < COUNT(widths); i++) {
        check_case((experts_case){ON_TILES, EXPERT_COUNTS(9), .in_width = 8, .out_width = widths[i], .bias = true});
        check_case((experts_case){ON_TILES, EXPERT_COUNTS(9), .in_width = 8, .out_width = widths[i], .down = true});
        check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(2, 3), .in_width = 16, .out_width = 2 * widths[i]});
    }
}

Test(tiles, rows_go_several_times_round_the_pipeline) {
    const int bytes[] = {112, 128, 272, 384, 528, 13 * 128 + 48};
    for (int i = 0; i < COUNT(bytes); i++)
        check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(19), .in_width = bytes[i], .out_width = 144});
}

/* The emulated chip is made small, so that a block has dozens of tiles in a small job. */
static int multiprocessors_after_shrinking(void) {
    setenv("MOE_EMULATE_SMS", "2", 1);
    int count = 0;
    expect_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}

/* With one stage a tile the loads run several tiles ahead; with three, tiles end at every place in the ring. */
Test(tiles, a_block_takes_dozens_in_turn) {
    const int multiprocessors = multiprocessors_after_shrinking(), busy = 27 * multiprocessors;
    int counts[2 * busy];
    for (int e = 0; e < COUNT(counts); e++) counts[e] = e % 2 ? 0 : random_between(1, 20);
    for (int i = 0; i < 2 * COUNT(precisions); i++) {
        const experts_precision precision = precisions[i / 2];
        const int blocks = check_case((experts_case){
            ON_TILES, .precision = precision, .experts = COUNT(counts), .counts = counts,
            .in_width = width_of(precision, i % 2 ? 272 : 32), .out_width = 16, .tokens = 30, .claims = i % 3});
        expect(blocks <= 2 * multiprocessors, "%d blocks on %d multiprocessors", blocks, multiprocessors);
    }
}

Test(tiles, a_long_expert_spans_bands_and_columns) {
    multiprocessors_after_shrinking();
    check_case((experts_case){ON_TILES, EXPERT_COUNTS(5, 2048 + 130, 3), .down = true, .in_width = 8, .out_width = 264,
                              .claims = true});
}

/* Five column tiles end a claim of four, and one of two, early. */
Test(tiles, a_claim_covers_several_columns_of_a_short_k) {
    multiprocessors_after_shrinking();
    for (int i = 0; i < 2; i++)
        check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(3, 0, 18), .in_width = i ? 256 : 48,
                                        .out_width = 4 * 256 + 8, .claims = i});
}

Test(tiles, a_few_busy_experts_among_a_thousand) {
    multiprocessors_after_shrinking();
    const int counts[1100] = {[31] = 2, [32] = 130, [127] = 1, [128] = 1, [700] = 3, [1099] = 4};
    check_case((experts_case){ON_TILES, .experts = COUNT(counts), .counts = counts, .in_width = 8, .out_width = 8});
}

Test(tiles, aligned_and_masked_plans_leave_their_padding_alone) {
    experts_case c = {ON_TILES, EXPERT_COUNTS(5, 0, 130, 1), .in_width = 32, .out_width = 32, .alignment = 128};
    check_every_form(c);
    c.capacity = 131;
    check_every_form(c);
}

Test(tiles, every_activation_in_every_layout) {
    for (int function = MOE_SILU; function <= MOE_GPT_OSS; function++)
        for (int gate = MOE_GATE_CONCATENATED; gate <= MOE_GATE_NONE; gate++)
            for (int i = 0; i < COUNT(precisions); i++)
                check_case((experts_case){ON_TILES, EXPERT_COUNTS(10), .precision = precisions[i], .f16 = function % 2,
                                          .in_width = 32, .out_width = 144,
                                          .activation = {function, gate, (function + i) % 2 ? 1.5F : 0}});
}

Test(tiles, factors_bias_and_pre_activation_in_every_layout) {
    for (int gate = MOE_GATE_CONCATENATED; gate <= MOE_GATE_NONE; gate++)
        for (int i = 0; i < COUNT(precisions); i++)
            check_case((experts_case){ON_TILES, EXPERT_COUNTS(3, 41), .precision = precisions[i], .in_width = 144,
                                      .out_width = 272, .activation.gate = gate, .tokens = 9, .bias = true,
                                      .factors = (gate + i) % 2 ? ROW_FACTORS : SLOT_FACTORS, .pre_activation = true});
}

Test(tiles, addresses_pass_two_to_the_31) {
    const int64_t far = (1LL << 31) + 16;
    const experts_case c = {ON_TILES, EXPERT_COUNTS(1, 1, 1), .in_width = 32, .out_width = 16};
    experts_case far_experts = c, far_weight_rows = c, far_rows = c;
    far_experts.expert_gap = far;
    check_every_form(far_experts);
    far_weight_rows.experts = 1;
    far_weight_rows.out_width = 48;
    far_weight_rows.weight_row_gap = far / 32 / 16 * 16;
    check_every_form(far_weight_rows);
    far_rows.in_gap = far_rows.out_gap = far;
    far_rows.tokens = 3;
    check_every_form(far_rows);
}

/* Rows of whole steps, whose groups are as long or longer, have one word of scales a step. */
Test(tiles, integer_groups_of_whole_steps) {
    const int groups[] = {64, 128, 256, 0};
    for (int i = 0; i < 6 * COUNT(groups); i++)
        check_case((experts_case){ON_TILES, EXPERT_COUNTS(5, 20), .precision = WEIGHT_ONLY, .down = i % 5 == 0,
                                  .weights = {.format = i % 2 ? MOE_FORMAT_INT4 : MOE_FORMAT_INT8,
                                              .scale_type = MOE_WEIGHT_SCALE_F32 + i % 4,
                                              .group = groups[i / 6],
                                              .zeros = i / 2 % 3 == 1,
                                              .shifts = i / 2 % 3 == 2},
                                  .in_width = 384, .out_width = 152});
}

Test(tiles, real_widths) {
    check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(33), .in_width = 7168, .out_width = 128, .tokens = 20});
    check_every_form((experts_case){ON_TILES, EXPERT_COUNTS(33), .in_width = 256, .out_width = 2880});
}

/* On mma.sync each 8 tokens cost their MMAs and no others do. On a GPU only the results are checked. */
Test(tiles, no_bank_conflicts_and_no_multiplies_for_absent_tokens) {
    enum { EIGHTS = 5 + 10 + 17, BYTES = 512, MMAS_ACROSS = 256 / 16 * BYTES / 32 };
    const experts_case c = {ON_TILES, EXPERT_COUNTS(33, 80, 130), .in_width = BYTES, .out_width = 128};
    check_every_form(c);
    for (int format = MOE_FORMAT_MXFP4; format <= MOE_FORMAT_INT8; format++) {
        experts_case narrow = c;
        narrow.precision = WEIGHT_ONLY, narrow.in_width = BYTES / 2, narrow.weights = random_weights_recipe(format);
        check_case(narrow);
    }
    const moe_launch_counts *launches = NULL;
    const size_t count = moe_emulator_counts ? moe_emulator_counts(&launches) : 0;
    for (size_t i = 0; i < count; i++) {
        cr_assert_eq(launches[i].bank_conflicts, 0, "%s", launches[i].kernel);
        if (!strstr(launches[i].kernel, "wgmma")) cr_assert_eq(launches[i].mmas, EIGHTS * MMAS_ACROSS);
    }
}

static void check_random_cases(experts_precision precision, moe_weight_format format, int cases) {
    setenv("MOE_EMULATE_SMS", "3", 1);
    for (int seed = 0; seed < cases; seed++) {
        random_seed(1000 * (8 * precision + format) + seed);
        int counts[4];
        experts_case c = random_case(precision, format, 300);
        c.kernel = "tile_kernel";
        c.batch_invariant = true;
        c.experts = random_between(1, COUNT(counts));
        c.counts = counts;
        c.spare_rows++;
        for (int e = 0; e < c.experts; e++) counts[e] = one_in(4) ? 0 : random_between(1, one_in(4) ? 170 : 30);
        check_case(c);
    }
}

Test(tiles, random_16_bit_cases) { check_random_cases(ALL_16_BIT, MOE_FORMAT_16_BIT, 40); }

Test(tiles, random_cases_of_fp8_tokens) {
    check_random_cases(FP8_IN, MOE_FORMAT_FP8, 30);
    check_random_cases(FP8_IN_AND_OUT, MOE_FORMAT_FP8, 30);
}

Test(tiles, random_weight_only_cases) {
    for (int format = MOE_FORMAT_FP8; format <= MOE_FORMAT_INT8; format++) check_random_cases(WEIGHT_ONLY, format, 20);
}
