/* Whole blocks of published models, at a small width, in one call each. */
#include "layer/fixture.h"
#include "support/memory.h"

TestSuite(blocks, .init = shrink_chip);

/* As in the manual: the layer takes the normalised tokens, and adds its result to the residual stream in place. */
static void check_block(layer_case c) {
    c.hidden = 96, c.intermediate = 32, c.residual = c.returns_routing = true, c.launch_flags = MOE_LAUNCH_PDL;
    for (c.gating.tokens = 2; c.gating.tokens < 20; c.gating.tokens += 15) {
        layer_fixture layer = make_layer(c);
        layer.device.out = (void *)layer.device.residual;
        const capture captured = capture_layer(&layer);
        replay(&captured);
        expect_reference_layer(&layer);
        release_buffers();
    }
}

Test(blocks, qwen3_next) {
    check_block((layer_case){LAYER_BF16,
                             {.experts = 512, .top_k = 10, .renormalize = true},
                             .router = ROUTER_16_BIT,
                             .shared = {32, .gate = true}});
}

Test(blocks, deepseek_v3) {
    check_block((layer_case){LAYER_FP8,
                             {.experts = 256,
                              .top_k = 8,
                              .score = MOE_SCORE_SIGMOID,
                              .renormalize = true,
                              .scale = 2.5F,
                              .groups = 8,
                              .top_groups = 4,
                              .group_score = MOE_GROUP_TOP2},
                             .select_bias = true,
                             .router = ROUTER_F32,
                             .shared.intermediate = 32});
}

Test(blocks, llama4) {
    check_block((layer_case){LAYER_F16_FP8,
                             {.experts = 16, .top_k = 1, .score = MOE_SCORE_SIGMOID},
                             .recipe.fp8_scaling = MOE_FP8_ROW,
                             .weight_input = true,
                             .router = ROUTER_16_BIT,
                             .shared.intermediate = 64});
}

Test(blocks, gpt_oss) {
    check_block((layer_case){LAYER_MXFP4,
                             {.experts = 32, .top_k = 4, .score = MOE_SCORE_TOPK_SOFTMAX},
                             .activation = {MOE_GPT_OSS, MOE_GATE_INTERLEAVED, 7},
                             .bias = true,
                             .router = ROUTER_16_BIT});
}
