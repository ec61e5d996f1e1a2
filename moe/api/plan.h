/* Plan: a stable counting sort of slots into rows, ordered by expert and then by slot. */
#ifndef MOE_API_PLAN_H
#define MOE_API_PLAN_H

#include "core.h"

enum {
    MOE_PLAN_MAX_EXPERTS = 8192,
    /* Up to these sizes a plan is one launch and needs no workspace. */
    MOE_PLAN_ONE_LAUNCH_SLOTS = 8192,
    MOE_PLAN_ONE_LAUNCH_MASK_TOKENS = 128,
    /* Above them the input is first counted in spans: up to this many, and more once each holds LONG_SPAN slots. */
    MOE_PLAN_SPANS = 128,
    MOE_PLAN_LONG_SPAN = 8192
};

typedef struct moe_plan_params {
    int32_t tokens;
    int32_t experts; /* a slot whose id is outside [0, experts) is skipped */

    /* The input takes one of three forms. Ids [tokens, top_k]: slot t * top_k + j. */
    const void *ids;
    int64_t ids_stride;
    int32_t top_k;
    /* A list, ids [slots]: token t owns slots [token_offsets[t], token_offsets[t + 1]). Unowned slots are skipped. */
    int32_t slots;
    const int32_t *token_offsets; /* [tokens + 1], never falling */
    /* A mask [tokens, experts]: slot t * experts + e, skipped where the byte is 0. */
    const uint8_t *mask;
    int64_t mask_token_stride, mask_expert_stride; /* 0 for experts * mask_expert_stride, and for 1 */

    /* The layout of the rows. A slot that finds no room is dropped, as if it were skipped. */
    int32_t rows;      /* how many the caller's buffers hold; 0 for moe_plan_row_bound() */
    int32_t alignment; /* each expert starts at a multiple of this; 0 for 1 */
    int32_t capacity;  /* an expert keeps its first `capacity` slots; 0 for all */
    bool masked;       /* expert e starts at row e * capacity */

    /* Every output is optional, and is written whole. */
    int32_t *counts;        /* [experts]: the slots kept; also masked_m */
    int32_t *offsets;       /* [experts + 1]: each expert's first row, then the end of the last one's padding */
    int32_t *slot_to_row;   /* [slots]: -1 if skipped */
    int32_t *row_to_slot;   /* [rows]: -1 for an unused row, as in the next two */
    int32_t *row_to_token;  /* [rows] */
    int32_t *row_to_expert; /* [rows]: DeepGEMM's m_indices */
    int32_t *ends;          /* [experts]: offsets[e] + counts[e], DeepGEMM's psum layout */

    /* Transformer Engine up to 2.5. A token that names an expert twice gets the first of its rows. */
    int64_t *row_id_map; /* [experts, tokens]: the row, or -1 */
    /* Its later versions; needs a mask. Each token's rows, last first, and their experts, both filled up with -1. */
    int32_t *packed_row_id_map; /* [tokens, 2 * experts + 1]: the rows, the experts, and how many */

    /* vLLM's and SGLang's moe_align_block_size, with `alignment` as the block size. */
    int32_t *sorted_token_ids;       /* [rows]: the slot, or the number of slots for an unused row */
    int32_t *expert_ids;             /* [ceil(rows / alignment)]: -1 for an unused block */
    int32_t *num_tokens_post_padded; /* [1] */

    /* CUTLASS's grouped GEMM. */
    int32_t *up_problem_sizes;   /* [experts, 3]: (count, 2 * intermediate, hidden) */
    int32_t *down_problem_sizes; /* [experts, 3]: (count, hidden, intermediate) */
    int32_t hidden, intermediate;
    bool ungated; /* the up projection has `intermediate` outputs, not twice that */

    void *workspace; /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;

    uint32_t *tile_counter; /* [1], optional: set to 0, ready for moe_up's field of this name */
} moe_plan_params;

