/* Making expert weights at load time: from other layouts, in another format, or for a tensor-parallel rank.
 *
 * An operation that makes weights packs all their arrays into one buffer, `out`, which starts on 16 bytes. Two host
 * functions go with it: one gives that buffer's size, and one the moe_expert_weights that point into it. Both give
 * zeros for params that the operation refuses, `out` and `out_bytes` aside. */
#ifndef MOE_API_WEIGHTS_H
#define MOE_API_WEIGHTS_H

#include "experts.h"

#include <string.h>

typedef enum moe_projection { MOE_PROJECTION_NONE, MOE_PROJECTION_UP, MOE_PROJECTION_DOWN } moe_projection;

/* A projection, and the sizes and gate of the layer that it belongs to. The widths are multiples of 8. */
typedef struct moe_weights_shape {
    moe_projection projection;
    int32_t experts, hidden, intermediate;
    moe_gate_layout gate;
} moe_weights_shape;

/* Beside each: the shapes of `codes`, `scales` and `zeros` for an expert, and the format that it becomes. */
typedef enum moe_checkpoint_layout {
    MOE_LAYOUT_NONE,
    MOE_LAYOUT_GPTQ,    /* words [in * bits / 32, out], [groups, out], words [groups, out * bits / 32]: int4 or int8 */
    MOE_LAYOUT_GPTQ_V2, /* the same, but `zeros` holds each zero point as it is, and not less 1 */
    MOE_LAYOUT_AWQ,     /* words [in, out / 8], [groups, out], words [groups, out / 8]: int4 */
    MOE_LAYOUT_Q8_0,    /* GGUF's blocks [out, in / 32] alone: int8 */
    MOE_LAYOUT_Q4_K,    /* GGUF's blocks [out, in / 256] alone: int4, with f32 scales and shifts */
} moe_checkpoint_layout;

typedef struct moe_convert_weights_params {
    moe_weights_shape shape;
    moe_checkpoint_layout layout;
    const void *codes; /* these three have the experts back to back, and start on 4 bytes */
    const void *scales;
    const void *zeros; /* leave it out of symmetric weights, whose kernels then have less to read */

    moe_weight_scale_type scale_type; /* 0: f16 */
    int32_t bits;                     /* 0: 4. GPTQ may have 8 */
    int32_t group;                    /* a multiple of 32, or 0 for a whole row */
    bool act_order;                   /* whether GPTQ's g_idx[k] is anything but k / group */

    void *out;
    size_t out_bytes;
} moe_convert_weights_params;

typedef struct moe_quant_weights_params {
    moe_weights_shape shape;
    moe_expert_weights weights; /* in any format. The result shares their bias */

    moe_weight_format format; /* these four are the result's, as in moe_expert_weights */
    moe_weight_scale_type scale_type;
    moe_fp8_scaling fp8_scaling;
    int32_t group;
    bool zero_points; /* the integer formats: fit each group's range, and not just its largest magnitude */

    void *out;
    size_t out_bytes;
} moe_quant_weights_params;

typedef struct moe_dequant_weights_params {
    moe_weights_shape shape;
    moe_expert_weights weights;
    void *out; /* [experts, out, in], starting on 16 bytes */
} moe_dequant_weights_params;

