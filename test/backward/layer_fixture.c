#include "layer_fixture.h"

#include "reference/balance.h"
#include "reference/gating.h"
#include "reference/layer.h"

#include <string.h>

static void round_to_multiples(number_type type, const void *array, int64_t count, double unit) {
    for (int64_t i = 0; i < count && array; i++)
        number_store(type, (void *)array, i, unit * round(number_load(type, array, i) / unit));
}

/* Then up's sums are exact in f32, so the pre-activations that the reference rounds are the very ones that are kept. */
static void coarsen(layer_fixture *layer) {
    const moe_layer_params *p = &layer->host;
    const number_type type = layer_type(&layer->is);
    const int64_t experts = moe_gating_id_count(&p->gating), out = moe_training_projected(p);
    const int64_t pitch = moe_stride(p->up.row_stride, p->hidden);
    round_to_multiples(type, p->in, (int64_t)layer_out_bytes(layer) / 2, 1.0 / 16);
    round_to_multiples(type, p->up.bias, experts * out, 1.0 / 16);
    for (int64_t row = 0; row < experts * out; row++)
        round_to_multiples(type,
                           (const uint16_t *)p->up.data + row / out * moe_stride(p->up.expert_stride, out * pitch) +
                               row % out * pitch,
                           p->hidden, 1.0 / 128);
    upload_layer(layer);
}

static matrix compact_output(number_type type, int64_t rows, int64_t width) {
    return poisoned_matrix((matrix_shape){number_size(type), rows, width, 0, 0});
}

static void *unless_frozen(const training *t, int gradient, const matrix *m) {
    return t->is.frozen & gradient ? NULL : m->device;
}

training make_training(training_case c) {
    c.layer.returns_routing |= c.layer.weight_input; /* the pre-activations depend on the weights' last bits */
    c.frozen |= c.routed ? LOGIT_GRADS : 0;
    training t = {.is = c, .layer = make_layer(c.layer)};
    coarsen(&t.layer);
    const moe_layer_params *p = &t.layer.host;
    const number_type type = layer_type(&c.layer), grad_type = c.f32 ? F32 : type;
    const int tokens = p->gating.tokens, experts = moe_gating_id_count(&p->gating), out = moe_training_projected(p);
    t.out_grad = random_array(type, (int64_t)layer_out_bytes(&t.layer) / 2, 1);
    t.in_grad = poisoned_matrix(random_placement(2, tokens, p->hidden, true));
    t.logit_grads = poisoned_matrix(random_placement(4, tokens, p->gating.experts, true));
    t.weight_grads = compact_output(F32, tokens, p->gating.top_k);
    t.up = random_output(grad_type, experts * out, p->hidden), t.up_bias = compact_output(grad_type, experts, out);
    t.down = random_output(grad_type, experts * p->hidden, p->intermediate);
    t.down_bias = compact_output(grad_type, experts, p->hidden);

    moe_layer_forward_params forward = {c.routed ? routed_params(&t.layer) : t.layer.device, c.capacity, NULL, 0};
    forward.layer.workspace =
        device_poisoned(forward.layer.workspace_bytes = moe_layer_forward_workspace_bytes(&forward));
    forward.saved = device_unwritten(forward.saved_bytes = moe_layer_saved_bytes(&forward));
    void *out_grad = to_device(t.out_grad, layer_out_bytes(&t.layer));
    t.device = (moe_layer_backward_params){
        .forward = forward,
        .out_grad = out_grad,
        .out_grad_stride = p->out_stride,
        .in_grad = unless_frozen(&t, IN_GRAD, &t.in_grad),
        .in_grad_stride = t.in_grad.stride,
        .in_grad_addend = c.adds_out_grad && !(c.frozen & IN_GRAD) ? out_grad : NULL,
        .in_grad_addend_stride = p->out_stride,
        .logit_grads = unless_frozen(&t, LOGIT_GRADS, &t.logit_grads),
        .logit_grads_stride = t.logit_grads.stride,
        .weight_grads = unless_frozen(&t, WEIGHT_GRADS, &t.weight_grads),
        .up = {unless_frozen(&t, UP_GRADS, &t.up), t.up.stride, 0, unless_frozen(&t, BIAS_GRADS, &t.up_bias), c.f32},
        .down = {unless_frozen(&t, DOWN_GRADS, &t.down), t.down.stride, 0, unless_frozen(&t, BIAS_GRADS, &t.down_bias),
                 c.f32},
        .workspace_bytes = moe_layer_backward_workspace_bytes(&forward)};
    t.device.workspace = device_poisoned(t.device.workspace_bytes);
    return t;
}

