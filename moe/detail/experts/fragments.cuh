// From a stage of quantised weights to the operands of mma.sync or wgmma, whose A fragments are laid out alike.
//
// A warp has 16 lines of each half of the tile. Lane l has vector l % 4 of line l / 4 and of the one 8 below, in both.
#pragma once

#include "../ptx/mma.cuh"
#include "../ptx/pin.cuh"
#include "stage.cuh"

namespace moe_detail {

// Line i of a lane's four, given its warp's first column.
MOE_DEVICE int lane_line(int warp_column, int i) {
    return i / 2 * half_columns + warp_column + i % 2 * 8 + lane_index() / 4;
}

// For each of a lane's lines a byte, which says at which bit of its word a value starts.
struct word_places {
    uint32_t first_scales, zeros;
};

// With FP8 tokens only the halves' first lines count, and so the places are the same in every lane.
template <typename Types>
MOE_DEVICE word_places find_word_places(const projection &p, const expert_tile &tile, int warp_column) {
    constexpr int bits = format<typename Types::Weight>::bits;
    word_places places = {};
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int column = first_column(p, tile, i / 2) + (Types::widened ? lane_line(warp_column, i % 2) : 0);
        const int half = matrix_half(p, i / 2);
        places.first_scales |= (uint32_t(scales_offset(p.weights, tile.expert, column, half)) * 8 % 32) << 8 * i;
        places.zeros |= (uint32_t(weight_row(p.weights, column, half)) * bits % 32) << 8 * i;
    }
    return places;
}

// A funnel shift looks only at the low five bits of its count.
template <int Count>
MOE_DEVICE void shift_down(uint32_t (&words)[Count], uint32_t places) {
#pragma unroll
    for (int i = 0; i < Count; i++) words[i] = __funnelshift_r(words[i], 0, places >> 32 / Count * i);
}

// From the words of `vector` of a lane's lines, or with a Count of 2 of its top ones, to their vector_scales.
template <typename Weight, int Count>
MOE_DEVICE void pick_scales(const weight_matrix &w, word_places places, int vector, uint32_t (&words)[Count]) {
    if (format<Weight>::any_scale_type && w.scale_type == MOE_WEIGHT_SCALE_F32) return;
    const int scale_bytes = format<Weight>::any_scale_type ? w.scale_bytes : 1;
    shift_down(words,
               places.first_scales + uint32_t(format<Weight>::group_of(w, vector) * scale_bytes) % 4 * 0x08080808);
    if (format<Weight>::any_scale_type) decode_scales(w.scale_type, words);
}

// FP8 with a scale for each column has none in its stages.
template <typename Types, int Count, typename Line>
MOE_DEVICE void load_scales(const weight_matrix &w, const tiling &tiling, word_places places, int vector,
                            uint32_t words, Line line, uint32_t (&scales)[Count]) {
    using layout = stage_layout<Types>;
    const bool staged = !layout::block_scaled || !w.scales_columns;
#pragma unroll
    for (int i = 0; i < Count; i++)
        scales[i] = staged ? in_shared<uint32_t>(words + scale_word_offset<Types>(tiling, line(i), lane_index() % 4))
                           : __float_as_uint(1);
    if (staged) pick_scales<typename Types::Weight>(w, places, vector, scales);
}

// With FP8 tokens: the scales of the tile's halves, for a step.
template <typename Types>
MOE_DEVICE float2 half_scales(const weight_matrix &w, const tiling &tiling, word_places places, int step,
                              uint32_t stage) {
    uint32_t scales[2];
    load_scales<Types>(
        w, tiling, places, step * line_vectors, stage + stage_layout<Types>::scales,
        [](int half) { return half * half_columns; }, scales);
    return {__uint_as_float(scales[0]), __uint_as_float(scales[1])};
}

// And the scales of a lane's two among the 8 tokens from `row` on.
template <typename Types>
MOE_DEVICE float2 token_scales(uint32_t stage, int row) {
    return in_shared<float2>(stage + stage_layout<Types>::token_scales + 4 * (row + lane_index() % 4 * 2));
}

// One step of a lane's weights, on their way to the tensor cores.
template <typename Types>
struct lane_weights {
    using layout = stage_layout<Types>;
    using Weight = typename Types::Weight;
    static constexpr int k_steps = layout::block_k / 16; // MMAs along a step

