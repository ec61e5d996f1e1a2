/* The layer's backward pass: the gradients of the tokens, the logits and both weights. Its forward pass is not timed.
 */
#include "shared.h"

#include <math.h>

static moe_layer_forward_params forward_params(const bench_case *c) {
    const buffer *saved = find_buffer("saved");
    return (moe_layer_forward_params){.layer = {.gating = gating_params(c),
                                                .hidden = c->model.hidden,
                                                .intermediate = c->model.intermediate,
                                                .up = weights_params(c, true),
                                                .down = weights_params(c, false),
                                                .in = on_device("x"),
                                                .out = on_device("out"),
                                                .workspace = on_device("workspace"),
                                                .workspace_bytes = workspace_bytes()},
                                      .saved = on_device("saved"),
                                      .saved_bytes = saved ? (size_t)saved->row_bytes : 0};
}

static void prepare_backward(const bench_case *c) {
    const model *m = &c->model;
    const number_type type = wide_type(c);
    add_logits(c);
    add_routing(c);
    add_weights(c);
    add_random("x", ACTIVATIONS, type, c->tokens, m->hidden);
    add_random("out_grad", WEIGHTS, type, c->tokens, m->hidden);
    add_numbers("out", type, c->tokens, m->hidden)->needed = 0;
    add_numbers("x_grad", type, c->tokens, m->hidden);
    add_numbers("logit_grads", type, c->tokens, m->experts);
    add_numbers("w_up_grad", type, (int64_t)m->experts * 2 * m->intermediate, m->hidden);
    add_numbers("w_down_grad", type, (int64_t)m->experts * m->hidden, m->intermediate);

    moe_layer_forward_params p = forward_params(c);
    add_numbers("saved", INT8, 1, (int64_t)moe_layer_saved_bytes(&p));
    add_workspace((size_t)moe_max((int64_t)moe_layer_forward_workspace_bytes(&p),
                                  (int64_t)moe_layer_backward_workspace_bytes(&p)));
    p = forward_params(c);
    const moe_status status = call("bench_forward", &p, (moe_launch){0});
    if (status != MOE_OK) give_up(FAILED, "the forward pass: %s", moe_status_message(status));
    need_weights_of(c, download("ids"));
}

static moe_status run_backward(const bench_case *c, moe_launch launch) {
    const moe_layer_backward_params p = {.forward = forward_params(c),
                                         .out_grad = on_device("out_grad"),
                                         .in_grad = on_device("x_grad"),
                                         .logit_grads = on_device("logit_grads"),
                                         .up.data = on_device("w_up_grad"),
                                         .down.data = on_device("w_down_grad"),
                                         .workspace = on_device("workspace"),
                                         .workspace_bytes = workspace_bytes()};
    return call("bench_backward", &p, launch);
}

/* One of an expert's activations, for one slot, and what comes back to its gate and its up. */
typedef struct neuron {
    double weighted_activation, gate_grad, up_grad;
} neuron;

static neuron differentiate(double gate, double up, double activation_grad, double weight) {
    const double sigmoid = 1 / (1 + exp(-gate)), grad = weight * activation_grad;
    return (neuron){weight * gate * sigmoid * up, grad * up * sigmoid * (1 + gate * (1 - sigmoid)),
                    grad * gate * sigmoid};
}

/* An expert's matrices, as they are stored. */
typedef struct expert {
    number_type type;
    int hidden, intermediate;
    void **up, **down; /* their rows */
} expert;

static expert download_expert(const bench_case *c, int64_t id) {
    const int hidden = c->model.hidden, width = c->model.intermediate;
    const expert e = {wide_type(c), hidden, width, host_array(2 * width, sizeof(void *)),
                      host_array(hidden, sizeof(void *))};
    for (int row = 0; row < 2 * width; row++) e.up[row] = download_row("w_up", id * 2 * width + row);
    for (int row = 0; row < hidden; row++) e.down[row] = download_row("w_down", id * hidden + row);
    return e;
}

static neuron neuron_of(const expert *e, int index, const double *x, const double *out_grad, double weight) {
    double gate = 0, up = 0, grad = 0;
    for (int h = 0; h < e->hidden; h++) {
        gate += x[h] * number_load(e->type, e->up[index], h);
        up += x[h] * number_load(e->type, e->up[e->intermediate + index], h);
        grad += out_grad[h] * number_load(e->type, e->down[h], index);
    }
    /* As the forward pass keeps them. Near a zero of the slope, that rounding would outweigh the tolerance. */
    return differentiate(number_round(e->type, gate), number_round(e->type, up), grad, weight);
}

/* The last token's gradient, and of its first expert the last neuron's: two rows of up's, and a column of down's. */
static void check_backward(const bench_case *c) {
    const int hidden = c->model.hidden, width = c->model.intermediate, top_k = c->model.top_k, last = c->tokens - 1;
    const number_type type = wide_type(c);
    const double tolerance = 8 * number_rounding_error(type);
    const int32_t *ids = download("ids");
    const float *weights = download("weights");
    const double *x = download_values("x", type, last), *out_grad = download_values("out_grad", type, last);
    double *x_grad = host_array(hidden, sizeof(double));
    expert e = {0};
    for (int64_t slot = slots_of(c) - 1; slot >= slots_of(c) - top_k; slot--) {
        e = download_expert(c, ids[slot]);
        for (int i = 0; i < width; i++) {
            const neuron n = neuron_of(&e, i, x, out_grad, weights[slot]);
            for (int h = 0; h < hidden; h++)
                x_grad[h] +=
                    n.gate_grad * number_load(type, e.up[i], h) + n.up_grad * number_load(type, e.up[width + i], h);
        }
    }
    expect_values("x_grad", type, last, x_grad, tolerance);

    const int64_t id = ids[slots_of(c) - top_k];
    double *gate_row = host_array(3 * hidden, sizeof(double)), *up_row = gate_row + hidden, *column = up_row + hidden;
    for (int64_t slot = 0; slot < slots_of(c); slot++) {
        if (ids[slot] != id) continue;
        x = download_values("x", type, slot / top_k), out_grad = download_values("out_grad", type, slot / top_k);
        const neuron n = neuron_of(&e, width - 1, x, out_grad, weights[slot]);
        for (int h = 0; h < hidden; h++)
            gate_row[h] += n.gate_grad * x[h], up_row[h] += n.up_grad * x[h],
                column[h] += n.weighted_activation * out_grad[h];
    }
    expect_values("w_up_grad", type, (2 * id + 1) * width - 1, gate_row, tolerance);
    expect_values("w_up_grad", type, (2 * id + 2) * width - 1, up_row, tolerance);
    double squares = 0;
    for (int h = 0; h < hidden; h++) squares += column[h] * column[h];
    EACH_SAMPLE(h, hidden, SAMPLED_ROWS) {
        const double got = download_values("w_down_grad", type, id * hidden + h)[width - 1];
        if (!(fabs(got - column[h]) <= tolerance * (fabs(column[h]) + sqrt(squares / hidden))))
            give_up(FAILED, "wrong result: w_down_grad[%ld] ends in %g, not %g", id * hidden + h, got, column[h]);
    }
}

const operation backward_operation = {
    "backward",
    USES_ROUTING | USES_LOGITS | USES_HIDDEN | USES_WEIGHTS | IS_BACKWARD,
    1 << KIND_BF16 | 1 << KIND_F16,
    false,
    prepare_backward,
    run_backward,
    check_backward,
};
