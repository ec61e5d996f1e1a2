#include "gather/case.h"
#include "support/capture.h"

Test(gather_refusals, of_maps_and_weights) {
    char *memory = device_poisoned(256);
    const void *even = memory, *odd = memory + 1;
    const moe_gather_params valid = {
        {.tokens = 2, .rows = 2, .slot_to_row = even, .top_k = 2}, .width = 8, .in = even, .out = memory + 64};
    const moe_launch launch = begin_capture(0);
#define MAP(...) expect_refusal_after(bf16_gather->forward, valid, launch, __VA_ARGS__)
    MAP("map.tokens", p.map.tokens = -1);
    MAP("map.rows", p.map.rows = -1);
    MAP("map.slot_to_row", p.map.slot_to_row = NULL);
    MAP("map.slot_to_row", p.map.slot_to_row = odd);
    MAP("map.top_k", p.map.top_k = 0);
    MAP("map.top_k", p.map.token_offsets = even);
    MAP("map.slots", p.map.slots = 4);
    MAP("map.token_offsets", p.map.token_offsets = odd);
    MAP("map.row_id_map", p.map.row_id_map = even);
    MAP("map.packed_row_id_map", p.map.packed_row_id_map = even);
    MAP("map.experts", p.map.slot_to_row = NULL, p.map.top_k = 0, p.map.row_id_map = even);
    MAP("map.experts", p.map.experts = MOE_PLAN_MAX_EXPERTS + 1);
    MAP("map.experts", p.weights.dense = true);
    MAP("map.row_to_expert", p.weights.dense = true, p.map.experts = 2);
    MAP("map.alignment", p.map.alignment = -1);
    MAP("map.masked_capacity", p.map.experts = 1, p.map.masked_capacity = 1);
    MAP("weights.data", p.weights.data = odd);
    MAP("weights.stride", p.weights.stride = 1);
    MAP("weights.stride", p.map.top_k = 0, p.map.token_offsets = even, p.weights.stride = 4);
    MAP("width", p.width = 0);
    MAP("width", p.width = MOE_MAX_ROW_WIDTH + 1);
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(gather_refusals, of_the_forward_pass) {
    char *memory = device_poisoned(256);
    const void *even = memory, *odd = memory + 1;
    const moe_gather_params valid = {
        {.tokens = 2, .rows = 2, .slot_to_row = even, .top_k = 2}, .width = 8, .in = even, .out = memory + 64};
    const moe_launch launch = begin_capture(0);
#define FORWARD(...) expect_refusal_after(bf16_gather->forward, valid, launch, __VA_ARGS__)
    FORWARD("in is", p.in = NULL);
    FORWARD("in is", p.in = odd);
    FORWARD("in_stride", p.in_stride = 7);
    FORWARD("in_scale", p.in_scale = odd);
    FORWARD("addend is", p.addend = odd);
    FORWARD("addend_stride", p.addend_stride = -8);
    FORWARD("addend_factors", p.addend_factors = even);
    FORWARD("out is", p.out = NULL);
    FORWARD("out is", p.out = memory);
    FORWARD("addend_stride", p.addend = p.out, p.addend_stride = 16);
    FORWARD("out_stride", p.out_stride = 7);
    FORWARD("out_scale", p.out_scale = odd);
    FORWARD("residual is", p.residual = odd);
    FORWARD("residual_stride", p.residual_stride = 7);
    FORWARD("residual_stride", p.residual = p.out, p.residual_stride = 16);
    FORWARD("row_weight_grads", p.row_weight_grads = even);
    FORWARD("row_weight_grads", p.weight_grads = (float *)memory + 32);
    FORWARD("weight_grads is", p.row_weight_grads = p.weight_grads = (float *)memory + 32);
    FORWARD("weight_grads is", p.row_weight_grads = even, p.weight_grads = p.out);
    FORWARD("in_stride", p.in_stride = INT64_MAX);
    FORWARD("addend_stride", p.addend_stride = INT64_MAX);
    FORWARD("residual_stride", p.residual_stride = INT64_MAX);
    FORWARD("out_stride", p.out_stride = INT64_MAX / 2);
    FORWARD("weights.stride", p.weights.stride = INT64_MAX);
    expect_refusal(bf16_gather->forward(NULL, launch), "params");
    expect_ok(bf16_gather->forward(&(moe_gather_params){.width = 8}, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(gather_refusals, of_the_backward_pass) {
    void *even = device_poisoned(256), *odd = (char *)even + 1;
    const moe_gather_backward_params valid = {{.tokens = 2, .rows = 2, .slot_to_row = even, .top_k = 2, .experts = 1},
                                              .width = 8,
                                              .out_grad = (char *)even + 64,
                                              .in = even,
                                              .in_grad = even,
                                              .weight_grads = (float *)even + 48};
    const moe_launch launch = begin_capture(0);
#define BACKWARD(...) expect_refusal_after(bf16_gather->backward, valid, launch, __VA_ARGS__)
    BACKWARD("map.offsets", p.map.alignment = 4);
    BACKWARD("map.counts", p.map.alignment = 4, p.map.offsets = even);
    BACKWARD("out_grad is", p.out_grad = NULL);
    BACKWARD("out_grad_stride", p.out_grad_stride = 7);
    BACKWARD("out_grad_scale", p.out_grad_scale = odd);
    BACKWARD("in is", p.in = NULL);
    BACKWARD("in_stride", p.in_stride = 7);
    BACKWARD("in_scale", p.in_scale = odd);
    BACKWARD("in_grad is", p.in_grad = NULL, p.weight_grads = NULL);
    BACKWARD("in_grad is", p.out_grad = p.in_grad);
    BACKWARD("in_grad_stride", p.in_grad_stride = 16);
    BACKWARD("in_grad_stride", p.in_grad_stride = 7);
    BACKWARD("in_grad_scale", p.in_grad_scale = odd);
    BACKWARD("weight_grads is", p.weight_grads = odd);
    BACKWARD("weight_grads is", p.weights.data = p.weight_grads);
    BACKWARD("weight_grads is", p.weight_grads = p.in_grad);
    BACKWARD("weight_grads_stride", p.weight_grads_stride = 1);
    BACKWARD("out_grad_stride", p.out_grad_stride = INT64_MAX);
    BACKWARD("in_stride", p.in_stride = INT64_MAX);
    BACKWARD("in_grad_stride", p.in_grad = (char *)even + 128, p.in_grad_stride = INT64_MAX);
    BACKWARD("weight_grads_stride", p.weight_grads_stride = INT64_MAX);
    expect_refusal(bf16_gather->backward(NULL, launch), "params");
    expect_ok(bf16_gather->backward(&(moe_gather_backward_params){.width = 8}, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}
