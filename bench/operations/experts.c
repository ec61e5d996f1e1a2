/* Both projections with SwiGLU between them, from token rows to expert rows. In FP8 the tokens are already quantised.
 */
#include "shared.h"

static void prepare_experts(const bench_case *c) {
    const int intermediate = c->model.intermediate;
    add_planned_routing(c, "offsets, row_to_token");
    add_activations(c, "x", "x_scales", c->tokens, c->model.hidden);
    add_weights(c);
    need_weights_of(c, download("ids"));
    add_numbers("activated", c->kind->type, slots_of(c), intermediate)->needed = 0;
    if (is_fp8(c)) add_numbers("activated_scales", F32, slots_of(c), scale_blocks(intermediate))->needed = 0;
    add_numbers("rows", wide_type(c), slots_of(c), c->model.hidden);
    buffer *counter = add_indices("tile_counter", 1, 1);
    fill(counter, &(uint32_t){0}, sizeof(uint32_t));
    counter->needed = 0;
}

static moe_status run_experts(const bench_case *c, moe_launch launch) {
    const moe_up_params up = {
        .experts = c->model.experts,
        .hidden = c->model.hidden,
        .intermediate = c->model.intermediate,
        .rows = (int32_t)slots_of(c),
        .offsets = on_device("offsets"),
        .weights = weights_params(c, true),
        .in = on_device("x"),
        .in_scales = on_device("x_scales"),
        .row_to_token = on_device("row_to_token"),
        .tokens = c->tokens,
        .out = on_device("activated"),
        .out_scales = on_device("activated_scales"),
        .tile_counter = on_device("tile_counter"),
    };
    const moe_down_params down = {
        .experts = up.experts,
        .hidden = up.hidden,
        .intermediate = up.intermediate,
        .rows = up.rows,
        .offsets = up.offsets,
        .weights = weights_params(c, false),
        .in = up.out,
        .in_scales = up.out_scales,
        .out = on_device("rows"),
        .tile_counter = up.tile_counter,
    };
    MOE_TRY(call("bench_up", &up, launch));
    return call("bench_down", &down, launch);
}

static void check_experts(const bench_case *c) {
    const int32_t *ids = download("ids"), *slots = download("row_to_slot");
    EACH_SAMPLE(row, slots_of(c), 2) {
        const float *wanted = expected_expert_rows(c, &(int64_t){slots[row] / c->model.top_k}, 1, &ids[slots[row]], 1);
        double *expected = host_array(c->model.hidden, sizeof(double));
        for (int i = 0; i < c->model.hidden; i++) expected[i] = wanted[i];
        expect_values("rows", wide_type(c), row, expected, expert_tolerance(c));
    }
}

const operation experts_operation = {
    "experts",     USES_ROUTING | USES_HIDDEN | USES_WEIGHTS, TAKES_WEIGHTS, true, prepare_experts, run_experts,
    check_experts,
};
