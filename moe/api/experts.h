/* The two grouped projections. T is the launcher's 16-bit type. Matrices, their rows and biases start on 16 bytes. */
#ifndef MOE_API_EXPERTS_H
#define MOE_API_EXPERTS_H

#include "formats.h"

#include <string.h>

enum { MOE_MOST_EXPERT_WIDTH = 1 << 20 }; /* of hidden and of intermediate */

/* out[row] = activation(factor * (weights . in[token]) + bias). Rows that belong to no expert are untouched. */
typedef struct moe_up_params {
    int32_t experts, hidden, intermediate;
    int32_t rows;           /* that `out` holds; offsets are clamped to it */
    const int32_t *offsets; /* [experts + 1], ascending: expert e has rows offsets[e] to offsets[e + 1] */
    const int32_t *counts;  /* optional [experts]: only the first counts[e] of them, for aligned and masked plans */
    moe_expert_weights weights;
    moe_activation activation;

    const void *in; /* [tokens, hidden], or [rows, hidden] without row_to_token */
    int64_t in_stride;
    const float *in_scales;      /* [rows of `in`, ceil(hidden / 128)]. Set: `in` is E4M3. Null: it is T */
    const int32_t *row_to_token; /* optional [rows]; a row whose token is outside [0, tokens) reads zeros */
    int32_t tokens;

    const float *factors;       /* optional [slots], or [rows] without row_to_slot */
    const int32_t *row_to_slot; /* optional [rows]; a row whose slot is outside [0, slots) has the factor 0 */
    int32_t slots;

    void *out; /* [rows, intermediate] */
    int64_t out_stride;
    float *out_scales;    /* [rows, ceil(intermediate / 128)]. Set: `out` is E4M3. Null: it is T */
    void *pre_activation; /* optional T [rows, the weights' out], in the weights' order, bias included */
    int64_t pre_activation_stride;

    bool batch_invariant; /* a row's bits depend on no other row, nor on `rows`, at some cost in speed */
    /* Optional: a word that holds 0, and is left so. With it, blocks claim tiles as they fall free, and so go on
     * sharing weights in L2. It changes no bit. Calls that may run at the same time need a word each. */
    uint32_t *tile_counter;
} moe_up_params;

/* out[row] = weights . in[row] + bias. Rows that belong to no expert are neither read nor written. */
typedef struct moe_down_params {
    int32_t experts, hidden, intermediate;
    int32_t rows; /* these three as in moe_up_params */
    const int32_t *offsets;
    const int32_t *counts;
    moe_expert_weights weights;

    const void *in; /* [rows, intermediate] */
    int64_t in_stride;
    const float *in_scales; /* [rows, ceil(intermediate / 128)]. Set: `in` is E4M3. Null: it is T */

    void *out; /* T [rows, hidden] */
    int64_t out_stride;

    bool batch_invariant;
    uint32_t *tile_counter;
} moe_down_params;

