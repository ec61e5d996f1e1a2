// Every launcher of one 16-bit type. Kernels are static, so one file for all formats compiles those that they share
// (gating, plan, gather, the router) once. The build defines WITH_<type>, and WITH_<format> for each quantised format.
#include "rows.cuh"

#include <moe/backward.cuh>
#include <moe/experts.cuh>
#include <moe/layer.cuh>
#include <moe/router.cuh>
#include <moe/training.cuh>
#include <moe/weights.cuh>

#ifdef WITH_float16
using T = __half;
#define LAUNCHERS float16_launchers
#else
using T = __nv_bfloat16;
#define LAUNCHERS bfloat16_launchers
#endif

template <typename Weight>
static moe_status with_format(const moe_layer_params *p, moe_launch launch) {
    return p->gating.ids ? moe_routed_layer<T, Weight, int64_t>(p, launch)
                         : moe_layer<T, float, MOE_GATING_MOST_EXPERTS, Weight>(p, launch);
}

template <typename Weight>
static moe_status with_format(const moe_up_params *p, moe_launch launch) {
    return moe_up<T, Weight>(p, launch);
}

template <typename Weight>
static moe_status with_format(const moe_down_params *p, moe_launch launch) {
    return moe_down<T, Weight>(p, launch);
}

template <typename Params, moe_expert_weights Params::*weights>
static moe_status by_format(const Params *p, moe_launch launch) {
    switch (moe_format_of(&(p->*weights))) {
    case MOE_FORMAT_16_BIT: return with_format<T>(p, launch);
#ifdef WITH_fp8
    case MOE_FORMAT_FP8: return with_format<__nv_fp8_e4m3>(p, launch);
#endif
#ifdef WITH_mxfp4
    case MOE_FORMAT_MXFP4: return with_format<moe_mxfp4>(p, launch);
#endif
#ifdef WITH_nvfp4
    case MOE_FORMAT_NVFP4: return with_format<moe_nvfp4>(p, launch);
#endif
#ifdef WITH_int4
    case MOE_FORMAT_INT4: return with_format<moe_int4>(p, launch);
#endif
#ifdef WITH_int8
    case MOE_FORMAT_INT8: return with_format<moe_int8>(p, launch);
#endif
    default: return MOE_TORCH_FORMAT_NOT_BUILT;
    }
}

const expert_launchers &LAUNCHERS() {
    static const expert_launchers launchers = {
        by_format<moe_layer_params, &moe_layer_params::up>,
        by_format<moe_up_params, &moe_up_params::weights>,
        by_format<moe_down_params, &moe_down_params::weights>,
        moe_routed_layer_forward<T, int64_t>,
        moe_routed_layer_backward<T>,
        moe_down_backward<T>,
        moe_up_backward<T>,
        moe_weights_backward<T>,
        moe_router<T, float>,
        moe_router_backward<T, float>,
        moe_quant_weights<T>,
        moe_dequant_weights<T>,
        row_launchers_of<T>(),
    };
    return launchers;
}
