// The main loops of the sm_90a kernel: a consumer group's way through the steps of a tile of up to N tokens.
//
// Weights are wgmma's A operand, and each group has 64 lines of both halves. Tokens are its B, so a short tile costs
// only its tokens, and narrow weights can be widened in registers. ptxas serialises wgmma if sums are undefined on
// entry, or if fragments are in flight at a loop's end.
#pragma once

#include "pipeline.cuh"

namespace moe_detail::sm90 {

template <bool Transposed = false>
MOE_DEVICE uint64_t weights_descriptor(const consumer &c, int half, int k) {
    return smem_descriptor(c.stage_vector() + (half * half_columns + c.group() * group_columns) * line_vectors +
                           k * (Transposed ? 16 * line_vectors : wgmma_k_bytes / vector_bytes));
}

template <typename Types>
MOE_DEVICE uint64_t tokens_descriptor(const consumer &c, int k) {
    using layout = stage_layout<Types>;
    return smem_descriptor(c.stage_vector() + layout::token_offset(0, k * wgmma_k_bytes / vector_bytes) / vector_bytes,
                           layout::token_lines * swizzle_bytes);
}

constexpr int line_wgmmas = line_bytes / wgmma_k_bytes;

// Each step is queued before the one ahead of it has finished.
template <typename Types, int N, int Count>
MOE_DEVICE void mainloop_16_bit(consumer &c, float (&accum)[2][Count]) {
    int previous = -1;
#pragma unroll 1
    for (int step = 0; step < c.tiling.steps; step++, previous = c.at.stage, c.at.advance(c.tiling)) {
        c.wait_for_stage();
        fence_proxy_async(); // for cp.async's tokens
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < line_wgmmas; k++)
#pragma unroll
            for (int half = 0; half < 2; half++)
                wgmma<N, typename Types::T, Types::transposed>(accum[half],
                                                               weights_descriptor<Types::transposed>(c, half, k),
                                                               tokens_descriptor<Types>(c, k), k > 0 || step > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (previous >= 0) c.release(previous);
    }
    wgmma_wait<0>();
    c.release(previous);
}

// A step is one scale block. Its products start from zero, and join the sums in f32 as they are scaled. The other group
// has the tensor cores meanwhile.
template <typename Types, int N, int Count>
MOE_DEVICE void mainloop_fp8(consumer &c, word_places places, float (&accum)[2][Count]) {
    constexpr int pairs = N / 8, early = N < 128 ? pairs : 8; // scales fetched under the wgmma, as registers allow
    float partial[N / 2] = {};
#pragma unroll
    for (int i = 0; i < N; i++) accum[i % 2][i / 2] = 0;
#pragma unroll 1
    for (int step = 0; step < c.tiling.steps; step++, c.at.advance(c.tiling)) {
        c.wait_for_stage();
        fence_proxy_async();
        float2 weight_scales;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < line_wgmmas; k++)
                wgmma<N, __nv_fp8_e4m3>(partial, weights_descriptor(c, half, k), tokens_descriptor<Types>(c, k), k > 0);
            wgmma_commit();
            if (half == 0) weight_scales = half_scales<Types>(c.p.weights, c.tiling, places, step, c.stage());
            const float weight_scale = half ? weight_scales.y : weight_scales.x;
            float scales[pairs][2];
            const auto fetch = [&](int pair) {
                const float2 tokens = token_scales<Types>(c.stage(), 8 * pair);
                scales[pair][0] = multiply(tokens.x, weight_scale), scales[pair][1] = multiply(tokens.y, weight_scale);
            };
#pragma unroll
            for (int pair = 0; pair < early; pair++) fetch(pair), pin(scales[pair]);
            wgmma_wait<0>();
#pragma unroll
            for (int i = 0; i < N / 2; i++) {
                if (i % 4 == 0 && i / 4 + early < pairs) fetch(i / 4 + early);
                pin(partial[i]);
                accum[half][i] = multiply_add(partial[i], scales[i / 4][i % 2], accum[half][i]);
            }
#pragma unroll
            for (int i = 0; i < N / 2; i++) pin(accum[half][i]);
        }
        c.release(c.at.stage);
    }
}

// A word of each line is widened while the tensor cores work on the one before.
template <typename Types, int N, int Count>
MOE_DEVICE void mainloop_widened(consumer &c, word_places places, float (&accum)[2][Count]) {
    constexpr int word_wgmmas = lane_weights<Types>::k_steps / 4;
#pragma unroll 1
    for (int step = 0; step < c.tiling.steps; step++, c.at.advance(c.tiling)) {
        c.wait_for_stage();
        const lane_weights<Types> weights(c.p.weights, c.tiling, places, step, c.stage(), c.warp * 16);
#pragma unroll
        for (int word = 0; word < 4; word++) {
            uint32_t a[word_wgmmas][2][4];
            weights.widen(c.p.weights, word * word_wgmmas, a);
            pin(a);
            wgmma_fence();
#pragma unroll
            for (int i = 0; i < 2 * word_wgmmas; i++) {
                const int k = word * word_wgmmas + i / 2;
                wgmma<N>(accum[i % 2], a[i / 2][i % 2], tokens_descriptor<Types>(c, k), k > 0 || step > 0);
            }
            wgmma_commit();
            wgmma_wait<1>();
        }
        wgmma_wait<0>();
        c.release(c.at.stage);
    }
}

// Takes the least N, in steps of 16, that holds the rows.
template <typename Types, int N, int Count>
MOE_DEVICE void mainloop(consumer &c, int rows, word_places places, float (&accum)[2][Count]) {
    if constexpr (N > slab_rows)
        if (rows <= N - slab_rows) return mainloop<Types, N - slab_rows>(c, rows, places, accum);
    if constexpr (Types::widened)
        mainloop_widened<Types, N>(c, places, accum);
    else if constexpr (Types::fp8_tokens)
        mainloop_fp8<Types, N>(c, places, accum);
    else
        mainloop_16_bit<Types, N>(c, accum);
#pragma unroll
    for (int i = 0; i < N; i++) pin(accum[i % 2][i / 2]);
}

} // namespace moe_detail::sm90
