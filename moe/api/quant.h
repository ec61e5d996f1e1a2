/* Rows and weight blocks to 8-bit codes with scales, and back. Buffers need only the alignment of their elements, and
 * do not overlap. */
#ifndef MOE_API_QUANT_H
#define MOE_API_QUANT_H

#include "activation.h"
#include "scales.h"

enum {
    MOE_QUANT_BLOCK = 128, /* the side of a weight block */
    MOE_QUANT_MOST_WIDTH = 1 << 24,
    MOE_QUANT_MOST_EXPERTS = 1 << 20,
    MOE_QUANT_MOST_CHUNKS = 1 << 30 /* pieces of up to 128 elements of one row, in all */
};

typedef struct moe_quant_params {
    int32_t rows;  /* in the masked layout, each expert's capacity */
    int32_t width; /* of `out` */

    const void *in; /* [experts * rows, width], or twice as wide for an activation with a gate */
    int64_t in_stride;
    void *out; /* codes [experts * rows, width] */
    int64_t out_stride;
    moe_scales scales; /* written */

    bool activate; /* quantise the result of `activation` */
    moe_activation activation;

    int32_t experts;       /* the masked layout; 0: one matrix */
    const int32_t *counts; /* optional [experts]: the live rows, clamped to [0, rows]. The others are skipped */
} moe_quant_params;

/* out = code * scale. The fields are those of moe_quant_params. */
typedef struct moe_dequant_params {
    int32_t rows, width;
    const void *in; /* codes */
    int64_t in_stride;
    void *out;
    int64_t out_stride;
    moe_scales scales; /* read */
    int32_t experts;
    const int32_t *counts;
} moe_dequant_params;

/* One f32 scale for each 128 x 128 block of each expert's matrix, as moe_expert_weights takes them. */
typedef struct moe_quant_blocks_params {
    int32_t experts; /* 0: one matrix */
    int32_t rows, width;

    const void *in; /* [experts, rows, width] */
    int64_t in_stride, in_expert_stride;
    void *out; /* the same shape */
    int64_t out_stride, out_expert_stride;
    /* [experts, ceil(rows / 128), ceil(width / 128)]. With a gate, in either row order:
     * [experts, 2, ceil(rows / 2 / 128), ceil(width / 128)], the gate's first. */
    float *scales;
    bool power_of_two; /* scales are rounded up as UE8M0 ones are */

    bool gated; /* the rows are an up projection's, ordered as `gate` says */
    moe_gate_layout gate;
} moe_quant_blocks_params;

/* `in` holds the codes, and `scales` is read. */
typedef moe_quant_blocks_params moe_dequant_blocks_params;

#define MOE_QUANT_REFUSALS(X)                                                                                          \
    X(MOE_QUANT_BAD_ROWS, 400, "rows must be at least 0, with experts * rows * ceil(width / 128) at most 2^30")        \
    X(MOE_QUANT_BAD_WIDTH, 401, "width must be from 0 to 2^24")                                                        \
    X(MOE_QUANT_BAD_EXPERTS, 402, "experts must be from 0 to 2^20")                                                    \
    X(MOE_QUANT_BAD_IN, 403, "in is null or not aligned to its elements")                                              \
    X(MOE_QUANT_BAD_IN_STRIDE, 404, "in_stride must hold a row, and keep the buffer under 2^60 elements")              \
    X(MOE_QUANT_BAD_OUT, 405, "out is null, the same as in, or not aligned to its elements")                           \
    X(MOE_QUANT_BAD_OUT_STRIDE, 406, "out_stride must hold a row, and keep the buffer under 2^60 elements")            \
    X(MOE_QUANT_BAD_COUNTS, 407, "counts is misaligned")                                                               \
    X(MOE_QUANT_UNUSED_ACTIVATION, 408, "activation is set, but activate is false")                                    \
    X(MOE_QUANT_BAD_IN_EXPERT_STRIDE, 409,                                                                             \
      "in_expert_stride must hold an expert, and keep the buffer under 2^60 elements")                                 \
    X(MOE_QUANT_BAD_OUT_EXPERT_STRIDE, 410,                                                                            \
      "out_expert_stride must hold an expert, and keep the buffer under 2^60 elements")                                \
    X(MOE_QUANT_BAD_BLOCK_SCALES, 411, "scales is null or misaligned")                                                 \
    X(MOE_QUANT_BAD_GATE, 412, "gate must be a moe_gate_layout, and 0 unless gated is true")                           \
    X(MOE_QUANT_ODD_GATED_ROWS, 413, "rows must be even with a gate")                                                  \
    X(MOE_QUANT_SCALES_IN_PLACE, 414, "scales is the same buffer as in or out")
enum { MOE_QUANT_REFUSALS(MOE_REFUSAL_CODE) };

static inline moe_status moe_quant_shape_check(int32_t experts, int32_t rows, int32_t width) {
    if (experts < 0 || experts > MOE_QUANT_MOST_EXPERTS) return MOE_QUANT_BAD_EXPERTS;
    if (width < 0 || width > MOE_QUANT_MOST_WIDTH) return MOE_QUANT_BAD_WIDTH;
    const int64_t chunks_a_row = moe_max(experts, 1) * moe_max(moe_ceil_div(width, MOE_QUANT_BLOCK), 1);
    return rows < 0 || rows > MOE_QUANT_MOST_CHUNKS / chunks_a_row ? MOE_QUANT_BAD_ROWS : (moe_status)MOE_OK;
}

