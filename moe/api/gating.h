/* Gating: router logits to expert ids and weights, its backward pass, and a plain row softmax. */
#ifndef MOE_API_GATING_H
#define MOE_API_GATING_H

#include "core.h"

#include <float.h>
#include <string.h>

enum { MOE_GATING_MOST_EXPERTS = 8192, MOE_GATING_MOST_REPLICA_MAPS = 65536 };

typedef enum moe_score {
    MOE_SCORE_SOFTMAX,      /* over all experts */
    MOE_SCORE_TOPK_SOFTMAX, /* over the winners */
    MOE_SCORE_SIGMOID,
    MOE_SCORE_SQRT_SOFTPLUS,
} moe_score;

typedef enum moe_group_score {
    MOE_GROUP_MAX,  /* a group's best key */
    MOE_GROUP_TOP2, /* the sum of its best two */
} moe_group_score;

/* A token has top_k + shared_experts slots. Logit, Weight and Id are the launcher's types. */
typedef struct moe_gating_params {
    const void *logits; /* Logit [tokens, experts] */
    int64_t logits_stride;
    void *ids;     /* Id [tokens, slots], best first */
    void *weights; /* Weight [tokens, slots] */
    int32_t tokens, experts, top_k;

    /* weight = score, or score / (the sum of the top_k scores + epsilon); then times scale. */
    moe_score score;
    bool renormalize;
    float epsilon;
    float scale; /* 0 for 1 */

    /* Experts are ranked by their keys: the logits, or with a bias, score + bias. */
    const float *select_bias;   /* [experts], optional */
    int32_t groups, top_groups; /* only the best top_groups of `groups` equal groups compete; 0 for no limit */
    moe_group_score group_score;
    const void *given_ids; /* Id [tokens, top_k], optional: taken in place of a selection */

    /* Expert parallelism. A skipped slot has id -1 and keeps its weight. */
    int32_t first_expert;       /* becomes local id 0 */
    int32_t local_experts;      /* slots of other experts are skipped; 0 for all from first_expert on */
    const int32_t *expert_map;  /* [experts], optional, in place of first_expert: a local id, or -1 */
    const bool *finished;       /* [tokens], optional: all of such a token's slots are skipped */
    const int32_t *live_tokens; /* on the device, optional: later tokens are not read, and are skipped with weight 0 */
    bool skip_with_experts;     /* skipped slots hold experts + shared_experts instead of -1 */

    /* Each token's last slots. Their ids follow the local experts'. Only the rank that has the token's first routed
     * expert keeps them, so that they count once in the sum over ranks. */
    int32_t shared_experts;
    float shared_weight; /* 0 for 1; neither renormalized nor scaled */

    /* Optional dense outputs, by global expert id: zero except at the top_k slots that are not skipped. */
    uint8_t *mask;       /* [tokens, experts] */
    void *probabilities; /* Weight [tokens, experts] */

    /* Before all else, a logit x becomes soft_cap * tanh(x / soft_cap) + logit_bias, in f32. */
    float soft_cap;          /* 0 for no cap */
    const float *logit_bias; /* [experts], optional; unlike select_bias, it reaches the weights */

    /* For experts that several ranks hold: expert_map is [replica_maps, experts], and token t takes row
     * t % replica_maps. In each row, only one rank gives an expert a local id. moe_fill_expert_map makes them. */
    int32_t replica_maps; /* 0 for 1 */
} moe_gating_params;

/* From the gradients of the weights to those of the logits. The selection itself has no gradient. */
typedef struct moe_gating_backward_params {
    const void *logits; /* Logit [tokens, experts] */
    int64_t logits_stride;
    const void *ids; /* Id [tokens, top_k], global; ids outside [0, experts) are left out */
    int64_t ids_stride;
    const void *weight_gradients; /* Weight [tokens, top_k], or [tokens, experts] if dense_gradients */
    int64_t weight_gradients_stride;
    bool dense_gradients;
    void *logit_gradients; /* Logit [tokens, experts], all written */
    int64_t logit_gradients_stride;
    int32_t tokens, experts, top_k;

    /* As in the forward pass. */
    moe_score score;
    bool renormalize;
    float epsilon;
    float scale;
    float soft_cap;
    const float *logit_bias;
} moe_gating_backward_params;

typedef struct moe_softmax_params {
    const void *in; /* [rows, width] */
    int64_t in_stride;
    void *out; /* [rows, width]; may be `in`, with the same stride */
    int64_t out_stride;
    int32_t rows, width;
} moe_softmax_params;

