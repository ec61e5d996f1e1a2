/* Permute: each token's row, copied to all its rows. Chunk reordering. T, Weight and Index are the launcher's types. */
#ifndef MOE_API_PERMUTE_H
#define MOE_API_PERMUTE_H

#include "row_map.h"
#include "scales.h"

enum { MOE_MAX_CHUNKS = 8192 };

/* out[row] = in[t] for each live slot of token t. Padding rows get zeros; other unused rows are untouched. */
typedef struct moe_permute_params {
    moe_row_map map;
    int32_t width;

    const void *in; /* [tokens, width] */
    int64_t in_stride;
    void *out; /* [rows, width] */
    int64_t out_stride;

    /* Optional, with the same group and any two layouts. f32 becomes UE8M0 only if in_scales.power_of_two says that
     * nothing is lost. In the masked layout each expert has its own matrix of out_scales. */
    moe_scales in_scales, out_scales;

    moe_slot_weights weights; /* for any of the next three */
    void *row_weights;        /* optional Weight [rows]: each row's weight */
    bool apply_weights;       /* out[row] = weight * in[t], for f32, f16 and bf16 rows */
    bool zero_unweighted;     /* a row whose weight is 0 gets zeros, as in Transformer Engine from version 2.6 */
} moe_permute_params;

/* The rows of `in` form chunks, which are written to `out` in another order. */
typedef struct moe_reorder_chunks_params {
    int32_t rows, width;
    int32_t chunks;
    const void *sizes; /* Index [chunks]: the rows in each chunk of `in` */
    const void *order; /* Index [chunks]: entry j names the chunk of `in` that goes to position j */
    int32_t *row_map;  /* written, [rows]: where each row of `in` went, or -1 */

    const void *in; /* [rows, width] */
    int64_t in_stride;
    void *out; /* [rows, width] */
    int64_t out_stride;

    const void *in_weights; /* optional Weight [rows], which travel with their rows */
    void *out_weights;

    int64_t *row_id_map; /* in place of row_map: the same in int64, as in Transformer Engine up to version 2.5 */
} moe_reorder_chunks_params;

/* The inverse: out[r] = in[row_map[r]], or zeros where that is no row. */
typedef struct moe_restore_chunks_params {
    int32_t rows, width;
    const int32_t *row_map;

    const void *in;
    int64_t in_stride;
    void *out;
    int64_t out_stride;

    const void *in_weights;
    void *out_weights;

    const int64_t *row_id_map; /* in place of row_map */
} moe_restore_chunks_params;

#define MOE_PERMUTE_REFUSALS(X)                                                                                        \
    X(MOE_PERMUTE_BAD_IN, 330, "in is null or not aligned to its type")                                                \
    X(MOE_PERMUTE_BAD_IN_STRIDE, 331, "in_stride must hold a row, and keep the buffer under 2^56 elements")            \
    X(MOE_PERMUTE_BAD_OUT, 332, "out is null, not aligned to its type, or the same as in")                             \
    X(MOE_PERMUTE_BAD_OUT_STRIDE, 333, "out_stride must hold a row, and keep the buffer under 2^56 elements")          \
    X(MOE_PERMUTE_BAD_SCALE_GROUP, 334, "out_scales.group must be that of in_scales")                                  \
    X(MOE_PERMUTE_BAD_SCALE_ROUNDING, 335, "out_scales can be UE8M0 or power_of_two only if in_scales is")             \
    X(MOE_PERMUTE_BAD_ROW_WEIGHTS, 336, "row_weights is misaligned, weights.data itself, or null with unused weights") \
    X(MOE_PERMUTE_BAD_APPLY_WEIGHTS, 337, "apply_weights needs rows of f32, f16 or bf16")                              \
    X(MOE_PERMUTE_SCALES_IN_PLACE, 338, "out_scales.data is the same as in_scales.data")                               \
    X(MOE_PERMUTE_SHARED_OUTPUTS, 339, "two of out, out_scales.data and row_weights are the same buffer")              \
    X(MOE_CHUNKS_BAD_ROWS, 340, "rows must not be negative")                                                           \
    X(MOE_CHUNKS_BAD_CHUNKS, 341, "chunks must be from 0 to 8192")                                                     \
    X(MOE_CHUNKS_BAD_SIZES, 342, "sizes is null or not aligned to its type")                                           \
    X(MOE_CHUNKS_BAD_ORDER, 343, "order is null or not aligned to its type")                                           \
    X(MOE_CHUNKS_BAD_ROW_MAP, 344, "row_map is null or misaligned")                                                    \
    X(MOE_CHUNKS_BAD_IN_WEIGHTS, 345, "in_weights is misaligned, or null beside out_weights")                          \
    X(MOE_CHUNKS_BAD_OUT_WEIGHTS, 346, "out_weights is misaligned, null beside in_weights, or the same")               \
    X(MOE_CHUNKS_BAD_ROW_ID_MAP, 347, "row_id_map is misaligned, or given beside row_map")                             \
    X(MOE_CHUNKS_SHARED_BUFFERS, 348, "two of out, out_weights and the row map are the same buffer")
