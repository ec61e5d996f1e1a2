#include "instances/experts.h"

#include "instances/projections.cuh"

template <typename T, typename Weight>
static moe_status scaled(const moe_up_params *p, bool activated, moe_launch launch) {
    moe_up_params unscaled = *p;
    unscaled.out_scales = nullptr;
    moe_detail::projection projection = moe_detail::up_projection(unscaled);
    projection.activated = activated;
    projection.out_scales = p->out_scales;
    projection.out_encoding = moe_detail::out_encoding::scaled_f16;
    return moe_detail::check_and_project<T, Weight>(p->weights, projection, launch);
}

template <typename T, typename Weight = T>
constexpr experts_instance instance = {moe_up<T, Weight>, moe_down<T, Weight>, scaled<T, Weight>};

experts_instance experts_instance_for(moe_weight_format format, bool f16) {
    using bf16 = __nv_bfloat16;
    switch (format) {
    case MOE_FORMAT_FP8: return f16 ? instance<__half, __nv_fp8_e4m3> : instance<bf16, __nv_fp8_e4m3>;
    case MOE_FORMAT_MXFP4: return instance<bf16, moe_mxfp4>;
    case MOE_FORMAT_NVFP4: return instance<bf16, moe_nvfp4>;
    case MOE_FORMAT_INT4: return f16 ? instance<__half, moe_int4> : instance<bf16, moe_int4>;
    case MOE_FORMAT_INT8: return instance<bf16, moe_int8>;
    default: return f16 ? instance<__half> : instance<bf16>;
    }
}

template <typename T, typename Weight>
moe_status linked_project(const moe_detail::projection &p, const moe_detail::chip &chip, moe_launch launch) {
    return moe_detail::project<T, Weight>(p, chip, launch);
}

template <typename T>
moe_status linked_takes_fp8_tokens(const moe_expert_weights &weights, int32_t columns, moe_gate_layout gate,
                                   const moe_detail::chip &chip, bool *takes) {
    return moe_detail::takes_fp8_tokens<T>(weights, columns, gate, chip, takes);
}

#define EXPORT_PROJECT(T, Weight) template decltype(linked_project<T, Weight>) linked_project<T, Weight>;
#define EXPORT_QUESTION(T) template decltype(linked_takes_fp8_tokens<T>) linked_takes_fp8_tokens<T>;
EACH_LINKED_PROJECTION(EXPORT_PROJECT)
EACH_LINKED_TYPE(EXPORT_QUESTION)
