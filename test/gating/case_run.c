#include "gating/case.h"

/* No id, skipped or not, is made of these bytes. */
enum { ID_POISON = 0x7E };

static size_t slot_count(const gating_case *c) { return (size_t)c->p.tokens * moe_gating_slots(&c->p); }
static size_t dense_count(const gating_case *c) { return (size_t)c->p.tokens * c->p.experts; }

void *to_device_shifted(const void *host, size_t bytes, size_t shift) {
    if (!host) return NULL;
    char *device = (char *)device_unwritten(bytes + shift) + shift;
    overwrite_device(device, host, bytes);
    return device;
}

static void *output(const gating_case *c, size_t count, size_t size, int byte) {
    return (char *)device_filled((count + c->shift) * size, byte) + c->shift * size;
}

static void *input(const gating_case *c, const void *host, size_t count, size_t size) {
    return to_device_shifted(host, count * size, c->shift * size);
}

static void describe(const gating_case *c) {
    const moe_gating_params *p = &c->p;
    describe_case(
        "%s to %s and %zu-byte ids, shift %d, stride %d; T %d, E %d, k %d + %d; score %d, renormalize %d, epsilon %g, "
        "scale %g; bias %d, groups %d of %d by %d, given %d; first %d, local %d, map %d, finished %d, live %d; "
        "cap %g, logit bias %d, replica maps %d",
        number_name(c->types.logit), number_name(c->types.weight), c->types.id_size, c->shift, (int)p->logits_stride,
        p->tokens, p->experts, p->top_k, p->shared_experts, p->score, p->renormalize, p->epsilon, p->scale,
        !!p->select_bias, p->top_groups, p->groups, p->group_score, !!p->given_ids, p->first_expert, p->local_experts,
        !!p->expert_map, !!p->finished, p->live_tokens ? *p->live_tokens : p->tokens, p->soft_cap, !!p->logit_bias,
        p->replica_maps);
}

moe_gating_params device_params(const gating_case *c) {
    describe(c);
    moe_gating_params p = c->p;
    const size_t logit_size = number_size(c->types.logit), weight_size = number_size(c->types.weight);
    /* Rows past the live ones do not exist, so reading them is a fault. */
    const int live = p.live_tokens ? moe_max(moe_min(*p.live_tokens, p.tokens), 0) : p.tokens;
    p.logits = to_device_shifted(p.logits, moe_max(rows_bytes(c->types.logit, live, p.logits_stride, p.experts), 1),
                                 c->shift * logit_size);
    p.given_ids = input(c, p.given_ids, moe_max(live * p.top_k, 1), c->types.id_size);
    p.select_bias = input(c, p.select_bias, p.experts, sizeof(float));
    p.logit_bias = input(c, p.logit_bias, p.experts, sizeof(float));
    p.expert_map = input(c, p.expert_map, moe_max(p.replica_maps, 1) * p.experts, sizeof(int32_t));
    p.finished = input(c, p.finished, p.tokens, sizeof(bool));
    p.live_tokens = input(c, p.live_tokens, 1, sizeof(int32_t));
    p.ids = output(c, slot_count(c), c->types.id_size, ID_POISON);
    p.weights = output(c, slot_count(c), weight_size, POISON);
    if (c->mask) p.mask = output(c, dense_count(c), 1, POISON);
    if (c->probabilities) p.probabilities = output(c, dense_count(c), weight_size, POISON);
    return p;
}

gating_result fetch_result(const gating_case *c, const moe_gating_params *device) {
    const size_t weight_size = number_size(c->types.weight);
    return (gating_result){to_host(device->ids, slot_count(c) * c->types.id_size),
                           to_host(device->weights, slot_count(c) * weight_size),
                           c->mask ? to_host(device->mask, dense_count(c)) : NULL,
                           c->probabilities ? to_host(device->probabilities, dense_count(c) * weight_size) : NULL};
}

gating_result run_with(gating_function *function, const gating_case *c) {
    const moe_gating_params p = device_params(c);
    expect_ok(function(&p, default_launch));
    return fetch_result(c, &p);
}

