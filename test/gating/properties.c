/* Seeded random shapes and options, over rows with ties, NaN, infinities and arbitrary bits. */
#include "gating/case.h"
#include "support/schedule.h"

static gating_case random_shape(gating_types types, int tokens, int most_experts) {
    const int common[] = {8, 16, 24, 40, 64, 96, 128, 160, 256, 288, 384, 512, 896, 1024, 1280};
    int experts = 0;
    do experts = one_in(3) ? random_between(1, one_in(4) ? 1400 : 70) : RANDOM_CHOICE(common);
    while (experts > moe_min(most_experts, max_experts(types)));
    return random_case(types, tokens, experts, random_between(1, moe_min(experts, one_in(3) ? 45 : 10)));
}

UNDER_SEVERAL_SCHEDULES(any_call_matches_the_reference) {
    int tokens = 0, compared = 0;
    for (int seed = 0; seed < 300; seed++) {
        random_seed(first_seed + seed);
        const gating_types types = seed % 2 ? nth_types(seed / 2) : plain_types(float_types[seed % 3]);
        const gating_case c = random_shape(types, random_between(1, 9), INT32_MAX);
        tokens += c.p.tokens;
        compared += check_case(&c);
        release_buffers();
    }
    cr_assert_gt(compared, tokens * 4 / 5);
}

Test(properties, large_batches_match_the_reference) {
    const int batches[] = {128, 129, 1031};
    for (int seed = 0; seed < 20; seed++) {
        random_seed(1000 + seed);
        const int experts = random_between(1, 100);
        const gating_case c = random_case(nth_types(seed), batches[seed % COUNT(batches)], experts,
                                          random_between(1, moe_min(experts, 9)));
        check_case(&c);
        release_buffers();
    }
}

/* The callback's ids are -1 where skipped, whatever the params ask of the published ones. */
static void expect_fused(const gating_case *c, fused_gating fused, gating_result want) {
    moe_status (*const functions[])(const moe_gating_params *, fused_gating) = {fused_gating_F32, fused_gating_F16,
                                                                                fused_gating_BF16};
    const int count = c->p.tokens * moe_gating_slots(&c->p);
    const moe_gating_params p = device_params(c);
    const gating_result untouched = fetch_result(c, &p);
    fused.ids = device_filled(count * sizeof(int32_t), 1);
    fused.weights = device_poisoned(count * sizeof(float));
    expect_ok(functions[c->types.logit](&p, fused));
    expect_same_result(c, fetch_result(c, &p), fused.publish ? want : untouched);

    expect_same_bytes(to_host(fused.weights, count * sizeof(float)), want.weights, count * sizeof(float));
    const int32_t *ids = to_host(fused.ids, count * sizeof *ids), *wanted = want.ids;
    for (int i = 0; i < count; i++)
        expect(ids[i] == (wanted[i] < moe_gating_id_count(&p) ? wanted[i] : -1), "slot %d has id %d", i, ids[i]);
}

UNDER_SEVERAL_SCHEDULES(fused_kernels_get_the_same_bits_in_registers_and_on_the_general_path) {
    for (int seed = 0; seed < 90; seed++) {
        random_seed(first_seed + 2000 + seed);
        const gating_case c = random_shape(plain_types(float_types[seed % 3]), random_between(5, 12), INT32_MAX);
        const gating_result alone = run_case(&c);
        expect_reference(&c, alone);
        for (int general = c.p.experts > GATING_OTHER_BUILDS_EXPERTS; general <= 1; general++)
            expect_fused(&c, (fused_gating){.warps = random_between(1, 3), .general = general, .publish = !one_in(4)},
                         alone);
        release_buffers();
    }
}

/* Repeats the case's rows until narrow teams take them. */
static gating_case with_many_tokens(const gating_case *c) {
    gating_case many = *c;
    const size_t row_bytes = rows_bytes(c->types.logit, 1, 0, c->p.experts);
    char *logits = host_zeros(MANY_TOKENS * row_bytes);
    for (int t = 0; t < MANY_TOKENS; t++)
        memcpy(logits + t * row_bytes, (const char *)c->p.logits + t % c->p.tokens * row_bytes, row_bytes);
    many.p.tokens = MANY_TOKENS, many.p.logits = logits;
    if (c->p.finished) many.p.finished = memcpy(host_zeros(MANY_TOKENS), c->p.finished, c->p.tokens);
    return many;
}

