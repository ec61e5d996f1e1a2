// A token's live slots, in order and up to 32 at a time, from a map of any form.
#pragma once

#include "map.cuh"
#include "tiling.cuh"

namespace moe_detail {

// Lane j holds the batch's slot j.
struct slot_batch {
    int count;
    int row;           // -1 past the last
    int weight_column; // where the slot's weight lies in the token's; -1 if it has none
};

// A slot is named by its column: its place among the token's slots or, in a list, in the whole list.
struct slot_reader {
    const moe_row_map &map;
    unsigned token;
    unsigned first = 0, end = 0; // the token's columns
    const uint32_t *live_bits;   // for row_id_map

    // The whole block constructs one.
    __device__ __forceinline__ slot_reader(const moe_row_map &rows, const general_place &at)
        : map(rows), token(at.token), live_bits(map.row_id_map ? find_live_bits(at) : nullptr) {
        if (token >= unsigned(map.tokens)) return;
        if (map.token_offsets) {
            first = min(max(map.token_offsets[token], 0), map.slots);
            end = min(max(map.token_offsets[token + 1], int(first)), map.slots);
        } else if (map.packed_row_id_map) {
            end = min(max(packed_entries()[2 * map.experts], 0), map.experts);
        } else {
            end = moe_weights_width(&map, false);
        }
    }

    // The whole warp reads from column `next`, and moves that on. Nearly all of a mask's slots are skipped, so one
    // batch usually holds all that are live.
    __device__ __forceinline__ slot_batch read(unsigned &next, const moe_slot_weights &weights) const {
        __shared__ int2 live_slots[general_warps][warp_size]; // columns and rows
        int2 *slots = live_slots[warp_index()];
        slot_batch batch = {0, -1, -1};
        __syncwarp();
#pragma unroll 1
        for (; next < end; next += warp_size) {
            const unsigned column = next + lane_index();
            const int row = !live_bits && column < end ? checked_row(map, token_rows()[column]) : -1;
            const unsigned live = live_bits ? live_bits[next / warp_size] : __ballot_sync(all_lanes, row >= 0);
            if (batch.count + __popc(live) > warp_size) break;
            if (live >> lane_index() & 1)
                slots[batch.count + bits_below(live, lane_index())] = make_int2(int(column), row);
            batch.count += __popc(live);
        }
        __syncwarp();
        if (lane_index() >= batch.count) return batch;

        const auto [column, row] = slots[lane_index()];
        batch.row = live_bits ? int(map.row_id_map[int64_t(column) * map.tokens + token]) : row;
        batch.weight_column = column;
        if (weights.dense) {
            const int expert =
                map.packed_row_id_map ? packed_entries()[map.experts + column] : map.row_to_expert[batch.row];
            batch.weight_column = in_range(expert, map.experts) ? expert : -1;
        }
        return batch;
    }

  private:
    // The token's rows, their experts, and how many there are.
    __device__ const int32_t *packed_entries() const {
        return map.packed_row_id_map + token * (2 * int64_t(map.experts) + 1);
    }

    __device__ const int32_t *token_rows() const {
        return map.packed_row_id_map ? packed_entries() : map.slot_to_row + int64_t(token) * map.top_k;
    }

    // row_id_map runs by expert, so the block reads it for all its tokens together, and keeps a bit for each entry.
    __device__ __forceinline__ const uint32_t *find_live_bits(const general_place &at) const {
        uint32_t *bits = dynamic_shared();
        const int words = (map.experts + warp_size - 1) / warp_size, own = int(threadIdx.x) % at.tokens;
        for (int i = int(threadIdx.x); i < at.tokens * words; i += general_threads) bits[i] = 0;
        __syncthreads();
        if (at.first_token + own < unsigned(map.tokens))
#pragma unroll 1
            for (int expert = int(threadIdx.x) / at.tokens; expert < map.experts; expert += general_threads / at.tokens)
                if (uint64_t(map.row_id_map[int64_t(expert) * map.tokens + at.first_token + own]) < uint64_t(map.rows))
                    atomicOr(bits + own * words + expert / warp_size, 1U << expert % warp_size);
        __syncthreads();
        return bits + (at.token - at.first_token) * words;
    }
};

// The dynamic shared memory that a slot_reader takes.
static inline size_t slot_reader_bytes(const moe_row_map &map) {
    return map.row_id_map ? sizeof(uint32_t) * general_warps * moe_ceil_div(map.experts, warp_size) : 0;
}

} // namespace moe_detail
