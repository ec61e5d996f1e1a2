// A small case may have widths that no model has, and that the GEMMs refuse in its format. Zeros make them fit.
#pragma once

#include "case_weights.h"

#include <string.h>

typedef struct matrix_size {
    int64_t rows, row_bytes;
} matrix_size;

// Cuts or extends each of `count` matrices, with zeros.
static inline const void *resized(const void *array, int64_t count, matrix_size from, matrix_size to) {
    if (!array || (from.rows == to.rows && from.row_bytes == to.row_bytes)) return array;
    const size_t bytes = count * to.rows * to.row_bytes;
    char *result = (char *)memset(allocate(bytes), 0, bytes);
    for (int64_t matrix = 0; matrix < count; matrix++)
        for (int64_t row = 0; row < moe_min(from.rows, to.rows); row++)
            memcpy(result + (matrix * to.rows + row) * to.row_bytes,
                   (const char *)array + (matrix * from.rows + row) * from.row_bytes,
                   moe_min(from.row_bytes, to.row_bytes));
    return result;
}

static inline void pad_weights(moe_expert_weights *w, moe_weights_shape from, moe_weights_shape to) {
    const int64_t parts = moe_weights_gate(from) == MOE_GATE_CONCATENATED ? 2 : 1, count = from.experts * parts;
    const int64_t rows = moe_weights_out(from) / parts, new_rows = moe_weights_out(to) / parts;
    const int32_t in = moe_weights_in(from), new_in = moe_weights_in(to), bits = moe_format_bits(w->format);
    const int64_t row_bytes = moe_stride(w->row_stride, in) * bits / 8;
    w->row_stride = moe_weights_row_stride(w->format, new_in);
    w->data = resized(w->data, count, {rows, row_bytes}, {new_rows, moe_stride(w->row_stride, new_in) * bits / 8});
    if (rows == new_rows && in == new_in) return;

    const int64_t groups = moe_ceil_div(in, moe_group_of(w, in)),
                  new_groups = moe_ceil_div(new_in, moe_group_of(w, new_in));
    const int scale_bytes = moe_scale_type_bytes(w->scale_type);
    w->bias = resized(w->bias, count, {rows, 2}, {new_rows, 2});
    w->scales = resized(w->scales, count, {rows, groups * scale_bytes}, {new_rows, new_groups * scale_bytes});
    w->zeros = resized(w->zeros, count, {rows * bits / 32, groups * 4}, {new_rows * bits / 32, new_groups * 4});
}

static inline const void *resized_tokens(const void *tokens, int64_t count, int64_t hidden, int64_t new_hidden) {
    return resized(tokens, count, {1, 2 * hidden}, {1, 2 * new_hidden});
}

static inline moe_layer_params padded_layer(const moe_layer_params &p) {
    moe_layer_params padded = p;
    padded.hidden = (int32_t)moe_round_up(p.hidden, moe_format_width_unit(p.up.format));
    padded.intermediate = (int32_t)moe_round_up(p.intermediate, moe_format_width_unit(p.up.format));
    pad_weights(&padded.up, shape_of(&p, MOE_PROJECTION_UP), shape_of(&padded, MOE_PROJECTION_UP));
    pad_weights(&padded.down, shape_of(&p, MOE_PROJECTION_DOWN), shape_of(&padded, MOE_PROJECTION_DOWN));
    padded.in = resized_tokens(p.in, p.gating.tokens, p.hidden, padded.hidden);
    padded.addend = resized_tokens(p.addend, p.gating.tokens, p.hidden, padded.hidden);
    return padded;
}
