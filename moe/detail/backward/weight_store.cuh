// The epilogue of the weights' gradients: a warp turns its fragments into whole lines, through smem of its own.
#pragma once

#include "../element.cuh"
#include "weight_tiles.cuh"

namespace moe_detail::backward {

// A round moves 128 bytes of each of a fragment's 16 rows. A row is padded by what a quad of lanes writes at once,
// which spreads the rows of one store over the banks.
constexpr int fragment_rows = 16, round_bytes = 128;
template <typename Grad>
constexpr int staged_row_bytes = round_bytes + 8 * sizeof(Grad);
struct alignas(vector_bytes) warp_staging {
    char bytes[fragment_rows * staged_row_bytes<float>];
};

// `accum` is bands of 16 outputs by `Columns` inputs, as mma.sync and wgmma leave them: of each 8 inputs, lane l has
// two neighbours in row l / 4, and then the two that lie 8 rows below.
template <typename Grad, int Columns, int Count>
MOE_DEVICE void store_fragments_as(const moe_weights_backward_params &p, const float (&accum)[Count], int expert,
                                   int first_out, int first_in, warp_staging &staging) {
    constexpr int round_columns = round_bytes / sizeof(Grad), rounds = 2 * Count / round_columns;
    constexpr int band_rounds = Columns / round_columns;
    constexpr int row_lanes = round_bytes / vector_bytes, rows_at_once = warp_size / row_lanes;
    constexpr int vectors = fragment_rows / rows_at_once, per_vector = vector_bytes / sizeof(Grad);
    constexpr int pitch = staged_row_bytes<Grad>;
    using vector = packed<Grad, per_vector>;

    const int lane = lane_index(), out = first_out + lane / row_lanes, in = first_in + lane % row_lanes * per_vector;
    Grad *grads = static_cast<Grad *>(p.grads.data) + expert * p.grads.expert_stride + out * p.grads.row_stride + in;
    const auto down = [](int round, int i) { return round / band_rounds * fragment_rows + i * rows_at_once; };
    const auto across = [](int round) { return round % band_rounds * round_columns; };
    const auto is_inside = [&](int round, int i) {
        return down(round, i) < p.out_width - out && across(round) < p.in_width - in;
    };
    const auto place = [&](int round, int i) {
        return reinterpret_cast<vector *>(grads + down(round, i) * p.grads.row_stride + across(round));
    };
    // What is added to is loaded a round ahead.
    const bool adds = is_same<Grad, float> && p.grads.add;
    vector held[2][vectors] = {};
    const auto load_held = [&](int round) {
#pragma unroll
        for (int i = 0; i < vectors; i++)
            if (adds && round < rounds && is_inside(round, i)) held[round % 2][i] = *place(round, i);
    };

    load_held(0);
#pragma unroll
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < round_columns / 4; i++) {
            const float *pair = accum + round * round_columns / 2 + 2 * i;
            char *row = staging.bytes + (lane / 4 + i % 2 * 8) * pitch;
            reinterpret_cast<packed<Grad, 2> *>(row)[i / 2 * 4 + lane % 4] = pack<Grad, 2>({pair[0], pair[1]});
        }
        load_held(round + 1);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < vectors; i++) {
            const char *row = staging.bytes + (lane / row_lanes + i * rows_at_once) * pitch;
            vector sums = reinterpret_cast<const vector *>(row)[lane % row_lanes];
            if (adds) {
#pragma unroll
                for (int j = 0; j < 4; j++)
                    sums.words[j] = __float_as_uint(
                        add(__uint_as_float(sums.words[j]), __uint_as_float(held[round % 2][i].words[j])));
            }
            if (is_inside(round, i)) *place(round, i) = sums;
        }
        __syncwarp();
    }
}

template <typename T, int Columns, int Count>
MOE_DEVICE void store_fragments(const moe_weights_backward_params &p, const float (&accum)[Count], int expert,
                                int first_out, int first_in, warp_staging &staging) {
    if (p.grads.f32)
        store_fragments_as<float, Columns>(p, accum, expert, first_out, first_in, staging);
    else
        store_fragments_as<T, Columns>(p, accum, expert, first_out, first_in, staging);
}

} // namespace moe_detail::backward
