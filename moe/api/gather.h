/* Gather: each token's rows, weighted and summed. In, Out, Weight and Addend are the launcher's types. */
#ifndef MOE_API_GATHER_H
#define MOE_API_GATHER_H

#include "row_map.h"

/* out[t] = factor * (sum over t's live slots of weight * in[row]) + addend_factors[t] * addend[t] + residual[t].
 * A scale is one float in device memory, with value = element * scale. It suits FP8, and null stands for 1. */
typedef struct moe_gather_params {
    moe_row_map map;
    moe_slot_weights weights; /* optional */
    int32_t width;
    float factor; /* 0 for 1 */

    const void *in; /* [rows, width] */
    int64_t in_stride;
    const float *in_scale;

    const void *addend; /* optional [tokens, width]; may be `out` itself */
    int64_t addend_stride;
    const float *addend_factors; /* optional [tokens] */

    void *out; /* [tokens, width] */
    int64_t out_stride;
    const float *out_scale;

    const void *residual; /* optional Addend [tokens, width]; may be `out` itself */
    int64_t residual_stride;

    /* Optional, for permute's backward pass: the gradient of its row_weights, Weight [rows], comes back to the slots.
     * weight_grads is as in moe_gather_backward_params, and weights.dense gives its shape even with no weights. */
    const void *row_weight_grads;
    float *weight_grads;
    int64_t weight_grads_stride;
} moe_gather_params;

/* in_grad[row] = factor * weight * out_grad[t], and weight_grads[slot] = factor * (in[row] . out_grad[t]). */
typedef struct moe_gather_backward_params {
    moe_row_map map;
    moe_slot_weights weights; /* optional; `dense` gives the shape of weight_grads too */
    int32_t width;
    float factor; /* 0 for 1 */

    const void *out_grad; /* Out [tokens, width] */
    int64_t out_grad_stride;
    const float *out_grad_scale;

    const void *in; /* [rows, width]; read only for weight_grads */
    int64_t in_stride;
    const float *in_scale;

    void *in_grad; /* optional In [rows, width]; may be `in` itself. Padding rows get zeros */
    int64_t in_grad_stride;
    const float *in_grad_scale;

    float *weight_grads; /* optional, shaped as the weights, and written whole: 0 where there is no live slot */
    int64_t weight_grads_stride;
} moe_gather_backward_params;

#define MOE_GATHER_REFUSALS(X)                                                                                         \
    X(MOE_GATHER_BAD_IN, 600, "in is null or not aligned to its type")                                                 \
    X(MOE_GATHER_BAD_IN_STRIDE, 601, "in_stride must hold a row, and keep the buffer under 2^56 elements")             \
    X(MOE_GATHER_BAD_IN_SCALE, 602, "in_scale is misaligned")                                                          \
    X(MOE_GATHER_BAD_ADDEND, 603, "addend is not aligned to its type")                                                 \
    X(MOE_GATHER_BAD_ADDEND_STRIDE, 604, "addend_stride must hold a row, not overflow, and equal out_stride in place") \
    X(MOE_GATHER_BAD_ADDEND_FACTORS, 605, "addend_factors is misaligned, or has no addend to multiply")                \
    X(MOE_GATHER_BAD_OUT, 606, "out is null, not aligned to its type, or the same as in")                              \
    X(MOE_GATHER_BAD_OUT_STRIDE, 607, "out_stride must hold a row, and keep the buffer under 2^56 elements")           \
    X(MOE_GATHER_BAD_OUT_SCALE, 608, "out_scale is misaligned")                                                        \
    X(MOE_GATHER_BAD_RESIDUAL, 618, "residual is not aligned to its type")                                             \
    X(MOE_GATHER_BAD_RESIDUAL_STRIDE, 619,                                                                             \
      "residual_stride must hold a row, not overflow, and equal out_stride in place")                                  \
    X(MOE_GATHER_BAD_ROW_WEIGHT_GRADS, 620, "row_weight_grads is misaligned, or not given together with weight_grads") \
    X(MOE_GATHER_BAD_OUT_GRAD, 610, "out_grad is null or not aligned to its type")                                     \
    X(MOE_GATHER_BAD_OUT_GRAD_STRIDE, 611, "out_grad_stride must hold a row, and keep the buffer under 2^56 elements") \
    X(MOE_GATHER_BAD_OUT_GRAD_SCALE, 612, "out_grad_scale is misaligned")                                              \
    X(MOE_GATHER_BAD_IN_GRAD, 613, "in_grad is misaligned, the same as out_grad, or null with weight_grads")           \
    X(MOE_GATHER_BAD_IN_GRAD_STRIDE, 614,                                                                              \
      "in_grad_stride must hold a row, not overflow, and equal in_stride in place")                                    \
    X(MOE_GATHER_BAD_IN_GRAD_SCALE, 615, "in_grad_scale is misaligned")                                                \
    X(MOE_GATHER_BAD_WEIGHT_GRADS, 616, "weight_grads is misaligned, or the same as another buffer")                   \
    X(MOE_GATHER_BAD_WEIGHT_GRADS_STRIDE, 617,                                                                         \
      "weight_grads_stride must hold a token's, not overflow, and be 0 for a list")
enum { MOE_GATHER_REFUSALS(MOE_REFUSAL_CODE) };

/* The sizes in bytes of the launcher's types. */
typedef struct moe_gather_sizes {
    size_t in, out, weight, addend;
} moe_gather_sizes;

/* One buffer with two strides would have its rows overwritten before they are read. */
static inline bool moe_strides_clash(const void *in, int64_t in_stride, const void *out, int64_t out_stride,
                                     int32_t width) {
    return in && in == out && moe_stride(in_stride, width) != moe_stride(out_stride, width);
}

