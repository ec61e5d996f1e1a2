/* A block's storage, which the next block reuses, and the special registers. */
#include "machine/shared.h"

/* In the order of special_value's table. */
const char special_registers[] =
    "%tid.x|%tid.y|%tid.z|%ntid.x|%ntid.y|%ntid.z|%ctaid.x|%ctaid.y|%ctaid.z|%nctaid.x|%nctaid.y|%nctaid.z|"
    "%clusterid.x|%clusterid.y|%clusterid.z|%nclusterid.x|%nclusterid.y|%nclusterid.z|"
    "%cluster_nctaid.x|%cluster_nctaid.y|%cluster_nctaid.z|%cluster_nctarank|"
    "%cluster_ctaid.x|%cluster_ctaid.y|%cluster_ctaid.z|%cluster_ctarank|%is_explicit_cluster|"
    "%laneid|%lanemask_eq|%lanemask_lt|%lanemask_le|%lanemask_gt|%lanemask_ge|%warpid|%nwarpid|%smid|%nsmid|%gridid|"
    "%dynamic_smem_size|%total_smem_size|%envreg1|%envreg2";

enum {
    TID = 0,
    NTID = 3,
    CTAID = 6,
    NCTAID = 9,
    CLUSTERID = 12,
    NCLUSTERID = 15,
    CLUSTER_SIZE = 18,
    CLUSTER_PLACE = 22,
    LANEID = 27
};

static uint32_t special_value(const Warp *warp, uint32_t number, uint32_t lane) {
    const Block *block = warp->block;
    const Launch *launch = block->launch;
    uint32_t thread = warp->index * LANES + lane, axis = number % 3, bit = 1U << lane;
    if (number == TID) return thread % launch->block[0];
    if (number < NTID) return thread / launch->block[0] / (axis == 2 ? launch->block[1] : 1) % launch->block[axis];
    if (number < CTAID) return launch->block[axis];
    if (number < CLUSTER_SIZE) return number / 3 % 2 ? launch->grid[axis] : block->id[axis];
    if (number < LANEID) return number < CLUSTER_PLACE;
    const Chip *chip = &settings()->chip;
    uint64_t grid_barrier = (uintptr_t)launch->grid_barrier; /* where cooperative groups look for it */
    const uint64_t values[] = {lane,
                               bit,
                               bit - 1,
                               2 * bit - 1,
                               ~(2 * bit - 1),
                               ~(bit - 1),
                               warp->index,
                               chip->threads_per_sm / LANES,
                               block->number % chip->multiprocessors,
                               chip->multiprocessors,
                               launch->serial,
                               launch->dynamic_bytes,
                               launch->dynamic_bytes + launch->program->shared_bytes,
                               grid_barrier >> 32,
                               grid_barrier};
    return (uint32_t)values[number - LANEID];
}

static bool varies_by_lane(uint64_t number) { return number < NTID || (number >= LANEID && number < LANEID + 6); }

static void fill_slot(Warp *warp, Slot slot, uint32_t value) {
    FOR_LANES (lane) warp->slots[slot][lane] = value;
}

static void create_warp(Block *block, uint32_t index) {
    const Program *program = block->launch->program;
    Warp *warp = &block->warps[index];
    warp->block = block;
    warp->index = index;
    warp->slots = aligned_alloc(sizeof(Lanes), program->mentions.count * sizeof(Lanes));
    if (!warp->slots) stop("out of host memory");
    if (counts_are_wanted()) warp->trips.of_slot = zeroed(program->mentions.count * sizeof(uint32_t));
    warp->local = zeroed((size_t)block->launch->local_bytes * LANES);
    for (uint32_t i = 0; i < program->constants.count; i++) {
        Preset constant = program->constants.items[i];
        fill_slot(warp, constant.slot, (uint32_t)constant.value);
        fill_slot(warp, constant.slot + 1, (uint32_t)(constant.value >> 32));
    }
    for (uint32_t i = 0; i < program->specials.count; i++) {
        Preset special = program->specials.items[i];
        fill_slot(warp, special.slot + 1, 0);
        if (varies_by_lane(special.value))
            FOR_LANES (lane) warp->slots[special.slot][lane] = special_value(warp, (uint32_t)special.value, lane);
    }
    fill_slot(warp, program->functions.items[0].frame, 0);
    fill_slot(warp, program->functions.items[0].frame + 1, 0);
}

Block *block_create(Launch *launch) {
    Block *block = zeroed(sizeof(Block) + launch->warps * sizeof(Warp));
    block->launch = launch;
    shared_create(block);
    for (uint32_t i = 0; i < launch->warps; i++) create_warp(block, i);
    return block;
}

static void start_warp(Warp *warp) {
    Launch *launch = warp->block->launch;
    for (uint32_t i = 0; i < launch->program->specials.count; i++) {
        Preset special = launch->program->specials.items[i];
        if (!varies_by_lane(special.value))
            fill_slot(warp, special.slot, special_value(warp, (uint32_t)special.value, 0));
    }
    uint64_t random = next_random(launch);
    warp->lane_order = random % LANES;
    warp->latest_first = random / LANES % 4 == 1;
    warp->live = (uint32_t)low_bits(MIN(launch->threads - warp->index * LANES, (uint32_t)LANES));
    warp->loop_budget = warp->repeaters = warp->copies.count = warp->past_grid_dependency = 0;
    warp->polled = warp->has_fenced = warp->has_unpublished_fence = warp->has_lane_seen = false;
    warp->executed = warp->executed_at_last_loop = warp->trips_at_last_loop = warp->trips.awaited = 0;
    if (warp->trips.of_slot) memset(warp->trips.of_slot, 0, launch->program->mentions.count * sizeof(uint32_t));
    memset(warp->pc, 0, sizeof warp->pc);
    memset(&warp->seen, 0, sizeof warp->seen);
    FOR_LANES (lane) warp->calls[lane].count = 0;
}

void block_start(Block *block, uint64_t number) {
    const Launch *launch = block->launch;
    block->number = number;
    block->id[0] = number % launch->grid[0];
    block->id[1] = number / launch->grid[0] % launch->grid[1];
    block->id[2] = (uint32_t)(number / launch->grid[0] / launch->grid[1]);
    block->live_warps = launch->warps;
    block->time = 1;
    block->read_global = block->ran_mma = block->has_published = false;
    memset(&block->published, 0, sizeof block->published);
    memset(block->barriers, 0, sizeof block->barriers);
    shared_reset(block);
    races_start_block(block);
    for (uint32_t i = 0; i < launch->warps; i++) start_warp(&block->warps[i]);
}

void block_destroy(Block *block) {
    for (uint32_t i = 0; i < block->launch->warps; i++) {
        Warp *warp = &block->warps[i];
        free(warp->slots);
        free(warp->local);
        free(warp->trips.of_slot);
        free(warp->copies.items);
        FOR_LANES (lane) free(warp->calls[lane].items);
    }
    shared_destroy(block);
    free(block);
}
