/* The backward pass of the two grouped projections, a GEMM at a time. T is the launcher's 16-bit type, and that of the
 * weights. Matrices, their rows and biases start on 16 bytes. Rows that belong to no expert are never touched. */
#ifndef MOE_API_BACKWARD_H
#define MOE_API_BACKWARD_H

#include "experts.h"

/* Which rows are whose: all as in moe_up_params. */
typedef struct moe_expert_rows {
    int32_t experts, rows;
    const int32_t *offsets;
    const int32_t *counts; /* optional */
} moe_expert_rows;

/* A matrix that is read in the order of the experts' rows. */
typedef struct moe_row_source {
    const void *data; /* T [tokens, width], or [rows, width] without row_to_token */
    int64_t stride;
    const int32_t *row_to_token; /* optional [rows]; a row whose token is outside [0, tokens) reads zeros */
    int32_t tokens;
} moe_row_source;

/* Each row's routing weight. */
typedef struct moe_row_factors {
    const float *data;          /* [slots], or [rows] without row_to_slot. Null: every factor is 1 */
    const int32_t *row_to_slot; /* optional [rows]; a row whose slot is outside [0, slots) has the factor 0 */
    int32_t slots;
} moe_row_factors;

/* Where the gradients of a moe_expert_weights go. Whichever is null is frozen, and costs nothing. */
typedef struct moe_expert_grads {
    void *data;            /* [experts, out, in] */
    int64_t row_stride;    /* 0: in */
    int64_t expert_stride; /* 0: out rows */
    void *bias;            /* [experts, out] */
    bool f32;              /* both are f32. Otherwise they are T */
    bool add;              /* to what they hold; needs f32. Otherwise an expert with no rows gets zeros */
} moe_expert_grads;

/* Back through y[row] = factor * (weights . activation(pre_activation[row]) + bias), from the gradient of y. */
typedef struct moe_down_backward_params {
    moe_expert_rows plan;
    int32_t hidden, intermediate;
    moe_expert_weights weights; /* down's, as the forward pass reads them */
    moe_activation activation;
    moe_row_source out_grad; /* `hidden` wide */
    moe_row_factors factors;

    const void *pre_activation; /* T [rows, up's out], as moe_up left it */
    int64_t pre_activation_stride;
    void *pre_activation_grad; /* the same shape; may be pre_activation itself, with its stride */
    int64_t pre_activation_grad_stride;
    void *activations; /* T [rows, intermediate]: gets factor * activation, which the weights' gradients need */
    int64_t activations_stride;

    float *factor_grads; /* optional, shaped as factors.data and written whole: 0 where no row has the slot */
    void *workspace;     /* for factor_grads alone; aligned to 16 bytes, and may hold anything */
    size_t workspace_bytes;
    uint32_t *tile_counter; /* optional, as in moe_up_params */
} moe_down_backward_params;

/* in_grad[row] = pre_activation_grad[row] . weights. moe_gather then sums each token's rows. */
typedef struct moe_up_backward_params {
    moe_expert_rows plan;
    int32_t hidden, intermediate;
    moe_expert_weights weights; /* up's */
    moe_activation activation;  /* which says whether there is a gate */

    const void *pre_activation_grad; /* T [rows, the weights' out] */
    int64_t pre_activation_grad_stride;
    void *in_grad; /* T [rows, hidden] */
    int64_t in_grad_stride;
    uint32_t *tile_counter;
} moe_up_backward_params;

/* For either projection, summed over each expert's rows in f32:
 * grads.data[e][o][i] = out_grad[row][o] * in[row][i], and grads.bias[e][o] = out_grad[row][o] * bias_factor. */
typedef struct moe_weights_backward_params {
    moe_expert_rows plan;
    int32_t out_width, in_width;
    moe_row_source out_grad;
    moe_row_source in;            /* read only for grads.data */
    moe_row_factors bias_factors; /* down's routing weights, which `in` already carries */
    moe_expert_grads grads;
    uint32_t *tile_counter;
} moe_weights_backward_params;

