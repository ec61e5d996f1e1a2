// The gradient of either projection's input: the forward kernels, with the weights' two axes in each other's places.
//
// A transposed weight_matrix has a row for each place along K, and its `columns` lie along that row. It has no gate, as
// up's K runs through gates and ups in the weights' own order, which is that of the pre-activations too.
#pragma once

#include "../experts/paths.cuh"
#include "factor_grads.cuh"

namespace moe_detail::backward {

struct transposed_projection : projection {
    backward::derivative derivative;
};

// One kernel serves both projections, as they differ only in a branch for each tile.
template <typename T>
struct transposed_types : operand_types<T, T, T> {
    using Params = transposed_projection;
    static constexpr bool transposed = true;

    // The sums' registers are free by now. Each group of threads takes one half of the tile, which both have stored.
    MOE_DEVICE void after_stores(const projection &p, const expert_tile &tile) {
        static_assert(half_columns == MOE_FACTOR_GRAD_COLUMNS, "a half of a tile makes one part");
        static_assert(moe_detail::sm90::weights_as_a<operand_types<T, T, T>>::most_rows * row_threads <=
                          most_trips * group_threads,
                      "the tallest tile fits");
        const derivative &d = static_cast<const Params &>(p).derivative;
        if (!d.pre_activation) return;
        bar_sync(epilogue_barriers, epilogue_threads);
        differentiate_rows<T, group_threads>(d, {tile.first_row, tile.rows},
                                             first_column(p, tile, int(threadIdx.x / group_threads)),
                                             int(threadIdx.x) % group_threads);
    }
};

// out [rows, columns] = in [rows, k] . weights [k, columns].
struct transposed_gemm {
    moe_expert_rows plan;
    moe_expert_weights weights;
    int32_t k, columns;
    moe_row_source in;
    void *out;
    int64_t out_stride;
    uint32_t *tile_counter;
};

template <typename T>
static moe_status launch_transposed(const transposed_gemm &gemm, const derivative &derivative, moe_launch launch) {
    static_assert(is_same<T, __nv_bfloat16> || is_same<T, __half>, "T is __nv_bfloat16 or __half");
    if (gemm.plan.rows == 0) return MOE_OK;
    const moe_row_source in = resolved(gemm.in, gemm.plan.rows, gemm.k);
    transposed_projection p = {};
    p.experts = gemm.plan.experts;
    p.rows = p.expected_rows = gemm.plan.rows;
    p.offsets = gemm.plan.offsets, p.counts = gemm.plan.counts;
    p.tile_counter = gemm.tile_counter;
    p.weights = weight_matrix_of(gemm.weights, gemm.k, gemm.columns, MOE_GATE_NONE);
    p.weights.columns = gemm.columns;
    p.weights.bias = nullptr;
    p.in = static_cast<const char *>(in.data);
    p.in_row_bytes = in.stride * int64_t(sizeof(T));
    p.in_width = gemm.k, p.in_rows = in.tokens;
    p.row_to_token = in.row_to_token;
    p.out = static_cast<char *>(gemm.out);
    p.out_row_bytes = moe_stride(gemm.out_stride, gemm.columns) * int64_t(sizeof(T));
    p.activation.gate = MOE_GATE_NONE;
    p.derivative = derivative;

    chip chip = {};
    MOE_TRY(query_chip(&chip));
    return launch_tiles<transposed_types<T>>(p, chip, launch);
}

// Both of these take params that have passed their check.
template <typename T>
static moe_status launch_up_backward(const moe_up_backward_params &p, moe_launch launch) {
    const moe_row_source in = {p.pre_activation_grad, p.pre_activation_grad_stride, nullptr, 0};
    const int32_t k = int32_t(moe_activation_inputs(p.activation, p.intermediate));
    return launch_transposed<T>({p.plan, p.weights, k, p.hidden, in, p.in_grad, p.in_grad_stride, p.tile_counter}, {},
                                launch);
}

template <typename T>
static moe_status launch_down_backward(const moe_down_backward_params &p, moe_launch launch) {
    const size_t factor_bytes = p.factor_grads ? moe_factor_count(&p.factors, p.plan.rows) * sizeof(float) : 0;
    if (factor_bytes) MOE_TRY(cudaMemsetAsync(p.factor_grads, 0, factor_bytes, launch.stream));
    MOE_TRY(launch_transposed<T>(
        {p.plan, p.weights, p.hidden, p.intermediate, p.out_grad, p.activations, p.activations_stride, p.tile_counter},
        make_derivative(p), launch));
    return factor_bytes ? launch_factor_grads<T>(p, launch) : moe_status(MOE_OK);
}

} // namespace moe_detail::backward
