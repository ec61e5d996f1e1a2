// The router's tiles, and how a stage of one lies in shared memory.
#pragma once

#include "../ptx/cp_async.cuh"

namespace moe_detail::router {

constexpr int block_threads = 256;
constexpr int warp_k = 32; // of a stage

// Eight warps, as WarpsM along tokens by WarpsN along experts; the rest split K. The fewer the logits, the smaller the
// tile and the more ways K is split, so that a stage is always the same size.
template <int WarpsM, int WarpsN, int WarpM, int WarpN>
struct tile {
    static constexpr int warps_m = WarpsM, warps_n = WarpsN, split_k = block_threads / warp_size / (WarpsM * WarpsN);
    static constexpr int warp_m = WarpM, warp_n = WarpN;
    static constexpr int block_m = WarpsM * WarpM, block_n = WarpsN * WarpN, block_k = split_k * warp_k;
    static constexpr int accum_pitch = block_n + 8; // floats: four rows of an MMA's pairs then cover the banks once
};

using small_tile = tile<1, 1, 16, 16>;
using medium_tile = tile<2, 2, 32, 32>;
using large_tile = tile<2, 4, 64, 32>;

// Rows of block_k elements. Eight more elements after each keep a fragment's rows in different banks.
template <typename Tile, typename Element>
constexpr int row_pitch = (Tile::block_k + 8) * int(sizeof(Element));

// A stage is block_m tokens, then block_n rows of weights. All the stages fit the 99 KB of the smallest chips.
template <typename Tile, typename T, typename Weight>
struct stage_layout {
    static constexpr int stages = sizeof(Weight) == 4 ? 3 : 4;
    static constexpr int weights = Tile::block_m * row_pitch<Tile, T>;
    static constexpr int bytes = weights + Tile::block_n * row_pitch<Tile, Weight>;
    static_assert(Tile::split_k * Tile::block_m * Tile::accum_pitch * 4 <= stages * bytes, "the accums reuse them");
};

// One thread's part in copying Rows rows to shared memory, a stage at a time. Beyond `rows` and `width` it gives zeros.
template <typename Tile, typename Element, int Rows>
struct row_copier {
    static constexpr int vector = 16 / sizeof(Element), row_threads = Tile::block_k / vector;
    static constexpr int rows_at_once = block_threads / row_threads;
    const Element *source;
    int64_t stride;
    int rows, width; // left from this thread's first vector
    int offset;

    __device__ row_copier(const Element *first_row, int64_t row_stride, int row_count, int row_width) {
        const int row = int(threadIdx.x) / row_threads, column = int(threadIdx.x) % row_threads * vector;
        source = first_row + row * row_stride + column;
        stride = rows_at_once * row_stride;
        rows = row_count - row;
        width = row_width - column;
        offset = row * row_pitch<Tile, Element> + column * int(sizeof(Element));
    }

    __device__ void copy(uint32_t smem, int k) const {
#pragma unroll
        for (int i = 0; i < Rows / rows_at_once; i++)
            cp_async<16>(smem + offset + i * rows_at_once * row_pitch<Tile, Element>, source + i * stride + k,
                         i * rows_at_once < rows && k < width);
    }
};

} // namespace moe_detail::router
