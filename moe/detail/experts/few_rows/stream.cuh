// A warp streams 16 rows of weights past a few rows of input. The weights are the wide operand of the MMA, and go
// straight from global memory to its registers: a dot product may take its terms in any order, so each lane's 16-byte
// loads serve as they are, provided that it loads the same bytes of the input.
#pragma once

#include "../../access.cuh"
#include "../../ptx/cache.cuh"
#include "../../ptx/mma.cuh"
#include "../../quant/quantiser.cuh"
#include "../projection.cuh"

// Steps that a warp loads at once. Two, by 16 warps, keep 64 KB in flight on a multiprocessor.
// Sweep: 1 2 3
#ifndef MOE_TUNE_EXPERTS_FEW_ROWS_STEPS
#define MOE_TUNE_EXPERTS_FEW_ROWS_STEPS 2
#endif

namespace moe_detail::few_rows {

constexpr int step_bytes = 128; // of each row of weights: in FP8, one scale block
constexpr int batch_steps = MOE_TUNE_EXPERTS_FEW_ROWS_STEPS;
constexpr int weight_rows = 16, tile_rows = 8; // the two sides of an MMA

MOE_DEVICE int log2_of(int power_of_two) { return 31 - __clz(power_of_two); }

struct warp_job {
    int expert;
    row_span rows;             // none: no job is left
    int first_column, columns; // up to 8 with a gate, 16 without; there may be none
};

// A lane has the sums of input rows 2 * (lane % 4) and the next, for weight row lane / 4 and then for the one 8 below.
// With a gate, those are a column's gate and its up.
using tile_sums = float[4];

MOE_DEVICE int lane_row(int i) { return lane_index() % 4 * 2 + i; }

template <typename Weight>
static int batch_count(const projection &p) {
    return int(moe_ceil_div(p.in_width * sizeof(Weight), batch_steps * step_bytes));
}

template <typename Weight>
MOE_DEVICE bool has_step(const projection &p, int step) {
    return step * int(step_bytes / sizeof(Weight)) < p.in_width;
}

// A lane has two runs of 16 bytes in each step, and four lanes load 64 adjacent bytes. Both count elements.
template <typename Weight>
MOE_DEVICE int first_run(int step) {
    return step * int(step_bytes / sizeof(Weight)) + lane_index() % 4 * int(16 / sizeof(Weight));
}
template <typename Weight>
constexpr int run_spacing = 64 / sizeof(Weight);

// The job's column that a lane's weight row belongs to.
MOE_DEVICE int lane_column(const projection &p, int below) { return lane_index() / 4 + (is_gated(p) ? 0 : 8 * below); }

// Null where the lane has no such row.
struct lane_weights {
    const char *rows[2];
    unsigned first_scale[2]; // an index takes half the registers of a pointer
};

template <typename Weight>
MOE_DEVICE lane_weights locate_weights(const projection &p, const warp_job &job) {
    lane_weights weights = {};
#pragma unroll
    for (int below = 0; below < 2; below++) {
        const int column = lane_column(p, below), half = is_gated(p) ? below : 0;
        if (column >= job.columns) continue;
        weights.rows[below] = weight_address(p, job.expert, job.first_column + column, half);
        if constexpr (is_code<Weight>)
            weights.first_scale[below] =
                unsigned(weight_scale_address(p, job.expert, job.first_column + column, half) - p.weight_scales);
    }
    return weights;
}

struct weight_step {
    uint4 runs[2][2]; // [below][run]
    float scales[2];
};

template <typename Weight>
MOE_DEVICE weight_step load_weights(const projection &p, const lane_weights &weights, int step) {
    weight_step loaded = {};
    if (!has_step<Weight>(p, step)) return loaded;
#pragma unroll
    for (int below = 0; below < 2; below++) {
        const Weight *first = reinterpret_cast<const Weight *>(weights.rows[below]) + first_run<Weight>(step);
        const int left = weights.rows[below] ? p.in_width - first_run<Weight>(step) : 0;
#pragma unroll
        for (int run = 0; run < 2; run++)
            if (run * run_spacing<Weight> < left)
                loaded.runs[below][run] = load_once(first + run * run_spacing<Weight>);
        if constexpr (is_code<Weight>)
            if (weights.rows[below]) loaded.scales[below] = p.weight_scales[weights.first_scale[below] + step];
    }
    return loaded;
}

// In is Weight, or a 16-bit type that is quantised on its way to the MMA.
template <typename In, typename Weight>
struct input_step {
    packed<In, 16 / sizeof(Weight)> runs[2];
    float scale;
};

template <typename In, typename Weight>
MOE_DEVICE input_step<In, Weight> load_input(const projection &p, int source, int step) {
    input_step<In, Weight> loaded = {};
    const In *first = reinterpret_cast<const In *>(in_address(p, source)) + first_run<Weight>(step);
    const int left = is_source(p, source) ? p.in_width - first_run<Weight>(step) : 0;
#pragma unroll
    for (int run = 0; run < 2; run++) {
        const int offset = run * run_spacing<Weight>;
        loaded.runs[run] = load_run<true, 16 / sizeof(Weight)>(first + offset, left - offset);
    }
    if constexpr (is_code<In>)
        if (is_source(p, source) && has_step<Weight>(p, step)) loaded.scale = in_scale_address(p, source)[step];
    return loaded;
}

template <typename In, typename Weight>
MOE_DEVICE input_step<Weight, Weight> as_operand(const input_step<In, Weight> &input) {
    if constexpr (is_same<In, Weight>) {
        return input;
    } else {
        const float amax = max_or_nan(largest_magnitude(input.runs[0]), largest_magnitude(input.runs[1]));
        const group_scale group = scale_for<Weight>(largest_across<4>(amax));
        return {
            {multiplied<Weight>(input.runs[0], group.multiplier), multiplied<Weight>(input.runs[1], group.multiplier)},
            group.scale};
    }
}

// E4M3 is widened to f16, which is exact. Hopper's mma.sync would do the same, in more registers.
template <typename Weight>
MOE_DEVICE void multiply_run(uint4 top, uint4 bottom, const uint32_t (&input)[4], float *sums) {
    const uint32_t tops[] = {top.x, top.y, top.z, top.w}, bottoms[] = {bottom.x, bottom.y, bottom.z, bottom.w};
    if constexpr (is_code<Weight>) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint2 upper = convert_e4m3_to_halves(tops[i]), lower = convert_e4m3_to_halves(bottoms[i]);
            const uint2 row = convert_e4m3_to_halves(input[i]);
            mma_sync<__half>(sums, {upper.x, lower.x, upper.y, lower.y}, row.x, row.y);
        }
    } else {
#pragma unroll
        for (int i = 0; i < 4; i += 2)
            mma_sync<Weight>(sums, {tops[i], bottoms[i], tops[i + 1], bottoms[i + 1]}, input[i], input[i + 1]);
    }
}