#define MOE_PLAN_REFUSALS(X)                                                                                           \
    X(MOE_PLAN_BAD_TOKENS, 200, "tokens must not be negative")                                                         \
    X(MOE_PLAN_BAD_EXPERTS, 201, "experts must be from 1 to 8192")                                                     \
    X(MOE_PLAN_BAD_IDS, 202, "ids must be aligned to its type, and null only with a mask or with no slots")            \
    X(MOE_PLAN_BAD_IDS_STRIDE, 203, "ids_stride must be 0 or at least top_k, and 0 for a list or a mask")              \
    X(MOE_PLAN_BAD_TOP_K, 204, "top_k must be positive, or 0 for a list or a mask")                                    \
    X(MOE_PLAN_BAD_SLOTS, 205, "slots is the length of a list: not negative, and 0 without token_offsets")             \
    X(MOE_PLAN_BAD_TOKEN_OFFSETS, 206, "token_offsets must be aligned to 4 bytes, and null with a mask")               \
    X(MOE_PLAN_BAD_MASK, 207, "mask takes the place of ids in moe_plan<uint8_t>, and only there")                      \
    X(MOE_PLAN_BAD_MASK_TOKEN_STRIDE, 208, "mask_token_stride must not be negative, and 0 without a mask")             \
    X(MOE_PLAN_BAD_MASK_EXPERT_STRIDE, 209, "mask_expert_stride must not be negative, and 0 without a mask")           \
    X(MOE_PLAN_BAD_ROWS, 210, "rows must not be negative")                                                             \
    X(MOE_PLAN_BAD_ALIGNMENT, 211, "alignment must not be negative, and must divide the capacity of a masked layout")  \
    X(MOE_PLAN_BAD_CAPACITY, 212, "capacity must not be negative, and a masked layout needs one")                      \
    X(MOE_PLAN_TOO_MANY_SLOTS, 213, "tokens make more than 2^31 - 1 slots")                                            \
    X(MOE_PLAN_TOO_MANY_ROWS, 214, "rows could pass 2^31 - 1 with this alignment or capacity")                         \
    X(MOE_PLAN_BAD_HIDDEN, 215, "hidden must be positive for the problem sizes")                                       \
    X(MOE_PLAN_BAD_INTERMEDIATE, 216, "intermediate must be from 1 to 2^30 - 1 for the problem sizes")                 \
    X(MOE_PLAN_BAD_WORKSPACE, 217, "workspace is null or not aligned to 16 bytes")                                     \
    X(MOE_PLAN_BAD_WORKSPACE_BYTES, 218, "workspace_bytes is less than moe_plan_workspace_bytes()")                    \
    X(MOE_PLAN_BAD_COUNTS, 220, "counts is misaligned")                                                                \
    X(MOE_PLAN_BAD_OFFSETS, 221, "offsets is misaligned")                                                              \
    X(MOE_PLAN_BAD_SLOT_TO_ROW, 222, "slot_to_row is misaligned")                                                      \
    X(MOE_PLAN_BAD_ROW_TO_SLOT, 223, "row_to_slot is misaligned")                                                      \
    X(MOE_PLAN_BAD_ROW_TO_TOKEN, 224, "row_to_token is misaligned")                                                    \
    X(MOE_PLAN_BAD_ROW_TO_EXPERT, 225, "row_to_expert is misaligned")                                                  \
    X(MOE_PLAN_BAD_ENDS, 226, "ends is misaligned")                                                                    \
    X(MOE_PLAN_BAD_ROW_ID_MAP, 227, "row_id_map is misaligned")                                                        \
    X(MOE_PLAN_BAD_SORTED_TOKEN_IDS, 228, "sorted_token_ids is misaligned")                                            \
    X(MOE_PLAN_BAD_EXPERT_IDS, 229, "expert_ids is misaligned")                                                        \
    X(MOE_PLAN_BAD_NUM_TOKENS_POST_PADDED, 230, "num_tokens_post_padded is misaligned")                                \
    X(MOE_PLAN_BAD_UP_PROBLEM_SIZES, 231, "up_problem_sizes is misaligned")                                            \
    X(MOE_PLAN_BAD_DOWN_PROBLEM_SIZES, 232, "down_problem_sizes is misaligned")                                        \
    X(MOE_PLAN_BAD_PACKED_ROW_ID_MAP, 233, "packed_row_id_map must be aligned, and needs a mask")                      \
    X(MOE_PLAN_BAD_TILE_COUNTER, 234, "tile_counter is misaligned")
