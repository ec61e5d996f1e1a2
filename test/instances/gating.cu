#include "instances/gating.h"

#include <moe/gating.cuh>

template <typename Weight, int IdBits>
constexpr int max_experts =
    sizeof(Weight) == sizeof(float) && IdBits == 32 ? int(MOE_GATING_MOST_EXPERTS) : int(GATING_OTHER_TYPES_EXPERTS);

#define DEFINE(logit, weight, id)                                                                                      \
    MOE_DEFINE(gating_##logit##_##weight##_##id, gating, GATING_TYPE_##logit, (max_experts<GATING_TYPE_##weight, id>), \
               GATING_TYPE_##weight, int##id##_t)                                                                      \
    MOE_DEFINE(gating_backward_##logit##_##weight##_##id, gating_backward, GATING_TYPE_##logit, GATING_TYPE_##weight,  \
               int##id##_t)
GATING_EACH_TYPE(DEFINE)

#define DEFINE_SOFTMAX(type) MOE_DEFINE(softmax_##type, softmax, GATING_TYPE_##type)
GATING_EACH_LOGIT(DEFINE_SOFTMAX)
