/* The router's backward pass. T and Logit are the launcher's types. */
#ifndef MOE_API_ROUTER_BACKWARD_H
#define MOE_API_ROUTER_BACKWARD_H

#include "backward.h"
#include "router.h"

/* The logits' gradients, and f32 weights, are rounded to T for the tensor cores. The sums are f32. */
typedef struct moe_router_backward_params {
    int32_t tokens, experts, hidden; /* these five as in moe_router_params */
    moe_router_weights weights;
    const void *in;
    int64_t in_stride;

    const void *logit_grads; /* Logit [tokens, experts] */
    int64_t logit_grads_stride;
    void *in_grad; /* optional T [tokens, hidden]. It and each row start on 16 bytes */
    int64_t in_grad_stride;
    bool add_to_in_grad;    /* which holds the experts' share already */
    moe_expert_grads grads; /* data [experts, hidden] and bias [experts], as of one expert */

    void *workspace; /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;
} moe_router_backward_params;

#define MOE_ROUTER_BACKWARD_REFUSALS(X)                                                                                \
    X(MOE_ROUTER_BAD_LOGIT_GRADS, 1250, "logit_grads is null or misaligned")                                           \
    X(MOE_ROUTER_BAD_LOGIT_GRADS_STRIDE, 1251, "logit_grads_stride must hold a row")
enum { MOE_ROUTER_BACKWARD_REFUSALS(MOE_REFUSAL_CODE) };

/* The weights are one small matrix, too few tiles to fill a chip. So the tokens are cut into parts, which are summed as
 * if each were an expert's, and then added up. */
enum { MOE_ROUTER_MOST_PARTS = 16, MOE_ROUTER_LEAST_PART_TOKENS = 256 };

/* Offsets in the workspace, in bytes. */
typedef struct moe_router_backward_layout {
    int32_t parts, width; /* the experts, filled up with zeros to whole vectors */
    size_t offsets, logit_grads, weights, part_grads, part_bias_grads, in_grad, end;
} moe_router_backward_layout;

/* For sizes that have passed their check. */
static inline moe_router_backward_layout moe_router_backward_lay_out(const moe_router_backward_params *p) {
    const int64_t tokens = p->tokens, width = moe_round_up(p->experts, 8), weights = width * p->hidden;
    moe_router_backward_layout at;
    at.parts = (int32_t)moe_min(moe_ceil_div(tokens, MOE_ROUTER_LEAST_PART_TOKENS), MOE_ROUTER_MOST_PARTS);
    at.width = (int32_t)width;
    at.end = 0;
    at.offsets = moe_reserve(&at.end, tokens ? (2 + MOE_ROUTER_MOST_PARTS + 1) * 4 : 0);
    at.logit_grads = moe_reserve(&at.end, tokens * width * 2);
    at.weights = moe_reserve(&at.end, tokens ? weights * 2 : 0);
    at.part_grads = moe_reserve(&at.end, at.parts * weights * 4);
    at.part_bias_grads = moe_reserve(&at.end, at.parts * width * 4);
    at.in_grad = moe_reserve(&at.end, p->add_to_in_grad ? tokens * p->hidden * 2 : 0);
    return at;
}

static inline moe_status moe_router_backward_shape_check(const moe_router_backward_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    moe_router_params forward;
    memset(&forward, 0, sizeof forward);
    forward.tokens = (int32_t)moe_min(p->tokens, 0), forward.experts = p->experts, forward.hidden = p->hidden;
    MOE_TRY(moe_router_check(&forward, 4));
    return (int64_t)p->experts * p->hidden > INT32_MAX ? MOE_BACKWARD_TOO_MANY_WEIGHTS : (moe_status)MOE_OK;
}

/* It depends on the sizes and add_to_in_grad, and never falls as tokens are added. 0 for sizes that would be refused.
 */
static inline size_t moe_router_backward_workspace_bytes(const moe_router_backward_params *p) {
    return moe_router_backward_shape_check(p) == MOE_OK ? moe_router_backward_lay_out(p).end : 0;
}

static inline moe_status moe_router_backward_check(const moe_router_backward_params *p, size_t logit_size) {
    MOE_TRY(moe_router_backward_shape_check(p));
    MOE_TRY(moe_expert_grads_check(&p->grads, 1, p->experts, p->hidden, MOE_BACKWARD_BAD_GRADS_DATA));
    if (p->tokens == 0) return MOE_OK;

    MOE_TRY(moe_router_weights_check(&p->weights, p->experts, p->hidden));
    if (!p->in || !moe_is_aligned(p->in, 16)) return MOE_ROUTER_BAD_IN;
    if (!moe_rows_are_vectors(p->tokens, p->in_stride, p->hidden, 16) || p->in_stride > INT32_MAX)
        return MOE_ROUTER_BAD_IN_STRIDE;
    if (!p->logit_grads || !moe_is_aligned(p->logit_grads, logit_size)) return MOE_ROUTER_BAD_LOGIT_GRADS;
    if (!moe_rows_fit(p->tokens, p->logit_grads_stride, p->experts)) return MOE_ROUTER_BAD_LOGIT_GRADS_STRIDE;
    if (p->in_grad && !moe_is_16_bit_matrix(p->in_grad, p->tokens, p->in_grad_stride, p->hidden))
        return MOE_BACKWARD_BAD_IN_GRAD;
    if (!p->workspace || !moe_is_aligned(p->workspace, 16)) return MOE_BACKWARD_BAD_WORKSPACE;
    const moe_span workspace = {p->workspace, (int64_t)moe_router_backward_workspace_bytes(p)};
    if (p->workspace_bytes < (size_t)workspace.bytes) return MOE_BACKWARD_BAD_WORKSPACE_BYTES;

    const moe_span spans[] = {
        moe_span_of(p->in, p->tokens, p->in_stride, p->hidden, 2),
        moe_span_of(p->logit_grads, p->tokens, p->logit_grads_stride, p->experts, (int64_t)logit_size),
        moe_span_of(p->weights.data, p->experts, p->weights.row_stride, p->hidden, p->weights.f32 ? 4 : 2),
        moe_span_of(p->in_grad, p->in_grad ? p->tokens : 0, p->in_grad_stride, p->hidden, 2),
        moe_grads_span(&p->grads, 1, p->experts, p->hidden),
        moe_bias_grads_span(&p->grads, 1, p->experts),
        workspace};
    const moe_status faults[] = {MOE_BACKWARD_BAD_IN_GRAD, MOE_BACKWARD_BAD_GRADS_DATA, MOE_BACKWARD_BAD_GRADS_BIAS,
                                 MOE_BACKWARD_BAD_WORKSPACE};
    for (int output = 0; output < 4; output++)
        if (moe_meets_earlier(spans, 3 + output)) return faults[output];
    return MOE_OK;
}

#endif
