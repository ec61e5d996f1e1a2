// The sm_90a kernels' producer warps, which run ahead of the consumers from one tile into the next.
#pragma once

#include "../loaders.cuh"
#include "tensor_maps.cuh"

namespace moe_detail::sm90 {

// By the first copier. The tile is in place before either barrier can complete.
template <typename Kernel>
MOE_DEVICE void start_stage(const projection &p, const tensor_maps &maps, shared_storage &smem, const expert_tile &tile,
                            int step, int slot, uint32_t stage, bool with_tokens) {
    using layout = typename Kernel::layout;
    if (step == 0) smem.tiles[slot] = tile;
    if (Kernel::relayed) mbarrier_arrive(smem.landed[slot]);
    const int bytes = layout::scales + (with_tokens ? Kernel::most_rows * line_bytes : 0);
    mbarrier_arrive_expect_tx(smem.full[slot], tile.rows ? bytes : 0);
    if (tile.rows == 0) return;
    if constexpr (Kernel::Types::transposed) {
#pragma unroll
        for (int column = 0; column < tile_weight_rows; column += group_columns)
            tma_load(stage + column * line_bytes, maps.weights,
                     {2 * (first_column(p, tile, 0) + column), step * group_columns, 0, tile.expert}, smem.full[slot]);
        return;
    }
    tma_load(stage, maps.weights, {step * layout::weight_line_bytes, first_column(p, tile, 0), 0, tile.expert},
             smem.full[slot]);
    if (with_tokens)
        tma_load(stage + layout::tokens, maps.tokens, {step * line_bytes, tile.first_row, 0, 0}, smem.full[slot]);
}

// The first warp claims a tile only once all the last one's loads are on their way, so that tiles which share weights
// start together.
template <typename Kernel>
MOE_DEVICE void copy_stages(const projection &p, const tiling &tiling, const tensor_maps &maps, shared_storage &smem) {
    using Types = typename Kernel::Types;
    pipeline_state at;
    for (unsigned turn = 0;; turn++) {
        if (warp_uniform(warp_index()) == consumer_warps) {
            const unsigned in_turn = blockIdx.x + (turn - 1) * gridDim.x;
            const unsigned claim = turn > 0 && lane_index() == 0 ? next_claim(p, in_turn) : blockIdx.x;
            const expert_tile found = find_tile<Kernel::row_unit>(p, tiling.schedule, smem.cursors, claim);
            if (lane_index() == 0) smem.claimed[turn % 2] = found;
            reconverge();
        }
        bar_sync(copiers_barrier, copiers<Kernel>);
        expert_tile tile = uniform_tile(smem.claimed[turn % 2]);
        const int thread = int(thread_index_after(tile.rows) % group_threads);
        const bool tokens_by_tma = has_token_map<Kernel>(p) && tile.rows == Kernel::most_rows;
        token_loader<Types, copiers<Kernel>, Kernel::most_rows, Kernel::row_unit> tokens;
        tokens.start(p, tile, thread);

#pragma unroll 1
        for (int step = 0;; step++, at.advance(tiling)) {
            if (step == tiling.steps) {
                if (ends_claim(tiling.schedule, tile)) break;
                step = 0, tile.column_tile++;
            }
            const uint32_t stage = stage_address(smem, tiling, at);
            mbarrier_wait(smem.empty[at.stage], at.phase ^ 1);
            if (thread == 0) start_stage<Kernel>(p, maps, smem, tile, step, at.stage, stage, tokens_by_tma);
            reconverge();
            if (!tokens_by_tma) tokens.copy_rows(p, tile.rows, step, stage, thread);
            if (Kernel::relayed) cp_async_mbarrier_arrive(smem.landed[at.stage]);
            if (tile.rows) {
                tokens.copy_scales(p, step, stage, thread);
                copy_weight_scales<Types, copiers<Kernel>>(p, tiling, tile, step, stage, thread);
            }
            reconverge();
            cp_async_mbarrier_arrive(smem.full[at.stage]);
            if (tile.rows) continue;
            cp_async_commit();
            return cp_async_wait<0>();
        }
    }
}

// wgmma sees cp.async's tokens only through a fence, which must come after they have landed. A copier cannot wait for
// that without holding up the next copies.
template <typename Kernel>
MOE_DEVICE void relay_stages(const tiling &tiling, shared_storage &smem) {
    using Types = typename Kernel::Types;
    constexpr int warp_rows = warp_size / line_vectors;
    const int first_row = warp_index() % (copiers<Kernel> / warp_size) * warp_rows;
    for (pipeline_state at;;) {
        const int rows = next_tile(smem, smem.landed, at).rows;
#pragma unroll 1
        for (int step = 0; step < tiling.steps; step++, at.advance(tiling)) {
            mbarrier_wait(smem.landed[at.stage], at.phase);
            if constexpr (Types::widened) {
#pragma unroll 1
                for (int row = 0; row < rows; row += slab_rows)
                    reorder_tokens<Types, slab_rows / swizzle_rows>(stage_address(smem, tiling, at), first_row, row);
            }
            fence_proxy_async();
            mbarrier_arrive_as_warp(smem.full[at.stage]);
            if (rows == 0) return;
        }
    }
}

} // namespace moe_detail::sm90
