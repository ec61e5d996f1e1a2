// Dispatch: from logits and tokens to ids, weights, the plan, and rows that are ready for a grouped GEMM.
// api/dispatch.h has the params; docs/dispatch.md has the rules.
#pragma once

#include "detail/dispatch/scatter.cuh"
#include "gating.cuh"
#include "permute_rows.cuh"
#include "plan.cuh"
#include "quant.cuh"

namespace moe_detail {

// Every check of moe_dispatch, with nothing launched.
template <moe_dispatch_mode Mode, typename Logit, int MaxExperts, typename T = void, typename Code = void,
          typename Weight = float, typename Id = int32_t>
static moe_status check_dispatch(const moe_dispatch_params *p) {
    static_assert(is_same<T, void> == (Mode == MOE_DISPATCH_ROUTE), "T is the tokens' type, or void if none move");
    static_assert(Mode == MOE_DISPATCH_QUANT || Mode == MOE_DISPATCH_QUANT_PERMUTE ? is_code<Code> && is_float<T>
                                                                                   : is_same<Code, void>,
                  "quantising takes T from f32, f16 and bf16, and Code from E4M3, E5M2 and int8_t; else Code is void");
    moe_dispatch_types types = {sizeof(Logit), sizeof(Id), {1, sizeof(Weight), false}};
    if constexpr (Mode != MOE_DISPATCH_ROUTE) types.rows = permute_types<T, Weight>;
    MOE_TRY(moe_dispatch_check(p, Mode, types));
    return gating::check<Logit, MaxExperts, Weight, Id>(&p->gating);
}

namespace dispatch {

template <moe_dispatch_mode Mode, typename Logit, int MaxExperts, typename T, typename Code, typename Weight,
          typename Id>
static moe_status launch_stages(const moe_dispatch_params *p, moe_launch launch) {
    const moe_plan_params plan = moe_dispatch_plan(p);
    const moe_permute_params permute = moe_dispatch_permute(p);
    const moe_quant_params quant = moe_dispatch_quant(p, Mode);
    MOE_TRY((moe_gating<Logit, MaxExperts, Weight, Id>(&p->gating, launch)));
    MOE_TRY(moe_plan<Id>(&plan, launch));
    if (plan.tokens == 0) return MOE_OK;
    if constexpr (Mode == MOE_DISPATCH_QUANT)
        return moe_quant<T, Code>(&quant, launch);
    else if constexpr (Mode == MOE_DISPATCH_PERMUTE)
        return moe_permute<T, Weight>(&permute, launch);
    else if constexpr (Mode == MOE_DISPATCH_QUANT_PERMUTE)
        return launch_quant_scatter<T, Code>(quant, permute.map, nullptr, launch);
    else
        return MOE_OK;
}

} // namespace dispatch
} // namespace moe_detail

// Writes, bit for bit, what moe_gating, moe_plan, moe_quant<T, Code> and moe_permute would, as far as Mode calls for
// them, and reads each token once. Only that mode's kernels are compiled. Nothing is launched unless every stage
// accepts its params.
template <moe_dispatch_mode Mode, typename Logit, int MaxExperts, typename T = void, typename Code = void,
          typename Weight = float, typename Id = int32_t>
static moe_status moe_dispatch(const moe_dispatch_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY((moe_detail::check_dispatch<Mode, Logit, MaxExperts, T, Code, Weight, Id>(p)));
    return moe_detail::dispatch::launch_stages<Mode, Logit, MaxExperts, T, Code, Weight, Id>(p, launch);
}
