/* What keeps a router balanced in training: expert counts, the two losses, DeepSeek's bias update, and a capacity. */
#ifndef MOE_API_BALANCE_H
#define MOE_API_BALANCE_H

#include "gating.h"
#include "row_map.h"

/* counts[s][e]: the slots of sequence s that name expert e. An id outside [0, experts) is not counted. */
typedef struct moe_expert_counts_params {
    int32_t tokens, experts, top_k;
    int32_t sequence_length; /* divides tokens; 0 for one sequence of them all */
    const void *ids;         /* Id [tokens, top_k] */
    int64_t ids_stride;
    const bool *finished; /* optional [tokens]: such a token is not counted */
    int32_t *counts;      /* [sequences, experts] */
    bool add;             /* to what `counts` holds, as over several micro-batches */
} moe_expert_counts_params;

enum { MOE_BALANCE_LOSS, MOE_Z_LOSS, MOE_LOSSES };
enum { MOE_LOSSES_MOST_BLOCKS = 1024, MOE_LOSSES_WORKSPACE_BYTES = MOE_LOSSES_MOST_BLOCKS * MOE_LOSSES * 4 };

/* Both losses are means over the tokens. A token's balance loss is experts * sum(f[e] * p[e]), where f is its
 * sequence's counts and p its scores, each divided by their sum: 1 when balanced. Its z-loss is logsumexp(logits)^2. */
typedef struct moe_router_losses_params {
    int32_t tokens, experts;
    int32_t sequence_length; /* as in moe_expert_counts_params */
    moe_score score;         /* either softmax is one over all experts here */
    const void *logits;      /* Logit [tokens, experts] */
    int64_t logits_stride;
    const int32_t *counts;      /* [sequences, experts]; may be summed over ranks. Null: the balance loss is 0 */
    const float *token_weights; /* optional [tokens], in place of 1 / tokens. A token of weight 0 is not read */

    float *losses;   /* optional [MOE_LOSSES], without their coefficients */
    void *workspace; /* for `losses`: MOE_LOSSES_WORKSPACE_BYTES, aligned to 16 bytes, and may hold anything */
    size_t workspace_bytes;

    void *logit_grads; /* optional Logit [tokens, experts]: of the sum of coefficient * loss_grad * loss */
    int64_t logit_grads_stride;
    bool add; /* to what logit_grads holds */
    float balance_coefficient, z_coefficient;
    const float *loss_grads; /* optional [MOE_LOSSES] on the device, from autograd or a loss scale. Null: 1 */
} moe_router_losses_params;

/* DeepSeek-V3's balancing with no loss: select_bias[e] += rate * sign(the mean of the counts - counts[e]). */
typedef struct moe_update_bias_params {
    int32_t experts;
    const int32_t *counts; /* [experts] */
    float *select_bias;    /* [experts] */
    float rate;
} moe_update_bias_params;

/* Each expert keeps its `capacity` heaviest slots, the earlier of equals first and NaN last. The others' ids become -1.
 * Weights stay as they are. */
typedef struct moe_capacity_params {
    int32_t tokens, experts, top_k;
    int32_t capacity;
    void *ids;           /* Id [tokens, top_k], in place. Those outside [0, experts) stay as they are */
    const void *weights; /* Weight [tokens, top_k] */
    int64_t stride;      /* of both */
    void *workspace;     /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;
} moe_capacity_params;

