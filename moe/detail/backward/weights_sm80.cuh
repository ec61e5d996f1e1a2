// The weights' gradients on mma.sync. Eight warps, two by four, each sum 64 outputs by 64 inputs.
#pragma once

#include "../ptx/mma.cuh"
#include "../ptx/wgmma.cuh"
#include "weight_store.cuh"

namespace moe_detail::backward::sm80 {

// Four stages of 32 rows fit the 99 KB that sm_86, sm_89 and sm_120 give a block.
constexpr int BLOCK_K = 32, stages = 4, warps = 8, threads = warps * warp_size;
constexpr int warp_tile = panel_columns, warps_across = BLOCK_IN / warp_tile;

struct storage {
    union {
        weight_stage<BLOCK_K> ring[stages];
        warp_staging staging[warps];
    };
    weight_tile tile;
};

using warp_accum = float[warp_tile * warp_tile / warp_size];

// Each ldmatrix takes 16 rows of K by 16 columns, as four transposed matrices. mma.sync wants A's in the order of their
// columns first, and B's in that of K first.
template <typename T>
MOE_DEVICE void multiply_stage(const weight_stage<BLOCK_K> &stage, warp_accum &accum) {
    const uint32_t out_grad = shared_address(stage.out_grad[warp_index() / warps_across]);
    const uint32_t in = shared_address(stage.in[warp_index() % warps_across]);
    const int row = lane_index() % 8, low = lane_index() / 8 % 2, high = lane_index() / 16;
#pragma unroll
    for (int k = 0; k < BLOCK_K; k += 16) {
        uint32_t a[warp_tile / 16][4], b[warp_tile / 16][4];
#pragma unroll
        for (int i = 0; i < warp_tile / 16; i++) {
            ldmatrix_trans(a[i], out_grad + k * line_bytes + swizzled_offset(high * 8 + row, 2 * i + low));
            ldmatrix_trans(b[i], in + k * line_bytes + swizzled_offset(low * 8 + row, 2 * i + high));
        }
#pragma unroll
        for (int m = 0; m < warp_tile / 16; m++)
#pragma unroll
            for (int n = 0; n < warp_tile / 8; n++)
                mma_sync<T>(accum + m * warp_tile / 2 + 4 * n, a[m], b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
    }
}

template <typename T>
MOE_DEVICE void mainloop(const moe_weights_backward_params &p, const weight_tile &tile, storage &smem,
                         warp_accum &accum) {
    const int steps = steps_of<BLOCK_K>(tile);
    row_copier<BLOCK_K, threads> out_grad, in;
    look_up(out_grad, p.out_grad, tile.rows, 0), look_up(in, p.in, tile.rows, 0);
    const auto load_step = [&](int step) {
        if (step < steps) {
            copy_rows(out_grad, smem.ring[step % stages].out_grad, p.out_grad, tile.first_out, p.out_width);
            copy_rows(in, smem.ring[step % stages].in, p.in, tile.first_in, p.in_width);
            look_up(out_grad, p.out_grad, tile.rows, step + 1), look_up(in, p.in, tile.rows, step + 1);
        }
        cp_async_commit();
    };
#pragma unroll 1
    for (int step = 0; step < stages - 1; step++) load_step(step);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        cp_async_wait<stages - 2>();
        __syncthreads(); // this step has landed for all, and all have left the stage of the one before
        load_step(step + stages - 1);
        multiply_stage<T>(smem.ring[step % stages], accum);
    }
    __syncthreads(); // the ring becomes the staging
}

template <typename T>
MOE_DEVICE void sum_tiles(const weights_job &job, storage &smem) {
    weight_scheduler scheduler = start_scheduler(job);
    for (;;) {
        if (warp_index() == 0) {
            const weight_tile next = next_tile(job, scheduler);
            if (lane_index() == 0) smem.tile = next;
        }
        __syncthreads();
        const weight_tile tile = smem.tile;
        if (tile.expert < 0) return;

        warp_accum accum = {};
        mainloop<T>(job.p, tile, smem, accum);
        const int first_out = tile.first_out + warp_index() / warps_across * warp_tile;
        const int first_in = tile.first_in + warp_index() % warps_across * warp_tile;
        store_fragments<T, warp_tile>(job.p, accum, tile.expert, first_out, first_in, smem.staging[warp_index()]);
    }
}

// Code with wgmma never launches this, so there it is left empty.
template <typename T>
static __global__ void __launch_bounds__(threads, 1) weights_mma_kernel(const __grid_constant__ weights_job job) {
    wait_for_predecessor();
    if constexpr (!has_wgmma) sum_tiles<T>(job, *dynamic_shared<storage>());
}

} // namespace moe_detail::backward::sm80