static inline moe_status moe_weight_grads_check(const moe_row_map *map, const moe_slot_weights *weights,
                                                const float *grads, int64_t stride) {
    if (!moe_is_aligned(grads, 4) || (map->tokens && grads && grads == weights->data))
        return MOE_GATHER_BAD_WEIGHT_GRADS;
    return moe_weights_stride_fits(map, weights->dense, stride) ? (moe_status)MOE_OK
                                                                : MOE_GATHER_BAD_WEIGHT_GRADS_STRIDE;
}

static inline moe_status moe_gather_check(const moe_gather_params *p, moe_gather_sizes sizes) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_row_map_check(&p->map, p->width));
    MOE_TRY(moe_slot_weights_check(&p->map, &p->weights, sizes.weight));
    const int64_t rows = moe_min(p->map.tokens, p->map.rows);
    if (!moe_is_array(p->in, rows, sizes.in)) return MOE_GATHER_BAD_IN;
    if (!moe_rows_fit(p->map.rows, p->in_stride, p->width)) return MOE_GATHER_BAD_IN_STRIDE;
    if (!moe_is_aligned(p->in_scale, 4)) return MOE_GATHER_BAD_IN_SCALE;
    if (!moe_is_aligned(p->addend, sizes.addend)) return MOE_GATHER_BAD_ADDEND;
    if (!moe_rows_fit(p->map.tokens, p->addend_stride, p->width)) return MOE_GATHER_BAD_ADDEND_STRIDE;
    if (!moe_is_aligned(p->addend_factors, 4) || (p->addend_factors && !p->addend && p->map.tokens > 0))
        return MOE_GATHER_BAD_ADDEND_FACTORS;
    if (!moe_is_array(p->out, p->map.tokens, sizes.out) || (rows && p->out == p->in)) return MOE_GATHER_BAD_OUT;
    if (!moe_rows_fit(p->map.tokens, p->out_stride, p->width)) return MOE_GATHER_BAD_OUT_STRIDE;
    if (moe_strides_clash(p->addend, p->addend_stride, p->out, p->out_stride, p->width))
        return MOE_GATHER_BAD_ADDEND_STRIDE;
    if (!moe_is_aligned(p->out_scale, 4)) return MOE_GATHER_BAD_OUT_SCALE;
    if (!moe_is_aligned(p->residual, sizes.addend)) return MOE_GATHER_BAD_RESIDUAL;
    if (!moe_rows_fit(p->map.tokens, p->residual_stride, p->width) ||
        moe_strides_clash(p->residual, p->residual_stride, p->out, p->out_stride, p->width))
        return MOE_GATHER_BAD_RESIDUAL_STRIDE;
    if (!moe_is_array(p->row_weight_grads, p->weight_grads ? rows : 0, sizes.weight) ||
        (rows && p->row_weight_grads && !p->weight_grads))
        return MOE_GATHER_BAD_ROW_WEIGHT_GRADS;
    if (rows && p->weight_grads && (p->weight_grads == p->row_weight_grads || p->weight_grads == p->out))
        return MOE_GATHER_BAD_WEIGHT_GRADS;
    return moe_weight_grads_check(&p->map, &p->weights, p->weight_grads, p->weight_grads_stride);
}

static inline moe_status moe_gather_backward_check(const moe_gather_backward_params *p, moe_gather_sizes sizes) {
    if (!p) return MOE_NULL_PARAMS;
    const int64_t rows = moe_min(p->map.tokens, p->map.rows);
    MOE_TRY(moe_row_map_check(&p->map, p->width));
    MOE_TRY(moe_slot_weights_check(&p->map, &p->weights, sizes.weight));
    if (p->in_grad) MOE_TRY(moe_row_map_check_padding(&p->map));
    if (!moe_is_array(p->out_grad, p->map.tokens, sizes.out)) return MOE_GATHER_BAD_OUT_GRAD;
    if (!moe_rows_fit(p->map.tokens, p->out_grad_stride, p->width)) return MOE_GATHER_BAD_OUT_GRAD_STRIDE;
    if (!moe_is_aligned(p->out_grad_scale, 4)) return MOE_GATHER_BAD_OUT_GRAD_SCALE;
    if (!moe_is_array(p->in, p->weight_grads ? rows : 0, sizes.in)) return MOE_GATHER_BAD_IN;
    if (!moe_rows_fit(p->map.rows, p->in_stride, p->width)) return MOE_GATHER_BAD_IN_STRIDE;
    if (!moe_is_aligned(p->in_scale, 4)) return MOE_GATHER_BAD_IN_SCALE;
    if (!moe_is_array(p->in_grad, p->weight_grads ? 0 : rows, sizes.in) || (rows && p->in_grad == p->out_grad))
        return MOE_GATHER_BAD_IN_GRAD;
    if (!moe_rows_fit(p->map.rows, p->in_grad_stride, p->width) ||
        (p->weight_grads && moe_strides_clash(p->in, p->in_stride, p->in_grad, p->in_grad_stride, p->width)))
        return MOE_GATHER_BAD_IN_GRAD_STRIDE;
    if (!moe_is_aligned(p->in_grad_scale, 4)) return MOE_GATHER_BAD_IN_GRAD_SCALE;
    if (rows && p->weight_grads && p->weight_grads == p->in_grad) return MOE_GATHER_BAD_WEIGHT_GRADS;
    return moe_weight_grads_check(&p->map, &p->weights, p->weight_grads, p->weight_grads_stride);
}

#endif
