/* The layer's backward pass in f64, a slot at a time. Every pointer is host memory. It knows nothing of plans or tiles,
 * works out each expert's output as the kernels never do, and takes every slope by differences of a forward reference.
 */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

/* A sum, and that of its terms' squares, which says how far their roundings can move it. */
typedef struct summed {
    double value, squares;
} summed;

static inline void add_term(summed *sum, double term) { sum->value += term, sum->squares += term * term; }

/* From the gradients of a row's activations to those of its pre-activations, in the layout of activation.gate. */
void reference_activation_backward(moe_activation activation, const double *row, int64_t outputs, const summed *grads,
                                   summed *row_grads);

/* All compact, and zero on entry. */
typedef struct layer_grads {
    summed *in, *weights;
    summed *up, *up_bias, *down, *down_bias;
} layer_grads;

/* gating.ids (int32, local) and gating.weights (f32) give the routing. The pre-activations are rounded to `type`, as
 * the forward pass keeps them, and nothing else is. */
void reference_layer_backward(const moe_layer_params *p, number_type type, const void *out_grad,
                              int64_t out_grad_stride, layer_grads grads);

/* For one token, from its logits [experts], its global choices and their weights' gradients [top_k]. */
void reference_logit_grads(const moe_gating_params *p, const double *logits, const int32_t *chosen,
                           const summed *weight_grads, summed *logit_grads);
