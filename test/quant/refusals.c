#include "quant/case.h"

#define REFUSES(operation, field, ...)                                                                                 \
    do {                                                                                                               \
        __typeof__(good) p = good;                                                                                     \
        __VA_ARGS__;                                                                                                   \
        expect_refusal(quant_instance_for(BF16, E4M3)->operation(&p, launch), field);                                  \
    } while (0)

/* What rows are refused for in both directions. */
#define REFUSES_BAD_ROWS(operation)                                                                                    \
    REFUSES(operation, "rows", p.rows = -1);                                                                           \
    REFUSES(operation, "rows", p.rows = INT32_MAX);                                                                    \
    REFUSES(operation, "rows", p.rows = 1 << 20, p.experts = 1 << 20);                                                 \
    REFUSES(operation, "width", p.width = -1);                                                                         \
    REFUSES(operation, "width", p.width = MOE_QUANT_MOST_WIDTH + 1);                                                   \
    REFUSES(operation, "experts", p.experts = -1);                                                                     \
    REFUSES(operation, "in is", p.in = NULL);                                                                          \
    REFUSES(operation, "out is", p.out = NULL);                                                                        \
    REFUSES(operation, "out is", p.out = memory);                                                                      \
    REFUSES(operation, "in_stride", p.in_stride = 255);                                                                \
    REFUSES(operation, "in_stride", p.in_stride = -256);                                                               \
    REFUSES(operation, "in_stride", p.in_stride = INT64_MAX);                                                          \
    REFUSES(operation, "out_stride", p.out_stride = 255)

#define REFUSES_BAD_SCALES(operation)                                                                                  \
    REFUSES(operation, "counts", p.counts = (const int32_t *)(memory + 2));                                            \
    REFUSES(operation, "scales.data", p.scales.data = NULL);                                                           \
    REFUSES(operation, "scales.data", p.scales.data = memory + 2, p.scales.layout = MOE_SCALES_PACKED);                \
    REFUSES(operation, "scales is", p.scales.data = p.out);                                                            \
    REFUSES(operation, "scales.group", p.scales.group = 48);                                                           \
    REFUSES(operation, "scales.group", p.scales.group = -2, p.rows = 0);                                               \
    REFUSES(operation, "scales.layout", p.scales.layout = MOE_SCALES_TILED + 1);                                       \
    REFUSES(operation, "scales.stride", p.scales.stride = 1);                                                          \
    REFUSES(operation, "scales.stride", p.scales.stride = INT64_MAX);                                                  \
    REFUSES(operation, "scales.stride", p.scales.stride = 5, p.scales.layout = MOE_SCALES_COLUMN_MAJOR);               \
    REFUSES(operation, "scales.stride", p.scales.stride = 127, p.scales.layout = MOE_SCALES_TILED);                    \
    REFUSES(operation, "scales.expert_stride", p.scales.expert_stride = 11, p.experts = 2);                            \
    REFUSES(operation, "scales.expert_stride", p.scales.expert_stride = INT64_MAX, p.experts = 2)

static void expect_no_launch(moe_launch launch) { expect(end_capture(launch).launches == 0, "a refusal launched"); }

Test(refusals, of_quant) {
    char *memory = device_unwritten(64);
    moe_quant_params good = {.rows = 6, .width = 256, .in = memory, .out = memory + 16, .scales.data = memory + 32};
    expect_ok(moe_quant_check(&good));
    const moe_launch launch = begin_capture(0);
    REFUSES_BAD_ROWS(quant);
    REFUSES_BAD_SCALES(quant);
    REFUSES(quant, "in is", p.in = memory + 1);
    REFUSES(quant, "in_stride", p.in_stride = 256, p.activate = true);
    REFUSES(quant, "activate", p.activation.function = MOE_GELU);
    REFUSES(quant, "activate", p.activation.gate = MOE_GATE_INTERLEAVED);
    REFUSES(quant, "activate", p.activation.limit = 7);
    REFUSES(quant, "activation.limit", p.activation.limit = -1, p.activate = true);
    expect_refusal(quant_instance_for(BF16, E4M3)->quant(NULL, launch), "params");
    expect_refusal(quant_instance_for(BF16, E4M3)->quant(&good, (moe_launch){launch.stream, 2}), "launch.flags");
    expect_no_launch(launch);
}

Test(refusals, of_dequant) {
    char *memory = device_unwritten(64);
    moe_dequant_params good = {.rows = 6, .width = 256, .in = memory, .out = memory + 16, .scales.data = memory + 32};
    expect_ok(moe_dequant_check(&good));
    const moe_launch launch = begin_capture(0);
    REFUSES_BAD_ROWS(dequant);
    REFUSES_BAD_SCALES(dequant);
    REFUSES(dequant, "out is", p.out = memory + 17);
    expect_refusal(quant_instance_for(BF16, E4M3)->dequant(NULL, launch), "params");
    expect_no_launch(launch);
}

Test(refusals, of_blocks) {
    char *memory = device_unwritten(64);
    moe_quant_blocks_params good = {
        .experts = 2, .rows = 6, .width = 256, .in = memory, .out = memory + 16, .scales = (float *)(memory + 32)};
    expect_ok(moe_quant_blocks_check(&good));
    const moe_launch launch = begin_capture(0);
    REFUSES_BAD_ROWS(quant_blocks);
    REFUSES_BAD_ROWS(dequant_blocks);
    REFUSES(quant_blocks, "in is", p.in = memory + 1);
    REFUSES(dequant_blocks, "out is", p.out = memory + 17);
    REFUSES(quant_blocks, "in_expert_stride", p.in_expert_stride = 6 * 256 - 1);
    REFUSES(quant_blocks, "out_expert_stride", p.out_expert_stride = INT64_MAX);
    REFUSES(quant_blocks, "scales", p.scales = NULL);
    REFUSES(quant_blocks, "scales", p.scales = (float *)(memory + 34));
    REFUSES(quant_blocks, "scales is", p.scales = p.out);
    REFUSES(quant_blocks, "gate", p.gate = MOE_GATE_INTERLEAVED);
    REFUSES(quant_blocks, "gate", p.gate = MOE_GATE_NONE + 1, p.gated = true);
    REFUSES(quant_blocks, "rows", p.rows = 5, p.gated = true);
    expect_refusal(quant_instance_for(BF16, E4M3)->quant_blocks(NULL, launch), "params");
    expect_no_launch(launch);
}
