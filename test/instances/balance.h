#pragma once

#include <moe/api.h>

MOE_DECLARE(expert_counts_i32, expert_counts);
MOE_DECLARE(expert_counts_i64, expert_counts);
MOE_DECLARE(router_losses_f32, router_losses);
MOE_DECLARE(router_losses_bf16, router_losses);
MOE_DECLARE(update_bias, update_bias);
MOE_DECLARE(capacity_f32, capacity);  /* with int32 ids */
MOE_DECLARE(capacity_bf16, capacity); /* with int64 ids */