    uint32_t codes[4][4];
    uint32_t scales[4];
    widening_factors factors[4];
    bool exceeds;

    __device__ __forceinline__ lane_weights(const weight_matrix &w, const tiling &tiling, word_places places, int step,
                                            uint32_t stage, int warp_column) {
        const int vector = lane_index() % 4;
        const auto line = [&](int i) { return lane_line(warp_column, i); };
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint4 loaded = in_shared<uint4>(stage + layout::weight_offset(line(i), vector));
            codes[i][0] = loaded.x, codes[i][1] = loaded.y, codes[i][2] = loaded.z, codes[i][3] = loaded.w;
        }
        load_scales<Types>(w, tiling, places, 4 * step + vector, stage + layout::scales, line, scales);
        uint32_t others[4] = {};
        if (format<Weight>::scale_words == 2 && w.shifts) {
            load_scales<Types>(w, tiling, places, 4 * step + vector, stage + tiling.last_words, line, others);
        } else if (format<Weight>::scale_words == 2 && w.zeros) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                others[i] =
                    in_shared<uint32_t>(stage + tiling.last_words + scale_word_offset<Types>(tiling, line(i), vector));
            shift_down(others, places.zeros);
        }
        bool any_exceeds = false;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            factors[i] = format<Weight>::prepare(w, {scales[i], others[i]}, codes[i]);
            any_exceeds |= factors[i].exceeds;
        }
        exceeds = format<Weight>::may_exceed && __any_sync(all_lanes, any_exceeds);
    }

    // a[k][half] is the A fragment of MMA `first` + k along the step.
    template <int Count>
    __device__ __forceinline__ void widen(const weight_matrix &w, int first, uint32_t (&a)[Count][2][4]) const {
#pragma unroll
        for (int n = 0; n < 8 * Count; n++) {
            const int k = n / 8, half = n / 4 % 2, i = 2 * half + n % 2, pair = 2 * (first + k) + n / 2 % 2;
            a[k][half][n % 4] = format<Weight>::widen(w, codes[i], pair, factors[i]);
        }
        if constexpr (format<Weight>::may_exceed) {
            if (!exceeds) return;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t excess = format<Weight>::excess(pinned(scales[i])); // keeps all this in the branch
#pragma unroll
                for (int n = 0; n < 2 * Count; n++) {
                    uint32_t &pair = a[n / 2][i / 2][n % 2 * 2 + i % 2];
                    pair = multiply_pairs(pair, excess);
                }
            }
        }
    }
};

// Brings Count times four rows of a stage's tokens, in place, to bf16 and to the order in which lanes hold the weights.
// Lane q of the MMA meets word q of each vector, so the four lanes that have an octet's elements each give a pair to
// all four. A whole warp calls it, for the rows from `first_row` + `skipped` on and those 8 below: multiples of 4 and
// of 8.
template <typename Types, int Count>
MOE_DEVICE void reorder_tokens(uint32_t stage, int first_row, int skipped) {
    using layout = stage_layout<Types>;
    constexpr int lines = Count * layout::token_lines;
    const uint32_t start = stage + skipped * layout::token_lines * line_bytes;
    const int row = first_row + lane_index() / line_vectors, place = lane_index() % line_vectors;
    uint32_t pairs[lines][4];
#pragma unroll
    for (int i = 0; i < lines; i++)
        pair_tokens<typename Types::T, typename Types::Weight>(
            in_shared<uint4>(start + layout::token_offset(row, place) + i * swizzle_bytes), pairs[i]);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < lines; i++) {
#if __CUDA_ARCH__ >= 900
        // Matrix j has pair j of every lane, and each of its rows comes from four lanes: half a line.
        const int to = layout::token_offset(first_row + place / 2, place % 2 * 4 + lane_index() / 8);
        stmatrix(start + to + i * swizzle_bytes, pairs[i]);
#else
#pragma unroll
        for (int j = 0; j < 4; j++)
            in_shared<uint32_t>(start + layout::token_offset(row, place / 4 * 4 + j) + place % 4 * 4 +
                                i * swizzle_bytes) = pairs[i][j];
#endif
    }
}

} // namespace moe_detail
