// Arithmetic on the two bf16 halves of a word. Each result is rounded once, and subnormals are kept.
#pragma once

#include "../device.cuh"

namespace moe_detail {

constexpr uint32_t both_halves = 0x00010001U, bf16_ones = 0x3F80 * both_halves;

MOE_DEVICE uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

// sm_80 has only the fused form. Adding -0 changes no product.
MOE_DEVICE uint32_t multiply_pairs(uint32_t a, uint32_t b) { return multiply_add_pairs(a, b, 0x8000 * both_halves); }
MOE_DEVICE uint32_t subtract_pairs(uint32_t a, uint32_t b) { return multiply_add_pairs(b, 0xBF80 * both_halves, a); }

// As __byte_perm, but a selector with bit 3 set fills its byte with the chosen byte's sign.
MOE_DEVICE uint32_t prmt(uint32_t low, uint32_t high, uint32_t selectors) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
    return low;
}

// (a & mask) ^ b. From C, two constants would make it two instructions.
MOE_DEVICE uint32_t mask_and_flip(uint32_t a, uint32_t mask, uint32_t b) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6A;" : "+r"(a) : "r"(mask), "r"(b));
    return a;
}

// The bits of `a` where `mask` is set, and of `b` elsewhere.
MOE_DEVICE uint32_t select_bits(uint32_t mask, uint32_t a, uint32_t b) {
    asm("lop3.b32 %0, %0, %1, %2, 0xE4;" : "+r"(a) : "r"(b), "r"(mask));
    return a;
}

} // namespace moe_detail