#define MOE_WEIGHTS_REFUSALS(X)                                                                                        \
    MOE_FORMAT_REFUSALS(X, MOE_WEIGHTS_BAD_WEIGHTS, 900, "weights")                                                    \
    X(MOE_WEIGHTS_BAD_PROJECTION, 960, "shape.projection must be MOE_PROJECTION_UP or MOE_PROJECTION_DOWN")            \
    X(MOE_WEIGHTS_BAD_EXPERTS, 961, "experts must be from 1 to 2^20, and have at most 2^56 weights in all")            \
    X(MOE_WEIGHTS_BAD_HIDDEN, 962, "hidden must be a multiple of 8, from 8 to 2^20")                                   \
    X(MOE_WEIGHTS_BAD_INTERMEDIATE, 963, "intermediate must be a multiple of 8, from 8 to 2^20")                       \
    X(MOE_WEIGHTS_BAD_GATE, 964, "gate is not a moe_gate_layout")                                                      \
    X(MOE_WEIGHTS_BAD_OUT, 965, "out is null, not aligned to 16 bytes, or overlaps what is read")                      \
    X(MOE_WEIGHTS_BAD_OUT_BYTES, 966, "out_bytes is less than the operation's moe_*_weights_bytes()")                  \
    X(MOE_WEIGHTS_BAD_LAYOUT, 967, "layout is MOE_LAYOUT_NONE, or not a moe_checkpoint_layout")                        \
    X(MOE_WEIGHTS_PARTIAL_BLOCK, 968, "shape must give rows of whole blocks: 32 inputs in Q8_0, and 256 in Q4_K")      \
    X(MOE_WEIGHTS_BAD_CODES, 969, "codes is null or not aligned to 4 bytes")                                           \
    X(MOE_WEIGHTS_BAD_SCALES, 970, "scales must be aligned to 4 bytes in GPTQ and AWQ, and null in GGUF")              \
    X(MOE_WEIGHTS_BAD_ZEROS, 971, "zeros must be aligned to 4 bytes, and null in GGUF")                                \
    X(MOE_WEIGHTS_BAD_SCALE_TYPE, 972, "scale_type is not one that the layout or the format has")                      \
    X(MOE_WEIGHTS_BAD_BITS, 973, "bits must be 0 or the layout's own; GPTQ has 4 or 8")                                \
    X(MOE_WEIGHTS_BAD_GROUP, 974, "group must be 0, the layout's or format's own, or for integers a multiple of 32")   \
    X(MOE_WEIGHTS_ACT_ORDER, 975, "act_order (GPTQ's desc_act) is not supported: a group must be neighbouring inputs") \
    X(MOE_WEIGHTS_BAD_FORMAT, 976, "format must be a moe_weight_format of 4 or 8 bits")                                \
    X(MOE_WEIGHTS_BAD_FP8_SCALING, 977, "fp8_scaling is not a moe_fp8_scaling, or the format is not FP8")              \
    X(MOE_WEIGHTS_BAD_ZERO_POINTS, 978, "zero_points needs an integer format")
enum { MOE_WEIGHTS_REFUSALS(MOE_REFUSAL_CODE) };

MOE_INLINE moe_gate_layout moe_weights_gate(moe_weights_shape s) {
    return s.projection == MOE_PROJECTION_UP ? s.gate : MOE_GATE_NONE;
}
MOE_INLINE int moe_weights_halves(moe_weights_shape s) { return moe_weights_gate(s) == MOE_GATE_NONE ? 1 : 2; }
MOE_INLINE int32_t moe_weights_out(moe_weights_shape s) {
    return s.projection == MOE_PROJECTION_UP ? moe_weights_halves(s) * s.intermediate : s.hidden;
}
MOE_INLINE int32_t moe_weights_in(moe_weights_shape s) {
    return s.projection == MOE_PROJECTION_UP ? s.hidden : s.intermediate;
}
MOE_INLINE int64_t moe_weights_count(moe_weights_shape s) {
    return (int64_t)s.experts * moe_weights_out(s) * moe_weights_in(s);
}

static inline moe_status moe_weights_shape_check(moe_weights_shape s) {
    if (s.projection != MOE_PROJECTION_UP && s.projection != MOE_PROJECTION_DOWN) return MOE_WEIGHTS_BAD_PROJECTION;
    if (s.hidden < 8 || s.hidden > MOE_MOST_EXPERT_WIDTH || s.hidden % 8) return MOE_WEIGHTS_BAD_HIDDEN;
    if (s.intermediate < 8 || s.intermediate > MOE_MOST_EXPERT_WIDTH || s.intermediate % 8)
        return MOE_WEIGHTS_BAD_INTERMEDIATE;
    if ((unsigned)s.gate > MOE_GATE_NONE) return MOE_WEIGHTS_BAD_GATE;
    const bool fits = s.experts >= 1 && s.experts <= 1 << 20 && moe_weights_count(s) <= MOE_MOST_ELEMENTS;
    return fits ? (moe_status)MOE_OK : MOE_WEIGHTS_BAD_EXPERTS;
}

/* The arrays of a moe_expert_weights, as indices and as bits of a set. */
enum { MOE_ARRAY_DATA, MOE_ARRAY_SCALES, MOE_ARRAY_ZEROS, MOE_ARRAY_SHIFTS, MOE_ARRAY_GLOBAL_SCALES, MOE_ARRAY_BIAS };
enum { MOE_WEIGHT_ARRAYS = MOE_ARRAY_BIAS + 1, MOE_DATA_AND_SCALES = 1 << MOE_ARRAY_DATA | 1 << MOE_ARRAY_SCALES };

