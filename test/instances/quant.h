/* Quant's four operations, for every pair of a wide type and a code. */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

typedef struct quant_instance {
    number_type wide, code;
    moe_status (*quant)(const moe_quant_params *, moe_launch);
    moe_status (*dequant)(const moe_dequant_params *, moe_launch);
    moe_status (*quant_blocks)(const moe_quant_blocks_params *, moe_launch);
    moe_status (*dequant_blocks)(const moe_dequant_blocks_params *, moe_launch);
} quant_instance;

MOE_C_LINKAGE const quant_instance *quant_instance_for(number_type wide, number_type code);

/* f32 to E4M3, built with --use_fast_math. */
MOE_C_LINKAGE const quant_instance *fast_math_quant_instance(void);

/* The toolkit's own conversions, on the host. */
MOE_C_LINKAGE uint8_t toolkit_narrow(number_type code, float value);
MOE_C_LINKAGE float toolkit_widen(number_type code, uint8_t bits);
