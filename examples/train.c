/* Trains a small layer and its router, from C. Tokens come in four clusters, and each cluster has its own rule to
 * learn.
 *
 *     nvcc -I. -arch=sm_80 examples/train.c examples/train_kernels.cu && ./a.out
 *
 * The loss and Adam run on the host, to leave the calls in plain view. */
#include "support/fail.h"

#include <math.h>
#include <string.h>

MOE_DECLARE(router_bf16, router);
MOE_DECLARE(layer_forward_bf16, layer_forward);
MOE_DECLARE(layer_backward_bf16, layer_backward);
MOE_DECLARE(expert_counts_i32, expert_counts);
MOE_DECLARE(router_losses_f32, router_losses);
MOE_DECLARE(router_backward_bf16, router_backward);

enum { TOKENS = 48, EXPERTS = 4, TOP_K = 2, HIDDEN = 16, INTERMEDIATE = 16, CLUSTERS = 4, STEPS = 20 };
/* All the weights lie in one array. */
enum { UP = 0, DOWN = UP + EXPERTS * 2 * INTERMEDIATE * HIDDEN, ROUTER = DOWN + EXPERTS * HIDDEN * INTERMEDIATE };
enum { WEIGHTS = ROUTER + EXPERTS * HIDDEN, VALUES = TOKENS * HIDDEN };

typedef uint16_t bf16;

typedef struct arrays {
    bf16 weights[WEIGHTS], in[VALUES], out[VALUES], out_grad[VALUES];
    float grads[WEIGHTS], logits[TOKENS * EXPERTS], logit_grads[TOKENS * EXPERTS];
    int32_t counts[EXPERTS];
    float losses[MOE_LOSSES];
    float master[WEIGHTS], mean[WEIGHTS], variance[WEIGHTS], target[VALUES]; /* the host's alone */
} arrays;

static bf16 narrow(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bf16)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static float widen(bf16 value) {
    const uint32_t bits = (uint32_t)value << 16;
    float wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

static float uniform(void) { return 2 * (float)rand() / (float)RAND_MAX - 1; }

static void make_problem(arrays *a) {
    memset(a, 0, sizeof *a);
    for (int i = 0; i < WEIGHTS; i++) a->weights[i] = narrow(a->master[i] = uniform() / 4);
    for (int i = 0; i < VALUES; i++) a->in[i] = narrow(uniform() + (i % HIDDEN == i / HIDDEN % CLUSTERS ? 3.0F : 0));
    /* Cluster c wants its token rotated by c + 1 places. */
    for (int t = 0; t < TOKENS; t++)
        for (int h = 0; h < HIDDEN; h++)
            a->target[t * HIDDEN + h] = widen(a->in[t * HIDDEN + (h + t % CLUSTERS + 1) % HIDDEN]);
}

static float mean_squared_error(arrays *a) {
    float loss = 0;
    for (int i = 0; i < VALUES; i++) {
        const float error = widen(a->out[i]) - a->target[i];
        loss += error * error / VALUES;
        a->out_grad[i] = narrow(2 * error / VALUES);
    }
    return loss;
}

static void adam(arrays *a, int step) {
    const float rate = 0.04F * sqrtf(1 - powf(0.99F, (float)step)) / (1 - powf(0.8F, (float)step));
    for (int i = 0; i < WEIGHTS; i++) {
        a->mean[i] += 0.2F * (a->grads[i] - a->mean[i]);
        a->variance[i] += 0.01F * (a->grads[i] * a->grads[i] - a->variance[i]);
        a->weights[i] = narrow(a->master[i] -= rate * a->mean[i] / (sqrtf(a->variance[i]) + 1e-8F));
    }
}

int main(void) {
    const moe_launch launch = {0};
    arrays *a = allocate(sizeof *a);
    make_problem(a);

    const moe_router_params router = {.tokens = TOKENS,
                                      .experts = EXPERTS,
                                      .hidden = HIDDEN,
                                      .weights.data = a->weights + ROUTER,
                                      .in = a->in,
                                      .logits = a->logits};
    moe_layer_forward_params forward = {
        .layer = {.gating = {.logits = a->logits, .tokens = TOKENS, .experts = EXPERTS, .top_k = TOP_K},
                  .hidden = HIDDEN,
                  .intermediate = INTERMEDIATE,
                  .up.data = a->weights + UP,
                  .down.data = a->weights + DOWN,
                  .in = a->in,
                  .out = a->out}};
    forward.saved = allocate(forward.saved_bytes = moe_layer_saved_bytes(&forward));
    forward.layer.workspace = allocate(forward.layer.workspace_bytes = moe_layer_forward_workspace_bytes(&forward));

    /* Nothing lies before this layer, so no call asks for in_grad. */
    moe_layer_backward_params backward = {.forward = forward,
                                          .out_grad = a->out_grad,
                                          .logit_grads = a->logit_grads,
                                          .up = {.data = a->grads + UP, .f32 = true},
                                          .down = {.data = a->grads + DOWN, .f32 = true}};
    backward.workspace = allocate(backward.workspace_bytes = moe_layer_backward_workspace_bytes(&forward));
    const moe_expert_counts_params counts = {.tokens = TOKENS,
                                             .experts = EXPERTS,
                                             .top_k = TOP_K,
                                             .ids = moe_layer_saved_choices(&forward),
                                             .counts = a->counts};
    const moe_router_losses_params losses = {.tokens = TOKENS,
                                             .experts = EXPERTS,
                                             .logits = a->logits,
                                             .counts = a->counts,
                                             .losses = a->losses,
                                             .workspace = allocate(MOE_LOSSES_WORKSPACE_BYTES),
                                             .workspace_bytes = MOE_LOSSES_WORKSPACE_BYTES,
                                             .logit_grads = a->logit_grads,
                                             .add = true,
                                             .balance_coefficient = 0.01F,
                                             .z_coefficient = 0.001F};
    moe_router_backward_params router_backward = {.tokens = TOKENS,
                                                  .experts = EXPERTS,
                                                  .hidden = HIDDEN,
                                                  .weights = router.weights,
                                                  .in = a->in,
                                                  .logit_grads = a->logit_grads,
                                                  .grads = {.data = a->grads + ROUTER, .f32 = true}};
    router_backward.workspace_bytes = moe_router_backward_workspace_bytes(&router_backward);
    router_backward.workspace = allocate(router_backward.workspace_bytes);

    float first = 0, last = 0;
    for (int step = 1; step <= STEPS; step++) {
        must(router_bf16(&router, launch));
        must(layer_forward_bf16(&forward, launch));
        must(cudaDeviceSynchronize());
        last = mean_squared_error(a);
        if (step == 1) first = last;

        must(layer_backward_bf16(&backward, launch));
        must(expert_counts_i32(&counts, launch));
        must(router_losses_f32(&losses, launch));
        must(router_backward_bf16(&router_backward, launch));
        must(cudaDeviceSynchronize());
        adam(a, step);
        printf("step %2d: loss %.4f, balance %.3f, z %.2f\n", step, last, a->losses[MOE_BALANCE_LOSS],
               a->losses[MOE_Z_LOSS]);
    }
    if (!(last < first / 5)) fail("the loss went from %g to %g", first, last);
    printf("The loss fell %.0f times.\n", first / last);
    return 0;
}
