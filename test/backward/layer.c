/* moe_layer_forward and moe_layer_backward. */
#include "layer_fixture.h"
#include "support/schedule.h"

TestSuite(training, .init = shrink_chip);

static training_case small(layer_precision precision, int tokens, int experts, int top_k) {
    training_case c = {.layer = small_layer(precision, tokens, experts, top_k)};
    c.layer.hidden = 40, c.layer.intermediate = 24, c.layer.bias = true;
    return c;
}

UNDER_SEVERAL_SCHEDULES(layers) {
    shrink_chip();
    for (int seed = first_seed; seed < first_seed + 4; seed++) {
        random_seed(seed);
        const int experts = random_between(1, 5);
        training_case c = small(seed % 2 ? LAYER_F16 : LAYER_BF16, random_between(1, 40), experts,
                                random_between(1, (int)moe_min(experts, 3)));
        layer_case *l = &c.layer;
        l->hidden = 8 * random_between(1, 18), l->intermediate = 8 * random_between(1, 18);
        l->activation = (moe_activation){random_between(MOE_SILU, MOE_SITU), random_between(0, 2), one_in(3) ? 1 : 0};
        l->gating.score = random_between(MOE_SCORE_SOFTMAX, MOE_SCORE_SQRT_SOFTPLUS);
        l->gating.renormalize = one_in(2), l->gating.scale = one_in(3) ? 2.5F : 0, l->gating.shared_experts = one_in(3);
        l->gating.first_expert = one_in(3) ? random_between(0, experts - 1) : 0;
        l->weight_input = one_in(3), l->bias = one_in(2), l->select_bias = one_in(2), l->skewed = one_in(3);
        l->residual = one_in(3), l->returns_routing = one_in(2), l->gap = 8 * one_in(2);
        l->launch_flags = one_in(2) ? MOE_LAUNCH_PDL : 0;
        c.capacity = one_in(3) ? random_between(1, 12) : 0;
        c.routed = l->precision == LAYER_BF16 && one_in(2), c.f32 = one_in(2), c.adds_out_grad = one_in(2);
        check_training(c);
    }
}

Test(training, one_expert_takes_every_token_and_the_others_get_zeros) {
    training_case c = small(LAYER_F16, 200, 3, 1);
    c.layer.gating.renormalize = false;
    c.layer.gating.given_ids = host_zeros(200 * sizeof(int32_t));
    check_training(c);
}

Test(training, a_range_with_shared_experts_and_a_capacity) {
    for (int form = 0; form < 4; form++) {
        training_case c = small(LAYER_BF16, 30, 6, 3);
        c.layer.gating.first_expert = 2, c.layer.gating.local_experts = 2, c.layer.gating.shared_experts = 1;
        c.layer.gating.scale = 2, c.layer.returns_routing = true;
        c.layer.weight_input = form & 1, c.routed = form & 2, c.capacity = 9;
        check_training(c);
    }
}

/* The whole layer, and then two ranks. The first has fewer experts than a token has slots. */
Test(training, the_ranks_shares_add_up_to_one_ranks_gradients) {
    enum { TOKENS = 12, EXPERTS = 4, COUNT = TOKENS * EXPERTS };
    const int firsts[] = {0, 0, 1}, locals[] = {4, 1, 3};
    training_case c = small(LAYER_F16, TOKENS, EXPERTS, 3);
    c.frozen = UP_GRADS | DOWN_GRADS | BIAS_GRADS, c.layer.bias = false;
    training t = make_training(c);
    const moe_layer_params whole = t.device.forward.layer;
    const float *grads[3];
    t.device.logit_grads = device_poisoned(COUNT * sizeof(float)), t.device.logit_grads_stride = 0;
    for (int rank = 0; rank < 3; rank++) {
        moe_layer_params *p = &t.device.forward.layer;
        const int64_t up = moe_stride(whole.up.expert_stride, 48 * moe_stride(whole.up.row_stride, 40));
        const int64_t down = moe_stride(whole.down.expert_stride, 40 * moe_stride(whole.down.row_stride, 24));
        p->gating.first_expert = firsts[rank], p->gating.local_experts = locals[rank];
        p->up.data = (const uint16_t *)whole.up.data + firsts[rank] * up;
        p->down.data = (const uint16_t *)whole.down.data + firsts[rank] * down;
        t.device.forward.saved = device_unwritten(t.device.forward.saved_bytes);
        train(&t, default_launch);
        grads[rank] = to_host(t.device.logit_grads, COUNT * sizeof(float));
    }
    for (int i = 0; i < COUNT; i++)
        expect(is_close(grads[1][i] + grads[2][i], grads[0][i], 1e-5), "logit %d: %g + %g is not %g", i, grads[1][i],
               grads[2][i], grads[0][i]);
}

