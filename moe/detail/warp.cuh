// Collective operations of a whole warp.
#pragma once

#include "device.cuh"

namespace moe_detail {

// For a value that all lanes share. Once the compiler can see that, branches on it need no code for divergence.
MOE_DEVICE int warp_uniform(int value) { return __reduce_max_sync(all_lanes, value); }

// For the end of a branch that only some lanes take. Were it to lead straight back to the top of a loop, ptxas would
// take that whole loop to be divergent, and keep nothing in uniform registers.
MOE_DEVICE void reconverge() { __syncwarp(); }

MOE_DEVICE int bits_below(uint32_t bits, int bit) { return __popc(bits & ((1U << bit) - 1)); }

// The sum over this lane and all lower ones.
MOE_DEVICE int warp_inclusive_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
        const int lower = __shfl_up_sync(all_lanes, value, distance);
        if (lane_index() >= distance) value += lower;
    }
    return value;
}

} // namespace moe_detail
