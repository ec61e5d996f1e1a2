// The mma.sync kernel's main loops: a warp's share of one tile, from the pipeline's stages into registers.
//
// Weights are the A operand, and tokens come in groups of 8, of which those with no rows cost the tensor cores nothing.
// Of the tile's 256 lines by 128 tokens a warp has 64 by 64, in every second group. With weights to widen it has 32 by
// 128, so that no two warps widen the same ones.
#pragma once

#include "pipeline.cuh"

namespace moe_detail::sm80 {

template <typename Types>
using warp_places = slab_places<Types::widened ? 8 : 4>;

// As finish_tile takes them: for each half, 4 sums an MMA.
using warp_accum = float[2][most_rows / slab_rows * slab_values];

constexpr int mma_k_bytes = 32, line_mmas = line_bytes / mma_k_bytes;
constexpr int square_groups = 8; // of tokens, in a warp's 64 by 64

// A lane's addresses for ldmatrix, less the stage's. Short of registers, the compiler would work them out afresh after
// every barrier, with the tensor cores idle.
struct lane_offsets {
    uint32_t weights, tokens;
};

// Weights: 16 lines by 32 bytes. Tokens in 16 bits: two groups by 32 bytes. Otherwise one group by 64.
template <typename Types>
MOE_DEVICE lane_offsets find_lane_offsets() {
    using places = warp_places<Types>;
    using layout = stage_layout<Types>;
    const int lane = lane_index(), row = places::warp_row(warp_index()) + lane % 8;
    const int tokens = layout::bits == 16 ? layout::token_offset(row + lane / 16 * slab_rows, lane / 8 % 2)
                                          : layout::token_offset(row, lane / 8);
    const int column = places::warp_column(warp_index()), in_panel = column % group_columns;
    const int weights = Types::transposed
                            ? swizzled_offset(column - in_panel + lane / 16 * 8 + lane % 8, in_panel / 8 + lane / 8 % 2)
                            : swizzled_offset(column + lane % 16, lane / 16);
    return {pinned<uint32_t>(weights), pinned<uint32_t>(tokens)};
}

// Fragment m is the warp's 16 lines number m % 2 in half m / 2. Stages start on whole lines, so the XOR swizzles.
template <bool Transposed = false>
MOE_DEVICE void load_weights(uint32_t (&a)[4], uint32_t address, int m, int k) {
    if constexpr (Transposed)
        ldmatrix_trans(a, (address ^ m % 2 * mma_k_bytes) + (m / 2 * half_columns + k * 16) * line_bytes);
    else
        ldmatrix(a, (address ^ k * mma_k_bytes) + (m / 2 * half_columns + m % 2 * 16) * line_bytes);
}

MOE_DEVICE float *square_accum(warp_accum &accum, int m, int group) { return accum[m / 2] + 8 * group + 4 * (m % 2); }

// The MMAs run a step behind ldmatrix, so the tensor cores have work across each barrier too. A step's other work is
// dealt out among its four pairs of groups, in pieces that the scheduler's other warp can cover.
template <typename Types>
MOE_DEVICE void mainloop_16_bit(pipeline<Types> &loads, lane_offsets offsets, int groups, warp_accum &accum) {
    constexpr int pairs = square_groups / 2;
    struct fragments {
        uint32_t weights[4][4], tokens[pairs][4];
    } buffers[2] = {};
    const auto multiply_pair = [&](const fragments &from, int pair) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (2 * pair + i >= groups) return;
#pragma unroll
            for (int m = 0; m < 4; m++)
                mma_sync<typename Types::T>(square_accum(accum, m, 2 * pair + i), from.weights[m],
                                            from.tokens[pair][2 * i], from.tokens[pair][2 * i + 1]);
        }
    };
#pragma unroll 1
    for (int step = 0; step < loads.tiling.steps; step++) {
        const uint32_t stage = loads.acquire(0);
#pragma unroll
        for (int k = 0; k < line_mmas; k++) {
            fragments &next = buffers[k % 2];
            const auto load_tokens = [&](int pair) {
                if (2 * pair < groups)
                    ldmatrix(next.tokens[pair],
                             ((stage + offsets.tokens) ^ k * mma_k_bytes) + pair * 2 * slab_rows * line_bytes);
            };
#pragma unroll
            for (int pair = 0; pair < pairs; pair++) {
                if (pair < 2 && groups > 0) {
                    load_weights<Types::transposed>(next.weights[2 * pair], stage + offsets.weights, 2 * pair, k);
                    load_weights<Types::transposed>(next.weights[2 * pair + 1], stage + offsets.weights, 2 * pair + 1,
                                                    k);
                }
                if (pair < 3) load_tokens(pair);
                if (pair == 2) load_tokens(3);
                if (pair == 3 && k < stage_parts) loads.copy_part(k);
                if (pair == 3 && k == stage_parts) loads.close_stage();
                if (k > 0 || step > 0) multiply_pair(buffers[1 - k % 2], pair);
            }
        }
    }
#pragma unroll
    for (int pair = 0; pair < pairs; pair++) multiply_pair(buffers[1], pair);
}

