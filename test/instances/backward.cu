#include "instances/backward.h"

#include <moe/training.cuh>

#define DEFINE(operation)                                                                                              \
    MOE_DEFINE(operation##_bf16, operation, __nv_bfloat16)                                                             \
    MOE_DEFINE(operation##_f16, operation, __half)

DEFINE(weights_backward)
DEFINE(down_backward)
DEFINE(up_backward)

MOE_DEFINE(router_backward_bf16, router_backward, __nv_bfloat16, float)
MOE_DEFINE(router_backward_f16, router_backward, __half, __half)
MOE_DEFINE(layer_backward_bf16, layer_backward, __nv_bfloat16, float)
MOE_DEFINE(layer_backward_f16, layer_backward, __half, float)
MOE_DEFINE(routed_layer_backward_bf16, routed_layer_backward, __nv_bfloat16)
