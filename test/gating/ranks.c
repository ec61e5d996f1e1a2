/* Expert parallelism as its user sees it: over all ranks, every slot of every token is run exactly once. */
#include "gating/case.h"

enum { EXPERTS = 24, RANKS = 4, TOKENS = 36, TOP_K = 3, SHARED = 2, SLOTS = TOP_K + SHARED, MOST_PLACES = 36 };

/* Each rank holds an equal share of the places. */
typedef struct cluster {
    int32_t placement[MOST_PLACES];
    int places, replica_maps;
    bool by_range;
} cluster;

static cluster random_cluster(int places, int replica_maps) {
    cluster c = {.places = places, .replica_maps = replica_maps};
    for (int place = 0; place < places; place++) {
        const int other = random_between(0, place);
        c.placement[place] = c.placement[other];
        c.placement[other] = place < EXPERTS ? place : random_between(-1, 3);
    }
    return c;
}

static gating_case on_rank(gating_case c, const cluster *ranks, int rank) {
    const int local = c.p.local_experts = ranks->places / RANKS;
    if (ranks->by_range) {
        c.p.first_expert = rank * local;
    } else {
        int32_t *map = host_filled(moe_max(ranks->replica_maps, 1) * EXPERTS * sizeof *map, 0x7E);
        c.p.replica_maps = ranks->replica_maps;
        expect_ok(moe_fill_expert_map(&c.p, ranks->placement, ranks->places, rank * local, map));
        c.p.expert_map = map;
    }
    return c;
}

/* `uses` counts the slots that each place gets. */
static void expect_each_slot_once(const gating_case *c, const cluster *ranks, int *uses) {
    const gating_result whole = run_case(c);
    const int32_t *global = whole.ids;
    int runs[TOKENS * SLOTS] = {0};
    for (int rank = 0; rank < RANKS; rank++) {
        const gating_case part = on_rank(*c, ranks, rank);
        const gating_result got = run_case(&part);
        expect_same_bytes(got.weights, whole.weights, sizeof(float) * TOKENS * SLOTS);
        for (int slot = 0; slot < TOKENS * SLOTS; slot++) {
            const int id = ((int32_t *)got.ids)[slot], local = part.p.local_experts, place = rank * local + id;
            if (id < 0) continue;
            const int expert = id >= local ? EXPERTS + id - local : ranks->by_range ? place : ranks->placement[place];
            expect(expert == global[slot], "rank %d runs slot %d on expert %d", rank, slot, expert);
            runs[slot]++;
            if (id < local) uses[place]++;
        }
    }
    for (int slot = 0; slot < TOKENS * SLOTS; slot++) {
        const int token = slot / SLOTS;
        const bool runs_token = !c->p.finished || (!c->p.finished[token] && token < *c->p.live_tokens);
        if (slot % SLOTS >= TOP_K) expect(runs[slot] == runs_token, "shared slot %d runs %d times", slot, runs[slot]);
        expect(runs[slot] == (global[slot] >= 0), "slot %d runs %d times", slot, runs[slot]);
    }
}

static gating_case random_tokens(number_type type) {
    return (gating_case){.types = plain_types(type),
                         .p = {.logits = hostile_rows(type, TOKENS, 0, EXPERTS),
                               .tokens = TOKENS,
                               .experts = EXPERTS,
                               .top_k = TOP_K,
                               .renormalize = true,
                               .shared_experts = SHARED}};
}

