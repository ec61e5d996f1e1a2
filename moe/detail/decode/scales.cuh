// A step's scales, from global memory to the lanes that need them.
//
// The four lanes of a quad have the same two rows, and share the work: each copies and decodes the scales of half a
// step of one row, in a place of its own in the stage. Then they pass them round.
#pragma once

#include "../access.cuh"
#include "../ptx/cp_async.cuh"
#include "job.cuh"

namespace moe_detail::decode {

template <typename Weight>
constexpr bool is_fp8 = format<Weight>::id == MOE_FORMAT_FP8;
template <typename Weight>
constexpr bool is_mxfp4 = format<Weight>::id == MOE_FORMAT_MXFP4;
template <typename Weight>
constexpr bool is_nvfp4 = format<Weight>::id == MOE_FORMAT_NVFP4;
template <typename Weight>
constexpr bool is_integer = format<Weight>::id == MOE_FORMAT_INT4 || format<Weight>::id == MOE_FORMAT_INT8;

// A lane has a scale for each of its blocks, where NVFP4's pair counts as one. In FP8 one serves the whole step.
template <typename Weight>
constexpr int lane_scales = is_fp8<Weight> ? 1 : step_blocks<Weight> / 2;

MOE_DEVICE int scales_bottom_row() { return lane_index() / 2 % 2; }

template <typename Weight>
MOE_DEVICE uint32_t scale_bytes(const matrix &m) {
    return is_mxfp4<Weight> ? 1 : is_nvfp4<Weight> ? 2 : m.w.scale_bytes;
}

// The place in its row of a lane's scale i.
template <typename Weight>
MOE_DEVICE uint32_t scale_index(const matrix &m, uint32_t step, int i) {
    if constexpr (is_fp8<Weight>) return m.w.scales_columns ? 0 : step;
    const uint32_t vector = step * step_vectors + lane_index() % 2 * 4 + i * format<Weight>::bits / 4;
    return is_integer<Weight> ? __umulhi(2 * vector, m.group_multiplier) : vector;
}

// The most words that `count` scales of `bytes` each can touch.
MOE_INLINE constexpr int words_touched(int count, int bytes) { return (count * bytes - bytes + 3) / 4 + 1; }

MOE_DEVICE int misalignment_of(const char *address) { return int(uintptr_t(address) % 4); }

// cp.async moves whole words, so these are the ones that `bytes` from `first` on lie in. No array of these ends inside
// a word, as each has a multiple of 8 rows. In a short step only `left` of the bytes exist, and the rest become zeros.
template <bool Whole, int MostWords>
MOE_DEVICE void copy_span(uint32_t destination, const char *first, int bytes, int left) {
    const int skipped = misalignment_of(first);
#pragma unroll
    for (int i = 0; i < MostWords; i++) {
        const char *word = first - skipped + 4 * i;
        if constexpr (Whole)
            cp_async_word_if(i == 0 || skipped + bytes > 4 * i, destination + 4 * i, word);
        else if (skipped + bytes > 4 * i)
            cp_async_part<4>(destination + 4 * i, word, left > 0 ? min(max(skipped + left - 4 * i, 0), 4) : 0);
    }
}

// A lane's row in expert 0. `extras` are the zeros or the shifts.
struct scale_rows {
    const char *scales, *extras;
};

template <typename Weight>
MOE_DEVICE scale_rows scale_rows_of(const weight_matrix &w, int first_column) {
    const row_place row = lane_row(w, first_column, scales_bottom_row());
    const int64_t offset = scales_offset(w, 0, row.column, row.half);
    if (is_integer<Weight> && w.zeros)
        return {w.scales + offset, w.zeros + zeros_offset(w, 0, row.column, row.half, format<Weight>::bits)};
    return {w.scales + offset, is_integer<Weight> ? w.shifts + offset : nullptr};
}

// Returns how many bytes after `destination` the first scale will lie.
template <typename Weight, bool Whole>
MOE_DEVICE int copy_scales(const matrix &m, scale_rows rows, uint32_t expert, uint32_t step, uint32_t destination) {
    if constexpr (format<Weight>::bits == 16) return 0;
    constexpr int most_words = words_touched(lane_scales<Weight>, is_mxfp4<Weight> ? 1 : is_nvfp4<Weight> ? 2 : 4);
    const uint32_t index = scale_index<Weight>(m, step, 0), bytes = scale_bytes<Weight>(m);
    const int count = scale_index<Weight>(m, step, lane_scales<Weight> - 1) - index + 1;
    const int left = (is_nvfp4<Weight> ? m.w.groups / 2 : m.w.groups) - index;
    const char *first = rows.scales + uint64_t(expert) * m.expert_scale_bytes + uint64_t(index) * bytes;
    if constexpr (is_fp8<Weight>)
        cp_async_part<4>(destination, first - misalignment_of(first), misalignment_of(first) + bytes);
    else
        copy_span<Whole, most_words>(destination, first, count * bytes, left * bytes);
    if (is_integer<Weight> && m.extra_bytes) {
        const char *extra = rows.extras + uint64_t(expert) * m.expert_extra_bytes + uint64_t(index) * m.extra_bytes;
        copy_span<Whole, most_words>(destination + m.extras_offset, extra, count * m.extra_bytes, left * m.extra_bytes);
    }
    return misalignment_of(first);
}

// What a lane copied for a step.
template <typename Weight>
struct copied_scales {
    const char *words;
    int misalignment;
    uint32_t places[lane_scales<Weight>]; // of each scale, from the first
};

template <typename Weight>
MOE_DEVICE copied_scales<Weight> find_scales(const matrix &m, uint32_t step, const char *words, int misalignment) {
    copied_scales<Weight> copied = {words, misalignment, {}};
#pragma unroll
    for (int i = 0; i < lane_scales<Weight>; i++)
        copied.places[i] = is_integer<Weight> ? scale_index<Weight>(m, step, i) - scale_index<Weight>(m, step, 0) : i;
    return copied;
}

// As the bits of f32s: the scales, or with their `offset` the shifts.
template <typename Weight>
MOE_DEVICE void decode_scales(const matrix &m, const copied_scales<Weight> &copied, int offset,
                              uint32_t (&values)[lane_scales<Weight>]) {
    const char *first = copied.words + offset + copied.misalignment;
    const auto decode_all = [&](moe_weight_scale_type type) {
        const int bytes = moe_scale_type_bytes(type);
#pragma unroll
        for (int i = 0; i < lane_scales<Weight>; i++)
            values[i] = __float_as_uint(decode_scale(type, load_scale_bits(first + copied.places[i] * bytes, bytes)));
    };
    const moe_weight_scale_type type = is_mxfp4<Weight> ? MOE_WEIGHT_SCALE_E8M0 : m.w.scale_type;
    if (type == MOE_WEIGHT_SCALE_BF16)
        decode_all(MOE_WEIGHT_SCALE_BF16);
    else if (type == MOE_WEIGHT_SCALE_F16)
        decode_all(MOE_WEIGHT_SCALE_F16);
    else if (type == MOE_WEIGHT_SCALE_F32)
        decode_all(MOE_WEIGHT_SCALE_F32);
    else
        decode_all(MOE_WEIGHT_SCALE_E8M0);
}

// As format<Weight>::to_f16 takes them.
template <typename Weight>
MOE_DEVICE void decode_zeros(const matrix &m, const copied_scales<Weight> &copied,
                             uint32_t (&zeros)[lane_scales<Weight>]) {
    constexpr int bits = format<Weight>::bits;
#pragma unroll
    for (uint32_t &zero : zeros) zero = format<Weight>::f16_zero(1 << (bits - 1));
    if (!m.w.zeros) return;
    // Units and halves start on multiples of 8 columns, so a lane's field is the same in every unit.
    const int shift = weight_row(m.w, lane_index() / 4, scales_bottom_row()) * bits & 31;
    const auto *words = reinterpret_cast<const uint32_t *>(copied.words + m.extras_offset);
#pragma unroll
    for (int i = 0; i < lane_scales<Weight>; i++)
        zeros[i] = format<Weight>::f16_zero((words[copied.places[i]] >> shift) % (1 << bits));
}

// As f16, for four vectors: the scales of their first halves, and then those of their second halves.
MOE_DEVICE void decode_nvfp4_scales(const matrix &m, const copied_scales<moe_nvfp4> &copied, uint32_t (&scales)[4]) {
    uint32_t pairs[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        pairs[i] = format<moe_nvfp4>::f16_scales(m.w, load_scale_bits(copied.words + copied.misalignment + 2 * i, 2));
#pragma unroll
    for (int i = 0; i < 4; i++)
        scales[i] = __byte_perm(pairs[i % 2 * 2], pairs[i % 2 * 2 + 1], i / 2 ? 0x7632 : 0x5410);
}

// Lanes post N words each in `table`. After a __syncwarp they read their quad's, of one row and half a step at a time.
template <int N>
MOE_DEVICE void post(char *table, const uint32_t (&own)[N]) {
    packed<float, N> words;
    memcpy(&words, own, sizeof words);
    reinterpret_cast<packed<float, N> *>(table)[lane_index()] = words;
}

MOE_DEVICE int poster(int bottom, int half_step) { return lane_index() / 4 * 4 + 2 * bottom + half_step; }

template <int N>
MOE_DEVICE void read_posted(const char *table, int half_step, uint32_t (&rows)[2][N]) {
#pragma unroll
    for (int bottom = 0; bottom < 2; bottom++) {
        const packed<float, N> words = reinterpret_cast<const packed<float, N> *>(table)[poster(bottom, half_step)];
        memcpy(rows[bottom], &words, sizeof words);
    }
}

} // namespace moe_detail::decode
