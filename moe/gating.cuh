// Gating: router logits to expert ids and weights. api/gating.h has the params; docs/gating.md has the rules.
//
// Logit, Weight and T are float, __half or __nv_bfloat16, and Id is int32_t or int64_t. Each call is one launch and
// needs no workspace. A token's result depends on neither the batch around it nor the compiler's flags.
#pragma once

#include "detail/gating/kernels.cuh"

// Any bits in the logits and the bias give top_k distinct experts and finite weights. MaxExperts caps `experts`, and
// up to 1024 it sizes the kernels' registers: a smaller one compiles sooner, and changes no result.
template <typename Logit, int MaxExperts, typename Weight = float, typename Id = int32_t>
static moe_status moe_gating(const moe_gating_params *p, moe_launch launch) {
    namespace gating = moe_detail::gating;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY((gating::check<Logit, MaxExperts, Weight, Id>(p)));
    return gating::launch_forward<Logit, MaxExperts, Weight, Id>(gating::make_job<Logit>(*p), launch);
}

// Writes every logit's gradient. NaN logits get 0.
template <typename Logit, typename Weight = float, typename Id = int32_t>
static moe_status moe_gating_backward(const moe_gating_backward_params *p, moe_launch launch) {
    namespace gating = moe_detail::gating;
    static_assert(moe_detail::is_same<Id, int32_t> || moe_detail::is_same<Id, int64_t>,
                  "Id must be int32_t or int64_t");
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_gating_backward_check(p, sizeof(Logit), sizeof(Weight), sizeof(Id)));
    moe_gating_backward_params filled = *p;
    filled.ids_stride = moe_stride(p->ids_stride, p->top_k);
    filled.weight_gradients_stride = moe_stride(p->weight_gradients_stride, p->dense_gradients ? p->experts : p->top_k);
    filled.logit_gradients_stride = moe_stride(p->logit_gradients_stride, p->experts);
    gating::job job = gating::make_job<Logit>(moe_gating_forward_of(p));
    gating::move_to_scratch(job);
    job.whole_vectors &= moe_detail::holds_whole_vectors<Logit, gating::vector_size>(p->logit_gradients,
                                                                                     filled.logit_gradients_stride, 0);
    const int lanes = gating::backward_lanes(job.p);
    return moe_detail::launch_kernel(gating::gating_backward_kernel<Logit, Weight, Id>,
                                     gating::grid_with_scratch(job, lanes), launch, job, filled, lanes);
}

// NaN elements become 0 and are left out of the sum. Infinite ones count as the largest finite ones.
template <typename T>
static moe_status moe_softmax(const moe_softmax_params *p, moe_launch launch) {
    namespace gating = moe_detail::gating;
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_softmax_check(p, sizeof(T)));
    if (p->width == 0) return MOE_OK;
    moe_softmax_params filled = *p;
    filled.in_stride = moe_stride(p->in_stride, p->width);
    filled.out_stride = moe_stride(p->out_stride, p->width);
    constexpr int per_lane = 4 * gating::vector_size;
    const int lanes = 1 << moe_detail::ceil_log2(moe_min(moe_ceil_div(p->width, per_lane), moe_detail::warp_size));
    constexpr auto holds_whole_vectors = moe_detail::holds_whole_vectors<T, gating::vector_size>;
    const bool whole_vectors = holds_whole_vectors(p->in, filled.in_stride, p->width) &&
                               holds_whole_vectors(p->out, filled.out_stride, p->width);
    return moe_detail::launch_kernel(gating::softmax_kernel<T>, gating::grid_of_teams(p->rows, lanes), launch, filled,
                                     lanes, whole_vectors);
}
