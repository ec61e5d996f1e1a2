// Small plans. A warp takes one item, and finds its row by counting the slots that precede it: no barrier, no scan.
//
//     items    | a slot each | an expert each | a share each of the rows after the last expert's |
#pragma once

#include "../launch.cuh"
#include "outputs.cuh"

// Every warp reads every id, so the work is quadratic. With an alignment each id costs twice as much, and half as many
// are ranked this way.
// Sweep: 512 1024 2048
#ifndef MOE_TUNE_PLAN_RANKED_SLOTS
#define MOE_TUNE_PLAN_RANKED_SLOTS 1024
#endif

namespace moe_detail::plan {

constexpr int rank_warps = 8;

// In an aligned layout each warp tallies the experts in shared memory of its own, in words of this many.
MOE_INLINE uint32_t tally_words(const job &j) { return j.p.alignment > 1 && !j.p.masked ? (j.p.experts + 3) & ~3 : 0; }

static inline bool can_rank(const job &j) {
    constexpr int most_tallies = 1024, most_padding_of_a_warp = 256;
    const moe_plan_params &p = j.p;
    return p.top_k && p.ids_stride == p.top_k && !p.row_id_map && (p.masked || p.capacity >= p.slots) &&
           p.slots <= MOE_TUNE_PLAN_RANKED_SLOTS / (tally_words(j) ? 2 : 1) && tally_words(j) <= most_tallies &&
           most_padding(j) <= most_padding_of_a_warp;
}

static inline int count_items(const job &j) {
    constexpr int tail_rows_of_a_warp = 128, most_tail_warps = 1024;
    const int64_t tail = j.has_row_maps ? moe_min(j.p.rows / tail_rows_of_a_warp + 1, most_tail_warps) : 0;
    return j.p.slots + j.p.experts + int(tail);
}

MOE_DEVICE void clear_tallies(const job &j, uint32_t *tallies) {
    if (!tally_words(j)) return;
#pragma unroll 1
    for (uint32_t i = lane_index(); i < tally_words(j) / 4; i += warp_size) reinterpret_cast<uint4 *>(tallies)[i] = {};
    __syncwarp();
}

// The ids of Batch * 32 slots, all in flight at once. A batch of 1 is only for plans of up to 32 slots.
template <typename Id, int Batch>
struct id_batch {
    const Id *all;
    Id ids[Batch];

