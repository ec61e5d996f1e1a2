// A warp's products for one stage of the router. Tokens are the MMA's A operand, and weights its B.
#pragma once

#include "../ptx/mma.cuh"
#include "tile.cuh"

namespace moe_detail::router {

template <typename Tile>
using accum_tiles = float[Tile::warp_m / 16][Tile::warp_n / 8][4];

// Takes the leading bf16 off two floats, as a pair, and leaves the exact remainders. Three of these take all 24 bits.
MOE_DEVICE uint32_t peel_bf16(float (&values)[2]) {
    const uint32_t pair = __byte_perm(__float_as_uint(values[0]), __float_as_uint(values[1]), 0x7632);
#pragma unroll
    for (float &value : values) value = subtract(value, __uint_as_float(__float_as_uint(value) & 0xFFFF0000U));
    return pair;
}

// 16 tokens by 16 of K for each of the warp's MMAs along M. `tokens` is the shared address of the first.
template <typename Tile, typename T>
MOE_DEVICE void load_tokens(uint32_t tokens, uint32_t (&a)[Tile::warp_m / 16][4]) {
    const uint32_t lane_row = tokens + lane_index() % 16 * row_pitch<Tile, T> + lane_index() / 16 * 16;
#pragma unroll
    for (int m = 0; m < Tile::warp_m / 16; m++) ldmatrix(a[m], lane_row + m * 16 * row_pitch<Tile, T>);
}

template <typename Tile, typename T>
MOE_DEVICE void multiply_k16(uint32_t tokens, const T *weights, accum_tiles<Tile> &accum) {
    constexpr int pitch = row_pitch<Tile, T>;
    uint32_t a[Tile::warp_m / 16][4];
    load_tokens<Tile, T>(tokens, a);
    // One ldmatrix is both halves of K for 8 experts, then for the next 8.
    const int lane = lane_index();
    const uint32_t lane_row = shared_address(weights) + (lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
#pragma unroll
    for (int n = 0; n < Tile::warp_n / 8; n += 2) {
        uint32_t b[4];
        ldmatrix(b, lane_row + n * 8 * pitch);
#pragma unroll
        for (int m = 0; m < Tile::warp_m / 16; m++) {
            mma_sync<T>(accum[m][n], a[m], b[0], b[1]);
            mma_sync<T>(accum[m][n + 1], a[m], b[2], b[3]);
        }
    }
}

// An f32 weight is the exact sum of three bf16, and an f16 token of two, so bf16 MMAs lose nothing of either.
template <typename Tile, typename T>
MOE_DEVICE void multiply_k16(uint32_t tokens, const float *weights, accum_tiles<Tile> &accum) {
    constexpr int pitch = row_pitch<Tile, float> / 4, token_terms = is_same<T, __half> ? 2 : 1, weight_terms = 3;
    uint32_t a[token_terms][Tile::warp_m / 16][4];
    load_tokens<Tile, T>(tokens, a[0]);
    if constexpr (token_terms == 2) {
#pragma unroll
        for (int i = 0; i < Tile::warp_m / 16 * 4; i++) {
            float pair[2];
            element<T>::widen(a[0][i / 4][i % 4], pair);
            a[0][i / 4][i % 4] = peel_bf16(pair);
            a[1][i / 4][i % 4] = peel_bf16(pair);
        }
    }

    const float *lane_pair = weights + lane_index() / 4 * pitch + lane_index() % 4 * 2;
#pragma unroll
    for (int n = 0; n < Tile::warp_n / 8; n++) {
        const float2 first = *reinterpret_cast<const float2 *>(lane_pair + n * 8 * pitch);
        const float2 last = *reinterpret_cast<const float2 *>(lane_pair + n * 8 * pitch + 8);
        float pairs[2][2] = {{first.x, first.y}, {last.x, last.y}};
#pragma unroll
        for (int w = 0; w < weight_terms; w++) {
            const uint32_t b0 = peel_bf16(pairs[0]), b1 = peel_bf16(pairs[1]);
#pragma unroll
            for (int t = 0; t < token_terms; t++)
#pragma unroll
                for (int m = 0; m < Tile::warp_m / 16; m++) mma_sync<__nv_bfloat16>(accum[m][n], a[t][m], b0, b1);
        }
    }
}

} // namespace moe_detail::router
