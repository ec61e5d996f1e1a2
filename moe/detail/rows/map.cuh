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

// The plain kernels address a row by its first vector, in 32 bits, so each lane multiplies only for its own slot.
static inline bool has_small_offsets(int64_t rows, int64_t pitch_in_vectors) {
    return rows * pitch_in_vectors <= INT32_MAX;
}
MOE_DEVICE int first_vector_of(int row, int64_t pitch_in_vectors) { return row < 0 ? -1 : row * int(pitch_in_vectors); }

// The whole warp calls visit(rows, lane_weight) for its first `count` slots, Slots at a time. rows[s] is the row of
// the batch's slot s, and lane s holds its weight.
template <int Slots, typename Visit>
MOE_DEVICE void for_each_batch(lane_slot own, int count, Visit visit) {
    static_assert(warp_size % Slots == 0, "a batch must not reach past the last lane");
#pragma unroll 1
    for (;; count -= Slots) {
        int rows[Slots];
#pragma unroll
        for (int s = 0; s < Slots; s++) rows[s] = __shfl_sync(all_lanes, own.row, s);
        visit(rows, own.weight);
        if (count <= Slots) return;
        own = {__shfl_down_sync(all_lanes, own.row, Slots), __shfl_down_sync(all_lanes, own.weight, Slots)};
    }
}

// The whole warp calls visit(j, row) for each live one of its first `count` slots.
template <int Unroll, typename Visit>
MOE_DEVICE void for_each_row(int lane_row, int count, Visit visit) {
#pragma unroll Unroll
    for (int j = 0; j < count; j++)
        if (const int row = __shfl_sync(all_lanes, lane_row, j); row >= 0) visit(j, row);
}

} // namespace moe_detail
