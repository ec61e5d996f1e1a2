#pragma once

#include <moe/api.h>

enum { LAYER_MOST_EXPERTS = 2048 };

/* All take f32 logits. */
MOE_DECLARE(layer_bf16, layer);
MOE_DECLARE(layer_f16, layer);
MOE_DECLARE(layer_bf16_fp8, layer);
MOE_DECLARE(layer_f16_fp8, layer);
MOE_DECLARE(layer_bf16_mxfp4, layer); /* its shared expert is 16-bit */
MOE_DECLARE(layer_bf16_nvfp4, layer);
MOE_DECLARE(layer_f16_int4, layer); /* so is this one's */
MOE_DECLARE(layer_bf16_int8, layer);

MOE_DECLARE(routed_layer_bf16, routed_layer);
MOE_DECLARE(routed_layer_bf16_fp8, routed_layer); /* int64_t ids */

MOE_DECLARE(router_bf16, router);
MOE_DECLARE(router_f16, router);
MOE_DECLARE(router_bf16_to_bf16, router);
