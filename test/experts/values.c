/* Particular numbers, and promises about bits. */
#include "experts/case.h"
#include "support/memory.h"

#include <stdlib.h>

static void fill(number_type type, const void *array, int64_t first, int64_t count, double value) {
    for (int64_t i = first; i < first + count; i++) number_store(type, (void *)array, i, value);
}

static void expect_same_row(const void *got, int got_row, const void *want, int want_row, size_t bytes) {
    expect_same_bytes((const char *)got + got_row * bytes, (const char *)want + want_row * bytes, bytes);
}

/* The lone call has few enough rows for another path, were it not for the flag. */
Test(values, a_token_has_the_same_bits_alone_and_at_200_of_300) {
    const experts_precision precisions[] = {ALL_16_BIT, WEIGHT_ONLY, FP8_IN, FP8_IN_AND_OUT};
    for (int i = 0; i < (chip_has_fp8() ? COUNT(precisions) : 2); i++) {
        experts_operands operands =
            make_operands((experts_case){ON_TILES, EXPERT_COUNTS(37, 263), .precision = precisions[i], .in_width = 400,
                                         .out_width = 48, .tokens = 300});
        const experts_result crowd = run_operands(&operands);
        operands.host.rows = 1;
        operands.host.offsets = (const int32_t[]){0, 0, 1};
        operands.host.row_to_token += 200;
        const experts_result alone = run_operands(&operands);
        expect_reference_result(&operands, &alone);
        expect_same_row(alone.out, 0, crowd.out, 200, operands.is.out_width * number_size(case_out_type(&operands.is)));
        if (alone.out_scales) expect_same_row(alone.out_scales, 0, crowd.out_scales, 200, sizeof(float));
    }
}

Test(values, the_limit_caps_gate_20_and_up_minus_20) {
    const experts_operands operands = make_operands(
        (experts_case){ON_TILES, EXPERT_COUNTS(1), .f16 = true, .in_width = 8, .out_width = 8, .activation.limit = 10});
    fill(F16, operands.host.in, 0, 8, 1);
    fill(F16, operands.host.weights.data, 0, 64, 2.5);
    fill(F16, operands.host.weights.data, 64, 64, -2.5);
    const void *out = run_operands(&operands).out;
    for (int i = 0; i < 8; i++) cr_assert_eq(number_load(F16, out, i), number_round(F16, -99.995));
}

/* 2^16 from the first block and -2^16 from the last: sums kept in the FP8 tensor cores would lose the middle one. */
Test(values, each_scale_block_joins_the_sum_in_f32) {
    needs_fp8();
    enum { WIDTH = 3 * MOE_SCALE_BLOCK, COLUMNS = 16 };
    const experts_operands operands = make_operands((experts_case){
        ON_TILES, EXPERT_COUNTS(1), .down = true, .precision = FP8_IN, .in_width = WIDTH, .out_width = COLUMNS});
    const moe_up_params *p = &operands.host;
    const double blocks[] = {256, 0x1p-9, -256};
    for (int b = 0; b < COUNT(blocks); b++) fill(E4M3, p->in, b * MOE_SCALE_BLOCK, MOE_SCALE_BLOCK, blocks[b]);
    fill(E4M3, p->weights.data, 0, COLUMNS * WIDTH, 2);
    fill(F32, p->in_scales, 0, COUNT(blocks), 1);
    fill(F32, p->weights.scales, 0, COUNT(blocks), 1);
    const experts_result result = run_operands(&operands);
    for (int i = 0; i < COLUMNS; i++) cr_assert_eq(number_load(BF16, result.out, i), 0.5);
}