#define MOE_GATING_REFUSALS(X)                                                                                         \
    X(MOE_GATING_BAD_TOKENS, 100, "tokens is negative, or makes more than 2^31 - 1 slots")                             \
    X(MOE_GATING_BAD_EXPERTS, 101, "experts must be from 1 to 8192")                                                   \
    X(MOE_GATING_OVER_CAPACITY, 102, "experts exceeds the MaxExperts of this instantiation")                           \
    X(MOE_GATING_BAD_TOP_K, 103, "top_k must be from 1 to experts")                                                    \
    X(MOE_GATING_BAD_SCORE, 104, "score is not a moe_score")                                                           \
    X(MOE_GATING_BAD_EPSILON, 105, "epsilon must be finite and not negative, and 0 without renormalize")               \
    X(MOE_GATING_BAD_SCALE, 106, "scale must be finite")                                                               \
    X(MOE_GATING_BAD_GROUPS, 107, "groups must divide experts, or be 0")                                               \
    X(MOE_GATING_BAD_TOP_GROUPS, 108, "top_groups must be from 1 to groups, and hold top_k experts")                   \
    X(MOE_GATING_BAD_GROUP_SCORE, 109, "group_score is not a moe_group_score, or sums two in groups of one")           \
    X(MOE_GATING_GIVEN_IDS_CONFLICT, 110, "given_ids leaves no selection for select_bias or groups to act on")         \
    X(MOE_GATING_BAD_FIRST_EXPERT, 111, "first_expert must be from 0 to experts - 1, and 0 with an expert_map")        \
    X(MOE_GATING_BAD_LOCAL_EXPERTS, 112, "local_experts must be from 0 to experts - first_expert")                     \
    X(MOE_GATING_BAD_SHARED_EXPERTS, 113, "shared_experts must be from 0 to 8192")                                     \
    X(MOE_GATING_BAD_SHARED_WEIGHT, 114, "shared_weight must be finite, and 0 without shared_experts")                 \
    X(MOE_GATING_BAD_SOFT_CAP, 115, "soft_cap must be from 1e-30 to 1e30, or 0")                                       \
    X(MOE_GATING_BAD_REPLICA_MAPS, 116, "replica_maps must be from 0 to 65536, and 0 without an expert_map")           \
    X(MOE_GATING_NO_LOCAL_EXPERTS, 117,                                                                                \
      "local_experts must be set with an expert_map, for shared_experts or gradients")                                 \
    X(MOE_GATING_BAD_PLACEMENT, 118, "placement must name every expert, and hold first_place + local_experts")         \
    X(MOE_GATING_INVARIANT_REPLICAS, 119, "replica_maps go by a token's position, so batch_invariant cannot hold")     \
    X(MOE_GATING_BAD_LOGITS, 120, "logits is null or misaligned")                                                      \
    X(MOE_GATING_BAD_LOGITS_STRIDE, 121, "logits_stride is less than experts, or overflows")                           \
    X(MOE_GATING_BAD_IDS, 122, "ids is null or misaligned")                                                            \
    X(MOE_GATING_BAD_WEIGHTS, 123, "weights is null or misaligned")                                                    \
    X(MOE_GATING_BAD_SELECT_BIAS, 124, "select_bias is misaligned")                                                    \
    X(MOE_GATING_BAD_GIVEN_IDS, 125, "given_ids is misaligned, or is the same buffer as ids")                          \
    X(MOE_GATING_BAD_EXPERT_MAP, 126, "expert_map is misaligned, or null where one is filled")                         \
    X(MOE_GATING_BAD_LIVE_TOKENS, 127, "live_tokens is misaligned")                                                    \
    X(MOE_GATING_BAD_PROBABILITIES, 128, "probabilities is misaligned")                                                \
    X(MOE_GATING_BAD_LOGIT_BIAS, 129, "logit_bias is misaligned")                                                      \
    X(MOE_GATING_OUTPUTS_OVERLAP, 130, "two of ids, weights, mask and probabilities overlap")                          \
    X(MOE_GATING_OUTPUT_OVER_INPUT, 131, "ids, weights, mask or probabilities overlaps logits or given_ids")           \
    X(MOE_GATING_BAD_IDS_STRIDE, 140, "ids_stride is less than top_k, or overflows")                                   \
    X(MOE_GATING_BAD_WEIGHT_GRADIENTS, 141, "weight_gradients is null or misaligned")                                  \
    X(MOE_GATING_BAD_WEIGHT_GRADIENTS_STRIDE, 142, "weight_gradients_stride is less than a row, or overflows")         \
    X(MOE_GATING_BAD_LOGIT_GRADIENTS, 143, "logit_gradients is null or misaligned")                                    \
    X(MOE_GATING_BAD_LOGIT_GRADIENTS_STRIDE, 144, "logit_gradients_stride is less than experts, or overflows")         \
    X(MOE_SOFTMAX_BAD_ROWS, 160, "rows is negative")                                                                   \
    X(MOE_SOFTMAX_BAD_WIDTH, 161, "width must be from 0 to 2^24")                                                      \
    X(MOE_SOFTMAX_BAD_IN, 162, "in is null or misaligned")                                                             \
    X(MOE_SOFTMAX_BAD_IN_STRIDE, 163, "in_stride is less than width, or overflows")                                    \
    X(MOE_SOFTMAX_BAD_OUT, 164, "out is null or misaligned")                                                           \
    X(MOE_SOFTMAX_BAD_OUT_STRIDE, 165, "out_stride is less than width, overflows, or differs from in_stride in place")
