#include "instances/dispatch.h"

#include <moe/dispatch.cuh>

MOE_DEFINE(fast_math_dispatch, dispatch, MOE_DISPATCH_QUANT_PERMUTE, __nv_bfloat16, 64, __nv_bfloat16, __nv_fp8_e4m3)
