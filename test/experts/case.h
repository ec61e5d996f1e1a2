/* One call of up or down on random operands, for the tests of every path. Most need only check_case. */
#pragma once

#include "reference/experts.h"
#include "support/expect.h"
#include "support/weights.h"

typedef enum experts_precision {
    ALL_16_BIT,
    WEIGHT_ONLY,    /* quantised weights meet a 16-bit input */
    FP8_IN,         /* and the weights */
    FP8_IN_AND_OUT, /* up only */
} experts_precision;

typedef struct experts_case {
    const char *kernel;                                  /* part of the name of the one kernel that must be launched */
    moe_status (*up)(const moe_up_params *, moe_launch); /* optional: stands in for the suite's own instance */
    bool down, f16;
    experts_precision precision;
    weights_recipe weights;  /* unless all is 16-bit; FP8 by default. Its gaps and bias come from below */
    bool scaled_f16;         /* the output has scales, as the layer asks for in f16 */
    int in_width, out_width; /* up's hidden and intermediate; down's intermediate and hidden */

    int experts;
    const int *counts;
    int alignment, capacity; /* either makes a padded plan, with counts: aligned starts, or a fixed room each */
    int spare_rows;          /* after the last expert's */

    moe_activation activation;
    int tokens; /* not 0: rows are gathered from so many */
    enum { NO_FACTORS, ROW_FACTORS, SLOT_FACTORS } factors;
    bool bias, pre_activation, batch_invariant;
    bool claims; /* there is a tile counter, which must be 0 again afterwards */
    uint32_t launch_flags;

    /* Elements that nothing has written, after each row or expert. They may add up to gigabytes. */
    int64_t in_gap, out_gap, weight_row_gap, expert_gap;
} experts_case;

#define EXPERT_COUNTS(...)                                                                                             \
    .experts = COUNT(((const int[]){__VA_ARGS__})), .counts = (const int[]) { __VA_ARGS__ }

/* Inside an experts_case: the call goes to the chip's many-rows kernel, however few rows it has. */
#define ON_TILES .kernel = "tile_kernel", .batch_invariant = true

/* The operands on the host, with no gaps. A test may change them before it runs them. */
typedef struct experts_operands {
    experts_case is;
    moe_up_params host; /* down as moe_down_as_up gives it; the outputs are null */
} experts_operands;

/* On the host, with no gaps. What the call left untouched is POISON. */
typedef struct experts_result {
    bool refused; /* FP8 tokens on a chip that has no FP8: the refusal was checked, and there are no outputs */
    int blocks;
    void *out, *pre_activation;
    float *out_scales;
} experts_result;

static inline number_type case_type(const experts_case *c) { return c->f16 ? F16 : BF16; }
static inline number_type case_in_type(const experts_case *c) { return c->precision >= FP8_IN ? E4M3 : case_type(c); }
static inline number_type case_out_type(const experts_case *c) {
    return c->precision == FP8_IN_AND_OUT ? E4M3 : case_type(c);
}

static inline bool case_has_out_scales(const experts_case *c) {
    return c->precision == FP8_IN_AND_OUT || c->scaled_f16;
}
static inline weights_shape case_shape(const experts_case *c) {
    return up_weights_shape(case_type(c), c->experts, c->in_width, c->out_width, c->activation.gate);
}

experts_operands make_operands(experts_case c);

/* Captures the call, checks which kernel it launched, and replays it. Input rows that belong to no expert are left
 * unwritten on the device, and the gaps after output rows are checked. */
experts_result run_operands(const experts_operands *operands);

/* Every element against the reference, and every row that belongs to no expert for POISON. */
void expect_reference_result(const experts_operands *operands, const experts_result *result);

/* The last two; then it releases every buffer. */
void check_operands(const experts_operands *operands);

/* All three; then it releases every buffer. Gives the number of blocks launched, which is 0 if FP8 was refused. */
int check_case(experts_case c);

/* Every option at random, with widths up to `widest`. The caller sets the kernel and the counts. */
experts_case random_case(experts_precision precision, moe_weight_format format, int widest);

bool chip_has_fp8(void);

/* For a test of FP8 tokens alone, whose refusal other tests check. */
static inline void needs_fp8(void) {
    if (!chip_has_fp8()) cr_skip_test("this chip has no FP8 tensor cores");
}
