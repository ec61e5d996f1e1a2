// The split-K kernel's main loop: a warp's share of K, for 16 rows of weights and up to 8 tokens.
#pragma once

#include "../../ptx/mma.cuh"
#include "../scheduler.cuh"

namespace moe_detail::split_k {

constexpr int block_warps = 8, block_threads = block_warps * warp_size, resident_blocks = 2;
constexpr int job_rows = 8;
constexpr int quad_lanes = 4;      // each has a vector of a row, and so a step is 64 bytes
constexpr int steps_in_flight = 4; // 64 KB on a multiprocessor

// A lane has two rows of weights: a column's gate and up or, with no gate, two columns 8 apart.
MOE_INLINE int job_columns(const projection &p) { return is_gated(p) ? 8 : 16; }

// Zeros past the row's end, which in FP8 may lie half way through.
template <typename Element>
MOE_DEVICE void load_vector(uint32_t (&words)[4], const char *row, int vector, int row_bytes) {
    const int bytes_left = row_bytes - vector * vector_bytes;
    uint4 loaded = {};
    if (bytes_left >= vector_bytes) {
        loaded = reinterpret_cast<const uint4 *>(row)[vector];
    } else if (is_same<Element, __nv_fp8_e4m3> && bytes_left > 0) {
        const uint2 half = reinterpret_cast<const uint2 *>(row)[2 * vector];
        loaded = {half.x, half.y, 0, 0};
    }
    words[0] = loaded.x, words[1] = loaded.y, words[2] = loaded.z, words[3] = loaded.w;
}

struct weight_line {
    int column, half; // the column may lie past the last
    const char *codes;
    int64_t scales, zeros; // offsets
    int zero_place;
};

template <typename Weight>
MOE_DEVICE weight_line find_line(const projection &p, int expert, int first_column, int below) {
    constexpr int bits = format<Weight>::bits;
    const weight_matrix &w = p.weights;
    const int column = first_column + lane_index() / quad_lanes + (is_gated(p) ? 0 : 8 * below);
    const int real = min(column, w.columns - 1), half = matrix_half(p, below);
    return {column,
            half,
            row_address(w, expert, real, half),
            scales_offset(w, expert, real, half),
            zeros_offset(w, expert, real, half, bits),
            weight_row(w, real, half) * bits % 32};
}

// As they are stored, so that nothing waits for them yet.
template <typename Weight>
MOE_DEVICE vector_scales load_scales(const weight_matrix &w, const weight_line &line, int vector) {
    vector_scales scales = {};
    if constexpr (format<Weight>::bits < 16) {
        if (w.scales_columns || vector / quad_lanes * quad_lanes * vector_bytes >= w.k_bytes) return scales;
        const int group = format<Weight>::group_of(w, min(vector, (w.k_bytes - 1) / vector_bytes));
        const int64_t offset = line.scales + group * w.scale_bytes;
        scales.scale = load_scale_bits(w.scales + offset, format<Weight>::id == MOE_FORMAT_NVFP4 ? 2 : w.scale_bytes);
        if (format<Weight>::scale_words == 1 || vector * vector_bytes >= w.k_bytes) return scales;
        if (w.shifts) scales.zero_or_shift = load_scale_bits(w.shifts + offset, w.scale_bytes);
        if (w.zeros) scales.zero_or_shift = load_scale_bits(w.zeros + line.zeros + 4 * group, 4);
    }
    return scales;
}

struct lane_step {
    uint32_t codes[2][4];
    vector_scales scales[2];
};

template <typename Weight>
MOE_DEVICE vector_scales decoded(const weight_matrix &w, const weight_line &line, vector_scales scales) {
    if (!format<Weight>::any_scale_type) return scales;
    uint32_t both[] = {scales.scale, scales.zero_or_shift};
    decode_scales(w.scale_type, both);
    return {w.scales_columns ? __float_as_uint(1) : both[0],
            w.shifts ? both[1] : scales.zero_or_shift >> line.zero_place};
}

// Any order along K will do in which tokens and weights agree, so a lane uses its vectors as they lie. `source` is that
// of the lane's token for the MMA, and `sum_sources` those of its two sums in each line.
template <typename Types>
MOE_DEVICE void multiply_step(const projection &p, const weight_line (&lines)[2], const lane_step &step, int vector,
                              int source, const int (&sum_sources)[2], float (&accum)[4]) {
    using Weight = typename Types::Weight;
    using In = typename Types::In;
    const char *token = in_address(p, source);
    const int token_bytes = is_source(p, source) ? p.in_width * int(sizeof(In)) : 0;
    uint32_t b[4];
    if constexpr (Types::widened) {
        vector_scales scales[2];
        widening_factors factors[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            scales[i] = decoded<Weight>(p.weights, lines[i], step.scales[i]);
            if (vector * vector_bytes >= p.weights.k_bytes) scales[i] = {};
            factors[i] = format<Weight>::prepare(p.weights, scales[i], step.codes[i]);
        }
#pragma unroll
        for (int octet = 0; octet < vector_octets<Weight>; octet++) {
            load_vector<In>(b, token, vector * vector_octets<Weight> + octet, token_bytes);
            pair_tokens<In, Weight>({b[0], b[1], b[2], b[3]}, b);
#pragma unroll
            for (int j = 0; j < 4; j += 2) {
                uint32_t a[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    a[i] = format<Weight>::widen(p.weights, step.codes[i % 2], 4 * octet + j + i / 2, factors[i % 2]);
                    if constexpr (format<Weight>::may_exceed)
                        a[i] = multiply_pairs(a[i], format<Weight>::excess(scales[i % 2].scale));
                }
                mma_sync<__nv_bfloat16>(accum, a, b[j], b[j + 1]);
            }
        }
    } else {
        load_vector<In>(b, token, vector, token_bytes);
        float products[4] = {};
#pragma unroll
        for (int j = 0; j < 4; j += 2)
            mma_sync<In>(Types::fp8_tokens ? products : accum,
                         {step.codes[0][j], step.codes[1][j], step.codes[0][j + 1], step.codes[1][j + 1]}, b[j],
                         b[j + 1]);
        if constexpr (Types::fp8_tokens) {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const int own = sum_sources[i % 2], block = vector * vector_bytes / MOE_SCALE_BLOCK;
                const float weight_scale =
                    __uint_as_float(decoded<Weight>(p.weights, lines[i / 2], step.scales[i / 2]).scale);
                if (is_source(p, own))
                    accum[i] =
                        multiply_add(products[i], multiply(in_scale_address(p, own)[block], weight_scale), accum[i]);
            }
        }
    }
}