Test(ranks, routed_and_shared_slots_run_once_under_ranges_maps_and_replicas) {
    for (int seed = 0; seed < 36; seed++) {
        random_seed(seed);
        cluster ranks = random_cluster(seed % 3 == 2 ? MOST_PLACES : EXPERTS, seed % 3 == 2 ? random_between(0, 6) : 0);
        ranks.by_range = seed % 3 == 0;
        gating_case c = random_tokens(RANDOM_CHOICE(float_types));
        if (seed % 2) {
            /* Token 0 names no expert at all. */
            int32_t *ids = hostile_ids(sizeof *ids, TOKENS * TOP_K, EXPERTS);
            c.p.given_ids = memset(ids, 0xFF, TOP_K * sizeof *ids);
        }
        const bool finished[TOKENS] = {[3] = true, [20] = true};
        const int32_t live = TOKENS - 5;
        if (seed % 4 >= 2) c.p.finished = finished, c.p.live_tokens = &live;
        expect_each_slot_once(&c, &ranks, (int[MOST_PLACES]){0});
        release_buffers();
    }
}

Test(ranks, replicas_share_their_experts_tokens_evenly) {
    cluster ranks = {.places = 28, .replica_maps = 6};
    for (int place = 0; place < EXPERTS; place++) ranks.placement[place] = place;
    memcpy(ranks.placement + EXPERTS, (int32_t[]){0, 0, 1, -1}, 4 * sizeof(int32_t));
    gating_case c = random_tokens(F32);
    c.p.logits = host_zeros(sizeof(float) * TOKENS * EXPERTS); /* all choose experts 0, 1 and 2 */
    int uses[MOST_PLACES] = {0};
    expect_each_slot_once(&c, &ranks, uses);
    const int want[MOST_PLACES] = {TOKENS / 3, TOKENS / 2, TOKENS, [EXPERTS] = TOKENS / 3, TOKENS / 3, TOKENS / 2};
    expect_same_bytes(uses, want, sizeof want);
}

Test(ranks, a_placement_that_cannot_work_is_refused_and_fills_nothing) {
    const moe_gating_params p = {.experts = 3, .local_experts = 2};
    const int32_t placement[] = {2, 0, 0, 1};
    int32_t map[] = {7, 7, 7};
    expect_refusal(moe_fill_expert_map(&p, placement, 3, 0, map), "placement");
    expect_refusal(moe_fill_expert_map(&p, placement, 4, 3, map), "first_place");
    expect_refusal(moe_fill_expert_map(&p, placement, 4, -1, map), "first_place");
    expect_refusal(moe_fill_expert_map(&p, NULL, 4, 0, map), "placement");
    expect_refusal(moe_fill_expert_map(&p, placement, 4, 0, NULL), "expert_map");
    expect_refusal(moe_fill_expert_map(&(moe_gating_params){.experts = 3}, placement, 4, 0, map), "local_experts");
    cr_assert(map[0] == 7 && map[1] == 7 && map[2] == 7);
    expect_ok(moe_fill_expert_map(&p, placement, 4, 0, map));
    cr_assert(map[0] == 1 && map[1] == -1 && map[2] == 0);
}

Test(ranks, a_layer_refuses_replicas_with_batch_invariance) {
    moe_layer_params p = {.gating = {.experts = 4, .top_k = 1, .expert_map = (int32_t[8]){0}, .replica_maps = 2},
                          .hidden = 64,
                          .intermediate = 64};
    expect_ok(moe_layer_check(&p));
    p.batch_invariant = true;
    expect_refusal(moe_layer_check(&p), "replica_maps");
}

Test(ranks, global_ids_in_memory_become_the_local_ids_that_gating_gives) {
    for (int seed = 0; seed < 60; seed++) {
        random_seed(100 + seed);
        gating_case c = random_case(plain_types(F32), 9, EXPERTS, TOP_K);
        c.p.given_ids = hostile_ids(sizeof(int32_t), 9 * TOP_K, EXPERTS);
        c.p.select_bias = NULL;
        c.p.groups = c.p.top_groups = 0;
        c.p.skip_with_experts = false;
        const gating_result want = run_case(&c);
        expect_reference(&c, want);
        const moe_gating_params p = device_params(&c);
        expect_ok(localize_ids(&p));
        expect_same_bytes(fetch_result(&c, &p).ids, want.ids, sizeof(int32_t) * 9 * moe_gating_slots(&p));
        release_buffers();
    }
}
