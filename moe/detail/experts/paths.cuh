// The one place that chooses a kernel for a projection.
#pragma once

#include "sm80/kernel.cuh"
#include "sm90/kernel.cuh"
#include "sm90_fp8/kernel.cuh"
#include "split_k/kernel.cuh"

namespace moe_detail {

// With no format stated, it is the scales that say FP8. `bad_data` is as in moe_expert_weights_check.
template <typename T, typename Weight>
static moe_status check_format(const moe_expert_weights &weights, moe_status bad_data) {
    static_assert(is_same<T, __nv_bfloat16> || is_same<T, __half>, "T is __nv_bfloat16 or __half");
    static_assert(is_same<Weight, T> || format<Weight>::bits < 16, "16-bit weights are of the type T");
    if (moe_format_of(&weights) == format<Weight>::id) return MOE_OK;
    const bool scales_would_do = !weights.format && format<Weight>::id <= MOE_FORMAT_FP8;
    return bad_data - (scales_would_do ? MOE_FORMAT_FAULT_SCALES : MOE_FORMAT_FAULT_FORMAT);
}

// Whether FP8 weights, with `columns` outputs, can meet FP8 tokens here. The chip is asked first: with no code that it
// can run, the second question has only a CUDA error for an answer.
template <typename T>
static moe_status takes_fp8_tokens(const moe_expert_weights &weights, int32_t columns, moe_gate_layout gate,
                                   const chip &chip, bool *takes) {
    *takes = false;
    if (chip.architecture < 89 || !moe_scaling_takes_fp8_tokens(&weights, columns, gate)) return MOE_OK;
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, sm80::mma_tile_kernel<operand_types<T, __nv_fp8_e4m3, __nv_fp8_e4m3>>));
    *takes = compiled.ptxVersion >= 89;
    return MOE_OK;
}

template <typename Types>
static moe_status launch_tiles(const typename Types::Params &p, const chip &chip, moe_launch launch) {
    bool launched = false;
    if (chip.architecture == 90) {
        auto launch_on_hopper = sm90::launch_tiles<sm90::weights_as_a<Types>>;
        if constexpr (Types::fp8_tokens)
            if (sm90_fp8::suits(p)) launch_on_hopper = sm90::launch_tiles<sm90_fp8::tokens_as_a<typename Types::T>>;
        MOE_TRY(launch_on_hopper(p, chip, launch, &launched));
    }
    return launched ? MOE_OK : sm80::launch_tiles<Types>(p, chip, launch);
}

template <typename Types>
static moe_status launch_projection(const projection &p, const chip &chip, moe_launch launch) {
    return (split_k::suits(p, chip) ? split_k::launch_split_k<Types> : launch_tiles<Types>)(p, chip, launch);
}

// `p` comes from params that have passed their checks: check_format too, and with FP8 tokens takes_fp8_tokens.
template <typename T, typename Weight>
static moe_status project(const projection &p, const chip &chip, moe_launch launch) {
    if (p.rows == 0) return MOE_OK;
    if constexpr (is_same<Weight, __nv_fp8_e4m3>)
        if (p.in_scales) return launch_projection<operand_types<T, Weight, Weight>>(p, chip, launch);
    return launch_projection<operand_types<T, Weight, T>>(p, chip, launch);
}

// What moe_up and moe_down share, once their own checks have passed.
template <typename T, typename Weight>
static moe_status check_and_project(const moe_expert_weights &weights, const projection &p, moe_launch launch) {
    MOE_TRY((check_format<T, Weight>(weights, MOE_EXPERTS_BAD_WEIGHTS_DATA)));
    chip chip = {};
    MOE_TRY(query_chip(&chip));
    if constexpr (is_same<Weight, __nv_fp8_e4m3>) {
        bool possible = true;
        if (p.in_scales) MOE_TRY(takes_fp8_tokens<T>(weights, p.weights.columns, p.activation.gate, chip, &possible));
        if (!possible) return MOE_EXPERTS_NO_FP8;
    }
    return project<T, Weight>(p, chip, launch);
}

} // namespace moe_detail
