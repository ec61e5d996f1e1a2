// Gather's arithmetic. A fused kernel gets the same bits by starting its sums at +0 and calling, in this order:
// accumulate for each live slot, in slot order, on values as their row's type holds them; multiply_all by any factor;
// accumulate for the addend, with its factor or 1, and then for the residual; and pack<Out>, the one rounding.
#pragma once

#include "../access.cuh"
#include "../element8.cuh"

namespace moe_detail {

template <int N>
MOE_DEVICE void accumulate(float weight, const float (&values)[N], float (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = multiply_add(weight, values[i], sums[i]);
}

template <typename T, int N>
MOE_DEVICE void accumulate(float weight, const packed<T, N> &vector, float (&sums)[N]) {
    float values[N];
    unpack(vector, values);
    accumulate(weight, values, sums);
}

static inline float factor_or_one(float factor) { return factor == 0 ? 1.0F : factor; }
MOE_DEVICE float scale_or_one(const float *scale) { return scale ? *scale : 1.0F; }
MOE_DEVICE float inverse_or_one(const float *scale) { return scale ? divide(1.0F, *scale) : 1.0F; }

static constexpr int lesser(int a, int b) { return a < b ? a : b; }

// The elements in a vector, such that the widest type moves in 16-byte accesses and all in whole sectors.
template <typename A, typename B, typename C = A>
constexpr int common_length = lesser(vector_length<A>, lesser(vector_length<B>, vector_length<C>));

} // namespace moe_detail