static inline bool moe_quant_stride_fits(int64_t stride, int64_t width, int64_t count) {
    return moe_stride_fits(stride, width) && moe_stride(stride, width) <= ((int64_t)1 << 60) / moe_max(count, 1);
}

/* The launchers, which know the element types, also check the alignment of `in` and `out`. */
static inline moe_status moe_quant_buffers_check(const void *in, const void *out, const void *scales) {
    if (!in) return MOE_QUANT_BAD_IN;
    if (!out || out == in) return MOE_QUANT_BAD_OUT;
    return scales == in || scales == out ? MOE_QUANT_SCALES_IN_PLACE : (moe_status)MOE_OK;
}

static inline int64_t moe_quant_in_width(const moe_quant_params *p) {
    return p->activate ? moe_activation_inputs(p->activation, p->width) : p->width;
}

static inline moe_status moe_quant_check(const moe_quant_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_quant_shape_check(p->experts, p->rows, p->width));
    MOE_TRY(moe_activation_check(p->activation));
    if (!p->activate && (p->activation.function || p->activation.gate || p->activation.limit != 0))
        return MOE_QUANT_UNUSED_ACTIVATION;

    const int64_t experts = moe_max(p->experts, 1), rows = experts * p->rows;
    if (!moe_quant_stride_fits(p->in_stride, moe_quant_in_width(p), rows)) return MOE_QUANT_BAD_IN_STRIDE;
    if (!moe_quant_stride_fits(p->out_stride, p->width, rows)) return MOE_QUANT_BAD_OUT_STRIDE;
    if (!moe_is_aligned(p->counts, sizeof(int32_t))) return MOE_QUANT_BAD_COUNTS;
    MOE_TRY(moe_scales_check(&p->scales, experts, p->rows, p->width));
    return rows && p->width ? moe_quant_buffers_check(p->in, p->out, p->scales.data) : (moe_status)MOE_OK;
}

/* Dequantisation has the buffers of a quantisation with no activation. */
static inline moe_quant_params moe_dequant_as_quant(const moe_dequant_params *p) {
    const moe_activation unused = {MOE_SILU, MOE_GATE_CONCATENATED, 0};
    const moe_quant_params quant = {p->rows,   p->width, p->in,  p->in_stride, p->out,   p->out_stride,
                                    p->scales, false,    unused, p->experts,   p->counts};
    return quant;
}

static inline moe_status moe_dequant_check(const moe_dequant_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_quant_params quant = moe_dequant_as_quant(p);
    return moe_quant_check(&quant);
}

/* The matrices of an expert that are cut into blocks apart: the gate's and up's, or just one. */
static inline int32_t moe_quant_blocks_parts(const moe_quant_blocks_params *p) {
    return p->gated && p->gate != MOE_GATE_NONE ? 2 : 1;
}

/* How many floats `scales` holds. */
static inline int64_t moe_quant_blocks_count(const moe_quant_blocks_params *p) {
    const int32_t parts = moe_quant_blocks_parts(p);
    return moe_max(p->experts, 1) * parts * moe_ceil_div(p->rows / parts, MOE_QUANT_BLOCK) *
           moe_ceil_div(p->width, MOE_QUANT_BLOCK);
}

static inline bool moe_quant_expert_stride_fits(const moe_quant_blocks_params *p, int64_t stride, int64_t row_stride) {
    const int64_t pitch = moe_stride(row_stride, p->width);
    return moe_quant_stride_fits(moe_stride(stride, p->rows * pitch), (p->rows - 1) * pitch + p->width, p->experts);
}

static inline moe_status moe_quant_blocks_check(const moe_quant_blocks_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_quant_shape_check(p->experts, p->rows, p->width));
    if ((unsigned)p->gate > MOE_GATE_NONE || (p->gate && !p->gated)) return MOE_QUANT_BAD_GATE;
    if (p->rows % moe_quant_blocks_parts(p)) return MOE_QUANT_ODD_GATED_ROWS;
    if (!moe_quant_stride_fits(p->in_stride, p->width, p->rows)) return MOE_QUANT_BAD_IN_STRIDE;
    if (!moe_quant_stride_fits(p->out_stride, p->width, p->rows)) return MOE_QUANT_BAD_OUT_STRIDE;
    if (p->rows == 0 || p->width == 0) return MOE_OK;

    if (!moe_quant_expert_stride_fits(p, p->in_expert_stride, p->in_stride)) return MOE_QUANT_BAD_IN_EXPERT_STRIDE;
    if (!moe_quant_expert_stride_fits(p, p->out_expert_stride, p->out_stride)) return MOE_QUANT_BAD_OUT_EXPERT_STRIDE;
    if (!p->scales || !moe_is_aligned(p->scales, sizeof(float))) return MOE_QUANT_BAD_BLOCK_SCALES;
    return moe_quant_buffers_check(p->in, p->out, p->scales);
}

static inline moe_status moe_dequant_blocks_check(const moe_dequant_blocks_params *p) {
    return moe_quant_blocks_check(p);
}

#endif