Test(values, a_row_of_nan_shows_and_harms_no_other) {
    enum { ROWS = 20, BAD_ROW = 9, WIDTH = 144 };
    for (int fp8 = 0; fp8 <= chip_has_fp8(); fp8++) {
        const experts_operands operands =
            make_operands((experts_case){ON_TILES, EXPERT_COUNTS(ROWS), .precision = fp8 ? FP8_IN_AND_OUT : ALL_16_BIT,
                                         .in_width = WIDTH, .out_width = WIDTH});
        const experts_case *c = &operands.is;
        const experts_result clean = run_operands(&operands);
        fill(case_in_type(c), operands.host.in, BAD_ROW * WIDTH, 1, NAN);
        const experts_result spoilt = run_operands(&operands);
        for (int i = BAD_ROW * WIDTH; i < (BAD_ROW + 1) * WIDTH; i++)
            expect(isnan(fp8 ? spoilt.out_scales[2 * BAD_ROW + i % 2] : number_load(BF16, spoilt.out, i)), "no NaN");
        for (int row = 0; row < ROWS; row++) {
            if (row == BAD_ROW) continue;
            expect_same_row(spoilt.out, row, clean.out, row, WIDTH * number_size(case_out_type(c)));
            if (fp8) expect_same_row(spoilt.out_scales, row, clean.out_scales, row, 2 * sizeof(float));
        }
    }
}

Test(values, a_row_of_zeros_requantises_to_zeros_and_a_valid_scale) {
    needs_fp8();
    const experts_operands operands = make_operands(
        (experts_case){ON_TILES, EXPERT_COUNTS(1), .precision = FP8_IN_AND_OUT, .in_width = 16, .out_width = 16});
    fill(E4M3, operands.host.in, 0, 16, 0);
    const experts_result result = run_operands(&operands);
    cr_assert_eq(result.out_scales[0], 1e-10F * (1.0F / 448));
    for (int i = 0; i < 16; i++) cr_assert_eq(number_load(E4M3, result.out, i), 0);
}

/* Each bias all but cancels its sum. Columns past the edge have the bias alone, and must not set the scale. */
Test(values, a_short_block_takes_its_scale_from_real_columns) {
    needs_fp8();
    enum { WIDTH = 16 };
    const experts_operands operands = make_operands(
        (experts_case){ON_TILES, EXPERT_COUNTS(1), .precision = FP8_IN_AND_OUT, .in_width = WIDTH, .out_width = WIDTH,
                       .activation = {.function = MOE_RELU2, .gate = MOE_GATE_NONE}, .bias = true});
    const moe_up_params *p = &operands.host;
    fill(E4M3, p->in, 0, WIDTH, 1);
    fill(E4M3, p->weights.data, 0, WIDTH * WIDTH, -4);
    fill(BF16, p->weights.bias, 0, WIDTH, 4 * WIDTH + 1);
    fill(F32, p->in_scales, 0, 1, 1);
    fill(F32, p->weights.scales, 0, 1, 1);
    const experts_result result = run_operands(&operands);
    cr_assert_eq(result.out_scales[0], 1.0F / 448);
}

/* Blocks run in a shuffled order, and so draw other tiles than they would in turn. */
Test(values, claims_change_no_bit) {
    setenv("MOE_EMULATE_SMS", "5", 1);
    setenv("MOE_EMULATE_SEED", "11", 0);
    for (int precision = ALL_16_BIT; precision <= (chip_has_fp8() ? FP8_IN : WEIGHT_ONLY); precision++) {
        experts_operands operands = make_operands((experts_case){.kernel = "tile_kernel",
                                                                 EXPERT_COUNTS(300, 0, 7, 250),
                                                                 .precision = precision,
                                                                 .in_width = 272,
                                                                 .out_width = 264,
                                                                 .tokens = 20});
        const experts_result in_turn = run_operands(&operands);
        operands.is.claims = true;
        expect_same_bytes(run_operands(&operands).out, in_turn.out, (size_t)operands.host.rows * 264 * 2);
    }
}

/* Factors from 1 to 2^24 take some blocks past f16, and leave others as they are. */
Test(values, scaled_f16_holds_what_f16_cannot) {
    for (int i = 0; i < (chip_has_fp8() ? 6 : 4); i++) {
        const experts_operands operands = make_operands((experts_case){.kernel = "tile_kernel",
                                                                       EXPERT_COUNTS(140),
                                                                       .precision = i / 2,
                                                                       .f16 = true,
                                                                       .scaled_f16 = true,
                                                                       .down = i % 2,
                                                                       .in_width = 272,
                                                                       .out_width = 264,
                                                                       .factors = ROW_FACTORS});
        for (int row = 0; row < 140; row++) ((float *)operands.host.factors)[row] = exp2f((float)(row % 25));
        check_operands(&operands);
    }
}
