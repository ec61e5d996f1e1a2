// The gather kernel. A thread sums Packs packs of one token, and loads Slots rows of them before it adds any.
#pragma once

#include "../access.cuh"
#include "../rows/arithmetic.cuh"
#include "../rows/slot_window.cuh"

// The rows that a small batch loads at once: one round trip for k up to this. Sweep: 4 8 12 16
#ifndef MOE_TUNE_GATHER_SLOTS
#define MOE_TUNE_GATHER_SLOTS 8
#endif

namespace moe_detail {

// `columns` points at this thread's first pack in row 0, with `remaining` elements to the end of the row.
template <bool Whole, int Slots, typename In, int Packs, int N>
MOE_DEVICE void accumulate_slots(const staged_slot *slots, int count, const In *columns, int64_t stride, int remaining,
                                 weave turns, float (&sums)[Packs][N]) {
    const int step = turns.lanes * N;
#pragma unroll 1
    for (int first = 0; first < count; first += Slots) {
        staged_slot batch[Slots];
        packed<In, N> runs[Slots][Packs];
#pragma unroll
        for (int s = 0; s < Slots; s++) {
            batch[s] = first + s < count ? slots[first + s] : staged_slot{-1, {}};
            const In *row = columns + batch[s].row * stride;
            const int live = batch[s].row < 0 ? 0 : remaining;
#pragma unroll
            for (int i = 0; i < Packs; i++) runs[s][i] = load_woven<Whole, N>(row + i * step, live - i * step, turns);
        }
#pragma unroll
        for (int s = 0; s < Slots; s++) {
            if (batch[s].row < 0) continue;
#pragma unroll
            for (int i = 0; i < Packs; i++) accumulate(batch[s].weight, runs[s][i], sums[i]);
        }
    }
}

// The slots that the window had no room for, straight from the map.
template <bool Whole, typename Weight, typename In, int Packs, int N>
MOE_DEVICE void accumulate_overflow(const moe_gather_params &p, int token, int done, const In *columns, int remaining,
                                    weave turns, float (&sums)[Packs][N]) {
    const slot_range range = slots_of(p.map, token);
#pragma unroll 1
    for (int j = done; j < range.count; j++) {
        const int column = range.first + j;
        const staged_slot slot = with_weight<Weight>{p.map, p.weights}(token, column, row_of(p.map, token, column));
        accumulate_slots<Whole, 1>(&slot, 1, columns, p.in_stride, remaining, turns, sums);
    }
}

template <bool Whole, typename Addend, int Packs, int N>
MOE_DEVICE void load_addend(const moe_gather_params &p, int token, int column, weave turns,
                            packed<Addend, N> (&runs)[Packs]) {
    const int remaining = p.addend ? p.width - column : 0, step = turns.lanes * N;
    const Addend *addend = static_cast<const Addend *>(p.addend) + token * p.addend_stride + column;
#pragma unroll
    for (int i = 0; i < Packs; i++) runs[i] = load_woven<Whole, N>(addend + i * step, remaining - i * step, turns);
}

// Conversions between sizes take registers.
template <typename In, typename Out, typename Addend>
constexpr int gather_blocks_resident = sizeof(In) > 1 && sizeof(In) == sizeof(Out) && sizeof(In) == sizeof(Addend) ? 5
                                                                                                                   : 4;

template <typename In, typename Out, typename Weight, typename Addend, bool Whole, int Packs, int Slots>
static __global__ void __launch_bounds__(tile_threads, (gather_blocks_resident<In, Out, Addend>))
    gather_kernel(const __grid_constant__ moe_gather_params p, const __grid_constant__ row_tiling tiling, int strand) {
    constexpr int N = common_pack<In, Out>;
    constexpr bool early_addend = Packs == 1; // registers are to spare, and latency counts
    const slot_window window(p.map, tiling, blockIdx.x);
    const weave turns = {strand, tiling.lanes.value};
    const int token = window.token(), step = tiling.lanes.value * N;
    wait_for_predecessor();

    const float in_scale = scale_or_one(p.in_scale), out_multiplier = inverse_or_one(p.out_scale);
    const float addend_factor = p.addend_factors ? p.addend_factors[token] : 1.0F;
    const bool overflows = window.stage(0, with_weight<Weight>{p.map, p.weights});
    if (!window.has_token()) return;

#pragma unroll 1
    for (int pass = 0; pass < tiling.passes; pass++) {
        const int column = woven_start<Whole, N>(window.first_pack(pass, Packs) * N, window.lane, turns);
        const int remaining = p.width - column;
        packed<Addend, N> addend[Packs];
        if (early_addend) load_addend<Whole>(p, token, column, turns, addend);

        float sums[Packs][N] = {};
        const In *columns = static_cast<const In *>(p.in) + column;
        accumulate_slots<Whole, Slots>(window.slots(), window.count(), columns, p.in_stride, remaining, turns, sums);
        if (overflows)
            accumulate_overflow<Whole, Weight>(p, token, tiling.window.value, columns, remaining, turns, sums);

        if (!early_addend) load_addend<Whole>(p, token, column, turns, addend);
        Out *out = static_cast<Out *>(p.out) + token * p.out_stride + column;
#pragma unroll
        for (int i = 0; i < Packs; i++) {
            multiply_all(multiply(p.factor, in_scale), sums[i]);
            if (p.addend) accumulate(addend_factor, addend[i], sums[i]);
            if (p.residual) {
                const Addend *residual = static_cast<const Addend *>(p.residual) + token * p.residual_stride + column;
                accumulate(1.0F, load_woven<Whole, N>(residual + i * step, remaining - i * step, turns), sums[i]);
            }
            if (p.out_scale) multiply_all(out_multiplier, sums[i]);
            store_woven<Whole>(out + i * step, pack<Out>(sums[i]), remaining - i * step, turns);
        }
    }
}

template <typename In, typename Out, typename Weight, typename Addend, bool Whole, int Packs, int Slots>
static moe_status launch_gather_kernel(const moe_gather_params &p, int multiprocessors, moe_launch launch) {
    constexpr int N = common_pack<In, Out>;
    const int64_t strand = moe_min(moe_min(longest_strand<In, N>(p.in, p.in_stride, p.width),
                                           longest_strand<Out, N>(p.out, p.out_stride, p.width)),
                                   moe_min(longest_strand<Addend, N>(p.addend, p.addend_stride, p.width),
                                           longest_strand<Addend, N>(p.residual, p.residual_stride, p.width)));
    const row_tiling tiling = choose_tiling(p.map, moe_ceil_div(p.width, N * Packs), multiprocessors);
    return launch_kernel(gather_kernel<In, Out, Weight, Addend, Whole, Packs, Slots>,
                         {tiling.blocks, tiling.threads, window_bytes(tiling)}, launch, p, tiling, int(strand));
}

template <typename In, typename Out, typename Weight, typename Addend>
static moe_status launch_gather(moe_gather_params p, moe_launch launch) {
    constexpr int N = common_pack<In, Out>, most_sums = 32, bytes_in_flight = 128;
    constexpr int resident_threads = gather_blocks_resident<In, Out, Addend> * tile_threads;
    p.weights = resolve_weights(p.map, p.weights);
    p.factor = factor_or_one(p.factor);
    p.in_stride = moe_stride(p.in_stride, p.width);
    p.addend_stride = moe_stride(p.addend_stride, p.width);
    p.residual_stride = moe_stride(p.residual_stride, p.width);
    p.out_stride = moe_stride(p.out_stride, p.width);
    int multiprocessors = 0;
    MOE_TRY(multiprocessor_count(&multiprocessors));

    if (!holds_whole_packs<In, N>(p.in, p.in_stride, p.width) ||
        !holds_whole_packs<Out, N>(p.out, p.out_stride, p.width) ||
        !holds_whole_packs<Addend, N>(p.residual, p.residual_stride, p.width) ||
        !holds_whole_packs<Addend, N>(p.addend, p.addend_stride, p.width))
        return launch_gather_kernel<In, Out, Weight, Addend, false, 1, 2>(p, multiprocessors, launch);

    // A small batch, or a narrow row, keeps loads in flight by going deep into its slots; a large one by going wide,
    // which holds for any k.
    const int64_t packs = p.width / N;
    if (packs < packs_in_cache_line || p.map.tokens * packs <= int64_t(multiprocessors) * resident_threads)
        return launch_gather_kernel<In, Out, Weight, Addend, true, 1, MOE_TUNE_GATHER_SLOTS>(p, multiprocessors,
                                                                                             launch);
    constexpr int Packs = most_sums / N < 4 ? most_sums / N : 4, Slots = bytes_in_flight / (Packs * N * sizeof(In));
    return launch_gather_kernel<In, Out, Weight, Addend, true, Packs, Slots>(p, multiprocessors, launch);
}

} // namespace moe_detail
