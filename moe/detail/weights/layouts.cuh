// The checkpoint layouts that the GEMMs do not read in place, as sources for write.cuh.
#pragma once

#include "write.cuh"

namespace moe_detail::weights {

// GPTQ and AWQ: every array has the outputs as its last dimension.
struct transposed_source {
    const void *codes, *scales, *zeros;
    moe_checkpoint_layout layout;

    // Of an output, in row `line` of an array with `lines` rows to an expert.
    MOE_DEVICE int64_t index(const any_matrix &to, row_id row, int line, int lines) {
        return (int64_t(row.expert) * lines + line) * to.out + weight_row(to, row.column, row.half);
    }

    // AWQ's words hold outputs 0, 2, 4, 6, 1, 3, 5, 7.
    MOE_DEVICE uint32_t load_awq(const void *array, int64_t index) {
        return load_field(array, (index & ~int64_t(7)) + (index & 7) / 2 + (index & 1) * 4, 4);
    }

    __device__ __forceinline__ scale_and_shift scale(const any_matrix &to, int expert, int n, int group) const {
        const int64_t offset = index(to, nth_row(to, expert, n), group, to.groups) * to.scale_bytes;
        const uint32_t bits = load_scale_bits(static_cast<const char *>(scales) + offset, to.scale_bytes);
        return {decode_scale(to.scale_type, bits), 0};
    }

    // GPTQ stores the zero point less 1, so a zero point of 0 has wrapped round.
    __device__ __forceinline__ uint32_t zero(const any_matrix &to, row_id row, int group) const {
        const int64_t place = index(to, row, group, to.groups);
        if (layout == MOE_LAYOUT_AWQ) return load_awq(zeros, place);
        return (load_field(zeros, place, to.bits) + (layout == MOE_LAYOUT_GPTQ)) & ((1U << to.bits) - 1);
    }

    __device__ __forceinline__ uint32_t code(const any_matrix &to, row_id row, int k) const {
        if (layout == MOE_LAYOUT_AWQ) return load_awq(codes, index(to, row, k, to.in));
        const int word_bits = to.bits == 4 ? 3 : 2, in_word = k & ((1 << word_bits) - 1);
        return load_field(codes, (index(to, row, k >> word_bits, to.in >> word_bits) << word_bits) + in_word, to.bits);
    }
};

// Q8_0's block is an f16 scale and 32 signed codes. Q4_K's is f16 d, f16 dmin, 12 bytes that hold a 6-bit scale and
// minimum for each of its 8 groups, and 128 bytes of codes: weight = d * scale * code - dmin * minimum.
struct gguf_source {
    const uint8_t *blocks;

    __device__ __forceinline__ const uint8_t *block(const any_matrix &to, row_id row, int k) const {
        const int64_t weight = (int64_t(row.expert) * to.out + weight_row(to, row.column, row.half)) * to.in + k;
        return blocks +
               (to.bits == 8 ? weight / MOE_Q8_0_BLOCK * MOE_Q8_0_BYTES : weight / MOE_Q4_K_BLOCK * MOE_Q4_K_BYTES);
    }

    __device__ __forceinline__ scale_and_shift scale(const any_matrix &to, int expert, int n, int group) const {
        const uint8_t *start = block(to, nth_row(to, expert, n), group * 32);
        const float d = decode_scale(MOE_WEIGHT_SCALE_F16, load_field(start, 0, 16));
        if (to.bits == 8) return {d, 0};

        // The last four groups have their low bits in bytes 8 to 11, and their top two above the first four's six.
        const float dmin = decode_scale(MOE_WEIGHT_SCALE_F16, load_field(start, 1, 16));
        const uint8_t *packed = start + 4 + group % 4;
        const bool early = group % 8 < 4;
        const int steps = early ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
        const int minimum = early ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
        const float step = multiply(d, float(steps));
        return {step, multiply_add(step, 8.0F, multiply(dmin, float(-minimum)))}; // int4 takes 8 from each code
    }

    __device__ __forceinline__ uint32_t zero(const any_matrix &, row_id, int) const { return 0; }

    // In Q4_K, 32 bytes hold two groups: one in the low nibbles, the next in the high ones.
    __device__ __forceinline__ uint32_t code(const any_matrix &to, row_id row, int k) const {
        const uint8_t *start = block(to, row, k);
        if (to.bits == 8) return start[2 + k % 32];
        return load_field(start + 16 + k % MOE_Q4_K_BLOCK / 64 * 32 + k % 32, k / 32 % 2, 4);
    }
};

} // namespace moe_detail::weights
