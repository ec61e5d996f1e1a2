// One projection's weights as kernels take them, and where their codes and scales lie.
//
// An output column has a row of weights in half 0 (its gate, or its only row) and, with a gate, one in half 1. Kernels
// read a row in vectors of 16 bytes.
#pragma once

#include "../device.cuh"

namespace moe_detail {

// Turns a column and a half into a row.
struct row_numbering {
    int32_t column_step, half_step;
};

// Defaults are resolved, and strides count bytes.
struct weight_matrix {
    const char *codes;
    int64_t row_bytes, expert_bytes;
    int32_t k_bytes; // of a row, less its padding. In FP8 its last vector may be half full
    int32_t columns, halves;
    row_numbering rows;
    const void *bias;

    const char *scales; // [experts, scale_rows, groups]
    moe_weight_scale_type scale_type;
    int32_t scale_bytes, scale_rows, group, groups;
    row_numbering scale_numbering; // gives a row of scales, once shifted right by block_bits
    int32_t block_bits;
    uint32_t group_reciprocal; // 2^32 over the vectors in a group, rounded up; 0 for a whole row
    bool scales_columns;       // FP8 by row or by tensor: the scale can wait for the f32 sum

    const float *global_scales;
    const char *zeros, *shifts;
    bool signed_codes;
};

// For weights that have passed their check, with `columns` outputs of `k` inputs. Down has MOE_GATE_NONE.
static inline weight_matrix weight_matrix_of(const moe_expert_weights &weights, int32_t columns, int32_t k,
                                             moe_gate_layout gate) {
    const moe_weight_format format = moe_format_of(&weights);
    const int bits = moe_format_bits(format), halves = gate == MOE_GATE_NONE ? 1 : 2;
    const int64_t rows = int64_t(halves) * columns, row_stride = moe_stride(weights.row_stride, k);
    weight_matrix w = {};
    w.codes = static_cast<const char *>(weights.data);
    w.row_bytes = row_stride * bits / 8;
    w.expert_bytes = moe_stride(weights.expert_stride, rows * row_stride) * bits / 8;
    w.k_bytes = k * bits / 8;
    w.columns = columns;
    w.halves = halves;
    w.rows = gate == MOE_GATE_INTERLEAVED ? row_numbering{2, 1} : row_numbering{1, columns};
    w.bias = weights.bias;
    if (format == MOE_FORMAT_16_BIT) return w;

    const int32_t group = moe_group_of(&weights, k);
    w.scales = static_cast<const char *>(weights.scales);
    w.scale_type = moe_scale_type_of(&weights);
    w.scale_bytes = moe_scale_type_bytes(w.scale_type);
    w.scale_rows = int32_t(moe_scale_rows(&weights, rows, halves));
    w.group = group;
    w.groups = int32_t(moe_ceil_div(k, group));
    w.scale_numbering = w.rows;
    if (w.groups > 1) w.group_reciprocal = uint32_t(moe_min(moe_ceil_div(128LL << 32, group * bits), UINT32_MAX));
    if (format == MOE_FORMAT_FP8) {
        w.scales_columns = weights.fp8_scaling >= MOE_FP8_ROW;
        w.block_bits = w.scales_columns ? 0 : ceil_log2(MOE_SCALE_BLOCK);
        if (weights.fp8_scaling == MOE_FP8_TENSOR) w.scale_numbering = {0, 1};
        if (weights.fp8_scaling == MOE_FP8_BLOCK)
            w.scale_numbering = {1, int32_t(moe_round_up(columns, MOE_SCALE_BLOCK))};
    }
    w.global_scales = weights.global_scales;
    w.zeros = static_cast<const char *>(weights.zeros);
    w.shifts = static_cast<const char *>(weights.shifts);
    w.signed_codes = weights.signed_codes;
    return w;
}

MOE_INLINE int row_number(row_numbering numbering, int column, int half) {
    return column * numbering.column_step + half * numbering.half_step;
}

// Also the column's place in the bias and in the pre-activation.
MOE_INLINE int weight_row(const weight_matrix &w, int column, int half) { return row_number(w.rows, column, half); }

MOE_DEVICE const char *row_address(const weight_matrix &w, int expert, int column, int half) {
    return w.codes + expert * w.expert_bytes + weight_row(w, column, half) * w.row_bytes;
}

// Of the row's first scale in `scales`, and likewise in `shifts`.
MOE_DEVICE int64_t scales_offset(const weight_matrix &w, int expert, int column, int half) {
    const int row = row_number(w.scale_numbering, column, half) >> w.block_bits;
    return (int64_t(expert) * w.scale_rows + row) * (w.groups * w.scale_bytes);
}

// Of the word with the row's first zero point, in `zeros`. Rows share it, at `bits` each.
MOE_DEVICE int64_t zeros_offset(const weight_matrix &w, int expert, int column, int half, int bits) {
    return (int64_t(expert) * w.scale_rows + weight_row(w, column, half)) * bits / 32 * (w.groups * 4);
}

} // namespace moe_detail
