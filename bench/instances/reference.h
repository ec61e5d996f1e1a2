#pragma once

#include <moe/api/formats.h>
#include <stdbool.h>

/* out[row] = down . SwiGLU(up . in[row / rows_per_input]) for expert experts[row], in f32 with no other rounding. The
 * weights are dense and state their format. FP8 has block scales, and the integer formats have bf16 ones. */
typedef struct reference_params {
    moe_expert_weights up, down;
    bool f16; /* of 16-bit weights */
    int hidden, intermediate, rows, rows_per_input;
    const int32_t *experts;
    const float *in;
    float *activated, *out;
} reference_params;
