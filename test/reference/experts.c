#include "reference/experts.h"

#include "reference/weights.h"

#include <math.h>
#include <stdlib.h>

static int clamped(int value, int lowest, int highest) { return (int)moe_min(moe_max(value, lowest), highest); }
static int64_t blocks_in(int width) { return moe_ceil_div(width, MOE_SCALE_BLOCK); }

reference_rows reference_expert_rows(const moe_up_params *p, int expert) {
    const int first = clamped(p->offsets[expert], 0, p->rows);
    const int room = clamped(p->offsets[expert + 1], first, p->rows) - first;
    return (reference_rows){first, p->counts ? clamped(p->counts[expert], 0, room) : room};
}

/* Leaves `values` as it is, which is zeros, for a token out of range. */
static void load_input(number_type type, const moe_up_params *p, int row, double *values) {
    const int source = p->row_to_token ? p->row_to_token[row] : row;
    if (p->row_to_token && (source < 0 || source >= p->tokens)) return;
    const int64_t start = source * moe_stride(p->in_stride, p->hidden);
    for (int i = 0; i < p->hidden; i++) {
        if (p->in_scales)
            values[i] = number_load(E4M3, p->in, start + i) * p->in_scales[source * blocks_in(p->hidden) + i / 128];
        else
            values[i] = number_round(p->weights.scales ? BF16 : type, number_load(type, p->in, start + i));
    }
}

/* Whether a weight's scale meets its code in bf16, and so rounds. */
static bool is_scaled_in_bf16(const moe_up_params *p) {
    const moe_weight_format format = moe_format_of(&p->weights);
    return moe_format_is_integer(format) ||
           (format == MOE_FORMAT_FP8 && !p->in_scales && p->weights.fp8_scaling <= MOE_FP8_FUSED_BLOCK);
}

static void *in_bf16(moe_weight_scale_type type, const void *scales, int64_t count) {
    void *rounded = scales ? malloc((size_t)count * 2) : NULL;
    for (int64_t i = 0; rounded && i < count; i++) number_store(BF16, rounded, i, weight_scale_load(type, scales, i));
    return rounded;
}

static double factor_of(const moe_up_params *p, int row) {
    if (!p->factors) return 1;
    if (!p->row_to_slot) return p->factors[row];
    const int slot = p->row_to_slot[row];
    return slot >= 0 && slot < p->slots ? p->factors[slot] : 0;
}

void reference_projection(number_type type, const moe_up_params *p, int expert, reference_rows rows, double *values,
                          double *sizes) {
    if (rows.count == 0) return;
    const int64_t width = p->hidden, outputs = moe_activation_inputs(p->activation, p->intermediate);
    double *weights = calloc((size_t)((rows.count + 1) * width), sizeof(double));
    if (!weights) abort();
    double *inputs = weights + width;
    for (int r = 0; r < rows.count; r++) load_input(type, p, rows.first + r, inputs + r * width);

    const weights_shape shape = up_weights_shape(type, p->experts, p->hidden, p->intermediate, p->activation.gate);
    const bool rounds = is_scaled_in_bf16(p);
    moe_expert_weights w = p->weights;
    if (rounds) {
        const weights_layout layout = weights_layout_of(&w, shape);
        const int64_t count = (expert + 1) * layout.scale_rows * layout.groups;
        w.scales = in_bf16(layout.scale_type, w.scales, count);
        w.shifts = in_bf16(layout.scale_type, w.shifts, count);
        w.scale_type = MOE_WEIGHT_SCALE_BF16;
    }

    for (int o = 0; o < outputs; o++) {
        reference_weight_row(&w, shape, expert, o, weights);
        for (int i = 0; rounds && i < width; i++) weights[i] = number_round(BF16, weights[i]);
        const double bias = reference_bias(&w, shape, expert, o);
        for (int r = 0; r < rows.count; r++) {
            double sum = 0, size = 0;
            for (int i = 0; i < width; i++) {
                const double term = weights[i] * inputs[r * width + i];
                sum += term;
                size += fabs(term);
            }
            const double factor = factor_of(p, rows.first + r);
            values[r * outputs + o] = factor * sum + bias;
            sizes[r * outputs + o] = fabs(factor) * size + fabs(bias);
        }
    }
    if (rounds) free((void *)w.scales), free((void *)w.shifts);
    free(weights);
}
