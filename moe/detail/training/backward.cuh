// The layer's backward pass, from what the forward pass saved. A step runs only if a wanted gradient needs it.
//
//     down backward      out_grad -> the pre-activations' gradient, the weighted activations, the routing weights'
//     down's weights     out_grad and the weighted activations
//     up backward        the pre-activations' gradient -> a row of in_grad for each slot, which gather sums
//     up's weights       the pre-activations' gradient and the tokens
//
// With weight_input the routing weight sits before up instead. Gather then applies it, and gather's own backward pass,
// given the tokens as its gradient, finds the weight's gradient and leaves the weighted tokens that up's weights need.
#pragma once

#include "../../backward.cuh"
#include "../../gather.cuh"
#include "saved.cuh"

namespace moe_detail::training {

struct backward_call {
    const moe_layer_backward_params &p; // has passed its check
    const moe_layer_params &layer = p.forward.layer;
    saved_buffers saved = {};
    moe_expert_rows plan = {};
    uint32_t *tile_counter = nullptr;
    float *factor_grads = nullptr; // [tokens, slots], if wanted
    void *factor_parts = nullptr, *pre_activation_grad = nullptr, *rows = nullptr;
};

static inline backward_call make_backward_call(const moe_layer_backward_params &p) {
    backward_call c = {p};
    c.plan.experts = moe_gating_id_count(&c.layer.gating);
    if (c.layer.gating.tokens == 0) return c;
    const moe_backward_layout at = moe_backward_lay_out(&p.forward);
    c.saved = saved_buffers_of(p.forward);
    c.plan.rows = c.saved.rows;
    c.plan.offsets = c.saved.offsets;
    c.tile_counter = at_offset<uint32_t>(p.workspace, at.tile_counter);
    if (p.logit_grads || p.weight_grads) c.factor_grads = at_offset<float>(p.workspace, at.factor_grads);
    c.factor_parts = at_offset(p.workspace, at.factor_parts);
    c.pre_activation_grad = at_offset(p.workspace, at.pre_activation_grad);
    c.rows = at_offset(p.workspace, at.rows);
    return c;
}

static inline moe_row_source in_row_order(const void *rows) { return {rows, 0, nullptr, 0}; }

static inline moe_row_source gathered(const backward_call &c, const void *tokens, int64_t stride) {
    return {tokens, stride, c.saved.row_to_token, c.layer.gating.tokens};
}

// The routing weights, if they multiply the experts' results.
static inline moe_row_factors output_factors(const backward_call &c) {
    if (c.layer.weight_input) return {};
    return {c.saved.weights, c.saved.row_to_slot, c.saved.slots};
}

static inline moe_down_backward_params down_backward(const backward_call &c) {
    moe_down_backward_params down = {};
    down.plan = c.plan;
    down.hidden = c.layer.hidden, down.intermediate = c.layer.intermediate;
    down.weights = c.layer.down;
    down.activation = c.layer.activation;
    down.out_grad = gathered(c, c.p.out_grad, c.p.out_grad_stride);
    down.factors = output_factors(c);
    down.pre_activation = c.saved.pre_activation;
    down.pre_activation_grad = c.pre_activation_grad;
    down.activations = c.rows;
    down.factor_grads = c.layer.weight_input ? nullptr : c.factor_grads;
    down.workspace = c.factor_parts;
    down.tile_counter = c.tile_counter;
    return down;
}

static inline moe_weights_backward_params down_weights(const backward_call &c) {
    moe_weights_backward_params down = {};
    down.plan = c.plan;
    down.out_width = c.layer.hidden, down.in_width = c.layer.intermediate;
    down.out_grad = gathered(c, c.p.out_grad, c.p.out_grad_stride);
    down.in = in_row_order(c.rows);
    down.bias_factors = output_factors(c);
    down.grads = c.p.down;
    down.tile_counter = c.tile_counter;
    return down;
}

static inline moe_up_backward_params up_backward(const backward_call &c) {
    moe_up_backward_params up = {};
    up.plan = c.plan;
    up.hidden = c.layer.hidden, up.intermediate = c.layer.intermediate;
    up.weights = c.layer.up;
    up.activation = c.layer.activation;
    up.pre_activation_grad = c.pre_activation_grad;
    up.in_grad = c.rows;
    up.tile_counter = c.tile_counter;
    return up;
}

static inline moe_weights_backward_params up_weights(const backward_call &c) {
    moe_weights_backward_params up = {};
    up.plan = c.plan;
    up.out_width = moe_training_projected(&c.layer), up.in_width = c.layer.hidden;
    up.out_grad = in_row_order(c.pre_activation_grad);
    up.in = c.layer.weight_input ? in_row_order(c.rows) : gathered(c, c.layer.in, c.layer.in_stride);
    up.grads = c.p.up;
    up.tile_counter = c.tile_counter;
    return up;
}

static inline moe_row_map row_map(const backward_call &c) {
    moe_row_map map = {};
    map.tokens = c.layer.gating.tokens, map.top_k = moe_gating_slots(&c.layer.gating), map.rows = c.saved.rows;
    map.slot_to_row = c.saved.slot_to_row;
    return map;
}

static inline moe_gather_params sum_rows(const backward_call &c) {
    moe_gather_params gather = {};
    gather.map = row_map(c);
    gather.weights.data = c.layer.weight_input ? c.saved.weights : nullptr;
    gather.width = c.layer.hidden;
    gather.in = c.rows;
    gather.addend = c.p.in_grad_addend;
    gather.addend_stride = c.p.in_grad_addend ? c.p.in_grad_addend_stride : 0;
    gather.out = c.p.in_grad;
    gather.out_stride = c.p.in_grad_stride;
    return gather;
}

static inline moe_gather_backward_params weigh_tokens(const backward_call &c) {
    moe_gather_backward_params gather = {};
    gather.map = row_map(c);
    gather.weights.data = c.saved.weights;
    gather.width = c.layer.hidden;
    gather.out_grad = c.layer.in;
    gather.out_grad_stride = c.layer.in_stride;
    gather.in = c.rows;
    gather.in_grad = c.p.up.data ? c.rows : nullptr;
    gather.weight_grads = c.factor_grads;
    return gather;
}

static inline moe_gating_backward_params gating_backward(const backward_call &c) {
    const moe_gating_params &g = c.layer.gating;
    moe_gating_backward_params b = {};
    b.logits = g.logits, b.logits_stride = g.logits_stride;
    b.ids = c.saved.choices;
    b.weight_gradients = c.factor_grads, b.weight_gradients_stride = moe_gating_slots(&g);
    b.logit_gradients = c.p.logit_grads, b.logit_gradients_stride = c.p.logit_grads_stride;
    b.tokens = g.tokens, b.experts = g.experts, b.top_k = g.top_k;
    b.score = g.score, b.renormalize = g.renormalize, b.epsilon = g.epsilon, b.scale = g.scale;
    b.soft_cap = g.soft_cap, b.logit_bias = g.logit_bias;
    return b;
}

constexpr int weight_grads_threads = 256;

// Leaves out the shared slots, whose weight is a constant.
template <typename T>
static __global__ void __launch_bounds__(weight_grads_threads)
    weight_grads_kernel(const float *factor_grads, float *grads, unsigned count, unsigned top_k, unsigned slots,
                        float scale) {
    wait_for_predecessor();
    const unsigned index = blockIdx.x * weight_grads_threads + threadIdx.x;
    if (index < count) grads[index] = multiply(factor_grads[index / top_k * slots + index % top_k], scale);
}

// All but the logits' gradients. `scale` lay between the caller's routing weights and the saved ones. The layer's check
// implies the stages', so none of them refuses.
template <typename T>
static moe_status run_backward(const backward_call &c, float scale, moe_launch launch) {
    const moe_gating_params &g = c.layer.gating;
    const bool before_up = c.layer.weight_input, has_tokens = g.tokens > 0;
    const bool past_down = c.p.in_grad || c.factor_grads || c.p.up.data || c.p.up.bias || c.p.down.data;
    if (has_tokens) {
        MOE_TRY(cudaMemsetAsync(c.tile_counter, 0, sizeof *c.tile_counter, launch.stream));
        if (past_down) MOE_TRY(backward::launch_down_backward<T>(down_backward(c), launch));
    }
    MOE_TRY(backward::launch_weights_backward<T>(down_weights(c), launch));
    if (has_tokens) {
        const moe_gather_params sum = sum_rows(c);
        const moe_gather_backward_params weigh = weigh_tokens(c);
        if (c.p.in_grad || (before_up && c.factor_grads))
            MOE_TRY(backward::launch_up_backward<T>(up_backward(c), launch));
        if (c.p.in_grad) MOE_TRY(moe_gather<T>(&sum, launch));
        if (before_up && (c.factor_grads || c.p.up.data)) MOE_TRY(moe_gather_backward<T>(&weigh, launch));
    }
    MOE_TRY(backward::launch_weights_backward<T>(up_weights(c), launch));

    const unsigned count = c.p.weight_grads ? g.tokens * g.top_k : 0;
    return launch_kernel(weight_grads_kernel<T>, {moe_ceil_div(count, weight_grads_threads), weight_grads_threads},
                         launch, c.factor_grads, c.p.weight_grads, count, g.top_k, moe_gating_slots(&g), scale);
}

} // namespace moe_detail::training