#define MOE_EXPERTS_REFUSALS(X)                                                                                        \
    X(MOE_EXPERTS_BAD_EXPERTS, 500, "experts must be from 1 to 2^20")                                                  \
    X(MOE_EXPERTS_BAD_HIDDEN, 501,                                                                                     \
      "hidden must be a multiple of 8 up to 2^20; as an input, of 16 in int8 and 32 in 4 bits")                        \
    X(MOE_EXPERTS_BAD_INTERMEDIATE, 502,                                                                               \
      "intermediate must be a multiple of 8 up to 2^20; as an input, of 16 in int8 and 32 in 4 bits")                  \
    X(MOE_EXPERTS_BAD_ROWS, 503, "rows is negative")                                                                   \
    X(MOE_EXPERTS_BAD_OFFSETS, 504, "offsets is null or misaligned")                                                   \
    X(MOE_EXPERTS_BAD_COUNTS, 505, "counts is misaligned")                                                             \
    MOE_FORMAT_REFUSALS(X, MOE_EXPERTS_BAD_WEIGHTS, 506, "weights")                                                    \
    X(MOE_EXPERTS_BAD_IN, 511, "in is null or not aligned to 16 bytes")                                                \
    X(MOE_EXPERTS_BAD_IN_STRIDE, 512, "in_stride must hold a row and be a multiple of 16 bytes")                       \
    X(MOE_EXPERTS_BAD_IN_SCALES, 513,                                                                                  \
      "in_scales must be aligned, and needs FP8 weights whose fused blocks, if any, do not mix gate and up")           \
    X(MOE_EXPERTS_BAD_ROW_TO_TOKEN, 514, "row_to_token is misaligned")                                                 \
    X(MOE_EXPERTS_BAD_TOKENS, 515, "tokens must be positive with row_to_token, and never negative")                    \
    X(MOE_EXPERTS_BAD_FACTORS, 516, "factors is misaligned")                                                           \
    X(MOE_EXPERTS_BAD_ROW_TO_SLOT, 517, "row_to_slot must be aligned, and needs factors")                              \
    X(MOE_EXPERTS_BAD_SLOTS, 518, "slots must be positive with row_to_slot, and never negative")                       \
    X(MOE_EXPERTS_BAD_OUT, 519, "out is null, not aligned to 16 bytes, or the same as in")                             \
    X(MOE_EXPERTS_BAD_OUT_STRIDE, 520, "out_stride must hold a row and be a multiple of 16 bytes")                     \
    X(MOE_EXPERTS_BAD_OUT_SCALES, 521, "out_scales must be aligned, and needs in_scales in another buffer")            \
    X(MOE_EXPERTS_BAD_PRE_ACTIVATION, 522, "pre_activation is not aligned to 16 bytes, or is the same as in or out")   \
    X(MOE_EXPERTS_BAD_PRE_ACTIVATION_STRIDE, 523,                                                                      \
      "pre_activation_stride must hold a row and be a multiple of 16 bytes")                                           \
    X(MOE_EXPERTS_NO_FP8, 524, "in_scales needs a chip of sm_89 or newer, and code compiled for one")                  \
    X(MOE_EXPERTS_BAD_TILE_COUNTER, 525, "tile_counter is misaligned")
enum { MOE_EXPERTS_REFUSALS(MOE_REFUSAL_CODE) };

/* Of the elements of `in` or `out`, given their scales. */
static inline int moe_rows_bits(const float *scales) { return scales ? 8 : 16; }

/* Whether each 128 columns of gate, and of up, have their scales to themselves. */
static inline bool moe_scaling_takes_fp8_tokens(const moe_expert_weights *w, int32_t columns, moe_gate_layout gate) {
    return moe_format_of(w) == MOE_FORMAT_FP8 && (w->fp8_scaling != MOE_FP8_FUSED_BLOCK || gate == MOE_GATE_NONE ||
                                                  (gate == MOE_GATE_CONCATENATED && columns % MOE_SCALE_BLOCK == 0));
}

static inline bool moe_experts_width_fits(int32_t width, int unit) {
    return width > 0 && width <= MOE_MOST_EXPERT_WIDTH && width % unit == 0;
}

/* `up` and `down` are the weights that take hidden and intermediate as their input; either may be null. */
static inline moe_status moe_experts_shape_check(int32_t experts, int32_t hidden, int32_t intermediate, int32_t rows,
                                                 const moe_expert_weights *up, const moe_expert_weights *down) {
    if (experts < 1 || experts > 1 << 20) return MOE_EXPERTS_BAD_EXPERTS;
    if (!moe_experts_width_fits(hidden, up ? moe_format_width_unit(moe_format_of(up)) : 8))
        return MOE_EXPERTS_BAD_HIDDEN;
    if (!moe_experts_width_fits(intermediate, down ? moe_format_width_unit(moe_format_of(down)) : 8))
        return MOE_EXPERTS_BAD_INTERMEDIATE;
    return rows < 0 ? MOE_EXPERTS_BAD_ROWS : (moe_status)MOE_OK;
}

