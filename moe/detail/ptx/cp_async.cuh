// cp.async: copies from global to shared memory that pass through no register.
#pragma once

#include "../device.cuh"

namespace moe_detail {

MOE_DEVICE uint32_t shared_address(const void *pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

template <typename Value>
MOE_DEVICE Value &in_shared(uint32_t address) {
    return *static_cast<Value *>(__cvta_shared_to_generic(address));
}

// Copies 4, 8 or 16 bytes. Unless `live`, it writes zeros and `source` may be anything. 16-byte copies bypass L1, and
// have L2 fetch their whole line.
template <int Bytes>
MOE_DEVICE void cp_async(uint32_t destination, const void *source, bool live = true) {
    if constexpr (Bytes == 16)
        asm volatile(
            "{ .reg .pred dead; setp.eq.u32 dead, %2, 0; cp.async.cg.shared.global.L2::128B [%0], [%1], 16, dead; }"
            :
            : "r"(destination), "l"(source), "r"(uint32_t(live))
            : "memory");
    else
        asm volatile("{ .reg .pred dead; setp.eq.u32 dead, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, dead; }"
                     :
                     : "r"(destination), "l"(source), "r"(uint32_t(live)), "n"(Bytes)
                     : "memory");
}

// Copies 16 bytes, and has L2 fetch the whole line of 128 that they lie in.
MOE_DEVICE void cp_async_line(uint32_t destination, const void *source) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" : : "r"(destination), "l"(source) : "memory");
}

// Reads only the first `size` bytes, and writes zeros for the rest.
template <int Bytes>
MOE_DEVICE void cp_async_part(uint32_t destination, const void *source, int size) {
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     :
                     : "r"(destination), "l"(source), "r"(size)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                     :
                     : "r"(destination), "l"(source), "r"(size), "n"(Bytes)
                     : "memory");
}

// Closes a group of this thread's copies. An empty group counts too.
MOE_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest Pending. Other threads see the data after a barrier.
template <int Pending>
MOE_DEVICE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

} // namespace moe_detail
