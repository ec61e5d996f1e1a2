// The sm_90a kernel's tile, its warps' roles, and the two rings in shared memory that connect them.
//
//     tiles:   scheduler --posted--> copiers, relay, leading group --begun--> following group
//     stages:  copiers --landed--> relay, and the scheduler's TMA --full--> both groups --empty--> copiers, scheduler
//
// Each consumer group has 64 of a tile's rows and both its halves, so a thread holds a column's gate and up, and four
// lanes hold a row's whole scale block. A step is the work on one stage.
#pragma once

#include "../ptx/tma.cuh"
#include "../ptx/wgmma.cuh"
#include "schedule.cuh"
#include "slab_store.cuh"

namespace moe_detail::hopper {

constexpr int group_warps = 4, group_rows = group_warps * slab_rows;
static_assert(2 * group_rows == tile_rows, "two groups share a tile");

// Warps in order: two consumer groups, then the producers.
constexpr int consumer_warps = 2 * group_warps, copier_warps = 2;
constexpr int first_copier = consumer_warps, relay_warp = first_copier + copier_warps, scheduler_warp = relay_warp + 1;
constexpr int block_threads = (scheduler_warp + 1) * warp_size, copier_threads = copier_warps * warp_size;

struct stage {
    char in[tile_rows][operand_row_bytes];
    char weights[2][half_columns][operand_row_bytes];
};

struct stage_scales {
    float in[tile_rows];
    float2 weights; // of the two halves
};

// 16 rows of 64 results, on their way out.
struct out_box {
    char rows[slab_rows][operand_row_bytes];
};

constexpr int ring_slots = 4;

// Counts a warp's visits to a ring, and may wrap. Visit n uses phase n / ring_slots of its slot's barriers.
struct ring_place {
    unsigned visits;
};

MOE_DEVICE unsigned slot(ring_place place) { return place.visits % ring_slots; }

using ring_barriers = mbarrier[ring_slots];

MOE_DEVICE void wait_for_this_lap(ring_barriers &barriers, ring_place place) {
    mbarrier_wait(barriers[slot(place)], place.visits / ring_slots % 2);
}

// Passes at once on the first lap.
MOE_DEVICE void wait_for_last_lap(ring_barriers &barriers, ring_place place) {
    mbarrier_wait(barriers[slot(place)], ~place.visits / ring_slots % 2);
}

struct alignas(swizzle_rows *operand_row_bytes) block_memory {
    stage stages[ring_slots];
    out_box boxes[consumer_warps][2];
    expert_tile tiles[ring_slots];
    stage_scales scales[ring_slots];

    ring_barriers posted; // the scheduler has written the tile
    ring_barriers begun;  // the leading group is into the tile
    ring_barriers taken;  // every other warp has read it

    ring_barriers landed; // the stage's rows and scales are there
    ring_barriers full;   // they are fenced, and its boxes are there too
    ring_barriers empty;  // both groups are done with it
};
static_assert(sizeof(block_memory) <= 227 * 1024, "sm_90 allows a block no more");

MOE_DEVICE void init_rings(block_memory &memory) {
    if (threadIdx.x < ring_slots) {
        const unsigned i = threadIdx.x;
        mbarrier_init(memory.posted[i], 1);
        mbarrier_init(memory.begun[i], group_warps);
        mbarrier_init(memory.taken[i], block_threads / warp_size - 1);
        mbarrier_init(memory.landed[i], copier_threads);
        mbarrier_init(memory.full[i], 2); // the scheduler and the relay
        mbarrier_init(memory.empty[i], consumer_warps);
        fence_mbarrier_init();
    }
    __syncthreads();
}

// Every warp but the scheduler takes every tile, down to the one with no rows that ends the work.
MOE_DEVICE expert_tile take_tile(block_memory &memory, ring_barriers &ready, ring_place turn) {
    wait_for_this_lap(ready, turn);
    const expert_tile tile = memory.tiles[slot(turn)];
    mbarrier_arrive_as_warp(memory.taken[slot(turn)]);
    return tile;
}

} // namespace moe_detail::hopper
