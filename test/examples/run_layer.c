/* Stands in for examples/layer_instance.cu, with kernels that other suites have compiled anyway. They have int4 only
 * for f16, so it is expanded, which still tests how the demo reads it. test/pytorch runs the real programs. */
#include "instances/layer.h"
#include "instances/weights.h"

#include <cuda_runtime_api.h>

static moe_status expand(const moe_layer_params *p, moe_projection projection, moe_expert_weights *w) {
    moe_dequant_weights_params dequant = {
        .shape = {projection, p->gating.experts, p->hidden, p->intermediate, p->activation.gate}, .weights = *w};
    MOE_TRY(cudaMalloc(&dequant.out, 2 * (size_t)moe_weights_count(dequant.shape)));
    *w = (moe_expert_weights){.data = dequant.out, .bias = w->bias};
    return dequant_weights_bf16(&dequant, (moe_launch){0});
}

MOE_DECLARE(run_layer, layer) {
    switch (p->up.format) {
    case MOE_FORMAT_16_BIT: return layer_bf16(p, launch);
    case MOE_FORMAT_FP8: return layer_bf16_fp8(p, launch);
    case MOE_FORMAT_MXFP4: return layer_bf16_mxfp4(p, launch);
    case MOE_FORMAT_NVFP4: return layer_bf16_nvfp4(p, launch);
    case MOE_FORMAT_INT8: return layer_bf16_int8(p, launch);
    default: break;
    }
    MOE_TRY(moe_layer_check(p));
    moe_layer_params expanded = *p;
    MOE_TRY(expand(p, MOE_PROJECTION_UP, &expanded.up));
    MOE_TRY(expand(p, MOE_PROJECTION_DOWN, &expanded.down));
    expanded.workspace_bytes = moe_layer_workspace_bytes(&expanded);
    MOE_TRY(cudaMalloc(&expanded.workspace, expanded.workspace_bytes));
    return layer_bf16(&expanded, launch);
}
