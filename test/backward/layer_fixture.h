/* A layer of test/layer's, trained for one step and held against reference/backward.h. */
#pragma once

#include "fixture.h"
#include "layer/fixture.h"

enum { IN_GRAD = 1, LOGIT_GRADS = 2, WEIGHT_GRADS = 4, UP_GRADS = 8, DOWN_GRADS = 16, BIAS_GRADS = 32, ALL_GRADS = 63 };

typedef struct training_case {
    layer_case layer;
    int capacity;
    int frozen; /* the gradients that are not asked for */
    bool routed, f32, adds_out_grad;
} training_case;

typedef struct training {
    training_case is;
    layer_fixture layer;
    moe_layer_backward_params device;
    const void *out_grad; /* the host's */
    matrix in_grad, logit_grads, weight_grads, up, up_bias, down, down_bias;
} training;

training make_training(training_case c);

/* Both passes. Between them it spoils all that the backward pass must not need. */
void train(const training *t, moe_launch launch);

/* The output and every gradient, element by element. `steps` backward passes have been added up in up and down. */
void expect_reference_training(const training *t, int steps);

/* All of those, through a graph; then it releases every buffer. */
void check_training(training_case c);
