// The backward pass of the grouped projections and of the router. See api/backward.h and docs/training.md.
//
// T is __nv_bfloat16 or __half. Sums are f32, in an order that no schedule changes.
#pragma once

#include "detail/backward/router.cuh"

// One launch, with the activation's derivative in its epilogue. factor_grads adds a memset and a short kernel.
template <typename T>
static moe_status moe_down_backward(const moe_down_backward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_down_backward_check(p));
    return moe_detail::backward::launch_down_backward<T>(*p, launch);
}

// The same kernel, with a plain epilogue. Neither makes a transposed copy of the weights.
template <typename T>
static moe_status moe_up_backward(const moe_up_backward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_up_backward_check(p));
    return moe_detail::backward::launch_up_backward<T>(*p, launch);
}

// One launch for the weights and one for the bias.
template <typename T>
static moe_status moe_weights_backward(const moe_weights_backward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_weights_backward_check(p));
    return moe_detail::backward::launch_weights_backward<T>(*p, launch);
}

// Logit is T's choices or float.
template <typename T, typename Logit>
static moe_status moe_router_backward(const moe_router_backward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_router_backward_check(p, sizeof(Logit)));
    return moe_detail::backward::launch_router_backward<T, Logit>(*p, launch);
}