enum { MOE_PERMUTE_REFUSALS(MOE_REFUSAL_CODE) };

/* What the checks need to know of the launcher's types. Sizes are in bytes. */
typedef struct moe_permute_types {
    size_t alignment; /* of T */
    size_t weight_size;
    bool is_float; /* T is f32, f16 or bf16 */
} moe_permute_types;

/* The rows that one matrix of out_scales covers. */
static inline int32_t moe_permute_scale_rows(const moe_row_map *map) {
    return map->masked_capacity ? map->masked_capacity : map->rows;
}

/* `out` is not null. Extents are not compared, since rows with a stride may interleave. */
static inline bool moe_outputs_clash(const void *out, const void *second, const void *third) {
    return out == second || out == third || (second && second == third);
}

static inline moe_status moe_permute_check_scales(const moe_permute_params *p) {
    const moe_row_map *map = &p->map;
    const moe_scales *in = &p->in_scales, *out = &p->out_scales;
    MOE_TRY(moe_scales_check(in, 1, map->tokens, p->width));
    MOE_TRY(moe_scales_check(out, map->masked_capacity ? map->experts : 1, moe_permute_scale_rows(map), p->width));
    if (out->data == in->data && moe_min(map->tokens, map->rows)) return MOE_PERMUTE_SCALES_IN_PLACE;
    if (moe_scales_group(in, p->width) != moe_scales_group(out, p->width)) return MOE_PERMUTE_BAD_SCALE_GROUP;
    if (moe_scales_map(out, 1, p->width).power_of_two && !moe_scales_map(in, 1, p->width).power_of_two)
        return MOE_PERMUTE_BAD_SCALE_ROUNDING;
    if (out->layout == MOE_SCALES_ROW_MAJOR) return MOE_OK;
    if (!moe_is_array(map->row_to_token, moe_min(map->tokens, map->rows), 4)) return MOE_MAP_BAD_ROW_TO_TOKEN;
    if (map->masked_capacity && !moe_is_array(map->counts, map->tokens, 4)) return MOE_MAP_BAD_COUNTS;
    return moe_is_aligned(map->offsets, 4) ? (moe_status)MOE_OK : MOE_MAP_BAD_OFFSETS;
}

