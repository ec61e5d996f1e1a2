// One stage of a tile kernel's pipeline in shared memory: a step along K of a tile's weights, scales and tokens.
//
//     weights      256 lines: 128 swizzled bytes each, or 64 plain ones if they are to be widened
//     scales       the weights' words; with FP8 tokens, then the tokens' scales
//     tokens       for each 8 rows, one or two lines of 128 swizzled bytes a row
//     last words   the integer formats' zero points or shifts, if they have any
//
// Transposed weights are four panels instead, each of 64 columns, with a line for each of the step's 64 places along K.
//
// Only the last two vary in size. So a batch of few rows has small stages, and more weights in flight.
#pragma once

#include "../ptx/swizzle.cuh"
#include "scheduler.cuh"

namespace moe_detail {

template <typename Types>
struct stage_layout {
    static constexpr int bits = format<typename Types::Weight>::bits;
    static constexpr int weight_line_bytes = Types::widened ? line_bytes / 2 : line_bytes;
    static constexpr int block_k = weight_line_bytes * 8 / bits;
    static constexpr int token_lines = block_k * int(sizeof(typename Types::In)) / line_bytes;

    // FP8 has a scale for a whole step, which changes only at multiples of 8 rows. The others have a word a vector.
    static constexpr bool block_scaled = is_same<typename Types::Weight, __nv_fp8_e4m3>;
    static constexpr int rows_per_word = block_scaled ? 8 : 1, words_per_row = block_scaled ? 1 : 4;
    static constexpr int scale_words = bits == 16 ? 0 : tile_weight_rows / rows_per_word * words_per_row;

    static constexpr int scales = tile_weight_rows * weight_line_bytes, token_scales = scales + 4 * scale_words;
    static constexpr int tokens = (token_scales + swizzle_bytes - 1) / swizzle_bytes * swizzle_bytes;

    MOE_DEVICE int weight_offset(int line, int vector) {
        return Types::widened ? line * weight_line_bytes + vector * vector_bytes : swizzled_offset(line, vector);
    }
    // `vector` counts along all of a row's lines.
    MOE_DEVICE int token_offset(int row, int vector) {
        const int group = row / swizzle_rows * token_lines + vector / line_vectors;
        return tokens + group * swizzle_bytes + swizzled_offset(row % swizzle_rows, vector % line_vectors);
    }
};

// What a tile kernel is told beside its projection.
struct tiling {
    tile_schedule schedule;
    int steps; // of a tile
    int stages, stage_bytes;
    int last_words;         // their offset in a stage
    bool whole_step_groups; // an integer format's vectors all share a row's scale in a step
};

// Where the vectors of a line share their scale, a stage holds one word for them all.
template <typename Types>
MOE_DEVICE int line_words(const tiling &tiling) {
    constexpr bool integer = format<typename Types::Weight>::scale_words == 2;
    return integer && tiling.whole_step_groups ? 1 : stage_layout<Types>::words_per_row;
}

template <typename Types>
MOE_DEVICE int scale_word_offset(const tiling &tiling, unsigned line, int vector) {
    const int words = line_words<Types>(tiling);
    return 4 * (int(line / stage_layout<Types>::rows_per_word) * words + (vector & (words - 1)));
}

template <typename Types>
static int stage_bytes(const projection &p, int tile_rows) {
    using layout = stage_layout<Types>;
    const bool has_last_words = p.weights.zeros || p.weights.shifts;
    return layout::tokens + tile_rows * layout::token_lines * line_bytes + has_last_words * 4 * layout::scale_words;
}

// With as many stages as `bytes` of shared memory hold.
template <typename Types>
static tiling make_tiling(const projection &p, const chip &chip, int tile_rows, int bytes, int most_stages) {
    using layout = stage_layout<Types>;
    const int steps = int(moe_ceil_div(p.in_width, layout::block_k)), size = stage_bytes<Types>(p, tile_rows);
    return {schedule_tiles(p, tile_rows, steps, chip),
            steps,
            int(moe_min(bytes / size, most_stages)),
            size,
            size - 4 * layout::scale_words,
            p.in_width % layout::block_k == 0 && p.weights.group % layout::block_k == 0};
}

// Room for most experts of a batch to be one part, uneven though the routing is. It changes no result.
static inline int fitting_tile_rows(const projection &p, int unit, int most_rows) {
    return int(moe_min(moe_round_up(2 * int64_t(rows_per_expert(p)) + 16, unit), most_rows));
}

} // namespace moe_detail
