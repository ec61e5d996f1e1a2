/* Every code of every format, at scales from the smallest to the largest, against its exact value. */
#include "experts/case.h"
#include "support/memory.h"

/* Token t is 1 at input t, and so picks out one weight of each row. All of a row's weights have one scale, and a row
 * has a NaN code only if it is meant to, as zero times NaN would spoil the rest. */
enum { WIDTH = 32, FP8_NAN = 0x7F };

static bool on_tiles;

/* Runs the body that follows on each kernel. */
#define ON_BOTH_KERNELS(name)                                                                                          \
    static void name(void);                                                                                            \
    Test(codes, name##_on_tiles) { on_tiles = true, name(); }                                                          \
    Test(codes, name##_with_split_k) { on_tiles = false, name(); }                                                     \
    static void name(void)

typedef struct code_table {
    experts_operands operands;
    weights_shape shape;
    weights_layout layout;
} code_table;

static code_table new_table(weights_recipe recipe, int experts, int rows) {
    int *counts = host_zeros(experts * sizeof(int));
    for (int e = 0; e < experts; e++) counts[e] = WIDTH;
    code_table table = {.operands = make_operands((experts_case){.kernel = on_tiles ? "tile_kernel" : "split_k_kernel",
                                                                 .batch_invariant = on_tiles,
                                                                 .down = true,
                                                                 .precision = WEIGHT_ONLY,
                                                                 .weights = recipe,
                                                                 .experts = experts,
                                                                 .counts = counts,
                                                                 .in_width = WIDTH,
                                                                 .out_width = rows})};
    table.shape = case_shape(&table.operands.is);
    table.layout = weights_layout_of(&table.operands.host.weights, table.shape);
    for (int i = 0; i < experts * WIDTH * WIDTH; i++)
        number_store(BF16, (void *)table.operands.host.in, i, i / WIDTH % WIDTH == i % WIDTH);
    for (int i = 0; i < experts * rows * WIDTH; i++) {
        const unsigned code = i % (1 << table.layout.bits);
        const bool nan = recipe.format == MOE_FORMAT_FP8 && code % 128 == FP8_NAN;
        code_store(table.layout.bits, (void *)table.operands.host.weights.data, i, nan ? 0 : code);
    }
    return table;
}

/* Beyond bf16 a weight is infinite, and zero times that is NaN: such a row has no finite result to expect. `roundings`
 * counts those to bf16. */
static void check_table(const code_table *table, int roundings) {
    const moe_up_params *p = &table->operands.host;
    const void *out = run_operands(&table->operands).out;
    for (int i = 0; i < p->experts * table->shape.out; i++) {
        const int expert = i / table->shape.out, row = i % table->shape.out;
        double exact[WIDTH];
        reference_weight_row(&p->weights, table->shape, expert, row, exact);
        bool has_nan = false, overflows = false;
        for (int k = 0; k < WIDTH; k++) has_nan |= isnan(exact[k]), overflows |= isinf(number_round(BF16, exact[k]));
        for (int k = 0; k < WIDTH; k++) {
            const double got = number_load(BF16, out, (expert * WIDTH + k) * table->shape.out + row);
            const double tolerance = roundings * 0x1p-8 * fabs(exact[k]) + 0x1p-134;
            const bool right =
                has_nan ? isnan(got) : is_close(got, exact[k], tolerance) || (overflows && !isfinite(got));
            expect(right, "expert %d, row %d, input %d is %g, not %g", expert, row, k, got, exact[k]);
        }
    }
    release_buffers();
}

/* Even rows have every code. Odd ones have only 0, 0.5, 1 and 1.5, which fit bf16 at the largest scales too. */
static void check_every_4_bit_scale(weights_recipe recipe, int roundings) {
    const code_table table = new_table(recipe, 1, 512);
    const moe_expert_weights *w = &table.operands.host.weights;
    for (int i = 0; i < 512 * table.layout.groups; i++)
        code_store(8, (void *)w->scales, i, i / table.layout.groups / 2);
    for (int i = 0; i < 512 * WIDTH; i++)
        if (i / WIDTH % 2) code_store(4, (void *)w->data, i, i & 0xB);
    check_table(&table, roundings);
}

ON_BOTH_KERNELS(mxfp4_is_exact_at_all_256_scales) {
    check_every_4_bit_scale((weights_recipe){.format = MOE_FORMAT_MXFP4}, 0);
}

ON_BOTH_KERNELS(nvfp4_is_exact_at_all_256_scales) {
    check_every_4_bit_scale((weights_recipe){.format = MOE_FORMAT_NVFP4}, 0);
    check_every_4_bit_scale((weights_recipe){.format = MOE_FORMAT_NVFP4, .global_scales = true}, 1);
}

/* An expert for each scale, from the type's least to its greatest. Each has 8 rows, and so every code. */
static void check_scales_of_type(weights_recipe recipe) {
    const double wide[] = {0x1p-126, 3e-20, 1e-3, -0.7, 1, 127.9, 128, 256, 3e10, 7e35, 0x1p127, 0, NAN};
    const double halves[] = {0x1p-24, 0x1p-14, 1e-3, -0.7, 1, 127.9, 128, 256, 3e3, 3e4, 65504, 0, NAN};
    const double *scales = recipe.scale_type == MOE_WEIGHT_SCALE_F16 ? halves : wide;
    const code_table table = new_table(recipe, COUNT(wide), 8);
    const int64_t each = table.layout.scale_rows * table.layout.groups;
    for (int i = 0; i < COUNT(wide) * each; i++)
        weight_scale_store(recipe.scale_type, (void *)table.operands.host.weights.scales, i, scales[i / each]);
    check_table(&table, 2);
}

ON_BOTH_KERNELS(fp8_and_integers_at_the_ends_of_each_type_of_scale) {
    for (int type = MOE_WEIGHT_SCALE_F32; type <= MOE_WEIGHT_SCALE_E8M0; type++) {
        for (int scaling = MOE_FP8_BLOCK; scaling <= MOE_FP8_TENSOR; scaling++)
            check_scales_of_type(
                (weights_recipe){.format = MOE_FORMAT_FP8, .scale_type = type, .fp8_scaling = scaling});
        for (int i = 0; i < 6; i++)
            check_scales_of_type((weights_recipe){.format = i % 2 ? MOE_FORMAT_INT4 : MOE_FORMAT_INT8,
                                                  .scale_type = type,
                                                  .signed_codes = i / 2 == 1,
                                                  .zeros = i / 2 == 2});
    }
}

/* Row 2k has a NaN at input k, of either sign. Its neighbours have the largest finite codes, which must stay finite. */
ON_BOTH_KERNELS(an_fp8_nan_anywhere_spoils_its_own_column) {
    const code_table table = new_table((weights_recipe){.format = MOE_FORMAT_FP8}, 1, 4 * WIDTH);
    for (int i = 0; i < 4 * WIDTH * WIDTH; i++) {
        const int row = i / WIDTH, sign = row / (2 * WIDTH) * 0x80;
        const bool nan = row % 2 == 0 && i % WIDTH == row / 2 % WIDTH;
        code_store(8, (void *)table.operands.host.weights.data, i, sign | (FP8_NAN - !nan));
    }
    check_table(&table, 2);
}