/* For a moe_row_source, and a moe_expert_grads, called `field`. Each takes four numbers from `first` on. */
#define MOE_ROW_SOURCE_REFUSALS(X, PREFIX, first, field)                                                               \
    X(PREFIX##_DATA, first, field ".data is null or not aligned to 16 bytes")                                          \
    X(PREFIX##_STRIDE, (first) + 1, field ".stride must hold a row, in whole 16 bytes and under 4 GiB")                \
    X(PREFIX##_ROW_TO_TOKEN, (first) + 2, field ".row_to_token is misaligned")                                         \
    X(PREFIX##_TOKENS, (first) + 3, field ".tokens must be positive with row_to_token, and 0 without")
#define MOE_EXPERT_GRADS_REFUSALS(X, PREFIX, first, field)                                                             \
    X(PREFIX##_DATA, first, field ".data is not aligned to 16 bytes, or overlaps another buffer")                      \
    X(PREFIX##_STRIDES, (first) + 1, field ".row_stride and expert_stride must hold their part, in whole 16 bytes")    \
    X(PREFIX##_BIAS, (first) + 2, field ".bias is not aligned to 16 bytes, or overlaps another buffer")                \
    X(PREFIX##_ADD, (first) + 3, field ".add needs f32")

#define MOE_BACKWARD_REFUSALS(X)                                                                                       \
    MOE_ROW_SOURCE_REFUSALS(X, MOE_BACKWARD_BAD_OUT_GRAD, 1100, "out_grad")                                            \
    MOE_ROW_SOURCE_REFUSALS(X, MOE_BACKWARD_BAD_IN, 1104, "in")                                                        \
    MOE_EXPERT_GRADS_REFUSALS(X, MOE_BACKWARD_BAD_GRADS, 1108, "grads")                                                \
    X(MOE_BACKWARD_QUANTISED, 1112, "weights.format must be 16-bit for a backward pass")                               \
    X(MOE_BACKWARD_BAD_FACTORS, 1113, "factors or bias_factors is misaligned, or its slots do not suit row_to_slot")   \
    X(MOE_BACKWARD_BAD_PRE_ACTIVATION, 1114, "pre_activation is null, or its rows are not on 16 bytes or overlap")     \
    X(MOE_BACKWARD_BAD_PRE_ACTIVATION_GRAD, 1115,                                                                      \
      "pre_activation_grad is null, or its rows are not on 16 bytes, or overlap each other or another buffer")         \
    X(MOE_BACKWARD_BAD_ACTIVATIONS, 1116,                                                                              \
      "activations is null, or its rows are not on 16 bytes, or overlap each other or another buffer")                 \
    X(MOE_BACKWARD_BAD_IN_GRAD, 1117,                                                                                  \
      "in_grad is null, or its rows are not on 16 bytes, or overlap each other or another buffer")                     \
    X(MOE_BACKWARD_BAD_FACTOR_GRADS, 1118, "factor_grads is misaligned, or overlaps factors.data")                     \
    X(MOE_BACKWARD_BAD_WORKSPACE, 1119, "workspace is null, not aligned to 16 bytes, or overlaps another buffer")      \
    X(MOE_BACKWARD_BAD_WORKSPACE_BYTES, 1120, "workspace_bytes is less than the operation's _workspace_bytes()")       \
    X(MOE_BACKWARD_BAD_TILE_COUNTER, 1121, "tile_counter is misaligned")                                               \
    X(MOE_BACKWARD_BAD_WIDTHS, 1122, "out_width and in_width must be multiples of 8, from 8 to 2^21")                  \
    X(MOE_BACKWARD_TOO_MANY_WEIGHTS, 1123, "experts and the widths make more than 2^36 weights, or a router's 2^31")
enum { MOE_BACKWARD_REFUSALS(MOE_REFUSAL_CODE) };

/* The bytes that a matrix spans, for the checks of overlap. */
typedef struct moe_span {
    const void *start;
    int64_t bytes;
} moe_span;

static inline moe_span moe_span_of(const void *data, int64_t rows, int64_t stride, int64_t width, int64_t size) {
    const moe_span span = {data, moe_extent(rows, stride, width) * size};
    return span;
}

static inline bool moe_spans_meet(moe_span a, moe_span b) { return moe_overlap(a.start, a.bytes, b.start, b.bytes); }

static inline bool moe_meets_earlier(const moe_span *spans, int index) {
    for (int earlier = 0; earlier < index; earlier++)
        if (moe_spans_meet(spans[earlier], spans[index])) return true;
    return false;
}

static inline bool moe_is_16_bit_matrix(const void *data, int64_t rows, int64_t stride, int64_t width) {
    return data && moe_is_aligned(data, 16) && moe_rows_are_vectors(rows, stride, width, 16);
}

static inline moe_status moe_expert_rows_check(const moe_expert_rows *plan) {
    if (plan->experts < 1 || plan->experts > 1 << 20) return MOE_EXPERTS_BAD_EXPERTS;
    if (plan->rows < 0) return MOE_EXPERTS_BAD_ROWS;
    if ((plan->rows && !plan->offsets) || !moe_is_aligned(plan->offsets, 4)) return MOE_EXPERTS_BAD_OFFSETS;
    return moe_is_aligned(plan->counts, 4) ? (moe_status)MOE_OK : MOE_EXPERTS_BAD_COUNTS;
}

static inline moe_span moe_row_source_span(const moe_row_source *source, int32_t rows, int32_t width) {
    return moe_span_of(source->data, source->row_to_token ? source->tokens : rows, source->stride, width, 2);
}

/* `bad_data` is the caller's PREFIX_DATA, here and in moe_expert_grads_check. */
static inline moe_status moe_row_source_check(const moe_row_source *source, int32_t rows, int32_t width,
                                              moe_status bad_data) {
    if (!source->data || !moe_is_aligned(source->data, 16)) return bad_data;
    if (!moe_is_aligned(source->row_to_token, 4)) return bad_data - 2;
    if (source->row_to_token ? source->tokens < 1 : source->tokens != 0) return bad_data - 3;
    const int32_t height = source->row_to_token ? source->tokens : rows;
    if (source->stride > INT32_MAX) return bad_data - 1;
    return moe_rows_are_vectors(height, source->stride, width, 16) ? (moe_status)MOE_OK : bad_data - 1;
}

static inline moe_status moe_row_factors_check(const moe_row_factors *factors) {
    const bool aligned = moe_is_aligned(factors->data, 4) && moe_is_aligned(factors->row_to_slot, 4);
    const bool counted = factors->row_to_slot ? factors->slots > 0 : factors->slots == 0;
    return aligned && counted ? (moe_status)MOE_OK : MOE_BACKWARD_BAD_FACTORS;
}

static inline int64_t moe_grads_expert_stride(const moe_expert_grads *grads, int64_t out, int64_t in) {
    return moe_stride(grads->expert_stride, out * moe_stride(grads->row_stride, in));
}

static inline moe_span moe_grads_span(const moe_expert_grads *grads, int32_t experts, int32_t out, int32_t in) {
    return moe_span_of(grads->data, experts, moe_grads_expert_stride(grads, out, in),
                       moe_extent(out, grads->row_stride, in), grads->f32 ? 4 : 2);
}

static inline moe_span moe_bias_grads_span(const moe_expert_grads *grads, int32_t experts, int32_t out) {
    return moe_span_of(grads->bias, experts, 0, out, grads->f32 ? 4 : 2);
}

static inline moe_status moe_expert_grads_check(const moe_expert_grads *grads, int32_t experts, int32_t out, int32_t in,
                                                moe_status bad_data) {
    const int bits = grads->f32 ? 32 : 16;
    if ((int64_t)experts * out * in > (int64_t)1 << 36) return MOE_BACKWARD_TOO_MANY_WEIGHTS;
    if (!moe_is_aligned(grads->data, 16)) return bad_data;
    if (!moe_rows_are_vectors(out, grads->row_stride, in, bits) ||
        !moe_rows_are_vectors(experts, moe_grads_expert_stride(grads, out, in), moe_extent(out, grads->row_stride, in),
                              bits))
        return bad_data - 1;
    if (!moe_is_aligned(grads->bias, 16) ||
        moe_spans_meet(moe_bias_grads_span(grads, experts, out), moe_grads_span(grads, experts, out, in)))
        return bad_data - 2;
    return grads->add && !grads->f32 ? bad_data - 3 : (moe_status)MOE_OK;
}

/* What the two operations that read weights share. */
static inline moe_status moe_backward_shape_check(const moe_expert_rows *plan, int32_t hidden, int32_t intermediate,
                                                  const moe_expert_weights *weights, moe_activation activation) {
    MOE_TRY(moe_expert_rows_check(plan));
    if (hidden < 8 || hidden > MOE_MOST_EXPERT_WIDTH || hidden % 8) return MOE_EXPERTS_BAD_HIDDEN;
    if (intermediate < 8 || intermediate > MOE_MOST_EXPERT_WIDTH || intermediate % 8)
        return MOE_EXPERTS_BAD_INTERMEDIATE;
    if (moe_format_of(weights) != MOE_FORMAT_16_BIT) return MOE_BACKWARD_QUANTISED;
    return moe_activation_check(activation);
}

/* A factor's gradient is summed in parts, one for each stretch of this many activations. */
enum { MOE_FACTOR_GRAD_COLUMNS = 128 };

static inline size_t moe_factor_grad_parts_bytes(int64_t rows, int64_t intermediate) {
    return (size_t)(moe_max(rows, 0) * moe_ceil_div(moe_max(intermediate, 0), MOE_FACTOR_GRAD_COLUMNS)) * sizeof(float);
}

static inline size_t moe_down_backward_workspace_bytes(const moe_down_backward_params *p) {
    return p && p->factor_grads ? moe_factor_grad_parts_bytes(p->plan.rows, p->intermediate) : 0;
}

static inline int32_t moe_factor_count(const moe_row_factors *factors, int32_t rows) {
    return factors->row_to_slot ? factors->slots : rows;
}

static inline moe_status moe_down_backward_check(const moe_down_backward_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_backward_shape_check(&p->plan, p->hidden, p->intermediate, &p->weights, p->activation));
    MOE_TRY(moe_row_factors_check(&p->factors));
    const int32_t rows = p->plan.rows, projected = (int32_t)moe_activation_inputs(p->activation, p->intermediate);
    const int64_t factor_bytes = (int64_t)moe_factor_count(&p->factors, rows) * 4;
    if (!moe_is_aligned(p->factor_grads, 4) ||
        moe_overlap(p->factor_grads, factor_bytes, p->factors.data, factor_bytes))
        return MOE_BACKWARD_BAD_FACTOR_GRADS;
    if (rows == 0) return MOE_OK;

    MOE_TRY(moe_expert_weights_check(&p->weights, p->plan.experts, p->hidden, p->intermediate,
                                     MOE_EXPERTS_BAD_WEIGHTS_DATA));
    MOE_TRY(moe_row_source_check(&p->out_grad, rows, p->hidden, MOE_BACKWARD_BAD_OUT_GRAD_DATA));
    if (!moe_is_16_bit_matrix(p->pre_activation, rows, p->pre_activation_stride, projected))
        return MOE_BACKWARD_BAD_PRE_ACTIVATION;
    if (!moe_is_16_bit_matrix(p->pre_activation_grad, rows, p->pre_activation_grad_stride, projected))
        return MOE_BACKWARD_BAD_PRE_ACTIVATION_GRAD;
    if (!moe_is_16_bit_matrix(p->activations, rows, p->activations_stride, p->intermediate))
        return MOE_BACKWARD_BAD_ACTIVATIONS;
    if (!moe_is_aligned(p->tile_counter, 4)) return MOE_BACKWARD_BAD_TILE_COUNTER;

    const moe_span out_grad = moe_row_source_span(&p->out_grad, rows, p->hidden);
    const moe_span kept = moe_span_of(p->pre_activation, rows, p->pre_activation_stride, projected, 2);
    const moe_span grad = moe_span_of(p->pre_activation_grad, rows, p->pre_activation_grad_stride, projected, 2);
    const moe_span activations = moe_span_of(p->activations, rows, p->activations_stride, p->intermediate, 2);
    const bool in_place = grad.start == kept.start && grad.bytes == kept.bytes;
    if (moe_spans_meet(grad, out_grad) || (moe_spans_meet(grad, kept) && !in_place))
        return MOE_BACKWARD_BAD_PRE_ACTIVATION_GRAD;
    if (moe_spans_meet(activations, out_grad) || moe_spans_meet(activations, kept) || moe_spans_meet(activations, grad))
        return MOE_BACKWARD_BAD_ACTIVATIONS;
    if (!p->factor_grads) return MOE_OK;

    const moe_span parts = {p->workspace, (int64_t)moe_down_backward_workspace_bytes(p)};
    if (!p->workspace || !moe_is_aligned(p->workspace, 16) || moe_spans_meet(parts, out_grad) ||
        moe_spans_meet(parts, kept) || moe_spans_meet(parts, grad) || moe_spans_meet(parts, activations) ||
        moe_overlap(parts.start, parts.bytes, p->factor_grads, factor_bytes))
        return MOE_BACKWARD_BAD_WORKSPACE;
    return p->workspace_bytes < (size_t)parts.bytes ? MOE_BACKWARD_BAD_WORKSPACE_BYTES : (moe_status)MOE_OK;
}

static inline moe_status moe_up_backward_check(const moe_up_backward_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_backward_shape_check(&p->plan, p->hidden, p->intermediate, &p->weights, p->activation));
    const int32_t rows = p->plan.rows, projected = (int32_t)moe_activation_inputs(p->activation, p->intermediate);
    if (rows == 0) return MOE_OK;

    MOE_TRY(moe_expert_weights_check(&p->weights, p->plan.experts, projected, p->hidden, MOE_EXPERTS_BAD_WEIGHTS_DATA));
    if (!moe_is_16_bit_matrix(p->pre_activation_grad, rows, p->pre_activation_grad_stride, projected))
        return MOE_BACKWARD_BAD_PRE_ACTIVATION_GRAD;
    if (!moe_is_16_bit_matrix(p->in_grad, rows, p->in_grad_stride, p->hidden) ||
        moe_spans_meet(moe_span_of(p->in_grad, rows, p->in_grad_stride, p->hidden, 2),
                       moe_span_of(p->pre_activation_grad, rows, p->pre_activation_grad_stride, projected, 2)))
        return MOE_BACKWARD_BAD_IN_GRAD;
    return moe_is_aligned(p->tile_counter, 4) ? (moe_status)MOE_OK : MOE_BACKWARD_BAD_TILE_COUNTER;
}

static inline moe_status moe_weights_backward_check(const moe_weights_backward_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    const int32_t experts = p->plan.experts, rows = p->plan.rows;
    MOE_TRY(moe_expert_rows_check(&p->plan));
    if (moe_min(p->out_width, p->in_width) < 8 || moe_max(p->out_width, p->in_width) > 2 * MOE_MOST_EXPERT_WIDTH ||
        (p->out_width | p->in_width) % 8)
        return MOE_BACKWARD_BAD_WIDTHS;
    MOE_TRY(moe_expert_grads_check(&p->grads, experts, p->out_width, p->in_width, MOE_BACKWARD_BAD_GRADS_DATA));
    if (!moe_is_aligned(p->tile_counter, 4)) return MOE_BACKWARD_BAD_TILE_COUNTER;
    if (rows == 0) return MOE_OK;

    MOE_TRY(moe_row_factors_check(&p->bias_factors));
    MOE_TRY(moe_row_source_check(&p->out_grad, rows, p->out_width, MOE_BACKWARD_BAD_OUT_GRAD_DATA));
    const moe_span out_grad = moe_row_source_span(&p->out_grad, rows, p->out_width);
    const moe_span bias = moe_bias_grads_span(&p->grads, experts, p->out_width);
    if (moe_spans_meet(bias, out_grad)) return MOE_BACKWARD_BAD_GRADS_BIAS;
    if (!p->grads.data) return MOE_OK;

    MOE_TRY(moe_row_source_check(&p->in, rows, p->in_width, MOE_BACKWARD_BAD_IN_DATA));
    const moe_span in = moe_row_source_span(&p->in, rows, p->in_width);
    const moe_span grads = moe_grads_span(&p->grads, experts, p->out_width, p->in_width);
    if (moe_spans_meet(grads, out_grad) || moe_spans_meet(grads, in)) return MOE_BACKWARD_BAD_GRADS_DATA;
    return moe_spans_meet(bias, in) ? MOE_BACKWARD_BAD_GRADS_BIAS : (moe_status)MOE_OK;
}

#endif