#define MOE_BALANCE_REFUSALS(X)                                                                                        \
    X(MOE_BALANCE_BAD_TOKENS, 1200, "tokens is negative, or makes more than 2^31 - 1 slots")                           \
    X(MOE_BALANCE_BAD_EXPERTS, 1201, "experts must be from 1 to 8192")                                                 \
    X(MOE_BALANCE_BAD_TOP_K, 1202, "top_k must be positive")                                                           \
    X(MOE_BALANCE_BAD_SEQUENCE_LENGTH, 1203, "sequence_length must divide tokens, or be 0")                            \
    X(MOE_BALANCE_BAD_IDS, 1204, "ids is null or misaligned")                                                          \
    X(MOE_BALANCE_BAD_IDS_STRIDE, 1205, "ids_stride, or a capacity's stride, must hold top_k slots")                   \
    X(MOE_BALANCE_BAD_COUNTS, 1206, "counts is misaligned, overlaps another buffer, or is null though needed")         \
    X(MOE_BALANCE_BAD_SCORE, 1207, "score is not a moe_score")                                                         \
    X(MOE_BALANCE_BAD_LOGITS, 1208, "logits is null or misaligned")                                                    \
    X(MOE_BALANCE_BAD_LOGITS_STRIDE, 1209, "logits_stride must hold a row")                                            \
    X(MOE_BALANCE_BAD_TOKEN_WEIGHTS, 1210, "token_weights is misaligned")                                              \
    X(MOE_BALANCE_BAD_LOSSES, 1211, "losses is misaligned, overlaps the workspace, or is null with logit_grads")       \
    X(MOE_BALANCE_BAD_LOGIT_GRADS, 1212, "logit_grads is misaligned, or overlaps logits")                              \
    X(MOE_BALANCE_BAD_LOGIT_GRADS_STRIDE, 1213, "logit_grads_stride must hold a row")                                  \
    X(MOE_BALANCE_BAD_COEFFICIENT, 1214, "balance_coefficient and z_coefficient must be finite")                       \
    X(MOE_BALANCE_BAD_LOSS_GRADS, 1215, "loss_grads is misaligned")                                                    \
    X(MOE_BALANCE_BAD_WORKSPACE, 1216, "workspace is null, not aligned to 16 bytes, or overlaps another buffer")       \
    X(MOE_BALANCE_BAD_WORKSPACE_BYTES, 1217, "workspace_bytes is less than the operation needs")                       \
    X(MOE_BALANCE_BAD_SELECT_BIAS, 1218, "select_bias is null or misaligned")                                          \
    X(MOE_BALANCE_BAD_RATE, 1219, "rate must be finite")                                                               \
    X(MOE_BALANCE_BAD_CAPACITY, 1220, "capacity must be positive")                                                     \
    X(MOE_BALANCE_BAD_WEIGHTS, 1221, "weights is null or misaligned, or overlaps ids")
enum { MOE_BALANCE_REFUSALS(MOE_REFUSAL_CODE) };

MOE_INLINE int32_t moe_sequences(int32_t tokens, int32_t sequence_length) {
    return sequence_length ? tokens / sequence_length : 1;
}

static inline moe_status moe_balance_shape_check(int32_t tokens, int32_t experts, int32_t top_k,
                                                 int32_t sequence_length) {
    if (experts < 1 || experts > MOE_PLAN_MAX_EXPERTS) return MOE_BALANCE_BAD_EXPERTS;
    if (top_k < 1) return MOE_BALANCE_BAD_TOP_K;
    if (tokens < 0 || (int64_t)tokens * top_k > INT32_MAX) return MOE_BALANCE_BAD_TOKENS;
    if (sequence_length < 0 || (sequence_length && tokens % sequence_length)) return MOE_BALANCE_BAD_SEQUENCE_LENGTH;
    return MOE_OK;
}

static inline int64_t moe_expert_counts_bytes(const moe_expert_counts_params *p) {
    return (int64_t)moe_sequences(p->tokens, p->sequence_length) * p->experts * 4;
}

static inline moe_status moe_expert_counts_check(const moe_expert_counts_params *p, size_t id_size) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_balance_shape_check(p->tokens, p->experts, p->top_k, p->sequence_length));
    if (!moe_rows_fit(p->tokens, p->ids_stride, p->top_k)) return MOE_BALANCE_BAD_IDS_STRIDE;
    if (p->tokens == 0 && !p->counts) return MOE_OK;
    if (!moe_is_array(p->ids, p->tokens, id_size)) return MOE_BALANCE_BAD_IDS;
    const int64_t id_bytes = moe_extent(p->tokens, p->ids_stride, p->top_k) * (int64_t)id_size;
    if (!moe_is_array(p->counts, 1, 4) || moe_overlap(p->counts, moe_expert_counts_bytes(p), p->ids, id_bytes))
        return MOE_BALANCE_BAD_COUNTS;
    return MOE_OK;
}

