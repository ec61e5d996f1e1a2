#include "gating.h"

#include <math.h>
#include <stdlib.h>

int64_t id_load(size_t id_size, const void *ids, int64_t index) {
    return id_size == sizeof(int64_t) ? ((const int64_t *)ids)[index] : ((const int32_t *)ids)[index];
}

void id_store(size_t id_size, void *ids, int64_t index, int64_t id) {
    if (id_size == sizeof(int64_t))
        ((int64_t *)ids)[index] = id;
    else
        ((int32_t *)ids)[index] = (int32_t)id;
}

static double clamped(number_type type, double value) {
    return fabs(value) > number_largest(type) ? copysign(number_largest(type), value) : value;
}

void reference_softmax(number_type type, double *values, int count) {
    double largest = -INFINITY, sum = 0;
    for (int i = 0; i < count; i++) largest = fmax(largest, clamped(type, values[i]));
    for (int i = 0; i < count; i++) sum += values[i] = isnan(values[i]) ? 0 : exp(clamped(type, values[i]) - largest);
    for (int i = 0; i < count && sum > 0; i++) values[i] /= sum;
}

/* The kernels' f32 exponential has no subnormals. */
static double flushed(double value) { return value < FLT_MIN ? 0 : value; }

/* A NaN logit scores 0. A softmax over the winners cannot score a row. */
static void score_row(const moe_gating_params *p, number_type type, const double *logits, double *scores) {
    for (int e = 0; e < p->experts; e++) {
        const double x = scores[e] = clamped(type, logits[e]);
        if (p->score == MOE_SCORE_SIGMOID) scores[e] = isnan(x) ? 0 : flushed(1 / (1 + exp(-x)));
        if (p->score == MOE_SCORE_SQRT_SOFTPLUS) scores[e] = isnan(x) ? 0 : sqrt(x > 40 ? x : flushed(log1p(exp(x))));
    }
    if (p->score == MOE_SCORE_SOFTMAX) reference_softmax(type, scores, p->experts);
}

/* The caller frees the result. */
static double *adjusted_row(const moe_gating_params *p, const double *logits) {
    double *row = malloc(p->experts * sizeof *row);
    for (int e = 0; e < p->experts; e++) {
        row[e] = p->soft_cap > 0 ? p->soft_cap * tanh(logits[e] / p->soft_cap) : logits[e];
        if (p->logit_bias) row[e] += p->logit_bias[e];
    }
    return row;
}

void reference_gating_weights(const moe_gating_params *p, number_type logit_type, const double *raw_logits,
                              const int32_t *chosen, double *weights) {
    double *logits = adjusted_row(p, raw_logits);
    /* Renormalizing cancels the row's sum, also where the winners' share of it is too small for f64. */
    const bool over_winners =
        p->score == MOE_SCORE_TOPK_SOFTMAX || (p->score == MOE_SCORE_SOFTMAX && p->renormalize && p->epsilon == 0);
    double *scores = malloc(p->experts * sizeof *scores), sum = 0;
    if (!over_winners) score_row(p, logit_type, logits, scores);
    for (int j = 0; j < p->top_k; j++) {
        const bool valid = chosen[j] >= 0 && chosen[j] < p->experts;
        weights[j] = over_winners ? (valid ? logits[chosen[j]] : NAN) : (valid ? scores[chosen[j]] : 0);
    }
    if (over_winners) reference_softmax(logit_type, weights, p->top_k);
    for (int j = 0; j < p->top_k; j++) sum += weights[j];
    for (int j = 0; j < p->top_k; j++) {
        if (p->renormalize && sum > 0) weights[j] /= sum + p->epsilon;
        if (p->scale != 0) weights[j] *= p->scale;
    }
    free(scores);
    free(logits);
}

/* An expert or a group. */
typedef struct candidate {
    float key;
    int id;
    double logit, bias; /* what an expert's key is made from */
    double magnitude;   /* what the key's error is relative to; 0 if it is exact */
} candidate;

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (!isnan(a->key) != !isnan(b->key)) return isnan(a->key) ? 1 : -1;
    return a->key > b->key ? -1 : a->key < b->key ? 1 : a->id - b->id;
}

static double margin_between(const candidate *a, const candidate *b) {
    const double magnitude = a->magnitude + b->magnitude;
    if (magnitude == 0 || !isfinite(a->key) || !isfinite(b->key)) return INFINITY;
    return a->logit == b->logit && a->bias == b->bias ? INFINITY : ((double)a->key - b->key) / magnitude;
}

/* Between the last of a run of equal keys and the next one, as equal inputs stay equal in any arithmetic. */
static double margin_of_first(const candidate *sorted, int count, int kept) {
    double margin = INFINITY;
    for (int i = 0; i + 1 < count && (i < kept || sorted[i].key == sorted[kept - 1].key); i++)
        margin = fmin(margin, margin_between(sorted + i, sorted + i + 1));
    return margin;
}

/* Moves the experts of the best groups to the front, and returns the margin. */
static double keep_best_groups(const moe_gating_params *p, candidate *experts) {
    const int size = p->experts / p->groups;
    candidate *groups = malloc(p->groups * sizeof *groups), *kept = malloc(p->experts * sizeof *kept);
    for (int g = 0; g < p->groups; g++) {
        candidate *members = experts + g * size;
        qsort(members, size, sizeof *members, best_first);
        groups[g] = members[0];
        groups[g].id = g;
        if (p->group_score != MOE_GROUP_TOP2) continue;
        groups[g].key += members[1].key;
        groups[g].magnitude += members[1].magnitude;
        groups[g].logit = NAN;
    }
    qsort(groups, p->groups, sizeof *groups, best_first);
    for (int g = 0; g < p->top_groups; g++) memcpy(kept + g * size, experts + groups[g].id * size, size * sizeof *kept);
    memcpy(experts, kept, p->top_groups * size * sizeof *kept);
    const double margin = margin_of_first(groups, p->groups, p->top_groups);
    free(groups);
    free(kept);
    return margin;
}