enum { MOE_PLAN_REFUSALS(MOE_REFUSAL_CODE) };

/* The length of slot_to_row. */
MOE_INLINE int64_t moe_plan_slots(const moe_plan_params *p) {
    return p->token_offsets ? p->slots : (int64_t)p->tokens * (p->mask ? p->experts : p->top_k);
}

/* Enough rows for any routing of this shape and layout. */
static inline int64_t moe_plan_row_bound(const moe_plan_params *p) {
    const int64_t slots = moe_plan_slots(p), unit = moe_max(p->alignment, 1);
    if (p->masked) return (int64_t)p->experts * p->capacity;
    const int64_t bound = moe_round_up(slots + moe_min(slots, p->experts) * (unit - 1), unit);
    return p->capacity > 0 ? moe_min(bound, p->experts * moe_round_up(p->capacity, unit)) : bound;
}

/* The length of the maps from rows. */
static inline int64_t moe_plan_rows(const moe_plan_params *p) { return p->rows ? p->rows : moe_plan_row_bound(p); }

/* Room for a 16-bit count of every expert in every span. `length` counts slots, or a mask's tokens. */
static inline size_t moe_plan_histogram_bytes(int32_t experts, int64_t length) {
    const int64_t spans = moe_round_up(moe_max(MOE_PLAN_SPANS, moe_ceil_div(length, MOE_PLAN_LONG_SPAN)), 8);
    return (size_t)(spans * moe_max(experts, 0)) * sizeof(uint16_t);
}

/* Never falls as tokens are added, so the size for the largest batch serves them all. */
static inline size_t moe_plan_workspace_bytes(const moe_plan_params *p) {
    const int64_t length = p->mask ? p->tokens : moe_plan_slots(p);
    const int64_t one_launch = p->mask ? MOE_PLAN_ONE_LAUNCH_MASK_TOKENS : MOE_PLAN_ONE_LAUNCH_SLOTS;
    return length <= one_launch ? 0 : moe_plan_histogram_bytes(p->experts, length);
}

static inline moe_status moe_plan_check_input(const moe_plan_params *p, size_t id_size) {
    const bool fixed_k = id_size != 1 && !p->token_offsets;
    if (p->tokens < 0) return MOE_PLAN_BAD_TOKENS;
    if (p->experts < 1 || p->experts > MOE_PLAN_MAX_EXPERTS) return MOE_PLAN_BAD_EXPERTS;
    if (id_size == 1 ? p->ids || (!p->mask && p->tokens > 0) : p->mask != NULL) return MOE_PLAN_BAD_MASK;
    if ((id_size == 1 && p->token_offsets) || !moe_is_aligned(p->token_offsets, 4)) return MOE_PLAN_BAD_TOKEN_OFFSETS;
    if (p->slots < 0 || (p->slots && !p->token_offsets)) return MOE_PLAN_BAD_SLOTS;
    if (fixed_k ? p->top_k < (p->tokens > 0) : p->top_k != 0) return MOE_PLAN_BAD_TOP_K;
    if (fixed_k ? !moe_stride_fits(p->ids_stride, p->top_k) : p->ids_stride != 0) return MOE_PLAN_BAD_IDS_STRIDE;
    if (p->mask_token_stride < 0 || (p->mask_token_stride && id_size != 1)) return MOE_PLAN_BAD_MASK_TOKEN_STRIDE;
    if (p->mask_expert_stride < 0 || (p->mask_expert_stride && id_size != 1)) return MOE_PLAN_BAD_MASK_EXPERT_STRIDE;
    if (moe_plan_slots(p) > INT32_MAX) return MOE_PLAN_TOO_MANY_SLOTS;
    if ((!p->ids && !p->mask && moe_plan_slots(p) > 0) || !moe_is_aligned(p->ids, id_size)) return MOE_PLAN_BAD_IDS;
    return MOE_OK;
}

