// Shared memory by 32-bit address, for code that computes more addresses than it moves data. These accesses keep their
// order among themselves and against barriers.
#pragma once

#include "cp_async.cuh"
#include "pin.cuh"

namespace moe_detail {

MOE_DEVICE uint32_t load_shared(uint32_t address) {
    uint32_t word;
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address));
    return word;
}

MOE_DEVICE void store_shared(uint32_t address, uint32_t word) {
    asm volatile("st.shared.b32 [%0], %1;" : : "r"(address), "r"(word));
}

// Four words, at a multiple of 16 bytes.
template <int Offset = 0>
MOE_DEVICE void load_shared_quad(uint32_t address, uint32_t *words) {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4 + %5];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address), "n"(Offset));
}

template <int Offset = 0>
MOE_DEVICE void store_shared_quad(uint32_t address, const uint32_t *words) {
    asm volatile("st.shared.v4.b32 [%4 + %5], {%0, %1, %2, %3};"
                 :
                 : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(address), "n"(Offset));
}

} // namespace moe_detail
