// A rank's weights, as a source for write.cuh. Codes, scales and zero points are copied, never computed.
#pragma once

#include "write.cuh"

namespace moe_detail::weights {

// Of the rank's `count` channels from `first` on, the checkpoint's number for any one; -1 if all are padding.
MOE_DEVICE int source_channel(const moe_channel_map &map, int first, int count = 1) {
    int channel = -1;
#pragma unroll
    for (const moe_channel_range range : map.ranges) {
        const int common = max(first, range.to);
        if (common - first < count && common - range.to < range.count) channel = range.from + common - range.to;
    }
    return channel;
}

static inline moe_channel_map every_channel(int32_t width) { return {{{0, 0, width}, {}, {}}, width}; }

struct shard_source {
    any_matrix from;
    moe_channel_map outputs, inputs; // up's outputs are the rank's channels, as are down's inputs

    __device__ __forceinline__ row_id source_row(row_id row) const {
        return {row.expert, source_channel(outputs, row.column), row.half};
    }

    __device__ __forceinline__ int source_group(const any_matrix &to, int group) const {
        const int k = source_channel(inputs, group * to.group, to.group);
        return k < 0 ? -1 : k / from.group;
    }

    // The map leaves any weights that share a scale here sharing one in the checkpoint, so any of them will do.
    __device__ __forceinline__ scale_and_shift scale(const any_matrix &to, int expert, int n, int group) const {
        const row_id first = nth_row(to, expert, n);
        const int from_group = source_group(to, group);
#pragma unroll 1
        for (; from_group >= 0 && shares_scales(to, first, n); n++) {
            const row_id row = source_row(nth_row(to, expert, n));
            if (row.column < 0) continue;
            return {load_scale(from, from.scales, row, from_group),
                    from.shifts ? load_scale(from, from.shifts, row, from_group) : 0};
        }
        return {1, 0};
    }

    __device__ __forceinline__ uint32_t zero(const any_matrix &to, row_id row, int group) const {
        const row_id from_row = source_row(row);
        const int from_group = source_group(to, group);
        return from_row.column < 0 || from_group < 0 ? 0 : zero_code(from, from_row, from_group);
    }

    // A shift keeps down's padding from being zero, but up's makes the activations that meet it so.
    __device__ __forceinline__ uint32_t code(const any_matrix &to, row_id row, int k) const {
        const row_id from_row = source_row(row);
        const int from_k = source_channel(inputs, k);
        return from_row.column < 0 || from_k < 0 ? zero_code(to, row, k / to.group) : load_code(from, from_row, from_k);
    }
};

// A template only so that it costs nothing where it is not used.
template <typename Source>
static __global__ void __launch_bounds__(threads, 1) copy_extras_kernel(const Source source, const any_matrix to) {
    wait_for_predecessor();
    const any_matrix &from = source.from;
    for (int64_t item = first_item(); item < int64_t(to.experts) * to.out; item += item_stride()) {
        const row_id row = nth_row(to, int(item / to.out), int(item % to.out)), from_row = source.source_row(row);
        if (to.global_scales && row.column == 0)
            store_at(to.global_scales + row.expert * to.halves + row.half, global_scale(from, row));
        if (!to.bias) continue;
        const int64_t from_index = int64_t(row.expert) * from.out + weight_row(from, from_row.column, row.half);
        const int64_t index = int64_t(row.expert) * to.out + weight_row(to, row.column, row.half);
        store_at(static_cast<const uint16_t *>(to.bias) + index,
                 uint16_t(from_row.column < 0 ? 0 : load_field(from.bias, from_index, 16)));
    }
}

template <typename Source>
static moe_status launch_shard(const moe_shard_weights_params &p, moe_projection projection, moe_launch launch) {
    const bool up = projection == MOE_PROJECTION_UP;
    const moe_shard shard = moe_shard_weights_result(&p);
    const moe_channel_map channels = moe_shard_map(&p), hidden = every_channel(p.hidden);
    const Source source = {any_matrix_of(up ? p.up : p.down, moe_shard_shape(&p, projection, p.intermediate)),
                           up ? channels : hidden, up ? hidden : channels};
    const any_matrix to =
        any_matrix_of(up ? shard.up : shard.down, moe_shard_shape(&p, projection, shard.intermediate));
    MOE_TRY(write_weights(source, to, launch));
    if (!to.bias && !to.global_scales) return MOE_OK;
    return launch_kernel(copy_extras_kernel<Source>, grid_for(int64_t(to.experts) * to.out), launch, source, to);
}

} // namespace moe_detail::weights
