#include "inputs.h"

#include "errors.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

enum { HOT_EXPERT_PERIOD = 8 };

/* Weights come to a deviation of about 0.02 in every format. */
static double random_value(content kind) {
    switch (kind) {
    case WEIGHTS: return 0.02 * random_normal();
    case ACTIVATION_CODES:
    case WEIGHT_CODES: return 100 * random_normal();
    case ACTIVATION_SCALES: return 0.01 * (0.5 + random_uniform());
    case WEIGHT_SCALES: return 0.0002 * (0.5 + random_uniform());
    case BYTES: return random_between(-128, 127);
    case MXFP4_SCALES: return random_between(118, 121);
    case NVFP4_SCALES: return 32 * (0.5 + random_uniform());
    case INT4_SCALES: return 0.004 * (0.5 + random_uniform());
    case ROUTING_WEIGHTS: return random_uniform();
    case HOT_LOGITS: return 1 + random_normal();
    default: return random_normal();
    }
}

static const char *pool_of(content kind, number_type type) {
    static char *pools[CONTENTS][INT8 + 1];
    if (pools[kind][type]) return pools[kind][type];
    char *made = pools[kind][type] = malloc(POOL_LENGTH * number_size(type));
    if (!made) die("out of memory");
    random_seed(1 + kind);
    for (int i = 0; i < POOL_LENGTH; i++) number_store(type, made, i, random_value(kind));
    return made;
}

buffer *add_random(const char *name, content kind, number_type type, int64_t rows, int64_t width) {
    buffer *added = add_numbers(name, type, rows, width);
    fill(added, pool_of(kind, type), POOL_LENGTH * number_size(type));
    return added;
}

void add_activations(const bench_case *c, const char *name, const char *scales, int64_t rows, int64_t width) {
    add_random(name, is_fp8(c) ? ACTIVATION_CODES : ACTIVATIONS, c->kind->type, rows, width);
    if (is_fp8(c)) add_random(scales, ACTIVATION_SCALES, F32, rows, scale_blocks(width));
}

void add_logits(const bench_case *c) {
    const number_type type = wide_type(c);
    const int experts = c->model.experts;
    const size_t size = number_size(type);
    buffer *logits = add_numbers("logits", type, c->tokens, experts);
    const char *cold = pool_of(ACTIVATIONS, type);
    const char *hot = c->skewed ? pool_of(HOT_LOGITS, type) : cold;
    char *values = host_array((int64_t)c->tokens * experts, size), *next = values;

    random_seed(c->seed);
    for (int t = 0; t < c->tokens; t++)
        for (int e = 0; e < experts; e++, next += size)
            memcpy(next, (e % HOT_EXPERT_PERIOD ? cold : hot) + random_bits() % POOL_LENGTH * size, size);
    fill(logits, values, (size_t)(next - values));
    if (!c->model.select_bias) return;

    /* Small enough to keep the routing balanced, and exact in the bf16 that some peers want. */
    float *bias = host_array(experts, sizeof(float));
    for (int e = 0; e < experts; e++) bias[e] = (float)number_round(BF16, 0.002 * random_normal());
    fill(add_numbers("select_bias", F32, 1, experts), bias, experts * sizeof(float));
}

buffer *add_ids(const bench_case *c) {
    const int experts = c->model.experts, top_k = c->model.top_k;
    buffer *added = add_indices("ids", c->tokens, top_k);
    int32_t *ids = host_array(slots_of(c), sizeof(int32_t)), *last_token = host_array(experts, sizeof(int32_t));

    random_seed(0);
    for (int64_t slot = 0; slot < slots_of(c);) {
        const int token = (int)(slot / top_k) + 1;
        int expert = random_between(0, experts - 1);
        if (c->skewed && random_uniform() < 3.0 / 7) expert -= expert % HOT_EXPERT_PERIOD;
        if (last_token[expert] == token) continue;
        last_token[expert] = token;
        ids[slot++] = expert;
    }
    fill(added, ids, (size_t)slots_of(c) * sizeof(int32_t));
    return added;
}