template <typename Types>
MOE_DEVICE void mainloop(const projection &p, const weight_line (&lines)[2], row_span rows, float (&accum)[4]) {
    constexpr int step_vectors = block_warps * quad_lanes;
    const int own_row = lane_index() / quad_lanes, row = rows.first + min(own_row, rows.count - 1);
    const int source = own_row >= rows.count ? -1 : p.row_to_token ? p.row_to_token[row] : row;
    const int first_sum = lane_index() % quad_lanes * 2 * quad_lanes;
    const int sum_sources[] = {__shfl_sync(all_lanes, source, first_sum),
                               __shfl_sync(all_lanes, source, first_sum + quad_lanes)};
    const auto has_step = [&](int first_vector) { return first_vector * vector_bytes < p.weights.k_bytes; };
#pragma unroll 1
    for (int first = warp_uniform(warp_index()) * quad_lanes; has_step(first);
         first += steps_in_flight * step_vectors) {
        const int own = first + lane_index() % quad_lanes;
        lane_step steps[steps_in_flight];
#pragma unroll
        for (int i = 0; i < 2 * steps_in_flight; i++) {
            const int vector = own + i / 2 * step_vectors;
            load_vector<typename Types::Weight>(steps[i / 2].codes[i % 2], lines[i % 2].codes, vector,
                                                p.weights.k_bytes);
            steps[i / 2].scales[i % 2] = load_scales<typename Types::Weight>(p.weights, lines[i % 2], vector);
        }
        // The steps move up past one copy of the code.
#pragma unroll 1
        for (int i = 0; i < steps_in_flight && has_step(first + i * step_vectors); i++) {
            multiply_step<Types>(p, lines, steps[0], own + i * step_vectors, source, sum_sources, accum);
#pragma unroll
            for (int later = 1; later < steps_in_flight; later++) steps[later - 1] = steps[later];
        }
    }
}

} // namespace moe_detail::split_k
