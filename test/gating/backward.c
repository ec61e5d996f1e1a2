/* The backward pass, against central differences of the f64 reference. */
#include "gating/case.h"

typedef moe_status backward_function(const moe_gating_backward_params *, moe_launch);

typedef struct backward_case {
    gating_types types;
    moe_gating_backward_params p; /* host pointers; no output */
    int shift;
} backward_case;

static backward_function *function_for(gating_types types) {
#define ENTRY(logit, weight, id) [logit][weight][id / 64] = gating_backward_##logit##_##weight##_##id,
    static backward_function *const functions[3][3][2] = {GATING_EACH_TYPE(ENTRY)};
    return functions[types.logit][types.weight][types.id_size / sizeof(int64_t)];
}

static int gradients_width(const moe_gating_backward_params *p) { return p->dense_gradients ? p->experts : p->top_k; }

static size_t result_bytes(const backward_case *c) {
    return rows_bytes(c->types.logit, c->p.tokens, c->p.logit_gradients_stride, c->p.experts);
}

static int64_t random_stride(int width) { return one_in(2) ? 0 : width + random_between(0, 5); }

static backward_case random_backward(gating_types types, int tokens, int experts, int top_k) {
    backward_case c = {types, {.tokens = tokens, .experts = experts, .top_k = top_k}, one_in(3) ? 1 : 0};
    moe_gating_backward_params *p = &c.p;
    p->score = RANDOM_CHOICE(scores);
    p->renormalize = one_in(2);
    if (p->renormalize && one_in(2)) p->epsilon = 0.25F;
    if (one_in(2)) p->scale = -2.5F;
    p->dense_gradients = one_in(3);
    p->logits_stride = random_stride(experts);
    p->ids_stride = random_stride(top_k);
    p->weight_gradients_stride = random_stride(gradients_width(p));
    p->logit_gradients_stride = random_stride(experts);
    p->logits = random_array(types.logit, tokens * moe_stride(p->logits_stride, experts), 2);
    p->ids = hostile_ids(types.id_size, tokens * moe_stride(p->ids_stride, top_k), experts);
    p->weight_gradients =
        random_array(types.weight, tokens * moe_stride(p->weight_gradients_stride, gradients_width(p)), 1);
    if (one_in(4)) p->soft_cap = 3;
    if (one_in(4)) p->logit_bias = random_array(F32, experts, 1);
    return c;
}

static void *run_backward(backward_function *function, const backward_case *c) {
    moe_gating_backward_params p = c->p;
    const gating_types types = c->types;
    describe_case("%s, %s, %zu-byte ids; T %d, E %d, k %d; score %d, renormalize %d, epsilon %g, dense %d",
                  number_name(types.logit), number_name(types.weight), types.id_size, p.tokens, p.experts, p.top_k,
                  p.score, p.renormalize, p.epsilon, p.dense_gradients);
    const size_t shift = c->shift * number_size(types.logit);
    p.logits = to_device_shifted(p.logits, rows_bytes(types.logit, p.tokens, p.logits_stride, p.experts), shift);
    p.logit_bias = to_device_shifted(p.logit_bias, p.experts * sizeof(float), 0);
    p.ids = to_device(p.ids, p.tokens * moe_stride(p.ids_stride, p.top_k) * types.id_size);
    p.weight_gradients = to_device(p.weight_gradients,
                                   rows_bytes(types.weight, p.tokens, p.weight_gradients_stride, gradients_width(&p)));
    p.logit_gradients = (char *)device_poisoned(result_bytes(c) + shift) + shift;
    expect_ok(function(&p, default_launch));
    return to_host(p.logit_gradients, result_bytes(c));
}

typedef struct token_loss {
    moe_gating_params forward;
    number_type type;
    double *logits, *gradients, *weights;
    int32_t *ids;
} token_loss;

