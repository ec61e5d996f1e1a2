/* The layer from an engine's own ids and weights. */
#include "layer/fixture.h"
#include "support/memory.h"
#include "support/random.h"

TestSuite(routed, .init = shrink_chip);

static capture check_routed(layer_case c) {
    const layer_fixture layer = make_layer(c);
    const moe_routed_layer_params p = routed_params(&layer);
    const moe_launch launch = begin_capture(c.launch_flags);
    expect_ok(layer_instances[c.precision].routed(&p, launch));
    const capture captured = end_capture(launch);
    replay(&captured);
    expect_reference_layer(&layer);
    release_buffers();
    return captured;
}

Test(routed, local_ids_need_no_launch_of_their_own) {
    const int tokens[] = {8, 9, 2800};
    for (int i = 0; i < 2 * COUNT(tokens); i++) {
        layer_case c = small_layer(i % 2 ? LAYER_FP8 : LAYER_BF16, tokens[i / 2], 6, 3);
        c.hidden = c.intermediate = 16, c.gating.local_experts = 2;
        c.repeats_ids = c.addend = true, c.weight_input = i == 2;
        const capture captured = check_routed(c);
        expect(!blocks_launched(&captured, "localise"), "the ids were copied");
    }
}

Test(routed, it_takes_global_ids_a_scale_and_shared_experts) {
    static const int32_t map[] = {-1, 2, -1, 0, -1, 1};
    for (int i = 0; i < 12; i++) {
        layer_case c = small_layer(i % 4 == 3 ? LAYER_FP8 : LAYER_BF16, i < 6 ? 19 : 5, 6, 4);
        c.gating.local_experts = 3;
        if (i % 3 == 0) c.gating.first_expert = 2;
        if (i % 3 == 1) c.gating.expert_map = map;
        c.gating.scale = i % 2 ? 2.5F : 0, c.gating.shared_experts = i % 4 / 2 * 2,
        c.gating.shared_weight = i == 2 ? 0.5F : 0;
        c.weight_input = i % 5 == 0, c.launch_flags = i % 2;
        check_routed(c);
    }
}

/* Transformers counts only a rank's experts, and gives the other ranks' slots the id after them. */
Test(routed, top_k_may_exceed_the_experts) {
    for (int tokens = 8; tokens <= 9; tokens++) {
        layer_case c = small_layer(LAYER_BF16, tokens, 8, 5);
        c.gating.local_experts = 2;
        const layer_fixture layer = make_layer(c);
        moe_routed_layer_params p = routed_params(&layer);
        p.gating.experts = 2, p.gating.local_experts = 0;
        expect_ok(routed_layer_bf16(&p, default_launch));
        expect_reference_layer(&layer);
    }
}

Test(routed, random_layers) {
    for (int seed = 0; seed < 16; seed++) {
        random_seed(seed);
        layer_case c = random_layer(seed % 2 ? LAYER_FP8 : LAYER_BF16, random_between(6, 30));
        bool *finished = host_zeros(c.gating.tokens);
        const int32_t live = random_between(0, c.gating.tokens);
        finished[1] = true;
        c.gating.finished = one_in(3) ? finished : NULL, c.gating.live_tokens = one_in(3) ? &live : NULL;
        c.returns_routing = false;
        check_routed(c);
    }
}

Test(routed, it_needs_its_routing_and_refuses_what_only_gating_could_honour) {
    const layer_fixture layer = make_layer(small_layer(LAYER_BF16, 2, 4, 2));
    const moe_routed_layer_params sound = routed_params(&layer);
    const moe_launch launch = begin_capture(0);
    expect_refusal_after(routed_layer_bf16, sound, launch, "ids", p.gating.ids = NULL);
    expect_refusal_after(routed_layer_bf16, sound, launch, "weights", p.gating.weights = NULL);
    expect_refusal_after(routed_layer_bf16, sound, launch, "overlap", p.gating.weights = p.gating.ids);
    expect_refusal_after(routed_layer_bf16, sound, launch, "top_k", p.gating.top_k = 0);
    expect_refusal_after(routed_layer_bf16, sound, launch, "top_k", p.gating.top_k = INT32_MAX);
    expect_refusal_after(routed_layer_bf16, sound, launch, "tokens", p.gating.top_k = 5,
                         p.gating.tokens = INT32_MAX / 4);
    expect_refusal_after(routed_layer_bf16, sound, launch, "gating", p.gating.renormalize = true);
    expect_refusal_after(routed_layer_bf16, sound, launch, "router", p.router.data = p.in);
    cr_assert_eq(end_capture(launch).launches, 0);
}
