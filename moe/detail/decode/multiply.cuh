// One step: 16 rows of weights, as the MMA's A, times 8 columns of the operand.
//
// Codes are widened exactly. Scales then meet the f32 sums of the elements that share them, so none is out of range and
// none is rounded. Only NVFP4's groups are too short for that; its codes times their scales are exact in f16.
#pragma once

#include "../ptx/mma.cuh"
#include "operand.cuh"
#include "stream.cuh"

namespace moe_detail::decode {

template <typename Weight>
using operand_step = uint4[step_blocks<Weight>];

// words[v][0] is this lane's word of vector v in its top row, and words[v][1] in its bottom row.
MOE_DEVICE void load_codes(const char *stage, uint32_t (&words)[step_vectors][2]) {
    const int lane = lane_index();
    const uint32_t rows = shared_address(stage) + lane / 8 % 2 * 2 * quarter_bytes;
#pragma unroll
    for (int v = 0; v < step_vectors; v += 2) {
        uint32_t four[4];
        ldmatrix(four, rows + swizzled(lane % 8, v % 4 + lane / 16) + v / 4 * quarter_bytes);
#pragma unroll
        for (int i = 0; i < 4; i++) words[v + i / 2][i % 2] = four[i];
    }
}

// Once a stage's codes are in registers, the decoded scales take their place.
constexpr int posted_scales = 0, posted_terms = quarter_bytes, posted_shifts = 2 * quarter_bytes;

template <typename Weight>
MOE_DEVICE void post_scales(const matrix &m, const copied_scales<Weight> &copied, char *stage) {
    uint32_t own[lane_scales<Weight>];
    __syncwarp();
    if constexpr (is_nvfp4<Weight>) {
        decode_nvfp4_scales(m, copied, own);
        post(stage + posted_terms, own);
    } else {
        decode_scales(m, copied, 0, own);
        post(stage + posted_scales, own);
    }
    if constexpr (is_integer<Weight>) {
        decode_zeros(m, copied, own);
        post(stage + posted_terms, own);
    }
    __syncwarp();
}

// What format<Weight>::to_f16 needs beside the codes, by row and block.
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
MOE_DEVICE void multiply_block(const weight_matrix &w, const uint32_t (&words)[step_vectors][2], int block,
                               const uint32_t (&terms)[2][lane_scales<Weight>], uint4 b, float (&sums)[4]) {
    constexpr int pairs_in_word = 16 / format<Weight>::bits;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t a[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int pair = 4 * block + 2 * half + i / 2;
            a[i] = words[pair / pairs_in_word][i % 2];
            if constexpr (pairs_in_word > 1)
                a[i] = format<Weight>::to_f16(w, a[i], pair % pairs_in_word, terms[i % 2][block % lane_scales<Weight>]);
        }
        mma_sync<operand<Weight>>(sums, a, half ? b.z : b.x, half ? b.w : b.y);
    }
}

// Leaves `unscaled` at zero.
template <int N>
MOE_DEVICE void add_scaled(const uint32_t (&scales)[2][N], int block, float (&unscaled)[4], float (&sums)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        sums[i] = multiply_add(unscaled[i], __uint_as_float(scales[i / 2][block % N]), sums[i]);
        unscaled[i] = 0;
    }
}

// A shift adds the same to each weight of a block, so it meets the sum of the block's operand.
template <typename Weight>
MOE_DEVICE void add_shifts(const matrix &m, const copied_scales<Weight> &copied, char *stage,
                           const operand_step<Weight> &b, float (&sums)[4]) {
    constexpr uint32_t f16_ones = 0x3C00 * both_halves, ones[] = {f16_ones, f16_ones, f16_ones, f16_ones};
    constexpr int count = lane_scales<Weight>;
    uint32_t own[count], shifts[2][count];
    decode_scales(m, copied, m.extras_offset, own);
    post(stage + posted_shifts, own);
    __syncwarp();
    float totals[4] = {};
#pragma unroll
    for (int block = 0; block < step_blocks<Weight>; block++) {
        if (block % count == 0) read_posted(stage + posted_shifts, block / count, shifts);
        mma_sync<__half>(totals, ones, b[block].x, b[block].y);
        mma_sync<__half>(totals, ones, b[block].z, b[block].w);
        add_scaled(shifts, block, totals, sums);
    }
}

// Of the stream's oldest stage. `sums` start at zero, and lack the format's f16_gain.
template <typename Weight>
MOE_DEVICE void multiply_step(const matrix &m, const stream &s, int step, const operand_step<Weight> &b,
                              float (&sums)[4]) {
    constexpr bool scales_blocks = is_mxfp4<Weight> || is_integer<Weight>;
    char *stage = dynamic_shared<char>() + s.stage;
    uint32_t words[step_vectors][2];
    load_codes(stage, words);
    const auto copied = find_scales<Weight>(m, step, stage + s.lane_scales, oldest_misalignment(s));
    if constexpr (format<Weight>::bits < 16) post_scales(m, copied, stage);

    constexpr int count = lane_scales<Weight>;
    uint32_t scales[2][count], terms[2][count] = {};
    float unscaled[4] = {};
#pragma unroll
    for (int block = 0; block < step_blocks<Weight>; block++) {
        if (block % count == 0) read_terms<Weight>(stage, block / count, terms);
        if (block % count == 0 && scales_blocks) read_posted(stage + posted_scales, block / count, scales);
        multiply_block<Weight>(m.w, words, block, terms, b[block], scales_blocks || is_fp8<Weight> ? unscaled : sums);
        if constexpr (scales_blocks) add_scaled(scales, block, unscaled, sums);
    }
    if constexpr (is_fp8<Weight>) {
        read_posted(stage + posted_scales, 0, scales);
        add_scaled(scales, 0, unscaled, sums);
    }
    if constexpr (is_integer<Weight>)
        if (m.w.shifts) add_shifts(m, copied, stage, b, sums);
}

} // namespace moe_detail::decode
