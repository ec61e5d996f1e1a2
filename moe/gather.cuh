// Gather: expert rows back to token rows, and its backward pass. See api/gather.h and docs/gather.md.
//
// In, Out and Addend are float, __half, __nv_bfloat16, __nv_fp8_e4m3 or __nv_fp8_e5m2. Weight is one of the first
// three. Each call is one launch, with no workspace. Rows may have any width, pitch and alignment. The rows of skipped
// slots and padding rows are never read, and a token's bits do not depend on the batch around it.
#pragma once

#include "detail/gather/backward.cuh"
#include "detail/gather/forward.cuh"

// Sums in f32, in slot order, and rounds once. A token with no live slot gets zeros, plus addend and residual.
template <typename In, typename Out = In, typename Weight = float, typename Addend = Out>
static moe_status moe_gather(const moe_gather_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_gather_check(p, {sizeof(In), sizeof(Out), sizeof(Weight), sizeof(Addend)}));
    if (p->map.tokens == 0) return MOE_OK;
    return moe_detail::launch_gather<In, Out, Weight, Addend>(*p, launch);
}

// Both gradients in one pass over the rows. The types are those of the forward call.
template <typename In, typename Out = In, typename Weight = float>
static moe_status moe_gather_backward(const moe_gather_backward_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_gather_backward_check(p, {sizeof(In), sizeof(Out), sizeof(Weight), sizeof(Out)}));
    if (p->map.tokens == 0) return MOE_OK;
    return moe_detail::launch_gather_backward<In, Out, Weight>(*p, launch);
}