static inline moe_status moe_permute_check(const moe_permute_params *p, moe_permute_types types) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_row_map_check(&p->map, p->width));
    MOE_TRY(moe_row_map_check_padding(&p->map));
    MOE_TRY(moe_slot_weights_check(&p->map, &p->weights, types.weight_size));
    const int64_t rows = moe_min(p->map.tokens, p->map.rows);
    if (!moe_is_array(p->in, p->map.tokens, types.alignment)) return MOE_PERMUTE_BAD_IN;
    if (!moe_rows_fit(p->map.tokens, p->in_stride, p->width)) return MOE_PERMUTE_BAD_IN_STRIDE;
    if (!moe_is_array(p->out, rows, types.alignment) || (rows && p->out == p->in)) return MOE_PERMUTE_BAD_OUT;
    if (!moe_rows_fit(p->map.rows, p->out_stride, p->width)) return MOE_PERMUTE_BAD_OUT_STRIDE;

    const bool uses_weights = p->row_weights || p->apply_weights || p->zero_unweighted;
    if (rows && uses_weights && !p->weights.data) return MOE_BAD_SLOT_WEIGHTS;
    if (!moe_is_aligned(p->row_weights, types.weight_size) || (rows && p->weights.data && !uses_weights))
        return MOE_PERMUTE_BAD_ROW_WEIGHTS;
    if (rows && p->row_weights && p->row_weights == p->weights.data) return MOE_PERMUTE_BAD_ROW_WEIGHTS;
    if (p->apply_weights && !types.is_float) return MOE_PERMUTE_BAD_APPLY_WEIGHTS;
    if (p->in_scales.data || p->out_scales.data) MOE_TRY(moe_permute_check_scales(p));
    return rows && moe_outputs_clash(p->out, p->out_scales.data, p->row_weights) ? MOE_PERMUTE_SHARED_OUTPUTS
                                                                                 : (moe_status)MOE_OK;
}

static inline moe_status moe_restore_chunks_check(const moe_restore_chunks_params *p, moe_permute_types types) {
    if (!p) return MOE_NULL_PARAMS;
    if (p->rows < 0) return MOE_CHUNKS_BAD_ROWS;
    if (p->width < 1 || p->width > MOE_MAX_ROW_WIDTH) return MOE_BAD_ROW_WIDTH;
    if (p->row_id_map && (p->row_map || !moe_is_aligned(p->row_id_map, 8))) return MOE_CHUNKS_BAD_ROW_ID_MAP;
    if (!moe_is_array(p->row_map, p->row_id_map ? 0 : p->rows, 4)) return MOE_CHUNKS_BAD_ROW_MAP;
    if (!moe_is_array(p->in, p->rows, types.alignment)) return MOE_PERMUTE_BAD_IN;
    if (!moe_rows_fit(p->rows, p->in_stride, p->width)) return MOE_PERMUTE_BAD_IN_STRIDE;
    if (!moe_is_array(p->out, p->rows, types.alignment) || (p->rows && p->out == p->in)) return MOE_PERMUTE_BAD_OUT;
    if (!moe_rows_fit(p->rows, p->out_stride, p->width)) return MOE_PERMUTE_BAD_OUT_STRIDE;
    const int64_t weights = p->in_weights || p->out_weights ? p->rows : 0;
    if (!moe_is_array(p->in_weights, weights, types.weight_size)) return MOE_CHUNKS_BAD_IN_WEIGHTS;
    if (!moe_is_array(p->out_weights, weights, types.weight_size) || (weights && p->out_weights == p->in_weights))
        return MOE_CHUNKS_BAD_OUT_WEIGHTS;
    const void *map = p->row_map ? (const void *)p->row_map : p->row_id_map;
    return p->rows && moe_outputs_clash(p->out, p->out_weights, map) ? MOE_CHUNKS_SHARED_BUFFERS : (moe_status)MOE_OK;
}

/* What the two directions have in common. */
static inline moe_restore_chunks_params moe_reorder_chunks_buffers(const moe_reorder_chunks_params *p) {
    const moe_restore_chunks_params buffers = {p->rows, p->width,      p->row_map,    p->in,          p->in_stride,
                                               p->out,  p->out_stride, p->in_weights, p->out_weights, p->row_id_map};
    return buffers;
}

static inline moe_status moe_reorder_chunks_check(const moe_reorder_chunks_params *p, moe_permute_types types,
                                                  size_t index_size) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_restore_chunks_params buffers = moe_reorder_chunks_buffers(p);
    MOE_TRY(moe_restore_chunks_check(&buffers, types));
    if (p->chunks < 0 || p->chunks > MOE_MAX_CHUNKS) return MOE_CHUNKS_BAD_CHUNKS;
    if (!moe_is_array(p->sizes, moe_min(p->chunks, p->rows), index_size)) return MOE_CHUNKS_BAD_SIZES;
    if (!moe_is_array(p->order, moe_min(p->chunks, p->rows), index_size)) return MOE_CHUNKS_BAD_ORDER;
    return MOE_OK;
}

#endif
