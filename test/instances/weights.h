#pragma once

#include <moe/api.h>

MOE_DECLARE(convert_weights, convert_weights);
MOE_DECLARE(shard_weights, shard_weights);
MOE_DECLARE(quant_weights_bf16, quant_weights);
MOE_DECLARE(quant_weights_f16, quant_weights);
MOE_DECLARE(dequant_weights_bf16, dequant_weights);
MOE_DECLARE(dequant_weights_f16, dequant_weights);
