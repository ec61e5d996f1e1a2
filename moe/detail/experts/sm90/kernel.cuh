// The grouped GEMM for sm_90a: persistent blocks on wgmma and TMA, whose warps each have one role.
#pragma once

#include "mainloop.cuh"
#include "producer.cuh"

namespace moe_detail::sm90 {

// A Kernel gives the shape of its tiles, what its producer does and how its consumers work. This one is 256 rows of
// weights by as many tokens as there are registers for.
template <typename OperandTypes>
struct weights_as_a {
    using Types = OperandTypes;
    using layout = stage_layout<Types>;
    static constexpr int most_rows = Types::fp8_tokens || layout::bits == 4 ? 128 : 160, row_unit = slab_rows;
    static constexpr bool relayed = Types::widened, tokens_by_tma = false;
    static constexpr int producer_registers = Types::fp8_tokens ? 40 : 56;

    MOE_DEVICE void consume(consumer c) {
        staging_buffer staging = {shared_address(c.smem.staging)};
        float accum[2][most_rows / 2] = {};
        for (;;) {
            const expert_tile tile = next_tile(c.smem, c.smem.full, c.at);
            if (tile.rows == 0) return;
            const word_places places = find_word_places<Types>(c.p, tile, c.warp * 16);
            mainloop<Types, most_rows>(c, tile.rows, places, accum);
            finish_tile<Types, slab_places<consumer_warps>>(c.p, staging, tile, accum);
            // To the compiler wgmma reads its sums, which would then keep their registers through after_stores.
            if constexpr (Types::transposed) memset(accum, 0, sizeof accum);
        }
    }
};

template <typename Kernel>
MOE_DEVICE void play_role(const projection &p, const tiling &tiling, const tensor_maps &maps) {
    // The three warpgroups start with 168 registers a thread, and share them out anew.
    constexpr int consumer_registers = (3 * 168 - Kernel::producer_registers) / 2;
    shared_storage &smem = swizzled_shared<shared_storage>();
    const int warp = warp_uniform(warp_index());
    if (threadIdx.x == epilogue_threads) {
        prefetch_tensor_map(maps.weights);
        if (has_token_map<Kernel>(p)) prefetch_tensor_map(maps.tokens);
    }
    init_barriers<Kernel>(smem);
    wait_for_predecessor();

    if (warp < consumer_warps) {
        setmaxnreg_inc<consumer_registers>();
        return Kernel::consume({p, tiling, smem, warp, shared_address(&smem + 1) / vector_bytes});
    }
    setmaxnreg_dec<Kernel::producer_registers>();
    if constexpr (Kernel::relayed)
        if (warp >= consumer_warps + copiers<Kernel> / warp_size) return relay_stages<Kernel>(tiling, smem);
    copy_stages<Kernel>(p, tiling, maps, smem);
}

// Built for any other target the kernel is empty, and its launch bound says so to the host.
template <typename Kernel>
static __global__ void __launch_bounds__(has_wgmma ? block_threads : warp_size, 1)
    wgmma_tile_kernel(const __grid_constant__ typename Kernel::Types::Params p, const __grid_constant__ tiling tiling,
                      const __grid_constant__ tensor_maps maps) {
    if constexpr (has_wgmma) play_role<Kernel>(p, tiling, maps);
}

// The attributes are those of the very code that the driver would run, so the answer holds in any mix of flags. Unless
// that is sm_90a code, `launched` stays false.
template <typename Kernel>
static moe_status launch_tiles(const typename Kernel::Types::Params &p, const chip &chip, moe_launch launch,
                               bool *launched) {
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, wgmma_tile_kernel<Kernel>));
    if (compiled.maxThreadsPerBlock < block_threads) return MOE_OK;
    if (compiled.numRegs < 168) return cudaErrorLaunchOutOfResources; // the consumers would wait for theirs for ever
    *launched = true;

    // Wide weights fill the memory system from four stages. Narrow ones need the room that few rows leave.
    const int tile_rows =
        Kernel::Types::widened ? fitting_tile_rows(p, Kernel::row_unit, Kernel::most_rows) : Kernel::most_rows;
    const tiling tiling = make_tiling<typename Kernel::Types>(
        p, chip, tile_rows, chip.shared_bytes - int(sizeof(shared_storage)), most_stages);
    tensor_maps maps = {};
    MOE_TRY(encode_maps<Kernel>(p, &maps));
    const size_t shared_bytes = sizeof(shared_storage) + size_t(tiling.stages) * tiling.stage_bytes;
    return launch_compiled(wgmma_tile_kernel<Kernel>, compiled, chip,
                           {tiling.schedule.blocks, block_threads, shared_bytes}, launch, p, tiling, maps);
}

} // namespace moe_detail::sm90
