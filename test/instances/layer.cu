#include "instances/backward.h"
#include "instances/layer.h"

#include <moe/layer.cuh>
#include <moe/router.cuh>
#include <moe/training.cuh>

MOE_DEFINE(layer_bf16, layer, __nv_bfloat16, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_f16, layer, __half, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_bf16_fp8, layer, __nv_bfloat16, float, LAYER_MOST_EXPERTS, __nv_fp8_e4m3)

MOE_DEFINE(routed_layer_bf16, routed_layer, __nv_bfloat16)
MOE_DEFINE(routed_layer_bf16_fp8, routed_layer, __nv_bfloat16, __nv_fp8_e4m3, int64_t)

MOE_DEFINE(router_bf16, router, __nv_bfloat16)
MOE_DEFINE(router_f16, router, __half)
MOE_DEFINE(router_bf16_to_bf16, router, __nv_bfloat16, __nv_bfloat16)

MOE_DEFINE(layer_forward_bf16, layer_forward, __nv_bfloat16, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_forward_f16, layer_forward, __half, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(routed_layer_forward_bf16, routed_layer_forward, __nv_bfloat16)
