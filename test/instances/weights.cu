#include "instances/weights.h"

#include <moe/weights.cuh>

MOE_DEFINE(convert_weights, convert_weights, void)
MOE_DEFINE(shard_weights, shard_weights, void)
MOE_DEFINE(quant_weights_bf16, quant_weights, __nv_bfloat16)
MOE_DEFINE(quant_weights_f16, quant_weights, __half)
MOE_DEFINE(dequant_weights_bf16, dequant_weights, __nv_bfloat16)
MOE_DEFINE(dequant_weights_f16, dequant_weights, __half)
