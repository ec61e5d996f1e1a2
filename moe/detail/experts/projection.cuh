// The one description of a grouped GEMM that every kernel takes, and how its rows are addressed.
#pragma once

#include "../expert_cursor.cuh"
#include "formats.cuh"

namespace moe_detail {

enum class out_encoding {
    plain, // T
    // These two have an f32 scale in out_scales for each 128 columns of a row.
    e4m3,
    scaled_f16, // the scale is a power of two, and 1 unless f16 would overflow
};

// Defaults are resolved and strides count bytes. Down is up with no gate, activation or gather.
struct projection {
    int32_t experts, rows;
    const int32_t *offsets, *counts;
    uint32_t *tile_counter;
    weight_matrix weights;

    const char *in;
    int64_t in_row_bytes;
    int32_t in_width, in_rows;
    const float *in_scales;
    const int32_t *row_to_token;

    const float *factors;
    const int32_t *row_to_slot;
    int32_t slots;

    char *out, *pre_activation;
    int64_t out_row_bytes, pre_activation_row_bytes;
    float *out_scales;
    moe_detail::out_encoding out_encoding;

    moe_activation activation;
    bool activated, batch_invariant;
    int32_t expected_rows; // a hint for the choice of kernel and tile: one rank of many fills only its share of `rows`
};

// Both of these take params that have passed their check.
static inline projection up_projection(const moe_up_params &up) {
    projection p = {};
    p.experts = up.experts;
    p.rows = p.expected_rows = up.rows;
    p.offsets = up.offsets;
    p.counts = up.counts;
    p.tile_counter = up.tile_counter;
    p.weights = weight_matrix_of(up.weights, up.intermediate, up.hidden, up.activation.gate);
    p.in = static_cast<const char *>(up.in);
    p.in_row_bytes = moe_stride(up.in_stride, up.hidden) * moe_rows_bits(up.in_scales) / 8;
    p.in_width = up.hidden;
    p.in_rows = up.row_to_token ? up.tokens : up.rows;
    p.in_scales = up.in_scales;
    p.row_to_token = up.row_to_token;
    p.factors = up.factors;
    p.row_to_slot = up.row_to_slot;
    p.slots = up.row_to_slot ? up.slots : up.rows;
    p.out = static_cast<char *>(up.out);
    p.pre_activation = static_cast<char *>(up.pre_activation);
    p.out_row_bytes = moe_stride(up.out_stride, up.intermediate) * moe_rows_bits(up.out_scales) / 8;
    p.pre_activation_row_bytes =
        2 * moe_stride(up.pre_activation_stride, moe_activation_inputs(up.activation, up.intermediate));
    p.out_scales = up.out_scales;
    p.out_encoding = up.out_scales ? out_encoding::e4m3 : out_encoding::plain;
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
MOE_INLINE int scale_blocks(int width) { return int((unsigned(width) + MOE_SCALE_BLOCK - 1) / MOE_SCALE_BLOCK); }

// Were the rows spread evenly.
static inline int rows_per_expert(const projection &p) { return int(moe_ceil_div(p.expected_rows, p.experts)); }

// Lies inside [0, p.rows) whatever offsets and counts hold. Any expert from 0 up may be asked for. It has no branch, so
// that the loads of several calls travel together.
MOE_DEVICE row_span rows_of_expert(const projection &p, int expert) {
    const int count = p.counts ? p.counts[min(expert, p.experts - 1)] : INT32_MAX;
    const int first = min(max(p.offsets[min(expert, p.experts)], 0), p.rows);
    const int room = min(max(p.offsets[min(expert + 1, p.experts)], first), p.rows) - first;
    return {first, min(max(count, 0), room)};
}

// A source is a row of `in`. It may be any number: where is_source says no, the row reads zeros.
MOE_DEVICE bool is_source(const projection &p, int source) { return in_range(source, p.in_rows); }
MOE_DEVICE const char *in_address(const projection &p, int source) { return p.in + unsigned(source) * p.in_row_bytes; }
MOE_DEVICE const float *in_scale_address(const projection &p, int source) {
    return p.in_scales + uint64_t(unsigned(source)) * unsigned(scale_blocks(p.in_width));
}

template <typename Element>
MOE_DEVICE Element *out_address(const projection &p, int row, int column) {
    return reinterpret_cast<Element *>(p.out + row * p.out_row_bytes) + column;
}

MOE_DEVICE float *out_scale_address(const projection &p, int row, int column) {
    return p.out_scales + int64_t(row) * scale_blocks(p.weights.columns) + unsigned(column) / MOE_SCALE_BLOCK;
}

template <typename T>
MOE_DEVICE T *pre_activation_address(const projection &p, int row, int column, int half) {
    return reinterpret_cast<T *>(p.pre_activation + row * p.pre_activation_row_bytes) +
           weight_row(p.weights, column, half);
}

// The types of one kernel. In is T, or E4M3 to meet FP8 weights on FP8 tensor cores.
template <typename Element, typename WeightType, typename InType>
struct operand_types {
    using T = Element;
    using Weight = WeightType;
    using In = InType;
    using Params = projection;
    static constexpr bool transposed = false; // see backward/tokens.cuh
    static constexpr bool widened = !is_same<Weight, In>, fp8_tokens = is_same<In, __nv_fp8_e4m3>;
};

} // namespace moe_detail
