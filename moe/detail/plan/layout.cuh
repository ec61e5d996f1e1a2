// From counts to the rows that each expert owns, and the outputs that follow from those alone.
#pragma once

#include "table.cuh"

namespace moe_detail {

// What kernels take: checked params with every default written out, and `slots` set for every form of input.
static inline moe_plan_params resolve_plan(const moe_plan_params &given) {
    moe_plan_params p = given;
    p.slots = int32_t(moe_plan_slots(&given));
    p.rows = int32_t(moe_plan_rows(&given));
    p.alignment = given.alignment ? given.alignment : 1;
    p.capacity = given.capacity ? given.capacity : INT32_MAX;
    p.ids_stride = moe_stride(given.ids_stride, given.top_k);
    p.mask_expert_stride = moe_stride(given.mask_expert_stride, 1);
    p.mask_token_stride = moe_stride(given.mask_token_stride, given.experts * p.mask_expert_stride);
    return p;
}

MOE_INLINE bool has_padding(const moe_plan_params &p) { return p.masked || p.alignment > 1; }

MOE_INLINE bool has_row_maps(const moe_plan_params &p) {
    return p.row_to_slot || p.row_to_token || p.row_to_expert || p.sorted_token_ids;
}

// One of several threads, or warps, that split a loop between them.
struct worker {
    uint32_t index, count;
};

MOE_DEVICE worker thread_of_grid() { return {blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x}; }

MOE_DEVICE uint32_t align_rows(const moe_plan_params &p, uint32_t rows) {
    const uint32_t unit = p.alignment;
    return unit == 1 ? rows : (rows + unit - 1) / unit * unit;
}

MOE_DEVICE void write_problem_size(int32_t *sizes, int expert, int rows, int outputs, int inputs) {
    if (sizes) sizes[3 * expert] = rows, sizes[3 * expert + 1] = outputs, sizes[3 * expert + 2] = inputs;
}

MOE_DEVICE void write_expert_views(const moe_plan_params &p, int expert, int start, int end, int next_start) {
    if (p.counts) p.counts[expert] = end - start;
    if (p.offsets) p.offsets[expert] = start;
    if (p.ends) p.ends[expert] = end;
    write_problem_size(p.up_problem_sizes, expert, end - start, p.intermediate << (p.ungated ? 0 : 1), p.hidden);
    write_problem_size(p.down_problem_sizes, expert, end - start, p.hidden, p.intermediate);
    if (expert < p.experts - 1) return;
    if (p.offsets) p.offsets[p.experts] = next_start;
    if (p.num_tokens_post_padded) *p.num_tokens_post_padded = next_start;
    if (p.tile_counter) *p.tile_counter = 0;
}

// Turns the table's counts into rows, for the whole block, with a barrier on either side. One block should publish.
MOE_DEVICE void lay_out_experts(const moe_plan_params &p, const expert_table &table, bool publish) {
    const int share = p.experts <= int(blockDim.x) ? 1 : int((p.experts - 1) / blockDim.x + 1);
    const int first = int(threadIdx.x) * share, last = min(first + share, p.experts);
    const uint32_t rows = p.rows, capacity = p.capacity;
    const auto kept = [&](int expert) { return min(table.cursors[expert] + table.ends[expert], capacity); };
    const auto room = [&](uint32_t slots) { return p.masked ? capacity : align_rows(p, slots); };
    __syncthreads();

    uint32_t own = 0, start = 0;
    const bool warp_has_experts = warp_index() * warp_size * share < p.experts;
    if (warp_has_experts) {
#pragma unroll 1
        for (int expert = first; expert < last; expert++) own += room(kept(expert));
        start = warp_inclusive_sum(int(own));
        if (lane_index() == warp_size - 1) table.warp_sums[warp_index()] = start;
    }
    __syncthreads();

    if (warp_has_experts) {
        start += __reduce_add_sync(all_lanes, lane_index() < warp_index() ? table.warp_sums[lane_index()] : 0) - own;
#pragma unroll 1
        for (int expert = first; expert < last; expert++) {
            const uint32_t slots = kept(expert), end = min(start + slots, rows), next_start = start + room(slots);
            table.cursors[expert] += start;
            table.ends[expert] = end;
            if (publish) write_expert_views(p, expert, int(min(start, rows)), int(end), int(min(next_start, rows)));
            start = next_start;
        }
    }
    __syncthreads();
}

// The expert with a slot in this row, if any.
MOE_DEVICE int expert_in_row(const moe_plan_params &p, const expert_table &table, uint32_t row) {
    if (row >= table.ends[p.experts - 1]) return no_expert;
    int low = 0, high = p.experts - 1;
    while (low < high) {
        const int middle = (low + high) >> 1;
        if (table.ends[middle] > row)
            high = middle;
        else
            low = middle + 1;
    }
    const uint32_t start = p.masked ? low * p.capacity : low ? align_rows(p, table.ends[low - 1]) : 0;
    return row >= start ? low : no_expert;
}

MOE_DEVICE void write_row_views(const moe_plan_params &p, int row, int slot, int token, int expert) {
    if (p.row_to_slot) p.row_to_slot[row] = slot;
    if (p.row_to_token) p.row_to_token[row] = token;
    if (p.row_to_expert) p.row_to_expert[row] = expert;
    if (p.sorted_token_ids) p.sorted_token_ids[row] = slot < 0 ? p.slots : slot;
}

// The entries that no slot writes. Padding is found by search, so that long runs of it are shared out evenly.
MOE_DEVICE void write_unused_rows(const moe_plan_params &p, const expert_table &table, worker thread) {
    const uint32_t rows = p.rows, unit = p.alignment;
    if (has_row_maps(p)) {
        const uint32_t first = has_padding(p) ? 0 : table.ends[p.experts - 1];
#pragma unroll 1
        for (uint32_t row = first + thread.index; row < rows; row += thread.count)
            if (expert_in_row(p, table, row) == no_expert) write_row_views(p, int(row), -1, -1, no_expert);
    }
    if (p.expert_ids)
#pragma unroll 1
        for (uint32_t block = thread.index; uint64_t(block) * unit < rows; block += thread.count)
            p.expert_ids[block] = expert_in_row(p, table, block * unit);
}

} // namespace moe_detail
