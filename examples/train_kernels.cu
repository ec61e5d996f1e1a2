// The kernels that train.c calls.
#include <moe/router.cuh>
#include <moe/training.cuh>

MOE_DEFINE(router_bf16, router, __nv_bfloat16, float)
MOE_DEFINE(layer_forward_bf16, layer_forward, __nv_bfloat16, float, 256)
MOE_DEFINE(layer_backward_bf16, layer_backward, __nv_bfloat16, float)
MOE_DEFINE(expert_counts_i32, expert_counts, int32_t)
MOE_DEFINE(router_losses_f32, router_losses, float)
MOE_DEFINE(router_backward_bf16, router_backward, __nv_bfloat16, float)
