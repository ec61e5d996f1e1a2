/* A whole MoE layer: logits and tokens in, the routed experts' weighted sum out. T is the launcher's 16-bit type. */
#ifndef MOE_API_LAYER_H
#define MOE_API_LAYER_H

#include "dispatch.h"
#include "experts.h"
#include "router.h"

/* An expert of its own width that every token visits, with the layer's activation. */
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

    const void *in; /* T [tokens, hidden] */
    int64_t in_stride;
    void *out; /* T [tokens, hidden]; may be `in` or `addend` */
    int64_t out_stride;
    const void *addend; /* optional T [tokens, hidden]: a shared expert's output, or the residual */
    int64_t addend_stride;
    const float *addend_factors; /* optional [tokens] */

    bool batch_invariant; /* a token's bits depend on no other token, nor on their number, at some cost in speed */

    void *workspace; /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;

    moe_router_weights router; /* optional, in place of gating.logits, which are then these rounded to Logit */

    /* With an expert range or map, only the rank that holds expert 0 adds these two, so they count once in the sum. */
    moe_shared_expert shared; /* optional, in place of `addend` */
    const void *residual;     /* optional T [tokens, hidden]; may be `in` or `out` */
    int64_t residual_stride;

    bool weight_only; /* FP8 weights meet unquantised tokens at any size, as they do up to 8 tokens */
} moe_layer_params;

/* The layer after a router of your own. gating.ids (the launcher's Id) and gating.weights are inputs, as moe_gating
 * writes them: an id is local, and one that is not skips its slot. The only other fields of `gating` that may be set
 * are tokens, experts, top_k, local_experts and shared_experts. */
typedef moe_layer_params moe_routed_layer_params;

#define MOE_LAYER_REFUSALS(X)                                                                                          \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_UP, 800, "up")                                                                \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_DOWN, 810, "down")                                                            \
    X(MOE_LAYER_BAD_WORKSPACE, 820, "workspace is null or not aligned to 16 bytes")                                    \
    X(MOE_LAYER_BAD_WORKSPACE_BYTES, 821, "workspace_bytes is less than moe_layer_workspace_bytes()")                  \
    X(MOE_LAYER_UNUSED_GATING, 822, "gating has logits or an option set, but a routed layer does not gate")            \
    X(MOE_LAYER_LOGITS_AND_ROUTER, 823,                                                                                \
      "gating.logits and its stride must be 0 with a router, which takes their place")                                 \
    X(MOE_LAYER_BAD_RESIDUAL, 824, "residual is misaligned")                                                           \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_SHARED_UP, 850, "shared.up")                                                  \
    MOE_FORMAT_REFUSALS(X, MOE_LAYER_BAD_SHARED_DOWN, 860, "shared.down")                                              \
    X(MOE_LAYER_BAD_SHARED_INTERMEDIATE, 870,                                                                          \
      "shared.intermediate must suit the format, or be 0 with no other field set")                                     \
    X(MOE_LAYER_BAD_SHARED_GATE, 871, "shared.gate is not aligned to 16 bytes")                                        \
    X(MOE_LAYER_ADDEND_AND_SHARED, 872, "addend must be null with a shared expert: pass it as the residual")
enum { MOE_LAYER_REFUSALS(MOE_REFUSAL_CODE) };

enum { MOE_LAYER_DECODE_TOKENS = 8 };

/* The path that a shape takes, and where its buffers lie in the workspace. */
typedef struct moe_layer_layout {
    bool requantises; /* up leaves FP8 for down, in place of T */
    int32_t rows, expected_rows;
    size_t ids, weights, offsets, slot_to_row, activations, activation_scales;
    size_t row_to_token, row_to_slot, plan_workspace, token_codes, token_scales;
    size_t expert_rows; /* over the five before it, which only up reads */
    size_t end;
} moe_layer_layout;

static inline size_t moe_layer_reserve(size_t *end, int64_t bytes) {
    const size_t start = *end;
    *end += (size_t)moe_round_up(bytes, 128);
    return start;
}

static inline moe_dispatch_params moe_layer_routing(const moe_layer_params *p) {
    moe_dispatch_params routing;
    memset(&routing, 0, sizeof routing);
    routing.gating = p->gating;
    return routing;
}

