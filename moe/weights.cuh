// Weights: what a loader does once, between a checkpoint and the layer.
//
// T is __half or __nv_bfloat16. Formats and layouts are run-time values, so one instantiation serves them all. A call
// is a few launches with no scratch. Rows that are not multiples of 16 bytes are read as they lie, and come out padded
// to such a multiple; the padding is not written.
#pragma once

#include "detail/weights/layouts.cuh"
#include "detail/weights/quantise.cuh"
#include "detail/weights/shard.cuh"

// Every weight keeps its value, but that each shift of Q4_K is rounded to f32. It needs no type: give MOE_DEFINE void.
template <typename = void>
static moe_status moe_convert_weights(const moe_convert_weights_params *p, moe_launch launch) {
    using namespace moe_detail::weights;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_convert_weights_check(p));
    const any_matrix to = any_matrix_of(moe_convert_weights_result(p), p->shape);
    if (p->layout >= MOE_LAYOUT_Q8_0)
        return write_weights(gguf_source{static_cast<const uint8_t *>(p->codes)}, to, launch);
    return write_weights(transposed_source{p->codes, p->scales, p->zeros, p->layout}, to, launch);
}

// A scale is the least of its type that fits its weights' range (at least 1e-10) to the codes, and each weight takes
// the nearest code. A NaN or an infinity makes every weight that shares its scale NaN.
template <typename T>
static moe_status moe_quant_weights(const moe_quant_weights_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_quant_weights_check(p));
    return moe_detail::weights::launch_quant<T>(*p, launch);
}

// Each weight is computed in f32, and rounded to T.
template <typename T>
static moe_status moe_dequant_weights(const moe_dequant_weights_params *p, moe_launch launch) {
    using namespace moe_detail::weights;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_dequant_weights_check(p));
    moe_expert_weights out = {};
    out.data = p->out;
    return write_weights(dequantising_source<T>{any_matrix_of(p->weights, p->shape)}, any_matrix_of(out, p->shape),
                         launch);
}

// The ranks' layers sum to the whole one's, with no weight changed. Channels may be reordered, and padded with zero
// weights: with one rank, that makes an intermediate width fit its format. It needs no type: give MOE_DEFINE void.
template <typename = void>
static moe_status moe_shard_weights(const moe_shard_weights_params *p, moe_launch launch) {
    using namespace moe_detail::weights;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_shard_weights_check(p));
    MOE_TRY(launch_shard<shard_source>(*p, MOE_PROJECTION_UP, launch));
    return launch_shard<shard_source>(*p, MOE_PROJECTION_DOWN, launch);
}
