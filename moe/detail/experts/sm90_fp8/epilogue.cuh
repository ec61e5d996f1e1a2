// The way out for sums that have tokens along their rows. Four lanes hold a row's whole scale block, so each warp
// finishes and stores its own 16 rows, and meets no other warp on the way.
#pragma once

#include "mainloop.cuh"

namespace moe_detail::sm90_fp8 {

// A quarter of a warp's sums makes 16 lines of 16-bit results. See finish.cuh.
struct quarter_places {
    static constexpr int rows = 2, columns = 16, count = rows * columns, width = line_bytes / 2;
    MOE_DEVICE constexpr int row_of(int i) { return i / 2 % 2; }
    MOE_DEVICE constexpr int column_of(int i) { return i / 4 * 2 + i % 2; }
};
using quarter = float[quarter_places::count];

// A warp's rows, and its 16 lines of the staging buffer.
struct warp_slab {
    int expert;
    row_span rows; // its count may be more than 16
    uint32_t lines;
    int lane;

    __device__ __forceinline__ int row(int r) const { return 8 * r + lane / 4; }
};

// Through shared memory, so that eight lanes store each row's 128 bytes.
template <typename T>
MOE_DEVICE void store_narrowed(const projection &p, const warp_slab &slab, int first_column, const quarter &values) {
    const packed<T, quarter_places::count> pairs = pack<T>(values);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < line_vectors / 2; i++)
        stmatrix(slab.lines + swizzled_offset(slab.lane % slab_rows, 2 * i + slab.lane / slab_rows),
                 {pairs.words[4 * i], pairs.words[4 * i + 1], pairs.words[4 * i + 2], pairs.words[4 * i + 3]});
    __syncwarp();
    const int vector = slab.lane % line_vectors, column = first_column + 8 * vector;
#pragma unroll
    for (int i = 0; i < slab_rows; i += warp_size / line_vectors) {
        const int row = i + slab.lane / line_vectors;
        const uint4 results = in_shared<uint4>(slab.lines + swizzled_offset(row, vector));
        if (row < slab.rows.count && column < p.weights.columns)
            *reinterpret_cast<uint4 *>(out_address<T>(p, slab.rows.first + row, column)) = results;
    }
    reconverge();
}

// Among four neighbouring lanes: lane i gets word i of each.
MOE_DEVICE void transpose_quad(uint32_t (&words)[4]) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
        const bool high = lane_index() & bit;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i & bit) continue;
            const uint32_t received = __shfl_xor_sync(all_lanes, high ? words[i] : words[i + bit], bit);
            words[i] = high ? received : words[i];
            words[i + bit] = high ? words[i + bit] : received;
        }
    }
}

// Each lane stores 8 codes at a time.
MOE_DEVICE void store_e4m3(const projection &p, const warp_slab &slab, int first_column, const quarter &values) {
    using code = __nv_fp8_e4m3;
#pragma unroll
    for (int first = 0; first < quarter_places::count; first += 16) {
        // A word holds two codes of the top row and two of the bottom one, so one transpose serves both.
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < 4; i++) words[i] = element<code>::narrow(values + first + 4 * i);
        transpose_quad(words);
        const int column = first_column + 2 * first + slab.lane % 4 * 8;
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const unsigned halves = r == 0 ? 0x5410 : 0x7632;
            if (slab.row(r) >= slab.rows.count || column >= p.weights.columns) continue;
            *reinterpret_cast<uint2 *>(out_address<code>(p, slab.rows.first + slab.row(r), column)) = {
                __byte_perm(words[0], words[1], halves), __byte_perm(words[2], words[3], halves)};
        }
        reconverge();
    }
}

