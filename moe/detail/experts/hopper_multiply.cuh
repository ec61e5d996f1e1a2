// The sm_90a kernel's main loops: a consumer group's way through the steps of a tile.
#pragma once

#include "hopper_layout.cuh"

namespace moe_detail::hopper {

using half_sums = float[wgmma_sums];

struct stage_operands {
    operand in, weights;
};

struct consumer {
    block_memory &memory;
    int warp;
    stage_operands first_stage;
    ring_place turn, place; // in the ring of tiles, and in that of stages
};

MOE_DEVICE int first_group_row(int warp) { return warp / group_warps * group_rows; }
MOE_DEVICE bool is_leading(const consumer &c) { return c.warp < group_warps; }

MOE_DEVICE consumer start_consumer(block_memory &memory, int warp) {
    const stage &first = memory.stages[0];
    return {memory, warp, {operand_at(first.in[first_group_row(warp)]), operand_at(first.weights)}, {}, {}};
}

MOE_DEVICE stage_operands operands_of(const consumer &c) {
    const int offset = int(slot(c.place) * sizeof(stage));
    return {c.first_stage.in + offset, c.first_stage.weights + offset};
}

// The following group starts a tile once the leading one is a step into it. It then stays behind, so each has
// the tensor cores to itself while the other is in its epilogue. A longer lead would leave too few stages in flight.
MOE_DEVICE void let_other_group_begin(const consumer &c) {
    if (is_leading(c)) mbarrier_arrive_as_warp(c.memory.begun[slot(c.turn)]);
}

MOE_DEVICE void release_stage(const consumer &c, ring_place place) {
    mbarrier_arrive_as_warp(c.memory.empty[slot(place)]);
}

// For the following group, when a tile has no rows for it.
MOE_DEVICE void skip_steps(consumer &c, int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; step++, c.place.visits++) {
        wait_for_this_lap(c.memory.full, c.place);
        release_stage(c, c.place);
    }
}

template <typename T>
MOE_DEVICE void queue_step(const consumer &c, half_sums (&sums)[2], bool add) {
    const stage_operands stage = operands_of(c);
    wait_for_this_lap(c.memory.full, c.place);
    wgmma_fence();
#pragma unroll
    for (int depth = 0; depth < operand_row_bytes; depth += instruction_bytes)
        multiply_16_bit<T>(sums, stage.in + depth, stage.weights + depth, add || depth > 0);
    wgmma_commit();
}

// From the third step on, each is queued before the one ahead of it has finished.
template <typename T>
MOE_DEVICE void multiply_16_bit_steps(consumer &c, int steps, half_sums (&sums)[2]) {
    const unsigned last = c.place.visits + steps - 1;
    queue_step<T>(c, sums, false);
    wgmma_wait<0>();
    let_other_group_begin(c);
#pragma unroll 1
    while (c.place.visits != last) {
        const ring_place ahead = {c.place.visits++};
        queue_step<T>(c, sums, true);
        wgmma_wait<1>();
        release_stage(c, ahead);
    }
    wgmma_wait<0>();
    release_stage(c, {c.place.visits++});
    pin(sums[0]);
    pin(sums[1]);
}

MOE_DEVICE void queue_scale_block(half_sums &partial, operand in, operand weights) {
    wgmma_fence();
#pragma unroll
    for (int depth = 0; depth < operand_row_bytes; depth += instruction_bytes)
        multiply_e4m3(partial, in + depth, weights + depth, depth > 0);
    wgmma_commit();
}

// After the wait for `partial`. `scales` are those of the thread's two rows.
template <bool First>
MOE_DEVICE void promote(half_sums &sums, half_sums &partial, const float (&scales)[2]) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < wgmma_sums; i++)
        sums[i] =
            First ? multiply(partial[i], scales[i / 2 % 2]) : multiply_add(partial[i], scales[i / 2 % 2], sums[i]);
    pin(sums);
}

// Registers hold partial sums for only one half. The other group has the tensor cores while this one promotes them,
// which leaves little time to spare: all else, the wait for the next stage too, is done while its own batches run.
template <bool First>
MOE_DEVICE void multiply_fp8_step(consumer &c, unsigned end, half_sums (&sums)[2]) {
    const stage_operands stage = operands_of(c);
    const ring_place place = {c.place.visits++};
    half_sums partial;
    queue_scale_block(partial, stage.in, stage.weights);
    const stage_scales &scales = c.memory.scales[slot(place)];
    const float *rows = scales.in + c.warp * slab_rows + slab_row(0);
    const float top = rows[0], bottom = rows[slab_rows / 2];
    const float2 halves = scales.weights;
    const float products[2][2] = {{multiply(top, halves.x), multiply(bottom, halves.x)},
                                  {multiply(top, halves.y), multiply(bottom, halves.y)}};
    wgmma_wait<0>();
    promote<First>(sums[0], partial, products[0]);

    queue_scale_block(partial, stage.in, stage.weights + half_columns * operand_row_bytes);
    if (First) let_other_group_begin(c);
    if (c.place.visits != end) wait_for_this_lap(c.memory.full, c.place);
    wgmma_wait<0>();
    release_stage(c, place);
    promote<First>(sums[1], partial, products[1]);
}

MOE_DEVICE void multiply_fp8_steps(consumer &c, int steps, half_sums (&sums)[2]) {
    const unsigned end = c.place.visits + steps;
    wait_for_this_lap(c.memory.full, c.place);
    multiply_fp8_step<true>(c, end, sums);
#pragma unroll 1
    while (c.place.visits != end) multiply_fp8_step<false>(c, end, sums);
}

} // namespace moe_detail::hopper
