/* Each refusal names its field, and launches nothing. */
#include "layer_fixture.h"

#define refuses(call, field, ...) expect_refusal_after(call, valid, launch, field, __VA_ARGS__)

enum { BYTES = 1 << 14 };
static char *buffer(void) { return device_filled(BYTES, 0); }
static moe_expert_rows plan(void) { return (moe_expert_rows){2, 4, (int32_t *)buffer(), NULL}; }
static void expect_no_launch(moe_launch launch) {
    expect(end_capture(launch).launches == 0, "a refused call launched");
}

Test(refusals, weights_backward) {
    const moe_weights_backward_params valid = {.plan = plan(),
                                               .out_width = 8,
                                               .in_width = 16,
                                               .out_grad.data = buffer(),
                                               .in.data = buffer(),
                                               .grads = {.data = buffer(), .bias = buffer()}};
    expect_ok(weights_backward_bf16(&valid, default_launch));
    const moe_launch launch = begin_capture(0);
    refuses(weights_backward_bf16, "experts", p.plan.experts = 0);
    refuses(weights_backward_bf16, "offsets", p.plan.offsets = NULL);
    refuses(weights_backward_bf16, "in_width", p.in_width = 12);
    refuses(weights_backward_bf16, "2^36", p.in_width = p.out_width = 1 << 20);
    refuses(weights_backward_bf16, "out_grad.data", p.out_grad.data = NULL);
    refuses(weights_backward_bf16, "out_grad.stride", p.out_grad.stride = (int64_t)1 << 31);
    refuses(weights_backward_bf16, "in.stride", p.in.stride = 20);
    refuses(weights_backward_bf16, "in.tokens", p.in.row_to_token = p.plan.offsets);
    refuses(weights_backward_bf16, "bias_factors", p.bias_factors.slots = 1);
    refuses(weights_backward_bf16, "grads.data", p.grads.data = (char *)p.in.data + 16);
    refuses(weights_backward_bf16, "grads.bias", p.grads.bias = p.grads.data);
    refuses(weights_backward_bf16, "expert_stride", p.grads.expert_stride = 64);
    refuses(weights_backward_bf16, "row_stride", p.grads.row_stride = INT64_MAX - 7);
    refuses(weights_backward_bf16, "grads.add", p.grads.add = true);
    expect_no_launch(launch);
}

Test(refusals, down_backward) {
    const moe_down_backward_params valid = {.plan = plan(),
                                            .hidden = 16,
                                            .intermediate = 8,
                                            .weights.data = buffer(),
                                            .out_grad.data = buffer(),
                                            .factors.data = (float *)buffer(),
                                            .pre_activation = buffer(),
                                            .pre_activation_grad = buffer(),
                                            .activations = buffer(),
                                            .factor_grads = (float *)buffer(),
                                            .workspace = buffer(),
                                            .workspace_bytes = 16};
    expect_ok(down_backward_bf16(&valid, default_launch));
    const moe_launch launch = begin_capture(0);
    refuses(down_backward_bf16, "hidden", p.hidden = 12);
    refuses(down_backward_bf16, "weights.format", p.weights.scales = p.workspace);
    refuses(down_backward_bf16, "activation.gate", p.activation.gate = (moe_gate_layout)7);
    refuses(down_backward_bf16, "pre_activation", p.pre_activation_stride = 8);
    refuses(down_backward_bf16, "pre_activation_grad", p.pre_activation_grad = (char *)p.pre_activation + 16);
    refuses(down_backward_bf16, "activations", p.activations = p.pre_activation_grad);
    refuses(down_backward_bf16, "factor_grads", p.factor_grads = (float *)p.factors.data);
    refuses(down_backward_bf16, "workspace", p.workspace = p.activations);
    refuses(down_backward_bf16, "workspace_bytes", p.workspace_bytes--);
    expect_no_launch(launch);
}

Test(refusals, up_backward) {
    const moe_up_backward_params valid = {
        plan(), 16, 8, .weights.data = buffer(), .pre_activation_grad = buffer(), .in_grad = buffer()};
    expect_ok(up_backward_bf16(&valid, default_launch));
    const moe_launch launch = begin_capture(0);
    refuses(up_backward_bf16, "weights.data", p.weights.data = NULL);
    refuses(up_backward_bf16, "pre_activation_grad", p.pre_activation_grad_stride = 8);
    refuses(up_backward_bf16, "in_grad", p.in_grad = (void *)p.pre_activation_grad);
    refuses(up_backward_bf16, "tile_counter", p.tile_counter = (uint32_t *)((char *)p.in_grad + 1));
    expect_no_launch(launch);
}

