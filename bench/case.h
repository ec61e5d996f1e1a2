/* One measurement: an operation, a shape and a routing. */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct model {
    const char *name;
    int experts, top_k, hidden, intermediate;
    moe_score score; /* all but the softmax over the winners are renormalized */
    bool select_bias;
    int groups, top_groups;
} model;

/* Of quantised rows: their scales by rows or by columns, or a masked layout that is a quarter full. */
typedef enum layout { BY_ROWS, BY_COLUMNS, MASKED } layout;

/* A value of --dtype. */
typedef struct dtype_kind {
    const char *name, *instance;
    number_type type; /* of tokens. E4M3 stands for block FP8, with bf16 wherever a 16-bit type is needed */
    moe_weight_format format;
} dtype_kind;

enum { KIND_BF16, KIND_F16, KIND_F32, KIND_FP8, KINDS = 9 };
extern const dtype_kind dtype_kinds[KINDS];

typedef struct bench_case {
    const struct operation *op;
    model model; /* with 0 in what the operation does not use */
    int tokens;
    const dtype_kind *kind;
    layout layout;
    bool skewed, pdl;
    const char *tuning; /* "MOE_TUNE_NAME=VALUE", or empty */
    double target_us;   /* on an H100, or 0 */
    int seed;           /* 0 outside a stress test */
} bench_case;

enum { USES_ROUTING = 1, USES_LOGITS = 2, USES_HIDDEN = 4, USES_WEIGHTS = 8, IS_BACKWARD = 16 };

enum {
    TAKES_FLOATS = 1 << KIND_BF16 | 1 << KIND_F16 | 1 << KIND_F32,
    TAKES_ROWS = TAKES_FLOATS | 1 << KIND_FP8,
    TAKES_WEIGHTS = (1 << KINDS) - 1 - (1 << KIND_F32),
};

typedef struct operation {
    const char *name;                    /* also that of its file in instances/ */
    int uses;                            /* which parts of a case matter */
    int dtypes;                          /* a bit for each kind that it takes */
    bool fp8_by_default;                 /* timed in FP8 as well as bf16 */
    void (*prepare)(const bench_case *); /* adds the buffers */
    moe_status (*run)(const bench_case *, moe_launch);
    void (*check)(const bench_case *); /* calls give_up() on a wrong result */
} operation;

extern const operation gating_operation, plan_operation, permute_operation, quant_operation, gather_operation,
    experts_operation, dispatch_operation, layer_operation, backward_operation;

/* What timings are held against: a device copy, a cuBLAS GEMM and an empty launch. */
enum { DEVICE_COPY, EMPTY_LAUNCH, CUBLAS_GEMM, YARDSTICKS };
bench_case yardstick(int which, bool small);

static inline int64_t slots_of(const bench_case *c) { return (int64_t)c->tokens * c->model.top_k; }
static inline bool is_fp8(const bench_case *c) { return c->kind->type == E4M3; }
static inline number_type wide_type(const bench_case *c) { return is_fp8(c) ? BF16 : c->kind->type; }

static inline double flops_of(const bench_case *c) {
    return (c->op->uses & IS_BACKWARD ? 12.0 : 6.0) * (double)slots_of(c) * c->model.hidden * c->model.intermediate;
}

/* Such a case is bound by power: it slows as it runs, and so does whatever is timed next. */
static inline bool is_large(const bench_case *c) { return c->op->uses & USES_WEIGHTS && flops_of(c) > 1e11; }

static const char *const layout_names[] = {"rows", "columns", "masked"};
static const char *const score_names[] = {"softmax", "topk-softmax", "sigmoid", "sqrt-softplus"};
