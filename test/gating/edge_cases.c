/* Faults that other routers have shipped, and corners of the rules, with results worked out by hand. */
#include "gating/case.h"

#define VALUES(...) ((const double[]){__VA_ARGS__})
#define IDS(...) ((const int32_t[]){__VA_ARGS__})
#define BIAS(...) ((const float[]){__VA_ARGS__})

/* One row in every logit type: alone, and as each token of a batch. */
static void expect_routing(moe_gating_params p, const double *logits, const int32_t *ids, const double *weights) {
    const int batches[] = {1, 130}, slots = moe_gating_slots(&p);
    for (int i = 0; i < COUNT(float_types) * COUNT(batches); i++) {
        gating_case c = {.types = plain_types(float_types[i / COUNT(batches)]), .p = p};
        c.p.tokens = p.given_ids ? 1 : batches[i % COUNT(batches)];
        void *rows = host_zeros(rows_bytes(c.types.logit, c.p.tokens, 0, p.experts));
        for (int e = 0; e < c.p.tokens * p.experts; e++) number_store(c.types.logit, rows, e, logits[e % p.experts]);
        c.p.logits = rows;
        const gating_result got = run_case(&c);
        for (int slot = 0; slot < c.p.tokens * slots; slot++) {
            const int32_t id = ((int32_t *)got.ids)[slot];
            const double weight = ((float *)got.weights)[slot], wanted = weights[slot % slots];
            expect(id == ids[slot % slots], "slot %d has id %d", slot, id);
            expect(is_close(weight, wanted, wanted == round(wanted) ? 0 : 5e-5), "slot %d has weight %.9g", slot,
                   weight);
        }
    }
}

#define EXPERTS(count, k) .experts = (count), .top_k = (k)

Test(edge_cases, a_row_of_nan_gets_the_first_experts_and_harms_no_other) {
    for (int i = 0; i < COUNT(scores) * 2; i++) {
        const moe_gating_params p = {EXPERTS(8, 3), .score = scores[i / 2], .renormalize = i % 2};
        expect_routing(p, VALUES(NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN), IDS(0, 1, 2), VALUES(0, 0, 0));

        gating_case c = {.types = plain_types(F32), .p = p};
        c.p.tokens = 1024;
        float *logits = random_array(F32, 1024 * 8, 1);
        c.p.logits = logits;
        gating_result before = run_case(&c);
        memset(logits + 5 * 8, POISON, 8 * sizeof(float));
        memcpy((int32_t *)before.ids + 5 * 3, IDS(0, 1, 2), 3 * sizeof(int32_t));
        memset((float *)before.weights + 5 * 3, 0, 3 * sizeof(float));
        expect_same_result(&c, run_case(&c), before);
    }
}

Test(edge_cases, nan_is_left_out_of_the_softmax) {
    expect_routing((moe_gating_params){EXPERTS(4, 2)}, VALUES(NAN, 1, 2, NAN), IDS(2, 1), VALUES(0.7311, 0.2689));
}

Test(edge_cases, minus_infinity_gives_distinct_ids_and_ranks_above_nan) {
    expect_routing((moe_gating_params){EXPERTS(4, 3)}, VALUES(4, -INFINITY, -INFINITY, -INFINITY), IDS(0, 1, 2),
                   VALUES(1, 0, 0));
    expect_routing((moe_gating_params){EXPERTS(4, 4)}, VALUES(NAN, -INFINITY, -NAN, -INFINITY), IDS(1, 3, 0, 2),
                   VALUES(0.5, 0.5, 0, 0));
}

Test(edge_cases, infinite_logits_share_the_softmax) {
    expect_routing((moe_gating_params){EXPERTS(3, 3)}, VALUES(9, INFINITY, INFINITY), IDS(1, 2, 0),
                   VALUES(0.5, 0.5, 0));
}

Test(edge_cases, losing_groups_stay_out_when_keys_are_negative) {
    const moe_gating_params p = {EXPERTS(4, 2), .score = MOE_SCORE_SIGMOID,
                                 .select_bias = BIAS(-0.6F, -0.7F, -0.9F, -1), .groups = 2, .top_groups = 1};
    expect_routing(p, VALUES(0, 0, 0, 0), IDS(0, 1), VALUES(0.5, 0.5));
}

Test(edge_cases, losing_groups_stay_out_when_keys_are_nan) {
    const moe_gating_params p = {EXPERTS(6, 3), .groups = 2, .top_groups = 1};
    expect_routing(p, VALUES(1, NAN, 1, NAN, 200, NAN), IDS(4, 3, 5), VALUES(1, 0, 0));
}

/* Groups of 20 leave gaps in the lanes that hold them, and a gap reads as NaN too. */
Test(edge_cases, a_groups_padding_never_wins) {
    double logits[160];
    for (int e = 0; e < 160; e++) logits[e] = NAN;
    int32_t ids[24];
    for (int slot = 0; slot < 24; slot++) ids[slot] = slot < 20 ? slot : slot + 20;
    logits[40] = -200, memmove(ids + 1, ids, 20 * sizeof *ids), ids[0] = 40;
    const moe_gating_params p = {EXPERTS(160, 24), .score = MOE_SCORE_SIGMOID, .groups = 8, .top_groups = 2};
    expect_routing(p, logits, ids, (const double[24]){0});
}