static inline moe_status moe_up_maps_check(const moe_up_params *p) {
    if (!p->offsets || !moe_is_aligned(p->offsets, sizeof(int32_t))) return MOE_EXPERTS_BAD_OFFSETS;
    if (!moe_is_aligned(p->counts, sizeof(int32_t))) return MOE_EXPERTS_BAD_COUNTS;
    if (!moe_is_aligned(p->tile_counter, sizeof(uint32_t))) return MOE_EXPERTS_BAD_TILE_COUNTER;
    if (!moe_is_aligned(p->row_to_token, sizeof(int32_t))) return MOE_EXPERTS_BAD_ROW_TO_TOKEN;
    if (p->tokens < (p->row_to_token ? 1 : 0)) return MOE_EXPERTS_BAD_TOKENS;
    if (!moe_is_aligned(p->factors, sizeof(float))) return MOE_EXPERTS_BAD_FACTORS;
    if (!moe_is_aligned(p->row_to_slot, sizeof(int32_t)) || (p->row_to_slot && !p->factors))
        return MOE_EXPERTS_BAD_ROW_TO_SLOT;
    return p->slots < (p->row_to_slot ? 1 : 0) ? MOE_EXPERTS_BAD_SLOTS : (moe_status)MOE_OK;
}

/* Everything but the shape and the activation. With no rows, nothing else is looked at. */
static inline moe_status moe_up_buffers_check(const moe_up_params *p) {
    const int64_t projected = moe_activation_inputs(p->activation, p->intermediate);
    if (p->rows == 0) return MOE_OK;
    MOE_TRY(moe_up_maps_check(p));
    MOE_TRY(
        moe_expert_weights_check(&p->weights, p->experts, (int32_t)projected, p->hidden, MOE_EXPERTS_BAD_WEIGHTS_DATA));

    if (!p->in || !moe_is_aligned(p->in, 16)) return MOE_EXPERTS_BAD_IN;
    if (!moe_is_aligned(p->in_scales, sizeof(float)) ||
        (p->in_scales && !moe_scaling_takes_fp8_tokens(&p->weights, p->intermediate, p->activation.gate)))
        return MOE_EXPERTS_BAD_IN_SCALES;
    if (!moe_rows_are_vectors(p->row_to_token ? p->tokens : p->rows, p->in_stride, p->hidden,
                              moe_rows_bits(p->in_scales)))
        return MOE_EXPERTS_BAD_IN_STRIDE;

    if (!p->out || !moe_is_aligned(p->out, 16) || p->out == p->in) return MOE_EXPERTS_BAD_OUT;
    if (!moe_is_aligned(p->out_scales, sizeof(float)) ||
        (p->out_scales && (!p->in_scales || p->out_scales == p->in_scales)))
        return MOE_EXPERTS_BAD_OUT_SCALES;
    if (!moe_rows_are_vectors(p->rows, p->out_stride, p->intermediate, moe_rows_bits(p->out_scales)))
        return MOE_EXPERTS_BAD_OUT_STRIDE;
    if (!moe_is_aligned(p->pre_activation, 16) || p->pre_activation == p->in || p->pre_activation == p->out)
        return MOE_EXPERTS_BAD_PRE_ACTIVATION;
    if (!moe_rows_are_vectors(p->rows, p->pre_activation_stride, projected, 16))
        return MOE_EXPERTS_BAD_PRE_ACTIVATION_STRIDE;
    return MOE_OK;
}

/* Down has the buffers of an up projection with no gate, from intermediate to hidden. */
static inline moe_up_params moe_down_as_up(const moe_down_params *p) {
    moe_up_params up;
    memset(&up, 0, sizeof up);
    up.experts = p->experts;
    up.hidden = p->intermediate;
    up.intermediate = p->hidden;
    up.rows = p->rows;
    up.offsets = p->offsets;
    up.counts = p->counts;
    up.weights = p->weights;
    up.activation.gate = MOE_GATE_NONE;
    up.in = p->in;
    up.in_stride = p->in_stride;
    up.in_scales = p->in_scales;
    up.out = p->out;
    up.out_stride = p->out_stride;
    up.batch_invariant = p->batch_invariant;
    up.tile_counter = p->tile_counter;
    return up;
}

/* The launchers also hold the weights' format against their Weight type. */
static inline moe_status moe_up_check(const moe_up_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_experts_shape_check(p->experts, p->hidden, p->intermediate, p->rows, &p->weights, NULL));
    MOE_TRY(moe_activation_check(p->activation));
    return moe_up_buffers_check(p);
}

static inline moe_status moe_down_check(const moe_down_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_experts_shape_check(p->experts, p->hidden, p->intermediate, p->rows, NULL, &p->weights));
    const moe_up_params up = moe_down_as_up(p);
    return moe_up_buffers_check(&up);
}

#endif
