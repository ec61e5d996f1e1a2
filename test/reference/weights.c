#include "reference/weights.h"

#include <math.h>

weights_shape up_weights_shape(number_type type, int32_t experts, int32_t hidden, int32_t intermediate,
                               moe_gate_layout gate) {
    return (weights_shape){type, experts, gate == MOE_GATE_NONE ? intermediate : 2 * intermediate, hidden, gate};
}

weights_shape down_weights_shape(number_type type, int32_t experts, int32_t hidden, int32_t intermediate) {
    return (weights_shape){type, experts, hidden, intermediate, MOE_GATE_NONE};
}

unsigned code_load(int bits, const void *array, int64_t index) {
    const uint8_t *bytes = (const uint8_t *)array + index * bits / 8;
    if (bits == 4) return index % 2 ? *bytes >> 4 : *bytes & 15;
    return bits == 8 ? *bytes : bytes[0] + 256U * bytes[1];
}

void code_store(int bits, void *array, int64_t index, unsigned code) {
    uint8_t *bytes = (uint8_t *)array + index * bits / 8;
    if (bits == 4) code = index % 2 ? (*bytes & 15) | code << 4 : (*bytes & 0xF0) | (code & 15);
    bytes[0] = (uint8_t)code;
    if (bits == 16) bytes[1] = (uint8_t)(code >> 8);
}

static number_type scale_number_type(moe_weight_scale_type type) {
    switch (type) {
    case MOE_WEIGHT_SCALE_F32: return F32;
    case MOE_WEIGHT_SCALE_BF16: return BF16;
    case MOE_WEIGHT_SCALE_F16: return F16;
    default: return E4M3;
    }
}

double weight_scale_load(moe_weight_scale_type type, const void *array, int64_t index) {
    if (type != MOE_WEIGHT_SCALE_E8M0) return number_load(scale_number_type(type), array, index);
    const int byte = ((const uint8_t *)array)[index];
    return byte == 255 ? NAN : ldexp(1, byte - 127);
}

void weight_scale_store(moe_weight_scale_type type, void *array, int64_t index, double value) {
    if (type != MOE_WEIGHT_SCALE_E8M0)
        number_store(scale_number_type(type), array, index, value);
    else
        ((uint8_t *)array)[index] = isnan(value) ? 255 : (uint8_t)fmin(fmax(round(log2(fabs(value))) + 127, 0), 254);
}

static int64_t blocks_of(int64_t count, int64_t block) { return (count + block - 1) / block; }

weights_layout weights_layout_of(const moe_expert_weights *w, weights_shape shape) {
    static const struct {
        int bits, group;
        moe_weight_scale_type scale_type;
    } formats[] = {
        [MOE_FORMAT_16_BIT] = {16, 0, MOE_WEIGHT_SCALE_DEFAULT}, [MOE_FORMAT_FP8] = {8, 0, MOE_WEIGHT_SCALE_F32},
        [MOE_FORMAT_MXFP4] = {4, 32, MOE_WEIGHT_SCALE_E8M0},     [MOE_FORMAT_NVFP4] = {4, 16, MOE_WEIGHT_SCALE_E4M3},
        [MOE_FORMAT_INT4] = {4, 0, MOE_WEIGHT_SCALE_DEFAULT},    [MOE_FORMAT_INT8] = {8, 0, MOE_WEIGHT_SCALE_DEFAULT},
    };
    weights_layout layout = {.format = w->format, .halves = shape.gate == MOE_GATE_NONE ? 1 : 2};
    if (layout.format == MOE_FORMAT_DEFAULT) layout.format = w->scales ? MOE_FORMAT_FP8 : MOE_FORMAT_16_BIT;
    layout.scale_type = w->scale_type ? w->scale_type : formats[layout.format].scale_type;
    layout.bits = formats[layout.format].bits;
    layout.scale_bytes = (int)number_size(scale_number_type(layout.scale_type));
    layout.row_stride = w->row_stride ? w->row_stride : shape.in;
    layout.expert_stride = w->expert_stride ? w->expert_stride : shape.out * layout.row_stride;
    layout.group = w->group ? w->group : formats[layout.format].group;
    layout.scale_rows = shape.out;
    if (layout.format == MOE_FORMAT_FP8) {
        const int64_t rows[] = {[MOE_FP8_BLOCK] = layout.halves * blocks_of(shape.out / layout.halves, 128),
                                [MOE_FP8_FUSED_BLOCK] = blocks_of(shape.out, 128),
                                [MOE_FP8_ROW] = shape.out,
                                [MOE_FP8_TENSOR] = layout.halves};
        layout.scale_rows = rows[w->fp8_scaling];
        if (w->fp8_scaling == MOE_FP8_BLOCK || w->fp8_scaling == MOE_FP8_FUSED_BLOCK) layout.group = 128;
    }
    if (layout.group == 0) layout.group = shape.in;
    layout.groups = blocks_of(shape.in, layout.group);
    return layout;
}

