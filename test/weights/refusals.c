#include "case.h"

static const moe_weights_shape shape = {MOE_PROJECTION_UP, 2, 256, 64, MOE_GATE_CONCATENATED};
enum { BYTES = 1 << 18 };

/* Inputs are unwritten, so the emulator stops any kernel that a refused call launches. */
static char *buffer(void) { return device_unwritten(BYTES); }

#define REFUSES(call, ...) expect_refusal_after(call, valid, default_launch, __VA_ARGS__)

Test(refusals, convert) {
    moe_convert_weights_params valid = {shape,    MOE_LAYOUT_GPTQ, buffer(),          buffer(),
                                        buffer(), .out = buffer(), .out_bytes = BYTES};
    expect_ok(moe_convert_weights_check(&valid));
    expect_refusal(convert_weights(NULL, default_launch), "params");
    REFUSES(convert_weights, "shape.projection", p.shape.projection = 0);
    REFUSES(convert_weights, "experts", p.shape.experts = 0);
    REFUSES(convert_weights, "experts", p.shape.experts = p.shape.hidden = p.shape.intermediate = 1 << 20);
    REFUSES(convert_weights, "hidden", p.shape.hidden = 260);
    REFUSES(convert_weights, "intermediate", p.shape.intermediate = -8);
    REFUSES(convert_weights, "gate", p.shape.gate = 3);
    REFUSES(convert_weights, "layout", p.layout = 0);
    REFUSES(convert_weights, "act_order", p.act_order = true);
    REFUSES(convert_weights, "codes", p.codes = buffer() + 2);
    REFUSES(convert_weights, "scales", p.scales = NULL);
    REFUSES(convert_weights, "zeros", p.zeros = buffer() + 1);
    REFUSES(convert_weights, "scale_type", p.scale_type = MOE_WEIGHT_SCALE_E8M0);
    REFUSES(convert_weights, "bits", p.bits = 3);
    REFUSES(convert_weights, "bits", p.bits = 8, p.layout = MOE_LAYOUT_AWQ);
    REFUSES(convert_weights, "group", p.group = 16);
    REFUSES(convert_weights, "group", p.group = -32);
    REFUSES(convert_weights, "out is", p.out = NULL);
    REFUSES(convert_weights, "overlaps", p.zeros = (char *)p.out + 64);
    REFUSES(convert_weights, "out_bytes", p.out_bytes = moe_convert_weights_bytes(&p) - 1);

    valid.layout = MOE_LAYOUT_Q4_K, valid.scales = valid.zeros = NULL;
    expect_ok(moe_convert_weights_check(&valid));
    REFUSES(convert_weights, "whole blocks", p.shape.projection = MOE_PROJECTION_DOWN);
    REFUSES(convert_weights, "scales", p.scales = buffer());
    REFUSES(convert_weights, "zeros", p.zeros = buffer());
    REFUSES(convert_weights, "group", p.group = 128);
    REFUSES(convert_weights, "overlaps", p.out = (char *)p.codes + 256L * 144 - 16);
    valid.layout = 0;
    expect(!moe_convert_weights_bytes(&valid) && !moe_convert_weights_result(&valid).data,
           "refused params have a result");
}

Test(refusals, quant) {
    const moe_quant_weights_params valid = {
        shape, {.data = buffer()}, MOE_FORMAT_MXFP4, .out = buffer(), .out_bytes = BYTES};
    expect_ok(moe_quant_weights_check(&valid));
    REFUSES(quant_weights_bf16, "weights.data", p.weights.data = NULL);
    REFUSES(quant_weights_bf16, "weights.row_stride", p.weights.row_stride = INT64_MAX / 8 * 8);
    REFUSES(quant_weights_bf16, "format", p.format = MOE_FORMAT_16_BIT);
    REFUSES(quant_weights_bf16, "scale_type", p.format = MOE_FORMAT_INT4);
    REFUSES(quant_weights_bf16, "fp8_scaling", p.fp8_scaling = MOE_FP8_ROW);
    REFUSES(quant_weights_bf16, "group", p.group = 64);
    REFUSES(quant_weights_bf16, "zero_points", p.zero_points = true);
    REFUSES(quant_weights_bf16, "overlaps", p.out = (void *)p.weights.data);
    REFUSES(quant_weights_bf16, "out_bytes", p.out_bytes = 0);
}

Test(refusals, dequant) {
    const moe_dequant_weights_params valid = {shape, {.data = buffer(), .scales = buffer()}, buffer()};
    expect_ok(moe_dequant_weights_check(&valid));
    REFUSES(dequant_weights_bf16, "weights.format", p.weights.format = 99);
    REFUSES(dequant_weights_bf16, "weights.zeros", p.weights.zeros = buffer());
    REFUSES(dequant_weights_bf16, "out is", p.out = buffer() + 8);
    REFUSES(dequant_weights_bf16, "overlaps", p.weights.scales = (char *)p.out + 4096);
}

Test(refusals, shard) {
    const moe_shard_weights_params valid = {
        2, 256, 64, .up.data = buffer(), .down.data = buffer(), .ranks = 2, .out = buffer(), .out_bytes = BYTES};
    expect_ok(moe_shard_weights_check(&valid));
    REFUSES(shard_weights, "intermediate", p.intermediate = 60);
    REFUSES(shard_weights, "ranks must", p.ranks = 0);
    REFUSES(shard_weights, "ranks must", p.ranks = 65);
    REFUSES(shard_weights, "rank must", p.rank = 2);
    REFUSES(shard_weights, "up.data", p.up.data = NULL);
    REFUSES(shard_weights, "down.group", p.down.group = 32);
    REFUSES(shard_weights, "down.format", p.down.scales = buffer());
    REFUSES(shard_weights, "overlaps", p.down.bias = p.out);
    REFUSES(shard_weights, "out_bytes", p.out_bytes = moe_shard_weights_bytes(&p) - 1);
}
