// Up and down for a set of experts: the routed ones, or the shared one.
#pragma once

#include "../experts/paths.cuh"
#include "call.cuh"
#include "rescale.cuh"

namespace moe_detail::layer {

struct expert_set {
    const moe_expert_weights *up, *down;
    int32_t experts, intermediate;
    int32_t rows, expected_rows, slots;
    bool fp8_tokens; // up reads the tokens' codes, and leaves codes for down
    const int32_t *offsets, *row_to_token;
    const int32_t *slot_to_row;           // null: a slot is its own row
    const int32_t *row_to_slot;           // with input_weights
    const float *input_weights, *weights; // optional [slots]: they multiply an expert's input, and its result
    void *results;                        // T [rows, hidden]
    float *scaled_weights;                // f16 only: [slots], for gather in place of `weights`
};

static inline moe_up_params up_params(const call &c, const expert_set &set) {
    const moe_layer_params &p = c.p;
    moe_up_params up = {};
    up.experts = set.experts;
    up.hidden = p.hidden;
    up.intermediate = set.intermediate;
    up.rows = set.rows;
    up.offsets = set.offsets;
    up.weights = *set.up;
    up.activation = p.activation;
    up.in = p.in;
    up.in_stride = p.in_stride;
    up.row_to_token = set.row_to_token;
    up.tokens = p.gating.tokens;
    up.factors = set.input_weights;
    up.row_to_slot = set.row_to_slot;
    up.slots = set.slots;
    up.out = c.buffer(c.at.activations);
    up.pre_activation = c.kept.pre_activation;
    up.batch_invariant = p.batch_invariant;
    up.tile_counter = c.buffer<uint32_t>(c.at.tile_counter);
    if (set.fp8_tokens) {
        up.in = c.buffer(c.at.token_codes);
        up.in_stride = moe_layer_code_stride(p.hidden);
        up.in_scales = c.buffer<float>(c.at.token_scales);
        up.out_stride = moe_layer_code_stride(set.intermediate);
        up.out_scales = c.buffer<float>(c.at.activation_scales);
    }
    return up;
}

static inline moe_down_params down_params(const moe_up_params &up, const expert_set &set) {
    moe_down_params down = {};
    down.experts = up.experts;
    down.hidden = up.hidden;
    down.intermediate = up.intermediate;
    down.rows = up.rows;
    down.offsets = up.offsets;
    down.weights = *set.down;
    down.in = up.out;
    down.in_stride = up.out_stride;
    down.in_scales = up.out_scales;
    down.out = set.results;
    down.batch_invariant = up.batch_invariant;
    down.tile_counter = up.tile_counter;
    return down;
}

template <typename T>
constexpr bool needs_scales = is_same<T, __half>;

// Projects to f16 that cannot overflow, and leaves in `job.factors` what its rows are still to be multiplied by.
template <typename Weight>
static moe_status project_scaled(call &c, projection p, float *scales, rescaling job) {
    p.out_scales = scales;
    p.out_encoding = out_encoding::scaled_f16;
    job.live_rows = p.offsets + p.experts;
    job.rows = p.out;
    job.scales = scales;
    MOE_TRY((project<__half, Weight>(p, c.chip, c.take_launch())));
    return launch_rescale<__half>(job, c.take_launch());
}

template <typename T, typename Weight>
static moe_status run_experts(call &c, const expert_set &set) {
    const moe_up_params params = up_params(c, set);
    projection up = up_projection(params), down = down_projection(down_params(params, set));
    up.expected_rows = down.expected_rows = set.expected_rows;
    if constexpr (!needs_scales<T>) {
        MOE_TRY((project<T, Weight>(up, c.chip, c.take_launch())));
        return project<T, Weight>(down, c.chip, c.take_launch());
    } else {
        if (set.fp8_tokens) {
            MOE_TRY((project<T, Weight>(up, c.chip, c.take_launch()))); // codes have scales of their own
        } else {
            rescaling by_row = {};
            by_row.items = set.rows, by_row.width = set.intermediate;
            down.factors = by_row.factors = c.buffer<float>(c.at.factors);
            MOE_TRY(project_scaled<Weight>(c, up, c.buffer<float>(c.at.activation_scales), by_row));
        }
        rescaling by_slot = {};
        by_slot.items = set.slots, by_slot.item_to_row = set.slot_to_row, by_slot.width = c.p.hidden;
        by_slot.weights = set.weights, by_slot.factors = set.scaled_weights;
        return project_scaled<Weight>(c, down, c.buffer<float>(c.at.result_scales), by_slot);
    }
}

// A lone expert makes few tiles. The kernel for that cannot write scales, so it needs bf16 and unquantised tokens.
template <typename T>
static bool suits_split_k(const call &c, const expert_set &set) {
    return !needs_scales<T> && split_k::suits(up_projection(up_params(c, set)), c.chip);
}

// Whether these weights meet quantised tokens in this call. Down has no gate, so any scaling of its allows them.
template <typename T, typename Weight>
static moe_status choose_fp8_tokens(const call &c, expert_set &set) {
    if constexpr (is_same<Weight, __nv_fp8_e4m3>)
        if (!c.p.weight_only && (c.p.gating.tokens > MOE_DECODE_TOKENS || c.p.batch_invariant))
            return takes_fp8_tokens<T>(*set.up, set.intermediate, c.p.activation.gate, c.chip, &set.fp8_tokens);
    return MOE_OK;
}

} // namespace moe_detail::layer
