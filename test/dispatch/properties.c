/* Seeded random calls, over every option of every stage. */
#include "dispatch/case.h"
#include "support/schedule.h"

static void choose_gating(dispatch_case *c, int tokens) {
    static const int experts[] = {1, 3, 8, 8, 24, 40, 64, 128, 160, 256, 384};
    moe_gating_params *g = &c->gating;
    *g = (moe_gating_params){.tokens = tokens, .experts = RANDOM_CHOICE(experts)};
    g->top_k = random_between(1, moe_min(g->experts, one_in(12) ? 40 : 8));
    g->logits_stride = one_in(5) ? g->experts + 1 : 0;
    g->score = (moe_score)random_between(MOE_SCORE_SOFTMAX, MOE_SCORE_SQRT_SOFTPLUS);
    g->renormalize = one_in(2), g->scale = one_in(3) ? 2.5F : 0;
    g->shared_experts = one_in(4) ? random_between(1, 2) : 0;
    g->skip_with_experts = one_in(3);
    c->given_ids = one_in(5), c->bias = !c->given_ids && one_in(3);
    if (!c->given_ids && g->experts >= 16 && g->top_k <= g->experts / 2 && one_in(3))
        g->groups = 8, g->top_groups = 4, g->group_score = one_in(2) ? MOE_GROUP_TOP2 : MOE_GROUP_MAX;
    if (one_in(3)) {
        c->expert_map = one_in(2);
        g->first_expert = c->expert_map ? 0 : random_between(0, g->experts - 1);
        g->local_experts = random_between(c->expert_map, g->experts - g->first_expert);
    }
    c->finished = one_in(6), c->live_tokens = one_in(6), c->dense = one_in(5);
    c->logits = one_in(2) ? EVEN : (logit_pattern)random_between(0, LOGIT_PATTERNS - 1);
}

static void choose_rows(dispatch_case *c, int widest) {
    static const int groups[] = {0, 0, 16, 32, 64, 128, MOE_WHOLE_ROW};
    const int unit = one_in(3) ? 1 : 16;
    c->width = unit * random_between(1, moe_max(widest / unit, 1));
    c->in_gap = one_in(4) ? unit : 0, c->out_gap = one_in(4) ? unit : 0, c->shift = one_in(8);
    c->scales.group = RANDOM_CHOICE(groups);
    c->scales.layout = (moe_scale_layout)random_between(MOE_SCALES_ROW_MAJOR, MOE_SCALES_TILED);
    c->scales.power_of_two = one_in(4);
    c->carry_scales = c->instance == COPY_OF_INT8 && !one_in(4);
    c->row_weights = one_in(2);
    c->apply_weights = c->instance == MOE_DISPATCH_PERMUTE && one_in(4);
    c->zero_unweighted = c->instance == MOE_DISPATCH_PERMUTE && one_in(3);
}

static void check_random_call(int seed, int fewest_tokens, int most_tokens) {
    random_seed(seed);
    dispatch_case c = {.instance = seed % DISPATCH_INSTANCES};
    choose_gating(&c, random_between(fewest_tokens, most_tokens));
    moe_plan_params plan = moe_dispatch_plan(&(moe_dispatch_params){.gating = c.gating});
    choose_plan_layout(&plan);
    c.plan = (moe_plan_params){
        .rows = plan.rows, .alignment = plan.alignment, .capacity = plan.capacity, .masked = plan.masked};
    c.plan.omit_skipped = plan.omit_skipped,
    c.row_id_map = one_in(most_tokens > MOE_DISPATCH_ONE_LAUNCH_TOKENS ? 3 : 12);
    if (most_tokens <= MOE_DISPATCH_ONE_LAUNCH_TOKENS && !one_in(3)) {
        c.plan.alignment = c.instance <= MOE_DISPATCH_QUANT && one_in(2) ? c.plan.alignment : 0;
        if (!c.plan.masked) c.plan.capacity = 0;
    }
    c.left_out = one_in(3) ? ~OWN_PLAN_OUTPUTS : one_in(2) ? random_between(0, ALL_PLAN_OUTPUTS) : 0;
    plan.alignment = c.plan.alignment, plan.capacity = c.plan.capacity;
    choose_rows(&c, (int)moe_min(300000 / (moe_plan_rows(&plan) + 3 * plan.tokens + 1), one_in(2) ? 300 : 3000));
    check_dispatch(c);
    release_buffers();
}

UNDER_SEVERAL_SCHEDULES(one_launch) {
    for (int seed = 0; seed < 70; seed++)
        check_random_call(first_seed + seed, 0, seed % 5 ? 6 : MOE_DISPATCH_ONE_LAUNCH_TOKENS);
}

UNDER_SEVERAL_SCHEDULES(several_launches) {
    for (int seed = 0; seed < 42; seed++)
        check_random_call(first_seed + seed, MOE_DISPATCH_ONE_LAUNCH_TOKENS + 1, seed % 5 ? 100 : 500);
}