// Divides a scale block's two quarters by their rows' scales, and stores those.
template <typename Types>
MOE_DEVICE void scale_block(const projection &p, const warp_slab &slab, int first_column, quarter &low, quarter &high) {
    float amax[2] = {};
#pragma unroll
    for (int i = 0; i < 2 * quarter_places::count; i++) {
        const float value = i < quarter_places::count ? low[i] : high[i - quarter_places::count];
        float &largest = amax[quarter_places::row_of(i)];
        if (first_column + i / 4 * 8 < p.weights.columns) largest = max_or_nan(largest, magnitude(value));
    }
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const group_scale scale = out_scale<Types>(p, largest_across<4>(amax[r]));
        const int row = slab.row(r);
        if (slab.lane % 4 == 0 && row < slab.rows.count && first_column < p.weights.columns)
            *out_scale_address(p, slab.rows.first + row, first_column) = scale.scale;
#pragma unroll
        for (int i = 0; i < quarter_places::count; i++)
            if (quarter_places::row_of(i) == r)
                low[i] = multiply(low[i], scale.multiplier), high[i] = multiply(high[i], scale.multiplier);
    }
}

// Each lane loads the terms of two of the 64 columns, and the others fetch them by shuffles.
template <typename Types>
MOE_DEVICE void finish_half(const projection &p, const warp_slab &slab, int first_column, int half,
                            const float (&factors)[2], quarter &values) {
    using Weight = typename Types::Weight;
    float scales[2] = {}, biases[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int column = min(first_column + 2 * slab.lane + i, p.weights.columns - 1);
        if (has_column_scales<Weight>(p.weights))
            scales[i] = column_scale<Weight>(p.weights, slab.expert, column, half);
        if (p.weights.bias) biases[i] = column_bias<typename Types::T>(p.weights, slab.expert, column, half);
    }
    const auto fetch = [&](const float (&terms)[2], int c) {
        return __shfl_sync(all_lanes, terms[c % 2], c / 2 * 4 + slab.lane % 4);
    };
    to_pre_activation<Weight, quarter_places>(
        p, values, factors, [&](int c) { return fetch(scales, c); }, [&](int c) { return fetch(biases, c); });
}

template <typename Types>
MOE_DEVICE void finish_slab(const projection &p, const warp_slab &slab, int first_column, quarter (&quarters)[4]) {
    using T = typename Types::T;
    constexpr int width = quarter_places::width;
    if (is_bare<Types>(p, false) && !p.weights.scales_columns) {
#pragma unroll
        for (int q = 0; q < 4; q++) store_narrowed<T>(p, slab, first_column + q * width, quarters[q]);
        return;
    }
    // A scale block at a time. With no gate the second moves to the front, and so passes through one copy of the code.
#pragma unroll 1
    for (bool last = is_gated(p);; last = true, first_column += half_columns) {
        const int rows[] = {slab.rows.first + min(slab.row(0), slab.rows.count - 1),
                            slab.rows.first + min(slab.row(1), slab.rows.count - 1)};
        float factors[2] = {};
        load_row_factors(p, rows, factors);
#pragma unroll
        for (int q = 0; q < 2; q++) {
            finish_half<Types>(p, slab, first_column + q * width, 0, factors, quarters[q]);
            if (is_gated(p)) finish_half<Types>(p, slab, first_column + q * width, 1, factors, quarters[q + 2]);
        }
#pragma unroll
        for (int q = 0; q < 2; q++)
            if (p.activated) activate(p.activation, quarters[q], quarters[q + 2]);
        if (writes_scales<Types>(p)) scale_block<Types>(p, slab, first_column, quarters[0], quarters[1]);
#pragma unroll
        for (int q = 0; q < 2; q++) {
            if (writes_e4m3<Types>(p))
                store_e4m3(p, slab, first_column + q * width, quarters[q]);
            else
                store_narrowed<T>(p, slab, first_column + q * width, quarters[q]);
        }
        if (last) return;
        memcpy(quarters[0], quarters[2], 2 * sizeof(quarter));
    }
}

} // namespace moe_detail::sm90_fp8
