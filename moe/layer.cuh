// The whole forward pass of an MoE block, in one call that a graph can capture. See api/layer.h and docs/layer.md.
//
// T, the type of tokens and biases, is __nv_bfloat16 or __half. Weight is T, __nv_fp8_e4m3, moe_mxfp4, moe_nvfp4,
// moe_int4 or moe_int8. SharedWeight, of params.shared, is Weight or T: only a different one adds kernels to compile.
#pragma once

#include "detail/decode/launch.cuh"
#include "detail/layer/routing.cuh"
#include "dispatch.cuh"
#include "experts.cuh"

namespace moe_detail::layer {

template <typename T, typename Weight, typename SharedWeight>
static moe_status check_formats(const moe_layer_params &p) {
    static_assert(is_same<SharedWeight, Weight> || is_same<SharedWeight, T>, "SharedWeight is Weight or T");
    MOE_TRY((check_format<T, Weight>(p.up, MOE_LAYER_BAD_UP_DATA)));
    MOE_TRY((check_format<T, Weight>(p.down, MOE_LAYER_BAD_DOWN_DATA)));
    if (!p.shared.intermediate) return MOE_OK;
    MOE_TRY((check_format<T, SharedWeight>(p.shared.up, MOE_LAYER_BAD_SHARED_UP_DATA)));
    return check_format<T, SharedWeight>(p.shared.down, MOE_LAYER_BAD_SHARED_DOWN_DATA);
}

} // namespace moe_detail::layer

// Logit is float or either 16-bit type. One instantiation serves any number of experts up to MaxExperts.
template <typename T, typename Logit, int MaxExperts, typename Weight = T, typename SharedWeight = Weight>
static moe_status moe_layer(const moe_layer_params *p, moe_launch launch) {
    namespace layer = moe_detail::layer;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_layer_check(p));
    if (p->gating.tokens == 0) return MOE_OK;
    MOE_TRY((layer::check_formats<T, Weight, SharedWeight>(*p)));
    const moe_layer_layout at = moe_layer_lay_out(p, false);
    const moe_gating_params gating = layer::gating_params(*p, at);
    MOE_TRY((moe_detail::gating::check<Logit, MaxExperts, float, int32_t>(&gating)));

    moe_detail::chip chip = {};
    MOE_TRY(moe_detail::query_chip(&chip));
    const moe_status status =
        moe_detail::decode::run_gated<T, Logit, MaxExperts, Weight, SharedWeight>(*p, chip, launch);
    if (status != moe_detail::decode::declined) return status;
    return layer::run_gated<T, Logit, MaxExperts, Weight, SharedWeight>({*p, at, chip}, launch);
}

// The same from ids (int32_t or int64_t) and f32 weights.
template <typename T, typename Weight = T, typename Id = int32_t, typename SharedWeight = Weight>
static moe_status moe_routed_layer(const moe_routed_layer_params *p, moe_launch launch) {
    namespace layer = moe_detail::layer;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_routed_layer_check(p));
    if (p->gating.tokens == 0) return MOE_OK;
    MOE_TRY((layer::check_formats<T, Weight, SharedWeight>(*p)));
    if (!moe_is_aligned(p->gating.ids, sizeof(Id))) return MOE_GATING_BAD_IDS;

    moe_detail::chip chip = {};
    MOE_TRY(moe_detail::query_chip(&chip));
    const moe_status status = moe_detail::decode::run_routed<T, Weight, Id, SharedWeight>(*p, chip, launch);
    if (status != moe_detail::decode::declined) return status;
    return layer::run_routed<T, Weight, Id, SharedWeight>({*p, moe_layer_lay_out(p, true), chip}, launch);
}
