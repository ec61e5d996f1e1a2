#include "experts/case.h"
#include "reference/activation.h"
#include "support/memory.h"

/* A right answer, and how far from it a kernel may be before its last rounding. */
typedef struct estimate {
    double value, slack;
} estimate;

/* Tensor cores truncate as they add: to about 24 bits, but within a block of FP8 products to about 14. */
static double sum_slack(const experts_case *c, double size) {
    return size * (c->precision >= FP8_IN ? 0x1p-11 : 0x1p-18);
}

/* The sums' slack is carried through the activation by trying its corners. */
static estimate output_of(const experts_case *c, const double *sums, const double *sizes, int column) {
    if (c->down) return (estimate){sums[column], sum_slack(c, sizes[column])};
    const int gate = c->activation.gate == MOE_GATE_INTERLEAVED ? 2 * column : column;
    const int up = gate + (c->activation.gate == MOE_GATE_CONCATENATED ? c->out_width
                                                                       : c->activation.gate == MOE_GATE_INTERLEAVED);
    estimate output = {reference_activation(c->activation, sums, c->out_width, column), 0};
    for (int corner = 0; corner < 4; corner++) {
        const double moved[] = {sums[gate] + sum_slack(c, corner & 1 ? sizes[gate] : -sizes[gate]),
                                sums[up] + sum_slack(c, corner & 2 ? sizes[up] : -sizes[up])};
        output.slack = fmax(output.slack, fabs(reference_activation(c->activation, moved, 1, 0) - output.value));
    }
    const double approximate_functions = 1e-6 * fabs(sums[gate]) * (1 + fabs(sums[up]));
    output.slack += approximate_functions;
    return output;
}

static void expect_rounded(const char *name, number_type type, double got, estimate want, int row, int column) {
    const double half_smallest = type == E4M3 ? 0x1p-10 : type == F16 ? 0x1p-25 : 0x1p-126;
    const double rounding = fmax(number_rounding_error(type) * (fabs(want.value) + want.slack), half_smallest);
    expect(is_close(got, want.value, want.slack + rounding), "%s[%d][%d] is %.7g, not %.7g within %.3g", name, row,
           column, got, want.value, want.slack + rounding);
}

/* Gives the block's scale, once that has proved to be its largest magnitude over 448. */
static double checked_scale(const experts_case *c, const experts_result *result, const estimate *outputs, int count,
                            int row, int block) {
    estimate want = {1e-10 / 448, 0};
    for (int i = 0; i < count; i++)
        want = (estimate){fmax(want.value, fabs(outputs[i].value) / 448), fmax(want.slack, outputs[i].slack / 448)};
    want.slack += 0x1p-22 * want.value;
    const double scale = result->out_scales[row * moe_ceil_div(c->out_width, MOE_SCALE_BLOCK) + block];
    expect_rounded("out_scales", F32, scale, want, row, block);
    return scale;
}

/* The same in f16: 1 if the block fits, and else the power of two that leaves it under 2^15. */
static double checked_f16_scale(const experts_case *c, const experts_result *result, const estimate *outputs, int count,
                                int row, int block) {
    double least = 0, most = 0;
    for (int i = 0; i < count; i++) {
        least = fmax(least, fabs(outputs[i].value) - outputs[i].slack);
        most = fmax(most, fabs(outputs[i].value) + outputs[i].slack);
    }
    const double scale = result->out_scales[row * moe_ceil_div(c->out_width, MOE_SCALE_BLOCK) + block];
    const bool fits = scale == 1 && least <= 65504;
    const bool shrunk = scale == exp2(ilogb(scale)) && most > 65504 && least < scale * 0x1p15 && most >= scale * 0x1p14;
    expect(fits || shrunk, "out_scales[%d][%d] is %g for a block up to %g", row, block, scale, most);
    return scale;
}

static void expect_row(const experts_case *c, const experts_result *result, int row, const double *sums,
                       const double *sizes) {
    const int64_t projected = moe_activation_inputs(c->activation, c->out_width);
    for (int i = 0; i < projected && c->pre_activation; i++)
        expect_rounded("pre_activation", case_type(c),
                       number_load(case_type(c), result->pre_activation, row * projected + i),
                       (estimate){sums[i], sum_slack(c, sizes[i])}, row, i);

    for (int first = 0; first < c->out_width; first += MOE_SCALE_BLOCK) {
        const int count = (int)moe_min(MOE_SCALE_BLOCK, c->out_width - first);
        estimate outputs[MOE_SCALE_BLOCK];
        for (int i = 0; i < count; i++) outputs[i] = output_of(c, sums, sizes, first + i);
        const double scale = result->out_scales ? (c->scaled_f16 ? checked_f16_scale : checked_scale)(
                                                      c, result, outputs, count, row, first / MOE_SCALE_BLOCK)
                                                : 1;
        for (int i = 0; i < count; i++)
            expect_rounded("out", case_out_type(c),
                           number_load(case_out_type(c), result->out, (int64_t)row * c->out_width + first + i),
                           (estimate){outputs[i].value / scale, outputs[i].slack / scale}, row, first + i);
    }
}

static void expect_untouched(const char *name, const void *rows, int row, int64_t row_bytes) {
    for (int64_t i = 0; rows && i < row_bytes; i++)
        expect(((const uint8_t *)rows)[row * row_bytes + i] == POISON, "%s[%d] is no expert's, yet was written", name,
               row);
}

void expect_reference_result(const experts_operands *operands, const experts_result *result) {
    if (result->refused) return;
    const experts_case *c = &operands->is;
    const moe_up_params *p = &operands->host;
    const int64_t projected = moe_activation_inputs(c->activation, c->out_width);
    double *sums = host_zeros(p->rows * projected * sizeof(double));
    double *sizes = host_zeros(p->rows * projected * sizeof(double));
    bool *owned = host_zeros(p->rows);
    for (int e = 0; e < p->experts; e++) {
        const reference_rows rows = reference_expert_rows(p, e);
        reference_projection(case_type(c), p, e, rows, sums, sizes);
        for (int r = 0; r < rows.count; r++) {
            owned[rows.first + r] = true;
            expect_row(c, result, rows.first + r, sums + r * projected, sizes + r * projected);
        }
    }
    for (int row = 0; row < p->rows; row++) {
        if (owned[row]) continue;
        expect_untouched("out", result->out, row, c->out_width * (int64_t)number_size(case_out_type(c)));
        expect_untouched("out_scales", result->out_scales, row, 4 * moe_ceil_div(c->out_width, MOE_SCALE_BLOCK));
        expect_untouched("pre_activation", result->pre_activation, row, 2 * projected);
    }
}

void check_operands(const experts_operands *operands) {
    const experts_result result = run_operands(operands);
    expect_reference_result(operands, &result);
    release_buffers();
}

int check_case(experts_case c) {
    const experts_operands operands = make_operands(c);
    const experts_result result = run_operands(&operands);
    expect_reference_result(&operands, &result);
    release_buffers();
    return result.blocks;
}