template <typename Weight>
MOE_DEVICE void multiply_step(const weight_step &weights, const input_step<Weight, Weight> &input, tile_sums &sums) {
    tile_sums unscaled = {};
#pragma unroll
    for (int run = 0; run < 2; run++)
        multiply_run<Weight>(weights.runs[0][run], weights.runs[1][run], input.runs[run].words,
                             is_code<Weight> ? unscaled : sums);
    if constexpr (is_code<Weight>) {
#pragma unroll
        for (int row = 0; row < 2; row++) {
            const float scale = __shfl_sync(all_lanes, input.scale, 4 * lane_row(row));
#pragma unroll
            for (int below = 0; below < 2; below++) {
                float &sum = sums[2 * below + row];
                sum = multiply_add(unscaled[2 * below + row], multiply(scale, weights.scales[below]), sum);
            }
        }
    }
}

// The row of `in` behind each of a job's rows, one in each lane.
MOE_DEVICE int job_sources(const projection &p, const warp_job &job) {
    return lane_index() < job.rows.count ? source_row(p, job.rows.first + lane_index()) : -1;
}

MOE_DEVICE int lane_source(int sources, int tile) {
    return __shfl_sync(all_lanes, sources, tile * tile_rows + lane_index() / 4);
}

// What one trip to memory brings. ptxas makes any later load wait for it, so the first tile's inputs come along, except
// where there are no registers for them.
template <typename In, typename Weight, int Tiles>
struct loaded_batch {
    static constexpr bool has_inputs = is_same<In, Weight> || Tiles == 1;
    weight_step weights[batch_steps];
    input_step<In, Weight> inputs[batch_steps];
};

template <typename In, typename Weight, int Tiles>
MOE_DEVICE void load_batch(const projection &p, const lane_weights &weights, int sources, int first_step,
                           loaded_batch<In, Weight, Tiles> &batch) {
    const int source = batch.has_inputs ? lane_source(sources, 0) : -1;
#pragma unroll
    for (int i = 0; i < batch_steps; i++) {
        batch.weights[i] = load_weights<Weight>(p, weights, first_step + i);
        batch.inputs[i] = load_input<In, Weight>(p, source, first_step + i);
    }
}

template <typename In, typename Weight, int Tiles>
MOE_DEVICE void multiply_batch(const projection &p, const loaded_batch<In, Weight, Tiles> &batch, int rows, int sources,
                               int first_step, tile_sums (&sums)[Tiles]) {
#pragma unroll
    for (int i = 0; i < batch_steps; i++) {
        if (!has_step<Weight>(p, first_step + i)) break;
#pragma unroll
        for (int tile = 0; tile < Tiles; tile++) {
            if (tile > 0 && tile * tile_rows >= rows) break;
            const auto input = tile == 0 && batch.has_inputs
                                   ? batch.inputs[i]
                                   : load_input<In, Weight>(p, lane_source(sources, tile), first_step + i);
            multiply_step(batch.weights[i], as_operand(input), sums[tile]);
        }
    }
}

// Runs the jobs that `next_job()` gives, of up to Tiles * 8 rows, and calls `finish(job, sums)` after each, by when the
// next job's loads are in flight. Several warps may divide a job's depth: each takes every `parts`-th batch of steps.
template <typename In, typename Weight, int Tiles, typename NextJob, typename Finish>
MOE_DEVICE void run_jobs(const projection &p, int part, int parts, NextJob next_job, Finish finish) {
    warp_job loading = next_job();
    int sources = job_sources(p, loading), step = part * batch_steps;
    lane_weights weights = locate_weights<Weight>(p, loading);
    loaded_batch<In, Weight, Tiles> batch;
    load_batch(p, weights, sources, step, batch);

    while (loading.rows.count) {
        const warp_job job = loading;
        tile_sums sums[Tiles] = {};
        for (bool last = false; !last; load_batch(p, weights, sources, step, batch)) {
            multiply_batch(p, batch, job.rows.count, sources, step, sums);
            step += parts * batch_steps;
            last = !has_step<Weight>(p, step);
            if (!last) continue;
            loading = next_job();
            sources = job_sources(p, loading);
            weights = locate_weights<Weight>(p, loading);
            step = part * batch_steps;
        }
        finish(job, sums);
    }
}

} // namespace moe_detail::few_rows
