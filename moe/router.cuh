// The router: tokens to logits, on tensor cores, for any number of tokens and experts. See docs/router.md.
#pragma once

#include "detail/router/kernel.cuh"

// T, the tokens' type, is __nv_bfloat16 or __half. Logit is one of those or float. Products are exact, for f32 weights
// too, and sums are f32. A call is one launch with no scratch.
template <typename T, typename Logit = float>
static moe_status moe_router(const moe_router_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_router_check(p, sizeof(Logit)));
    if (p->tokens == 0) return MOE_OK;
    moe_detail::chip chip = {};
    MOE_TRY(moe_detail::query_chip(&chip));
    return moe_detail::router::launch_router<T, Logit>(*p, chip, launch);
}