void train(const training *t, moe_launch launch) {
    const bool bf16 = layer_type(&t->is.layer) == BF16;
    const moe_layer_forward_params *forward = &t->device.forward;
    expect_ok((t->is.routed ? routed_layer_forward_bf16
               : bf16       ? layer_forward_bf16
                            : layer_forward_f16)(forward, launch));

    moe_layer_backward_params p = t->device;
    moe_layer_params *layer = &p.forward.layer;
    if (layer->workspace_bytes)
        expect_cuda(cudaMemsetAsync(layer->workspace, 0x55, layer->workspace_bytes, launch.stream));
    layer->workspace = layer->out = layer->gating.ids = layer->gating.weights = NULL;
    layer->gating.select_bias = NULL;
    expect_ok((t->is.routed ? routed_layer_backward_bf16
               : bf16       ? layer_backward_bf16
                            : layer_backward_f16)(&p, launch));
}

/* The host's params, with the routing that the layer should have used. */
static moe_layer_params reference_routing(const training *t) {
    moe_layer_params p = t->layer.host;
    moe_gating_params *g = &p.gating;
    const layer_reference gated = reference_of(&t->layer);
    const int slots = moe_gating_slots(g), count = g->tokens * slots, local = moe_gating_local_experts(g);
    const bool returned = t->is.layer.returns_routing && !t->is.routed;
    const float *weights = returned ? to_host(t->layer.device.gating.weights, count * sizeof(float)) : gated.weights;
    double *values = host_zeros(count * sizeof *values);
    for (int i = 0; i < count; i++) {
        values[i] = weights[i];
        expect(is_close(weights[i], gated.weights[i], 1e-5 * gated.weights[i]), "weight %d is %g", i, weights[i]);
    }
    if (t->is.capacity) reference_capacity(gated.ids, values, count, local, t->is.capacity);
    if (returned) expect_same_bytes(to_host(t->layer.device.gating.ids, count * 4), gated.ids, count * 4);
    g->ids = gated.ids, g->weights = (void *)weights;
    return p;
}

static void expect_output(const training *t, const moe_layer_params *p) {
    const number_type type = layer_type(&t->is.layer);
    const int count = p->gating.tokens * p->hidden;
    double *values = host_zeros(count * sizeof *values), *bounds = host_zeros(count * sizeof *bounds);
    reference_layer(p, (layer_arithmetic){.type = type}, values, bounds);
    const void *out = to_host(t->layer.device.out, layer_out_bytes(&t->layer));
    for (int i = 0; i < count; i++) {
        const double got = number_load(type, out, i / p->hidden * moe_stride(p->out_stride, p->hidden) + i % p->hidden);
        expect(is_close(got, values[i], bounds[i]), "out[%d] is %g, not %g", i, got, values[i]);
    }
}

