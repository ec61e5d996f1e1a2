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
    MOE_PLAN_LONG_SPAN = 8192,
    MOE_PLAN_SPAN_BATCH = 32 /* their number is a multiple of this */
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

    /* vLLM's and SGLang's moe_align_block_size, with `alignment` as the block size. The skipped slots of ids
     * [tokens, top_k] follow the last expert's, in blocks of expert -1, for which those GEMMs write zeros. */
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
    bool omit_skipped;      /* sorted_token_ids lists no skipped slots; nor does it with a capacity */
} moe_plan_params;

#define MOE_PLAN_REFUSALS(X)                                                                                           \
    X(MOE_PLAN_BAD_TOKENS, 200, "tokens must not be negative")                                                         \
    X(MOE_PLAN_BAD_EXPERTS, 201, "experts must be from 1 to 8192")                                                     \
    X(MOE_PLAN_BAD_IDS, 202, "ids must be aligned to its type, and null only with a mask or with no slots")            \
    X(MOE_PLAN_BAD_IDS_STRIDE, 203, "ids_stride is below top_k, overflows, or is set for a list or a mask")            \
    X(MOE_PLAN_BAD_TOP_K, 204, "top_k must be positive, or 0 for a list or a mask")                                    \
    X(MOE_PLAN_BAD_SLOTS, 205, "slots is the length of a list: not negative, and 0 without token_offsets")             \
    X(MOE_PLAN_BAD_TOKEN_OFFSETS, 206, "token_offsets is misaligned, overlaps a buffer, or is set with a mask")        \
    X(MOE_PLAN_BAD_MASK, 207, "mask takes the place of ids in moe_plan<uint8_t>, and only there")                      \
    X(MOE_PLAN_BAD_MASK_TOKEN_STRIDE, 208, "mask_token_stride is negative, overflows, or is set without a mask")       \
    X(MOE_PLAN_BAD_MASK_EXPERT_STRIDE, 209, "mask_expert_stride is negative, overflows, or is set without a mask")     \
    X(MOE_PLAN_BAD_ROWS, 210, "rows must not be negative")                                                             \
    X(MOE_PLAN_BAD_ALIGNMENT, 211, "alignment must not be negative, and must divide the capacity of a masked layout")  \
    X(MOE_PLAN_BAD_CAPACITY, 212, "capacity must not be negative, and a masked layout needs one")                      \
    X(MOE_PLAN_TOO_MANY_SLOTS, 213, "tokens make more than 2^31 - 1 slots")                                            \
    X(MOE_PLAN_TOO_MANY_ROWS, 214, "rows could pass 2^31 - 1 with this alignment or capacity")                         \
    X(MOE_PLAN_BAD_HIDDEN, 215, "hidden must be positive for the problem sizes")                                       \
    X(MOE_PLAN_BAD_INTERMEDIATE, 216, "intermediate must be from 1 to 2^30 - 1 for the problem sizes")                 \
    X(MOE_PLAN_BAD_WORKSPACE, 217, "workspace is null, not aligned to 16 bytes, or overlaps a buffer")                 \
    X(MOE_PLAN_BAD_WORKSPACE_BYTES, 218, "workspace_bytes is less than moe_plan_workspace_bytes()")                    \
    X(MOE_PLAN_BAD_COUNTS, 220, "counts is misaligned, or overlaps a buffer")                                          \
    X(MOE_PLAN_BAD_OFFSETS, 221, "offsets is misaligned, or overlaps a buffer")                                        \
    X(MOE_PLAN_BAD_SLOT_TO_ROW, 222, "slot_to_row is misaligned, or overlaps a buffer")                                \
    X(MOE_PLAN_BAD_ROW_TO_SLOT, 223, "row_to_slot is misaligned, or overlaps a buffer")                                \
    X(MOE_PLAN_BAD_ROW_TO_TOKEN, 224, "row_to_token is misaligned, or overlaps a buffer")                              \
    X(MOE_PLAN_BAD_ROW_TO_EXPERT, 225, "row_to_expert is misaligned, or overlaps a buffer")                            \
    X(MOE_PLAN_BAD_ENDS, 226, "ends is misaligned, or overlaps a buffer")                                              \
    X(MOE_PLAN_BAD_ROW_ID_MAP, 227, "row_id_map is misaligned, or overlaps a buffer")                                  \
    X(MOE_PLAN_BAD_SORTED_TOKEN_IDS, 228, "sorted_token_ids is misaligned, or overlaps a buffer")                      \
    X(MOE_PLAN_BAD_EXPERT_IDS, 229, "expert_ids is misaligned, or overlaps a buffer")                                  \
    X(MOE_PLAN_BAD_NUM_TOKENS_POST_PADDED, 230, "num_tokens_post_padded is misaligned, or overlaps a buffer")          \
    X(MOE_PLAN_BAD_UP_PROBLEM_SIZES, 231, "up_problem_sizes is misaligned, or overlaps a buffer")                      \
    X(MOE_PLAN_BAD_DOWN_PROBLEM_SIZES, 232, "down_problem_sizes is misaligned, or overlaps a buffer")                  \
    X(MOE_PLAN_BAD_PACKED_ROW_ID_MAP, 233, "packed_row_id_map is misaligned, overlaps a buffer, or has no mask")       \
    X(MOE_PLAN_BAD_TILE_COUNTER, 234, "tile_counter is misaligned, or overlaps a buffer")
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

