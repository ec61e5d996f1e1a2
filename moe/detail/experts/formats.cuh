// The weight formats. Each is one specialisation of `format`, which is all that a kernel knows of it.
//
// Narrow codes are widened to bf16 in registers, whatever the tokens' type: only bf16 has the range for every scale. A
// lane takes a vector of 16 bytes of a row as it lies, so it is the tokens whose K is reordered to match.
//
//     id, bits        the moe_weight_format, and the size of a code
//     scale_words     that a vector needs, at most: see vector_scales
//     any_scale_type  whether scales have more types than one
//     group_of        the place of a vector's first scale in its row of scales
//     prepare         the factors for a vector
//     widen           pair 4 * o + j of a vector, as bf16: of octet o, the two weights that pair_tokens puts in word j
//     excess          what that must still be multiplied by, if factors.exceeds; only where may_exceed
//     accum_scale     what the sums are still to be multiplied by, beside column_scale
//
// The one-launch layer scales its tokens into f16's range instead, and applies scales to its f32 sums:
//
//     to_f16          pair j of a word of codes, exactly, as f16: unscaled but in NVFP4, and divided by f16_gain
#pragma once

#include "../element8.cuh"
#include "../ptx/pairs.cuh"
#include "scales.cuh"

namespace moe_detail {

// Pairs of bf16. A format leaves out those that it has no use for.
struct widening_factors {
    uint32_t factor;
    bool exceeds = false;       // only for a scale far beyond any checkpoint's
    uint32_t second_factor = 0; // NVFP4's, for the vector's second half
    uint32_t zero = 0, shift = 0;
};

MOE_DEVICE uint32_t bf16_pair_of(float value) {
    const float values[] = {value, value};
    return element<__nv_bfloat16>::narrow(values);
}

// The 16-bit types need no widening.
template <typename Weight>
struct format {
    static_assert(is_same<Weight, __nv_bfloat16> || is_same<Weight, __half>,
                  "Weight is T, __nv_fp8_e4m3, moe_mxfp4, moe_nvfp4, moe_int4 or moe_int8");
    static constexpr moe_weight_format id = MOE_FORMAT_16_BIT;
    static constexpr int bits = 16, scale_words = 0;
    static constexpr float accum_scale = 1, f16_gain = 1;
};

MOE_DEVICE __half2 as_halves(uint32_t word) {
    __half2 halves;
    memcpy(static_cast<void *>(&halves), &word, sizeof word);
    return halves;
}

MOE_DEVICE uint32_t as_word(__half2 halves) {
    uint32_t word;
    memcpy(&word, &halves, sizeof word);
    return word;
}

// Times 2^-14. A code's sign and size go where f16 has them in its high byte, for every other code of the word at once.
MOE_DEVICE uint32_t e2m1_to_f16(uint32_t word, int j) {
    const uint32_t bytes =
        j % 2 ? select_bits(0x80808080, word, word >> 3) : select_bits(0x80808080, word << 4, word << 1);
    return (j < 2 ? bytes << 8 : bytes) & 0x8E008E00;
}

// A narrow float's bits go where bf16 has its sign, its lowest exponent bits and its top fraction bits. That is its
// value times 2^-126 (E2M1) or 2^-120 (E4M3), subnormals included, and one multiplication does the rest.
MOE_DEVICE uint32_t tiny_e2m1_pair(uint32_t word, int j) {
    const uint32_t codes = j < 2 ? word : word >> 8;
    // The product holds two copies of a code, one in place for the sign and one for the rest.
    return (j % 2 ? (codes & 0x00F000F0) * 0x104 : (codes & 0x000F000F) * 0x1040) & 0x81C081C0;
}

// NaN comes out as 480.
MOE_DEVICE uint32_t tiny_e4m3_pair(uint32_t word, int j) {
    return prmt(word, 0, j ? 0xB3A2 : 0x9180) << 4 & 0x87F087F0;
}

// Sets the top bit of some byte if any code is NaN: only then does adding 1 carry into a sign.
MOE_DEVICE uint32_t e4m3_nan_flags(uint32_t word) { return word ^ (word + 0x01010101); }

template <>
struct format<__nv_fp8_e4m3> {
    static constexpr moe_weight_format id = MOE_FORMAT_FP8;
    static constexpr int bits = 8, scale_words = 1;
    static constexpr bool may_exceed = true, any_scale_type = true;
    static constexpr float accum_scale = 1;