static inline moe_status moe_plan_check_layout(const moe_plan_params *p) {
    if (p->rows < 0) return MOE_PLAN_BAD_ROWS;
    if (p->capacity < 0 || (p->masked && p->capacity == 0)) return MOE_PLAN_BAD_CAPACITY;
    if (p->alignment < 0 || (p->masked && p->capacity % moe_max(p->alignment, 1))) return MOE_PLAN_BAD_ALIGNMENT;
    if (moe_plan_row_bound(p) > INT32_MAX) return MOE_PLAN_TOO_MANY_ROWS;
    if (p->up_problem_sizes || p->down_problem_sizes) {
        if (p->hidden < 1) return MOE_PLAN_BAD_HIDDEN;
        if (p->intermediate < 1 || p->intermediate > INT32_MAX / 2) return MOE_PLAN_BAD_INTERMEDIATE;
    }
    return MOE_OK;
}

static inline moe_status moe_plan_check_outputs(const moe_plan_params *p) {
    if (!moe_is_aligned(p->counts, 4)) return MOE_PLAN_BAD_COUNTS;
    if (!moe_is_aligned(p->offsets, 4)) return MOE_PLAN_BAD_OFFSETS;
    if (!moe_is_aligned(p->slot_to_row, 4)) return MOE_PLAN_BAD_SLOT_TO_ROW;
    if (!moe_is_aligned(p->row_to_slot, 4)) return MOE_PLAN_BAD_ROW_TO_SLOT;
    if (!moe_is_aligned(p->row_to_token, 4)) return MOE_PLAN_BAD_ROW_TO_TOKEN;
    if (!moe_is_aligned(p->row_to_expert, 4)) return MOE_PLAN_BAD_ROW_TO_EXPERT;
    if (!moe_is_aligned(p->ends, 4)) return MOE_PLAN_BAD_ENDS;
    if (!moe_is_aligned(p->row_id_map, 8)) return MOE_PLAN_BAD_ROW_ID_MAP;
    if (!moe_is_aligned(p->packed_row_id_map, 4) || (p->packed_row_id_map && !p->mask && p->tokens > 0))
        return MOE_PLAN_BAD_PACKED_ROW_ID_MAP;
    if (!moe_is_aligned(p->sorted_token_ids, 4)) return MOE_PLAN_BAD_SORTED_TOKEN_IDS;
    if (!moe_is_aligned(p->expert_ids, 4)) return MOE_PLAN_BAD_EXPERT_IDS;
    if (!moe_is_aligned(p->num_tokens_post_padded, 4)) return MOE_PLAN_BAD_NUM_TOKENS_POST_PADDED;
    if (!moe_is_aligned(p->up_problem_sizes, 4)) return MOE_PLAN_BAD_UP_PROBLEM_SIZES;
    if (!moe_is_aligned(p->down_problem_sizes, 4)) return MOE_PLAN_BAD_DOWN_PROBLEM_SIZES;
    if (!moe_is_aligned(p->tile_counter, 4)) return MOE_PLAN_BAD_TILE_COUNTER;
    return MOE_OK;
}

static inline moe_status moe_plan_check_workspace(const moe_plan_params *p, size_t needed) {
    if (needed && (!p->workspace || !moe_is_aligned(p->workspace, 16))) return MOE_PLAN_BAD_WORKSPACE;
    return p->workspace_bytes < needed ? MOE_PLAN_BAD_WORKSPACE_BYTES : (moe_status)MOE_OK;
}

/* `id_size` is that of the launcher's Id: 4 or 8, or 1 for a mask. */
static inline moe_status moe_plan_check(const moe_plan_params *p, size_t id_size) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_plan_check_input(p, id_size));
    MOE_TRY(moe_plan_check_layout(p));
    MOE_TRY(moe_plan_check_outputs(p));
    return moe_plan_check_workspace(p, moe_plan_workspace_bytes(p));
}

#endif
