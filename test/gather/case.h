/* Runs gather on random data and compares it with the reference. */
#pragma once

#include "instances/gather.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/routing.h"

typedef struct gather_case {
    const gather_instance *instance;
    routing_shape routing;
    int width;
    bool odd; /* pitches and alignments */
    bool unweighted, dense, scaled;
    bool addend, addend_factors, residual, row_weight_grads; /* forward */
    bool no_in_grad, no_weight_grads;                        /* backward */
    bool corrupt; /* the map holds wild values, and only the run itself is checked */
} gather_case;

static const gather_instance *const bf16_gather = &gather_instances[GATHER_BF16];

gather_case random_gather_case(const gather_instance *instance);

/* These release all buffers. */
void check_forward(gather_case c);
void check_backward(gather_case c);