    MOE_DEVICE int group_of(const weight_matrix &, int vector) { return vector / (MOE_SCALE_BLOCK / vector_bytes); }

    MOE_DEVICE bool fits(uint32_t scale) { return (scale & INT32_MAX) < __float_as_uint(128.0F); }

    // One NaN spoils its whole column of the output, so it may as well spoil its vector's factor.
    MOE_DEVICE widening_factors prepare(const weight_matrix &, vector_scales scales, const uint32_t (&codes)[4]) {
        uint32_t flags = 0;
#pragma unroll
        for (const uint32_t word : codes) flags |= e4m3_nan_flags(word);
        const float scale = fits(scales.scale) ? __uint_as_float(scales.scale) : 2.0F;
        return {bf16_pair_of(multiply(scale, flags & 0x80808080 ? NAN : 0x1p120F)), !fits(scales.scale)};
    }
    MOE_DEVICE uint32_t excess(uint32_t scale) {
        return fits(scale) ? bf16_ones : bf16_pair_of(multiply(__uint_as_float(scale), 0.5F));
    }
    MOE_DEVICE uint32_t widen(const weight_matrix &, const uint32_t (&codes)[4], int pair, const widening_factors &by) {
        return multiply_pairs(tiny_e4m3_pair(codes[pair / 2], pair % 2), by.factor);
    }

#if __CUDA_ARCH__ >= 890
    static constexpr float f16_gain = 1;
    MOE_DEVICE uint32_t to_f16(const weight_matrix &, uint32_t word, int j, uint32_t) {
        return j ? convert_e4m3_to_halves(word).y : convert_e4m3_to_halves(word).x;
    }
#else
    // NaN's bits make 1.875, the only size that overflows in the product; and zero times infinity is NaN.
    static constexpr float f16_gain = 0x1p8F;
    MOE_DEVICE uint32_t to_f16(const weight_matrix &, uint32_t word, int j, uint32_t) {
        const __half2 pair = as_halves(prmt(word, 0, j ? 0xB3A2 : 0x9180) << 7 & 0xBF80BF80);
        return as_word(__hfma2(__hmul2_rn(pair, __float2half2_rn(36864)), as_halves(0), pair));
    }
#endif
};

template <>
struct format<moe_mxfp4> {
    static constexpr moe_weight_format id = MOE_FORMAT_MXFP4;
    static constexpr int bits = 4, scale_words = 1;
    static constexpr bool may_exceed = true, any_scale_type = false;
    static constexpr float accum_scale = 1;

    MOE_DEVICE int group_of(const weight_matrix &, int vector) { return vector; }

    // The factor is 2^(byte - 127 + 126), as far as bf16 goes.
    static constexpr uint32_t to_exponents = both_halves << 7;
    MOE_DEVICE widening_factors prepare(const weight_matrix &, vector_scales scales, const uint32_t (&)[4]) {
        const uint32_t byte = scales.scale & 0xFF;
        return {(min(byte, 128U) + 126) * to_exponents, byte > 128};
    }
    MOE_DEVICE uint32_t excess(uint32_t scale) {
        const uint32_t byte = scale & 0xFF;
        return byte == 255 ? ~0U : (max(byte, 128U) - 1) * to_exponents;
    }
    MOE_DEVICE uint32_t widen(const weight_matrix &, const uint32_t (&codes)[4], int pair, const widening_factors &by) {
        return multiply_pairs(tiny_e2m1_pair(codes[pair / 4], pair % 4), by.factor);
    }

