/* The exact value of every weight in every format, from a moe_expert_weights whose pointers are the host's. */
#pragma once

#include "reference/number.h"

#include <moe/api.h>

/* What a moe_expert_weights leaves to the call that takes it. */
typedef struct weights_shape {
    number_type type; /* T: of 16-bit weights, and of the bias */
    int32_t experts, out, in;
    moe_gate_layout gate; /* MOE_GATE_NONE for down */
} weights_shape;

weights_shape up_weights_shape(number_type type, int32_t experts, int32_t hidden, int32_t intermediate,
                               moe_gate_layout gate);
weights_shape down_weights_shape(number_type type, int32_t experts, int32_t hidden, int32_t intermediate);

/* Writes a row's shape.in weights. */
void reference_weight_row(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row,
                          double *values);
double reference_weight_at(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row,
                           int32_t column);

/* 0 where there is no bias. */
double reference_bias(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row);

/* A description with its defaults filled in, for tests that write codes and scales of their own. */
typedef struct weights_layout {
    moe_weight_format format;
    moe_weight_scale_type scale_type;
    int bits, scale_bytes, halves;
    int64_t row_stride, expert_stride; /* in weights */
    int64_t group, groups;             /* a row has `groups` scales, each for `group` inputs */
    int64_t scale_rows;                /* of an expert */
} weights_layout;

weights_layout weights_layout_of(const moe_expert_weights *w, weights_shape shape);

/* The index in `scales` and `shifts` of a row's first group. */
int64_t weights_scale_index(const moe_expert_weights *w, weights_shape shape, int32_t expert, int32_t row);

double weight_scale_load(moe_weight_scale_type type, const void *array, int64_t index);
/* Rounds to nearest; E8M0 drops the sign, and rounds the exponent. */
void weight_scale_store(moe_weight_scale_type type, void *array, int64_t index, double value);

/* Field `index` of an array of little-endian fields of 4, 8 or 16 bits. */
unsigned code_load(int bits, const void *array, int64_t index);
void code_store(int bits, void *array, int64_t index, unsigned code);