static double choose(const moe_gating_params *p, number_type type, const double *raw_logits, int32_t *chosen) {
    double *logits = adjusted_row(p, raw_logits);
    candidate *experts = malloc(p->experts * sizeof *experts);
    double *scores = malloc(p->experts * sizeof *scores), margin = INFINITY;
    if (p->select_bias) score_row(p, type, logits, scores);
    for (int e = 0; e < p->experts; e++) {
        candidate *c = experts + e;
        *c = (candidate){(float)logits[e], e, logits[e], p->select_bias ? p->select_bias[e] : 0, 0};
        const double inexact = p->soft_cap > 0 ? fabs(logits[e]) + (p->logit_bias ? fabsf(p->logit_bias[e]) : 0) : 0;
        if (p->soft_cap > 0) c->magnitude = inexact + fabs(c->bias) + FLT_MIN / gating_safe_margin;
        if (p->soft_cap > 0) c->logit = p->logit_bias ? NAN : raw_logits[e];
        if (!p->select_bias || isnan(logits[e])) continue;
        if (p->score != MOE_SCORE_TOPK_SOFTMAX) {
            c->key = (float)scores[e];
            c->magnitude = scores[e] * (1 + inexact) + fabs(c->bias) + FLT_MIN / gating_safe_margin;
        }
        c->key += p->select_bias[e];
    }
    int count = p->experts;
    if (p->groups > 1 && p->top_groups < p->groups) {
        margin = keep_best_groups(p, experts);
        count = p->experts / p->groups * p->top_groups;
    }
    qsort(experts, count, sizeof *experts, best_first);
    for (int j = 0; j < p->top_k; j++) chosen[j] = experts[j].id;
    margin = fmin(margin, margin_of_first(experts, count, p->top_k));
    free(experts);
    free(scores);
    free(logits);
    return margin;
}

/* -1 for an expert that this rank does not run for this token. */
static int64_t local_id(const moe_gating_params *p, int64_t token, int expert, int local) {
    const int64_t map_start = p->replica_maps ? token % p->replica_maps * p->experts : 0;
    const int64_t id = expert < 0 ? -1 : p->expert_map ? p->expert_map[map_start + expert] : expert - p->first_expert;
    return id >= 0 && id < local ? id : -1;
}

static void write_token(const moe_gating_params *p, gating_types types, int64_t token, bool live, const int32_t *chosen,
                        const double *weights) {
    const int slots = p->top_k + p->shared_experts;
    const int local = p->local_experts ? p->local_experts : p->experts - p->first_expert;
    const bool finished = !live || (p->finished && p->finished[token]);
    double *dense = calloc(p->experts, sizeof *dense);
    if (p->mask) memset(p->mask + token * p->experts, 0, p->experts);
    int leader = 0;
    for (int j = p->top_k - 1; live && j >= 0; j--)
        if (chosen[j] >= 0) leader = chosen[j];
    for (int j = 0; j < slots; j++) {
        int64_t id = local + j - p->top_k;
        double weight = p->shared_weight != 0 ? p->shared_weight : 1;
        bool skipped = finished || (j >= p->top_k && local_id(p, token, leader, local) < 0);
        if (j < p->top_k && live) {
            id = local_id(p, token, chosen[j], local);
            skipped |= id < 0;
            weight = weights[j];
            if (!skipped) dense[chosen[j]] += weight;
            if (!skipped && p->mask) p->mask[token * p->experts + chosen[j]] = 1;
        }
        if (skipped) id = p->skip_with_experts ? p->experts + p->shared_experts : -1;
        id_store(types.id_size, p->ids, token * slots + j, id);
        number_store(types.weight, p->weights, token * slots + j, live ? clamped(types.weight, weight) : 0);
    }
    for (int e = 0; p->probabilities && e < p->experts; e++)
        number_store(types.weight, p->probabilities, token * p->experts + e, clamped(types.weight, dense[e]));
    free(dense);
}

void reference_gating(const moe_gating_params *p, gating_types types, double *margins) {
    double *logits = malloc(p->experts * sizeof *logits), *weights = malloc(p->top_k * sizeof *weights);
    int32_t *chosen = malloc(p->top_k * sizeof *chosen);
    const int64_t stride = p->logits_stride ? p->logits_stride : p->experts;
    for (int64_t token = 0; token < p->tokens; token++) {
        const bool live = !p->live_tokens || token < *p->live_tokens;
        double margin = INFINITY;
        if (live) {
            for (int e = 0; e < p->experts; e++) logits[e] = number_load(types.logit, p->logits, token * stride + e);
            for (int j = 0; p->given_ids && j < p->top_k; j++) {
                const int64_t id = id_load(types.id_size, p->given_ids, token * p->top_k + j);
                chosen[j] = id >= 0 && id < p->experts ? (int32_t)id : -1;
            }
            if (!p->given_ids) margin = choose(p, types.logit, logits, chosen);
            reference_gating_weights(p, types.logit, logits, chosen, weights);
        }
        write_token(p, types, token, live, chosen, weights);
        if (margins) margins[token] = margin;
    }
    free(logits);
    free(weights);
    free(chosen);
}