/* Gating as on one rank, which the layer must also have saved. */
static summed *logit_grads_of(const training *t, const summed *weight_grads) {
    moe_gating_params g = t->layer.host.gating;
    const int slots = moe_gating_slots(&g), count = g.tokens * g.top_k;
    g.first_expert = g.local_experts = g.shared_experts = g.replica_maps = 0, g.expert_map = NULL;
    g.ids = host_zeros(count * sizeof(int32_t)), g.weights = host_zeros(count * sizeof(float));
    reference_gating(&g, (gating_types){F32, F32, sizeof(int32_t)}, NULL);
    expect_same_bytes(to_host(moe_layer_saved_choices(&t->device.forward), count * 4), g.ids, count * 4);

    summed *grads = zero_sums(g.tokens * g.experts);
    double *logits = host_zeros(g.experts * sizeof *logits);
    for (int token = 0; token < g.tokens; token++) {
        for (int e = 0; e < g.experts; e++) logits[e] = number_load(F32, g.logits, token * g.experts + e);
        reference_logit_grads(&g, logits, (int32_t *)g.ids + token * g.top_k, weight_grads + token * slots,
                              grads + token * g.experts);
    }
    return grads;
}

/* A term has passed through at most three roundings to T. The floor is for f16's subnormals, and the activations' own
 * error near their zeros. */
static void expect_gradient(const training *t, int gradient, const char *name, const matrix *m, summed *want,
                            int times) {
    const number_type type = layer_type(&t->is.layer);
    for (int64_t i = 0; i < m->shape.rows * m->shape.width; i++)
        want[i] = (summed){times * want[i].value, want[i].squares ? times * times * (want[i].squares + 1e-5) : 0};
    expect_sums(name, m, m->shape.size == 4 ? F32 : type, want, host_filled(m->shape.rows, !(t->is.frozen & gradient)),
                4 * number_rounding_error(type));
}

static summed *sums_for(const matrix *m) { return zero_sums(m->shape.rows * m->shape.width); }

void expect_reference_training(const training *t, int steps) {
    const moe_layer_params p = reference_routing(t);
    const moe_gating_params *g = &p.gating;
    const number_type type = layer_type(&t->is.layer);
    const int slots = moe_gating_slots(g);
    expect_output(t, &p);

    const layer_grads want = {sums_for(&t->in_grad), zero_sums(g->tokens * slots), sums_for(&t->up),
                              sums_for(&t->up_bias), sums_for(&t->down),           sums_for(&t->down_bias)};
    reference_layer_backward(&p, type, t->out_grad, p.out_stride, want);
    for (int i = 0; i < g->tokens * p.hidden && t->is.adds_out_grad; i++)
        add_term(want.in + i,
                 number_load(type, t->out_grad, i / p.hidden * moe_stride(p.out_stride, p.hidden) + i % p.hidden));
    summed *weight_grads = sums_for(&t->weight_grads);
    const double scale = t->is.routed && g->scale != 0 ? g->scale : 1;
    for (int i = 0; i < g->tokens * g->top_k; i++) {
        const summed grad = want.weights[i / g->top_k * slots + i % g->top_k];
        weight_grads[i] = (summed){scale * grad.value, scale * scale * grad.squares};
    }

    expect_gradient(t, IN_GRAD, "in_grad", &t->in_grad, want.in, 1);
    expect_gradient(t, WEIGHT_GRADS, "weight_grads", &t->weight_grads, weight_grads, 1);
    if (!t->is.routed)
        expect_gradient(t, LOGIT_GRADS, "logit_grads", &t->logit_grads, logit_grads_of(t, want.weights), 1);
    expect_gradient(t, UP_GRADS, "up", &t->up, want.up, steps);
    expect_gradient(t, DOWN_GRADS, "down", &t->down, want.down, steps);
    expect_gradient(t, BIAS_GRADS, "up.bias", &t->up_bias, want.up_bias, steps);
    expect_gradient(t, BIAS_GRADS, "down.bias", &t->down_bias, want.down_bias, steps);
}

void check_training(training_case c) {
    const training t = make_training(c);
    const moe_launch launch = begin_capture(c.layer.launch_flags);
    train(&t, launch);
    const capture captured = end_capture(launch);
    replay(&captured);
    expect_reference_training(&t, 1);
    release_buffers();
}
