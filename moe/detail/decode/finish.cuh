// What comes before and after a unit's steps.
#pragma once

#include "../activation.cuh"
#include "../layer/ranks.cuh"
#include "../ptx/barrier.cuh"
#include "../ptx/cache.cuh"
#include "activations.cuh"

namespace moe_detail::decode {

// The entries' biases and global scales, shared out among the blocks. A miss would hold up a whole team.
template <typename T>
MOE_DEVICE void prefetch_extras(const job &j) {
    constexpr int per_line = 128 / sizeof(T);
#pragma unroll 1
    for (int i = int(blockIdx.x); i < 2 * entry_count(); i += int(gridDim.x)) {
        const weight_matrix &w = j.matrices[matrix_index(i % 2, kind_of_entry(i / 2))].w;
        const int expert = entries()[i / 2].expert, rows = w.halves * w.columns;
        if (w.global_scales && fresh_thread() == 0) prefetch_to_l2(w.global_scales + expert * w.halves);
#pragma unroll 1
        for (int row = int(fresh_thread()) * per_line; w.bias && row < rows; row += int(blockDim.x) * per_line)
            prefetch_to_l2(static_cast<const T *>(w.bias) + int64_t(expert) * rows + row);
    }
}

template <typename T>
MOE_DEVICE float bias_of(const weight_matrix &w, int expert, row_place row) {
    const int64_t first = int64_t(expert) * w.halves * w.columns;
    return to_f32(static_cast<const T *>(w.bias)[first + weight_row(w, row.column, row.half)]);
}

// Adds factor(token) times a [tokens, hidden] array to a lane's sums.
template <typename T, typename Factor>
MOE_DEVICE void add_rows(const job &j, const void *rows, int64_t stride, int first_column, Factor factor,
                         float (&accum)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int token = min(lane_token(i), j.tokens - 1);
        const int column = min(first_column + fresh_lane() / 4 + i / 2 * 8, j.hidden - 1);
        accum[i] = multiply_add(to_f32(static_cast<const T *>(rows)[token * stride + column]), factor(token), accum[i]);
    }
}

// The terms of a unit of down that are no products. The team shares them out.
template <typename T>
MOE_DEVICE void start_down(const job &j, const moe_gating_params &gating, const team &own, int column,
                           float (&accum)[4]) {
    if (own.member == own.size - 1 && j.addend)
        add_rows<T>(
            j, j.addend, j.addend_stride, column,
            [&](int token) { return j.addend_factors ? j.addend_factors[token] : 1.0F; }, accum);
    if (own.member == own.size - 2 && j.residual && layer::is_first_rank(gating))
        add_rows<T>(j, j.residual, j.residual_stride, column, [](int) { return 1.0F; }, accum);
    if (!j.matrices[matrix_index(down, routed)].w.bias && !j.matrices[matrix_index(down, shared)].w.bias) return;
#pragma unroll 1
    for (int index = own.member; index < entry_count(); index += own.size) {
        const weight_matrix &w = j.matrices[matrix_index(down, kind_of_entry(index))].w;
        if (!w.bias) continue;
        const entry &e = entries()[index];
        const float biases[] = {bias_of<T>(w, e.expert, lane_row(w, column, 0)),
                                bias_of<T>(w, e.expert, lane_row(w, column, 1))};
#pragma unroll
        for (int i = 0; i < 4; i++)
            if (const int slot = slot_in(j, e, lane_token(i)); slot >= 0)
                accum[i] = multiply_add(biases[i / 2], output_weight(j, slot), accum[i]);
    }
}

constexpr int partials_bytes = 2 * warp_size * sizeof(float4); // of a warp

// Members take turns to finish a unit: this returns true in one, which has the team's sums. Turns alternate between two
// buffers, so that the others may run on into the next unit, and one barrier a unit is enough.
MOE_DEVICE bool reduce_over_team(const job &j, const team &own, int turn, float (&accum)[4]) {
    float4 *partials = reinterpret_cast<float4 *>(dynamic_shared<char>() + j.partials) +
                       (turn % 2 * block_warps() + own.index * own.size) * warp_size + fresh_lane();
    partials[own.member * warp_size] = {accum[0], accum[1], accum[2], accum[3]};
    bar_sync(1 + own.index, own.size * warp_size);
    if (own.member != (turn & (own.size - 1))) return false;
#pragma unroll
    for (float &sum : accum) sum = 0;
#pragma unroll 2
    for (int member = 0; member < own.size; member++) {
        const float4 more = partials[member * warp_size];
        accum[0] = add(accum[0], more.x), accum[1] = add(accum[1], more.y);
        accum[2] = add(accum[2], more.z), accum[3] = add(accum[3], more.w);
    }
    return true;
}

template <typename T, typename Weight, typename SharedWeight>
MOE_DEVICE void finish_up(const job &j, const unit &u, float (&accum)[4]) {
    const int kind = u.routed_steps ? routed : shared;
    const weight_matrix &w = j.matrices[matrix_index(up, kind)].w;
    const entry &e = entries()[u.entry];
    const int slots[] = {slot_in(j, e, lane_token(0)), slot_in(j, e, lane_token(1))};
    if (j.weight_input) {
#pragma unroll
        for (int i = 0; i < 4; i++) accum[i] = multiply(accum[i], slot_records(j)[max(slots[i % 2], e.leader)].weight);
    }
    if (is_nvfp4<Weight> && w.global_scales) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            accum[i] = multiply(accum[i], w.global_scales[e.expert * w.halves + i / 2 * (w.halves - 1)]);
    }
    if (w.bias) {
#pragma unroll
        for (int i = 0; i < 4; i++) accum[i] = add(accum[i], bias_of<T>(w, e.expert, lane_row(w, u.column, i / 2)));
    }

    // Without a gate, the bottom rows are columns of their own.
    const int end = min(u.column + unit_columns(w), w.columns);
#pragma unroll 1
    for (int first = u.column; first < end; first += 8) {
        float top[] = {accum[0], accum[1]}, bottom[] = {accum[2], accum[3]};
        activate(j.activation, top, bottom);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if (slots[i] < 0) continue;
            if (is_same<Weight, SharedWeight> || kind == routed)
                store_activation<Weight>(j, kind, slots[i], first + fresh_lane() / 4, top[i]);
            else
                store_activation<SharedWeight>(j, kind, slots[i], first + fresh_lane() / 4, top[i]);
        }
        accum[0] = accum[2], accum[1] = accum[3];
    }
}

template <typename T>
MOE_DEVICE void finish_down(const job &j, const unit &u, const float (&accum)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int token = lane_token(i), column = u.column + fresh_lane() / 4 + i / 2 * 8;
        if (token < j.tokens && column < j.hidden)
            static_cast<T *>(j.out)[token * j.out_stride + column] = from_f32<T>(accum[i]);
    }
}

} // namespace moe_detail::decode
