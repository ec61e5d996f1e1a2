/* Random inputs. Skewed routing favours every eighth expert: those take about half of the slots. */
#pragma once

#include "buffers.h"
#include "case.h"

/* Large matrices repeat a pool of random values, so they cost the host nothing. The
 * length is a prime, which makes every row start elsewhere in it. */
enum { POOL_LENGTH = 65521 };

typedef enum content {
    ACTIVATIONS,
    ACTIVATION_CODES,
    ACTIVATION_SCALES,
    WEIGHTS,
    WEIGHT_CODES,
    WEIGHT_SCALES,
    BYTES,
    MXFP4_SCALES,
    NVFP4_SCALES,
    INT4_SCALES,
    ROUTING_WEIGHTS,
    HOT_LOGITS,
    CONTENTS
} content;

buffer *add_random(const char *name, content kind, number_type type, int64_t rows, int64_t width);

/* Rows in the case's dtype, and in FP8 their scales too. */
void add_activations(const bench_case *c, const char *name, const char *scales, int64_t rows, int64_t width);

/* "logits", and "select_bias" if the model has one. */
void add_logits(const bench_case *c);

/* "ids". */
buffer *add_ids(const bench_case *c);

static inline int64_t scale_blocks(int64_t width) { return moe_ceil_div(width, MOE_SCALE_BLOCK); }
