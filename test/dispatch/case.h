/* A dispatch described by its options. The harness adds the buffers, and holds the result against the separate calls
 * and against the references. */
#pragma once

#include "instances/dispatch.h"
#include "plan/outputs.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

typedef enum logit_pattern { EVEN, SKEWED, ALL_ALIKE, NAN_TAIL, ANY_BITS, LOGIT_PATTERNS } logit_pattern;

typedef struct dispatch_case {
    int instance;             /* a mode, or one of the further instances */
    moe_gating_params gating; /* without pointers, as is the plan */
    moe_plan_params plan;
    logit_pattern logits; /* NAN_TAIL and ANY_BITS spoil the tokens too */
    bool bias, given_ids, expert_map, finished, live_tokens, dense;
    bool row_id_map; /* which rules out one launch */
    int left_out;    /* plan outputs, as add_plan_outputs numbers them; those that the mode needs stay */

    int width;
    int in_gap, out_gap, shift; /* in elements: between rows, and before the first */
    moe_scales scales;          /* without data */
    bool carry_scales, row_weights, apply_weights, zero_unweighted; /* for MOE_DISPATCH_PERMUTE */
} dispatch_case;

enum { MOST_BUFFERS = 9 };

typedef struct dispatch_call {
    dispatch_case c;
    const dispatch_instance *instance;
    moe_dispatch_params p; /* on the device */
    struct {
        const char *name;
        void *device;
        size_t bytes;
    } outputs[MOST_BUFFERS]; /* but for the plan's */
    int output_count;
} dispatch_call;

/* Random inputs, poisoned outputs and a dirty workspace. */
dispatch_call make_call(dispatch_case c);
void renew_inputs(const dispatch_call *call);
void poison_outputs(const dispatch_call *call);

void expect_right_result(const dispatch_call *call);

/* All of the above, around a direct launch. */
dispatch_call check_dispatch(dispatch_case c);

/* The same call with outputs of its own. */
dispatch_call twin_of(const dispatch_call *call);

/* The tokens' rows, and where they go. */
typedef struct row_buffers {
    const void *in;
    void *out;
    int64_t in_stride, out_stride;
    moe_scales scales;
    int64_t matrices, matrix_rows;
} row_buffers;
row_buffers rows_of(const dispatch_call *call);