static token_loss loss_of(const backward_case *c, int token) {
    const moe_gating_backward_params *p = &c->p;
    const token_loss loss = {moe_gating_forward_of(p),
                             c->types.logit,
                             host_zeros(p->experts * sizeof(double)),
                             host_zeros(p->top_k * sizeof(double)),
                             host_zeros(p->top_k * sizeof(double)),
                             host_zeros(p->top_k * sizeof(int32_t))};
    for (int e = 0; e < p->experts; e++)
        loss.logits[e] = number_load(loss.type, p->logits, token * moe_stride(p->logits_stride, p->experts) + e);
    for (int j = 0; j < p->top_k; j++) {
        const int64_t id = id_load(c->types.id_size, p->ids, token * moe_stride(p->ids_stride, p->top_k) + j);
        const int64_t first = token * moe_stride(p->weight_gradients_stride, gradients_width(p));
        loss.ids[j] = id >= 0 && id < p->experts ? id : -1;
        if (loss.ids[j] >= 0)
            loss.gradients[j] =
                number_load(c->types.weight, p->weight_gradients, first + (p->dense_gradients ? id : j));
    }
    return loss;
}

static double loss_with(const token_loss *loss, int expert, double step) {
    const double logit = loss->logits[expert];
    loss->logits[expert] += step;
    reference_gating_weights(&loss->forward, loss->type, loss->logits, loss->ids, loss->weights);
    loss->logits[expert] = logit;
    double sum = 0;
    for (int j = 0; j < loss->forward.top_k; j++) sum += loss->weights[j] * loss->gradients[j];
    return sum;
}

static void expect_differences(const backward_case *c, const char *got) {
    const double step = 1e-5;
    const number_type type = c->types.logit;
    const int64_t stride = moe_stride(c->p.logit_gradients_stride, c->p.experts);
    for (int token = 0; token < c->p.tokens; token++) {
        const token_loss loss = loss_of(c, token);
        /* The terms of a gradient cancel, so its error follows their size. */
        double size = 0;
        loss_with(&loss, 0, 0);
        for (int j = 0; j < c->p.top_k; j++) size += fabs(loss.weights[j] * loss.gradients[j]);
        for (int e = 0; e < c->p.experts; e++) {
            const double want = (loss_with(&loss, e, step) - loss_with(&loss, e, -step)) / (2 * step);
            const double value = number_load(type, got, token * stride + e);
            expect(is_close(value, want,
                            2e-6 * size + fabs(want) * number_rounding_error(type) + (type == F16 ? 0x1p-25 : 0)),
                   "token %d, expert %d has gradient %.9g, not %.9g", token, e, value, want);
        }
        for (size_t byte = c->p.experts * number_size(type);
             token + 1 < c->p.tokens && byte < stride * number_size(type); byte++)
            expect((uint8_t)got[token * stride * number_size(type) + byte] == POISON,
                   "the gap after row %d was written", token);
    }
}

Test(backward, matches_finite_differences) {
    for (int seed = 0; seed < 360; seed++) {
        random_seed(seed);
        const int experts = seed % 41 ? random_between(1, 70) : random_between(128, 600);
        const int tokens = experts > 70 ? 2 : one_in(20) ? 140 * 8 / moe_max(experts, 8) : random_between(1, 5);
        const backward_case c =
            random_backward(nth_types(seed), tokens, experts, random_between(1, moe_min(experts, 12)));
        expect_differences(&c, run_backward(function_for(c.types), &c));
        release_buffers();
    }
}

Test(backward, nan_logits_and_the_gradients_of_skipped_slots_reach_nothing) {
    for (int i = 0; i < COUNT(scores) * 2; i++) {
        const float logits[] = {1, NAN, 0.5F, -1, NAN}, gradients[] = {1, 2, NAN, -3};
        const int32_t ids[] = {0, 1, -1, 3};
        const backward_case c = {.types = plain_types(F32),
                                 .p = {.logits = logits,
                                       .ids = ids,
                                       .weight_gradients = gradients,
                                       .tokens = 1,
                                       .experts = 5,
                                       .top_k = 4,
                                       .score = scores[i / 2],
                                       .renormalize = i % 2}};
        const float *got = run_backward(gating_backward_F32_F32_32, &c);
        expect_differences(&c, (const char *)got);
        cr_assert(got[0] > 0 && got[1] == 0 && got[4] == 0);
    }
}

