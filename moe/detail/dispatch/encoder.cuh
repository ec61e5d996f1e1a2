// Quantises a token once, in registers, and stores its codes and scales in each of its rows.
#pragma once

#include "../quant/block_maximum.cuh"
#include "share.cuh"

namespace moe_detail::dispatch {

// A warp's stretch is Runs strips side by side, and a lane has eight elements of each. Whole is as in load_run.
template <typename In, typename Code, int Runs, bool Whole>
struct encoder {
    static constexpr int run = 8, strip = warp_size * run, stretch_width = Runs * strip;

    struct held {
        packed<Code, run> codes[Runs];
        float amax, scale; // of this lane's group in strip lane % Runs
    };

    destination to;
    const In *in;
    int64_t in_stride;
    int group_shift; // column >> group_shift is a column's group
    int group_lanes; // that share a group of one strip
    bool whole_row;  // has one scale
    bool whole;      // codes are stored with no regard to alignment

    // `p` has the shape of the output.
    MOE_HOST_MEMBER encoder(const moe_quant_params &p, const moe_row_map &map)
        : to{map, static_cast<uint8_t *>(p.out), moe_stride(p.out_stride, p.width), p.width,
             moe_scales_map(&p.scales, p.rows, p.width)},
          in(static_cast<const In *>(p.in)), in_stride(moe_stride(p.in_stride, p.width)),
          whole_row(p.scales.group == MOE_WHOLE_ROW), whole(holds_whole_packs<Code, run>(p.out, to.pitch, p.width)) {
        group_shift = ceil_log2(whole_row ? 2 * MOE_QUANT_MOST_WIDTH : moe_scales_group(&p.scales, p.width));
        group_lanes = int(moe_min((1 << group_shift) / run, warp_size));
    }

    MOE_HOST_MEMBER bool can_serve() const {
        return group_lanes >= Runs && (!Whole || (whole && holds_whole_packs<In, run>(in, in_stride, to.row_bytes)));
    }

    MOE_HOST_MEMBER int64_t stretches() const { return moe_ceil_div(to.row_bytes, stretch_width); }
    MOE_HOST_MEMBER bool needs_one_block() const { return whole_row; }
    __device__ bool needs_weights() const { return false; }

    __device__ bool in_row(int stretch) const { return stretch * stretch_width < to.row_bytes; }
    static __device__ int column_of(int stretch, int i) {
        return stretch * stretch_width + i * strip + lane_index() * run;
    }

    __device__ void load(int token, int stretch, packed<In, run> (&values)[Runs]) const {
#pragma unroll
        for (int i = 0; i < Runs; i++) {
            const int column = column_of(stretch, i);
            values[i] = load_run<Whole, run>(in + token * in_stride + column, to.row_bytes - column);
        }
    }

    // Lane l gets its group's amax in strip l % Runs. Neighbours trade half their strips at each of the first steps, so
    // a scale is worked out once rather than once a strip.
    __device__ float own_amax(const packed<In, run> (&values)[Runs]) const {
        float amax[Runs];
#pragma unroll
        for (int i = 0; i < Runs; i++) amax[i] = largest_magnitude(values[i]);
#pragma unroll
        for (int distance = 1; distance < Runs; distance *= 2) {
            const bool odd = lane_index() & distance;
#pragma unroll
            for (int i = 0; i < Runs; i += 2 * distance) {
                const float kept = odd ? amax[i + distance] : amax[i], traded = odd ? amax[i] : amax[i + distance];
                amax[i] = max_or_nan(kept, __shfl_xor_sync(all_lanes, traded, distance));
            }
        }
#pragma unroll
        for (int distance = Runs; distance < MOE_DEFAULT_GROUP / run; distance *= 2)
            if (distance < group_lanes) amax[0] = max_or_nan(amax[0], __shfl_xor_sync(all_lanes, amax[0], distance));
        return amax[0];
    }

