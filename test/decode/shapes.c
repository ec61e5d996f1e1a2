/* Which calls take one launch, and that launch on every kind of shape and routing. */
#include "decode/one_launch.h"
#include "emulator/counts.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/schedule.h"

TestSuite(shapes, .init = shrink_chip);
TestSuite(properties, .init = shrink_chip);

Test(shapes, ten_models_take_one_launch_in_every_format) {
    const moe_gating_params routings[] = {
        {.experts = 8, .top_k = 2, .renormalize = true},              /* Mixtral */
        {.experts = 40, .top_k = 8, .score = MOE_SCORE_TOPK_SOFTMAX}, /* Granite */
        {.experts = 128, .top_k = 8, .renormalize = true},            /* Qwen3 */
        {.experts = 512, .top_k = 10, .renormalize = true},           /* Qwen3.5 */
        {.experts = 256,
         .top_k = 8,
         .score = MOE_SCORE_SIGMOID,
         .groups = 8,
         .top_groups = 4,
         .group_score = MOE_GROUP_TOP2},                                /* DeepSeek-V3 */
        {.experts = 384, .top_k = 6, .score = MOE_SCORE_SQRT_SOFTPLUS}, /* DeepSeek-V4 */
        {.experts = 160, .top_k = 8, .score = MOE_SCORE_SIGMOID},       /* GLM-4.5 */
        {.experts = 896, .top_k = 16, .score = MOE_SCORE_SIGMOID},      /* Kimi-K3 */
        {.experts = 128, .top_k = 4, .score = MOE_SCORE_TOPK_SOFTMAX},  /* gpt-oss */
        {.experts = 512, .top_k = 22, .score = MOE_SCORE_SIGMOID},      /* Nemotron-3 */
    };
    for (layer_precision precision = 0; precision < LAYER_PRECISIONS; precision++)
        for (int model = 0; model < COUNT(routings); model++) {
            layer_case c = {precision, routings[model], .hidden = 32, .intermediate = 32, .returns_routing = true};
            c.gating.tokens = (model + precision) % 4 ? 1 : 8;
            c.select_bias = c.gating.score >= MOE_SCORE_SIGMOID;
            if (c.select_bias) c.gating.renormalize = true, c.gating.scale = 2.5F;
            c.gating.local_experts = (int32_t)moe_min(c.gating.experts, 128); /* few weights to make */
            c.recipe = random_weights_recipe(layer_instances[precision].format);
            check_one_launch(c);
        }
}

Test(shapes, batch_invariant_calls_take_the_general_path) {
    layer_case c = small_layer(LAYER_BF16, 2, 8, 2);
    c.batch_invariant = true;
    expect(!is_one_launch(check_layer(c)), "it took one launch");
}

Test(shapes, so_do_chips_without_cooperative_launches) {
    setenv("MOE_EMULATE_COOPERATIVE", "0", 1);
    const capture captured = check_layer(small_layer(LAYER_FP8, 2, 8, 2));
    expect(!moe_emulator_counts || !is_one_launch(captured), "it took one launch");
}

Test(shapes, a_token_may_name_an_expert_again_and_again) {
    for (int i = 0; i < 8; i++) {
        layer_case c = small_layer(i % 2 ? LAYER_FP8 : LAYER_BF16, i / 4 ? 8 : 1, 6, 5);
        c.repeats_ids = c.bias = true, c.weight_input = i / 2 % 2;
        check_both_calls(c);
    }
}

/* 528 slots leave a small chip room for only eight warps. */
Test(shapes, slots_may_outnumber_threads) {
    layer_case c = small_layer(LAYER_FP8, 8, 70, 65);
    c.hidden = c.intermediate = c.shared.intermediate = 16;
    check_both_calls(c);
}

Test(shapes, a_rank_may_have_no_work) {
    bool finished[] = {true, true};
    layer_case c = small_layer(LAYER_FP8, 2, 8, 2);
    c.gating.finished = finished, c.residual = true, c.shared.intermediate = 16;
    check_one_launch(c);
}

Test(shapes, tokens_may_be_too_wide_for_shared_memory) {
    for (int i = 0; i < 2; i++) {
        layer_case c = small_layer(i ? LAYER_FP8 : LAYER_BF16, 8, 1, 1);
        c.hidden = chip_architecture() == 89 ? 1288 : chip_architecture() == 80 ? 5384 : 9480, c.intermediate = 8;
        c.hidden += 8 * i, c.intermediate += 8 * i;
        check_one_launch(c);
    }
}

Test(shapes, a_graph_follows_its_inputs_and_repeats_its_bits) {
    layer_case c = small_layer(LAYER_FP8, 5, 16, 3);
    c.router = ROUTER_16_BIT, c.shared.intermediate = 144, c.shared.gate = c.returns_routing = true;
    c.launch_flags = MOE_LAUNCH_PDL;
    layer_fixture layer = make_layer(c);
    const capture captured = capture_layer(&layer);
    for (int step = 0; step < 3; step++) {
        renew_inputs(&layer);
        replay(&captured);
        expect_reference_layer(&layer);
    }
    const void *first = to_host(layer.device.out, layer_out_bytes(&layer));
    replay(&captured); /* in a workspace that is full of the last call */
    expect_same_bytes(to_host(layer.device.out, layer_out_bytes(&layer)), first, layer_out_bytes(&layer));
}

Test(shapes, weights_are_read_once_and_tokens_once_a_block) {
    if (!moe_emulator_counts) cr_skip_test("only the emulator counts");
    layer_case c = small_layer(LAYER_BF16, 4, 2, 2);
    c.hidden = c.intermediate = 256;
    layer_fixture layer = make_layer(c);
    const moe_launch_counts *counts = NULL;
    expect_ok(call_layer(&layer, default_launch));
    expect(moe_emulator_counts(&counts) == 1, "more than one launch");

    /* Each of down's 16 units reads the 8 slots' activations. Polling the barrier adds a little; fetching the tokens
     * for each of up's 64 units would add 15%. */
    const uint64_t row = 2 * 256, bytes = row * (2 * 3 * 256 + counts->grid[0] * 4 + 16 * 8);
    expect(32 * counts->loads.requested < bytes + bytes / 12, "%d sectors", (int)counts->loads.requested);
}

/* Widths reach several steps in every format. With 40 multiprocessors, most teams have no unit. */
static void check_random_layers(int first_seed, int count) {
    for (int seed = first_seed; seed < first_seed + count; seed++) {
        random_seed(seed);
        layer_case c = random_layer(seed % LAYER_PRECISIONS, one_in(8) ? 9 : random_between(1, 8));
        const int unit = moe_format_width_unit(layer_instances[c.precision].format);
        int *widths[] = {&c.hidden, &c.intermediate, c.shared.intermediate ? &c.shared.intermediate : &c.hidden};
        *RANDOM_CHOICE(widths) = unit * random_between(1, 640 / unit);
        c.gating.experts = (int32_t)moe_min(c.gating.experts, 6), c.gating.first_expert %= c.gating.experts;
        c.batch_invariant = false;
        check_both_calls(c);
    }
}

UNDER_SEVERAL_SCHEDULES(random_layers) { check_random_layers(first_seed, 2 * LAYER_PRECISIONS); }

Test(properties, random_layers_on_many_multiprocessors) {
    setenv("MOE_EMULATE_SMS", "40", 1);
    setenv("MOE_EMULATE_SEED", "4", 1);
    check_random_layers(0, LAYER_PRECISIONS);
}
