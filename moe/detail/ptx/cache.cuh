// Accesses that say how long their data is worth caching.
#pragma once

#include "../device.cuh"

namespace moe_detail {

// For data that this kernel does not read again: it is the first to leave L2.
MOE_DEVICE void store_streaming(uint4 *destination, uint4 value) {
    asm volatile("st.global.cs.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(__cvta_generic_to_global(destination)), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

MOE_DEVICE void prefetch_to_l2(const void *source) { asm volatile("prefetch.global.L2 [%0];" : : "l"(source)); }

// Starts bringing a range into L2, on sm_90 and newer. Its address and size are multiples of 16 bytes.
MOE_DEVICE void prefetch_range([[maybe_unused]] const void *source, [[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" : : "l"(source), "r"(bytes) : "memory");
#endif
}

} // namespace moe_detail