    // `piece.amax` is already the row's, if that has one scale.
    __device__ void quantise(const packed<In, run> (&values)[Runs], held &piece) const {
        if (!whole_row) piece.amax = own_amax(values);
        const group_scale scale = scale_for<Code>(piece.amax, to.scales.power_of_two);
        piece.scale = scale.scale;
#pragma unroll
        for (int i = 0; i < Runs; i++) {
            const float multiplier = Runs == 1 ? scale.multiplier : __shfl_sync(all_lanes, scale.multiplier, i, Runs);
            piece.codes[i] = multiplied<Code>(values[i], multiplier);
        }
    }

    // The whole block calls this. Stretches go backwards, so the first stays in registers; only rows too wide for one
    // stretch a warp have others, which are read again later.
    __device__ held take(token_share share) const {
        held piece = {};
        packed<In, run> values[Runs] = {};
        if (share.warp >= 0) {
            int stretch = share.warp;
            while (whole_row && in_row(stretch + share.warps)) stretch += share.warps;
#pragma unroll 1
            for (; stretch >= 0; stretch -= share.warps) {
                load(share.token, stretch, values);
                if (!whole_row) break;
#pragma unroll
                for (const auto &each : values) piece.amax = max_or_nan(piece.amax, largest_magnitude(each));
            }
        }
        if (whole_row) piece.amax = quant::largest_in_block(piece.amax);
        if (share.warp >= 0) quantise(values, piece);
        return piece;
    }

    // Lane j holds the row of slot j, or -1.
    template <bool Aligned, int Unroll>
    __device__ void store_codes(const held &piece, int stretch, int lane_row, int count) const {
        const int remaining = to.row_bytes - column_of(stretch, 0);
#pragma unroll Unroll
        for (int j = 0; j < count; j++) {
            const int row = __shfl_sync(all_lanes, lane_row, j);
            Code *codes = reinterpret_cast<Code *>(to.row(row)) + column_of(stretch, 0);
            if (row < 0) continue;
#pragma unroll
            for (int i = 0; i < Runs; i++) store_run<Aligned>(codes + i * strip, piece.codes[i], remaining - i * strip);
        }
    }

    // A group's lanes share out the pairs of a strip and a slot. One store thus covers a row's scales across the whole
    // stretch, which for groups of 128 in four strips is a full sector.
    __device__ void store_scales(const held &piece, int stretch, int lane_row, int count) const {
        const unsigned member = lane_index() & (group_lanes - 1), capacity = to.map.masked_capacity;
        const int column = column_of(stretch, int(member % Runs)) - int(member) * run;
        const bool has_scale = whole_row ? column == 0 : column < to.row_bytes;
#pragma unroll 1
        for (int first = 0; first < count; first += int(unsigned(group_lanes) / Runs)) {
            const int j = first + int(member / Runs), row = __shfl_sync(all_lanes, lane_row, j);
            if (!has_scale || j >= count || row < 0) continue;
            const unsigned expert = capacity ? row / capacity : 0;
            store_scale(to.scales, int(expert), int(row - expert * capacity), column >> group_shift, piece.scale);
        }
    }

    // row_of(j) is the row of the token's slot j, or -1.
    template <typename RowOf>
    __device__ void deliver(held piece, token_share share, RowOf row_of, int slots) const {
#pragma unroll 1
        for (int stretch = share.warp;;) {
#pragma unroll 1
            for (int first = 0; first < slots; first += warp_size) {
                const int count = min(slots - first, warp_size);
                const int lane_row = lane_index() < count ? row_of(first + lane_index()) : no_row;
                if (Whole || whole)
                    store_codes<true, 4 / Runs>(piece, stretch, lane_row, count);
                else
                    store_codes<false, 1>(piece, stretch, lane_row, count);
                store_scales(piece, stretch, lane_row, count);
            }
            if (!in_row(stretch += share.warps)) return;
            packed<In, run> values[Runs];
            load(share.token, stretch, values);
            quantise(values, piece);
        }
    }

    __device__ void pad(int first, int rows) const {
        write_padding_run<Code>(to, access_bytes(uintptr_t(to.rows) | to.pitch | to.row_bytes) == widest_access, first,
                                rows);
    }
};

} // namespace moe_detail::dispatch
