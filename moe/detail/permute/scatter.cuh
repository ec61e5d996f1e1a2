// What a token sends to its rows. Lane j holds the row of the token's slot j, or -1, and the whole warp calls these.
#pragma once

#include "../rows/map.cuh"
#include "../rows/padding.cuh"

namespace moe_detail {

// Word `column` of a row of `out`, where source(c) is word c of the row of `in`.
template <typename Source>
MOE_DEVICE uint32_t converted_word(const moe_scale_map &in, const moe_scale_map &out, int column, Source source) {
    if (moe_scales_are_bytes(in.layout) == moe_scales_are_bytes(out.layout)) return source(column);
    if (moe_scales_are_bytes(in.layout))
        return __float_as_uint(from_ue8m0(source(column >> 2) >> 8 * (column & 3) & 0xFF));
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; i++)
        if (4 * column + i < in.groups) word |= to_ue8m0(__uint_as_float(source(4 * column + i))) << 8 * i;
    return word;
}

// Copies a token's weights and scales to its rows. `thread` counts over all `threads` that the token has.
template <typename Weight>
MOE_DEVICE void carry_weights_and_scales(const expert_rows &to, const moe_scale_map &in_scales, int token, int lane_row,
                                         float lane_weight, int count, int thread, int threads) {
    if (to.weights && thread < warp_size && lane_row >= 0)
        static_cast<Weight *>(to.weights)[lane_row] = from_f32<Weight>(lane_weight);
    const int columns = scale_columns(to.scales);
    if (thread - lane_index() >= columns) return;
    uint32_t *const first_word = static_cast<uint32_t *>(to.scales.data);
    const int64_t lane_words = lane_row < 0 ? -1 : to.scale_word(lane_row, 0) - first_word;
#pragma unroll 1
    for (int column = thread; column - lane_index() < columns; column += threads) {
        const auto source = [&](int c) { return *scale_word(in_scales, 0, token, c); };
        const uint32_t word = column < columns ? converted_word(in_scales, to.scales, column, source) : 0;
        uint32_t *words = first_word + column * to.scales.column_step;
#pragma unroll 4
        for (int j = 0; j < count; j++)
            if (const int64_t row = __shfl_sync(all_lanes, lane_words, j); row >= 0 && column < columns)
                words[row] = word;
    }
}

} // namespace moe_detail
