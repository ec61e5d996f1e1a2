/* Every type, score and way of selecting, and the routers of real models. */
#include "gating/case.h"
#include "support/capture.h"

Test(modes, every_type_with_every_score_and_selection) {
    enum { PLAIN, BIASED, GROUPED, BIASED_AND_GROUPED, GIVEN, SELECTIONS };
    for (int i = 0; i < TYPE_COMBINATIONS * COUNT(scores) * SELECTIONS * 2; i++) {
        const int mode = i / TYPE_COMBINATIONS, selection = mode / 2 % SELECTIONS;
        gating_case c = {.types = nth_types(i),
                         .p = {.tokens = 3, .experts = 48, .top_k = 5, .shared_experts = 1},
                         .mask = true,
                         .probabilities = true};
        c.p.logits = random_array(c.types.logit, 3 * 48, 2);
        c.p.renormalize = mode % 2;
        c.p.score = scores[mode / 2 / SELECTIONS];
        if (selection == BIASED || selection == BIASED_AND_GROUPED) c.p.select_bias = random_array(F32, 48, 0.2);
        if (selection == GROUPED || selection == BIASED_AND_GROUPED) c.p.groups = 6, c.p.top_groups = 2;
        if (selection == BIASED_AND_GROUPED) c.p.group_score = MOE_GROUP_TOP2;
        if (selection == GIVEN) c.p.given_ids = hostile_ids(c.types.id_size, 3 * 5, 48);
        expect(check_case(&c) >= 2, "too many near ties");
        release_buffers();
    }
}

Test(modes, the_routers_of_real_models_on_few_and_many_tokens) {
    static const struct {
        int experts, top_k;
        moe_score score;
        bool renormalize, bias;
        int groups, top_groups;
        moe_group_score group_score;
    } models[] = {
        {8, 2, MOE_SCORE_SOFTMAX, .renormalize = true},
        {40, 8, .score = MOE_SCORE_TOPK_SOFTMAX},
        {60, 4, .score = MOE_SCORE_SOFTMAX},
        {128, 4, .score = MOE_SCORE_TOPK_SOFTMAX},
        {128, 8, MOE_SCORE_SOFTMAX, .renormalize = true},
        {160, 6, MOE_SCORE_SOFTMAX, .groups = 8, .top_groups = 3},
        {160, 8, MOE_SCORE_SIGMOID, true, .bias = true},
        {256, 8, MOE_SCORE_SIGMOID, true, true, 8, 4, MOE_GROUP_TOP2},
        {384, 6, MOE_SCORE_SQRT_SOFTPLUS, true, .bias = true},
        {512, 10, MOE_SCORE_SOFTMAX, .renormalize = true},
        {512, 22, MOE_SCORE_SIGMOID, true, .bias = true},
        {896, 16, MOE_SCORE_SIGMOID, true, .bias = true},
    };
    const int batches[] = {5, 259};
    for (int i = 0; i < COUNT(models) * COUNT(batches); i++) {
        const __typeof__(*models) *m = models + i / COUNT(batches);
        const int tokens = batches[i % COUNT(batches)];
        gating_case c = {.types = plain_types(m->bias ? F32 : BF16),
                         .p = {.tokens = tokens,
                               .experts = m->experts,
                               .top_k = m->top_k,
                               .score = m->score,
                               .renormalize = m->renormalize,
                               .groups = m->groups,
                               .top_groups = m->top_groups,
                               .group_score = m->group_score}};
        c.p.logits = random_array(c.types.logit, tokens * m->experts, 1.5);
        if (m->bias) c.p.select_bias = random_array(F32, m->experts, 0.1);
        const moe_gating_params p = device_params(&c);
        const moe_launch launch = begin_capture(0);
        expect_ok((m->bias ? gating_F32_F32_32 : gating_BF16_F32_32)(&p, launch));
        const capture graph = end_capture(launch);
        expect(blocks_launched(&graph, "registers") > 0, "the router left the registers");
        replay(&graph);
        expect(expect_reference(&c, fetch_result(&c, &p)) >= tokens * 4 / 5, "too many near ties");
        release_buffers();
    }
}

Test(modes, the_largest_shapes_fit) {
    const int most = MOE_GATING_MOST_EXPERTS;
    for (int i = 0; i < 3; i++) {
        gating_case c = {
            .types = plain_types(float_types[i]),
            .p = {.tokens = 1, .experts = most, .top_k = i == 2 ? most : 300, .score = scores[i], .renormalize = true}};
        c.p.logits = random_array(c.types.logit, most, 1);
        if (i == 1) c.p.select_bias = random_array(F32, most, 1), c.p.groups = 128, c.p.top_groups = 9;
        cr_assert_eq(check_case(&c), 1);
    }
}

Test(modes, scores_are_accurate_for_ordinary_logits) {
    enum { EXPERTS = 2048 };
    double logits[EXPERTS], want[EXPERTS];
    int32_t ids[EXPERTS];
    for (int e = 0; e < EXPERTS; e++) logits[e] = e * 16.0 / EXPERTS - 8, ids[e] = e;
    for (int i = 0; i < COUNT(scores); i++) {
        const gating_case c = {.types = plain_types(F32),
                               .p = {.logits = values_as(F32, logits, EXPERTS),
                                     .given_ids = ids,
                                     .tokens = 1,
                                     .experts = EXPERTS,
                                     .top_k = EXPERTS,
                                     .score = scores[i]}};
        const float *got = run_case(&c).weights;
        reference_gating_weights(&c.p, F32, logits, ids, want);
        for (int e = 0; e < EXPERTS; e++)
            expect(is_close(got[e], want[e], 2e-6 * want[e]), "logit %g scores %.9g, not %.9g", logits[e], got[e],
                   want[e]);
    }
}

Test(modes, every_16_bit_value_ranks_in_its_place) {
    enum { VALUES = 1 << 16, EXPERTS = 8 };
    /* Rows of consecutive codes, each overlapping the next, and then rows that mix signs. */
    const int tokens = VALUES / (EXPERTS - 1) + 1;
    uint16_t *codes = host_zeros(2 * tokens * EXPERTS * sizeof *codes);
    for (int i = 0; i < tokens * EXPERTS; i++) {
        codes[i] = i - i / EXPERTS;
        codes[tokens * EXPERTS + i] = codes[i] / 2 | codes[i] << 15;
    }
    for (number_type type = F16; type <= BF16; type++) {
        const gating_case c = {.types = plain_types(type),
                               .p = {.logits = codes,
                                     .tokens = 2 * tokens,
                                     .experts = EXPERTS,
                                     .top_k = EXPERTS,
                                     .score = MOE_SCORE_TOPK_SOFTMAX}};
        cr_assert_eq(check_case(&c), 2 * tokens);
    }
}
