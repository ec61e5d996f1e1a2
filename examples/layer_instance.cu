// The kernels of layer.cu. Each weight format is slow to compile, so like an engine it has only those that it needs.
#include <moe/layer.cuh>

#ifndef WEIGHT
#define WEIGHT __nv_bfloat16
#endif

MOE_DEFINE(run_layer, layer, __nv_bfloat16, float, MOE_GATING_MOST_EXPERTS, WEIGHT)
