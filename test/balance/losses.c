#include "instances/balance.h"
#include "reference/balance.h"
#include "support/capture.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/schedule.h"

/* Central differences of the reference's losses, so that no derivative is written twice. */
static double slope(const moe_router_losses_params *p, const double *factors, double *row, const int32_t *counts,
                    int expert) {
    const double x = row[expert], step = 1e-5;
    double above[MOE_LOSSES], below[MOE_LOSSES];
    row[expert] = x + step, reference_token_losses(p->score, row, counts, p->experts, above);
    row[expert] = x - step, reference_token_losses(p->score, row, counts, p->experts, below);
    row[expert] = x;
    return (factors[0] * (above[0] - below[0]) + factors[1] * (above[1] - below[1])) / (2 * step);
}

/* `p` has its sizes and options; this adds random arrays. */
static void check_losses(moe_router_losses_params p, number_type type, bool weighted, bool counted) {
    const int64_t stride = moe_stride(p.logits_stride, p.experts), length = p.tokens * stride;
    const int sequences = moe_sequences(p.tokens, p.sequence_length);
    void *logits = random_array(type, length, 3);
    const void *before = random_array(type, length, 1e-3);
    for (int64_t i = 0; i < length; i++)
        if (one_in(40) && p.experts > 8) number_store(type, logits, i, one_in(2) ? NAN : -INFINITY);
    int32_t *counts = host_zeros(sequences * p.experts * sizeof *counts);
    for (int i = 0; i < sequences * p.experts; i++) counts[i] = one_in(4) ? 0 : random_between(0, 1 << 30);
    float *weights = host_zeros(p.tokens * sizeof *weights);
    for (int t = 0; t < p.tokens; t++) weights[t] = one_in(4) ? 0 : (float)random_uniform();
    const float loss_grads[MOE_LOSSES] = {weighted ? 3 : 1, weighted ? -0.5F : 1};

    p.logits = to_device(logits, length * number_size(type));
    p.logit_grads = to_device(before, length * number_size(type));
    p.logit_grads_stride = p.logits_stride;
    p.counts = counted ? to_device(counts, sequences * p.experts * sizeof *counts) : NULL;
    p.token_weights = weighted ? to_device(weights, p.tokens * sizeof *weights) : NULL;
    p.loss_grads = weighted ? to_device(loss_grads, sizeof loss_grads) : NULL;
    p.balance_coefficient = counted ? 0.5F : 0, p.z_coefficient = 0.01F;
    p.losses = device_poisoned(sizeof loss_grads);
    p.workspace = device_unwritten(p.workspace_bytes = MOE_LOSSES_WORKSPACE_BYTES);
    expect_ok((type == F32 ? router_losses_f32 : router_losses_bf16)(&p, default_launch));

    const void *grads = to_host(p.logit_grads, length * number_size(type));
    const double factors[] = {p.balance_coefficient * loss_grads[0], p.z_coefficient * loss_grads[1]};
    double *row = host_zeros(p.experts * sizeof *row), want[MOE_LOSSES] = {0}, own[MOE_LOSSES];
    for (int t = 0; t < p.tokens; t++) {
        const double weight = weighted ? weights[t] : 1.0 / p.tokens;
        const int32_t *its_counts = counted ? counts + t / (p.tokens / sequences) * p.experts : NULL;
        for (int e = 0; e < p.experts; e++) row[e] = number_load(type, logits, t * stride + e);
        reference_token_losses(p.score, row, its_counts, p.experts, own);
        for (int loss = 0; loss < MOE_LOSSES; loss++) want[loss] += weight * own[loss];
        for (int e = 0; e < stride; e++) {
            double grad = p.add || e >= p.experts ? number_load(type, before, t * stride + e) : 0;
            if (e < p.experts) grad += weight * slope(&p, factors, row, its_counts, e);
            const double got = number_load(type, grads, t * stride + e);
            expect(is_close(got, grad, (number_rounding_error(type) + 4e-6) * fabs(grad) + 1e-6 * weight),
                   "token %d, expert %d: %g, not %g", t, e, got, grad);
        }
    }
    const float *got = to_host(p.losses, sizeof loss_grads);
    for (int loss = 0; loss < MOE_LOSSES; loss++)
        expect(is_close(got[loss], want[loss], 3e-6 * want[loss] + 1e-6), "loss %d: %g, not %g", loss, got[loss],
               want[loss]);
    release_buffers();
}

UNDER_SEVERAL_SCHEDULES(losses_and_gradients) {
    for (int seed = first_seed; seed < first_seed + 16; seed++) {
        random_seed(seed);
        describe_case("seed %d", seed);
        const int length = random_between(1, 9), experts = RANDOM_CHOICE(((int[]){1, 2, 8, 31, 33, 70}));
        const moe_router_losses_params p = {.tokens = length * random_between(1, 4),
                                            .experts = experts,
                                            .sequence_length = one_in(2) ? length : 0,
                                            .score = (moe_score)(seed % 4),
                                            .logits_stride = one_in(2) ? experts + 3 : 0,
                                            .add = one_in(2)};
        check_losses(p, one_in(2) ? F32 : BF16, one_in(2), !one_in(5));
    }
}

Test(losses, a_warp_takes_several_tokens) {
    check_losses((moe_router_losses_params){.tokens = 8 * MOE_LOSSES_MOST_BLOCKS + 9, .experts = 2}, F32, false, true);
}

Test(losses, no_tokens_give_zeros) { check_losses((moe_router_losses_params){.experts = 4}, F32, false, true); }

Test(losses, a_balanced_router_scores_one_in_a_graph) {
    const moe_expert_counts_params counts = {.tokens = 2,
                                             .experts = 4,
                                             .top_k = 2,
                                             .ids = to_device((int32_t[]){0, 1, 2, 3}, 16),
                                             .counts = device_poisoned(16)};
    const moe_router_losses_params losses = {.tokens = 2,
                                             .experts = 4,
                                             .logits = device_filled(32, 0),
                                             .counts = counts.counts,
                                             .losses = device_poisoned(8),
                                             .workspace = device_unwritten(MOE_LOSSES_WORKSPACE_BYTES),
                                             .workspace_bytes = MOE_LOSSES_WORKSPACE_BYTES};
    const moe_launch launch = begin_capture(MOE_LAUNCH_PDL);
    expect_ok(expert_counts_i32(&counts, launch));
    expect_ok(router_losses_f32(&losses, launch));
    const capture captured = end_capture(launch);
    replay(&captured), replay(&captured);
    const float *got = to_host(losses.losses, 8);
    expect(got[MOE_BALANCE_LOSS] == 1 && is_close(got[MOE_Z_LOSS], pow(log(4), 2), 1e-6), "%g, %g", got[0], got[1]);
}
