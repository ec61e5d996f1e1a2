// The activations, on their way from up to down through the workspace: a row for each slot.
//
// A row is made by many blocks, so none knows its largest element in time to scale it for f16. Nearly every row fits as
// it is. So up writes it as it is, and in f32 too, and each block notes the ranges that it met. After the barrier all
// blocks read all the notes. Only if some row is out of range do they scale it, and meet at another barrier.
#pragma once

#include "operand.cuh"
#include "scales.cuh"
#include "tables.cuh"

#ifdef __cpp_if_constexpr // or else device.cuh has said what is wrong, and the toolkit would say it again
#include <cooperative_groups.h>
#endif

namespace moe_detail::decode {

MOE_DEVICE void grid_barrier() { cooperative_groups::this_grid().sync(); }

template <typename Weight>
constexpr bool has_f16_rows = is_same<operand<Weight>, __half>;

// Models' activations lie nearer to the low end of f16 than to the high one.
constexpr float f16_row_scale = 16;

// Of a scaled element. A row is in range if none overflows, and it has a large one or only zeros.
enum : uint32_t { is_nonzero = 1, is_large = 2, overflows = 4 };

MOE_DEVICE uint32_t range_of(float scaled) {
    const uint32_t size = __float_as_uint(max_of_numbers(magnitude(scaled), 0.0F));
    return (size ? is_nonzero : 0) | (size >= __float_as_uint(0x1p-6F) ? is_large : 0) |
           (size > __float_as_uint(65504.0F) ? overflows : 0);
}

// For up to four rows' ranges, a byte each.
MOE_DEVICE bool any_out_of_range(uint32_t ranges) {
    return (ranges / overflows | (ranges & ~(ranges / is_large))) & 0x01010101;
}

MOE_DEVICE char *activation_row(const job &j, const matrix &m, int slot) {
    return j.workspace + m.operand + int64_t(slot) * m.pitch;
}

MOE_DEVICE float *f32_row(const job &j, int kind, int slot) {
    return in_workspace<float>(j, j.layout.f32_activations[kind]) +
           int64_t(slot - kind * j.routed_slots) * j.matrices[matrix_index(down, kind)].k;
}

// Eight lanes write neighbouring columns of a row. Those that reach its end go on to pad it.
template <typename Weight>
MOE_DEVICE void store_activation(const job &j, int kind, int slot, int column, float value) {
    const matrix &m = j.matrices[matrix_index(down, kind)];
    auto *row = reinterpret_cast<operand<Weight> *>(activation_row(j, m, slot));
    if constexpr (has_f16_rows<Weight>) {
        f32_row(j, kind, slot)[column] = value;
        value = multiply(value, f16_row_scale);
        atomicOr(&slot_records(j)[slot].range, range_of(value));
    }
    row[position_of<Weight>(column)] = from_f32<operand<Weight>>(value);
    if (column + 8 < m.k) return;
#pragma unroll 1
    for (int k = column + 8; k < m.steps.value * step_chunks<Weight> * chunk_elements; k += 8)
        row[position_of<Weight>(k)] = from_f32<operand<Weight>>(0);
}

// The notes are [slots / 4][MOE_DECODE_BLOCKS] words, with a byte for each slot.
MOE_DEVICE void publish_ranges(const job &j) {
#pragma unroll 1
    for (int slot = int(fresh_thread()); slot / 4 * 4 < j.slots; slot += int(blockDim.x))
        in_workspace<uint8_t>(j, j.layout.ranges)[(slot / 4 * MOE_DECODE_BLOCKS + blockIdx.x) * 4 + slot % 4] =
            uint8_t(slot < j.slots ? slot_records(j)[slot].range : 0);
}

// This warp's share of the answer.
MOE_DEVICE bool some_row_out_of_range(const job &j) {
    bool found = false;
#pragma unroll 1
    for (int word = fresh_warp(); 4 * word < j.slots; word += block_warps()) {
        const uint32_t *notes = in_workspace<uint32_t>(j, j.layout.ranges) + word * MOE_DECODE_BLOCKS + fresh_lane();
        uint32_t ranges = 0;
#pragma unroll
        for (int first = 0; first < MOE_DECODE_BLOCKS; first += warp_size)
            if (first + fresh_lane() < int(gridDim.x)) ranges |= notes[first];
        found |= any_out_of_range(__reduce_or_sync(all_lanes, ranges));
    }
    return found;
}

// By a warp. Returns what the row's sums must be multiplied by, beside 1 / f16_row_scale. A row that is in range is
// left alone, so that no token's bits depend on another's size.
template <typename Weight>
MOE_DEVICE float rescale_row(const job &j, int kind, int slot) {
    if constexpr (!has_f16_rows<Weight>) return 1;
    const matrix &m = j.matrices[matrix_index(down, kind)];
    const auto *octets = reinterpret_cast<const packed<float, 8> *>(f32_row(j, kind, slot));
    float values[8], largest = 0;
#pragma unroll 1
    for (int i = fresh_lane(); i < m.k / 8; i += warp_size) {
        unpack(packed<float, 8>(octets[i]), values);
        largest = largest_magnitude(values, largest);
    }
    if (!any_out_of_range(__reduce_or_sync(all_lanes, range_of(multiply(largest, f16_row_scale))))) return 1;
    const power_of_two scale = scale_for(largest);
#pragma unroll 1
    for (int i = fresh_lane(); i < m.k / 8; i += warp_size) {
        unpack(packed<float, 8>(octets[i]), values);
        multiply_all(scale.value, values);
        store_octet<Weight>(activation_row(j, m, slot), 8 * i, values);
    }
    return multiply(scale.inverse, f16_row_scale);
}

template <typename Weight, typename SharedWeight>
MOE_DEVICE void rescale_rows(const job &j) {
    float *row_scales = in_workspace<float>(j, j.layout.row_scales);
#pragma unroll 1
    for (int slot = fresh_warp() * int(gridDim.x) + int(blockIdx.x); slot < j.slots;
         slot += block_warps() * int(gridDim.x)) {
        const int kind = slot < j.routed_slots ? routed : shared;
        float scale = 1;
        if (slot_experts(j)[slot] >= 0)
            scale = is_same<Weight, SharedWeight> || kind == routed ? rescale_row<Weight>(j, kind, slot)
                                                                    : rescale_row<SharedWeight>(j, kind, slot);
        if (fresh_lane() == 0) row_scales[slot] = scale;
    }
}

template <typename Weight>
constexpr float row_gain = format<Weight>::f16_gain / (has_f16_rows<Weight> ? f16_row_scale : 1);

// What an expert's result is multiplied by. Not before the barrier.
MOE_DEVICE float output_weight(const job &j, int slot) {
    if (slot >= j.routed_slots && j.shared_gate)
        return in_workspace<float>(j, j.layout.shared_gates)[slot - j.routed_slots];
    return j.weight_input ? 1.0F : slot_records(j)[slot].weight;
}

template <typename Weight, typename SharedWeight>
MOE_DEVICE void fill_columns(const job &j, bool rescaled) {
    for_each_column([&](int i, int token) {
        const entry &e = entries()[i];
        const int kind = kind_of_entry(i), peer = slot_in(j, e, token);
        const int slot = max(peer, e.leader);
        float factor = multiply(output_weight(j, slot), kind == routed ? row_gain<Weight> : row_gain<SharedWeight>);
        if constexpr (is_nvfp4<Weight>)
            if (const float *global = j.matrices[matrix_index(down, kind)].w.global_scales)
                factor = multiply(factor, global[e.expert]);
        if (rescaled) factor = multiply(factor, in_workspace<float>(j, j.layout.row_scales)[slot]);
        entries()[i].factors[token] = peer < 0 ? __uint_as_float(no_slot) : factor;
        entries()[i].rows[token] = uint16_t(slot);
    });
}

// From up to down, by the whole grid.
template <typename Weight, typename SharedWeight>
MOE_DEVICE void hand_over(const job &j) {
    constexpr bool checks_range = has_f16_rows<Weight> || has_f16_rows<SharedWeight>;
    if constexpr (checks_range) {
        __syncthreads();
        publish_ranges(j);
    }
    grid_barrier();
    fill_columns<Weight, SharedWeight>(j, false);
    if (__syncthreads_or(checks_range && some_row_out_of_range(j)) && checks_range) {
        rescale_rows<Weight, SharedWeight>(j);
        grid_barrier();
        fill_columns<Weight, SharedWeight>(j, true);
        __syncthreads();
    }
}

} // namespace moe_detail::decode