// A stage is one scale block: its products start from zero, and join the sums in f32 as they are scaled. This takes one
// half's weights, and Groups groups of tokens from `first` on.
template <typename Types, int Groups>
MOE_DEVICE void multiply_scale_block(uint32_t stage, lane_offsets offsets, int first,
                                     const uint32_t (&weights)[line_mmas][2][4], float weight_scale, float *accum) {
    float products[8 * Groups] = {};
#pragma unroll
    for (int k = 0; k < line_mmas; k += 2) {
        uint32_t tokens[Groups][4];
#pragma unroll
        for (int g = 0; g < Groups; g++)
            ldmatrix(tokens[g], ((stage + offsets.tokens) ^ k * mma_k_bytes) + (first + g) * slab_rows * line_bytes);
#pragma unroll
        for (int i = 0; i < 4 * Groups; i++) {
            const int later = i / (2 * Groups), g = i / 2 % Groups, m = i % 2;
            mma_sync<__nv_fp8_e4m3>(products + 8 * g + 4 * m, weights[k + later][m], tokens[g][2 * later],
                                    tokens[g][2 * later + 1]);
        }
    }
#pragma unroll
    for (int g = 0; g < Groups; g++) {
        const float2 tokens =
            token_scales<Types>(stage, (first + g) * slab_rows + warp_places<Types>::warp_row(warp_index()));
        const float scales[] = {multiply(tokens.x, weight_scale), multiply(tokens.y, weight_scale)};
#pragma unroll
        for (int i = 8 * g; i < 8 * g + 8; i++)
            accum[8 * first + i] = multiply_add(products[i], scales[i % 2], accum[8 * first + i]);
    }
}

template <typename Types>
MOE_DEVICE void mainloop_fp8(pipeline<Types> &loads, lane_offsets offsets, word_places places, int groups,
                             warp_accum &accum) {
#pragma unroll 1
    for (int step = 0; step < loads.tiling.steps; step++) {
        const uint32_t stage = loads.acquire(0);
        const float2 halves = half_scales<Types>(loads.p.weights, loads.tiling, places, step, stage);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            // The copies go where no fragments are held. Chips that widen E4M3 for the MMA have no registers elsewhere.
            loads.copy_part(half);
            if (half == 1) loads.copy_part(2);
            uint32_t weights[line_mmas][2][4];
#pragma unroll
            for (int i = 0; i < 2 * line_mmas; i++)
                load_weights(weights[i / 2][i % 2], stage + offsets.weights, 2 * half + i % 2, i / 2);
#pragma unroll
            for (int pair = 0; pair < square_groups / 2; pair++) {
                const float scale = half ? halves.y : halves.x;
                if (2 * pair + 1 < groups)
                    multiply_scale_block<Types, 2>(stage, offsets, 2 * pair, weights, scale, accum[half]);
                else if (2 * pair < groups)
                    multiply_scale_block<Types, 1>(stage, offsets, 2 * pair, weights, scale, accum[half]);
            }
        }
        loads.close_stage();
    }
}

// An octet of each line is widened, and then meets every group. Each group's tokens are fetched a group ahead.
template <typename Types>
MOE_DEVICE void mainloop_widened(pipeline<Types> &loads, lane_offsets offsets, word_places places, int groups,
                                 warp_accum &accum) {
    using layout = stage_layout<Types>;
    constexpr int octets = vector_octets<typename Types::Weight>, most_groups = most_rows / row_unit;
    const weight_matrix &w = loads.p.weights;
#pragma unroll 1
    for (int step = 0; step < loads.tiling.steps; step++) {
        const uint32_t stage = loads.acquire(groups * row_unit);
        const lane_weights<Types> weights(w, loads.tiling, places, step, stage, warp_index() * 16);
#pragma unroll
        for (int part = 0; part < stage_parts; part++) loads.copy_part(part);
        loads.close_stage();
#pragma unroll
        for (int octet = 0; octet < octets; octet++) {
            const uint32_t first = ((stage + offsets.tokens) ^ octet % 2 * 2 * mma_k_bytes) + octet / 2 * swizzle_bytes;
            uint32_t a[2][2][4], tokens[2][4] = {};
            ldmatrix(tokens[0], first);
            weights.widen(w, 2 * octet, a);
#pragma unroll
            for (int group = 0; group < most_groups; group++) {
                const bool more = group + 1 < most_groups && group + 1 < groups;
                if (more) ldmatrix(tokens[1 - group % 2], first + (group + 1) * layout::token_lines * swizzle_bytes);
#pragma unroll
                for (int i = 0; i < 4; i++)
                    mma_sync<__nv_bfloat16>(accum[i % 2] + 4 * group, a[i / 2][i % 2], tokens[group % 2][i / 2 * 2],
                                            tokens[group % 2][i / 2 * 2 + 1]);
                if (!more) break;
            }
        }
    }
}

template <typename Types>
MOE_DEVICE void mainloop(pipeline<Types> &loads, lane_offsets offsets, const expert_tile &tile, warp_accum &accum) {
    using places = warp_places<Types>;
    constexpr int groups_apart = Types::widened ? row_unit : slab_rows;
    const int groups = warp_uniform((tile.rows - places::warp_row(warp_index()) + groups_apart - 1) / groups_apart);
    const word_places words = find_word_places<Types>(loads.p, tile, places::warp_column(warp_index()));
    if constexpr (Types::widened)
        mainloop_widened(loads, offsets, words, groups, accum);
    else if constexpr (Types::fp8_tokens)
        mainloop_fp8(loads, offsets, words, groups, accum);
    else
        mainloop_16_bit(loads, offsets, groups, accum);
}

} // namespace moe_detail::sm80