enum { MOE_GATING_REFUSALS(MOE_REFUSAL_CODE) };

/* The width of ids and weights: the plan's top_k. */
MOE_INLINE int32_t moe_gating_slots(const moe_gating_params *p) { return p->top_k + p->shared_experts; }

MOE_INLINE int32_t moe_gating_local_experts(const moe_gating_params *p) {
    return p->local_experts ? p->local_experts : p->experts - p->first_expert;
}

/* Every id that is not skipped lies below this: the plan's experts. */
MOE_INLINE int32_t moe_gating_id_count(const moe_gating_params *p) {
    return moe_gating_local_experts(p) + p->shared_experts;
}

/* Whether the group limit excludes anything. */
MOE_INLINE bool moe_gating_is_grouped(const moe_gating_params *p) { return p->groups > 1 && p->top_groups < p->groups; }

static inline bool moe_gating_is_finite(float value) { return value >= -FLT_MAX && value <= FLT_MAX; }
static inline bool moe_gating_is_array(const void *pointer, size_t bytes) {
    return pointer && moe_is_aligned(pointer, bytes);
}

/* What the forward and backward passes share. */
static inline moe_status moe_gating_check_scoring(const moe_gating_params *p) {
    if (p->experts < 1 || p->experts > MOE_GATING_MOST_EXPERTS) return MOE_GATING_BAD_EXPERTS;
    if (p->top_k < 1 || p->top_k > p->experts) return MOE_GATING_BAD_TOP_K;
    if (p->shared_experts < 0 || p->shared_experts > MOE_GATING_MOST_EXPERTS) return MOE_GATING_BAD_SHARED_EXPERTS;
    if (p->tokens < 0 || (int64_t)p->tokens * moe_gating_slots(p) > INT32_MAX) return MOE_GATING_BAD_TOKENS;
    if ((unsigned)p->score > MOE_SCORE_SQRT_SOFTPLUS) return MOE_GATING_BAD_SCORE;
    if (!(p->epsilon >= 0 && p->epsilon <= (p->renormalize ? FLT_MAX : 0))) return MOE_GATING_BAD_EPSILON;
    if (!moe_gating_is_finite(p->scale)) return MOE_GATING_BAD_SCALE;
    if (p->soft_cap != 0 && !(p->soft_cap >= 1e-30F && p->soft_cap <= 1e30F)) return MOE_GATING_BAD_SOFT_CAP;
    if (!moe_is_aligned(p->logit_bias, sizeof(float))) return MOE_GATING_BAD_LOGIT_BIAS;
    return moe_rows_fit(p->tokens, p->logits_stride, p->experts) ? (moe_status)MOE_OK : MOE_GATING_BAD_LOGITS_STRIDE;
}

static inline moe_status moe_gating_check_selection(const moe_gating_params *p) {
    if (p->groups < 0 || (p->groups && p->experts % p->groups)) return MOE_GATING_BAD_GROUPS;
    if ((unsigned)p->group_score > MOE_GROUP_TOP2) return MOE_GATING_BAD_GROUP_SCORE;
    if (p->groups <= 1) {
        if (p->top_groups < 0 || p->top_groups > 1) return MOE_GATING_BAD_TOP_GROUPS;
    } else {
        const int32_t size = p->experts / p->groups;
        if (p->top_groups < 1 || p->top_groups > p->groups) return MOE_GATING_BAD_TOP_GROUPS;
        if (p->top_groups * size < p->top_k) return MOE_GATING_BAD_TOP_GROUPS;
        if (p->group_score == MOE_GROUP_TOP2 && size < 2) return MOE_GATING_BAD_GROUP_SCORE;
    }
    if (p->given_ids && (p->select_bias || moe_gating_is_grouped(p))) return MOE_GATING_GIVEN_IDS_CONFLICT;
    return MOE_OK;
}

