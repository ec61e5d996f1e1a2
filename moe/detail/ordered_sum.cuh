// A sum of floats across lanes, in an order that never varies.
#pragma once

#include "ptx/math.cuh"

namespace moe_detail {

// Over each aligned group of `Lanes`. The whole warp calls it, and every lane gets its group's sum.
template <int Lanes = warp_size>
MOE_DEVICE float sum_over_lanes(float value) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2)
        value = add(value, __shfl_xor_sync(all_lanes, value, distance));
    return value;
}

} // namespace moe_detail
