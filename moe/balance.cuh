// What keeps a router balanced in training. See api/balance.h and docs/training.md.
//
// Logit and Weight are float, __half or __nv_bfloat16, and Id is int32_t or int64_t. Every result has the same bits on
// every run.
#pragma once

#include "detail/balance/capacity.cuh"
#include "detail/balance/counts.cuh"
#include "detail/balance/losses.cuh"
#include "plan.cuh"

template <typename Id = int32_t>
static moe_status moe_expert_counts(const moe_expert_counts_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_expert_counts_check(p, sizeof(Id)));
    if (p->counts && !p->add && moe_expert_counts_bytes(p))
        MOE_TRY(cudaMemsetAsync(p->counts, 0, moe_expert_counts_bytes(p), launch.stream));
    return p->tokens ? moe_detail::balance::launch_counts<Id>(*p, launch) : moe_status(MOE_OK);
}

// The losses, their gradient, or both, from one launch over the logits. As in gating, a NaN logit is left out, and its
// gradient is 0.
template <typename Logit>
static moe_status moe_router_losses(const moe_router_losses_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_router_losses_check(p, sizeof(Logit)));
    return moe_detail::balance::launch_losses<Logit>(*p, launch);
}

// A template only so that a file which never calls it compiles no kernel.
template <typename Bias = float>
static moe_status moe_update_bias(const moe_update_bias_params *p, moe_launch launch) {
    namespace balance = moe_detail::balance;
    static_assert(moe_detail::is_same<Bias, float>, "select_bias is f32");
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_update_bias_check(p));
    return moe_detail::launch_kernel(balance::update_bias_kernel<Bias>, {1, moe_detail::warp_size}, launch, *p);
}

template <typename Weight = float, typename Id = int32_t>
static moe_status moe_capacity(const moe_capacity_params *p, moe_launch launch) {
    namespace balance = moe_detail::balance;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_capacity_check(p, sizeof(Weight), sizeof(Id)));
    if (p->capacity >= int64_t(p->tokens) * p->top_k) return MOE_OK;

    moe_plan_params plan = moe_capacity_plan(p);
    plan.offsets = static_cast<int32_t *>(p->workspace);
    plan.row_to_slot = plan.offsets + moe_round_up(p->experts + 1, 4);
    plan.workspace = plan.row_to_slot + moe_round_up(moe_plan_slots(&plan), 4);
    plan.workspace_bytes = moe_plan_workspace_bytes(&plan);
    MOE_TRY(moe_plan<Id>(&plan, launch));
    return moe_detail::launch_kernel(balance::capacity_kernel<Weight, Id>, {p->experts, balance::capacity_threads},
                                     launch, *p, plan.offsets, plan.row_to_slot);
}
