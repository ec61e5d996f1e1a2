/* The router and the whole layer in f64, from their definitions. Every pointer in the params is host memory. Nothing
 * here knows of paths, plans or the workspace. */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

/* Both [tokens, experts]. `sizes` gets the sums of the terms' magnitudes, which bound what rounding can do. */
void reference_router(const moe_router_params *p, number_type type, double *logits, double *sizes);

/* Writes gating.ids (int32) and gating.weights (f32), from f32 logits or from the router. */
void reference_layer_routing(const moe_layer_params *p, number_type type);

typedef struct layer_arithmetic {
    number_type type; /* T */
    bool fp8_tokens,
        shared_fp8_tokens; /* the routed or the shared experts' inputs are quantised, in both projections */
} layer_arithmetic;

/* From that routing to `values` [tokens, hidden]. A right result lies within `bounds` of them: they allow for f32 sums,
 * for one rounding to T of each activation, each expert's result and the output, and for quantised weights meeting
 * 16-bit inputs in bf16. Many independent roundings are held to seven deviations, if their worst case is more. */
void reference_layer(const moe_layer_params *p, layer_arithmetic arithmetic, double *values, double *bounds);
