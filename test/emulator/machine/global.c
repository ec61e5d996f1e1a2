/* Global and constant memory: bounds, what has been written, and sectors. */
#include "machine/access.h"
#include "machine/registers.h"

/* The sectors of one instruction. No lane touches two. */
typedef struct {
    uint64_t items[LANES], highest;
    uint32_t count, first_in_launch;
} Sectors;

static void note_sectors(Sectors *sectors, const Launch *launch, Allocation *allocation, uint64_t address,
                         uint32_t bytes, bool store) {
    if (allocation->touched_in != launch->serial) {
        free(allocation->touched);
        free(allocation->history);
        allocation->history = NULL;
        allocation->touched = zeroed(allocation->bytes / SECTOR / 4 + 2);
        allocation->touched_in = launch->serial;
    }
    for (uint64_t sector = address / SECTOR; sector <= (address + bytes - 1) / SECTOR; sector++) {
        uint32_t i = sector > sectors->highest ? 0 : sectors->count;
        while (i && sectors->items[i - 1] != sector) i--;
        if (i) continue;
        sectors->items[sectors->count++] = sector;
        sectors->highest = MAX(sectors->highest, sector);
        uint64_t bit = 2 * (sector - allocation->start / SECTOR) + store;
        sectors->first_in_launch += !(allocation->touched[bit / 8] >> bit % 8 & 1);
        allocation->touched[bit / 8] |= 1 << bit % 8;
    }
}

/* Whether every byte has been written, after this access. */
static bool track_written(Allocation *allocation, uint64_t address, uint32_t bytes, bool store) {
    const uint64_t start = address - allocation->start, end = start + bytes;
    for (uint64_t at = start; allocation->written && at < end; at = (at | 63) + 1) {
        uint64_t *word = (uint64_t *)allocation->written + at / 64, mask = low_bits(end - at) << at % 64;
        if (store)
            *word |= mask;
        else if (~*word & mask)
            return false;
    }
    return true;
}

/* The thorough way, for a lane that may be at fault or that reads only some of its bytes. */
static Allocation *check_lane(const Access *access, const Warp *warp, const Instr *in, uint32_t lane) {
    const uint64_t address = access->addresses[lane];
    uint32_t bytes = access->lengths ? access->lengths[lane] : access->bytes,
             used = access->used & (uint32_t)low_bits(bytes);
    /* Compilers widen a load to its alignment, and say which bytes they meant. */
    if (in->used_bytes != ~0U) bytes = 32 - __builtin_clz((in->used_bytes & (uint32_t)low_bits(bytes)) | 1);
    Allocation *allocation = find_allocation(address);
    if (!allocation || !holds(allocation, address, bytes))
        fault(warp, in, lane, "%s %s out of bounds: %s", access->space == CONSTANT ? "constant" : "global",
              access_verb(access), describe_access(address, bytes));
    uint32_t unwritten = 0;
    for (uint32_t i = 0; i < bytes; i++)
        unwritten |= (uint32_t)!track_written(allocation, address + i, 1, access->direction == STORE) << i;
    bool follows_written = address > allocation->start && track_written(allocation, address - 1, 1, false);
    if (unwritten & used) check_unwritten(access, warp, in, lane, GLOBAL, unwritten, follows_written);
    return allocation;
}

/* The lanes whose address is `step` past that of the lane before. */
static uint32_t followers(const uint64_t addresses[LANES], uint32_t lanes, uint64_t step) {
    uint64_t before[LANES + 1] = {0};
    memcpy(before + 1, addresses, LANES * sizeof *addresses);
    uint64_t found = 0;
    FOR_LANES (lane) found |= (uint64_t)(addresses[lane] - before[lane] == step) << (uint64_t)lane;
    return (uint32_t)found & lanes & lanes << 1;
}

/* Lanes that are side by side in memory are checked as one run. */
void locate_global(Access *access, Warp *warp, const Instr *in, uint32_t lanes) {
    Launch *launch = warp->block->launch;
    const bool counted = access->space != CONSTANT, store = access->direction != LOAD;
    /* CUB knows which of its inputs are ready. */
    if (counted && launch->programmatic && !in->in_library && lanes & ~warp->past_grid_dependency)
        fault(warp, in, first_lane(lanes & ~warp->past_grid_dependency),
              "global %s before griddepcontrol.wait, in a programmatic dependent launch", access_verb(access));
    if (lanes == ALL_LANES)
        memcpy(access->host, access->addresses, sizeof access->host);
    else
        FOR_EACH_LANE (lane, lanes) access->host[lane] = (uint8_t *)access->addresses[lane];

    if (access->strength != WEAK) races_order(access, warp);
    if (store) keep_order_of_trips(warp);
    warp->trips.loaded = counted && access->direction != STORE;

    const uint64_t joined = access->lengths ? 0 : followers(access->addresses, lanes, access->bytes);
    const uint32_t repeated = access->lengths || joined ? 0 : followers(access->addresses, lanes, 0);
    Sectors sectors;
    sectors.highest = sectors.count = sectors.first_in_launch = 0;
    Allocation *allocation = NULL;
    FOR_EACH_LANE (first, lanes & ~joined & ~repeated) {
        const uint64_t address = access->addresses[first];
        const uint32_t count = 1 + __builtin_ctzll(~(joined >> (first + 1))), bytes = count * access->bytes;
        if (!allocation || !holds(allocation, address, bytes)) allocation = find_allocation(address);
        if (allocation && holds(allocation, address, bytes) &&
            track_written(allocation, address, bytes, access->direction == STORE)) {
            if (!counted) continue;
            note_sectors(&sectors, launch, allocation, address, bytes, store);
            races_check(access, warp, in, allocation, first, access->lengths ? access->lengths[first] : bytes);
            continue;
        }
        for (uint32_t lane = first; lane < first + count; lane++) {
            allocation = check_lane(access, warp, in, lane);
            if (!counted) continue;
            note_sectors(&sectors, launch, allocation, access->addresses[lane], 1, store);
            races_check(access, warp, in, allocation, lane, access->lengths ? access->lengths[lane] : access->bytes);
        }
    }
    moe_sector_counts *counts = store ? &launch->counts.stores : &launch->counts.loads;
    counts->requested += sectors.count;
    counts->distinct += sectors.first_in_launch;
    warp->block->read_global |= counted && !store;
}
