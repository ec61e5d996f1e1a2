// One code, scale or weight at a time, in a format known only at run time. That is slow for a GEMM, but it lets one
// small kernel serve every format at load time.
#pragma once

#include "../element8.cuh"
#include "../experts/scales.cuh"

namespace moe_detail::weights {

struct any_matrix : weight_matrix {
    moe_weight_format format;
    int32_t experts, out, in, bits, group;
};

static inline any_matrix any_matrix_of(const moe_expert_weights &weights, moe_weights_shape shape) {
    const moe_weight_format format = moe_format_of(&weights);
    const int32_t out = moe_weights_out(shape), in = moe_weights_in(shape);
    return {weight_matrix_of(weights, out / moe_weights_halves(shape), in, moe_weights_gate(shape)),
            format,
            shape.experts,
            out,
            in,
            moe_format_bits(format),
            moe_group_of(&weights, in)};
}

struct row_id {
    int expert, column, half;
};

// Counts an expert's rows so that those which share scales are neighbours. Outside FP8, that is the order in memory.
MOE_DEVICE row_id nth_row(const any_matrix &w, int expert, int n) {
    if (w.scale_numbering.column_step == 2) return {expert, n / 2, n % 2};
    return n < w.columns ? row_id{expert, n, 0} : row_id{expert, n - w.columns, 1};
}

MOE_DEVICE int64_t scale_offset(const any_matrix &w, row_id row, int group) {
    return scales_offset(w, row.expert, row.column, row.half) + int64_t(group) * w.scale_bytes;
}

// Whether there is an nth row, with the same scales as `row`.
MOE_DEVICE bool shares_scales(const any_matrix &w, row_id row, int n) {
    return in_range(n, w.out) && scale_offset(w, nth_row(w, row.expert, n), 0) == scale_offset(w, row, 0);
}

// Of an array of little-endian fields of 4, 8 or 16 bits.
MOE_DEVICE uint32_t load_field(const void *array, int64_t index, int bits) {
    if (bits == 16) return static_cast<const uint16_t *>(array)[index];
    const uint32_t byte = static_cast<const uint8_t *>(array)[bits == 8 ? index : index >> 1];
    return bits == 8 ? byte : byte >> (index & 1) * 4 & 15;
}

MOE_DEVICE uint32_t load_code(const any_matrix &w, row_id row, int k) {
    return load_field(row_address(w, row.expert, row.column, row.half), k, w.bits);
}

MOE_DEVICE float e4m3_value(uint32_t code) {
    float values[4];
    element<__nv_fp8_e4m3>::widen(code, values);
    return values[0];
}

MOE_DEVICE float scale_value(moe_weight_scale_type type, uint32_t bits) {
    return type == MOE_WEIGHT_SCALE_E4M3 ? e4m3_value(bits) : decode_scale(type, bits);
}

// `array` is w.scales or w.shifts.
MOE_DEVICE float load_scale(const any_matrix &w, const char *array, row_id row, int group) {
    return scale_value(w.scale_type, load_scale_bits(array + scale_offset(w, row, group), w.scale_bytes));
}

MOE_DEVICE float global_scale(const any_matrix &w, row_id row) {
    return w.global_scales ? w.global_scales[row.expert * w.halves + row.half] : 1.0F;
}

// The code that stands for zero, a shift aside.
MOE_DEVICE uint32_t zero_code(const any_matrix &w, row_id row, int group) {
    if (!w.zeros) return moe_format_is_integer(w.format) && !w.signed_codes ? 1U << (w.bits - 1) : 0;
    const char *word = w.zeros + zeros_offset(w, row.expert, row.column, row.half, w.bits) + int64_t(group) * 4;
    return load_field(word, weight_row(w, row.column, row.half) % (32 / w.bits), w.bits);
}

// Moved to the same places in an f16, E2M1's bits give 2^-14 times its value, the subnormal 0.5 included.
MOE_DEVICE float e2m1_value(uint32_t code) {
    return multiply(__half2float(__ushort_as_half(uint16_t((code & 8) << 12 | (code & 7) << 9))), 0x1p14F);
}

// Rounded once, to f32.
template <typename T>
MOE_DEVICE float load_weight(const any_matrix &w, row_id row, int k) {
    const uint32_t code = load_code(w, row, k);
    if (w.format == MOE_FORMAT_16_BIT) {
        float values[2];
        element<T>::widen(code, values);
        return values[0];
    }
    const int group = k / w.group;
    const float scale = load_scale(w, w.scales, row, group);
    if (!moe_format_is_integer(w.format))
        return multiply(multiply(w.bits == 8 ? e4m3_value(code) : e2m1_value(code), scale), global_scale(w, row));

    // Flipping its top bit makes a signed code unsigned, with that bit as its zero.
    const uint32_t flip = w.signed_codes ? 1U << (w.bits - 1) : 0;
    const int number = int(code ^ flip) - int(zero_code(w, row, group) ^ flip);
    return multiply_add(float(number), scale, w.shifts ? load_scale(w, w.shifts, row, group) : -0.0F);
}

} // namespace moe_detail::weights
