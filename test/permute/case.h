/* Runs permute on random data and compares it with the reference. */
#pragma once

#include "instances/permute.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/routing.h"

enum { SCALE_LAYOUTS = MOE_SCALES_TILED + 1 };

typedef struct permute_case {
    const permute_instance *instance;
    routing_shape routing;
    int width;
    bool odd; /* pitches and alignments, of scales too */
    bool row_weights, apply_weights, zero_unweighted, dense;
    int group; /* 0: no scales */
    moe_scale_layout from, to;
    bool corrupt; /* the map holds wild values, and only the run itself is checked */
} permute_case;

static const permute_instance *const bf16_permute = &permute_instances[PERMUTE_BF16];
static const permute_instance *const fp8_permute = &permute_instances[PERMUTE_E4M3];

permute_case random_permute_case(const permute_instance *instance);

/* Releases all buffers. */
void check_permute(permute_case c);