/* The fields that turn global ids into local ones and shared slots. */
static inline moe_status moe_gating_check_ranks(const moe_gating_params *p) {
    if (p->first_expert < 0 || p->first_expert >= (p->expert_map ? 1 : p->experts)) return MOE_GATING_BAD_FIRST_EXPERT;
    if (p->local_experts < 0 || p->local_experts > p->experts - p->first_expert) return MOE_GATING_BAD_LOCAL_EXPERTS;
    if (!moe_gating_is_finite(p->shared_weight) || (p->shared_weight != 0 && !p->shared_experts))
        return MOE_GATING_BAD_SHARED_WEIGHT;
    if (p->replica_maps < 0 || p->replica_maps > (p->expert_map ? MOE_GATING_MOST_REPLICA_MAPS : 0))
        return MOE_GATING_BAD_REPLICA_MAPS;
    return p->expert_map && p->shared_experts && !p->local_experts ? MOE_GATING_NO_LOCAL_EXPERTS : (moe_status)MOE_OK;
}

static inline moe_status moe_gating_check_overlap(const moe_gating_params *p, int64_t logit_size, int64_t weight_size,
                                                  int64_t id_size) {
    enum { OUTPUTS = 4, ARRAYS = 6 };
    const int64_t tokens = p->tokens, slots = tokens * moe_gating_slots(p), dense = tokens * p->experts;
    const void *const arrays[ARRAYS] = {p->ids, p->weights, p->mask, p->probabilities, p->logits, p->given_ids};
    /* Other arrays may lie between strided rows, and past the live ones. Then only the first row is sure. */
    const bool packed = moe_stride(p->logits_stride, p->experts) == p->experts && !p->live_tokens;
    const int64_t bytes[ARRAYS] = {slots * id_size,
                                   slots * weight_size,
                                   dense,
                                   dense * weight_size,
                                   (packed ? dense : p->experts) * logit_size,
                                   (p->live_tokens ? 1 : tokens) * p->top_k * id_size};
    for (int a = 0; a < OUTPUTS; a++)
        for (int b = a + 1; b < ARRAYS; b++)
            if (moe_overlap(arrays[a], bytes[a], arrays[b], bytes[b]))
                return b < OUTPUTS ? MOE_GATING_OUTPUTS_OVERLAP : MOE_GATING_OUTPUT_OVER_INPUT;
    return MOE_OK;
}

/* The sizes are those of Logit, Weight and Id, in bytes. */
static inline moe_status moe_gating_check(const moe_gating_params *p, size_t logit_size, size_t weight_size,
                                          size_t id_size) {
    MOE_TRY(moe_gating_check_scoring(p));
    MOE_TRY(moe_gating_check_selection(p));
    MOE_TRY(moe_gating_check_ranks(p));
    if (p->tokens == 0) return MOE_OK;

    if (!moe_gating_is_array(p->logits, logit_size)) return MOE_GATING_BAD_LOGITS;
    if (!moe_gating_is_array(p->ids, id_size)) return MOE_GATING_BAD_IDS;
    if (!moe_gating_is_array(p->weights, weight_size)) return MOE_GATING_BAD_WEIGHTS;
    if (!moe_is_aligned(p->select_bias, sizeof(float))) return MOE_GATING_BAD_SELECT_BIAS;
    if (!moe_is_aligned(p->given_ids, id_size) || p->given_ids == p->ids) return MOE_GATING_BAD_GIVEN_IDS;
    if (!moe_is_aligned(p->expert_map, sizeof(int32_t))) return MOE_GATING_BAD_EXPERT_MAP;
    if (!moe_is_aligned(p->live_tokens, sizeof(int32_t))) return MOE_GATING_BAD_LIVE_TOKENS;
    if (!moe_is_aligned(p->probabilities, weight_size)) return MOE_GATING_BAD_PROBABILITIES;
    return moe_gating_check_overlap(p, (int64_t)logit_size, (int64_t)weight_size, (int64_t)id_size);
}

/* Fills a rank's expert_map [replica_maps, experts] on the host. `placement` lists the expert in each of all ranks'
 * `places`, or -1, and this rank's are the local_experts from first_place on. An expert's copies take turns down the
 * rows, so they share its tokens evenly if their number divides replica_maps. */
