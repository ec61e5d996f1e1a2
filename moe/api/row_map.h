/* What permute and gather share: the map from tokens to rows, and the routing weights. */
#ifndef MOE_API_ROW_MAP_H
#define MOE_API_ROW_MAP_H

#include "plan.h"

enum { MOE_MAX_ROW_WIDTH = 1 << 24 };

/* The outputs of a plan, under the same names: moe_plan_row_map() fills this in. */
typedef struct moe_row_map {
    int32_t tokens;
    int32_t rows; /* that the buffers hold; a slot whose row is outside [0, rows) is skipped */

    /* The slots take one of four forms. A fixed k, slot_to_row [tokens, top_k]; a mask's plan has top_k = experts. */
    const int32_t *slot_to_row;
    int32_t top_k;
    /* A varying k, slot_to_row [slots]: token t owns slots [token_offsets[t], token_offsets[t + 1]). */
    int32_t slots;
    const int32_t *token_offsets;
    /* Transformer Engine's row_id_map up to version 2.5, [experts, tokens]: a slot for every expert. */
    const int64_t *row_id_map;
    /* The same from version 2.6, [tokens, 2 * experts + 1]: a token's rows, their experts, and how many there are. */
    const int32_t *packed_row_id_map;

    int32_t experts; /* needed with the last two, dense weights, padding and the masked layout */

    /* With an alignment above 1, the rows that round each expert's count up to it are padding, and get zeros. */
    int32_t alignment;
    const int32_t *offsets, *counts;
    int32_t masked_capacity; /* the plan's capacity if its layout is masked, else 0 */

    const int32_t *row_to_token;  /* needed for scales that are not written row-major */
    const int32_t *row_to_expert; /* needed for dense weights beside slot_to_row */
} moe_row_map;

typedef struct moe_slot_weights {
    /* One for each slot: [tokens, top_k], [slots] with token_offsets, or [tokens, experts] with either row_id_map. */
    const void *data;
    int64_t stride; /* from token to token */
    bool dense;     /* [tokens, experts] whatever the form of the map */
} moe_slot_weights;

#define MOE_ROW_MAP_REFUSALS(X)                                                                                        \
    X(MOE_MAP_BAD_TOKENS, 300, "map.tokens must not be negative")                                                      \
    X(MOE_MAP_BAD_ROWS, 301, "map.rows must not be negative")                                                          \
    X(MOE_MAP_BAD_SLOT_TO_ROW, 302, "map.slot_to_row is null or misaligned")                                           \
    X(MOE_MAP_BAD_TOP_K, 303, "map.top_k must be positive, or 0 in the other forms of map")                            \
    X(MOE_MAP_BAD_SLOTS, 304, "map.slots is the length of a list: not negative, and 0 without token_offsets")          \
    X(MOE_MAP_BAD_TOKEN_OFFSETS, 305, "map.token_offsets is misaligned")                                               \
    X(MOE_MAP_BAD_ROW_ID_MAP, 306, "map.row_id_map must be aligned, and the only form of map given")                   \
    X(MOE_MAP_BAD_PACKED_ROW_ID_MAP, 317, "map.packed_row_id_map must be aligned, and the only form given")            \
    X(MOE_MAP_BAD_EXPERTS, 307, "map.experts must be from 1 to 8192, or 0 where nothing needs it")                     \
    X(MOE_MAP_BAD_ALIGNMENT, 308, "map.alignment must not be negative")                                                \
    X(MOE_MAP_BAD_OFFSETS, 309, "map.offsets is null or misaligned, and padding needs it")                             \
    X(MOE_MAP_BAD_COUNTS, 310, "map.counts is null or misaligned, and padding or masked scales need it")               \
    X(MOE_MAP_BAD_MASKED_CAPACITY, 311, "map.masked_capacity must be 0, or at least map.rows / map.experts")           \
    X(MOE_MAP_BAD_ROW_TO_TOKEN, 312, "map.row_to_token is null or misaligned, and scales need it")                     \
    X(MOE_MAP_BAD_ROW_TO_EXPERT, 313, "map.row_to_expert is null or misaligned, and dense weights need it")            \
    X(MOE_BAD_SLOT_WEIGHTS, 314, "weights.data is not aligned to its type, or is null though needed")                  \
    X(MOE_BAD_SLOT_WEIGHTS_STRIDE, 315, "weights.stride must hold a token's, not overflow, and be 0 for a list")       \
    X(MOE_BAD_ROW_WIDTH, 316, "width must be from 1 to 2^24")
enum { MOE_ROW_MAP_REFUSALS(MOE_REFUSAL_CODE) };

