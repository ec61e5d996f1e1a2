// The sm_90a kernel's way out. Each warp finishes and stores its own slab, and meets no other warp on the way.
#pragma once

#include "hopper_maps.cuh"
#include "hopper_multiply.cuh"

namespace moe_detail::hopper {

// A quarter of a slab's sums makes one box of results.
constexpr int box_columns = operand_row_bytes / 2, box_sums = box_columns / 2;
using quarter = float[box_sums]; // the top row's, then the bottom row's

// TMA clips a box only at the tensor's edge, so the lanes store a slab in which its expert ends.
template <typename T>
MOE_DEVICE void store_short_box(const projection &p, const slab_place &place, const out_box &box) {
    const int chunk = lane_index() % row_chunks, column = place.first_column + chunk * (box_columns / row_chunks);
    if (column >= p.out_width) return;
#pragma unroll 1
    for (int row = lane_index() / row_chunks; row < place.rows; row += warp_size / row_chunks)
        *reinterpret_cast<uint4 *>(out_address<T>(p, place.first_row + row, column)) =
            *reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(&box) + swizzled_offset(row, chunk));
}

// A warp fills its two boxes in turn, and TMA drains the last ones while the next tile is multiplied.
template <typename T>
MOE_DEVICE void store_by_box(const projection &p, const tensor_maps &maps, const slab_place &place,
                             const quarter &results, out_box &box) {
    tma_store_wait<1>();
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < row_chunks; chunk += 2) {
        const float *top = results + 2 * chunk, *bottom = top + box_sums / 2;
        const int offset = swizzled_offset(lane_index() % slab_rows, chunk + lane_index() / slab_rows);
        stmatrix(shared_address(&box) + offset, {element<T>::narrow(top), element<T>::narrow(bottom),
                                                 element<T>::narrow(top + 2), element<T>::narrow(bottom + 2)});
    }
    fence_proxy_async();
    __syncwarp();
    if (place.rows < slab_rows)
        store_short_box<T>(p, place, box);
    else if (elect_one())
        tma_store(maps.out, {2 * place.first_column, place.first_row}, &box);
    tma_store_commit(); // even of none, since the wait counts one group for each box
}

// `place` is that of the scale block's second box.
MOE_DEVICE void requantise(const projection &p, const slab_place &place, const quarter &first, const quarter &second) {
    const slab_place first_place = {place.expert, place.first_row, place.rows, place.first_column - box_columns};
    float maxima[2], others[2];
    slab_maxima(p, first_place, first, maxima);
    slab_maxima(p, place, second, others);
#pragma unroll
    for (int r = 0; r < 2; r++) maxima[r] = max_or_nan(maxima[r], others[r]);
    store_quantised_slab(p, first_place, first, maxima);
    store_quantised_slab(p, place, second, maxima);
}

// Down with no bias, whose depth can be a single step: there the epilogue is the whole cost.
template <typename T>
MOE_DEVICE void store_sums(const projection &p, const tensor_maps &maps, slab_place place, const quarter (&quarters)[4],
                           out_box (&boxes)[2]) {
#pragma unroll
    for (int i = 0; i < 4; i++, place.first_column += box_columns)
        store_by_box<T>(p, maps, place, quarters[i], boxes[i % 2]);
}

// Everything else rotates the quarters past one copy of the code, which keeps them in registers and it in the
// instruction cache. A gate's `up` is always two quarters behind it, and the last results come round to the back.
template <typename T, typename Weight>
MOE_DEVICE void finish_sums(const projection &p, const tensor_maps &maps, slab_place place, quarter (&quarters)[4],
                            out_box (&boxes)[2]) {
    const int passes = is_gated(p) || place.first_column + half_columns >= p.out_width ? 2 : 4;
#pragma unroll 1
    for (int pass = 0;; place.first_column += box_columns) {
        finish_rows<T>(p, place, quarters[0], quarters[2]);
        if (sizeof(Weight) > 1 || !p.out_scales)
            store_by_box<T>(p, maps, place, quarters[0], boxes[pass % 2]);
        else if (pass % 2)
            requantise(p, place, quarters[3], quarters[0]);
        if (++pass == passes) return;
#pragma unroll
        for (int i = 0; i < box_sums; i++) {
            const float result = quarters[0][i];
#pragma unroll
            for (int q = 0; q < 3; q++) quarters[q][i] = quarters[q + 1][i];
            if constexpr (sizeof(Weight) == 1) quarters[3][i] = result;
        }
    }
}

template <typename T, typename Weight>
MOE_DEVICE void finish_tile(const projection &p, const tensor_maps &maps, const consumer &c, const expert_tile &tile,
                            const half_sums (&sums)[2]) {
    const int skipped = c.warp * slab_rows;
    if (skipped >= tile.rows) return;
    const slab_place place = {tile.expert, tile.first_row + skipped, tile.rows - skipped, first_column(p, tile, 0)};
    quarter quarters[4];
#pragma unroll
    for (int q = 0; q < 4; q++) {
        quarter slab; // without this copy ptxas spills in FP8
#pragma unroll
        for (int i = 0; i < box_sums; i++) slab[i] = sums[q / 2][q % 2 * box_sums + i];
        sums_to_rows(slab, quarters[q]);
    }
    if (p.activated || p.bias)
        finish_sums<T, Weight>(p, maps, place, quarters, c.memory.boxes[c.warp]);
    else
        store_sums<T>(p, maps, place, quarters, c.memory.boxes[c.warp]);
}

} // namespace moe_detail::hopper