Test(training, a_map_skipped_tokens_and_capped_logits) {
    training_case c = small(LAYER_F16, 12, 4, 2);
    c.layer.gating.expert_map = (int32_t[]){1, -1, 0, -1}, c.layer.gating.local_experts = 2;
    c.layer.gating.finished = (bool[12]){[3] = true}, c.layer.gating.live_tokens = (int32_t[]){10};
    c.layer.gating.soft_cap = 1.5F;
    check_training(c);
}

Test(training, a_token_names_an_expert_twice) {
    training_case c = small(LAYER_BF16, 9, 3, 3);
    c.layer.repeats_ids = true;
    check_training(c);
}

Test(training, each_gradient_alone) {
    for (int wanted = 1; wanted < ALL_GRADS; wanted *= 2)
        for (int weight_input = 0; weight_input < 2; weight_input++) {
            training_case c = small(LAYER_BF16, 3, 2, 2);
            c.layer.hidden = 16, c.layer.intermediate = 8, c.layer.weight_input = weight_input;
            c.frozen = ALL_GRADS - wanted;
            check_training(c);
        }
}

Test(training, no_tokens_give_zeros) { check_training(small(LAYER_BF16, 0, 2, 1)); }

Test(training, a_second_step_has_the_same_bits_and_adds_to_f32) {
    setenv("MOE_EMULATE_SEED", "7", 1);
    training_case c = small(LAYER_BF16, 50, 4, 2);
    c.f32 = true;
    training t = make_training(c);
    const size_t in_bytes = moe_extent(50, t.in_grad.stride, 40) * 2, up_count = moe_extent(4 * 48, t.up.stride, 40);
    train(&t, default_launch);
    const void *in_grad = to_host(t.in_grad.device, in_bytes);
    const float *once = to_host(t.up.device, up_count * 4);

    t.device.up.add = t.device.down.add = true;
    train(&t, default_launch);
    expect_same_bytes(to_host(t.in_grad.device, in_bytes), in_grad, in_bytes);
    const float *twice = to_host(t.up.device, up_count * 4);
    for (size_t i = 0; i < up_count; i++)
        expect(twice[i] == 2 * once[i] || i % moe_stride(t.up.stride, 40) >= 40, "up[%zu] differs", i);
    expect_reference_training(&t, 2);
}

Test(training, a_capacity_needs_nothing_saved) {
    training_case c = small(LAYER_BF16, 20, 3, 2);
    c.capacity = 5;
    training t = make_training(c);
    const size_t bytes = layer_out_bytes(&t.layer);
    train(&t, default_launch);
    expect_reference_training(&t, 1);
    moe_layer_forward_params p = t.device.forward;
    p.saved = NULL, p.layer.out = device_poisoned(bytes);
    expect_ok(layer_forward_bf16(&p, default_launch));
    expect_same_bytes(to_host(p.layer.out, bytes), to_host(t.layer.device.out, bytes), bytes);
}

Test(training, nothing_saved_grows_with_hidden) {
    moe_layer_forward_params p = {
        .layer = {.gating = {.tokens = 16384, .experts = 128, .top_k = 8}, .hidden = 2048, .intermediate = 768}};
    const size_t bytes = moe_layer_saved_bytes(&p), slots = (size_t)16384 * 8;
    expect(bytes >= slots * 2 * 768 * 2 && bytes <= slots * (2 * 768 * 2 + 20) + 1024, "%zu bytes", bytes);
    p.layer.hidden *= 4;
    expect(moe_layer_saved_bytes(&p) == bytes, "a wider layer saves more");
}
