// Quantises a token once, in registers, and stores its codes and scales in each of its rows.
#pragma once

#include "../permute/scatter.cuh"
#include "../quant/block_maximum.cuh"
#include "../rows/map.cuh"

namespace moe_detail::dispatch {

struct encoder_job {
    const void *in;
    int64_t in_stride;
    expert_rows to;
    moe_scale_map scales;
    bool scales_by_token; // `scales` has a row for each token, whatever rows the codes go to
    bool whole_row;       // has one scale
    int group_shift;      // otherwise, column >> group_shift is a column's group
};

template <typename Code>
static encoder_job make_encoder_job(const moe_quant_params &p, const moe_row_map &map) {
    const expert_rows to = make_expert_rows<Code>(map, p.out, p.out_stride, p.width, p.scales);
    const bool whole_row = p.scales.group == MOE_WHOLE_ROW;
    const int group_shift = whole_row ? 30 : ceil_log2(moe_scales_group(&p.scales, p.width));
    return {p.in, moe_stride(p.in_stride, p.width), to, to.scales, false, whole_row, group_shift};
}

// A warp takes a chunk of Vectors vectors a lane. A group needs at least that many lanes. Whole is as in load_vector.
template <typename In, typename Code, int Vectors, bool Whole>
struct encoder {
    static constexpr int N = 8, step = warp_size * N, chunk_width = Vectors * step;
    encoder_job job;

    struct chunk {
        packed<Code, N> codes[Vectors];
        float scale; // of this lane's group in vector lane % Vectors
    };

    __device__ __forceinline__ packed<In, N> load(int token, int column) const {
        return load_vector<Whole, N>(static_cast<const In *>(job.in) + token * job.in_stride + column,
                                     job.to.row_bytes - column);
    }

    __device__ __forceinline__ chunk encode(int token, int column, float row_amax) const {
        packed<In, N> values[Vectors];
#pragma unroll
        for (int i = 0; i < Vectors; i++) values[i] = load(token, column + i * step);
        chunk encoded = {};
#pragma unroll
        for (int i = 0; i < Vectors; i++) {
            const float amax = largest_across<MOE_DEFAULT_GROUP / N>(largest_magnitude(values[i]), group_lanes());
            const group_scale scale = scale_for<Code>(job.whole_row ? row_amax : amax, job.scales.power_of_two);
            encoded.codes[i] = multiplied<Code>(values[i], scale.multiplier);
            if (lane_index() % Vectors == i) encoded.scale = scale.scale;
        }
        return encoded;
    }

    __device__ __forceinline__ int group_lanes() const { return min((1 << job.group_shift) / N, warp_size); }

    // A group's lanes share out the pairs of a vector and a slot. So one store covers a row's scales across the whole
    // chunk, which for groups of 128 in four vectors is a full sector.
    __device__ __forceinline__ void store_scales(float scale, int token, int column, int lane_row, int count) const {
        const int member = lane_index() & (group_lanes() - 1), first = column + member % Vectors * step - member * N;
        const bool has_scale = job.whole_row ? first == 0 : first < job.to.row_bytes;
        if (job.scales_by_token) count = 1;
#pragma unroll 1
        for (int j = member / Vectors; j - member / Vectors < count; j += group_lanes() / Vectors) {
            const int row = job.scales_by_token ? token : __shfl_sync(all_lanes, lane_row, j);
            if (!has_scale || j >= count || row < 0) continue;
            const int expert = job.scales_by_token ? 0 : job.to.expert_of(row);
            store_scale(job.scales, expert, row - expert * job.to.masked_capacity, first >> job.group_shift, scale);
        }
    }

    // By a whole block. Every thread calls find_slots() once, with its first chunk already encoded: it gives lane j the
    // token's slot j of `count`. The last warps take the first chunks, as the first warps may have gating to do.
    template <typename FindSlots>
    __device__ __forceinline__ void move(int token, int count, FindSlots find_slots) const {
        const int width = job.to.row_bytes, warps = int(blockDim.x / warp_size);
        float row_amax = 0;
        if (job.whole_row) {
#pragma unroll 2
            for (int column = int(threadIdx.x) * N; column < width; column += warps * step)
                row_amax = max_or_nan(row_amax, largest_magnitude(load(token, column)));
            row_amax = quant::largest_in_block(row_amax);
        }
        int lane_row = -1;
        const int first = (warps - 1 - warp_uniform(warp_index())) * chunk_width;
#pragma unroll 1
        for (int start = first; start == first || start < width; start += warps * chunk_width) {
            const int column = start + lane_index() * N;
            const chunk encoded = start < width ? encode(token, column, row_amax) : chunk{};
            if (start == first) lane_row = find_slots().row;
            for_each_row<Whole ? 2 : 1>(lane_row, count, [&](int, int row) {
#pragma unroll
                for (int i = 0; i < Vectors; i++)
                    store_vector<Whole>(reinterpret_cast<Code *>(job.to.row(row)) + column + i * step, encoded.codes[i],
                                        width - column - i * step);
            });
            store_scales(encoded.scale, token, column, lane_row, count);
        }
    }
};

} // namespace moe_detail::dispatch