/* For a shape that has passed its check. */
static inline moe_layer_layout moe_layer_lay_out(const moe_layer_params *p) {
    const moe_gating_params *gating = &p->gating;
    const moe_dispatch_params routing = moe_layer_routing(p);
    const bool fp8 = p->up.scales != NULL, may_repeat_experts = gating->given_ids || gating->expert_map;
    const int64_t tokens = gating->tokens, slots = tokens * moe_gating_slots(gating);
    const int64_t local = moe_gating_local_experts(gating), shared = gating->shared_experts;
    const int64_t rows_a_token = (may_repeat_experts ? gating->top_k : moe_min(gating->top_k, local)) + shared;
    const int64_t rows = tokens * rows_a_token;

    /* Balanced routing gives every `experts` tokens this many rows here. */
    const int64_t rows_a_round = gating->top_k * local + shared * gating->experts;
    const int64_t most_few_rows = moe_experts_most_few_rows(moe_gating_id_count(gating));
    const int64_t most_few_tokens =
        p->batch_invariant ? 0 : moe_max(most_few_rows * gating->experts / rows_a_round, MOE_LAYER_DECODE_TOKENS);

    moe_layer_layout at;
    at.requantises = fp8 && tokens > most_few_tokens;
    at.rows = (int32_t)rows;
    at.expected_rows = (int32_t)moe_ceil_div(tokens * rows_a_round, gating->experts);

    size_t end = 0;
    at.ids = moe_layer_reserve(&end, gating->ids ? 0 : slots * 4);
    at.weights = moe_layer_reserve(&end, gating->weights ? 0 : slots * 4);
    at.offsets = moe_layer_reserve(&end, tokens ? (local + shared + 1) * 4 : 0);
    at.slot_to_row = moe_layer_reserve(&end, slots * 4);
    at.activations = moe_layer_reserve(&end, rows * p->intermediate * (at.requantises ? 1 : 2));
    at.activation_scales =
        moe_layer_reserve(&end, at.requantises ? rows * moe_ceil_div(p->intermediate, MOE_SCALE_BLOCK) * 4 : 0);
    /* A smaller batch, whose activations stay 16 bits wide, must fit too. */
    const int64_t wide_bytes = moe_min(tokens, most_few_tokens) * rows_a_token * p->intermediate * 2;
    end = (size_t)moe_max((int64_t)end, (int64_t)at.activations + moe_round_up(wide_bytes, 128));

    at.end = end;
    at.expert_rows = moe_layer_reserve(&at.end, rows * p->hidden * 2);
    at.row_to_token = moe_layer_reserve(&end, rows * 4);
    at.row_to_slot = moe_layer_reserve(&end, p->weight_input ? rows * 4 : 0);
    at.plan_workspace = moe_layer_reserve(&end, (int64_t)moe_dispatch_workspace_bytes(&routing));
    at.token_codes = moe_layer_reserve(&end, fp8 ? tokens * p->hidden : 0);
    at.token_scales = moe_layer_reserve(&end, fp8 ? tokens * moe_ceil_div(p->hidden, MOE_SCALE_BLOCK) * 4 : 0);
    if (end > at.end) at.end = end;
    return at;
}

/* Everything that the workspace's size depends on. */
static inline moe_status moe_layer_shape_check(const moe_layer_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_gating_check_scoring(&p->gating));
    moe_gating_params without_arrays = p->gating;
    without_arrays.tokens = 0;
    MOE_TRY(moe_gating_check(&without_arrays, 4, 4, 4));
    if (moe_gating_id_count(&p->gating) > MOE_PLAN_MAX_EXPERTS) return MOE_PLAN_BAD_EXPERTS;
    return moe_experts_shape_check(moe_gating_id_count(&p->gating), p->hidden, p->intermediate, 0,
                                   p->up.scales != NULL);
}

/* Of the pointers, it matters only which are null; up.scales means FP8. It never falls as tokens are added, so the
 * size for the largest batch serves them all. 0 for a shape that would be refused. */
static inline size_t moe_layer_workspace_bytes(const moe_layer_params *p) {
    return moe_layer_shape_check(p) == MOE_OK ? moe_layer_lay_out(p).end : 0;
}

/* The launcher adds the stages' own checks of gating's arrays, `out` and the addend, before it launches any. */
static inline moe_status moe_layer_check(const moe_layer_params *p) {
    MOE_TRY(moe_layer_shape_check(p));
    MOE_TRY(moe_activation_check(p->activation));
    if (p->gating.tokens == 0) return MOE_OK;

    const int32_t experts = moe_gating_id_count(&p->gating);
    const int32_t projected = (int32_t)moe_activation_inputs(p->activation, p->intermediate);
    MOE_TRY(moe_expert_weights_check(&p->up, experts, projected, p->hidden, MOE_LAYER_BAD_UP_DATA));
    MOE_TRY(moe_expert_weights_check(&p->down, experts, p->hidden, p->intermediate, MOE_LAYER_BAD_DOWN_DATA));
    if (!p->in || !moe_is_aligned(p->in, 16)) return MOE_EXPERTS_BAD_IN;
    if (!moe_experts_stride_fits(p->in_stride, p->hidden, false)) return MOE_EXPERTS_BAD_IN_STRIDE;
    if (!p->workspace || !moe_is_aligned(p->workspace, 16)) return MOE_LAYER_BAD_WORKSPACE;
    return p->workspace_bytes < moe_layer_workspace_bytes(p) ? MOE_LAYER_BAD_WORKSPACE_BYTES : (moe_status)MOE_OK;
}

/* A routed layer has the buffers of one with given ids, which may name an expert twice. They are never read as such. */
static inline moe_layer_params moe_routed_as_layer(const moe_routed_layer_params *p) {
    moe_layer_params layer = *p;
    layer.gating.given_ids = p;
    return layer;
}

static inline size_t moe_routed_layer_workspace_bytes(const moe_routed_layer_params *p) {
    if (!p) return 0;
    const moe_layer_params layer = moe_routed_as_layer(p);
    return moe_layer_workspace_bytes(&layer);
}

/* What a routed layer adds to moe_layer_check. */
static inline moe_status moe_routed_layer_check_routing(const moe_gating_params *g) {
    if (g->logits || g->logits_stride || g->score || g->renormalize || g->epsilon != 0 || g->scale != 0 ||
        g->select_bias || g->groups || g->top_groups || g->group_score || g->given_ids || g->first_expert ||
        g->expert_map || g->finished || g->live_tokens || g->skip_with_experts || g->shared_weight != 0 || g->mask ||
        g->probabilities)
        return MOE_LAYER_UNUSED_GATING;
    if (g->tokens <= 0) return MOE_OK;
    if (!g->ids) return MOE_GATING_BAD_IDS;
    return g->weights && moe_is_aligned(g->weights, sizeof(float)) ? (moe_status)MOE_OK : MOE_GATING_BAD_WEIGHTS;
}

#endif
