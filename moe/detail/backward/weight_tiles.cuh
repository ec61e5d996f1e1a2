// What both kernels of the weights' gradients share: a tile, who takes which, and how its operands reach smem.
//
// A tile is 128 outputs by 256 inputs of one expert. Its K is the expert's rows, so one block sums them all, in order.
// Both operands lie in smem as they do in memory, a row of K at a time, and the tensor cores read them transposed.
#pragma once

#include "../launch.cuh"
#include "../ptx/cp_async.cuh"
#include "../ptx/pin.cuh"
#include "../ptx/swizzle.cuh"
#include "../warp.cuh"
#include "rows.cuh"

namespace moe_detail::backward {

constexpr int BLOCK_OUT = 128, BLOCK_IN = 256;

// Params that have passed their check, with every default filled in.
struct weights_job {
    moe_weights_backward_params p;
    int out_tiles, in_tiles;
    unsigned tiles; // of all the experts
};

static inline weights_job make_weights_job(moe_weights_backward_params p) {
    p.out_grad = resolved(p.out_grad, p.plan.rows, p.out_width);
    p.in = resolved(p.in, p.plan.rows, p.in_width);
    p.grads.expert_stride = moe_grads_expert_stride(&p.grads, p.out_width, p.in_width);
    p.grads.row_stride = moe_stride(p.grads.row_stride, p.in_width);
    const int out_tiles = int(moe_ceil_div(p.out_width, BLOCK_OUT)), in_tiles = int(moe_ceil_div(p.in_width, BLOCK_IN));
    return {p, out_tiles, in_tiles, unsigned(p.plan.experts) * out_tiles * in_tiles};
}

struct weight_tile {
    int expert; // -1 past the last tile
    row_span rows;
    int first_out, first_in;
};

// A tile takes as long as its expert has rows, and a long one begun late would leave the chip waiting for it. So the
// experts are walked twice, 32 at a time: first those with over twice the mean of rows, then the others.
struct weight_scheduler {
    unsigned index;       // of the tile to take next
    int busy_rows;        // an expert with more is busy
    int walked = 0;       // experts, over both walks, each rounded up to whole warps
    int ranks_end = 0;    // experts that have had their turn, up to the end of this view
    unsigned in_turn = 0; // the lanes of this view whose expert has its turn in this walk
    int lane_expert = 0;
    row_span lane_rows = {};
};

MOE_DEVICE weight_scheduler start_scheduler(const weights_job &job) {
    const moe_expert_rows &plan = job.p.plan;
    const row_span last = rows_of(plan, plan.experts - 1);
    return {blockIdx.x, int(moe_min(int64_t(2) * ((last.first + last.count) / plan.experts), INT32_MAX))};
}

MOE_DEVICE weight_tile find_tile(const weights_job &job, weight_scheduler &s) {
    constexpr int band = 16; // out tiles. They vary fastest, so the tiles in progress make a square that L2 serves
    const int experts = job.p.plan.experts, walk = int(moe_round_up(experts, warp_size));
    const unsigned across = job.out_tiles * job.in_tiles, in_expert = s.index % across;
    const int rank = int(s.index / across);
    for (; rank >= s.ranks_end; s.walked += warp_size) {
        const bool first_walk = s.walked < walk;
        s.lane_expert = s.walked - (first_walk ? 0 : walk) + lane_index();
        s.lane_rows = rows_of(job.p.plan, min(s.lane_expert, experts - 1));
        s.in_turn =
            __ballot_sync(all_lanes, s.lane_expert < experts && (s.lane_rows.count > s.busy_rows) == first_walk);
        s.ranks_end += __popc(s.in_turn);
    }
    // The owner is the last lane with no more than `rank` turns before it.
    const int turns_before = s.ranks_end - __popc(s.in_turn) + __popc(s.in_turn & ((1U << lane_index()) - 1));
    const int owner = __popc(__ballot_sync(all_lanes, turns_before <= rank)) - 1;

    const int band_start = in_expert / (band * job.in_tiles) * band, band_tiles = min(band, job.out_tiles - band_start);
    const unsigned in_band = in_expert - band_start * job.in_tiles;
    return {__shfl_sync(all_lanes, s.lane_expert, owner),
            {__shfl_sync(all_lanes, s.lane_rows.first, owner), __shfl_sync(all_lanes, s.lane_rows.count, owner)},
            int(band_start + in_band % band_tiles) * BLOCK_OUT,
            int(in_band / band_tiles) * BLOCK_IN};
}

// By one whole warp of the block. A block's first tile is its own number. Every tile is followed by one claim, so the
// last of all the claims wraps the counter round to 0.
MOE_DEVICE weight_tile next_tile(const weights_job &job, weight_scheduler &s) {
    for (;;) {
        if (s.walked) {
            unsigned claimed = s.index;
            if (job.p.tile_counter && lane_index() == 0) claimed = atomicInc(job.p.tile_counter, job.tiles - 1);
            s.index = gridDim.x + __shfl_sync(all_lanes, claimed, 0);
        }
        if (s.index >= job.tiles) return {-1, {}, 0, 0};
        const weight_tile tile = find_tile(job, s);
        if (tile.rows.count || !job.p.grads.add) return tile;
    }
}

// A panel is BLOCK_K rows of 64 columns, swizzled.
constexpr int panel_columns = line_bytes / 2;

template <int BLOCK_K>
struct weight_stage {
    static constexpr int panel_bytes = BLOCK_K * line_bytes;
    char out_grad[BLOCK_OUT / panel_columns][panel_bytes];
    char in[BLOCK_IN / panel_columns][panel_bytes];
};

// Eight neighbouring threads copy one row of every panel. They look its token up a step before they need it.
template <int BLOCK_K, int Threads>
struct row_copier {
    static constexpr int rows_at_once = Threads / line_vectors;
    int tokens[BLOCK_K / rows_at_once]; // -1 past the expert's last row, which reads zeros
};

template <int BLOCK_K, int Threads>
MOE_DEVICE void look_up(row_copier<BLOCK_K, Threads> &copier, const moe_row_source &source, row_span rows, int step) {
    const unsigned skipped = unsigned(step) * BLOCK_K + threadIdx.x % Threads / line_vectors;
    const unsigned first = rows.first + skipped;
    const int left = int(rows.count - skipped);
    // With the question of a map inside one loop, each load would get a divergent branch of its own.
    if (source.row_to_token) {
        const int32_t *map = source.row_to_token + first;
#pragma unroll
        for (int i = 0; i < BLOCK_K; i += copier.rows_at_once)
            copier.tokens[i / copier.rows_at_once] = i < left ? map[i] : -1;
    } else {
#pragma unroll
        for (int i = 0; i < BLOCK_K; i += copier.rows_at_once)
            copier.tokens[i / copier.rows_at_once] = i < left ? int(first + i) : -1;
    }
}

template <int BLOCK_K, int Threads, int Panels, int PanelBytes>
MOE_DEVICE void copy_rows(const row_copier<BLOCK_K, Threads> &copier, char (&panels)[Panels][PanelBytes],
                          const moe_row_source &source, int first_column, int width) {
    const int row = threadIdx.x % Threads / line_vectors, vector = threadIdx.x % line_vectors;
    const int column = first_column + vector * vector_elements;
    const char *start = pinned(static_cast<const char *>(source.data) + 2 * column);
    uint32_t destination = shared_address(panels) + swizzled_offset(row, vector);
#pragma unroll
    for (const int token : copier.tokens) {
        const char *from = start + row_offset(source, token);
#pragma unroll
        for (int panel = 0; panel < Panels; panel++)
            cp_async<vector_bytes>(destination + panel * PanelBytes, from + panel * line_bytes,
                                   in_range(token, source.tokens) && column + panel * panel_columns < width);
        destination += copier.rows_at_once * line_bytes;
    }
}

template <int BLOCK_K>
MOE_DEVICE int steps_of(const weight_tile &tile) {
    return int((unsigned(tile.rows.count) + BLOCK_K - 1) / BLOCK_K);
}

} // namespace moe_detail::backward
