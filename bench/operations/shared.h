/* What the fused operations take from the single ones. Params point at the current copy of the buffers, and are null
 * where the case has no such buffer. */
#pragma once

#include "errors.h"
#include "inputs.h"
#include "instance.h"

moe_gating_params gating_params(const bench_case *c);
void add_routing(const bench_case *c); /* "ids" and "weights", as outputs */
void check_gating(const bench_case *c);

/* The outputs and the workspace only. The maps are SonicMoE's, which a whole layer needs. */
moe_plan_params plan_params(void);
void add_maps(const bench_case *c);
void check_plan(const bench_case *c);

/* As inputs: "ids", and the maps by the reference, of which only those in `needed` count as read. */
void add_planned_routing(const bench_case *c, const char *needed);

/* A token's row of "x" as E4M3 codes and their scales, by the reference. */
typedef struct quantised_row {
    void *codes;
    float *scales;
} quantised_row;
quantised_row expected_codes(const bench_case *c, int64_t token);

/* "rows" as an output, and for E4M3 "row_scales" too, in the case's layout. */
void add_output_rows(const bench_case *c, number_type type, int64_t rows);
moe_scales output_scales(const bench_case *c);

/* Every one of a token's rows must hold exactly these codes, and these scales if there are any. */
void expect_copies(const bench_case *c, int64_t token, quantised_row expected);

/* "w_up" and "w_down", and what their format has beside them. */
void add_weights(const bench_case *c);
moe_expert_weights weights_params(const bench_case *c, bool up);

/* Only the experts that `ids` names need to be read. */
void need_weights_of(const bench_case *c, const int32_t *ids);

/* [count * each, hidden], by the reference on the device: each of these rows of "x" through `each` of these experts. */
float *expected_expert_rows(const bench_case *c, const int64_t *tokens, int count, const int32_t *experts, int each);
double expert_tolerance(const bench_case *c);

/* Rows that a check looks at: evenly spread, from the last to the first. */
enum { SAMPLED_ROWS = 16 };
#define EACH_SAMPLE(row, rows, samples)                                                                                \
    for (int64_t row = (rows) - 1, row##_step = moe_max(row / moe_max((samples) - 1, 1), 1); row >= 0;                 \
         row -= row##_step)

double *download_values(const char *name, number_type type, int64_t row);
void expect_bytes(const char *name, int64_t row, const void *expected);

/* The tolerance is relative to each value's size plus the row's root mean square. */
void expect_values(const char *name, number_type type, int64_t row, const double *expected, double tolerance);
