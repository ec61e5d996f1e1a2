#include "instances/dispatch.h"

#include <moe/dispatch.cuh>
#include <moe/gating.cuh>
#include <moe/permute_rows.cuh>
#include <moe/plan.cuh>
#include <moe/quant.cuh>

using bf16 = __nv_bfloat16;
using e4m3 = __nv_fp8_e4m3;

template <moe_dispatch_mode Mode, typename Logit, typename T, typename Code, typename Weight = float,
          typename Id = int32_t>
static dispatch_instance instance(number_type logit, number_type token, number_type out, number_type weight = F32) {
    constexpr int most_experts = moe_detail::is_same<Logit, bf16> ? MOE_GATING_MOST_EXPERTS : 384;
    dispatch_instance made = {Mode,
                              {logit, weight, sizeof(Id)},
                              token,
                              out,
                              moe_dispatch<Mode, Logit, most_experts, T, Code, Weight, Id>,
                              moe_gating<Logit, most_experts, Weight, Id>,
                              moe_plan<Id>,
                              nullptr,
                              nullptr};
    if constexpr (moe_detail::is_code<Code>) made.quant = moe_quant<T, Code>;
    if constexpr (Mode == MOE_DISPATCH_PERMUTE) made.permute = moe_permute<T, Weight>;
    if constexpr (Mode == MOE_DISPATCH_QUANT_PERMUTE) made.permute = moe_permute<Code, Weight>;
    return made;
}

const dispatch_instance *dispatch_instance_at(int index) {
    static const dispatch_instance instances[DISPATCH_INSTANCES] = {
        instance<MOE_DISPATCH_ROUTE, bf16, void, void>(BF16, BF16, BF16),
        instance<MOE_DISPATCH_QUANT, bf16, bf16, e4m3>(BF16, BF16, E4M3),
        instance<MOE_DISPATCH_PERMUTE, bf16, bf16, void>(BF16, BF16, BF16),
        instance<MOE_DISPATCH_QUANT_PERMUTE, bf16, bf16, e4m3>(BF16, BF16, E4M3),
        instance<MOE_DISPATCH_QUANT_PERMUTE, float, float, int8_t, __half, int64_t>(F32, F32, INT8, F16),
        instance<MOE_DISPATCH_PERMUTE, float, int8_t, void, __half, int64_t>(F32, INT8, INT8, F16),
        instance<MOE_DISPATCH_QUANT_PERMUTE, __half, __half, __nv_fp8_e5m2, bf16>(F16, F16, E5M2, BF16),
    };
    return &instances[index];
}

MOE_DEFINE(dispatch_up_to_64, dispatch, MOE_DISPATCH_ROUTE, bf16, 64)