    static constexpr float f16_gain = 0x1p14F;
    MOE_DEVICE uint32_t to_f16(const weight_matrix &, uint32_t word, int j, uint32_t) { return e2m1_to_f16(word, j); }
};

// A code times its scale has 6 significant bits, so bf16 holds it exactly.
template <>
struct format<moe_nvfp4> {
    static constexpr moe_weight_format id = MOE_FORMAT_NVFP4;
    static constexpr int bits = 4, scale_words = 1;
    static constexpr bool may_exceed = false, any_scale_type = false;
    static constexpr float accum_scale = 0x1p8F; // a factor has room for 448 times 2^118, not 2^126

    MOE_DEVICE int group_of(const weight_matrix &, int vector) { return 2 * vector; }
    MOE_DEVICE widening_factors prepare(const weight_matrix &, vector_scales scales, const uint32_t (&)[4]) {
        constexpr uint32_t two_to_119 = (127 + 119) * both_halves << 7;
        const uint32_t partly = multiply_pairs(tiny_e4m3_pair(scales.scale, 0), two_to_119);
        const uint32_t both = multiply_pairs(partly, e4m3_nan_flags(scales.scale) & 0x8080 ? ~0U : two_to_119);
        return {__byte_perm(both, 0, 0x1010), false, __byte_perm(both, 0, 0x3232)};
    }
    MOE_DEVICE uint32_t widen(const weight_matrix &, const uint32_t (&codes)[4], int pair, const widening_factors &by) {
        return multiply_pairs(tiny_e2m1_pair(codes[pair / 4], pair % 4), pair < 8 ? by.factor : by.second_factor);
    }

    // A vector's two scales, times 2^7: then the largest is finite, and the smallest product exact.
    static constexpr float f16_gain = 0x1p7F;
    MOE_DEVICE uint32_t f16_scales(const weight_matrix &w, uint32_t bytes) {
        using e4m3 = format<__nv_fp8_e4m3>;
        return as_word(__hmul2_rn(as_halves(e4m3::to_f16(w, bytes, 0, 0)), __float2half2_rn(0x1p7F * e4m3::f16_gain)));
    }
    MOE_DEVICE uint32_t to_f16(const weight_matrix &, uint32_t word, int j, uint32_t scale_twice) {
        return as_word(__hmul2_rn(as_halves(e2m1_to_f16(word, j)), as_halves(scale_twice)));
    }
};

// From 128 to 256, bf16 counts in ones: so seven bits become a number by ORing them into 128.
constexpr uint32_t bf16_128s = 0x4300 * both_halves;

template <int Bits>
struct integer_format {
    static constexpr moe_weight_format id = Bits == 4 ? MOE_FORMAT_INT4 : MOE_FORMAT_INT8;
    static constexpr int bits = Bits, scale_words = 2;
    static constexpr bool may_exceed = false, any_scale_type = true;
    static constexpr float accum_scale = 1;

    MOE_DEVICE int group_of(const weight_matrix &w, int vector) {
        return w.group_reciprocal == UINT32_MAX ? vector : int(__umulhi(vector, w.group_reciprocal));
    }

    // `zero` is what `number` gives for the zero point.
    MOE_DEVICE widening_factors prepare(const weight_matrix &w, vector_scales scales, const uint32_t (&)[4]) {
        const uint32_t zero = w.zeros ? scales.zero_or_shift % (1 << Bits) : 1 << (Bits - 1);
        widening_factors by = {bf16_pair_of(__uint_as_float(scales.scale))};
        by.zero = Bits == 4 ? bf16_128s + zero * both_halves : bf16_pair_of(float(int(zero) - 128));
        by.shift = w.shifts ? bf16_pair_of(__uint_as_float(scales.zero_or_shift)) : 0;
        return by;
    }

