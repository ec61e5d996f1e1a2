/* Gating and plan. */
#include "reference/gating.h"
#include "reference/plan.h"
#include "shared.h"

#include <string.h>

moe_gating_params gating_params(const bench_case *c) {
    const model *m = &c->model;
    return (moe_gating_params){
        .logits = on_device("logits"),
        .ids = on_device("ids"),
        .weights = on_device("weights"),
        .tokens = c->tokens,
        .experts = m->experts,
        .top_k = m->top_k,
        .score = m->score,
        .renormalize = m->score != MOE_SCORE_TOPK_SOFTMAX,
        .select_bias = on_device("select_bias"),
        .groups = m->groups,
        .top_groups = m->top_groups,
        .group_score = m->groups ? MOE_GROUP_TOP2 : MOE_GROUP_MAX,
    };
}

void add_routing(const bench_case *c) {
    add_indices("ids", c->tokens, c->model.top_k);
    add_numbers("weights", F32, c->tokens, c->model.top_k);
}

/* False if rounding could decide the ids either way. */
static bool expected_routing(const bench_case *c, int token, int32_t *ids, float *weights) {
    moe_gating_params p = gating_params(c);
    p.tokens = 1;
    p.logits = download_row("logits", token);
    p.select_bias = download("select_bias");
    p.ids = ids;
    p.weights = weights;
    double margin = 0;
    reference_gating(&p, (gating_types){wide_type(c), F32, sizeof(int32_t)}, &margin);
    return margin > gating_safe_margin;
}

void check_gating(const bench_case *c) {
    const int top_k = c->model.top_k;
    int32_t *ids = host_array(top_k, sizeof(int32_t));
    float *weights = host_array(top_k, sizeof(float));
    double *expected = host_array(top_k, sizeof(double));
    EACH_SAMPLE(token, c->tokens, SAMPLED_ROWS) {
        if (!expected_routing(c, (int)token, ids, weights)) continue;
        for (int j = 0; j < top_k; j++) expected[j] = weights[j];
        expect_bytes("ids", token, ids);
        expect_values("weights", F32, token, expected, 1e-5);
    }
}

static void prepare_gating(const bench_case *c) {
    add_logits(c);
    add_routing(c);
}

static moe_status run_gating(const bench_case *c, moe_launch launch) {
    const moe_gating_params p = gating_params(c);
    return call("bench_gating", &p, launch);
}

const operation gating_operation = {
    "gating", USES_ROUTING | USES_LOGITS, TAKES_FLOATS, false, prepare_gating, run_gating, check_gating,
};

static const char *const map_names[] = {"offsets", "slot_to_row", "row_to_slot", "row_to_token"};

void add_maps(const bench_case *c) {
    add_indices("offsets", 1, c->model.experts + 1);
    add_indices("slot_to_row", c->tokens, c->model.top_k);
    add_indices("row_to_slot", 1, slots_of(c));
    add_indices("row_to_token", 1, slots_of(c));
}

static moe_plan_params maps_at(void *(*place)(const char *)) {
    return (moe_plan_params){
        .offsets = place("offsets"),
        .slot_to_row = place("slot_to_row"),
        .row_to_slot = place("row_to_slot"),
        .row_to_token = place("row_to_token"),
    };
}

moe_plan_params plan_params(void) {
    moe_plan_params p = maps_at(on_device);
    p.workspace = on_device("workspace");
    p.workspace_bytes = workspace_bytes();
    return p;
}

static moe_plan_params with_input(moe_plan_params p, const bench_case *c, const void *ids) {
    p.tokens = c->tokens;
    p.experts = c->model.experts;
    p.top_k = c->model.top_k;
    p.ids = ids;
    return p;
}

/* In the order of map_names. */
static void expected_maps(const bench_case *c, const int32_t *maps[]) {
    const moe_plan_params p = with_input(maps_at(download), c, download("ids"));
    reference_plan(&p, sizeof(int32_t));
    const int32_t *const made[] = {p.offsets, p.slot_to_row, p.row_to_slot, p.row_to_token};
    memcpy(maps, made, sizeof made);
}

void check_plan(const bench_case *c) {
    const int32_t *maps[COUNT_OF(map_names)];
    expected_maps(c, maps);
    for (int i = 0; i < COUNT_OF(map_names); i++)
        if (memcmp(download(map_names[i]), maps[i], (size_t)find_buffer(map_names[i])->needed) != 0)
            give_up(FAILED, "wrong result in %s", map_names[i]);
}

void add_planned_routing(const bench_case *c, const char *needed) {
    const int32_t *maps[COUNT_OF(map_names)];
    add_ids(c)->needed = 0;
    add_maps(c);
    expected_maps(c, maps);
    for (int i = 0; i < COUNT_OF(map_names); i++) {
        buffer *map = find_buffer(map_names[i]);
        fill(map, maps[i], (size_t)map->needed);
        if (!strstr(needed, map->name)) map->needed = 0;
    }
}

static void prepare_plan(const bench_case *c) {
    add_ids(c);
    add_maps(c);
    const moe_plan_params p = with_input(plan_params(), c, NULL);
    add_workspace(moe_plan_workspace_bytes(&p));
}

static moe_status run_plan(const bench_case *c, moe_launch launch) {
    const moe_plan_params p = with_input(plan_params(), c, on_device("ids"));
    return call("bench_plan", &p, launch);
}

const operation plan_operation = {"plan", USES_ROUTING, 0, false, prepare_plan, run_plan, check_plan};
