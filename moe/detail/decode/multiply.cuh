// One step: 16 rows of weights, as the MMA's A, times 8 columns of the operand.
//
// Codes are widened exactly. Scales then meet the f32 sums of the elements that share them, so none is out of range and
// none is rounded. Only NVFP4's groups are too short for that; its codes times their scales are exact in f16.
#pragma once

#include "../ptx/mma.cuh"
#include "operand.cuh"
#include "stream.cuh"

namespace moe_detail::decode {

// Of half a step: words[v][0] is this lane's word of vector v in its top row, and words[v][1] in its bottom row.
using half_step_codes = uint32_t[step_vectors / 2][2];

MOE_DEVICE void load_codes(const stream &s, int half_step, half_step_codes &words) {
#pragma unroll
    for (int v = 0; v < step_vectors / 2; v += 2) {
        uint32_t four[4];
        ldmatrix(four, s.stage + (s.lane_codes ^ v * vector_bytes) + half_step * quarter_bytes);
#pragma unroll
        for (int i = 0; i < 4; i++) words[v + i / 2][i % 2] = four[i];
    }
}

// Once the first half step's codes are in registers, the decoded scales take their place.
constexpr int posted_scales = 0, posted_terms = 2 * quarter_bytes;

// What format<Weight>::to_f16 needs beside the codes, by row and chunk.
template <typename Weight>
MOE_DEVICE void read_terms(const char *stage, int half_step, uint32_t (&terms)[2][lane_scales<Weight>]) {
    if constexpr (is_integer<Weight>) read_posted(stage + posted_terms, half_step, terms);
    if constexpr (is_nvfp4<Weight>) {
#pragma unroll
        for (int bottom = 0; bottom < 2; bottom++) {
            // A quad's last two lanes have the second half of each vector.
            const uint2 four = reinterpret_cast<const uint2 *>(
                stage + posted_terms)[2 * poster(bottom, half_step) + lane_index() / 2 % 2];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const __half2 two = as_halves(i / 2 ? four.y : four.x);
                terms[bottom][i] = as_word(i % 2 ? __high2half2(two) : __low2half2(two));
            }
        }
    }
}

template <typename Weight>
MOE_DEVICE void multiply_chunk(const weight_matrix &w, const half_step_codes &words, int chunk,
                               const uint32_t (&terms)[2][lane_scales<Weight>], uint4 b, float (&sums)[4]) {
    constexpr int pairs_in_word = 16 / format<Weight>::bits;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t a[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int pair = 4 * chunk + 2 * half + i / 2;
            a[i] = words[pair / pairs_in_word][i % 2];
            if constexpr (pairs_in_word > 1)
                a[i] = format<Weight>::to_f16(w, a[i], pair % pairs_in_word, terms[i % 2][chunk % lane_scales<Weight>]);
        }
        mma_sync<operand<Weight>>(sums, a, half ? b.z : b.x, half ? b.w : b.y);
    }
}

// Leaves `unscaled` at zero.
template <int N>
MOE_DEVICE void add_scaled(const uint32_t (&scales)[2][N], int chunk, float (&unscaled)[4], float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sums[i] = multiply_add(unscaled[i], __uint_as_float(scales[i / 2][chunk % N]), sums[i]);
        unscaled[i] = 0;
    }
}

// A shift adds the same to each weight of a chunk, so it meets the sum of the chunk's operand.
template <typename Weight>
MOE_DEVICE void add_shifts(const matrix &m, const copied_scales<Weight> &copied, char *stage, const uint4 *vectors,
                           float (&sums)[4]) {
    constexpr uint32_t f16_ones = 0x3C00 * both_halves, ones[] = {f16_ones, f16_ones, f16_ones, f16_ones};
    constexpr int count = lane_scales<Weight>;
    uint32_t own[count];
    decode_scales(m, copied, 4 * m.scale_words, own);
    post(stage + posted_scales, own);
    __syncwarp();
    float totals[4] = {};
#pragma unroll 1
    for (int chunk = 0; chunk < 2 * count; chunk++) {
        const uint32_t *posted =
            reinterpret_cast<const uint32_t *>(stage + posted_scales) + poster(0, 0) * count + chunk;
        const uint32_t shifts[2][1] = {{posted[0]}, {posted[2 * count]}};
        const uint4 b = vectors[4 * chunk];
        mma_sync<__half>(totals, ones, b.x, b.y);
        mma_sync<__half>(totals, ones, b.z, b.w);
        add_scaled(shifts, 0, totals, sums);
    }
    __syncwarp();
}