static inline moe_status moe_router_losses_check(const moe_router_losses_params *p, size_t logit_size) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_balance_shape_check(p->tokens, p->experts, 1, p->sequence_length));
    if ((unsigned)p->score > MOE_SCORE_SQRT_SOFTPLUS) return MOE_BALANCE_BAD_SCORE;
    if (!moe_rows_fit(p->tokens, p->logits_stride, p->experts)) return MOE_BALANCE_BAD_LOGITS_STRIDE;
    if (!moe_rows_fit(p->tokens, p->logit_grads_stride, p->experts)) return MOE_BALANCE_BAD_LOGIT_GRADS_STRIDE;
    if (!moe_gating_is_finite(p->balance_coefficient) || !moe_gating_is_finite(p->z_coefficient))
        return MOE_BALANCE_BAD_COEFFICIENT;
    if (!moe_is_aligned(p->losses, 4)) return MOE_BALANCE_BAD_LOSSES;
    if (p->tokens == 0) return MOE_OK;

    const int64_t bytes = moe_extent(p->tokens, p->logits_stride, p->experts) * (int64_t)logit_size;
    const int64_t grad_bytes = moe_extent(p->tokens, p->logit_grads_stride, p->experts) * (int64_t)logit_size;
    if (!moe_is_array(p->logits, 1, logit_size)) return MOE_BALANCE_BAD_LOGITS;
    if (!moe_is_aligned(p->counts, 4) || (!p->counts && p->balance_coefficient != 0)) return MOE_BALANCE_BAD_COUNTS;
    if (!moe_is_aligned(p->token_weights, 4)) return MOE_BALANCE_BAD_TOKEN_WEIGHTS;
    if (!moe_is_aligned(p->loss_grads, 4)) return MOE_BALANCE_BAD_LOSS_GRADS;
    if (!moe_is_aligned(p->logit_grads, logit_size) || moe_overlap(p->logit_grads, grad_bytes, p->logits, bytes))
        return MOE_BALANCE_BAD_LOGIT_GRADS;
    if (!p->losses) return p->logit_grads ? (moe_status)MOE_OK : MOE_BALANCE_BAD_LOSSES;

    const int64_t needed = MOE_LOSSES_WORKSPACE_BYTES;
    if (!moe_is_array(p->workspace, 1, 16) || moe_overlap(p->workspace, needed, p->logits, bytes) ||
        moe_overlap(p->workspace, needed, p->logit_grads, grad_bytes))
        return MOE_BALANCE_BAD_WORKSPACE;
    if (moe_overlap(p->workspace, needed, p->losses, MOE_LOSSES * 4)) return MOE_BALANCE_BAD_LOSSES;
    return p->workspace_bytes < (size_t)needed ? MOE_BALANCE_BAD_WORKSPACE_BYTES : (moe_status)MOE_OK;
}

static inline moe_status moe_update_bias_check(const moe_update_bias_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_balance_shape_check(0, p->experts, 1, 0));
    if (!moe_is_array(p->select_bias, 1, 4)) return MOE_BALANCE_BAD_SELECT_BIAS;
    if (!moe_is_array(p->counts, 1, 4) || moe_overlap(p->counts, p->experts * 4, p->select_bias, p->experts * 4))
        return MOE_BALANCE_BAD_COUNTS;
    return moe_gating_is_finite(p->rate) ? (moe_status)MOE_OK : MOE_BALANCE_BAD_RATE;
}

/* A plan first sorts the slots by expert. This one has no outputs yet. */
static inline moe_plan_params moe_capacity_plan(const moe_capacity_params *p) {
    moe_plan_params plan;
    memset(&plan, 0, sizeof plan);
    plan.tokens = p->tokens;
    plan.experts = p->experts;
    plan.top_k = p->top_k;
    plan.ids = p->ids;
    plan.ids_stride = p->stride;
    return plan;
}

/* The plan's offsets and row_to_slot, and then its own workspace. 0 for a shape that would be refused. */
static inline size_t moe_capacity_workspace_bytes(const moe_capacity_params *p) {
    if (!p || moe_balance_shape_check(p->tokens, p->experts, p->top_k, 0) != MOE_OK || p->tokens == 0) return 0;
    const moe_plan_params plan = moe_capacity_plan(p);
    return (size_t)(moe_round_up(p->experts + 1, 4) + moe_round_up(moe_plan_slots(&plan), 4)) * 4 +
           moe_plan_workspace_bytes(&plan);
}

static inline moe_status moe_capacity_check(const moe_capacity_params *p, size_t weight_size, size_t id_size) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_balance_shape_check(p->tokens, p->experts, p->top_k, 0));
    if (p->capacity < 1) return MOE_BALANCE_BAD_CAPACITY;
    if (!moe_rows_fit(p->tokens, p->stride, p->top_k)) return MOE_BALANCE_BAD_IDS_STRIDE;
    if (p->tokens == 0) return MOE_OK;

    const int64_t slots = moe_extent(p->tokens, p->stride, p->top_k), needed = (int64_t)moe_capacity_workspace_bytes(p);
    const int64_t id_bytes = slots * (int64_t)id_size, weight_bytes = slots * (int64_t)weight_size;
    if (!moe_is_array(p->ids, 1, id_size)) return MOE_BALANCE_BAD_IDS;
    if (!moe_is_array(p->weights, 1, weight_size) || moe_overlap(p->weights, weight_bytes, p->ids, id_bytes))
        return MOE_BALANCE_BAD_WEIGHTS;
    if (!moe_is_array(p->workspace, 1, 16) || moe_overlap(p->workspace, needed, p->ids, id_bytes) ||
        moe_overlap(p->workspace, needed, p->weights, weight_bytes))
        return MOE_BALANCE_BAD_WORKSPACE;
    return p->workspace_bytes < (size_t)needed ? MOE_BALANCE_BAD_WORKSPACE_BYTES : (moe_status)MOE_OK;
}

#endif
