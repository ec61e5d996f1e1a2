// The activations, for quant and for the up projection's epilogue.
#pragma once

#include "element.cuh"
#include "ptx/math.cuh"

namespace moe_detail {

// The normal distribution function to within 1e-7, by Abramowitz and Stegun's formula 26.2.17. erff would change under
// --use_fast_math.
MOE_DEVICE float normal_distribution(float x) {
    const float t = approximate_reciprocal(multiply_add(magnitude(x), 0.2316419F, 1.0F));
    float series = multiply_add(t, 0.5307027145F, -0.7265760135F);
    series = multiply_add(series, t, 0.7107068705F);
    series = multiply_add(series, t, -0.142248368F);
    series = multiply_add(series, t, 0.127414796F);
    const float tail = multiply(multiply(series, t), approximate_exp2(multiply(multiply(x, x), -0.5F * log2_e)));
    return __float_as_int(x) < 0 ? tail : subtract(1.0F, tail);
}

// cap * tanh(x / cap). Near zero the exponential form cancels, so Taylor's series stands in for it there.
MOE_DEVICE float soft_cap(float x, float cap, float inverse_cap) {
    const float z = multiply(x, inverse_cap), z2 = multiply(z, z);
    const float series = multiply_add(multiply_add(multiply_add(z2, -17.0F / 315, 2.0F / 15), z2, -1.0F / 3), z2, 1.0F);
    return z2 < 0.0625F ? multiply(x, series) : multiply_add(sigmoid(add(z, z)), 2 * cap, -cap);
}

// For a constant cap, whose inverse no flag can change.
MOE_DEVICE float soft_cap(float x, float cap) { return soft_cap(x, cap, 1.0F / cap); }

// Takes many values at once, so that the choice of function is one branch for them all.
template <int N>
MOE_DEVICE void apply_function(moe_activation_function function, float (&values)[N]) {
    if (function == MOE_SILU || function == MOE_GPT_OSS) {
        const float slope = function == MOE_SILU ? -log2_e : -1.702F * log2_e;
#pragma unroll
        for (float &g : values)
            g = multiply(g, approximate_reciprocal(add(1.0F, approximate_exp2(multiply(g, slope)))));
    } else if (function == MOE_RELU2) {
#pragma unroll
        for (float &g : values) g = multiply(max_or_nan(g, 0.0F), max_or_nan(g, 0.0F));
    } else if (function == MOE_GELU) {
#pragma unroll
        for (float &g : values) g = multiply(g, normal_distribution(g));
    } else if (function == MOE_SITU) {
#pragma unroll
        for (float &g : values) g = multiply(soft_cap(g, 4.0F), sigmoid(g));
    } else {
        // (1 + tanh(z)) / 2 is sigmoid(2z).
#pragma unroll
        for (float &g : values)
            g = multiply(g, sigmoid(multiply(g, multiply_add(multiply(g, g), 0.0713548163F, 1.59576912F))));
    }
}

MOE_DEVICE bool has_limit(moe_activation activation) { return __float_as_int(activation.limit) > 0; }

// A result is the product of two factors, or the gate's alone without a gate.
template <int N>
MOE_DEVICE void to_gate_factor(moe_activation activation, float (&gate)[N]) {
    if (has_limit(activation)) {
#pragma unroll
        for (float &g : gate) g = min_or_nan(g, activation.limit);
    }
    apply_function(activation.function, gate);
}

MOE_DEVICE bool up_is_its_factor(moe_activation activation) {
    return !has_limit(activation) && activation.function != MOE_GPT_OSS && activation.function != MOE_SITU;
}

template <int N>
MOE_DEVICE void multiply_by_up_factor(moe_activation activation, float (&gate)[N], float (&up)[N]) {
    if (has_limit(activation)) {
#pragma unroll
        for (float &u : up) u = max_or_nan(min_or_nan(u, activation.limit), negate(activation.limit));
    }
    if (activation.function == MOE_GPT_OSS) {
#pragma unroll
        for (float &u : up) u = add(u, 1.0F);
    } else if (activation.function == MOE_SITU) {
#pragma unroll
        for (float &u : up) u = soft_cap(u, 25.0F);
    }
#pragma unroll
    for (int i = 0; i < N; i++) gate[i] = multiply(gate[i], up[i]);
}

// Leaves the results in `gate`; `up` is untouched without a gate.
template <int N>
MOE_DEVICE void activate(moe_activation activation, float (&gate)[N], float (&up)[N]) {
    to_gate_factor(activation, gate);
    if (activation.gate != MOE_GATE_NONE) multiply_by_up_factor(activation, gate, up);
}

} // namespace moe_detail
