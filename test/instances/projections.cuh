// The grouped GEMMs take most of the time to compile, so they are built once, in experts.cu, for every suite.
#pragma once

#include <moe/experts.cuh>

template <typename T, typename Weight>
moe_status linked_project(const moe_detail::projection &p, const moe_detail::chip &chip, moe_launch launch);

template <typename T>
moe_status linked_takes_fp8_tokens(const moe_expert_weights &weights, int32_t columns, moe_gate_layout gate,
                                   const moe_detail::chip &chip, bool *takes);

#define EACH_LINKED_TYPE(X) X(__nv_bfloat16) X(__half)
#define EACH_LINKED_PROJECTION(X)                                                                                      \
    X(__nv_bfloat16, __nv_bfloat16)                                                                                    \
    X(__half, __half)                                                                                                  \
    X(__nv_bfloat16, __nv_fp8_e4m3)                                                                                    \
    X(__half, __nv_fp8_e4m3)                                                                                           \
    X(__nv_bfloat16, moe_mxfp4) X(__nv_bfloat16, moe_nvfp4) X(__half, moe_int4) X(__nv_bfloat16, moe_int8)
