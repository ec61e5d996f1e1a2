/* Exact results, on every path. The projections' weights are zeros, so an expert's result is down's bias. */
#include "layer/fixture.h"
#include "support/memory.h"

#include <string.h>

enum { WIDTH = 16, PITCH = WIDTH + 1, MOST = 8 };

/* Every token is the same. Each slot's score is 1. */
typedef struct exact_layer {
    moe_gating_params gating; /* sizes and options, but no tokens and no arrays */
    int32_t ids[MOST];
    const int32_t *expert_map;
    double results[MOST]; /* of each local expert, in every column */
    double want;
} exact_layer;

static void *repeated(const void *row, size_t bytes, int times) {
    char *rows = host_zeros(bytes * times);
    for (int i = 0; i < times; i++) memcpy(rows + i * bytes, row, bytes);
    return to_device(rows, bytes * times);
}

static moe_layer_params make_params(const exact_layer *c, int tokens) {
    moe_layer_params p = {.gating = c->gating, .hidden = WIDTH, .intermediate = WIDTH, .out_stride = PITCH};
    p.gating.tokens = tokens, p.gating.score = MOE_SCORE_SIGMOID;
    p.gating.logits = repeated(&(float){200}, sizeof(float), tokens * p.gating.experts);
    p.gating.given_ids = repeated(c->ids, sizeof(int32_t) * p.gating.top_k, tokens);
    if (c->expert_map) p.gating.expert_map = to_device(c->expert_map, sizeof(int32_t) * p.gating.experts);

    uint16_t bias[MOST * WIDTH];
    for (int i = 0; i < COUNT(bias); i++) number_store(BF16, bias, i, c->results[i / WIDTH]);
    p.down.bias = to_device(bias, sizeof bias);
    p.up.data = p.down.data = device_filled(sizeof(uint16_t[MOST][2 * WIDTH][WIDTH]), 0);
    p.in = device_filled(sizeof(uint16_t) * tokens * WIDTH, 0);
    p.out = (uint16_t *)device_poisoned(sizeof(uint16_t) * (1 + tokens * PITCH)) + 1;
    p.workspace_bytes = moe_layer_workspace_bytes(&p);
    p.workspace = device_poisoned(p.workspace_bytes);
    return p;
}

/* Tokens from `live` on, and those that are finished, get zeros. */
static void expect_output(const moe_layer_params *p, double want, int live, const bool *finished) {
    expect_ok(layer_bf16(p, default_launch));
    const uint16_t *out = to_host(p->out, sizeof *out * p->gating.tokens * PITCH);
    for (int t = 0; t < p->gating.tokens; t++) {
        const double sum = t < live && !(finished && finished[t]) ? want : 0;
        for (int i = t * PITCH; i < t * PITCH + WIDTH; i++)
            expect(number_load(BF16, out, i) == sum, "token %d has %g, not %g", t, number_load(BF16, out, i), sum);
        expect(out[t * PITCH + WIDTH] == UINT16_MAX, "the gap after token %d is written", t);
    }
}

static const int token_counts[] = {MOE_DECODE_TOKENS, MOE_DECODE_TOKENS + 1, 130};

static void check_exact(exact_layer c) {
    for (int i = 0; i < COUNT(token_counts); i++) {
        describe_case("%d tokens", token_counts[i]);
        const moe_layer_params p = make_params(&c, token_counts[i]);
        expect_output(&p, c.want, p.gating.tokens, NULL);
    }
}

TestSuite(edge_cases, .init = shrink_chip);

Test(edge_cases, a_lone_renormalized_slot_is_scaled) {
    check_exact((exact_layer){
        {.experts = 2, .top_k = 1, .renormalize = true, .scale = 2.5F}, .ids = {1}, .results = {NAN, 4}, .want = 10});
}

Test(edge_cases, an_expert_named_twice_counts_twice) {
    check_exact((exact_layer){
        {.experts = 3, .top_k = 2, .renormalize = true}, .ids = {2, 2}, .results = {NAN, NAN, 8}, .want = 8});
}

Test(edge_cases, ids_outside_the_map_and_other_ranks_experts_add_nothing) {
    check_exact((exact_layer){{.experts = 4, .top_k = 4, .local_experts = 2},
                              .ids = {3, 1000000, -1, 0},
                              .expert_map = (int32_t[]){-1, -1, 0, 1},
                              .results = {NAN, 6},
                              .want = 6});
}

/* In the order of the experts the sum would be 1. */
Test(edge_cases, slots_are_summed_in_their_own_order) {
    check_exact((exact_layer){{.experts = 3, .top_k = 3}, .ids = {0, 2, 1}, .results = {0x1p24, -0x1p24, 1}});
}

Test(edge_cases, the_sum_is_rounded_once) {
    check_exact((exact_layer){{.experts = 8, .top_k = 8},
                              .ids = {0, 1, 2, 3, 4, 5, 6, 7},
                              .results = {256, 1, 1, 1, 1, 1, 1, 1},
                              .want = 264});
}

/* The padding is memory that nothing wrote. With no live token, no expert is active. */
Test(edge_cases, finished_and_padding_tokens_reach_no_expert) {
    const exact_layer c = {{.experts = 2, .top_k = 1, .shared_experts = 1}, .ids = {1}, .results = {NAN, 2, 5}};
    for (int i = 0; i < 2 * COUNT(token_counts); i++) {
        const int32_t tokens = token_counts[i / 2], live = i % 2 * (tokens - 2);
        describe_case("%d live tokens of %d", live, tokens);
        moe_layer_params p = make_params(&c, tokens);
        bool *finished = host_zeros(tokens);
        finished[1] = true;
        p.gating.finished = to_device(finished, tokens);
        p.gating.live_tokens = to_device(&live, sizeof live);
        p.in = device_unwritten(sizeof(uint16_t) * tokens * WIDTH);
        expect_cuda(cudaMemset((void *)p.in, 0, sizeof(uint16_t) * live * WIDTH));
        expect_output(&p, 7, live, finished);
    }
}
