// The main loop for many FP8 tokens on sm_90a, with tokens as wgmma's A operand. Each consumer group has 64 of a tile's
// rows and both its halves. A thread's sums then lie in just two rows, and so need few scales.
#pragma once

#include "../sm90/mainloop.cuh"

namespace moe_detail::sm90_fp8 {

using sm90::consumer;
constexpr int group_rows = 64;

// A warp has 16 rows, laid out like 16 results of mma_sync side by side.
using half_accum = float[half_columns / 2];

template <typename Types>
MOE_DEVICE void queue_scale_block(const consumer &c, uint32_t stage_vector, int half, half_accum &partial) {
    const uint32_t tokens =
        stage_vector + stage_layout<Types>::tokens / vector_bytes + c.group() * group_rows * line_vectors;
    const uint32_t weights = stage_vector + half * half_columns * line_vectors;
    wgmma_fence();
#pragma unroll
    for (int vector = 0; vector < line_vectors; vector += wgmma_k_bytes / vector_bytes)
        wgmma<half_columns, __nv_fp8_e4m3>(partial, smem_descriptor(tokens + vector), smem_descriptor(weights + vector),
                                           vector > 0);
    wgmma_commit();
}

// After the wait for `partial`. `scales` are those of the thread's two rows.
template <bool First>
MOE_DEVICE void promote(half_accum &accum, half_accum &partial, const float (&scales)[2]) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < half_columns / 2; i++)
        accum[i] =
            First ? multiply(partial[i], scales[i / 2 % 2]) : multiply_add(partial[i], scales[i / 2 % 2], accum[i]);
    pin(accum);
}

// Registers hold partial sums for only one half. The other group has the tensor cores while this one promotes them,
// which leaves little time to spare: all else, the wait for the next stage too, is done while its own wgmma run.
template <typename Types, bool First>
MOE_DEVICE void multiply_step(consumer &c, word_places places, int step, half_accum (&accum)[2]) {
    const uint32_t stage = c.stage(), stage_vector = c.stage_vector();
    const int slot = c.at.stage;
    half_accum partial;
    queue_scale_block<Types>(c, stage_vector, 0, partial);
    c.at.advance(c.tiling);
    const uint32_t rows = stage + stage_layout<Types>::token_scales + 4 * (c.warp * slab_rows + lane_index() / 4);
    const float top = in_shared<float>(rows), bottom = in_shared<float>(rows + 4 * 8);
    const float2 halves = half_scales<Types>(c.p.weights, c.tiling, places, step, stage);
    float scales[2][2] = {{multiply(top, halves.x), multiply(bottom, halves.x)},
                          {multiply(top, halves.y), multiply(bottom, halves.y)}};
    pin(scales);
    wgmma_wait<0>();
    promote<First>(accum[0], partial, scales[0]);

    queue_scale_block<Types>(c, stage_vector, 1, partial);
    if (step + 1 < c.tiling.steps) c.wait_for_stage();
    wgmma_wait<0>();
    c.release(slot);
    promote<First>(accum[1], partial, scales[1]);
}

// The first stage has been waited for.
template <typename Types>
MOE_DEVICE void mainloop(consumer &c, word_places places, half_accum (&accum)[2]) {
    multiply_step<Types, true>(c, places, 0, accum);
#pragma unroll 1
    for (int step = 1; step < c.tiling.steps; step++) multiply_step<Types, false>(c, places, step, accum);
}

// For the second group, when a tile has no rows for it.
MOE_DEVICE void skip_steps(consumer &c) {
#pragma unroll 1
    for (int step = 0; step < c.tiling.steps; step++, c.at.advance(c.tiling)) {
        c.wait_for_stage();
        c.release(c.at.stage);
    }
}

} // namespace moe_detail::sm90_fp8
