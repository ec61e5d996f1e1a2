// Gradients that are shaped as the routing weights. One warp writes a token's.
#pragma once

#include "../rows/slot_reader.cuh"

namespace moe_detail {

// Skipped slots keep these zeros. So do the slots of a list that no token owns, which its first and last tokens clear.
MOE_DEVICE void clear_weight_grads(const slot_reader &slots, bool dense, float *token_grads) {
    const moe_row_map &map = slots.map;
    if (slots.token >= unsigned(map.tokens)) return;
    const unsigned width = moe_weights_width(&map, dense), first = width || slots.token == 0 ? 0 : slots.first;
    const unsigned end = width ? width : slots.token + 1 == unsigned(map.tokens) ? map.slots : slots.end;
#pragma unroll 1
    for (unsigned column = first + lane_index(); column < end; column += warp_size) token_grads[column] = 0;
    __syncwarp();
}

// A token that names an expert twice adds both values to one dense gradient, so such lanes take turns in slot order.
MOE_DEVICE void store_weight_grads(const slot_batch &batch, bool dense, float lane_grad, float *token_grads) {
    const int column = batch.weight_column;
    const unsigned sharers = __match_any_sync(all_lanes, column);
    const int turn = column < 0 ? -1 : bits_below(sharers, lane_index());
#pragma unroll 1
    for (int now = 0; __any_sync(all_lanes, turn >= now); now++) {
        if (turn == now) token_grads[column] = add(dense ? token_grads[column] : 0.0F, lane_grad);
        __syncwarp();
    }
}

} // namespace moe_detail
