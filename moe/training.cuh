// A layer that trains. See api/training.h and docs/training.md.
//
// T is __nv_bfloat16 or __half, and Logit is one of those or float. Both passes can be captured in a graph, and give
// the same bits on every run.
#pragma once

#include "detail/training/backward.cuh"
#include "detail/training/forward.cuh"

// What moe_layer computes, at any batch size on its general path.
template <typename T, typename Logit, int MaxExperts>
static moe_status moe_layer_forward(const moe_layer_forward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_layer_forward_check(p, false));
    if (p->layer.gating.tokens == 0) return MOE_OK;
    return moe_detail::training::run_gated<T, Logit, MaxExperts>(*p, launch);
}

template <typename T, typename Logit>
static moe_status moe_layer_backward(const moe_layer_backward_params *p, moe_launch launch) {
    namespace training = moe_detail::training;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_layer_backward_check(p, false, sizeof(Logit)));
    const training::backward_call call = training::make_backward_call(*p);
    const moe_gating_backward_params gating = training::gating_backward(call);
    if (p->logit_grads) MOE_TRY(moe_gating_backward_check(&gating, sizeof(Logit), sizeof(float), sizeof(int32_t)));
    MOE_TRY(training::run_backward<T>(call, 1, launch));
    return p->logit_grads ? moe_gating_backward<Logit>(&gating, launch) : moe_status(MOE_OK);
}

// The same pair from ids (int32_t or int64_t) and f32 weights. The backward pass reads neither.
template <typename T, typename Id = int32_t>
static moe_status moe_routed_layer_forward(const moe_routed_layer_forward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_layer_forward_check(p, true));
    if (p->layer.gating.tokens == 0) return MOE_OK;
    if (!moe_is_aligned(p->layer.gating.ids, sizeof(Id))) return MOE_GATING_BAD_IDS;
    return moe_detail::training::run_routed<T, Id>(*p, launch);
}

template <typename T>
static moe_status moe_routed_layer_backward(const moe_routed_layer_backward_params *p, moe_launch launch) {
    namespace training = moe_detail::training;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_layer_backward_check(p, true, sizeof(float)));
    const float scale = p->forward.layer.gating.scale;
    return training::run_backward<T>(training::make_backward_call(*p), scale != 0 ? scale : 1, launch);
}