/* Prefers slot_to_row where the plan writes row_id_map too. */
static inline moe_row_map moe_plan_row_map(const moe_plan_params *plan) {
    const bool by_slot = plan->slot_to_row || (!plan->row_id_map && !plan->packed_row_id_map);
    const int32_t top_k = plan->mask ? plan->experts : plan->top_k;
    const int64_t most_rows = plan->masked ? moe_plan_row_bound(plan) : INT32_MAX;
    const moe_row_map map = {plan->tokens,
                             (int32_t)moe_min(moe_plan_rows(plan), most_rows),
                             plan->slot_to_row,
                             by_slot ? top_k : 0,
                             by_slot ? plan->slots : 0,
                             by_slot ? plan->token_offsets : NULL,
                             by_slot || plan->packed_row_id_map ? NULL : plan->row_id_map,
                             by_slot ? NULL : plan->packed_row_id_map,
                             plan->experts,
                             plan->alignment,
                             plan->offsets,
                             plan->counts,
                             plan->masked ? plan->capacity : 0,
                             plan->row_to_token,
                             plan->row_to_expert};
    return map;
}

MOE_INLINE bool moe_map_is_by_expert(const moe_row_map *map) { return map->row_id_map || map->packed_row_id_map; }

/* How many weights a token has, or 0 where they form a list. */
MOE_INLINE int32_t moe_weights_width(const moe_row_map *map, bool dense) {
    return dense || moe_map_is_by_expert(map) ? map->experts : map->top_k;
}

/* Null passes only where the array is empty. */
static inline bool moe_is_array(const void *pointer, int64_t count, size_t alignment) {
    return (pointer || count == 0) && moe_is_aligned(pointer, alignment);
}

static inline moe_status moe_row_map_check(const moe_row_map *map, int32_t width) {
    const bool fixed_k = !map->token_offsets && !moe_map_is_by_expert(map);
    const bool needs_experts = moe_map_is_by_expert(map) || map->alignment > 1 || map->masked_capacity > 0;
    if (map->tokens < 0) return MOE_MAP_BAD_TOKENS;
    if (map->rows < 0) return MOE_MAP_BAD_ROWS;
    if (width < 1 || width > MOE_MAX_ROW_WIDTH) return MOE_BAD_ROW_WIDTH;
    const bool by_slot = map->slot_to_row || map->token_offsets;
    if (map->row_id_map && (by_slot || !moe_is_aligned(map->row_id_map, 8))) return MOE_MAP_BAD_ROW_ID_MAP;
    if (map->packed_row_id_map && (by_slot || map->row_id_map || !moe_is_aligned(map->packed_row_id_map, 4)))
        return MOE_MAP_BAD_PACKED_ROW_ID_MAP;
    if (!moe_is_aligned(map->token_offsets, 4)) return MOE_MAP_BAD_TOKEN_OFFSETS;
    if (map->slots < 0 || (map->slots && !map->token_offsets)) return MOE_MAP_BAD_SLOTS;
    if (!moe_is_array(map->slot_to_row, fixed_k ? map->tokens : map->slots, 4)) return MOE_MAP_BAD_SLOT_TO_ROW;
    if (fixed_k ? map->top_k < (map->tokens > 0) : map->top_k != 0) return MOE_MAP_BAD_TOP_K;
    if (map->experts < needs_experts || map->experts > MOE_PLAN_MAX_EXPERTS) return MOE_MAP_BAD_EXPERTS;
    if (map->alignment < 0) return MOE_MAP_BAD_ALIGNMENT;
    if (map->masked_capacity < 0 || (map->masked_capacity && map->rows > (int64_t)map->experts * map->masked_capacity))
        return MOE_MAP_BAD_MASKED_CAPACITY;
    return MOE_OK;
}

/* For the operations that write rows. */
static inline moe_status moe_row_map_check_padding(const moe_row_map *map) {
    if (map->alignment <= 1) return MOE_OK;
    if (!moe_is_array(map->offsets, map->tokens, 4)) return MOE_MAP_BAD_OFFSETS;
    if (!moe_is_array(map->counts, map->tokens, 4)) return MOE_MAP_BAD_COUNTS;
    return MOE_OK;
}

static inline bool moe_weights_stride_fits(const moe_row_map *map, bool dense, int64_t stride) {
    return map->token_offsets && !dense ? stride == 0
                                        : moe_rows_fit(map->tokens, stride, moe_weights_width(map, dense));
}

static inline moe_status moe_slot_weights_check(const moe_row_map *map, const moe_slot_weights *weights, size_t size) {
    if (!moe_is_aligned(weights->data, size)) return MOE_BAD_SLOT_WEIGHTS;
    if (weights->dense && !moe_map_is_by_expert(map) && map->tokens > 0) {
        if (map->experts < 1) return MOE_MAP_BAD_EXPERTS;
        if (!moe_is_array(map->row_to_expert, map->rows, 4)) return MOE_MAP_BAD_ROW_TO_EXPERT;
    }
    if (!moe_weights_stride_fits(map, weights->dense, weights->stride)) return MOE_BAD_SLOT_WEIGHTS_STRIDE;
    return MOE_OK;
}

#endif