static inline const void *moe_weights_array(const moe_expert_weights *w, int array) {
    const void *const arrays[] = {w->data, w->scales, w->zeros, w->shifts, w->global_scales, w->bias};
    return arrays[array];
}

/* Whether or not the weights have that array. */
static inline int64_t moe_weights_array_bytes(const moe_expert_weights *w, moe_weights_shape s, int array) {
    const int32_t out = moe_weights_out(s), in = moe_weights_in(s), halves = moe_weights_halves(s);
    const int64_t bits = moe_format_bits(moe_format_of(w)), groups = moe_ceil_div(in, moe_group_of(w, in));
    const int64_t rows = (int64_t)s.experts * out;
    const int64_t expert_stride = moe_stride(w->expert_stride, out * moe_stride(w->row_stride, in));
    switch (array) {
    case MOE_ARRAY_DATA: return moe_extent(s.experts, expert_stride, moe_extent(out, w->row_stride, in)) * bits / 8;
    case MOE_ARRAY_ZEROS: return rows * groups * bits / 8;
    case MOE_ARRAY_GLOBAL_SCALES: return (int64_t)s.experts * halves * 4;
    case MOE_ARRAY_BIAS: return rows * 2;
    default: return s.experts * moe_scale_rows(w, out, halves) * groups * moe_scale_type_bytes(moe_scale_type_of(w));
    }
}

static inline bool moe_weights_overlap(const moe_expert_weights *w, moe_weights_shape s, const void *buffer,
                                       size_t bytes) {
    for (int array = 0; array < MOE_WEIGHT_ARRAYS; array++)
        if (moe_overlap(moe_weights_array(w, array), moe_weights_array_bytes(w, s, array), buffer, (int64_t)bytes))
            return true;
    return false;
}

/* The least row_stride that starts every row on 16 bytes; 0 if rows back to back do. */
static inline int64_t moe_weights_row_stride(moe_weight_format format, int32_t in) {
    const int vector = 128 / moe_format_bits(format);
    return in % vector ? moe_round_up(in, vector) : 0;
}

/* As moe_expert_weights_check, but rows that lie back to back may start anywhere, as they do in a checkpoint. */
static inline moe_status moe_source_weights_check(const moe_expert_weights *w, moe_weights_shape s,
                                                  moe_status bad_data) {
    moe_expert_weights padded = *w;
    if (!w->row_stride && !w->expert_stride)
        padded.row_stride = moe_weights_row_stride(moe_format_of(w), moe_weights_in(s));
    return moe_expert_weights_check(&padded, s.experts, moe_weights_out(s), moe_weights_in(s), bad_data);
}

/* Lays a set of arrays out in `buffer`, from `offset` on, for weights that state their format. Returns their end. */
static inline size_t moe_weights_place(moe_expert_weights *w, moe_weights_shape s, unsigned arrays, void *buffer,
                                       size_t offset) {
    const void *starts[MOE_WEIGHT_ARRAYS] = {NULL};
    w->row_stride = moe_weights_row_stride(w->format, moe_weights_in(s));
    w->expert_stride = 0;
    for (int array = 0; array < MOE_WEIGHT_ARRAYS; array++) {
        if (!(arrays >> array & 1)) continue;
        if (buffer) starts[array] = (char *)buffer + offset;
        offset += (size_t)moe_round_up(moe_weights_array_bytes(w, s, array), 128);
    }
    w->data = starts[MOE_ARRAY_DATA];
    w->scales = starts[MOE_ARRAY_SCALES];
    w->zeros = starts[MOE_ARRAY_ZEROS];
    w->shifts = starts[MOE_ARRAY_SHIFTS];
    w->global_scales = (const float *)starts[MOE_ARRAY_GLOBAL_SCALES];
    w->bias = starts[MOE_ARRAY_BIAS];
    return offset;
}

static inline moe_status moe_weights_out_check(const void *out, size_t out_bytes, size_t needed, bool overlaps) {
    if (!out || !moe_is_aligned(out, 16) || overlaps) return MOE_WEIGHTS_BAD_OUT;
    return out_bytes < needed ? MOE_WEIGHTS_BAD_OUT_BYTES : (moe_status)MOE_OK;
}

