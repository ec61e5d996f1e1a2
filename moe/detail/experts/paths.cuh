// The one place that chooses a kernel for a projection.
#pragma once

#include "few_rows/kernel.cuh"
#include "hopper_kernel.cuh"
#include "tile_kernel.cuh"

namespace moe_detail {

// The chip is asked first: with no code that it can run, the second question has only a CUDA error for an answer.
template <typename T>
static moe_status check_fp8_support() {
    int major = 0, minor = 0;
    MOE_TRY(device_attribute(cudaDevAttrComputeCapabilityMajor, &major));
    MOE_TRY(device_attribute(cudaDevAttrComputeCapabilityMinor, &minor));
    if (10 * major + minor < 89) return MOE_EXPERTS_NO_FP8;
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, portable::mma_tile_kernel<T, __nv_fp8_e4m3>));
    return compiled.ptxVersion < 89 ? MOE_EXPERTS_NO_FP8 : moe_status(MOE_OK);
}

// What only the launcher can check: the weights against its types, and those against the chip. It launches nothing.
template <typename T, typename Weight>
static moe_status check_weight_type(const void *weight_scales) {
    static_assert(is_same<T, __nv_bfloat16> || is_same<T, __half>, "T is __nv_bfloat16 or __half");
    static_assert(is_same<Weight, T> || is_same<Weight, __nv_fp8_e4m3>, "Weight is T or __nv_fp8_e4m3");
    constexpr bool fp8 = is_same<Weight, __nv_fp8_e4m3>;
    if (fp8 != (weight_scales != nullptr)) return MOE_EXPERTS_BAD_WEIGHTS_SCALES;
    if constexpr (fp8) MOE_TRY(check_fp8_support<T>());
    return MOE_OK;
}

// `p` comes from params that have passed their check.
template <typename T, typename Weight>
static moe_status project(const projection &p, moe_launch launch) {
    if (p.rows == 0) return MOE_OK;
    MOE_TRY((check_weight_type<T, Weight>(p.weight_scales)));

    // Only the few-rows kernel quantises its input, and only the tile kernels their output.
    if (p.weight_scales && !p.in_scales) return few_rows::launch_few_rows<T, Weight, T>(p, launch);
    if (p.expected_rows <= moe_experts_most_few_rows(p.experts) && !p.out_scales && !p.batch_invariant)
        return few_rows::launch_few_rows<T, Weight, Weight>(p, launch);
    hopper::tensor_maps maps = {};
    bool wgmma = false;
    MOE_TRY((hopper::prepare<T, Weight>(p, &maps, &wgmma)));
    return wgmma ? hopper::launch_tiles<T, Weight>(p, maps, launch) : portable::launch_tiles<T, Weight>(p, launch);
}

} // namespace moe_detail
