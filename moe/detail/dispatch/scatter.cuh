// Quant and permute in one kernel. Its first blocks write padding, and each of the others has a token.
#pragma once

#include "../permute/scale_bands.cuh"
#include "encoder.cuh"

namespace moe_detail::dispatch {

constexpr int most_scatter_warps = 8;

template <typename Encoder>
static __global__ void __launch_bounds__(most_scatter_warps *warp_size, 4)
    quant_scatter_kernel(const __grid_constant__ Encoder mover, const __grid_constant__ moe_row_map map,
                         unsigned padders) {
    wait_for_predecessor();
    if (blockIdx.x < padders) return write_padding(map, mover.job.to, padders);
#pragma unroll 1
    for (unsigned token = blockIdx.x - padders; token < unsigned(map.tokens); token += gridDim.x - padders)
#pragma unroll 1
        for (int first = 0; first < map.top_k; first += warp_size) {
            const int count = min(map.top_k - first, warp_size);
            const int row = lane_index() < count ? map.slot_to_row[token * map.top_k + first + lane_index()] : -1;
            // A token with no live slot is never read: on one rank of many, most have none.
            if (__all_sync(all_lanes, row < 0)) continue;
            mover.move(int(token), count, [&] { return lane_slot{row, 0}; });
            if (mover.job.whole_row) __syncthreads(); // before the next amax
        }
}

template <typename Encoder>
static moe_status launch_scatter(const Encoder &mover, const moe_row_map &map, moe_launch launch) {
    int multiprocessors = 0;
    MOE_TRY(multiprocessor_count(&multiprocessors));
    const unsigned padders = padding_blocks(map, mover.job.to, multiprocessors);
    const int64_t chunks = moe_ceil_div(mover.job.to.row_bytes, Encoder::chunk_width);
    const int64_t warps = moe_ceil_div(chunks, moe_ceil_div(chunks, most_scatter_warps));
    const grid_shape grid = {moe_min(int64_t(padders) + map.tokens, INT32_MAX), int(warps) * warp_size};
    return launch_kernel(quant_scatter_kernel<Encoder>, grid, launch, mover, map, padders);
}

// With `token_scales`, f32 [tokens, groups], the scales go there first, and a further launch writes them by rows.
template <typename In, typename Code>
static moe_status launch_quant_scatter(const moe_quant_params &p, const moe_row_map &map, void *token_scales,
                                       moe_launch launch) {
    encoder_job job = make_encoder_job<Code>(p, map);
    const expert_rows to = job.to;
    if (token_scales) {
        const moe_scales staged = {token_scales, p.scales.group, MOE_SCALES_ROW_MAJOR, 0, 0, to.scales.power_of_two};
        job.scales = moe_scales_map(&staged, map.tokens, p.width), job.scales_by_token = true, job.to.scales = {};
    }
    using plain = encoder<In, Code, 4, true>;
    const bool is_plain = p.scales.group != 16 && holds_whole_vectors<In, plain::N>(p.in, job.in_stride, p.width) &&
                          holds_whole_vectors<Code, plain::N>(p.out, to.pitch, p.width);
    MOE_TRY(is_plain ? launch_scatter(plain{job}, map, launch)
                     : launch_scatter(encoder<In, Code, 2, false>{job}, map, launch));
    return token_scales ? launch_scale_bands(map, job.scales, to, launch) : MOE_OK;
}

} // namespace moe_detail::dispatch