Test(refusals, router_backward) {
    const moe_router_backward_params valid = {4,
                                              3,
                                              8,
                                              .weights.data = buffer(),
                                              .in = buffer(),
                                              .logit_grads = buffer(),
                                              .in_grad = buffer(),
                                              .grads.data = buffer(),
                                              .workspace = buffer(),
                                              .workspace_bytes = BYTES};
    expect_ok(router_backward_bf16(&valid, default_launch));
    const moe_launch launch = begin_capture(0);
    refuses(router_backward_bf16, "tokens", p.tokens = -1);
    refuses(router_backward_bf16, "logit_grads", p.logit_grads = NULL);
    refuses(router_backward_bf16, "logit_grads_stride", p.logit_grads_stride = 2);
    refuses(router_backward_bf16, "in_grad", p.in_grad = (void *)p.in);
    refuses(router_backward_bf16, "grads.data", p.grads.data = (void *)p.weights.data);
    refuses(router_backward_bf16, "workspace", p.workspace = p.in_grad);
    refuses(router_backward_bf16, "workspace_bytes", p.workspace_bytes = 64);
    expect_no_launch(launch);
}

static training small_training(void) {
    return make_training((training_case){.layer = small_layer(LAYER_BF16, 4, 3, 2), .capacity = 2});
}

Test(refusals, layer_forward) {
    const moe_layer_forward_params valid = small_training().device.forward;
    const moe_launch launch = begin_capture(0);
    refuses(layer_forward_bf16, "layer.router", p.layer.router.data = p.saved);
    refuses(layer_forward_bf16, "layer.shared", p.layer.shared.intermediate = 8);
    refuses(layer_forward_bf16, "16-bit", p.layer.up.scales = p.saved);
    refuses(layer_forward_bf16, "capacity", p.capacity = -1);
    refuses(layer_forward_bf16, "logits", p.layer.gating.logits = NULL);
    refuses(layer_forward_bf16, "saved", p.saved = p.layer.workspace);
    refuses(layer_forward_bf16, "saved", p.saved = p.layer.out);
    refuses(layer_forward_bf16, "saved_bytes", p.saved_bytes--);
    refuses(layer_forward_bf16, "workspace_bytes", p.layer.workspace_bytes--);
    refuses(routed_layer_forward_bf16, "gating.logits", (void)0);
    expect_no_launch(launch);
}

Test(refusals, layer_backward) {
    const moe_layer_backward_params valid = small_training().device;
    const moe_launch launch = begin_capture(0);
    refuses(layer_backward_bf16, "saved", p.forward.saved = NULL);
    refuses(layer_backward_bf16, "logits", p.forward.layer.gating.logits = NULL);
    refuses(layer_backward_bf16, "local_experts", p.forward.layer.gating.expert_map = p.forward.saved);
    refuses(layer_backward_bf16, "overwrote in", p.forward.layer.out = (void *)p.forward.layer.in);
    refuses(layer_backward_bf16, "out_grad", p.out_grad = NULL);
    refuses(layer_backward_bf16, "out_grad_stride", p.out_grad_stride = 68);
    refuses(layer_backward_bf16, "in_grad", p.in_grad = (void *)p.forward.layer.in);
    refuses(layer_backward_bf16, "in_grad_addend", p.in_grad_addend = (char *)p.in_grad + 2);
    refuses(layer_backward_bf16, "logit_grads", p.logit_grads = (void *)p.forward.layer.gating.logits);
    refuses(layer_backward_bf16, "weight_grads", p.weight_grads = p.forward.saved);
    refuses(layer_backward_bf16, "up.data", p.up.data = (void *)p.forward.layer.up.data);
    refuses(layer_backward_bf16, "down.data", p.down.data = p.up.data);
    refuses(layer_backward_bf16, "down.bias", p.down.bias = p.up.bias);
    refuses(layer_backward_bf16, "down.add", p.down.add = true);
    refuses(layer_backward_bf16, "workspace", p.workspace = p.forward.saved);
    refuses(layer_backward_bf16, "workspace_bytes", p.workspace_bytes--);
    expect_no_launch(launch);
}
