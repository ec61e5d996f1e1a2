/* Expert weights, in the formats that checkpoints are published in. T is the launcher's 16-bit type. */
#ifndef MOE_API_FORMATS_H
#define MOE_API_FORMATS_H

#include "activation.h"

enum { MOE_SCALE_BLOCK = 128 }; /* block FP8 has a scale per 1 x 128 activations and per 128 x 128 weights */

#define MOE_MOST_EXPERT_BYTES ((int64_t)1 << 40) /* from the start of one expert to the next: TMA's limit */

/* Beside each: the launcher's Weight, and a weight's value. Of two 4-bit codes in a byte, the first is the low one. */
typedef enum moe_weight_format {
    MOE_FORMAT_DEFAULT, /* FP8 with `scales`, 16-bit without */
    MOE_FORMAT_16_BIT,  /* T */
    MOE_FORMAT_FP8,     /* __nv_fp8_e4m3: code * scale */
    MOE_FORMAT_MXFP4,   /* moe_mxfp4: E2M1 code * E8M0 scale, in groups of 32 */
    MOE_FORMAT_NVFP4,   /* moe_nvfp4: E2M1 code * E4M3 scale * global scale, in groups of 16 */
    MOE_FORMAT_INT4,    /* moe_int4: (code - zero) * scale + shift */
    MOE_FORMAT_INT8,    /* moe_int8: the same */
} moe_weight_format;

typedef struct moe_mxfp4 moe_mxfp4;
typedef struct moe_nvfp4 moe_nvfp4;
typedef struct moe_int4 moe_int4;
typedef struct moe_int8 moe_int8;

typedef enum moe_weight_scale_type {
    MOE_WEIGHT_SCALE_DEFAULT, /* f32 in FP8, E8M0 in MXFP4, E4M3 in NVFP4. The integer formats have no default */
    MOE_WEIGHT_SCALE_F32,
    MOE_WEIGHT_SCALE_BF16,
    MOE_WEIGHT_SCALE_F16,
    MOE_WEIGHT_SCALE_E8M0, /* 2^(byte - 127); 255 is NaN */
    MOE_WEIGHT_SCALE_E4M3, /* NVFP4 only */
} moe_weight_scale_type;

/* Which FP8 weights share a scale. `halves` is 2 for up with a gate, the gate's first in either row order; else 1. */
typedef enum moe_fp8_scaling {
    MOE_FP8_BLOCK,       /* [experts, halves, ceil(out / halves / 128), ceil(in / 128)] */
    MOE_FP8_FUSED_BLOCK, /* [experts, ceil(out / 128), ceil(in / 128)]: gate and up quantised as one matrix */
    MOE_FP8_ROW,         /* [experts, out] */
    MOE_FP8_TENSOR,      /* [experts, halves] */
} moe_fp8_scaling;

/* One projection of every expert. Up's `out` is 2 * intermediate with a gate, in the order of activation.gate. */
typedef struct moe_expert_weights {
    const void *data;      /* [experts, out, in]. It and each row start on 16 bytes */
    int64_t row_stride;    /* in weights; 0: in */
    int64_t expert_stride; /* 0: out rows */
    const void *scales;    /* starts on 4 bytes. FP8: see moe_fp8_scaling. Else [experts, out, ceil(in / group)] */
    const void *bias;      /* optional T [experts, out] */

    moe_weight_format format;
    moe_weight_scale_type scale_type;
    moe_fp8_scaling fp8_scaling;
    const float *global_scales; /* NVFP4, optional: [experts, halves] */

    /* The integer formats. Codes are unsigned, with a zero of 8 or 128 unless `zeros` gives it. */
    int32_t group; /* inputs that share a scale: a multiple of 32, or 0 for a whole row */
    const void
        *zeros; /* optional words [experts, out * bits / 32, groups]: row r is field r % (32 / bits) of its word */
    const void *shifts; /* optional, in place of zeros; shaped and typed like `scales` */
    bool signed_codes;  /* in place of zeros: the codes are two's complement, and their zero is 0 */
} moe_expert_weights;