    // The unsigned code, plus 128 (4 bits) or less 128 (8 bits). A signed code becomes one as its top bit flips.
    MOE_DEVICE uint32_t number(const weight_matrix &w, const uint32_t (&codes)[4], int pair) {
        if constexpr (Bits == 4)
            return mask_and_flip(codes[pair / 4] >> pair % 4 * 4, 0x000F000F,
                                 bf16_128s | (w.signed_codes ? 0x00080008 : 0));
        // The top bit turns 128 into 256, or else not, and that is taken from 128 plus the other seven.
        const uint32_t bytes = __byte_perm(codes[pair / 2], bf16_128s, pair % 2 ? 0x5352 : 0x5150);
        return subtract_pairs(bytes & 0xFF7FFF7F, mask_and_flip(bytes, 0xFF80FF80, w.signed_codes ? 0 : 0x00800080));
    }
    MOE_DEVICE uint32_t widen(const weight_matrix &w, const uint32_t (&codes)[4], int pair,
                              const widening_factors &by) {
        return multiply_add_pairs(subtract_pairs(number(w, codes, pair), by.zero), by.factor, by.shift);
    }

    // f16 counts in ones from 1024, and in sixteenths from 64, which suits a code that lies four bits up.
    static constexpr float f16_gain = 1;
    static constexpr uint32_t f16_1024 = 0x6400, f16_64 = 0x5400;
    MOE_DEVICE uint32_t f16_zero(uint32_t zero) { return (f16_64 << 16 | f16_1024) + zero * 0x00100001; }
    MOE_DEVICE uint32_t to_f16(const weight_matrix &w, uint32_t word, int j, uint32_t zeros) {
        const bool high = Bits == 4 && j % 2;
        const uint32_t place = both_halves << 4 * high, flip = w.signed_codes * (place << (Bits - 1));
        const uint32_t codes = Bits == 4 ? word >> j / 2 * 8 : prmt(word, 0, j ? 0x4342 : 0x4140);
        const uint32_t numbers =
            mask_and_flip(codes, ((1 << Bits) - 1) * place, (high ? f16_64 : f16_1024) * both_halves + flip);
        return as_word(
            __hsub2(as_halves(numbers), high ? __high2half2(as_halves(zeros)) : __low2half2(as_halves(zeros))));
    }
};

template <>
struct format<moe_int4> : integer_format<4> {};
template <>
struct format<moe_int8> : integer_format<8> {};

// Sets of 8 neighbouring weights in a vector. Each meets 16 bytes of a token.
template <typename Weight>
constexpr int vector_octets = vector_bytes / format<Weight>::bits;

// Eight neighbouring elements of a token, as the four pairs of bf16 that `widen` makes of an octet.
template <typename T, typename Weight>
MOE_DEVICE void pair_tokens(uint4 octet, uint32_t (&pairs)[4]) {
    const packed<T, 8> elements = {{octet.x, octet.y, octet.z, octet.w}};
    constexpr bool apart = format<Weight>::bits == 4; // elements j and j + 4, or else neighbours
    float values[8];
    unpack(elements, values);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const float pair[] = {values[apart ? j : 2 * j], values[apart ? j + 4 : 2 * j + 1]};
        if constexpr (is_same<T, __half>)
            pairs[j] = element<__nv_bfloat16>::narrow(pair);
        else
            pairs[j] = apart ? __byte_perm(elements.words[j / 2], elements.words[j / 2 + 2], j % 2 ? 0x7632 : 0x5410)
                             : elements.words[j];
    }
}

// Whether a column's f32 sum has a scale of its own to meet, and that scale.
template <typename Weight>
MOE_DEVICE bool has_column_scales(const weight_matrix &w) {
    return format<Weight>::id == MOE_FORMAT_NVFP4 || (format<Weight>::id == MOE_FORMAT_FP8 && w.scales_columns);
}

template <typename Weight>
MOE_DEVICE float column_scale(const weight_matrix &w, int expert, int column, int half) {
    if constexpr (format<Weight>::id == MOE_FORMAT_FP8)
        return decode_scale(w.scale_type,
                            load_scale_bits(w.scales + scales_offset(w, expert, column, half), w.scale_bytes));
    else
        return multiply(w.global_scales ? w.global_scales[expert * w.halves + half] : 1.0F,
                        format<Weight>::accum_scale);
}

} // namespace moe_detail
