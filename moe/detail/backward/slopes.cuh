// The activations of ../activation.cuh again, each factor with its slope. Most of the work serves both.
#pragma once

#include "../activation.cuh"

namespace moe_detail::backward {

template <int N>
struct sloped {
    float value[N], slope[N];
};

// 1 - tanh^2, from cap * tanh.
MOE_DEVICE float soft_cap_slope(float capped, float cap) {
    return multiply_add(multiply(capped, -1.0F / (cap * cap)), capped, 1.0F);
}

// Of a * sigmoid(z), given the slopes of a and z.
template <int N>
MOE_DEVICE void gate_by_sigmoid(sloped<N> &f, int i, float a, float a_slope, float z, float z_slope) {
    const float s = sigmoid(z);
    f.value[i] = multiply(a, s);
    f.slope[i] = multiply_add(multiply(f.value[i], subtract(1.0F, s)), z_slope, multiply(a_slope, s));
}

template <int N>
MOE_DEVICE sloped<N> function_with_slope(moe_activation_function function, const float (&gate)[N]) {
    sloped<N> f;
    if (function == MOE_SILU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float s = sigmoid(gate[i]);
            f.value[i] = multiply(gate[i], s), f.slope[i] = multiply_add(f.value[i], subtract(1.0F, s), s);
        }
    } else if (function == MOE_GPT_OSS) {
#pragma unroll
        for (int i = 0; i < N; i++) gate_by_sigmoid(f, i, gate[i], 1.0F, multiply(gate[i], 1.702F), 1.702F);
    } else if (function == MOE_RELU2) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float g = max_or_nan(gate[i], 0.0F);
            f.value[i] = multiply(g, g), f.slope[i] = add(g, g);
        }
    } else if (function == MOE_GELU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float g = gate[i], below = normal_distribution(g);
            const float bell = approximate_exp2(multiply(multiply(g, g), -0.5F * log2_e));
            f.value[i] = multiply(g, below), f.slope[i] = multiply_add(multiply(g, 0.39894228F), bell, below);
        }
    } else if (function == MOE_SITU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float capped = soft_cap(gate[i], 4.0F);
            gate_by_sigmoid(f, i, capped, soft_cap_slope(capped, 4.0F), gate[i], 1.0F);
        }
    } else {
        constexpr float linear = 1.59576912F, cubic = 0.0713548163F;
#pragma unroll
        for (int i = 0; i < N; i++) {
            const float g = gate[i], square = min_or_nan(multiply(g, g), FLT_MAX); // it meets a zero in the slope
            gate_by_sigmoid(f, i, g, 1.0F, multiply(g, multiply_add(square, cubic, linear)),
                            multiply_add(square, 3 * cubic, linear));
        }
    }
    return f;
}

// As with torch.clamp, a value at the limit keeps its slope and one beyond it has none.
template <int N>
MOE_DEVICE sloped<N> gate_factor(moe_activation activation, const float (&gate)[N]) {
    float limited[N];
#pragma unroll
    for (int i = 0; i < N; i++) limited[i] = has_limit(activation) ? min_or_nan(gate[i], activation.limit) : gate[i];
    sloped<N> f = function_with_slope(activation.function, limited);
#pragma unroll
    for (int i = 0; i < N; i++)
        if (has_limit(activation) && gate[i] > activation.limit) f.slope[i] = 0;
    return f;
}

template <int N>
MOE_DEVICE sloped<N> up_factor(moe_activation activation, const float (&up)[N]) {
    sloped<N> f;
#pragma unroll
    for (int i = 0; i < N; i++) f.value[i] = up[i], f.slope[i] = 1.0F;
    if (has_limit(activation)) {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (fabsf(up[i]) > activation.limit) f.value[i] = copysignf(activation.limit, up[i]), f.slope[i] = 0;
    }
    if (activation.function == MOE_GPT_OSS) {
#pragma unroll
        for (float &u : f.value) u = add(u, 1.0F);
    } else if (activation.function == MOE_SITU) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            f.value[i] = soft_cap(f.value[i], 25.0F);
            f.slope[i] = multiply(f.slope[i], soft_cap_slope(f.value[i], 25.0F));
        }
    }
    return f;
}

} // namespace moe_detail::backward
