#pragma once

#include <moe/api.h>

typedef struct experts_instance {
    moe_status (*up)(const moe_up_params *, moe_launch);
    moe_status (*down)(const moe_down_params *, moe_launch);
    /* In f16: up, or down as moe_down_as_up gives it, with the scaled output that the layer asks for. */
    moe_status (*scaled)(const moe_up_params *, bool activated, moe_launch);
} experts_instance;

/* f16 tokens reach every narrow format in the same way, but for its bits. */
static inline bool has_f16_instance(moe_weight_format format) {
    return format == MOE_FORMAT_16_BIT || format == MOE_FORMAT_FP8 || format == MOE_FORMAT_INT4;
}

MOE_C_LINKAGE experts_instance experts_instance_for(moe_weight_format format, bool f16);
