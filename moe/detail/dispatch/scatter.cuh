// Quant and permute in one launch.
#pragma once

#include "../launch.cuh"
#include "encoder.cuh"

namespace moe_detail::dispatch {

constexpr int most_scatter_warps = 8;

// The first blocks write padding, and each of the others has a token.
template <typename Encoder>
static __global__ void __launch_bounds__(most_scatter_warps *warp_size, 4)
    quant_scatter_kernel(const __grid_constant__ Encoder mover, int padders) {
    const moe_row_map &map = mover.to.map;
    wait_for_predecessor();
    if (blockIdx.x < unsigned(padders))
        return write_padding(mover, padders, [&](int expert) {
            return (map.masked_capacity ? expert * map.masked_capacity : map.offsets[expert]) + map.counts[expert];
        });

    const token_share share = {int(blockIdx.x - padders), warp_uniform(warp_index()), int(blockDim.x / warp_size)};
    const int32_t *rows = map.slot_to_row + share.token * map.top_k;
    const int first_row = lane_index() < map.top_k ? rows[lane_index()] : no_row;
    // A token with no live slot is never read: on one rank of many, most have none.
    if (map.top_k <= warp_size && __all_sync(all_lanes, first_row == no_row)) return;
    mover.deliver(mover.take(share), share, [&](int j) { return j < warp_size ? first_row : rows[j]; }, map.top_k);
}

template <typename Encoder>
static moe_status launch_scatter(const Encoder &mover, moe_launch launch) {
    constexpr int64_t most_padders = 4096;
    const moe_row_map &map = mover.to.map;
    const int64_t trips = moe_ceil_div(mover.stretches(), most_scatter_warps),
                  warps = moe_ceil_div(mover.stretches(), trips);
    const int64_t runs = map.experts * padding_runs_of_expert(map);
    const int64_t tile_clearers = mover.to.scales.layout == MOE_SCALES_TILED ? map.experts : 0;
    const int padders = int(moe_min(moe_max(moe_ceil_div(runs, warps), tile_clearers), most_padders));
    return launch_kernel(quant_scatter_kernel<Encoder>, {padders + int64_t(map.tokens), int(warps) * warp_size}, launch,
                         mover, padders);
}

// Four strips a warp keep enough loads in flight; misaligned rows take so many accesses that one does. Groups of 16
// have too few lanes to share out four.
template <typename In, typename Code>
static moe_status launch_quant_scatter(const moe_quant_params &p, const moe_row_map &map, moe_launch launch) {
    const encoder<In, Code, 4, true> wide(p, map);
    return wide.can_serve() ? launch_scatter(wide, launch)
                            : launch_scatter(encoder<In, Code, 1, false>(p, map), launch);
}

} // namespace moe_detail::dispatch
