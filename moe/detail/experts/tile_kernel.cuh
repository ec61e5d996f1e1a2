// The many-rows path for every chip: a persistent grouped GEMM on mma.sync, with one block on each multiprocessor.
#pragma once

#include "tile_epilogue.cuh"

namespace moe_detail::portable {

// Gives false once the block has no tiles left.
template <typename T, typename Weight>
MOE_DEVICE bool take_turn(pipeline<Weight> &loads, lane_places places, block_notes &notes, unsigned turn) {
    const int rows = warp_uniform(queued_tile(notes.queue, turn).rows);
    if (rows == 0) return false;
    warp_sums sums = {};
    multiply_tile(loads, places, sums, slabs_with_rows(warp_uniform(rows - warp_slab_row(0))));
    finish_tile<T, Weight>(loads.p, queued_tile(notes.queue, turn), sums, notes.exchanges);
    return true;
}

// The queue stays a batch ahead of the turns being taken, and the pipeline's barriers publish it.
template <typename T, typename Weight>
MOE_DEVICE void project_tiles(const projection &p, const weight_steps &steps, int stages, block_notes &notes) {
    static_assert(most_stages < tile_queue::batch, "the pipeline must not outrun the queue");
    pipeline<Weight> loads = {p, steps, notes.queue, shared_address(&notes + 1), stages};
    const lane_places places = places_in_a_stage();
    tile_cursor cursor = {};
#pragma unroll 1
    for (unsigned queued = 0;; queued += tile_queue::batch) {
        queue_tiles(p, notes.queue, cursor, queued);
        if (queued == 0) {
            __syncthreads();
            loads.start();
            continue;
        }
#pragma unroll 1
        for (unsigned turn = queued - tile_queue::batch; turn < queued; turn++)
            if (!take_turn<T>(loads, places, notes, turn)) return cp_async_wait<0>();
    }
}

template <typename T, typename Weight>
static __global__ void __launch_bounds__(block_threads, 1)
    mma_tile_kernel(const projection p, const weight_steps steps, int stages) {
    wait_for_predecessor();
    if constexpr (has_mma<Weight>) project_tiles<T, Weight>(p, steps, stages, *dynamic_shared<block_notes>());
}

// The ring is as long as the chip allows: two stages in 99 KB, three on sm_80, four on sm_90. Two are enough where they
// are all that fits, as those chips take thousands of cycles over a stage.
template <typename T, typename Weight>
static moe_status launch_tiles(const projection &p, moe_launch launch) {
    static_assert(sizeof(block_notes) + fewest_stages * sizeof(stage) <= 99 * 1024,
                  "sm_86, sm_89 and sm_120 allow this");
    int allowance = 0;
    MOE_TRY(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &allowance));
    const int stages = int(moe_min((allowance - sizeof(block_notes)) / sizeof(stage), most_stages));
    grid_shape grid = {0, block_threads, sizeof(block_notes) + stages * sizeof(stage)};
    MOE_TRY(size_tile_grid(p, &grid));
    return launch_kernel(mma_tile_kernel<T, Weight>, grid, launch, p, weight_steps_of(p), stages);
}

} // namespace moe_detail::portable
