// Named barriers, for some of a block's warps.
#pragma once

#include "../device.cuh"

namespace moe_detail {

// `barrier` is from 1 to 15: __syncthreads has 0. `threads` is a multiple of the warp size.
MOE_DEVICE void bar_sync(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" : : "r"(barrier), "r"(threads) : "memory");
}

} // namespace moe_detail