Test(backward, any_logits_give_finite_gradients_and_fast_math_changes_no_bit) {
    backward_function *const fast[] = {fast_math_gating_backward_F32, fast_math_gating_backward_F16,
                                       fast_math_gating_backward_BF16};
    for (int seed = 0; seed < 150; seed++) {
        random_seed(1000 + seed);
        const int experts = random_between(1, 150);
        backward_case c =
            random_backward(plain_types(float_types[seed % 3]), 9, experts, random_between(1, moe_min(experts, 12)));
        c.p.logits = hostile_rows(c.types.logit, 9, c.p.logits_stride, experts);
        c.p.logit_gradients_stride = 0;
        const void *got = run_backward(function_for(c.types), &c);
        for (int i = 0; i < 9 * experts; i++)
            expect(isfinite(number_load(c.types.logit, got, i)), "gradient %d is not finite", i);
        expect_same_bytes(run_backward(fast[seed % 3], &c), got, result_bytes(&c));
        release_buffers();
    }
}

Test(backward, a_large_batch_gives_each_token_the_bits_that_it_gets_alone) {
    enum { TOKENS = 501, EXPERTS = 40, TOP_K = 7, FIRST = TOKENS - 70, ROW_BYTES = EXPERTS * sizeof(float) };
    const float *logits = random_array(F32, TOKENS * EXPERTS, 2), *gradients = random_array(F32, TOKENS * TOP_K, 1);
    const int32_t *ids = hostile_ids(sizeof(int32_t), TOKENS * TOP_K, EXPERTS);
    backward_case c = {.types = plain_types(F32),
                       .p = {.logits = logits,
                             .ids = ids,
                             .weight_gradients = gradients,
                             .tokens = TOKENS,
                             .experts = EXPERTS,
                             .top_k = TOP_K}};
    const char *together = run_backward(gating_backward_F32_F32_32, &c);
    c.p.tokens = 1;
    for (int token = FIRST; token < TOKENS; token++) {
        c.p.logits = logits + token * EXPERTS;
        c.p.ids = ids + token * TOP_K;
        c.p.weight_gradients = gradients + token * TOP_K;
        expect_same_bytes(together + token * ROW_BYTES, run_backward(gating_backward_F32_F32_32, &c), ROW_BYTES);
    }
}

/* With every expert chosen once, a softmax's gradient has a closed form. */
Test(backward, the_largest_shape_fits) {
    enum { MOST = MOE_GATING_MOST_EXPERTS };
    int32_t *ids = host_zeros(MOST * sizeof *ids);
    const float *logits = random_array(F32, MOST, 1), *gradients = random_array(F32, MOST, 1);
    double *shares = host_zeros(MOST * sizeof *shares), mean = 0;
    for (int e = 0; e < MOST; e++) ids[e] = e, shares[e] = logits[e];
    reference_softmax(F32, shares, MOST);
    for (int e = 0; e < MOST; e++) mean += shares[e] * gradients[e];
    const backward_case c = {
        .types = plain_types(F32),
        .p = {
            .logits = logits, .ids = ids, .weight_gradients = gradients, .tokens = 1, .experts = MOST, .top_k = MOST}};
    const float *got = run_backward(gating_backward_F32_F32_32, &c);
    for (int e = 0; e < MOST; e++)
        expect(is_close(got[e], shares[e] * (gradients[e] - mean), 1e-5 * shares[e]), "gradient %d is %g", e, got[e]);
}
