// The experts: grouped up and down projections on tensor cores, over rows in expert order.
//
// T is __nv_bfloat16 or __half. Weight is T, __nv_fp8_e4m3, moe_mxfp4, moe_nvfp4, moe_int4 or moe_int8: see
// api/formats.h. Sums are f32, and each result is rounded once. A call is one launch with no scratch. Offsets and maps
// are read on the device, so a captured call serves any routing, and no value in them can cause an access outside the
// buffers.
#pragma once

#include "detail/experts/paths.cuh"

// out[row] = activation(factor * (weights[expert] . in[token]) + bias), for every row that belongs to an expert.
template <typename T, typename Weight = T>
static moe_status moe_up(const moe_up_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_up_check(p));
    if (p->rows == 0) return MOE_OK;
    return moe_detail::check_and_project<T, Weight>(p->weights, moe_detail::up_projection(*p), launch);
}

// out[row] = weights[expert] . in[row] + bias. It runs up's kernels, so it adds nothing to compile.
template <typename T, typename Weight = T>
static moe_status moe_down(const moe_down_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_down_check(p));
    if (p->rows == 0) return MOE_OK;
    return moe_detail::check_and_project<T, Weight>(p->weights, moe_detail::down_projection(*p), launch);
}