gating_result run_case(const gating_case *c) {
#define ENTRY(logit, weight, id) [logit][weight][id / 64] = gating_##logit##_##weight##_##id,
    static gating_function *const functions[3][3][2] = {GATING_EACH_TYPE(ENTRY)};
    return run_with(functions[c->types.logit][c->types.weight][c->types.id_size / sizeof(int64_t)], c);
}

void expect_same_result(const gating_case *c, gating_result got, gating_result want) {
    const size_t weight_size = number_size(c->types.weight);
    expect_same_bytes(got.ids, want.ids, slot_count(c) * c->types.id_size);
    expect_same_bytes(got.weights, want.weights, slot_count(c) * weight_size);
    if (c->mask) expect_same_bytes(got.mask, want.mask, dense_count(c));
    if (c->probabilities) expect_same_bytes(got.probabilities, want.probabilities, dense_count(c) * weight_size);
}

/* Rounding an exponent of up to 126 to f32 costs its power 1.5e-5. Scores below 2^-126 are lost, which an epsilon of
 * 1e-20 magnifies. */
static void expect_weight(const gating_case *c, const void *got, const float *want, int64_t index) {
    const number_type type = c->types.weight;
    const double value = number_load(type, got, index), largest = number_largest(type);
    const double wanted = fmax(fmin(want[index], largest), -largest);
    const double floor = type == F16 ? 0x1p-25 : (c->p.epsilon > 0 ? 1e-17 : 1e-37) * fmax(fabsf(c->p.scale), 1);
    expect(is_close(value, wanted, wanted == 0 ? 0 : fabs(wanted) * (1.5e-5 + number_rounding_error(type)) + floor),
           "weight %d is %.9g, not %.9g", (int)index, value, wanted);
}

static void expect_well_formed(const gating_case *c, gating_result got, int token) {
    const int slots = moe_gating_slots(&c->p);
    const int64_t skipped = c->p.skip_with_experts ? c->p.experts + c->p.shared_experts : -1;
    bool *seen = host_zeros(moe_gating_id_count(&c->p));
    for (int slot = token * slots; slot < (token + 1) * slots; slot++) {
        const int64_t id = id_load(c->types.id_size, got.ids, slot);
        expect(isfinite(number_load(c->types.weight, got.weights, slot)), "weight %d is not finite", slot);
        if (id == skipped) continue;
        expect(id >= 0 && id < moe_gating_id_count(&c->p) && !seen[id], "slot %d has id %lld", slot, (long long)id);
        seen[id] = true;
    }
}

int expect_reference(const gating_case *c, gating_result got) {
    moe_gating_params want = c->p;
    want.ids = host_zeros(slot_count(c) * c->types.id_size);
    want.weights = host_zeros(slot_count(c) * sizeof(float));
    if (c->mask) want.mask = host_zeros(dense_count(c));
    if (c->probabilities) want.probabilities = host_zeros(dense_count(c) * sizeof(float));
    double *margins = host_zeros(want.tokens * sizeof *margins);
    reference_gating(&want, (gating_types){c->types.logit, F32, c->types.id_size}, margins);

    const int slots = moe_gating_slots(&want);
    int compared = 0;
    for (int token = 0; token < want.tokens; token++) {
        if (margins[token] <= gating_safe_margin) {
            expect_well_formed(c, got, token);
            continue;
        }
        compared++;
        for (int slot = token * slots; slot < (token + 1) * slots; slot++) {
            const long long id = id_load(c->types.id_size, got.ids, slot),
                            wanted = id_load(c->types.id_size, want.ids, slot);
            expect(id == wanted, "token %d, slot %d has id %lld, not %lld", token, slot % slots, id, wanted);
            expect_weight(c, got.weights, want.weights, slot);
        }
        const int64_t first = (int64_t)token * want.experts;
        if (c->mask) expect_same_bytes((uint8_t *)got.mask + first, want.mask + first, want.experts);
        for (int e = 0; c->probabilities && e < want.experts; e++)
            expect_weight(c, got.probabilities, want.probabilities, first + e);
    }
    return compared;
}
