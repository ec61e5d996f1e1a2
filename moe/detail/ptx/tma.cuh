// TMA: one thread copies a box of a tensor from global to shared memory, on sm_90 and newer. Whatever lies outside
// the tensor is loaded as zeros.
#pragma once

#include "mbarrier.cuh"

#include <cuda.h>

namespace moe_detail {

// True in one lane of a whole warp, always the same. Unlike a test of the lane index, it tells ptxas so.
MOE_DEVICE bool elect_one() {
    uint32_t elected;
    asm volatile("{ .reg .pred chosen; elect.sync _|chosen, 0xFFFFFFFF; selp.u32 %0, 1, 0, chosen; }" : "=r"(elected));
    return elected;
}

// TMA and wgmma see ordinary writes to shared memory, cp_async's too, only through this fence.
MOE_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Each map is a __grid_constant__ parameter of the kernel.
MOE_DEVICE void prefetch_tensor_map(const CUtensorMap &map) { asm volatile("prefetch.tensormap [%0];" : : "l"(&map)); }

// The whole box counts towards the barrier's bytes, zeros included.
MOE_DEVICE void tma_load(uint32_t destination, const CUtensorMap &map, int4 corner, mbarrier &barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5}], [%6];"
                 :
                 : "r"(destination), "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(corner.w),
                   "r"(shared_address(&barrier))
                 : "memory");
}

} // namespace moe_detail