Test(properties, narrow_teams_give_the_bits_of_whole_warps) {
    enum { FEW = 300 };
    const struct {
        int experts, top_k, groups, top_groups;
    } shapes[] = {{8, 2, 0, 0},  {40, 8, 0, 0},  {100, 7, 0, 0}, {256, 8, 0, 0}, {128, 5, 0, 0},
                  {64, 8, 2, 1}, {160, 6, 8, 3}, {256, 8, 8, 4}, {72, 8, 2, 1},  {60, 3, 3, 2}};
    for (int seed = 0; seed < COUNT(shapes); seed++) {
        random_seed(6000 + seed);
        gating_case c;
        do c = random_case(plain_types(float_types[seed % 3]), FEW, shapes[seed].experts, shapes[seed].top_k);
        while (c.shift || c.p.logits_stride || c.p.given_ids || c.p.soft_cap > 0 || c.p.logit_bias ||
               !c.p.select_bias != (seed < 4 || seed % 2 == 0));
        c.p.groups = shapes[seed].groups, c.p.top_groups = shapes[seed].top_groups;
        const gating_result few = run_case(&c);
        expect_reference(&c, few);

        const gating_case many = with_many_tokens(&c);
        const gating_result got = run_case(&many);
        expect_same_result(&c, got, few);
        if (c.p.experts <= 64) expect_reference(&many, got);
        release_buffers();
    }
}

/* Random options seldom leave a router plain. These reach every size of those kernels, full and not. */
Test(properties, plain_routers_give_the_bits_of_the_general_path) {
    const struct {
        int experts, top_k, groups;
        bool many;
    } shapes[] = {{4, 1, 0, false},    {8, 2, 0, false},    {16, 2, 0, false},   {20, 2, 0, false},  {64, 8, 8, true},
                  {128, 8, 0, false},  {160, 6, 8, false},  {256, 8, 8, true},   {256, 8, 0, false}, {288, 8, 8, false},
                  {512, 22, 0, false}, {896, 16, 0, false}, {1024, 32, 8, false}};
    for (int i = 0; i < 4 * COUNT(shapes); i++) {
        random_seed(8000 + i);
        const int experts = shapes[i / 4].experts;
        gating_case c = {.types = plain_types(float_types[i % 3]),
                         .p = {.tokens = 37, .experts = experts, .top_k = shapes[i / 4].top_k, .renormalize = true}};
        c.p.score = (moe_score)(i % 4);
        c.p.logits = hostile_rows(c.types.logit, c.p.tokens, 0, experts);
        if (c.p.score >= MOE_SCORE_SIGMOID) {
            c.p.select_bias = random_array(F32, experts, 1);
            c.p.groups = shapes[i / 4].groups, c.p.top_groups = c.p.groups / 2, c.p.group_score = MOE_GROUP_TOP2;
        }
        const gating_result got = run_case(&c);
        expect_reference(&c, got);
        for (int general = experts > GATING_OTHER_BUILDS_EXPERTS; general <= 1; general++)
            expect_fused(&c, (fused_gating){.warps = 2, .general = general, .publish = true}, got);
        if (shapes[i / 4].many && i % 2 == 0) {
            const gating_case many = with_many_tokens(&c);
            expect_same_result(&c, run_case(&many), got);
        }
        release_buffers();
    }
}

