/* The settings that docs/migration.md gives for other libraries' routers, against those routers' own definitions. */
#include "gating/case.h"

enum { TOKENS = 20, EXPERTS = 32, TOP_K = 4 };

static gating_case router(moe_score score, bool renormalize) {
    return (gating_case){.types = plain_types(F32),
                         .p = {.logits = random_array(F32, TOKENS * EXPERTS, 3),
                               .tokens = TOKENS,
                               .experts = EXPERTS,
                               .top_k = TOP_K,
                               .score = score,
                               .renormalize = renormalize}};
}

/* The best of `keys` win, and their `scores` are the weights, or with `normalized` their shares of the winners' sum. */
static void expect_top(gating_result got, int token, double *keys, const double *scores, bool normalized) {
    const int32_t *ids = (int32_t *)got.ids + token * TOP_K;
    const float *weights = (float *)got.weights + token * TOP_K;
    double sum = 0;
    for (int slot = 0; slot < TOP_K; slot++) {
        int best = 0;
        for (int e = 1; e < EXPERTS; e++) best = keys[e] > keys[best] ? e : best;
        expect(ids[slot] == best, "token %d, slot %d has id %d, not %d", token, slot, ids[slot], best);
        keys[best] = -INFINITY;
        sum += scores[best];
    }
    for (int slot = 0; slot < TOP_K; slot++) {
        const double want = scores[ids[slot]] / (normalized ? sum : 1);
        expect(is_close(weights[slot], want, 5e-6 * want), "token %d has weight %g, not %g", token, weights[slot],
               want);
    }
}

static void expect_top_of_softmax(const gating_case *c, double cap, const float *bias, bool normalized) {
    const gating_result got = run_case(c);
    for (int token = 0; token < TOKENS; token++) {
        double keys[EXPERTS], probabilities[EXPERTS], sum = 0;
        for (int e = 0; e < EXPERTS; e++) {
            const double x = ((const float *)c->p.logits)[token * EXPERTS + e];
            keys[e] = (cap > 0 ? cap * tanh(x / cap) : x) + (bias ? bias[e] : 0);
            sum += probabilities[e] = exp(keys[e]);
        }
        for (int e = 0; e < EXPERTS; e++) probabilities[e] /= sum;
        expect_top(got, token, keys, probabilities, normalized);
    }
}

Test(peers, sglangs_softmax_caps_the_logits_and_then_adds_its_bias_to_them) {
    const float caps[] = {0, 4, 30, 1e6F};
    for (int i = 0; i < COUNT(caps) * 4; i++) {
        gating_case c = router(MOE_SCORE_SOFTMAX, i % 2);
        c.p.soft_cap = caps[i / 4];
        c.p.logit_bias = i % 4 >= 2 ? random_array(F32, EXPERTS, 1) : NULL;
        expect_top_of_softmax(&c, caps[i / 4], c.p.logit_bias, i % 2);
    }
}

Test(peers, sglangs_sigmoid_ranks_by_its_bias_and_weighs_without_it) {
    gating_case c = router(MOE_SCORE_SIGMOID, true);
    c.p.select_bias = random_array(F32, EXPERTS, 0.3);
    const gating_result got = run_case(&c);
    for (int token = 0; token < TOKENS; token++) {
        double keys[EXPERTS], sigmoids[EXPERTS];
        for (int e = 0; e < EXPERTS; e++) {
            sigmoids[e] = 1 / (1 + exp(-(double)((const float *)c.p.logits)[token * EXPERTS + e]));
            keys[e] = sigmoids[e] + c.p.select_bias[e];
        }
        expect_top(got, token, keys, sigmoids, true);
    }
}

/* A softmax over the winners is the winners' shares of a softmax over all. */
Test(peers, sonicmoes_two_flags_are_the_score_and_renormalize) {
    for (int i = 0; i < 4; i++) {
        const bool is_softmax_over_topk = i / 2, norm_topk_probs = i % 2;
        const gating_case c =
            router(is_softmax_over_topk ? MOE_SCORE_TOPK_SOFTMAX : MOE_SCORE_SOFTMAX, norm_topk_probs);
        expect_top_of_softmax(&c, 0, NULL, is_softmax_over_topk || norm_topk_probs);
    }
}
