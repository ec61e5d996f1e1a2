/* The router: tokens to logits. T and Logit are the launcher's types. */
#ifndef MOE_API_ROUTER_H
#define MOE_API_ROUTER_H

#include "core.h"

typedef struct moe_router_weights {
    const void *data;   /* [experts, hidden]. It and each row start on 16 bytes */
    int64_t row_stride; /* 0: hidden */
    const void *bias;   /* optional [experts] */
    bool f32;           /* both are f32. Otherwise they are T */
} moe_router_weights;

/* logits[t][e] = weights[e] . in[t] + bias[e], summed in f32 and rounded once to Logit. */
typedef struct moe_router_params {
    int32_t tokens, experts, hidden;
    moe_router_weights weights;

    const void *in; /* T [tokens, hidden]. It and each row start on 16 bytes */
    int64_t in_stride;
    void *logits; /* Logit [tokens, experts] */
    int64_t logits_stride;

    bool batch_invariant; /* a token's bits do not depend on the number of tokens, at some cost in speed */
} moe_router_params;

#define MOE_ROUTER_REFUSALS(X)                                                                                         \
    X(MOE_ROUTER_BAD_TOKENS, 1400, "tokens is negative")                                                               \
    X(MOE_ROUTER_BAD_EXPERTS, 1401, "experts must be from 1 to 2^20")                                                  \
    X(MOE_ROUTER_BAD_HIDDEN, 1402, "hidden must be a multiple of 8, from 8 to 2^20")                                   \
    X(MOE_ROUTER_BAD_DATA, 1403, "the router's data is null or not aligned to 16 bytes")                               \
    X(MOE_ROUTER_BAD_ROW_STRIDE, 1404, "the router's row_stride must hold a row and be a multiple of 16 bytes")        \
    X(MOE_ROUTER_BAD_BIAS, 1405, "the router's bias is misaligned")                                                    \
    X(MOE_ROUTER_BAD_IN, 1406, "in is null or not aligned to 16 bytes")                                                \
    X(MOE_ROUTER_BAD_IN_STRIDE, 1407, "in_stride must hold a row and be a multiple of 16 bytes")                       \
    X(MOE_ROUTER_BAD_LOGITS, 1408, "logits is null or misaligned, or overlaps in")                                     \
    X(MOE_ROUTER_BAD_LOGITS_STRIDE, 1409, "logits_stride must hold a row, and keep the rows below 2^56 elements")
enum { MOE_ROUTER_REFUSALS(MOE_REFUSAL_CODE) };

/* For sizes that have passed their own check. */
static inline moe_status moe_router_weights_check(const moe_router_weights *w, int32_t experts, int32_t hidden) {
    const int64_t bytes = w->f32 ? 4 : 2;
    if (!w->data || !moe_is_aligned(w->data, 16)) return MOE_ROUTER_BAD_DATA;
    if (!moe_rows_fit(experts, w->row_stride, hidden) || w->row_stride % (16 / bytes)) return MOE_ROUTER_BAD_ROW_STRIDE;
    return moe_is_aligned(w->bias, (size_t)bytes) ? (moe_status)MOE_OK : MOE_ROUTER_BAD_BIAS;
}

static inline moe_status moe_router_check(const moe_router_params *p, size_t logit_size) {
    if (!p) return MOE_NULL_PARAMS;
    if (p->tokens < 0) return MOE_ROUTER_BAD_TOKENS;
    if (p->experts < 1 || p->experts > 1 << 20) return MOE_ROUTER_BAD_EXPERTS;
    if (p->hidden < 8 || p->hidden > 1 << 20 || p->hidden % 8) return MOE_ROUTER_BAD_HIDDEN;
    if (p->tokens == 0) return MOE_OK;

    MOE_TRY(moe_router_weights_check(&p->weights, p->experts, p->hidden));
    if (!p->in || !moe_is_aligned(p->in, 16)) return MOE_ROUTER_BAD_IN;
    if (!moe_rows_fit(p->tokens, p->in_stride, p->hidden) || p->in_stride % 8) return MOE_ROUTER_BAD_IN_STRIDE;
    if (!moe_rows_fit(p->tokens, p->logits_stride, p->experts)) return MOE_ROUTER_BAD_LOGITS_STRIDE;
    const int64_t logit_bytes = moe_extent(p->tokens, p->logits_stride, p->experts) * (int64_t)logit_size;
    if (!p->logits || !moe_is_aligned(p->logits, logit_size) ||
        moe_overlap(p->logits, logit_bytes, p->in, moe_extent(p->tokens, p->in_stride, p->hidden) * 2))
        return MOE_ROUTER_BAD_LOGITS;
    return MOE_OK;
}

#endif
