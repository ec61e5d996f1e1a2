#include "gating/case.h"

gating_types nth_types(int index) {
#define ENTRY(logit, weight, id) {logit, weight, (id) / 8},
    static const gating_types all[TYPE_COMBINATIONS] = {GATING_EACH_TYPE(ENTRY)};
    return all[index % TYPE_COMBINATIONS];
}

size_t rows_bytes(number_type type, int rows, int64_t stride, int width) {
    return rows ? ((rows - 1) * moe_stride(stride, width) + width) * number_size(type) : 0;
}

void *values_as(number_type type, const double *values, int count) {
    void *array = host_zeros(count * number_size(type));
    for (int i = 0; i < count; i++) number_store(type, array, i, values[i]);
    return array;
}

static void fill_row(number_type type, char *row, int width) {
    enum { ORDINARY, TIED, NEIGHBOURS, SORTED, CONSTANT, STREWN, MOSTLY_NAN, ANY_BITS, KINDS };
    const double largest = number_largest(type), tiny = type == F16 ? 0x1p-24 : 0x1p-133;
    const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, largest, -largest, tiny, -tiny, -200, 200};
    const int kind = one_in(4) ? ORDINARY : random_between(0, KINDS - 1), rarity = random_between(1, 12);
    const double centre = random_normal(), special = RANDOM_CHOICE(specials);
    for (int i = 0; i < width; i++) {
        double value = centre + 2 * random_normal();
        if (kind == TIED) value = random_between(-2, 1) * (one_in(2) ? 0.5 : -0.5);
        if (kind == NEIGHBOURS) value = centre * (1 + random_between(0, 40) * number_rounding_error(type));
        if (kind == SORTED) value = centre * 4 * i / width;
        if (kind == CONSTANT) value = special;
        if (kind == STREWN && one_in(rarity)) value = RANDOM_CHOICE(specials);
        if (kind == MOSTLY_NAN) value = random_between(0, width) > 3 ? NAN : one_in(2) ? special : value;
        number_store(type, row, i, value);
        const uint64_t bits = random_bits();
        if (kind == ANY_BITS) memcpy(row + i * number_size(type), &bits, number_size(type));
    }
}

/* The gaps hold a large finite value, which would win if it were read. */
void *hostile_rows(number_type type, int rows, int64_t stride, int width) {
    char *array = host_filled(rows_bytes(type, rows, stride, width), 0x7B);
    for (int row = 0; row < rows; row++)
        fill_row(type, array + row * moe_stride(stride, width) * number_size(type), width);
    return array;
}

void *hostile_ids(size_t id_size, int64_t count, int experts) {
    const int64_t strays[] = {-1, experts, 1000000, INT32_MIN,
                              id_size == sizeof(int64_t) ? INT64_C(1) << 32 : INT32_MAX};
    void *ids = host_zeros(count * id_size);
    for (int64_t i = 0; i < count; i++) {
        const int64_t fresh = one_in(8) ? RANDOM_CHOICE(strays) : random_between(0, experts - 1);
        id_store(id_size, ids, i, i && one_in(8) ? id_load(id_size, ids, i - 1) : fresh);
    }
    return ids;
}

static void draw_groups(moe_gating_params *p) {
    do p->groups = random_between(1, one_in(4) ? moe_min(p->experts, 300) : 16);
    while (p->experts % p->groups);
    const int size = p->experts / p->groups, fewest = moe_ceil_div(p->top_k, size);
    p->top_groups = random_between(fewest, moe_max(fewest, p->groups - 1));
    p->group_score = size > 1 && one_in(2) ? MOE_GROUP_TOP2 : MOE_GROUP_MAX;
}

static void draw_expert_parallelism(moe_gating_params *p) {
    if (one_in(4)) {
        if (one_in(2)) p->replica_maps = random_between(1, 3);
        const int maps = moe_max(p->replica_maps, 1);
        int32_t *map = host_zeros(maps * p->experts * sizeof *map);
        for (int row = 0; row < maps; row++) {
            int held = 0;
            for (int e = 0; e < p->experts; e++)
                map[row * p->experts + e] = one_in(2) ? -1 : one_in(20) ? 1 << 30 : held++;
            p->local_experts = moe_max(p->local_experts, moe_max(held, 1));
        }
        p->expert_map = map;
    } else if (one_in(3)) {
        p->first_expert = random_between(0, p->experts - 1);
        p->local_experts = random_between(0, p->experts - p->first_expert);
    }
    if (one_in(4)) {
        bool *finished = host_zeros(p->tokens);
        for (int t = 0; t < p->tokens; t++) finished[t] = one_in(3);
        p->finished = finished;
    }
    if (one_in(4)) {
        int32_t *live = host_zeros(sizeof *live);
        *live = random_between(-1, p->tokens + 1);
        p->live_tokens = live;
    }
    p->skip_with_experts = one_in(3);
}

gating_case random_case(gating_types types, int tokens, int experts, int top_k) {
    const float epsilons[] = {0, 0, 1e-20F, 0.25F}, scales[] = {0, 0, 2.5F, -0.5F, 1e5F};
    gating_case c = {types, {.tokens = tokens, .experts = experts, .top_k = top_k}, false, false, 0};
    moe_gating_params *p = &c.p;
    c.mask = one_in(4);
    c.probabilities = one_in(4);
    if (one_in(4)) c.shift = random_between(1, 7);
    if (one_in(3)) p->logits_stride = one_in(2) ? moe_round_up(experts, 8) : experts + random_between(0, 9);
    p->logits = hostile_rows(types.logit, tokens, p->logits_stride, experts);
    p->score = RANDOM_CHOICE(scores);
    p->renormalize = one_in(2);
    if (p->renormalize) p->epsilon = RANDOM_CHOICE(epsilons);
    p->scale = RANDOM_CHOICE(scales);
    if (one_in(8)) {
        p->given_ids = hostile_ids(types.id_size, tokens * top_k, experts);
    } else {
        if (one_in(2)) p->select_bias = one_in(3) ? hostile_rows(F32, 1, 0, experts) : random_array(F32, experts, 0.3);
        if (one_in(2)) draw_groups(p);
    }
    if (one_in(2)) draw_expert_parallelism(p);
    if (one_in(4)) p->shared_experts = random_between(1, 3);
    if (p->shared_experts) p->shared_weight = RANDOM_CHOICE(scales);
    if (one_in(10)) {
        /* An f32 sum keeps little of a bias beside a huge logit, so the two meet only under a cap. */
        p->soft_cap = one_in(2) ? 8 : 0;
        if (p->soft_cap == 0) p->logits = random_array(types.logit, tokens * moe_stride(p->logits_stride, experts), 2);
        if (p->soft_cap == 0 || one_in(2)) p->logit_bias = random_array(F32, experts, 1);
    }
    return c;
}
