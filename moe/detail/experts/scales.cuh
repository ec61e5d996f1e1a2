// Weights' scales, in each type that checkpoints store them in.
#pragma once

#include "../element.cuh"
#include "../ptx/pin.cuh"
#include "weight_matrix.cuh"

namespace moe_detail {

// `bits` has the scale at its low end, and anything above that. NVFP4's E4M3 scales never pass through f32.
MOE_DEVICE float decode_scale(moe_weight_scale_type type, uint32_t bits) {
    if (type == MOE_WEIGHT_SCALE_F16) return __half2float(__ushort_as_half(uint16_t(bits)));
    if (type != MOE_WEIGHT_SCALE_E8M0) return __uint_as_float(type == MOE_WEIGHT_SCALE_BF16 ? bits << 16 : bits);
    // The top bit of the fraction makes the lowest exponent 2^-127, and the highest one NaN.
    const uint32_t exponent = bits & 0xFF;
    return __uint_as_float(exponent << 23 | (exponent - 1 < 254 ? 0 : 1U << 22));
}

// The same, into the bits of an f32. The type is one branch for them all, and f32 costs nothing.
template <int N>
MOE_DEVICE void decode_scales(moe_weight_scale_type type, uint32_t (&bits)[N]) {
    const auto decode = [&](moe_weight_scale_type as) {
#pragma unroll
        for (uint32_t &scale : bits) scale = pinned(__float_as_uint(decode_scale(as, scale)));
    };
    if (type == MOE_WEIGHT_SCALE_F32) return;
    if (type == MOE_WEIGHT_SCALE_BF16)
        decode(MOE_WEIGHT_SCALE_BF16);
    else if (type == MOE_WEIGHT_SCALE_F16)
        decode(MOE_WEIGHT_SCALE_F16);
    else
        decode(MOE_WEIGHT_SCALE_E8M0);
}

// `bytes` is 1, 2 or 4.
MOE_DEVICE uint32_t load_scale_bits(const char *address, int bytes) {
    if (bytes == 4) return *reinterpret_cast<const uint32_t *>(address);
    return bytes == 2 ? *reinterpret_cast<const uint16_t *>(address) : *reinterpret_cast<const uint8_t *>(address);
}

// cp.async moves whole words, and rows of narrow scales start anywhere. So a kernel copies the word that a scale lies
// in, and picks the scale out by the low bits of its offset.
MOE_DEVICE int64_t word_offset(int64_t offset) { return offset & ~int64_t(3); }

// What one vector of codes needs beside itself. Scales that may be of several types come as the bits of an f32.
// The rest have their value at the low end, and anything above that.
struct vector_scales {
    uint32_t scale;         // NVFP4 has two
    uint32_t zero_or_shift; // the integer formats only, and only if the weights have either
};

} // namespace moe_detail