/* A 16-bit count of every expert, and of the skipped slots, in every span. Never falls as tokens are added, so the size
 * for the largest batch serves them all. */
static inline size_t moe_plan_workspace_bytes(const moe_plan_params *p) {
    const int64_t length = p->mask ? p->tokens : moe_plan_slots(p);
    if (length <= (p->mask ? MOE_PLAN_ONE_LAUNCH_MASK_TOKENS : MOE_PLAN_ONE_LAUNCH_SLOTS)) return 0;
    const int64_t spans =
        moe_round_up(moe_max(MOE_PLAN_SPANS, moe_ceil_div(length, MOE_PLAN_LONG_SPAN)), MOE_PLAN_SPAN_BATCH);
    return (size_t)(spans * (moe_max(p->experts, 0) + 1)) * sizeof(uint16_t);
}

static inline moe_status moe_plan_check_input(const moe_plan_params *p, size_t id_size) {
    const bool fixed_k = id_size != 1 && !p->token_offsets;
    if (p->tokens < 0) return MOE_PLAN_BAD_TOKENS;
    if (p->experts < 1 || p->experts > MOE_PLAN_MAX_EXPERTS) return MOE_PLAN_BAD_EXPERTS;
    if (id_size == 1 ? p->ids || (!p->mask && p->tokens > 0) : p->mask != NULL) return MOE_PLAN_BAD_MASK;
    if ((id_size == 1 && p->token_offsets) || !moe_is_aligned(p->token_offsets, 4)) return MOE_PLAN_BAD_TOKEN_OFFSETS;
    if (p->slots < 0 || (p->slots && !p->token_offsets)) return MOE_PLAN_BAD_SLOTS;
    if (fixed_k ? p->top_k < (p->tokens > 0) : p->top_k != 0) return MOE_PLAN_BAD_TOP_K;
    if (fixed_k ? !moe_rows_fit(p->tokens, p->ids_stride, p->top_k) : p->ids_stride != 0)
        return MOE_PLAN_BAD_IDS_STRIDE;
    if (!moe_rows_fit(p->experts, p->mask_expert_stride, 1) || (p->mask_expert_stride && id_size != 1))
        return MOE_PLAN_BAD_MASK_EXPERT_STRIDE;
    const int64_t mask_row = p->experts * moe_stride(p->mask_expert_stride, 1);
    if (!moe_rows_fit(p->tokens, moe_stride(p->mask_token_stride, mask_row), 1) ||
        (p->mask_token_stride && id_size != 1))
        return MOE_PLAN_BAD_MASK_TOKEN_STRIDE;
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

typedef struct moe_plan_buffer {
    const void *data;
    int64_t length, size; /* in elements, and of one */
    moe_status refusal;
} moe_plan_buffer;

/* Each is aligned, and shares no byte with one before it. An input with gaps is not compared: outputs may lie in them.
 */
static inline moe_status moe_plan_check_buffers(const moe_plan_params *p, size_t id_size) {
    const int64_t slots = moe_plan_slots(p), rows = moe_plan_rows(p), experts = p->experts, tokens = p->tokens;
    const int64_t needed = (int64_t)moe_plan_workspace_bytes(p);
    const bool gaps = p->ids_stride > p->top_k || p->mask_token_stride || p->mask_expert_stride;
    if (p->packed_row_id_map && !p->mask && tokens > 0) return MOE_PLAN_BAD_PACKED_ROW_ID_MAP;
    if (needed && !p->workspace) return MOE_PLAN_BAD_WORKSPACE;
    if (p->workspace_bytes < (size_t)needed) return MOE_PLAN_BAD_WORKSPACE_BYTES;
    const moe_plan_buffer buffers[] = {
        {p->mask ? p->mask : p->ids, gaps ? 1 : slots, (int64_t)id_size, MOE_PLAN_BAD_IDS},
        {p->counts, experts, 4, MOE_PLAN_BAD_COUNTS},
        {p->offsets, experts + 1, 4, MOE_PLAN_BAD_OFFSETS},
        {p->slot_to_row, slots, 4, MOE_PLAN_BAD_SLOT_TO_ROW},
        {p->row_to_slot, rows, 4, MOE_PLAN_BAD_ROW_TO_SLOT},
        {p->row_to_token, rows, 4, MOE_PLAN_BAD_ROW_TO_TOKEN},
        {p->row_to_expert, rows, 4, MOE_PLAN_BAD_ROW_TO_EXPERT},
        {p->ends, experts, 4, MOE_PLAN_BAD_ENDS},
        {p->row_id_map, experts * tokens, 8, MOE_PLAN_BAD_ROW_ID_MAP},
        {p->packed_row_id_map, tokens * (2 * experts + 1), 4, MOE_PLAN_BAD_PACKED_ROW_ID_MAP},
        {p->sorted_token_ids, rows, 4, MOE_PLAN_BAD_SORTED_TOKEN_IDS},
        {p->expert_ids, moe_ceil_div(rows, moe_max(p->alignment, 1)), 4, MOE_PLAN_BAD_EXPERT_IDS},
        {p->num_tokens_post_padded, 1, 4, MOE_PLAN_BAD_NUM_TOKENS_POST_PADDED},
        {p->up_problem_sizes, 3 * experts, 4, MOE_PLAN_BAD_UP_PROBLEM_SIZES},
        {p->down_problem_sizes, 3 * experts, 4, MOE_PLAN_BAD_DOWN_PROBLEM_SIZES},
        {p->tile_counter, 1, 4, MOE_PLAN_BAD_TILE_COUNTER},
        {needed ? p->workspace : NULL, needed / 16, 16, MOE_PLAN_BAD_WORKSPACE},
        {p->token_offsets, tokens + 1, 4, MOE_PLAN_BAD_TOKEN_OFFSETS}};
    for (const moe_plan_buffer *b = buffers; b < buffers + sizeof buffers / sizeof *buffers; b++) {
        if (b->data && !moe_is_aligned(b->data, (size_t)b->size)) return b->refusal;
        for (const moe_plan_buffer *a = buffers; b->data && a < b; a++)
            if (moe_overlap(a->data, a->length * a->size, b->data, b->length * b->size)) return b->refusal;
    }
    return MOE_OK;
}

/* `id_size` is that of the launcher's Id: 4 or 8, or 1 for a mask. */
static inline moe_status moe_plan_check(const moe_plan_params *p, size_t id_size) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_plan_check_input(p, id_size));
    MOE_TRY(moe_plan_check_layout(p));
    return moe_plan_check_buffers(p, id_size);
}

#endif