/* A lane's queue holds four keys. Here its experts win in long streaks, with and without ties among them. */
Test(properties, winners_that_crowd_into_a_few_lanes_match_the_reference) {
    enum { TOKENS = 6 };
    for (int seed = 0; seed < 90; seed++) {
        random_seed(7000 + seed);
        const int experts = 4 * random_between(33, seed % 2 ? 64 : 256), crowd = random_between(5, 40);
        double *logits = host_zeros(TOKENS * experts * sizeof *logits);
        for (int t = 0; t < TOKENS; t++)
            for (int i = 0, start = random_between(0, experts - crowd); i < crowd; i++)
                logits[t * experts + start + i] = random_between(1, t % 2 ? 3 : 100) / 16.0;
        gating_case c = {.types = plain_types(float_types[seed % 3]),
                         .p = {.tokens = TOKENS,
                               .experts = experts,
                               .top_k = random_between(5, seed % 2 ? 8 : 32),
                               .score = MOE_SCORE_TOPK_SOFTMAX}};
        c.p.logits = values_as(c.types.logit, logits, TOKENS * experts);
        if (one_in(3)) c.p.select_bias = host_zeros(experts * sizeof(float));
        cr_assert_eq(check_case(&c), TOKENS);
        release_buffers();
    }
}

/* Sizes that a warp scores in registers, and those just beside them, in shared memory. */
Test(properties, groups_of_every_layout_match_the_reference) {
    const int sizes[] = {1, 2, 4, 7, 8, 12, 16, 20, 24, 32, 64, 128}, counts[] = {2, 3, 4, 5, 8, 16, 32};
    for (int i = 0; i < COUNT(sizes) * COUNT(counts) * 2; i++) {
        random_seed(5000 + i);
        const int size = sizes[i / 2 % COUNT(sizes)], groups = counts[i / 2 / COUNT(sizes)];
        const int kept = random_between(1, groups - 1), experts = size * groups;
        gating_case c = random_case(plain_types(float_types[i % 3]), experts > 512 ? 2 : 12, experts,
                                    random_between(1, moe_min(kept * size, 20)));
        c.p.given_ids = NULL;
        c.p.groups = groups;
        c.p.top_groups = kept;
        c.p.group_score = i % 2 && size > 1 ? MOE_GROUP_TOP2 : MOE_GROUP_MAX;
        const gating_result got = run_case(&c);
        expect_reference(&c, got);
        expect_fused(&c, (fused_gating){.warps = 1, .general = true, .publish = true}, got);
        release_buffers();
    }
}

Test(properties, fast_math_changes_no_bit) {
    gating_function *const functions[] = {fast_math_gating_F32, fast_math_gating_F16, fast_math_gating_BF16};
    for (int seed = 0; seed < 200; seed++) {
        random_seed(3000 + seed);
        gating_case c = random_shape(plain_types(float_types[seed % 3]), 6, GATING_OTHER_BUILDS_EXPERTS);
        if (seed < 3)
            c = (gating_case){c.types,
                              {.logits = hostile_rows(c.types.logit, MANY_TOKENS, 0, 48),
                               .tokens = MANY_TOKENS,
                               .experts = 48,
                               .top_k = 6},
                              false,
                              false,
                              0};
        /* Subnormal weights, which a flushing instruction would lose. */
        if (one_in(4)) c.p.scale = 1e-39F;
        if (c.p.renormalize && one_in(4)) c.p.epsilon = 1e-39F;
        expect_same_result(&c, run_with(functions[seed % 3], &c), run_case(&c));
        release_buffers();
    }
}

Test(properties, replaying_the_chosen_ids_gives_the_same_weights) {
    for (int seed = 0; seed < 120; seed++) {
        random_seed(4000 + seed);
        gating_case c = random_shape(seed % 2 ? nth_types(seed / 2) : plain_types(float_types[seed % 3]), 4, INT32_MAX);
        c.p.given_ids = c.p.expert_map = NULL;
        c.p.finished = NULL;
        c.p.first_expert = c.p.local_experts = c.p.shared_experts = c.p.replica_maps = 0;
        c.p.shared_weight = 0;
        const gating_result chosen = run_case(&c);
        c.p.given_ids = chosen.ids;
        c.p.select_bias = NULL;
        c.p.groups = c.p.top_groups = 0;
        expect_same_result(&c, run_case(&c), chosen);
        release_buffers();
    }
}
