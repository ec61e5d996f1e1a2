// The many-rows path for sm_90a: a persistent grouped GEMM on wgmma, whose warps each have one role.
#pragma once

#include "hopper_epilogue.cuh"
#include "hopper_produce.cuh"

namespace moe_detail::hopper {

// The three warpgroups start with 168 registers a thread, and share them out anew.
constexpr int producer_registers = 56, consumer_registers = 224;

template <typename T, typename Weight>
MOE_DEVICE void consume_tiles(const projection &p, const tensor_maps &maps, consumer c) {
    const int steps = stages_per_tile<Weight>(p);
    for (;; c.turn.visits++) {
        expert_tile tile = take_tile(c.memory, is_leading(c) ? c.memory.posted : c.memory.begun, c.turn);
        tile.rows = warp_uniform(tile.rows);
        if (tile.rows == 0) break;
        if (tile.rows <= first_group_row(c.warp)) {
            skip_steps(c, steps);
            continue;
        }
        half_sums sums[2];
        if constexpr (sizeof(Weight) == 1)
            multiply_fp8_steps(c, steps, sums);
        else
            multiply_16_bit_steps<T>(c, steps, sums);
        finish_tile<T, Weight>(p, maps, c, tile, sums);
    }
    let_other_group_begin(c); // it has yet to learn that the work is over
    tma_store_wait<0>();
}

// Left to itself, ptxas reads a slow special register to find shared memory again in every step.
MOE_DEVICE block_memory &in_register(void *memory) {
    return *static_cast<block_memory *>(__cvta_shared_to_generic(unsigned(warp_uniform(int(shared_address(memory))))));
}

template <typename T, typename Weight>
MOE_DEVICE void play_role(const projection &p, const tensor_maps &maps, block_memory &memory) {
    const int warp = warp_uniform(warp_index());
    if (warp == scheduler_warp && elect_one()) {
        prefetch_tensor_map(maps.weights);
        if (!p.row_to_token) prefetch_tensor_map(maps.in);
        prefetch_tensor_map(maps.out);
    }
    init_rings(memory);
    wait_for_predecessor();

    if (warp < consumer_warps) {
        setmaxnreg_inc<consumer_registers>();
        return consume_tiles<T, Weight>(p, maps, start_consumer(memory, warp));
    }
    setmaxnreg_dec<producer_registers>();
    if (warp == scheduler_warp)
        schedule_tiles<Weight>(p, maps, memory);
    else if (warp == relay_warp)
        relay_stages<Weight>(p, memory);
    else
        copy_stages<Weight>(p, memory);
}

// Built for any other target the kernel is empty, and its launch bound says so to the host.
template <typename T, typename Weight>
static __global__ void __launch_bounds__(has_wgmma ? block_threads : warp_size, 1)
    wgmma_tile_kernel(const __grid_constant__ projection p, const __grid_constant__ tensor_maps maps) {
    if constexpr (has_wgmma) play_role<T, Weight>(p, maps, in_register(dynamic_shared()));
}

// Whether the kernel can take the call, and if so its maps. The attributes are those of the very code that the driver
// would run, so the answer holds in any mix of flags; with too few registers the consumers would wait for ever.
template <typename T, typename Weight>
static moe_status prepare(const projection &p, tensor_maps *maps, bool *able) {
    constexpr int64_t row_bytes_limit = int64_t(1) << 32; // see copy_rows
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, wgmma_tile_kernel<T, Weight>));
    *able = compiled.maxThreadsPerBlock >= block_threads && compiled.sharedSizeBytes == 0 &&
            3 * compiled.numRegs >= producer_registers + 2 * consumer_registers && p.in_row_bytes < row_bytes_limit &&
            encode_maps<Weight>(p, maps) == MOE_OK;
    return MOE_OK;
}

// With FP8 weights `in` is FP8 too.
template <typename T, typename Weight>
static moe_status launch_tiles(const projection &p, const tensor_maps &maps, moe_launch launch) {
    grid_shape grid = {0, block_threads, sizeof(block_memory)};
    MOE_TRY(size_tile_grid(p, &grid));
    return launch_kernel(wgmma_tile_kernel<T, Weight>, grid, launch, p, maps);
}

} // namespace moe_detail::hopper