/* Convert */

enum { MOE_Q8_0_BLOCK = 32, MOE_Q8_0_BYTES = 34, MOE_Q4_K_BLOCK = 256, MOE_Q4_K_BYTES = 144 };

static inline int32_t moe_gguf_block(moe_checkpoint_layout layout) {
    return layout == MOE_LAYOUT_Q8_0 ? MOE_Q8_0_BLOCK : MOE_Q4_K_BLOCK;
}

/* Of `codes`, in one of GGUF's layouts. */
static inline int64_t moe_gguf_bytes(moe_checkpoint_layout layout, moe_weights_shape s) {
    return moe_weights_count(s) / moe_gguf_block(layout) *
           (layout == MOE_LAYOUT_Q8_0 ? MOE_Q8_0_BYTES : MOE_Q4_K_BYTES);
}

static inline moe_status moe_convert_source_check(const moe_convert_weights_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_weights_shape_check(p->shape));
    if (p->layout < MOE_LAYOUT_GPTQ || p->layout > MOE_LAYOUT_Q4_K) return MOE_WEIGHTS_BAD_LAYOUT;
    const bool gguf = p->layout >= MOE_LAYOUT_Q8_0, q8_0 = p->layout == MOE_LAYOUT_Q8_0;
    const int32_t block = moe_gguf_block(p->layout);
    if (p->act_order) return MOE_WEIGHTS_ACT_ORDER;
    if (gguf && moe_weights_in(p->shape) % block) return MOE_WEIGHTS_PARTIAL_BLOCK;
    if (!p->codes || !moe_is_aligned(p->codes, 4)) return MOE_WEIGHTS_BAD_CODES;
    if (gguf != !p->scales || !moe_is_aligned(p->scales, 4)) return MOE_WEIGHTS_BAD_SCALES;
    if ((gguf && p->zeros) || !moe_is_aligned(p->zeros, 4)) return MOE_WEIGHTS_BAD_ZEROS;
    if (p->scale_type &&
        (gguf ? p->scale_type != MOE_WEIGHT_SCALE_F16 : (unsigned)p->scale_type > MOE_WEIGHT_SCALE_F16))
        return MOE_WEIGHTS_BAD_SCALE_TYPE;
    if (p->bits && p->bits != (q8_0 ? 8 : 4) && (p->bits != 8 || p->layout > MOE_LAYOUT_GPTQ_V2))
        return MOE_WEIGHTS_BAD_BITS;
    const bool group_fits = !p->group || (gguf ? p->group == block : p->group > 0 && p->group % 32 == 0);
    return group_fits ? (moe_status)MOE_OK : MOE_WEIGHTS_BAD_GROUP;
}

static inline size_t moe_convert_place(const moe_convert_weights_params *p, moe_expert_weights *w) {
    memset(w, 0, sizeof *w);
    if (moe_convert_source_check(p) != MOE_OK) return 0;
    const bool q4_k = p->layout == MOE_LAYOUT_Q4_K;
    w->signed_codes = p->layout == MOE_LAYOUT_Q8_0;
    w->format = p->bits == 8 || w->signed_codes ? MOE_FORMAT_INT8 : MOE_FORMAT_INT4;
    w->scale_type = q4_k ? MOE_WEIGHT_SCALE_F32 : p->scale_type ? p->scale_type : MOE_WEIGHT_SCALE_F16;
    w->group = p->layout >= MOE_LAYOUT_Q8_0 ? 32 : p->group;
    const unsigned extra = q4_k ? 1U << MOE_ARRAY_SHIFTS : p->zeros ? 1U << MOE_ARRAY_ZEROS : 0;
    return moe_weights_place(w, p->shape, MOE_DATA_AND_SCALES | extra, p->out, 0);
}

static inline size_t moe_convert_weights_bytes(const moe_convert_weights_params *p) {
    moe_expert_weights w;
    return moe_convert_place(p, &w);
}

static inline moe_expert_weights moe_convert_weights_result(const moe_convert_weights_params *p) {
    moe_expert_weights w;
    moe_convert_place(p, &w);
    return w;
}

