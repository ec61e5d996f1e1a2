#include "reference/balance.h"

#include <math.h>
#include <stdlib.h>

static double score_of(moe_score score, double x) {
    if (score == MOE_SCORE_SIGMOID) return 1 / (1 + exp(-x));
    return score == MOE_SCORE_SQRT_SOFTPLUS ? sqrt(log1p(exp(x))) : exp(x);
}

void reference_token_losses(moe_score score, const double *logits, const int32_t *counts, int experts,
                            double losses[MOE_LOSSES]) {
    double scores = 0, exponentials = 0, slots = 0, product = 0;
    for (int e = 0; e < experts; e++) {
        if (counts) slots += counts[e];
        if (isnan(logits[e])) continue;
        scores += score_of(score, logits[e]);
        exponentials += exp(logits[e]);
        if (counts) product += counts[e] * score_of(score, logits[e]);
    }
    losses[MOE_BALANCE_LOSS] = slots > 0 && scores > 0 ? experts * product / (slots * scores) : 0;
    losses[MOE_Z_LOSS] = exponentials > 0 ? pow(log(exponentials), 2) : 0;
}

typedef struct ranked {
    double weight;
    int slot;
} ranked;

static int heaviest_first(const void *first, const void *second) {
    const ranked *a = first, *b = second;
    if (!isnan(a->weight) != !isnan(b->weight)) return isnan(a->weight) ? 1 : -1;
    return a->weight > b->weight ? -1 : a->weight < b->weight ? 1 : a->slot - b->slot;
}

void reference_capacity(int32_t *ids, const double *weights, int slots, int experts, int capacity) {
    ranked *order = malloc((slots + 1) * sizeof *order);
    int *taken = calloc(experts, sizeof *taken);
    for (int slot = 0; slot < slots; slot++) order[slot] = (ranked){weights[slot], slot};
    qsort(order, slots, sizeof *order, heaviest_first);
    for (int i = 0; i < slots; i++) {
        int32_t *id = ids + order[i].slot;
        if (*id >= 0 && *id < experts && taken[*id]++ >= capacity) *id = -1;
    }
    free(order);
    free(taken);
}
