// The layer, and so every GEMM kernel, in the weight formats that launchers.cu leaves out.
#include <moe/layer.cuh>

MOE_DEFINE(layer_mxfp4, layer, __nv_bfloat16, __nv_bfloat16, 256, moe_mxfp4)
MOE_DEFINE(layer_nvfp4, layer, __nv_bfloat16, __nv_bfloat16, 256, moe_nvfp4)
MOE_DEFINE(layer_int4, layer, __half, __nv_bfloat16, 256, moe_int4)
MOE_DEFINE(layer_int8, layer, __nv_bfloat16, __nv_bfloat16, 256, moe_int8)
