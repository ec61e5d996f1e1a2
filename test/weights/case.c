#include "case.h"

moe_weights_shape library_shape(weights_shape shape) {
    if (shape.gate == MOE_GATE_NONE && one_in(2))
        return (moe_weights_shape){MOE_PROJECTION_DOWN, shape.experts, shape.out, shape.in,
                                   random_between(0, MOE_GATE_NONE)};
    const int32_t intermediate = shape.gate == MOE_GATE_NONE ? shape.out : shape.out / 2;
    return (moe_weights_shape){MOE_PROJECTION_UP, shape.experts, shape.in, intermediate, shape.gate};
}

double *expanded(const moe_expert_weights *w, weights_shape shape) {
    double *values = host_zeros((size_t)weight_count(shape) * sizeof(double));
    for (int row = 0; row < shape.experts * shape.out; row++)
        reference_weight_row(w, shape, row / shape.out, row % shape.out, values + (int64_t)row * shape.in);
    return values;
}

weights_shape random_shape(int32_t channels, int32_t in) {
    const number_type type = one_in(2) ? BF16 : F16;
    return up_weights_shape(type, 2, in, channels, random_between(0, MOE_GATE_NONE));
}
