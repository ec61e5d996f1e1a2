/* Dispatch and the whole layer. In FP8 both take bf16 tokens, and quantise them. */
#include "emulator/counts.h"
#include "shared.h"

#include <string.h>

static moe_dispatch_params dispatch_params(const bench_case *c) {
    moe_dispatch_params p = {.gating = gating_params(c), .plan = plan_params()};
    const int width = c->model.hidden;
    if (is_fp8(c))
        p.quant = (moe_quant_params){
            .width = width, .in = on_device("x"), .out = on_device("rows"), .scales = output_scales(c)};
    else
        p.permute = (moe_permute_params){.width = width, .in = on_device("x"), .out = on_device("rows")};
    return p;
}

static void prepare_dispatch(const bench_case *c) {
    add_logits(c);
    add_random("x", ACTIVATIONS, wide_type(c), c->tokens, c->model.hidden);
    add_routing(c);
    add_maps(c);
    add_output_rows(c, c->kind->type, slots_of(c));
    const moe_dispatch_params p = dispatch_params(c);
    add_workspace(moe_dispatch_workspace_bytes(&p));
}

static moe_status run_dispatch(const bench_case *c, moe_launch launch) {
    const moe_dispatch_params p = dispatch_params(c);
    return call("bench_dispatch", &p, launch);
}

static void check_dispatch(const bench_case *c) {
    check_gating(c);
    check_plan(c);
    EACH_SAMPLE(token, c->tokens, SAMPLED_ROWS / 4) {
        const quantised_row expected =
            is_fp8(c) ? expected_codes(c, token) : (quantised_row){download_row("x", token), NULL};
        expect_copies(c, token, expected);
    }
}

const operation dispatch_operation = {
    "dispatch",     USES_ROUTING | USES_LOGITS | USES_HIDDEN, TAKES_ROWS, true, prepare_dispatch, run_dispatch,
    check_dispatch,
};

static moe_layer_params layer_params(const bench_case *c) {
    return (moe_layer_params){
        .gating = gating_params(c),
        .hidden = c->model.hidden,
        .intermediate = c->model.intermediate,
        .up = weights_params(c, true),
        .down = weights_params(c, false),
        .in = on_device("x"),
        .out = on_device("out"),
        .weight_only = c->kind->format == MOE_FORMAT_FP8 && !is_fp8(c),
        .workspace = on_device("workspace"),
        .workspace_bytes = workspace_bytes(),
    };
}

static void prepare_layer(const bench_case *c) {
    add_logits(c);
    add_random("x", ACTIVATIONS, wide_type(c), c->tokens, c->model.hidden);
    add_routing(c);
    add_weights(c);
    add_numbers("out", wide_type(c), c->tokens, c->model.hidden);
    const moe_layer_params p = layer_params(c);
    add_workspace(moe_layer_workspace_bytes(&p));
}

static moe_status run_layer(const bench_case *c, moe_launch launch) {
    const moe_layer_params p = layer_params(c);
    return call("bench_layer", &p, launch);
}

/* A stress test checks as many as the reference can do in a moment. */
static int checked_tokens(const bench_case *c) {
    return c->seed && !moe_emulator_counts ? (int)moe_min(256, 2 + (int64_t)(2e10 * c->tokens / flops_of(c))) : 2;
}

static void check_layer(const bench_case *c) {
    const int hidden = c->model.hidden, top_k = c->model.top_k;
    const int32_t *ids = download("ids");
    const float *weights = download("weights");
    check_gating(c);
    /* Which weights had to be read is known only now. */
    need_weights_of(c, ids);
    int64_t *tokens = host_array(c->tokens, sizeof *tokens);
    int32_t *experts = host_array(slots_of(c), sizeof *experts);
    int count = 0;
    EACH_SAMPLE(token, c->tokens, checked_tokens(c)) {
        memcpy(&experts[count * top_k], &ids[token * top_k], top_k * sizeof *ids);
        tokens[count++] = token;
    }
    const float *row = expected_expert_rows(c, tokens, count, experts, top_k);
    for (const int64_t *token = tokens; token < tokens + count; token++) {
        double *expected = host_array(hidden, sizeof(double));
        for (int j = 0; j < top_k; j++, row += hidden)
            for (int i = 0; i < hidden; i++) expected[i] += weights[*token * top_k + j] * row[i];
        expect_values("out", wide_type(c), *token, expected, expert_tolerance(c));
    }
}

const operation layer_operation = {
    "layer",     USES_ROUTING | USES_LOGITS | USES_HIDDEN | USES_WEIGHTS, TAKES_WEIGHTS, true, prepare_layer, run_layer,
    check_layer,
};
