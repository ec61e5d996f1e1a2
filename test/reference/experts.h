/* The projections in f64. Every pointer in the params is to host memory; for down, pass moe_down_as_up(). */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

typedef struct reference_rows {
    int first, count;
} reference_rows;

reference_rows reference_expert_rows(const moe_up_params *p, int expert);

/* factor * (weights . in) + bias for any of an expert's rows, as [rows.count, the weights' out]. reference_activation
 * takes it from there. `sizes` gets the sums of the terms' magnitudes, which bound what rounding can do. Quantised
 * weights and a 16-bit input meet in bf16, with the roundings that docs/numerics.md lists. */
void reference_projection(number_type type, const moe_up_params *p, int expert, reference_rows rows, double *values,
                          double *sizes);