static inline moe_status moe_fill_expert_map(const moe_gating_params *p, const int32_t *placement, int32_t places,
                                             int32_t first_place, int32_t *map) {
    if (!p) return MOE_NULL_PARAMS;
    if (p->experts < 1 || p->experts > MOE_GATING_MOST_EXPERTS) return MOE_GATING_BAD_EXPERTS;
    if (p->local_experts < 1 || p->local_experts > p->experts) return MOE_GATING_BAD_LOCAL_EXPERTS;
    if (p->replica_maps < 0 || p->replica_maps > MOE_GATING_MOST_REPLICA_MAPS) return MOE_GATING_BAD_REPLICA_MAPS;
    if (!map) return MOE_GATING_BAD_EXPERT_MAP;
    if (!placement || first_place < 0 || first_place > (int64_t)places - p->local_experts)
        return MOE_GATING_BAD_PLACEMENT;
    for (int32_t expert = 0; expert < p->experts; expert++) {
        int32_t place = 0;
        while (place < places && placement[place] != expert) place++;
        if (place == places) return MOE_GATING_BAD_PLACEMENT;
    }
    for (int32_t expert = 0; expert < p->experts; expert++)
        for (int32_t row = 0, place = -1; row < moe_max(p->replica_maps, 1); row++) {
            do place = (place + 1) % places;
            while (placement[place] != expert);
            const int32_t id = place - first_place;
            map[row * p->experts + expert] = id >= 0 && id < p->local_experts ? id : -1;
        }
    return MOE_OK;
}

/* The forward call that a backward call differentiates, without its outputs. */
static inline moe_gating_params moe_gating_forward_of(const moe_gating_backward_params *p) {
    moe_gating_params forward;
    memset(&forward, 0, sizeof forward);
    forward.logits = p->logits;
    forward.logits_stride = p->logits_stride;
    forward.tokens = p->tokens;
    forward.experts = p->experts;
    forward.top_k = p->top_k;
    forward.score = p->score;
    forward.renormalize = p->renormalize;
    forward.epsilon = p->epsilon;
    forward.scale = p->scale;
    forward.soft_cap = p->soft_cap;
    forward.logit_bias = p->logit_bias;
    return forward;
}

static inline moe_status moe_gating_backward_check(const moe_gating_backward_params *p, size_t logit_size,
                                                   size_t weight_size, size_t id_size) {
    const moe_gating_params forward = moe_gating_forward_of(p);
    MOE_TRY(moe_gating_check_scoring(&forward));
    if (!moe_rows_fit(p->tokens, p->ids_stride, p->top_k)) return MOE_GATING_BAD_IDS_STRIDE;
    if (!moe_rows_fit(p->tokens, p->weight_gradients_stride, p->dense_gradients ? p->experts : p->top_k))
        return MOE_GATING_BAD_WEIGHT_GRADIENTS_STRIDE;
    if (!moe_rows_fit(p->tokens, p->logit_gradients_stride, p->experts)) return MOE_GATING_BAD_LOGIT_GRADIENTS_STRIDE;
    if (p->tokens == 0) return MOE_OK;

    if (!moe_gating_is_array(p->logits, logit_size)) return MOE_GATING_BAD_LOGITS;
    if (!moe_gating_is_array(p->ids, id_size)) return MOE_GATING_BAD_IDS;
    if (!moe_gating_is_array(p->weight_gradients, weight_size)) return MOE_GATING_BAD_WEIGHT_GRADIENTS;
    return moe_gating_is_array(p->logit_gradients, logit_size) ? (moe_status)MOE_OK : MOE_GATING_BAD_LOGIT_GRADIENTS;
}

static inline moe_status moe_softmax_check(const moe_softmax_params *p, size_t element_size) {
    if (p->rows < 0) return MOE_SOFTMAX_BAD_ROWS;
    if (p->width < 0 || p->width > 1 << 24) return MOE_SOFTMAX_BAD_WIDTH;
    if (!moe_rows_fit(p->rows, p->in_stride, p->width)) return MOE_SOFTMAX_BAD_IN_STRIDE;
    if (!moe_rows_fit(p->rows, p->out_stride, p->width)) return MOE_SOFTMAX_BAD_OUT_STRIDE;
    if (p->rows == 0 || p->width == 0) return MOE_OK;

    if (!moe_gating_is_array(p->in, element_size)) return MOE_SOFTMAX_BAD_IN;
    if (!moe_gating_is_array(p->out, element_size)) return MOE_SOFTMAX_BAD_OUT;
    if (p->in == p->out && moe_stride(p->in_stride, p->width) != moe_stride(p->out_stride, p->width))
        return MOE_SOFTMAX_BAD_OUT_STRIDE;
    return MOE_OK;
}

#endif
