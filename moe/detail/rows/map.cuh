// A row map and its weights, read on the device. No value in them leads outside a buffer.
//
// A warp works on one token, and lane j holds the token's slot j. So the map is read in whole sectors, in one trip to
// memory, and a shuffle hands each slot to all lanes.
#pragma once

#include "../element.cuh"
#include "../warp.cuh"

namespace moe_detail {

struct lane_slot {
    int row; // -1 if it is skipped, and past the last
    float weight;
};

// Leaves `dense` set only where a weight's column is not its slot's, and the stride explicit.
static inline moe_slot_weights resolve_weights(const moe_row_map &map, const moe_slot_weights &weights) {
    return {weights.data, moe_stride(weights.stride, moe_weights_width(&map, weights.dense)),
            (weights.dense && !map.row_id_map) || map.packed_row_id_map};
}

MOE_DEVICE int checked_row(const moe_row_map &map, int row) { return in_range(row, map.rows) ? row : -1; }

// 1 without weights, and 0 for a column of -1.
template <typename Weight>
MOE_DEVICE float load_weight(const moe_slot_weights &weights, unsigned token, int column) {
    if (!weights.data) return 1.0F;
    return column < 0 ? 0.0F : to_f32(static_cast<const Weight *>(weights.data)[token * weights.stride + column]);
}

// What models use: a fixed k that a warp can hold, with a weight for each slot. It takes resolved weights.
static inline bool is_plain(const moe_row_map &map, const moe_slot_weights &weights) {
    return map.top_k > 0 && map.top_k <= warp_size && !weights.dense;
}

// Neither load waits for the other.
template <typename Weight>
MOE_DEVICE lane_slot read_plain_slot(const moe_row_map &map, const moe_slot_weights &weights, unsigned token) {
    const unsigned j = threadIdx.x % warp_size;
    if (j >= unsigned(map.top_k)) return {-1, 0.0F};
    const int row = map.slot_to_row[uint64_t(token) * unsigned(map.top_k) + j];
    const float weight = load_weight<Weight>(weights, token, int(j));
    return {checked_row(map, row), weight};
}

// The whole warp calls visit(j, row) for each live one of its first `count` slots, Unroll at a time.
template <int Unroll, typename Visit>
MOE_DEVICE void for_each_row(int lane_row, int count, Visit visit) {
    static_assert(warp_size % Unroll == 0, "the last batch must not wrap round to lane 0");
    int first = 0;
#pragma unroll 1
    do {
#pragma unroll
        for (int j = first; j < first + Unroll; j++)
            if (const int row = __shfl_sync(all_lanes, lane_row, j); row >= 0) visit(j, row);
    } while ((first += Unroll) < count);
}

} // namespace moe_detail
