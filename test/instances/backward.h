#pragma once

#include <moe/api.h>

#define BACKWARD_DECLARE(operation)                                                                                    \
    MOE_DECLARE(operation##_bf16, operation);                                                                          \
    MOE_DECLARE(operation##_f16, operation)

BACKWARD_DECLARE(weights_backward);
BACKWARD_DECLARE(down_backward);
BACKWARD_DECLARE(up_backward);

/* Logits are f32, but for the router in f16, whose logits are f16 too. */
BACKWARD_DECLARE(router_backward);
BACKWARD_DECLARE(layer_backward);
MOE_DECLARE(routed_layer_backward_bf16, routed_layer_backward);

/* These are in layer.cu, whose kernels they share. */
BACKWARD_DECLARE(layer_forward);
MOE_DECLARE(routed_layer_forward_bf16, routed_layer_forward);
