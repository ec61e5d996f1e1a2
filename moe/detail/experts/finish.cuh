// From f32 sums to results: the arithmetic of every kernel's epilogue, on the values that one thread holds.
//
// A Places type says where those lie: value i of `count` is in the thread's row row_of(i) of `rows`, and in its column
// column_of(i) of `columns`. A thread at an edge repeats the last real row or column, and discards those results.
#pragma once

#include "../activation.cuh"
#include "../quant/quantiser.cuh"
#include "projection.cuh"

namespace moe_detail {

// Each option here is one branch for all the values, and its loads travel together.
template <int Rows>
MOE_DEVICE void load_row_factors(const projection &p, const int (&rows)[Rows], float (&factors)[Rows]) {
    if (!p.factors) return;
    int slots[Rows];
#pragma unroll
    for (int r = 0; r < Rows; r++) slots[r] = p.row_to_slot ? p.row_to_slot[rows[r]] : rows[r];
#pragma unroll
    for (int r = 0; r < Rows; r++) factors[r] = in_range(slots[r], p.slots) ? p.factors[slots[r]] : 0.0F;
}

template <typename T>
MOE_DEVICE float column_bias(const weight_matrix &w, int expert, int column, int half) {
    const T *bias = static_cast<const T *>(w.bias) + int64_t(expert) * (w.halves * w.columns);
    return to_f32(bias[weight_row(w, column, half)]);
}

// factor * (scale * sum) + bias. `scale(c)` and `bias(c)` are called only if the weights have such a thing.
template <typename Weight, typename Places, typename Scale, typename Bias>
MOE_DEVICE void to_pre_activation(const projection &p, float (&values)[Places::count],
                                  const float (&factors)[Places::rows], Scale scale, Bias bias) {
    const auto apply = [&](auto term, float (*operation)(float, float)) {
#pragma unroll
        for (int c = 0; c < Places::columns; c++) {
            const float operand = term(c);
#pragma unroll
            for (int i = 0; i < Places::count; i++)
                if (Places::column_of(i) == c) values[i] = operation(values[i], operand);
        }
    };
    if (has_column_scales<Weight>(p.weights)) apply(scale, multiply);
    if (p.factors) {
#pragma unroll
        for (int i = 0; i < Places::count; i++) values[i] = multiply(values[i], factors[Places::row_of(i)]);
    }
    if (p.weights.bias) apply(bias, add);
}

// These are false at compile time in a kernel that is never asked for the encoding.
template <typename Types>
MOE_DEVICE bool writes_e4m3(const projection &p) {
    return Types::fp8_tokens && p.out_encoding == out_encoding::e4m3;
}

template <typename Types>
MOE_DEVICE bool writes_scales(const projection &p) {
    return writes_e4m3<Types>(p) || (is_same<typename Types::T, __half> && p.out_encoding == out_encoding::scaled_f16);
}

// Of a block of the output whose largest magnitude is `amax`. In f16 a NaN or an infinity speaks for itself.
template <typename Types>
MOE_DEVICE group_scale out_scale(const projection &p, float amax) {
    if (writes_e4m3<Types>(p)) return scale_for<__nv_fp8_e4m3>(amax);
    constexpr uint32_t exponent_bits = 0x7F800000U, one = 127U << 23;
    const uint32_t bits = __float_as_uint(amax);
    const bool overflows = bits > __float_as_uint(65504.0F) && bits < exponent_bits;
    const uint32_t scale = overflows ? (bits & exponent_bits) - (14U << 23) : one; // leaves amax under 2^15
    return {__uint_as_float(scale), __uint_as_float(2 * one - scale)};
}

} // namespace moe_detail
