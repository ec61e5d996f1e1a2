#include "reference/activation.h"

#include <math.h>

typedef struct factors {
    double gate, up;
} factors;

static double function_value(moe_activation_function function, double g) {
    switch (function) {
    case MOE_SILU: return g / (1 + exp(-g));
    case MOE_GELU: return g * erfc(-g / sqrt(2)) / 2;
    case MOE_GELU_TANH: return g * (1 + tanh(sqrt(2 / acos(-1)) * (g + 0.044715 * g * g * g))) / 2;
    case MOE_RELU2: return g < 0 ? 0 : g * g;
    case MOE_GPT_OSS: return g / (1 + exp(-1.702 * g));
    case MOE_SITU: return 4 * tanh(g / 4) / (1 + exp(-g));
    }
    return NAN;
}

static factors factors_of(moe_activation activation, const double *row, int64_t outputs, int64_t index) {
    const double limit = activation.limit > 0 ? activation.limit : INFINITY;
    const bool interleaved = activation.gate == MOE_GATE_INTERLEAVED;
    const double g = row[interleaved ? 2 * index : index];
    factors result = {function_value(activation.function, g > limit ? limit : g), 1};
    if (activation.gate == MOE_GATE_NONE) return result;

    const double u = row[interleaved ? 2 * index + 1 : outputs + index];
    result.up = (fabs(u) > limit ? copysign(limit, u) : u);
    if (activation.function == MOE_GPT_OSS) result.up += 1;
    if (activation.function == MOE_SITU) result.up = 25 * tanh(result.up / 25);
    return result;
}

double reference_activation(moe_activation activation, const double *row, int64_t outputs, int64_t index) {
    const factors parts = factors_of(activation, row, outputs, index);
    return parts.gate * parts.up;
}

double reference_rounded_activation(moe_activation activation, const double *row, int64_t outputs, int64_t index,
                                    number_type type) {
    const factors parts = factors_of(activation, row, outputs, index);
    return number_round(type, number_round(type, parts.gate) * parts.up);
}
