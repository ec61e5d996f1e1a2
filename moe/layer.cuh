// The whole forward pass of an MoE layer, in one call that a graph can capture. See api/layer.h and docs/layer.md.
//
//     up to 64 tokens   4 launches    dispatch, up, down, gather
//     more              5, FP8 6      the same, with dispatch in several
#pragma once

#include "detail/layer/stages.cuh"
#include "dispatch.cuh"
#include "experts.cuh"
#include "gather.cuh"
#include "plan.cuh"
#include "quant.cuh"

namespace moe_detail {

// `route(dispatch)` makes its own checks before its first launch, and nothing is refused after that.
template <typename T, typename Weight, typename Route>
static moe_status run_layer(const moe_layer_params &p, moe_launch launch, Route route) {
    MOE_TRY(moe_layer_shape_check(&p));
    if (p.gating.tokens == 0) return moe_layer_check(&p);
    if (is_code<Weight> != (p.up.scales != nullptr)) return MOE_LAYER_BAD_UP_SCALES;
    if (is_code<Weight> != (p.down.scales != nullptr)) return MOE_LAYER_BAD_DOWN_SCALES;
    MOE_TRY(moe_layer_check(&p));
    MOE_TRY((check_weight_type<T, Weight>(p.up.scales)));
    if (p.router.data || p.shared.intermediate || p.residual || p.weight_only) return cudaErrorNotSupported;
    const layer_stages stages = wire_layer(p);
    MOE_TRY(moe_gather_check(&stages.gather, {sizeof(T), sizeof(T), sizeof(float), sizeof(T)}));

    MOE_TRY(route(stages.dispatch));
    MOE_TRY((project<T, Weight>(stages.up, launch)));
    MOE_TRY((project<T, Weight>(stages.down, launch)));
    return moe_gather<T>(&stages.gather, launch);
}

} // namespace moe_detail

// T, the type of tokens and biases, is __nv_bfloat16 or __half. Logit is one of those or float. One instantiation
// serves any number of experts up to MaxExperts. Weight is T, or __nv_fp8_e4m3 for block FP8 on sm_89 and newer.
template <typename T, typename Logit, int MaxExperts, typename Weight = T>
static moe_status moe_layer(const moe_layer_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    return moe_detail::run_layer<T, Weight>(*p, launch, [launch](const moe_dispatch_params &dispatch) {
        if constexpr (moe_detail::is_code<Weight>)
            return moe_dispatch<MOE_DISPATCH_QUANT, Logit, MaxExperts, T, Weight>(&dispatch, launch);
        else
            return moe_dispatch<MOE_DISPATCH_ROUTE, Logit, MaxExperts>(&dispatch, launch);
    });
}

// The same from ids (int32_t or int64_t) and f32 weights. The plan, and in FP8 a quant, take the place of dispatch.
template <typename T, typename Weight = T, typename Id = int32_t>
static moe_status moe_routed_layer(const moe_routed_layer_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_routed_layer_check_routing(&p->gating));
    const auto route = [launch](const moe_dispatch_params &dispatch) -> moe_status {
        const moe_plan_params plan = moe_dispatch_plan(&dispatch);
        MOE_TRY(moe_plan_check(&plan, sizeof(Id)));
        if constexpr (moe_detail::is_code<Weight>) {
            const moe_quant_params quant = moe_dispatch_quant(&dispatch, MOE_DISPATCH_QUANT);
            MOE_TRY((moe_quant<T, Weight>(&quant, launch)));
        }
        return moe_plan<Id>(&plan, launch);
    };
    return moe_detail::run_layer<T, Weight>(moe_routed_as_layer(p), launch, route);
}