template <typename Weight>
MOE_DEVICE void post_scales(const matrix &m, const copied_scales<Weight> &copied, char *stage, const uint4 *vectors,
                            float (&sums)[4]) {
    uint32_t own[lane_scales<Weight>];
    __syncwarp();
    if constexpr (is_integer<Weight>) {
#pragma unroll
        for (uint32_t &zero : own) zero = format<Weight>::f16_zero(1 << (format<Weight>::bits - 1));
        if (m.extra_words) {
            if (m.has_zeros)
                decode_zeros(m, copied, own);
            else
                add_shifts(m, copied, stage, vectors, sums);
        }
        post(stage + posted_terms, own);
    }
    if constexpr (is_nvfp4<Weight>) {
        decode_nvfp4_scales(m, copied, own);
        post(stage + posted_terms, own);
    } else {
        decode_scales(m, copied, 0, own);
        post(stage + posted_scales, own);
    }
    __syncwarp();
}

// Waits for the stream's oldest stage, and multiplies it. This lane's part of the operand is every fourth of `vectors`.
// `sums` start at zero, and lack the format's f16_gain.
template <typename Weight>
MOE_DEVICE void multiply_step(const matrix &m, const stream &s, int step, const uint4 *vectors, float (&sums)[4]) {
    constexpr bool scales_chunks = is_mxfp4<Weight> || is_integer<Weight>;
    constexpr int chunks = step_chunks<Weight>, early_chunks = chunks < 4 ? chunks : 4;
    uint4 b[chunks];
#pragma unroll
    for (int chunk = 0; chunk < early_chunks; chunk++) b[chunk] = vectors[4 * chunk];
    cp_async_wait<stages - 1>();
    __syncwarp();

    char *stage = shared_pointer<char>(s.stage);
    const copied_scales<Weight> copied = {stage + s.lane_scales, oldest_misalignment(s), places_of<Weight>(m, step)};
    uint32_t scales[2][lane_scales<Weight>], terms[2][lane_scales<Weight>] = {};
    float unscaled[4] = {};
#pragma unroll
    for (int half_step = 0; half_step < 2; half_step++) {
        // This skips little work. But without a branch here, ptxas starts both halves at once, and spills.
        if (format<Weight>::id == MOE_FORMAT_INT4 && half_step && step * step_bytes + step_bytes / 2 >= m.w.k_bytes)
            break;
        half_step_codes words;
        load_codes(s, half_step, words);
        if constexpr (format<Weight>::bits < 16)
            if (half_step == 0) post_scales(m, copied, stage, vectors, sums);
        read_terms<Weight>(stage, half_step, terms);
        if constexpr (scales_chunks) read_posted(stage + posted_scales, half_step, scales);
#pragma unroll
        for (int i = 0; i < chunks / 2; i++) {
            const int chunk = half_step * chunks / 2 + i, later = chunk + early_chunks;
            multiply_chunk<Weight>(m.w, words, i, terms, b[chunk], scales_chunks || is_fp8<Weight> ? unscaled : sums);
            if (later < chunks) b[later % chunks] = vectors[4 * later];
            if constexpr (scales_chunks) add_scaled(scales, i, unscaled, sums);
        }
    }
    if constexpr (is_fp8<Weight>) {
        read_posted(stage + posted_scales, 0, scales);
        add_scaled(scales, 0, unscaled, sums);
    }
    __syncwarp(); // the stage is free
}

} // namespace moe_detail::decode