static inline moe_status moe_convert_weights_check(const moe_convert_weights_params *p) {
    MOE_TRY(moe_convert_source_check(p));
    moe_expert_weights source;
    const size_t bytes = moe_convert_place(p, &source);
    /* GPTQ's and AWQ's arrays are as large as the result's, with no padding. */
    source.data = p->codes, source.scales = p->scales, source.zeros = p->zeros, source.shifts = NULL;
    source.row_stride = 0;
    const int64_t block_bytes = p->layout >= MOE_LAYOUT_Q8_0 ? moe_gguf_bytes(p->layout, p->shape) : 0;
    return moe_weights_out_check(p->out, p->out_bytes, bytes,
                                 moe_weights_overlap(&source, p->shape, p->out, bytes) ||
                                     moe_overlap(p->codes, block_bytes, p->out, (int64_t)bytes));
}

/* Quant and dequant */

static inline moe_expert_weights moe_quant_weights_target(const moe_quant_weights_params *p) {
    moe_expert_weights w;
    memset(&w, 0, sizeof w);
    w.format = p->format, w.scale_type = p->scale_type, w.fp8_scaling = p->fp8_scaling, w.group = p->group;
    return w;
}

static inline moe_status moe_quant_weights_source_check(const moe_quant_weights_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_weights_shape_check(p->shape));
    MOE_TRY(moe_source_weights_check(&p->weights, p->shape, MOE_WEIGHTS_BAD_WEIGHTS_DATA));
    if (p->format < MOE_FORMAT_FP8 || p->format > MOE_FORMAT_INT8) return MOE_WEIGHTS_BAD_FORMAT;
    if (p->zero_points && !moe_format_is_integer(p->format)) return MOE_WEIGHTS_BAD_ZERO_POINTS;

    /* With good pointers, only the options can be at fault. */
    moe_expert_weights target = moe_quant_weights_target(p);
    target.data = target.scales = p->weights.data;
    switch (MOE_WEIGHTS_BAD_WEIGHTS_DATA - moe_source_weights_check(&target, p->shape, MOE_WEIGHTS_BAD_WEIGHTS_DATA)) {
    case MOE_FORMAT_FAULT_SCALE_TYPE: return MOE_WEIGHTS_BAD_SCALE_TYPE;
    case MOE_FORMAT_FAULT_FP8_SCALING: return MOE_WEIGHTS_BAD_FP8_SCALING;
    case MOE_FORMAT_FAULT_GROUP: return MOE_WEIGHTS_BAD_GROUP;
    default: return MOE_OK;
    }
}

static inline size_t moe_quant_weights_place(const moe_quant_weights_params *p, moe_expert_weights *w) {
    memset(w, 0, sizeof *w);
    if (moe_quant_weights_source_check(p) != MOE_OK) return 0;
    *w = moe_quant_weights_target(p);
    const unsigned extra = p->format == MOE_FORMAT_NVFP4 ? 1U << MOE_ARRAY_GLOBAL_SCALES
                           : p->zero_points              ? 1U << MOE_ARRAY_ZEROS
                                                         : 0;
    const size_t bytes = moe_weights_place(w, p->shape, MOE_DATA_AND_SCALES | extra, p->out, 0);
    w->bias = p->weights.bias;
    return bytes;
}

static inline size_t moe_quant_weights_bytes(const moe_quant_weights_params *p) {
    moe_expert_weights w;
    return moe_quant_weights_place(p, &w);
}

static inline moe_expert_weights moe_quant_weights_result(const moe_quant_weights_params *p) {
    moe_expert_weights w;
    moe_quant_weights_place(p, &w);
    return w;
}

static inline moe_status moe_quant_weights_check(const moe_quant_weights_params *p) {
    MOE_TRY(moe_quant_weights_source_check(p));
    const size_t bytes = moe_quant_weights_bytes(p);
    return moe_weights_out_check(p->out, p->out_bytes, bytes,
                                 moe_weights_overlap(&p->weights, p->shape, p->out, bytes));
}

static inline moe_status moe_dequant_weights_check(const moe_dequant_weights_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_weights_shape_check(p->shape));
    MOE_TRY(moe_source_weights_check(&p->weights, p->shape, MOE_WEIGHTS_BAD_WEIGHTS_DATA));
    const size_t bytes = (size_t)moe_weights_count(p->shape) * 2;
    return moe_weights_out_check(p->out, bytes, bytes, moe_weights_overlap(&p->weights, p->shape, p->out, bytes));
}

#endif
