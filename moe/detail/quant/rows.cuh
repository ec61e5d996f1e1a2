// The kernels that quantise rows: a plain one, a general one, and one for a scale a row. All give the same bits.
#pragma once

#include "block_maximum.cuh"
#include "fused_activation.cuh"
#include "job.cuh"
#include "quantiser.cuh"

namespace moe_detail::quant {

// Plain promises whole vectors and no activation. Elements past the end of a row are zeros.
template <typename In, bool Plain, int N = vector_length<In>>
MOE_DEVICE packed<In, N> load_input(const row_job &job, const place &at) {
    const bool activates = !Plain && job.activate;
    const int spread = activates && job.activation.gate == MOE_GATE_INTERLEAVED ? 2 : 1;
    const int remaining = at.remaining(job) * spread;
    const In *source = at.in_row<In>(job) + unsigned(at.column * spread);
    const packed<In, N> first = load_vector<Plain, N>(source, remaining);
    if (!activates) return first;

    const int second_remaining = job.activation.gate == MOE_GATE_NONE ? 0 : remaining - (spread - 1) * N;
    return activate_vector(job.activation, first,
                           load_vector<false, N>(source + (spread == 2 ? N : job.width), second_remaining));
}

template <typename In, typename Code, bool Plain>
MOE_DEVICE void quantise_chunk(const row_job &job, const place &at) {
    const moe_scale_map &scales = job.scales;
    constexpr int N = vector_length<In>;
    const int group = 1 << job.group_shift, remaining = at.remaining(job);
    const auto [codes, scale] = quantise_group<Code>(load_input<In, Plain>(job, at), group, scales.power_of_two);
    if (remaining <= 0) return;
    store_vector<Plain>(at.out_vector<Code>(job), codes, remaining);
    if ((at.column & (group - 1)) == 0) store_scale(scales, at.expert, at.row, at.column >> job.group_shift, scale);
    if (scales.layout == MOE_SCALES_TILED && at.row == at.live_rows - 1)
        clear_tile_padding(scales, at.expert, at.live_rows, at.column / N, (job.width + N - 1) / N);
}

// One matrix of whole vectors, with no activation.
template <typename In, typename Code, int GroupShift, moe_scale_layout Layout>
static __global__ void __launch_bounds__(block_threads, 6) quant_plain_kernel(row_job job) {
    constexpr unsigned N = vector_length<In>, lanes = chunk_width / N;
    // These hold already. Saying so makes them constants.
    job.group_shift = GroupShift, job.scales.layout = Layout;
    if (Layout == MOE_SCALES_ROW_MAJOR) job.paired = 0, job.scales.column_step = 1;
    if (Layout == MOE_SCALES_COLUMN_MAJOR || Layout == MOE_SCALES_PACKED) job.scales.row_step = 1;
    if (moe_scales_are_bytes(Layout)) job.scales.power_of_two = true;

    const place at = place_of_chunk<N>(job, 0, job.rows, blockIdx.x * (blockDim.x / lanes) + threadIdx.x / lanes);
    wait_for_predecessor();
    quantise_chunk<In, Code, true>(job, at);
}

template <typename In, typename Code>
static __global__ void __launch_bounds__(masked_threads, masked_blocks_resident)
    quant_general_kernel(const __grid_constant__ row_job job) {
    wait_for_predecessor();
    for_each_live_vector<vector_length<In>>(job, [&](const place &at) { quantise_chunk<In, Code, false>(job, at); });
}

constexpr int most_row_threads = 1024;

// A block covers a row in `passes`. They go backwards for the amax and forwards for the codes, so the first is read
// once, and the others, which only very wide rows have, come back from L2.
template <typename In, typename Code>
static __global__ void __launch_bounds__(most_row_threads)
    quant_whole_rows_kernel(const __grid_constant__ row_job job, int passes) {
    wait_for_predecessor();
    const auto quantise_row = [&](int expert, int live_rows, unsigned row) {
        float amax = 0, multiplier = 0;
#pragma unroll 1
        for (int step = 1 - passes; step < passes; step++) {
            const place at = {expert, live_rows, int(row),
                              int(abs(step) * blockDim.x + threadIdx.x) * vector_length<In>};
            const auto values = load_input<In, false>(job, at);
            amax = max_or_nan(amax, largest_magnitude(values));
            if (step == 0) {
                const group_scale scale = scale_for<Code>(largest_in_block(amax), job.scales.power_of_two);
                if (threadIdx.x == 0) store_scale(job.scales, expert, at.row, 0, scale.scale);
                multiplier = scale.multiplier;
            }
            if (step >= 0)
                store_vector<false>(at.out_vector<Code>(job), multiplied<Code>(values, multiplier), at.remaining(job));
        }
        if (row == 0) clear_tile_padding(job.scales, expert, live_rows, int(threadIdx.x), int(blockDim.x));
        if (is_masked(job)) __syncthreads(); // before the next row's maxima
    };
    for_each_live_item(job, blockIdx.x, gridDim.x, [](int rows) { return unsigned(rows); }, quantise_row);
}

// The plain kernel serves the groups that models use: 128, or MXFP8's 32 with tiled scales.
template <typename In, typename Code>
static auto kernel_for_groups(const row_job &job) -> void (*)(row_job) {
    constexpr int N = vector_length<In>;
    const moe_scale_layout layout = job.scales.layout;
    if (job.group_shift == (layout == MOE_SCALES_TILED ? 5 : 7) && !job.activate && !is_masked(job) &&
        holds_whole_vectors<In, N>(job.in, job.in_stride, job.width) &&
        holds_whole_vectors<Code, N>(job.out, job.out_stride, job.width)) {
        if (layout == MOE_SCALES_ROW_MAJOR) return quant_plain_kernel<In, Code, 7, MOE_SCALES_ROW_MAJOR>;
        if (layout == MOE_SCALES_COLUMN_MAJOR) return quant_plain_kernel<In, Code, 7, MOE_SCALES_COLUMN_MAJOR>;
        if (layout == MOE_SCALES_PACKED) return quant_plain_kernel<In, Code, 7, MOE_SCALES_PACKED>;
        return quant_plain_kernel<In, Code, 5, MOE_SCALES_TILED>;
    }
    return quant_general_kernel<In, Code>;
}

template <typename In, typename Code>
static moe_status launch_quant(const moe_quant_params &p, moe_launch launch) {
    constexpr int N = vector_length<In>;
    const row_job job = make_row_job(p);
    grid_shape grid = {};
    if (p.scales.group == MOE_WHOLE_ROW) {
        const int passes = int(moe_ceil_div(p.width, N * most_row_threads));
        grid = {int64_t(job.experts) * p.rows, int(moe_round_up(moe_ceil_div(p.width, N * passes), warp_size))};
        MOE_TRY(cap_masked_grid(job, &grid));
        return launch_kernel(quant_whole_rows_kernel<In, Code>, grid, launch, job, passes);
    }
    MOE_TRY(size_grid<N>(job, &grid));
    return launch_kernel(kernel_for_groups<In, Code>(job), grid, launch, job);
}

template <typename Code, typename Out>
static __global__ void __launch_bounds__(masked_threads, masked_blocks_resident)
    dequant_kernel(const __grid_constant__ row_job job) {
    constexpr int N = vector_length<Out>;
    wait_for_predecessor();
    for_each_live_vector<N>(job, [&](const place &at) {
        const int remaining = at.remaining(job);
        if (remaining <= 0) return;
        const float scale = load_scale(job.scales, at.expert, at.row, at.column >> job.group_shift);
        const packed<Code, N> codes = load_vector<false, N>(at.in_row<Code>(job) + at.column, remaining);
        store_vector<false>(at.out_vector<Out>(job), multiplied<Out>(codes, scale), remaining);
    });
}

template <typename Code, typename Out>
static moe_status launch_dequant(const moe_quant_params &p, moe_launch launch) {
    const row_job job = make_row_job(p);
    grid_shape grid = {};
    MOE_TRY(size_grid<vector_length<Out>>(job, &grid));
    return launch_kernel(dequant_kernel<Code, Out>, grid, launch, job);
}

template <typename From, typename To>
static moe_status check_alignment(const void *in, const void *out) {
    static_assert(is_code<From> != is_code<To>, "one type is E4M3, E5M2 or int8_t, and the other f32, f16 or bf16");
    if (!moe_is_aligned(in, sizeof(From))) return MOE_QUANT_BAD_IN;
    return moe_is_aligned(out, sizeof(To)) ? moe_status(MOE_OK) : MOE_QUANT_BAD_OUT;
}

} // namespace moe_detail::quant
