#include "reference/backward.h"

#include "reference/activation.h"
#include "reference/gating.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double step = 1e-5;

static void add_scaled(summed *sum, summed term, double factor) {
    sum->value += factor * term.value;
    sum->squares += factor * factor * (term.squares + term.value * term.value);
}

/* A second-order difference on the side of zero, so that a value at the limit keeps its slope. */
static double activation_slope(moe_activation activation, double *row, int64_t outputs, int64_t index, int64_t input) {
    const double x = row[input], h = x > 0 ? -step : step;
    double values[3];
    for (int i = 0; i < 3; i++) {
        row[input] = x + i * h;
        values[i] = reference_activation(activation, row, outputs, index);
    }
    row[input] = x;
    return (4 * values[1] - 3 * values[0] - values[2]) / (2 * h);
}

void reference_activation_backward(moe_activation activation, const double *row, int64_t outputs, const summed *grads,
                                   summed *row_grads) {
    const int64_t inputs = activation.gate == MOE_GATE_NONE ? outputs : 2 * outputs;
    double *moved = memcpy(malloc(inputs * sizeof *row), row, inputs * sizeof *row);
    for (int64_t input = 0; input < inputs; input++) {
        const int64_t index = activation.gate == MOE_GATE_INTERLEAVED ? input / 2 : input % outputs;
        row_grads[input] = (summed){0, 0};
        add_scaled(row_grads + input, grads[index], activation_slope(activation, moved, outputs, index, input));
    }
    free(moved);
}

/* One expert's matrix and bias, widened. */
typedef struct linear {
    int out, in;
    double *weights, *bias;
} linear;

static linear load_linear(const moe_expert_weights *w, number_type type, int64_t expert, int out, int in) {
    const int64_t pitch = w->row_stride ? w->row_stride : in;
    const int64_t start = expert * (w->expert_stride ? w->expert_stride : out * pitch);
    const linear l = {out, in, malloc(sizeof(double) * out * in), calloc(out, sizeof(double))};
    for (int o = 0; o < out; o++) {
        for (int i = 0; i < in; i++) l.weights[o * in + i] = number_load(type, w->data, start + o * pitch + i);
        if (w->bias) l.bias[o] = number_load(type, w->bias, expert * out + o);
    }
    return l;
}

static double dot(const double *a, const double *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* Back through y = factor * (weights . x) + bias_factor * bias. Returns the gradient of `factor`. A term's own error is
 * that of a rounding or two, so the squares that y_grad brings are not passed on. */
static summed linear_backward(linear l, const double *x, double factor, double bias_factor, const summed *y_grad,
                              summed *x_grad, summed *weight_grads, summed *bias_grads) {
    summed factor_grad = {0, 0};
    for (int i = 0; i < l.in; i++) {
        summed column = {0, 0};
        for (int o = 0; o < l.out; o++) {
            add_term(&column, y_grad[o].value * l.weights[o * l.in + i]);
            add_term(weight_grads + o * l.in + i, y_grad[o].value * factor * x[i]);
        }
        add_scaled(x_grad + i, column, factor);
        factor_grad.squares += x[i] * x[i] * (column.squares + column.value * column.value);
    }
    for (int o = 0; o < l.out; o++) {
        add_term(bias_grads + o, y_grad[o].value * bias_factor);
        factor_grad.value += y_grad[o].value * dot(l.weights + o * l.in, x, l.in);
    }
    return factor_grad;
}

/* `grads` points at this slot's token, weight and expert. */
static void slot_backward(const moe_layer_params *p, number_type type, linear up, linear down, const double *x,
                          double weight, const summed *out_grad, layer_grads grads) {
    const double before = p->weight_input ? weight : 1, after = p->weight_input ? 1 : weight;
    double *z = malloc(up.out * sizeof *z), *a = malloc(down.in * sizeof *a);
    summed *a_grad = calloc(down.in, sizeof *a_grad), *z_grad = malloc(up.out * sizeof *z_grad);
    for (int o = 0; o < up.out; o++)
        z[o] = number_round(type, before * dot(up.weights + o * up.in, x, up.in) + up.bias[o]);
    for (int i = 0; i < down.in; i++) a[i] = reference_activation(p->activation, z, down.in, i);

    summed after_grad = linear_backward(down, a, after, after, out_grad, a_grad, grads.down, grads.down_bias);
    for (int o = 0; o < down.out; o++) after_grad.value += out_grad[o].value * down.bias[o];
    reference_activation_backward(p->activation, z, down.in, a_grad, z_grad);
    const summed before_grad = linear_backward(up, x, before, 1, z_grad, grads.in, grads.up, grads.up_bias);
    *grads.weights = p->weight_input ? before_grad : after_grad;
    free(z), free(a), free(a_grad), free(z_grad);
}

void reference_layer_backward(const moe_layer_params *p, number_type type, const void *out_grad,
                              int64_t out_grad_stride, layer_grads grads) {
    const moe_gating_params *g = &p->gating;
    const int64_t hidden = p->hidden, slots = g->top_k + g->shared_experts;
    const int64_t projected = (p->activation.gate == MOE_GATE_NONE ? 1 : 2) * p->intermediate;
    const int experts = (g->local_experts ? g->local_experts : g->experts - g->first_expert) + g->shared_experts;
    double *x = malloc(hidden * sizeof *x);
    summed *y_grad = calloc(hidden, sizeof *y_grad);
    for (int64_t e = 0; e < experts; e++) {
        const linear up = load_linear(&p->up, type, e, (int)projected, p->hidden);
        const linear down = load_linear(&p->down, type, e, p->hidden, p->intermediate);
        for (int64_t slot = 0; slot < g->tokens * slots; slot++) {
            if (((const int32_t *)g->ids)[slot] != e) continue;
            const int64_t t = slot / slots;
            for (int h = 0; h < hidden; h++) {
                x[h] = number_load(type, p->in, t * (p->in_stride ? p->in_stride : hidden) + h);
                y_grad[h].value = number_load(type, out_grad, t * (out_grad_stride ? out_grad_stride : hidden) + h);
            }
            slot_backward(p, type, up, down, x, ((const float *)g->weights)[slot], y_grad,
                          (layer_grads){grads.in + t * hidden, grads.weights + slot, grads.up + e * projected * hidden,
                                        grads.up_bias + e * projected, grads.down + e * hidden * p->intermediate,
                                        grads.down_bias + e * hidden});
        }
        free(up.weights), free(up.bias), free(down.weights), free(down.bias);
    }
    free(x), free(y_grad);
}

void reference_logit_grads(const moe_gating_params *p, const double *logits, const int32_t *chosen,
                           const summed *weight_grads, summed *logit_grads) {
    double *moved = memcpy(malloc(p->experts * sizeof *moved), logits, p->experts * sizeof *moved);
    double *above = malloc(p->top_k * sizeof *above), *below = malloc(p->top_k * sizeof *below);
    for (int e = 0; e < p->experts; e++) {
        moved[e] = logits[e] + step, reference_gating_weights(p, F32, moved, chosen, above);
        moved[e] = logits[e] - step, reference_gating_weights(p, F32, moved, chosen, below);
        moved[e] = logits[e];
        for (int j = 0; j < p->top_k; j++)
            add_scaled(logit_grads + e, weight_grads[j], (above[j] - below[j]) / (2 * step));
    }
    /* A slope that is 0, as where one expert fills every slot, is still a difference of f32 terms of this size. */
    for (int j = 0; j < p->top_k; j++)
        if (chosen[j] >= 0) logit_grads[chosen[j]].squares += pow(1e-4 * weight_grads[j].value, 2);
    free(moved), free(above), free(below);
}
