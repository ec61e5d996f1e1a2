// The rows that weights multiply, as the MMA wants them. Weights are read as they lie, so it is these rows whose K is
// reordered, within each chunk. They are padded with zeros to a whole step.
//
// Narrow codes are cheapest to widen to f16, so their operand is f16 whatever the tokens are. Powers of two keep it in
// range, and the f32 sums are multiplied by their inverses.
#pragma once

#include "job.cuh"

#include <type_traits>

namespace moe_detail::decode {

template <typename Weight>
using operand = std::conditional_t<format<Weight>::bits == 16, Weight, __half>;

// Lane c of a quad gets word c of each vector of weights from ldmatrix, and loads vector c of a chunk of the operand:
//
//     16 bits   a chunk is four vectors     2c, 2c + 1, and the same from 8, 16 and 24 on
//      8 bits   two                         4c to 4c + 3, and the same from 16 on
//      4 bits   one                         8c + 0, 4, 1, 5, 2, 6, 3, 7, as codes are widened in pairs four apart
template <typename Weight>
MOE_DEVICE unsigned position_of(unsigned k) {
    constexpr unsigned in_word = 32 / format<Weight>::bits, in_vector = 4 * in_word;
    if constexpr (in_word == 8) return k / 8 * 8 + k % 4 * 2 + k / 4 % 2;
    return k / 32 * 32 + k / in_word % 4 * 8 + k % 32 / in_vector * in_word + k % in_word;
}

// Elements `k` to k + 7 of a row, for a multiple of 8.
template <typename Weight>
MOE_DEVICE void store_octet(char *row, int k, const float (&values)[8]) {
    constexpr bool apart = format<Weight>::bits == 4;
    uint32_t *first = reinterpret_cast<uint32_t *>(row) + position_of<Weight>(k) / 2;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const float pair[] = {values[apart ? i : 2 * i], values[apart ? i + 4 : 2 * i + 1]};
        first[position_of<Weight>(apart ? i : 2 * i) / 2] = element<operand<Weight>>::narrow(pair);
    }
}

// Leaves NaN out.
MOE_DEVICE float largest_magnitude(const float (&values)[8], float largest = 0) {
#pragma unroll
    for (const float value : values) largest = max_of_numbers(largest, magnitude(value));
    return largest;
}

struct power_of_two {
    float value, inverse;
};

// What brings the largest of a warp's magnitudes to between 2^6 and 2^7. Then f16 holds 20 binades below it in full,
// and sums of products stay far inside f32.
MOE_DEVICE power_of_two scale_for(float largest) {
    const int exponent = max(int(__reduce_max_sync(all_lanes, __float_as_uint(largest)) >> 23) - 6, 1);
    return {__int_as_float((254 - exponent) << 23), __int_as_float(exponent << 23)};
}

MOE_DEVICE char *token_rows(const job &j, const matrix &m) {
    return (j.tokens_in_smem ? dynamic_shared<char>() : j.workspace) + m.operand;
}

// [slices][MOE_DECODE_TOKENS]
MOE_DEVICE float *token_factors(const job &j, const matrix &m) {
    return reinterpret_cast<float *>(token_rows(j, m) + j.tokens * m.pitch);
}

// A warp takes a slice of a token at a time. Each block makes its own copy in shared memory, or else all share the
// making of one in the workspace.
template <typename T, typename Weight>
MOE_DEVICE void stage_tokens(const job &j, const matrix &m, int live_tokens) {
    constexpr int batch = 2; // loads in flight
    const int slices = (j.hidden + MOE_DECODE_SLICE - 1) / MOE_DECODE_SLICE;
    const int warps = block_warps() * (j.tokens_in_smem ? 1 : int(gridDim.x));
    const int first = j.tokens_in_smem ? warp_index() : warp_index() * int(gridDim.x) + int(blockIdx.x);
#pragma unroll 1
    for (int start = first; start < slices * j.tokens; start += batch * warps) {
        packed<T, 8> octets[batch] = {};
        int tokens[batch], slice[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            slice[i] = quotient(start + i * warps, j.by_tokens);
            tokens[i] = start + i * warps - slice[i] * j.tokens;
            const int k = slice[i] * MOE_DECODE_SLICE + lane_index() * 8;
            const T *in = static_cast<const T *>(j.in) + tokens[i] * j.in_stride + k;
            if (k < j.hidden && tokens[i] < live_tokens) octets[i] = *reinterpret_cast<const packed<T, 8> *>(in);
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (slice[i] >= slices) break;
            float values[8];
            unpack(octets[i], values);
            power_of_two scale = {1, 1};
            if constexpr (!is_same<T, operand<Weight>>) {
                scale = scale_for(largest_magnitude(values));
                multiply_all(scale.value, values);
            }
            store_octet<Weight>(token_rows(j, m) + tokens[i] * m.pitch, slice[i] * MOE_DECODE_SLICE + lane_index() * 8,
                                values);
            // The last token also fills the columns that have none.
            if (lane_index() < MOE_DECODE_TOKENS && min(lane_index(), j.tokens - 1) == tokens[i])
                token_factors(j, m)[slice[i] * MOE_DECODE_TOKENS + lane_index()] =
                    multiply(scale.inverse, format<Weight>::f16_gain);
        }
    }
}

} // namespace moe_detail::decode
