// The one description of a grouped GEMM that every kernel takes, and how its operands are addressed.
#pragma once

#include "../element.cuh"

namespace moe_detail {

// Defaults are resolved and strides count bytes. Down is up with no gate, activation, gather or factors.
struct projection {
    int32_t experts, rows;
    int32_t in_width, out_width; // a gate doubles the weights' rows, not out_width
    const int32_t *offsets, *counts;

    const char *weights;
    int64_t weight_row_bytes, expert_bytes;
    const float *weight_scales;
    const void *bias;

    const char *in;
    int64_t in_row_bytes;
    const float *in_scales;
    const int32_t *row_to_token;
    int32_t in_rows;

    int32_t slots;
    const float *factors;
    const int32_t *row_to_slot;

    char *out, *pre_activation;
    int64_t out_row_bytes, pre_activation_row_bytes;
    float *out_scales;

    moe_activation activation;
    bool activated, batch_invariant;

    // Hints from the layer, which change no result of a batch-invariant call.
    int32_t expected_rows; // one rank of many fills only its share of `rows`
    struct {
        const char *weights; // of the projection that follows, to prefetch; may be null
        int64_t expert_bytes;
        int32_t column_bytes; // an expert's weights, over our out_width
    } next;
};

// Both of these take params that have passed their check.
static inline projection up_projection(const moe_up_params &up) {
    const auto element_bytes = [](const void *scales) { return scales ? 1 : 2; };
    const int64_t weight_rows = moe_activation_inputs(up.activation, up.intermediate);
    const int64_t row_stride = moe_stride(up.weights.row_stride, up.hidden);
    projection p = {};
    p.experts = up.experts;
    p.rows = p.expected_rows = up.rows;
    p.in_width = up.hidden;
    p.out_width = up.intermediate;
    p.offsets = up.offsets;
    p.counts = up.counts;
    p.weights = static_cast<const char *>(up.weights.data);
    p.weight_row_bytes = row_stride * element_bytes(up.weights.scales);
    p.expert_bytes = moe_stride(up.weights.expert_stride, weight_rows * row_stride) * element_bytes(up.weights.scales);
    p.weight_scales = static_cast<const float *>(up.weights.scales);
    p.bias = up.weights.bias;
    p.in = static_cast<const char *>(up.in);
    p.in_row_bytes = moe_stride(up.in_stride, up.hidden) * element_bytes(up.in_scales);
    p.in_scales = up.in_scales;
    p.row_to_token = up.row_to_token;
    p.in_rows = up.row_to_token ? up.tokens : up.rows;
    p.slots = up.row_to_slot ? up.slots : up.rows;
    p.factors = up.factors;
    p.row_to_slot = up.row_to_slot;
    p.out = static_cast<char *>(up.out);
    p.pre_activation = static_cast<char *>(up.pre_activation);
    p.out_row_bytes = moe_stride(up.out_stride, up.intermediate) * element_bytes(up.out_scales);
    p.pre_activation_row_bytes = moe_stride(up.pre_activation_stride, weight_rows) * 2;
    p.out_scales = up.out_scales;
    p.activation = up.activation;
    p.activated = true;
    p.batch_invariant = up.batch_invariant;
    return p;
}

static inline projection down_projection(const moe_down_params &down) {
    projection p = up_projection(moe_down_as_up(&down));
    p.activated = false;
    return p;
}

MOE_INLINE bool is_gated(const projection &p) { return p.activation.gate != MOE_GATE_NONE; }

// An output column has a row of weights in half 0 (its gate, or its only row) and, with a gate, one in half 1.
MOE_INLINE int weight_halves(const projection &p) { return is_gated(p) ? 2 : 1; }

// Also the column's place in the bias and in the pre-activation.
MOE_INLINE int weight_row(const projection &p, int column, int half) {
    return p.activation.gate == MOE_GATE_INTERLEAVED ? 2 * column + half : half * p.out_width + column;
}

MOE_INLINE int scale_blocks(int width) { return int((unsigned(width) + MOE_SCALE_BLOCK - 1) / MOE_SCALE_BLOCK); }

MOE_DEVICE const char *weight_address(const projection &p, int expert, int column, int half) {
    return p.weights + expert * p.expert_bytes + weight_row(p, column, half) * p.weight_row_bytes;
}

// The scales along that row, one for each block of in_width.
MOE_DEVICE const float *weight_scale_address(const projection &p, int expert, int column, int half) {
    const int64_t scale_row =
        int64_t(expert * weight_halves(p) + half) * scale_blocks(p.out_width) + unsigned(column) / MOE_SCALE_BLOCK;
    return p.weight_scales + scale_row * scale_blocks(p.in_width);
}

struct row_span {
    int first, count;
};

// Lies inside [0, p.rows) whatever offsets and counts hold. Any expert from 0 up may be asked for. It has no branch, so
// that the loads of several calls travel together.
MOE_DEVICE row_span expert_rows(const projection &p, int expert) {
    const int count = p.counts ? p.counts[min(expert, p.experts - 1)] : INT32_MAX;
    const int first = min(max(p.offsets[min(expert, p.experts)], 0), p.rows);
    const int room = min(max(p.offsets[min(expert + 1, p.experts)], first), p.rows) - first;
    return {first, min(max(count, 0), room)};
}

// The row of `in` behind a row. It may be any number: where is_source says no, the row reads zeros.
MOE_DEVICE int source_row(const projection &p, int row) { return p.row_to_token ? p.row_to_token[row] : row; }
MOE_DEVICE bool is_source(const projection &p, int source) { return in_range(source, p.in_rows); }

MOE_DEVICE const char *in_address(const projection &p, int source) { return p.in + unsigned(source) * p.in_row_bytes; }
MOE_DEVICE const float *in_scale_address(const projection &p, int source) {
    return p.in_scales + uint64_t(unsigned(source)) * unsigned(scale_blocks(p.in_width));
}

} // namespace moe_detail
