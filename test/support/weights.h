/* Seeded random expert weights in any format. */
#pragma once

#include "reference/weights.h"

typedef struct weights_recipe {
    moe_weight_format format; /* DEFAULT is 16-bit */
    moe_weight_scale_type scale_type;
    moe_fp8_scaling fp8_scaling;
    int32_t group;
    bool signed_codes;
    bool zeros, shifts, global_scales, bias; /* whether to make each */

    /* About the deviation of a row's sum against inputs of deviation 1, and of the bias. 0 means 1. */
    double sum_size;
    /* After each row and each expert, in vectors of 16 bytes. A row that is not whole vectors is padded regardless. */
    int row_gap, expert_gap;
} weights_recipe;

/* Any valid choice of the format's options, with no gaps or bias. */
weights_recipe random_weights_recipe(moe_weight_format format);

/* On the host, in buffers that the test may go on to change. Codes are uniform and finite, neighbouring scales differ
 * along both axes, and gaps hold POISON. */
moe_expert_weights random_weights(weights_recipe recipe, weights_shape shape);

/* The gaps stay unwritten, so the emulator stops a kernel that reads one. */
moe_expert_weights weights_to_device(const moe_expert_weights *host, weights_shape shape);
moe_expert_weights weights_to_host(const moe_expert_weights *device, weights_shape shape);

/* For describe_case. The text lasts until the next call. */
const char *weights_description(const moe_expert_weights *w);
