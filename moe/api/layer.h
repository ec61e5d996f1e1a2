/* A whole MoE block: tokens in, the experts' weighted sum out. T is the launcher's 16-bit type. */
#ifndef MOE_API_LAYER_H
#define MOE_API_LAYER_H

#include "dispatch.h"
#include "experts.h"
#include "gather.h"
#include "router.h"

/* An expert of its own width, with the layer's activation. Every token visits it but those that gating skips whole. */
typedef struct moe_shared_expert {
    int32_t intermediate;        /* 0 for no such expert */
    moe_expert_weights up, down; /* of one expert, in the format of the launcher's SharedWeight */
    const void *gate;            /* optional T [hidden], on 16 bytes: the result is times sigmoid(gate . token) */
    bool sliced; /* each rank holds a slice of its width, so every rank adds its result. Otherwise only one does */
} moe_shared_expert;

typedef struct moe_layer_params {
    /* The routing, and the counts of tokens and experts. Its ids (int32) and weights (f32) are optional here. With an
     * expert range or map, `out` is this rank's share of the sum. */
    moe_gating_params gating;

    int32_t hidden, intermediate;
    moe_expert_weights up, down; /* of the local experts, followed by gating.shared_experts more */
    moe_activation activation;
    bool weight_input; /* the routing weight multiplies an expert's input, not its output (Llama-4) */

    const void *in; /* T [tokens, hidden]. It and each row start on 16 bytes */
    int64_t in_stride;
    void *out; /* T [tokens, hidden]; may be `in`, `addend` or `residual` */
    int64_t out_stride;
    const void *addend; /* optional T [tokens, hidden], added on every rank that passes it */
    int64_t addend_stride;
    const float *addend_factors; /* optional [tokens] */

    bool batch_invariant; /* a token's bits depend on no other token, nor on their number, at some cost in speed */

    void *workspace; /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;

    moe_router_weights router; /* optional, in place of gating.logits. Its logits are rounded to Logit */

    /* With an expert range or map, only the rank that holds expert 0 adds these two, so they count once in the sum. */
    moe_shared_expert shared; /* optional, in place of `addend` */
    const void *residual;     /* optional T [tokens, hidden] */
    int64_t residual_stride;

    bool weight_only; /* FP8 weights meet unquantised tokens at any size */
} moe_layer_params;

/* The layer after a router of your own. gating.ids (the launcher's Id, global) and gating.weights are inputs, both
 * [tokens, top_k]: the layer adds any shared slots. An id outside [0, experts) skips its slot. Of gating's options,
 * those that act after a selection may be set: scale, and all that concern ranks, skipped tokens and shared experts. */
typedef moe_layer_params moe_routed_layer_params;

#define MOE_LAYER_REFUSALS(X)                                                                                          \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_UP, 800, "up")                                                                \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_DOWN, 810, "down")                                                            \
    X(MOE_LAYER_BAD_WORKSPACE, 820, "workspace is null or not aligned to 16 bytes")                                    \
    X(MOE_LAYER_BAD_WORKSPACE_BYTES, 821, "workspace_bytes is less than moe_layer_workspace_bytes()")                  \
    X(MOE_LAYER_UNUSED_GATING, 822,                                                                                    \
      "router, gating.logits or an option that selects is set, but a routed layer does not gate")                      \
    X(MOE_LAYER_LOGITS_AND_ROUTER, 823,                                                                                \
      "gating.logits and its stride must be 0 with a router, which takes their place")                                 \
    X(MOE_LAYER_WORKSPACE_OVERLAPS, 824,                                                                               \
      "workspace overlaps in, out, addend, residual, or gating's logits, ids or weights")                              \
    X(MOE_LAYER_ROUTING_OVERLAPS, 845,                                                                                 \
      "gating.ids and gating.weights overlap each other, in, out, addend or residual")                                 \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_SHARED_UP, 850, "shared.up")                                                  \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_SHARED_DOWN, 860, "shared.down")                                              \
    X(MOE_LAYER_BAD_SHARED_INTERMEDIATE, 870,                                                                          \
      "shared.intermediate must be a width that its format allows, or 0 with no weights or gate")                      \
    X(MOE_LAYER_BAD_SHARED_GATE, 871, "shared.gate is not aligned to 16 bytes")                                        \
    X(MOE_LAYER_ADDEND_AND_SHARED, 872, "addend and addend_factors must be null with a shared expert: use residual")
enum { MOE_LAYER_REFUSALS(MOE_REFUSAL_CODE) };

/* Fill in the shape, the weights' formats (up.scales means FP8) and the options first: of the pointers, it matters only
 * which are null. The size suits every chip, and never falls as tokens are added, so that for the largest batch serves
 * them all. 0 for a shape that would be refused. */
static inline size_t moe_layer_workspace_bytes(const moe_layer_params *p);
static inline size_t moe_routed_layer_workspace_bytes(const moe_routed_layer_params *p);

/* Everything that the workspace's size depends on. */
static inline moe_status moe_layer_shape_check(const moe_layer_params *p);
static inline moe_status moe_routed_layer_shape_check(const moe_routed_layer_params *p);

/* Before it launches anything, the launcher also holds gating's arrays and the formats against its types. */
static inline moe_status moe_layer_check(const moe_layer_params *p);
static inline moe_status moe_routed_layer_check(const moe_routed_layer_params *p);

#include "../detail/layer/check.h"
#include "../detail/layer/workspace.h"

#endif