/* X(NAME, offset, message), for each user to put its own prefix, first number and field name to. */
#define MOE_FORMAT_FAULTS(X, ...)                                                                                      \
    X(__VA_ARGS__, DATA, 0, ".data is null or not aligned to 16 bytes")                                                \
    X(__VA_ARGS__, ROW_STRIDE, 1,                                                                                      \
      ".row_stride must hold a row, in a multiple of 16 bytes, and keep an expert under 1 TB")                         \
    X(__VA_ARGS__, EXPERT_STRIDE, 2, ".expert_stride must hold an expert, in a multiple of 16 bytes under 1 TB")       \
    X(__VA_ARGS__, SCALES, 3, ".scales must be aligned to 4 bytes with quantised weights, and null with 16-bit ones")  \
    X(__VA_ARGS__, BIAS, 4, ".bias is not aligned to 16 bytes")                                                        \
    X(__VA_ARGS__, FORMAT, 25, ".format is not a moe_weight_format, or not that of the launcher's Weight")             \
    X(__VA_ARGS__, SCALE_TYPE, 26, ".scale_type is not one that the format has; the integer formats must state it")    \
    X(__VA_ARGS__, FP8_SCALING, 27, ".fp8_scaling is not a moe_fp8_scaling, or the format is not FP8")                 \
    X(__VA_ARGS__, GLOBAL_SCALES, 28, ".global_scales must be aligned, and needs NVFP4")                               \
    X(__VA_ARGS__, GROUP, 29, ".group must be 0, the format's own, or in the integer formats a multiple of 32")        \
    X(__VA_ARGS__, ZEROS, 30, ".zeros must be aligned, and needs unsigned integer codes")                              \
    X(__VA_ARGS__, SHIFTS, 31, ".shifts must be aligned to 4 bytes, and needs integer codes without zeros")            \
    X(__VA_ARGS__, SIGNED_CODES, 32, ".signed_codes needs an integer format")

#define MOE_FORMAT_FAULT_OFFSET(unused, NAME, offset, message) MOE_FORMAT_FAULT_##NAME = (offset),
enum { MOE_FORMAT_FAULTS(MOE_FORMAT_FAULT_OFFSET, ) };

/* The refusals PREFIX_DATA, PREFIX_ROW_STRIDE and so on, of a moe_expert_weights called `field`. They take the numbers
 * from `first` to first + 4, and from first + 25 to first + 34. */
