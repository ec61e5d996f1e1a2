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

// A lane has a scale for each of its chunks, where NVFP4's pair counts as one. In FP8 one serves the whole step.
template <typename Weight>
constexpr int lane_scales = is_fp8<Weight> ? 1 : step_chunks<Weight> / 2;

MOE_DEVICE int scales_bottom_row() { return fresh_lane() / 2 % 2; }

template <typename Weight>
MOE_DEVICE uint32_t scale_bytes(const matrix &m) {
    return is_mxfp4<Weight> ? 1 : is_nvfp4<Weight> ? 2 : m.w.scale_bytes;
}

// The place in its row of a lane's first scale in a step, and of each of its others from there.
template <typename Weight>
struct scale_places {
    uint32_t first, after[lane_scales<Weight>];
};

template <typename Weight>
MOE_DEVICE scale_places<Weight> places_of(const matrix &m, uint32_t step) {
    if constexpr (is_fp8<Weight>) return {m.w.scales_columns ? 0 : step, {}};
    const uint32_t vector = step * step_vectors + lane_index() % 2 * 4;
    const uint64_t groups = uint64_t(2 * vector) * m.group_multiplier; // with 32 bits of fraction
    scale_places<Weight> places = {is_integer<Weight> ? uint32_t(groups >> 32) : vector, {}};
#pragma unroll
    for (int i = 1; i < lane_scales<Weight>; i++) {
        const uint64_t further = uint64_t(2 * i * format<Weight>::bits / 4) * m.group_multiplier + uint32_t(groups);
        places.after[i] = is_integer<Weight> ? uint32_t(further >> 32) : i;
    }
    return places;
}

// The most words that `count` scales of `bytes` each can touch.
MOE_INLINE constexpr int words_touched(int count, int bytes) { return (count * bytes - bytes + 3) / 4 + 1; }

MOE_DEVICE int misalignment_of(const char *address) { return int(uintptr_t(address) % 4); }

// cp.async moves whole words, so it takes those that `bytes` from `first` on lie in, and fills up `words` with zeros.
// No array of these ends inside a word, as each has a multiple of 8 rows. In a short step only `left` of the bytes
// exist.
template <bool Whole, int MostWords>
MOE_DEVICE void copy_span(uint32_t destination, int words, const char *first, int bytes, int left) {
    const int end = misalignment_of(first) * (Whole || left > 0) + (Whole ? bytes : left);
    const char *start = reinterpret_cast<const char *>(uintptr_t(first) & ~uintptr_t(3));
#pragma unroll
    for (int i = 0; i < MostWords; i++) {
        if (i > 0 && i >= words) break;
        if constexpr (Whole)
            cp_async<4>(destination + 4 * i, start + 4 * i, i == 0 || end > 4 * i);
        else
            cp_async_part<4>(destination + 4 * i, start + 4 * i, min(max(end - 4 * i, 0), 4));
    }
}

// Of a lane's row in an expert.
struct scale_rows {
    uint32_t scales, extras;
};

template <typename Weight>
MOE_DEVICE scale_rows scale_rows_of(const weight_matrix &w, int first_column) {
    const row_place row = lane_row(w, first_column, scales_bottom_row());
    const auto offset = uint32_t(scales_offset(w, 0, row.column, row.half));
    if (is_integer<Weight> && w.zeros)
        return {offset, uint32_t(zeros_offset(w, 0, row.column, row.half, format<Weight>::bits))};
    return {offset, offset};
}

// Returns how many bytes after `destination` the first scale will lie.
template <typename Weight, bool Whole>
MOE_DEVICE int copy_scales(const matrix &m, scale_rows rows, uint32_t expert, uint32_t step, uint32_t destination) {
    if constexpr (format<Weight>::bits == 16) return 0;
    constexpr int most_words = words_touched(lane_scales<Weight>, is_mxfp4<Weight> ? 1 : is_nvfp4<Weight> ? 2 : 4);
    const scale_places<Weight> places = places_of<Weight>(m, step);
    const int bytes = scale_bytes<Weight>(m), count = places.after[lane_scales<Weight> - 1] + 1;
    const int left = (is_nvfp4<Weight> ? m.w.groups / 2 : m.w.groups) - places.first;
    const char *first = advanced(m.w.scales, expert, m.expert_scale_bytes) + (rows.scales + places.first * bytes);
    if constexpr (is_fp8<Weight>)
        cp_async_part<4>(destination, first - misalignment_of(first), misalignment_of(first) + bytes);
    else
        copy_span<Whole, most_words>(destination, is_integer<Weight> ? m.scale_words : most_words, first, count * bytes,
                                     left * bytes);
    if (is_integer<Weight> && m.extra_words) {
        const char *extra =
            advanced(m.extras, expert, m.expert_extra_bytes) + (rows.extras + places.first * m.extra_bytes);
        copy_span<Whole, most_words>(destination + 4 * m.scale_words, m.extra_words, extra, count * m.extra_bytes,
                                     left * m.extra_bytes);
    }
    return misalignment_of(first);
}

// What a lane copied for a step.
template <typename Weight>
struct copied_scales {
    const char *words;
    int misalignment;
    scale_places<Weight> places;
};

// As the bits of f32s: the scales, or with their `offset` the shifts.
template <typename Weight>
MOE_DEVICE void decode_scales(const matrix &m, const copied_scales<Weight> &copied, int offset,
                              uint32_t (&values)[lane_scales<Weight>]) {
    const char *first = copied.words + offset + copied.misalignment;
    const auto decode_all = [&](moe_weight_scale_type type) {
        const int bytes = moe_scale_type_bytes(type);
#pragma unroll
        for (int i = 0; i < lane_scales<Weight>; i++)
            values[i] =
                __float_as_uint(decode_scale(type, load_scale_bits(first + copied.places.after[i] * bytes, bytes)));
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
    // Units and halves start on multiples of 8 columns, so a lane's field is the same in every unit.
    const int shift = weight_row(m.w, fresh_lane() / 4, scales_bottom_row()) * bits & 31;
    const auto *words = reinterpret_cast<const uint32_t *>(copied.words + 4 * m.scale_words);
#pragma unroll
    for (int i = 0; i < lane_scales<Weight>; i++)
        zeros[i] = format<Weight>::f16_zero((words[copied.places.after[i]] >> shift) % (1 << bits));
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
