// What the two ways of moving a token have in common: a warp's share of it, and the rows that no token fills.
#pragma once

#include "../permute/scales.cuh"
#include "../rows/padding.cuh"
#include "../warp.cuh"

namespace moe_detail::dispatch {

constexpr int no_row = -1;

struct worker {
    uint32_t index, count;
};

// A token's row is cut into stretches, which its `warps` warps take in turn. They may lie in several blocks.
struct token_share {
    int token;
    int warp, warps; // `warp` is negative for one that has no share
};

// Neighbours lie in different blocks, so that a few jobs still spread over the chip.
MOE_DEVICE worker warp_of_blocks(uint32_t blocks) {
    return {warp_index() * blocks + blockIdx.x, blockDim.x / warp_size * blocks};
}

// Rows in expert order, or one for each token.
struct destination {
    moe_row_map map;
    uint8_t *rows;
    int64_t pitch;
    int row_bytes;
    moe_scale_map scales; // `data` is null if there are none

    __device__ uint8_t *row(int index) const { return rows + uint32_t(index) * pitch; }
};

static inline moe_row_map token_order(int tokens) {
    moe_row_map map = {};
    map.tokens = map.rows = tokens;
    return map;
}

// As many column-major scales as fill a sector.
constexpr int padding_run_rows = 8;

MOE_INLINE int64_t padding_runs_of_expert(const moe_row_map &map) {
    return map.alignment > 1 ? moe_ceil_div(map.alignment, padding_run_rows) : 0;
}

// Calls visit(first row, rows) with a whole warp for each run of padding. Most runs that an expert could have are not
// padding, so each lane looks at one. end_of(expert) is the row after its last live one.
template <typename EndOf, typename Visit>
MOE_DEVICE void for_each_padding_run(const moe_row_map &map, worker warp, EndOf end_of, Visit visit) {
    const uint64_t runs = padding_runs_of_expert(map), all_runs = runs * map.experts;
    for (uint64_t batch = warp.index; batch < all_runs; batch += uint64_t(warp.count) * warp_size) {
        const uint64_t run = batch + uint64_t(warp.count) * lane_index();
        int64_t first = 0, end = 0;
        if (run < all_runs) {
            const uint32_t live_end = end_of(int(run / runs));
            end = padded(map, live_end) - int64_t(run % runs) * padding_run_rows;
            first = moe_max(end - padding_run_rows, live_end);
            end = moe_min(end, map.rows);
        }
        for (unsigned owners = __ballot_sync(all_lanes, first < end); owners; owners &= owners - 1) {
            const int owner = __ffs(int(owners)) - 1;
            visit(__shfl_sync(all_lanes, int(first), owner), __shfl_sync(all_lanes, int(end - first), owner));
        }
    }
}

// Zeros and valid scales for a run of rows of type T.
template <typename T>
MOE_DEVICE void write_padding_run(const destination &to, bool whole, int first, int rows) {
#pragma unroll 1
    for (int row = first; row < first + rows; row++) {
        if (whole)
            zero_row<true>(to.row(row), to.row_bytes, lane_index(), warp_size);
        else
            zero_row<false>(to.row(row), to.row_bytes, lane_index(), warp_size);
    }
    if (!to.scales.data) return;
    // Neighbouring lanes write neighbouring words.
    const int lanes_down = to.scales.layout == MOE_SCALES_ROW_MAJOR ? 1 : padding_run_rows;
#pragma unroll 1
    for (int i = lane_index() % lanes_down; i < rows; i += lanes_down)
#pragma unroll 1
        for (int column = lane_index() / lanes_down; column < scale_columns(to.scales);
             column += warp_size / lanes_down)
            *row_scale_word(to.map, to.scales, first + i, column) = padding_word<T>(to.scales, column);
}

// The spare rows of the last tile of scales, outside the masked layout. Block `block` of `blocks` takes a share.
MOE_DEVICE void clear_last_tile(const destination &to, int block, int blocks) {
    if (to.scales.data && !to.map.masked_capacity)
        clear_tile_padding(to.scales, 0, to.map.rows, block * blockDim.x + threadIdx.x, blocks * blockDim.x);
}

// All that the grid's first `blocks` blocks write besides tokens. In the masked layout each expert has a last tile.
template <typename Mover, typename EndOf>
MOE_DEVICE void write_padding(const Mover &mover, int blocks, EndOf end_of) {
    const destination &to = mover.to;
    const worker warp = warp_of_blocks(blocks);
    for_each_padding_run(to.map, warp, end_of, [&](int first, int rows) { mover.pad(first, rows); });
    clear_last_tile(to, int(blockIdx.x), blocks);
    if (!to.map.masked_capacity || to.scales.layout != MOE_SCALES_TILED) return;
#pragma unroll 1
    for (int expert = int(warp.index); expert < to.map.experts; expert += int(warp.count)) {
        const int end = int(min(padded(to.map, end_of(expert)), to.map.rows));
        clear_tile_padding(to.scales, expert, max(end - expert * to.map.masked_capacity, 0), lane_index(), warp_size);
    }
}

} // namespace moe_detail::dispatch
