/* The activation between an expert's two projections, which quant can apply too. All zeros is SwiGLU on [gate | up]. */
#ifndef MOE_API_ACTIVATION_H
#define MOE_API_ACTIVATION_H

#include "core.h"

/* With a gate the result is f(gate) * up. Without one it is f of the only input. */
typedef enum moe_activation_function {
    MOE_SILU,
    MOE_GELU, /* the erf form */
    MOE_GELU_TANH,
    MOE_RELU2,   /* max(g, 0) squared */
    MOE_GPT_OSS, /* g * sigmoid(1.702 g), times (up + 1) */
    MOE_SITU,    /* Kimi-K3's: 4 tanh(g / 4) * sigmoid(g), times 25 tanh(up / 25) */
} moe_activation_function;

typedef enum moe_gate_layout {
    MOE_GATE_CONCATENATED, /* all the gates, then all the ups */
    MOE_GATE_INTERLEAVED,  /* gates at even positions */
    MOE_GATE_NONE,
} moe_gate_layout;

typedef struct moe_activation {
    moe_activation_function function;
    moe_gate_layout gate;
    float limit; /* first caps the gate from above and up on both sides; 0 for none */
} moe_activation;

#define MOE_ACTIVATION_REFUSALS(X)                                                                                     \
    X(MOE_BAD_ACTIVATION_FUNCTION, 11, "activation.function is not a moe_activation_function")                         \
    X(MOE_BAD_ACTIVATION_GATE, 12, "activation.gate is not a moe_gate_layout")                                         \
    X(MOE_BAD_ACTIVATION_LIMIT, 13, "activation.limit must be positive, or 0 for none")
enum { MOE_ACTIVATION_REFUSALS(MOE_REFUSAL_CODE) };

static inline moe_status moe_activation_check(moe_activation activation) {
    if ((unsigned)activation.function > MOE_SITU) return MOE_BAD_ACTIVATION_FUNCTION;
    if ((unsigned)activation.gate > MOE_GATE_NONE) return MOE_BAD_ACTIVATION_GATE;
    if (!(activation.limit >= 0)) return MOE_BAD_ACTIVATION_LIMIT;
    return MOE_OK;
}

/* How many inputs make `outputs` results. */
MOE_INLINE int64_t moe_activation_inputs(moe_activation activation, int64_t outputs) {
    return activation.gate == MOE_GATE_NONE ? outputs : 2 * outputs;
}

#endif