Test(edge_cases, a_soft_cap_tames_infinities_and_keeps_nan_out) {
    const moe_gating_params p = {EXPERTS(4, 4), .soft_cap = 1, .logit_bias = BIAS(9, 2, 0, -9)};
    expect_routing(p, VALUES(NAN, -INFINITY, INFINITY, NAN), IDS(1, 2, 0, 3), VALUES(0.5, 0.5, 0, 0));
}

Test(edge_cases, groups_are_scored_by_their_best_or_their_best_two) {
    moe_gating_params p = {EXPERTS(4, 2), .score = MOE_SCORE_SIGMOID, .select_bias = BIAS(0.4F, -0.4F, 0.1F, 0),
                           .groups = 2, .top_groups = 1};
    expect_routing(p, VALUES(0, 0, 0, 0), IDS(0, 1), VALUES(0.5, 0.5));
    p.group_score = MOE_GROUP_TOP2;
    expect_routing(p, VALUES(0, 0, 0, 0), IDS(2, 3), VALUES(0.5, 0.5));
}

Test(edge_cases, a_zero_sum_gives_zeros) {
    const float epsilons[] = {0, 0x1p-149F, 1e-20F};
    for (int i = 0; i < COUNT(epsilons); i++) {
        const moe_gating_params p = {EXPERTS(2, 2), .score = MOE_SCORE_SIGMOID, .renormalize = true,
                                     .epsilon = epsilons[i]};
        expect_routing(p, VALUES(-200, -200), IDS(0, 1), VALUES(0, 0));
    }
}

Test(edge_cases, ties_go_to_the_lower_id_and_the_zeros_tie) {
    const moe_gating_params p = {EXPERTS(4, 2), .renormalize = true};
    expect_routing(p, VALUES(2, 5, 5, 5), IDS(1, 2), VALUES(0.5, 0.5));
    expect_routing(p, VALUES(-1, -0.0, 0.0, -0.0), IDS(1, 2), VALUES(0.5, 0.5));
}

Test(edge_cases, saturated_scores_rank_by_their_logits) {
    expect_routing((moe_gating_params){EXPERTS(2, 1), .score = MOE_SCORE_SIGMOID}, VALUES(18, 30), IDS(1), VALUES(1));
}

Test(edge_cases, a_lone_renormalized_weight_is_exactly_the_scale) {
    for (int i = 0; i < COUNT(scores); i++) {
        const moe_gating_params p = {EXPERTS(3, 1), .score = scores[i], .renormalize = true, .scale = 2.5F};
        gating_case c = {.types = plain_types(F32), .p = p};
        c.p.tokens = 200;
        c.p.logits = random_array(F32, 200 * 3, 3);
        const float *weights = run_case(&c).weights;
        for (int t = 0; t < 200; t++) expect(weights[t] == 2.5F, "weight %d is %.9g", t, weights[t]);
    }
}

Test(edge_cases, ids_count_down_for_any_number_of_experts) {
    const int counts[] = {1, 3, 60, 288, 896, 1025, 2304, MOE_GATING_MOST_EXPERTS};
    for (int i = 0; i < COUNT(counts); i++) {
        const int experts = counts[i];
        float *logits = host_zeros(experts * sizeof *logits);
        for (int e = 0; e < experts; e++) logits[e] = e;
        const gating_case c = {.types = plain_types(F32),
                               .p = {.logits = logits, .tokens = 1, EXPERTS(experts, moe_min(6, experts))}};
        const gating_result got = run_case(&c);
        for (int j = 0; j < c.p.top_k; j++) cr_assert_eq(((int32_t *)got.ids)[j], experts - 1 - j);
        expect_reference(&c, got);
    }
}

Test(edge_cases, given_ids_never_read_outside_the_map) {
    const moe_gating_params p = {EXPERTS(4, 4), .score = MOE_SCORE_TOPK_SOFTMAX, .given_ids = IDS(3, 1000000, -1, 0),
                                 .expert_map = IDS(-1, -1, 0, 1), .local_experts = 2};
    expect_routing(p, VALUES(1, 7, 7, 1), IDS(1, -1, -1, -1), VALUES(0.5, 0, 0, 0.5));
}

Test(edge_cases, other_ranks_experts_keep_their_weights_and_shared_slots_follow) {
    moe_gating_params p = {EXPERTS(6, 4),      .renormalize = true, .scale = 4,        .first_expert = 2,
                           .local_experts = 2, .shared_experts = 2, .shared_weight = 3};
    expect_routing(p, VALUES(0, 0, 1, 1, 1, 1), IDS(0, 1, -1, -1, 2, 3), VALUES(1, 1, 1, 1, 3, 3));
    expect_routing(p, VALUES(0, 1, 1, 1, 1, 0), IDS(-1, 0, 1, -1, -1, -1), VALUES(1, 1, 1, 1, 3, 3));
    p.skip_with_experts = true;
    expect_routing(p, VALUES(0, 1, 1, 1, 1, 0), IDS(8, 0, 1, 8, 8, 8), VALUES(1, 1, 1, 1, 3, 3));
}

Test(edge_cases, weights_saturate_in_every_type) {
    for (int i = 0; i < TYPE_COMBINATIONS; i++) {
        gating_case c = {.types = nth_types(i),
                         .p = {.tokens = 1, EXPERTS(2, 1), .score = MOE_SCORE_SQRT_SOFTPLUS, .scale = -3e38F}};
        c.p.logits = values_as(c.types.logit, VALUES(0, INFINITY), 2);
        cr_assert_eq(number_load(c.types.weight, run_case(&c).weights, 0), -number_largest(c.types.weight));
    }
}
