#include "instances/balance.h"

#include <moe/balance.cuh>

MOE_DEFINE(expert_counts_i32, expert_counts, int32_t)
MOE_DEFINE(expert_counts_i64, expert_counts, int64_t)
MOE_DEFINE(router_losses_f32, router_losses, float)
MOE_DEFINE(router_losses_bf16, router_losses, __nv_bfloat16)
MOE_DEFINE(update_bias, update_bias, float)
MOE_DEFINE(capacity_f32, capacity, float)
MOE_DEFINE(capacity_bf16, capacity, __nv_bfloat16, int64_t)