/* 0 for a row of the gate or of an ungated matrix, 1 for a row of up. */
static int half_of(weights_shape shape, int32_t row) {
    if (shape.gate == MOE_GATE_NONE) return 0;
    return shape.gate == MOE_GATE_INTERLEAVED ? row % 2 : row >= shape.out / 2;
}

int64_t weights_scale_index(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row) {
    const weights_layout layout = weights_layout_of(w, shape);
    const int half = half_of(shape, row);
    const int32_t channel = shape.gate == MOE_GATE_INTERLEAVED ? row / 2 : row - half * (shape.out / 2);
    const int64_t rows[] = {[MOE_FP8_BLOCK] = half * (layout.scale_rows / 2) + channel / 128,
                            [MOE_FP8_FUSED_BLOCK] = row / 128,
                            [MOE_FP8_ROW] = row,
                            [MOE_FP8_TENSOR] = half};
    return (expert * layout.scale_rows + (layout.format == MOE_FORMAT_FP8 ? rows[w->fp8_scaling] : row)) *
           layout.groups;
}

static double code_value(const moe_expert_weights *w, const weights_layout *layout, number_type type, int64_t index) {
    static const double e2m1[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
    if (layout->format == MOE_FORMAT_16_BIT) return number_load(type, w->data, index);
    if (layout->format == MOE_FORMAT_FP8) return number_load(E4M3, w->data, index);
    const int code = (int)code_load(layout->bits, w->data, index), codes = 1 << layout->bits;
    if (layout->format == MOE_FORMAT_MXFP4 || layout->format == MOE_FORMAT_NVFP4) return e2m1[code];
    return w->signed_codes && code >= codes / 2 ? code - codes : code;
}

static double zero_of(const moe_expert_weights *w, const weights_layout *layout, int64_t row_of_all, int64_t group) {
    if ((layout->format != MOE_FORMAT_INT4 && layout->format != MOE_FORMAT_INT8) || w->signed_codes) return 0;
    if (!w->zeros) return 1 << (layout->bits - 1);
    const int fields = 32 / layout->bits;
    return code_load(layout->bits, w->zeros,
                     (row_of_all / fields * layout->groups + group) * fields + row_of_all % fields);
}

static void read_columns(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row, int64_t column,
                         int64_t end, double *values) {
    const weights_layout layout = weights_layout_of(w, shape);
    const int64_t first_code = expert * layout.expert_stride + row * layout.row_stride;
    const int64_t first_scale = weights_scale_index(w, shape, expert, row);
    const double global = w->global_scales ? w->global_scales[expert * layout.halves + half_of(shape, row)] : 1;
    while (column < end) {
        const int64_t group = column / layout.group, index = first_scale + group;
        const double scale = w->scales ? weight_scale_load(layout.scale_type, w->scales, index) * global : 1;
        const double shift = w->shifts ? weight_scale_load(layout.scale_type, w->shifts, index) : -0.0;
        const double zero = zero_of(w, &layout, (int64_t)expert * shape.out + row, group);
        for (; column < end && column < (group + 1) * layout.group; column++)
            *values++ = (code_value(w, &layout, shape.type, first_code + column) - zero) * scale + shift;
    }
}

void reference_weight_row(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row,
                          double *values) {
    read_columns(w, shape, expert, row, 0, shape.in, values);
}

double reference_weight_at(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row,
                           int32_t column) {
    double value = NAN;
    read_columns(w, shape, expert, row, column, column + 1, &value);
    return value;
}

double reference_bias(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row) {
    return w->bias ? number_load(shape.type, w->bias, (int64_t)expert * shape.out + row) : 0;
}
