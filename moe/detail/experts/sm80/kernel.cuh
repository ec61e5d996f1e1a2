// The grouped GEMM for every chip from sm_80 on: one persistent block on each multiprocessor, on mma.sync and cp.async.
#pragma once

#include "../../ptx/wgmma.cuh"
#include "mainloop.cuh"

namespace moe_detail::sm80 {

template <typename Types>
MOE_DEVICE void project_tiles(const projection &p, const tiling &tiling) {
    static_assert(stage_layout<Types>::tokens + copied_rows * line_bytes >= staging_bytes, "a stage serves as staging");
    pipeline<Types> loads = {p, tiling, *dynamic_shared<shared_storage>()};
    const lane_offsets offsets = find_lane_offsets<Types>();
    loads.start();
#pragma unroll 1
    for (unsigned turn = 0; warp_uniform(loads.tile(turn).rows) > 0; turn++) {
        warp_accum accum = {};
        mainloop(loads, offsets, uniform_tile(loads.tile(turn)), accum);
        // A chip with 99 KB has no other room than the stage that was multiplied last.
        __syncthreads();
        staging_buffer staging = {loads.filling};
        finish_tile<Types, warp_places<Types>>(p, staging, uniform_tile(loads.tile(turn)), accum);
    }
    cp_async_wait<0>();
}

// Code with wgmma never launches this, so there it is left empty.
template <typename Types>
static __global__ void __launch_bounds__(block_threads, 1)
    mma_tile_kernel(const __grid_constant__ typename Types::Params p, const __grid_constant__ tiling tiling) {
    wait_for_predecessor();
    if constexpr (has_mma<typename Types::In> && !has_wgmma) project_tiles<Types>(p, tiling);
}

// The ring is as long as the chip allows. For whole tiles in 16 bits that is two stages in 99 KB, three on sm_80 and
// four on sm_90. Two are enough where they are all that fits, as those chips take thousands of cycles over a stage.
template <typename Types>
static moe_status launch_tiles(const typename Types::Params &p, const chip &chip, moe_launch launch) {
    const int room = chip.shared_bytes - int(sizeof(shared_storage));
    int tile_rows = fitting_tile_rows(p, copied_rows, most_rows);
    while (fewest_stages * stage_bytes<Types>(p, tile_rows) > room && tile_rows > copied_rows) tile_rows -= copied_rows;
    const tiling tiling = make_tiling<Types>(p, chip, tile_rows, room, most_stages);
    const size_t shared_bytes = sizeof(shared_storage) + size_t(tiling.stages) * tiling.stage_bytes;
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, mma_tile_kernel<Types>));
    return launch_compiled(mma_tile_kernel<Types>, compiled, chip,
                           {tiling.schedule.blocks, block_threads, shared_bytes}, launch, p, tiling);
}

} // namespace moe_detail::sm80
