// The sm_90a kernels' warps, and the ring of stages that connects them.
//
//                      weights, by TMA; scales; tokens
//     copiers ----------------------------------------------full--> two consumer groups --empty--> copiers
//             `--or tokens, landed--> relays, which ready them--'
//
// A tile rides with its first stage, and one with no rows ends the work.
#pragma once

#include "../../ptx/tma.cuh"
#include "../../ptx/wgmma.cuh"
#include "../epilogue.cuh"

namespace moe_detail::sm90 {

// Warpgroups in order: the two consumers, then the producer.
constexpr int consumer_warps = epilogue_threads / warp_size, block_threads = epilogue_threads + group_threads;
constexpr int copiers_barrier = epilogue_barriers + 1;
constexpr int most_stages = 8;

// Comes first in shared memory, and the stages follow it.
struct alignas(swizzle_bytes) shared_storage {
    char staging[staging_bytes];
    expert_tile tiles[most_stages];
    expert_tile claimed[2]; // from the first copier warp to the others, in turn
    expert_cursor cursors[warp_size];
    mbarrier landed[most_stages], full[most_stages], empty[most_stages];
};

// A warp's place in the ring.
struct pipeline_state {
    int stage = 0;
    unsigned phase = 0;

    __device__ __forceinline__ void advance(const tiling &tiling) {
        if (++stage == tiling.stages) stage = 0, phase ^= 1;
    }
};

MOE_DEVICE uint32_t stage_address(const shared_storage &smem, const tiling &tiling, pipeline_state at) {
    return shared_address(&smem + 1) + at.stage * tiling.stage_bytes;
}

// In a kernel with relays, they are half of the producer.
template <typename Kernel>
constexpr int copiers = Kernel::relayed ? group_threads / 2 : group_threads;

template <typename Kernel>
MOE_DEVICE void init_barriers(shared_storage &smem) {
    constexpr int relay_warps = (group_threads - copiers<Kernel>) / warp_size;
    if (threadIdx.x < most_stages) {
        // The first copier arrives twice: for the tile and the TMA, and as a copier.
        mbarrier_init(smem.landed[threadIdx.x], 1 + copiers<Kernel>);
        mbarrier_init(smem.full[threadIdx.x], 1 + copiers<Kernel> + relay_warps);
        mbarrier_init(smem.empty[threadIdx.x], consumer_warps);
        fence_mbarrier_init();
    }
    __syncthreads();
}

// Waits for the next tile's first stage.
MOE_DEVICE expert_tile next_tile(shared_storage &smem, mbarrier (&ready)[most_stages], pipeline_state at) {
    mbarrier_wait(ready[at.stage], at.phase);
    return uniform_tile(smem.tiles[at.stage]);
}

// What a consumer warp carries from tile to tile.
struct consumer {
    const projection &p;
    const moe_detail::tiling &tiling;
    shared_storage &smem;
    int warp;
    uint32_t first_stage; // its address over 16, in a uniform register, where descriptors must be
    pipeline_state at;

    __device__ __forceinline__ int group() const { return warp / (group_threads / warp_size); }
    __device__ __forceinline__ uint32_t stage() const { return stage_address(smem, tiling, at); }
    __device__ __forceinline__ uint32_t stage_vector() const {
        return first_stage + at.stage * (unsigned(tiling.stage_bytes) / vector_bytes);
    }
    __device__ __forceinline__ void wait_for_stage() const { mbarrier_wait(smem.full[at.stage], at.phase); }
    __device__ __forceinline__ void release(int stage) const { mbarrier_arrive_as_warp(smem.empty[stage]); }
};

} // namespace moe_detail::sm90
