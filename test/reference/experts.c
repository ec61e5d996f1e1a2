#include "reference/experts.h"

#include <math.h>
#include <stdlib.h>

static int clamped(int value, int lowest, int highest) { return (int)moe_min(moe_max(value, lowest), highest); }
static int64_t blocks_in(int width) { return moe_ceil_div(width, MOE_SCALE_BLOCK); }

reference_rows reference_expert_rows(const moe_up_params *p, int expert) {
    const int first = clamped(p->offsets[expert], 0, p->rows);
    const int room = clamped(p->offsets[expert + 1], first, p->rows) - first;
    return (reference_rows){first, p->counts ? clamped(p->counts[expert], 0, room) : room};
}

static void round_through_fp8(double *values, int count) {
    float amax = 1e-10F;
    for (int i = 0; i < count; i++) amax = fmaxf(amax, fabsf((float)values[i]));
    const float scale = amax * (1.0F / 448), multiplier = 448 / amax;
    for (int i = 0; i < count; i++) values[i] = number_round(E4M3, (float)values[i] * multiplier) * scale;
}

static void load_scaled(number_type type, const void *data, int64_t start, const float *scales, int width,
                        double *values) {
    for (int i = 0; i < width; i++)
        values[i] = scales ? number_load(E4M3, data, start + i) * scales[i / MOE_SCALE_BLOCK]
                           : number_load(type, data, start + i);
}

/* Leaves `values` as it is, which is zeros, for a token out of range. */
static void load_input(number_type type, const moe_up_params *p, int row, double *values) {
    const int source = p->row_to_token ? p->row_to_token[row] : row;
    if (p->row_to_token && (source < 0 || source >= p->tokens)) return;
    const float *scales = p->in_scales ? p->in_scales + source * blocks_in(p->hidden) : NULL;
    load_scaled(type, p->in, source * moe_stride(p->in_stride, p->hidden), scales, p->hidden, values);
    if (!p->weights.scales || p->in_scales) return;
    for (int i = 0; i < p->hidden; i += MOE_SCALE_BLOCK)
        round_through_fp8(values + i, (int)moe_min(MOE_SCALE_BLOCK, p->hidden - i));
}

static void load_weights(number_type type, const moe_up_params *p, int expert, int row, double *values) {
    const int64_t halves = moe_activation_inputs(p->activation, 1);
    const int64_t row_stride = moe_stride(p->weights.row_stride, p->hidden);
    const int64_t expert_stride = moe_stride(p->weights.expert_stride, halves * p->intermediate * row_stride);
    const bool interleaved = p->activation.gate == MOE_GATE_INTERLEAVED;
    const int half = interleaved ? row % 2 : row / p->intermediate;
    const int column = interleaved ? row / 2 : row % p->intermediate;
    const int64_t scale_row = (expert * halves + half) * blocks_in(p->intermediate) + column / MOE_SCALE_BLOCK;
    const float *scales = p->weights.scales ? (const float *)p->weights.scales + scale_row * blocks_in(p->hidden) : NULL;
    load_scaled(type, p->weights.data, expert * expert_stride + row * row_stride, scales, p->hidden, values);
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

    for (int o = 0; o < outputs; o++) {
        load_weights(type, p, expert, o, weights);
        const double bias = p->weights.bias ? number_load(type, p->weights.bias, expert * outputs + o) : 0;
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
    free(weights);
}