    __device__ void load(const job &j, uint32_t first) {
        const Id *own = all + (first + lane_index());
        const int left = j.p.slots - int(first);
        if (Batch > 1 && left >= Batch * warp_size) {
#pragma unroll
            for (int i = 0; i < Batch; i++) ids[i] = own[i * warp_size];
        } else {
#pragma unroll
            for (int i = 0; i < Batch; i++) ids[i] = i * warp_size < left - lane_index() ? own[i * warp_size] : -1;
        }
    }
};

// A lane's share of each count.
struct slot_counts {
    uint32_t start;   // the rows of the lower buckets
    uint32_t lower;   // their slots
    uint32_t through; // those, and the bucket's own up to and including `last_slot`
};

constexpr uint32_t slot_bits = 12, every_slot = UINT32_MAX;
static_assert(MOE_TUNE_PLAN_RANKED_SLOTS <= 1 << slot_bits);

// For numbers below 2^31. A predicate would take an instruction more.
MOE_DEVICE uint32_t is_less(uint32_t a, uint32_t b) { return (a - b) >> 31; }

// `batch` holds the first slots. A tally wraps at the alignment, so a slot that finds it at 0 opens a block of rows.
// Which slot does so depends on the order of the atomics, but how many do does not.
template <typename Id, int Batch>
MOE_DEVICE slot_counts count_slots(const job &j, id_batch<Id, Batch> batch, uint32_t *tallies, uint32_t bucket,
                                   uint32_t last_slot) {
    const moe_plan_params &p = j.p;
    uint32_t lower = 0, through = 0, blocks = 0;
#pragma unroll 1
    for (uint32_t first = 0;; batch.load(j, first)) {
        const uint32_t bound = (bucket << slot_bits) + last_slot + 1 - (first + lane_index());
#pragma unroll
        for (int i = 0; i < Batch; i++) {
            const uint32_t other = bucket_of(j, batch.ids[i]);
            lower += is_less(other, bucket);
            through += last_slot == every_slot ? is_less(other, bucket + 1)
                                               : is_less((other << slot_bits) + i * warp_size, bound);
        }
        if (tally_words(j)) {
            uint32_t found[Batch];
#pragma unroll
            for (int i = 0; i < Batch; i++)
                found[i] = bucket_of(j, batch.ids[i]) < bucket ? atomicInc(tallies + batch.ids[i], p.alignment - 1) : 1;
#pragma unroll
            for (const uint32_t tally : found) blocks += is_less(tally, 1);
        }
        if (Batch == 1 || (first += Batch * warp_size) >= uint32_t(p.slots)) break;
    }
    const uint32_t masked_start = lane_index() == 0 ? bucket * p.capacity : 0;
    return {p.masked ? masked_start : tally_words(j) ? blocks * p.alignment : lower, lower, through};
}

template <typename Ids>
MOE_DEVICE int row_of_slot(const job &j, const Ids &batch, uint32_t *tallies, uint32_t slot, uint32_t bucket) {
    const slot_counts counts = count_slots(j, batch, tallies, bucket, slot);
    const uint32_t row = __reduce_add_sync(all_lanes, counts.start + counts.through - counts.lower) - 1;
    const uint32_t limit = bucket < uint32_t(j.p.experts) ? j.p.rows : j.listed_rows;
    return row < limit && (!j.p.masked || row < (bucket + 1) * j.p.capacity) ? int(row) : no_row;
}

// By a whole warp, with clear tallies. `items` may exceed count_items(): the extra ones share the tail.
template <int Batch, typename Id>
MOE_DEVICE void rank_item(const job &j, const Id *ids, uint32_t *tallies, uint32_t item, uint32_t items) {
    const uint32_t slots = j.p.slots, experts = j.p.experts;
    const Id own_id = item < slots ? ids[item] : 0;
    id_batch<Id, Batch> batch = {ids, {}};
    batch.load(j, 0);
    if (item < slots) {
        const uint32_t bucket = bucket_of(j, own_id);
        const int row = row_of_slot(j, batch, tallies, item, bucket);
        if (lane_index() == 0) write_slot(j, item, int(quotient(item, j.by_top_k)), bucket, row);
        return;
    }
    const uint32_t bucket = min(item - slots, experts);
    const slot_counts counts = count_slots(j, batch, tallies, bucket, every_slot);
    const uint32_t start = __reduce_add_sync(all_lanes, counts.start);
    if (bucket < experts) {
        const bucket_rows rows =
            rows_of_bucket(j, bucket, start, __reduce_add_sync(all_lanes, counts.through - counts.lower));
        if (lane_index() == 0) write_bucket(j, bucket, rows);
        if (most_padding(j)) write_unused_rows(j, rows.end + lane_index(), rows.next, warp_size);
        return;
    }
    const uint32_t share = item - slots - experts, shares = items - slots - experts;
    uint32_t tail = start;
    if (j.buckets > experts) {
        const bucket_rows rows = rows_of_bucket(j, bucket, start, slots - __reduce_add_sync(all_lanes, counts.lower));
        if (share == 0 && lane_index() == 0) write_bucket(j, bucket, rows);
        tail = rows.end;
    }
    if (j.has_row_maps) write_unused_rows(j, tail + share * warp_size + lane_index(), j.p.rows, shares * warp_size);
}

template <typename Id, bool Plain, int Batch>
static __global__ void __launch_bounds__(rank_warps *warp_size) plan_rank_kernel(const __grid_constant__ job given) {
    const job j = specialised<Plain>(given);
    uint32_t *tallies = dynamic_shared() + warp_index() * tally_words(j);
    clear_tallies(j, tallies);
    const uint32_t item = blockIdx.x * rank_warps + warp_uniform(warp_index());
    wait_for_predecessor();
    rank_item<Batch>(j, static_cast<const Id *>(j.p.ids), tallies, item, gridDim.x * rank_warps);
}

template <typename Id>
static moe_status launch_rank(const job &j, moe_launch launch) {
    const bool few = j.p.slots <= warp_size;
    const auto kernel = is_plain(j) ? few ? plan_rank_kernel<Id, true, 1> : plan_rank_kernel<Id, true, 8>
                        : few       ? plan_rank_kernel<Id, false, 1>
                                    : plan_rank_kernel<Id, false, 8>;
    const grid_shape grid = {moe_ceil_div(count_items(j), rank_warps), rank_warps * warp_size,
                             size_t(rank_warps) * tally_words(j) * sizeof(uint32_t)};
    return launch_kernel(kernel, grid, launch, j);
}

} // namespace moe_detail::plan
