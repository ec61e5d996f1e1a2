#include "instances/gating.h"

#include <moe/gating.cuh>

#define DEFINE(logit)                                                                                                  \
    MOE_DEFINE(fast_math_gating_##logit, gating, GATING_TYPE_##logit, GATING_OTHER_BUILDS_EXPERTS)                     \
    MOE_DEFINE(fast_math_gating_backward_##logit, gating_backward, GATING_TYPE_##logit)                                \
    MOE_DEFINE(fast_math_softmax_##logit, softmax, GATING_TYPE_##logit)
GATING_EACH_LOGIT(DEFINE)