#define MOE_FORMAT_REFUSAL(X, PREFIX, first, field, NAME, offset, message)                                             \
    X(PREFIX##_##NAME, (first) + (offset), field message)
#define MOE_FORMAT_REFUSALS(X, PREFIX, first, field) MOE_FORMAT_FAULTS(MOE_FORMAT_REFUSAL, X, PREFIX, first, field)

MOE_INLINE moe_weight_format moe_format_of(const moe_expert_weights *w) {
    return w->format ? w->format : w->scales ? MOE_FORMAT_FP8 : MOE_FORMAT_16_BIT;
}

MOE_INLINE bool moe_format_is_integer(moe_weight_format format) {
    return format == MOE_FORMAT_INT4 || format == MOE_FORMAT_INT8;
}

MOE_INLINE int moe_format_bits(moe_weight_format format) {
    return format == MOE_FORMAT_16_BIT ? 16 : format == MOE_FORMAT_FP8 || format == MOE_FORMAT_INT8 ? 8 : 4;
}

/* A matrix's `in` is a multiple of this. Its `out` is a multiple of 8. */
MOE_INLINE int moe_format_width_unit(moe_weight_format format) {
    return moe_format_bits(format) == 4 ? 32 : format == MOE_FORMAT_INT8 ? 16 : 8;
}

MOE_INLINE moe_weight_scale_type moe_scale_type_of(const moe_expert_weights *w) {
    const moe_weight_format format = moe_format_of(w);
    if (w->scale_type || moe_format_is_integer(format) || format == MOE_FORMAT_16_BIT) return w->scale_type;
    return format == MOE_FORMAT_FP8     ? MOE_WEIGHT_SCALE_F32
           : format == MOE_FORMAT_MXFP4 ? MOE_WEIGHT_SCALE_E8M0
                                        : MOE_WEIGHT_SCALE_E4M3;
}

MOE_INLINE int moe_scale_type_bytes(moe_weight_scale_type type) {
    return type == MOE_WEIGHT_SCALE_F32 ? 4 : type == MOE_WEIGHT_SCALE_BF16 || type == MOE_WEIGHT_SCALE_F16 ? 2 : 1;
}

/* The inputs of a row, `in` wide, that share a scale. */
MOE_INLINE int32_t moe_group_of(const moe_expert_weights *w, int32_t in) {
    switch (moe_format_of(w)) {
    case MOE_FORMAT_FP8: return w->fp8_scaling <= MOE_FP8_FUSED_BLOCK ? (int32_t)MOE_SCALE_BLOCK : in;
    case MOE_FORMAT_MXFP4: return 32;
    case MOE_FORMAT_NVFP4: return 16;
    default: return w->group ? w->group : in;
    }
}

/* An expert's scales are this many rows of ceil(in / moe_group_of()). */
MOE_INLINE int64_t moe_scale_rows(const moe_expert_weights *w, int64_t out, int halves) {
    if (moe_format_of(w) != MOE_FORMAT_FP8 || w->fp8_scaling == MOE_FP8_ROW) return out;
    if (w->fp8_scaling == MOE_FP8_FUSED_BLOCK) return moe_ceil_div(out, MOE_SCALE_BLOCK);
    return halves * (w->fp8_scaling == MOE_FP8_TENSOR ? 1 : moe_ceil_div(out / halves, MOE_SCALE_BLOCK));
}

static inline bool moe_scale_type_fits(moe_weight_format format, moe_weight_scale_type type) {
    switch (format) {
    case MOE_FORMAT_16_BIT: return type == MOE_WEIGHT_SCALE_DEFAULT;
    case MOE_FORMAT_MXFP4: return type == MOE_WEIGHT_SCALE_E8M0;
    case MOE_FORMAT_NVFP4: return type == MOE_WEIGHT_SCALE_E4M3;
    default: return type >= MOE_WEIGHT_SCALE_F32 && type <= MOE_WEIGHT_SCALE_E8M0;
    }
}

/* Whether these rows of `bits`-bit elements each start on 16 bytes, given that the first does. */
static inline bool moe_rows_are_vectors(int64_t rows, int64_t stride, int64_t width, int bits) {
    return moe_rows_fit(rows, stride, width) && moe_stride(stride, width) % (128 / bits) == 0;
}

/* For `experts` matrices of `out` by `in`, whose sizes have passed their own check. `bad_data` is the caller's
 * PREFIX_DATA: see MOE_FORMAT_REFUSALS. */
static inline moe_status moe_expert_weights_check(const moe_expert_weights *w, int32_t experts, int32_t out, int32_t in,
                                                  moe_status bad_data) {
    const moe_weight_format format = moe_format_of(w);
    const bool integer = moe_format_is_integer(format);
    const int bits = moe_format_bits(format);
    if ((unsigned)format > MOE_FORMAT_INT8) return bad_data - MOE_FORMAT_FAULT_FORMAT;
    if (!w->data || !moe_is_aligned(w->data, 16)) return bad_data;
    const int64_t most_weights = MOE_MOST_EXPERT_BYTES * 8 / bits;
    if (!moe_rows_are_vectors(out, w->row_stride, in, bits) || out * w->row_stride >= most_weights)
        return bad_data - MOE_FORMAT_FAULT_ROW_STRIDE;
    const int64_t expert_stride = moe_stride(w->expert_stride, out * moe_stride(w->row_stride, in));
    if (!moe_rows_are_vectors(experts, expert_stride, moe_extent(out, w->row_stride, in), bits) ||
        (experts > 1 && expert_stride >= most_weights))
        return bad_data - MOE_FORMAT_FAULT_EXPERT_STRIDE;
    if ((format == MOE_FORMAT_16_BIT) != !w->scales || !moe_is_aligned(w->scales, 4))
        return bad_data - MOE_FORMAT_FAULT_SCALES;
    if (!moe_is_aligned(w->bias, 16)) return bad_data - MOE_FORMAT_FAULT_BIAS;

    if (!moe_scale_type_fits(format, moe_scale_type_of(w))) return bad_data - MOE_FORMAT_FAULT_SCALE_TYPE;
    if ((unsigned)w->fp8_scaling > (format == MOE_FORMAT_FP8 ? (unsigned)MOE_FP8_TENSOR : 0))
        return bad_data - MOE_FORMAT_FAULT_FP8_SCALING;
    if (w->global_scales && (format != MOE_FORMAT_NVFP4 || !moe_is_aligned(w->global_scales, 4)))
        return bad_data - MOE_FORMAT_FAULT_GLOBAL_SCALES;
    if (w->group &&
        (integer ? w->group < 0 || w->group % 32 : format == MOE_FORMAT_16_BIT || w->group != moe_group_of(w, in)))
        return bad_data - MOE_FORMAT_FAULT_GROUP;
    if (w->zeros && (!integer || w->signed_codes || !moe_is_aligned(w->zeros, 4)))
        return bad_data - MOE_FORMAT_FAULT_ZEROS;
    if (w->shifts && (!integer || w->zeros || !moe_is_aligned(w->shifts, 4))) return bad_data - MOE_FORMAT_FAULT_SHIFTS;
    return w->signed_codes && !integer ? bad_data - MOE_FORMAT_FAULT_SIGNED_CODES : (moe_status)MOE_OK;
}

#endif
