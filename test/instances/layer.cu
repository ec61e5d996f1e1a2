#include "instances/layer.h"

#include "instances/backward.h"
#include "instances/projections.cuh"

namespace moe_detail {

#define IMPORT_PROJECT(T, Weight)                                                                                      \
    template <>                                                                                                        \
    moe_status project<T, Weight>(const projection &p, const chip &chip, moe_launch launch) {                          \
        return linked_project<T, Weight>(p, chip, launch);                                                             \
    }
#define IMPORT_QUESTION(T)                                                                                             \
    template <>                                                                                                        \
    moe_status takes_fp8_tokens<T>(const moe_expert_weights &weights, int32_t columns, moe_gate_layout gate,           \
                                   const chip &chip, bool *takes) {                                                    \
        return linked_takes_fp8_tokens<T>(weights, columns, gate, chip, takes);                                        \
    }
EACH_LINKED_PROJECTION(IMPORT_PROJECT)
EACH_LINKED_TYPE(IMPORT_QUESTION)

} // namespace moe_detail

#include <moe/layer.cuh>
#include <moe/router.cuh>
#include <moe/training.cuh>

using bf16 = __nv_bfloat16;
using fp8 = __nv_fp8_e4m3;

MOE_DEFINE(layer_bf16, layer, bf16, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_f16, layer, __half, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_bf16_fp8, layer, bf16, float, LAYER_MOST_EXPERTS, fp8)
MOE_DEFINE(layer_f16_fp8, layer, __half, float, LAYER_MOST_EXPERTS, fp8)
MOE_DEFINE(layer_bf16_mxfp4, layer, bf16, float, LAYER_MOST_EXPERTS, moe_mxfp4, bf16)
MOE_DEFINE(layer_bf16_nvfp4, layer, bf16, float, LAYER_MOST_EXPERTS, moe_nvfp4)
MOE_DEFINE(layer_f16_int4, layer, __half, float, LAYER_MOST_EXPERTS, moe_int4, __half)
MOE_DEFINE(layer_bf16_int8, layer, bf16, float, LAYER_MOST_EXPERTS, moe_int8)

MOE_DEFINE(routed_layer_bf16, routed_layer, bf16)
MOE_DEFINE(routed_layer_bf16_fp8, routed_layer, bf16, fp8, int64_t)

MOE_DEFINE(router_bf16, router, bf16)
MOE_DEFINE(router_f16, router, __half)
MOE_DEFINE(router_bf16_to_bf16, router, bf16, bf16)

MOE_DEFINE(layer_forward_bf16, layer_forward, bf16, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(layer_forward_f16, layer_forward, __half, float, LAYER_MOST_EXPERTS)
MOE_DEFINE(routed_layer_forward_bf16, routed_layer_forward, bf16)
