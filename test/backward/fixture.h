/* What the tests of the backward GEMMs share: random plans and operands, and the comparison of a result. */
#pragma once

#include "instances/backward.h"
#include "reference/backward.h"
#include "support/expect.h"
#include "support/matrix.h"
#include "support/memory.h"
#include "support/random.h"

/* How the experts' rows lie: back to back, or each followed by rows of no expert, which only `counts` tells. */
typedef struct ragged {
    moe_expert_rows plan; /* on the device */
    int *expert_of;       /* [rows]: -1 for a row of none */
    bool *live;
} ragged;

ragged make_ragged(const int *counts, int experts, bool padded);

/* Up to `most_rows` in all: even, mostly empty, or all with one expert. */
ragged random_ragged(int most_rows);

/* Only what a live row names is ever written, so the emulator stops a kernel that reads anything else. */
typedef struct operand {
    moe_row_source source;
    double *values; /* [rows, width], as the rows read them */
} operand;

operand random_operand(const ragged *r, number_type type, int width, bool gathered);

typedef struct row_factors {
    moe_row_factors device;
    double *values; /* [rows] */
    int *slots;     /* [rows]: -1 for none */
} row_factors;

/* Absent, by row, or by slot. */
row_factors random_factors(const ragged *r);

/* [experts, out, in] at a random pitch, widened in `values`. */
moe_expert_weights random_weight_matrices(number_type type, int experts, int out, int in, double **values);

/* A word that holds 0, or null. */
uint32_t *maybe_tile_counter(void);
void expect_counter_at_rest(const uint32_t *counter);

/* `want` is compact. An element is right within its own rounding to `type` plus `spread` times the root of its squares.
 * Rows that `live` leaves out, and every gap, must still hold what the host's copy does. */
void expect_sums(const char *name, const matrix *m, number_type type, const summed *want, const bool *live,
                 double spread);

/* What f32 sums may add, in the same unit. */
static const double f32_spread = 2e-5;

static inline summed *zero_sums(int64_t count) { return host_zeros((size_t)count * sizeof(summed)); }
static inline matrix random_output(number_type type, int64_t rows, int64_t width) {
    return poisoned_matrix(random_placement(number_size(type), rows, width, false));
}
