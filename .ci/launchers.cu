// Every launcher, in the types that models use most. The test suites build the other types, as PTX only.
#include <moe/backward.cuh>
#include <moe/balance.cuh>
#include <moe/dispatch.cuh>
#include <moe/experts.cuh>
#include <moe/gather.cuh>
#include <moe/gating.cuh>
#include <moe/layer.cuh>
#include <moe/permute.cuh>
#include <moe/plan.cuh>
#include <moe/quant.cuh>
#include <moe/router.cuh>
#include <moe/training.cuh>
#include <moe/weights.cuh>

using bf16 = __nv_bfloat16;
using fp8 = __nv_fp8_e4m3;

MOE_DEFINE(router_bf16, router, bf16, bf16)
MOE_DEFINE(gating_bf16, gating, bf16, 1024)
MOE_DEFINE(gating_f32, gating, float, 1024)
MOE_DEFINE(gating_backward_bf16, gating_backward, bf16)
MOE_DEFINE(softmax_bf16, softmax, bf16)
MOE_DEFINE(plan_ids, plan, int32_t)
MOE_DEFINE(plan_mask, plan, uint8_t)
MOE_DEFINE(permute_bf16, permute, bf16)
MOE_DEFINE(permute_fp8, permute, fp8)
MOE_DEFINE(reorder_chunks_bf16, reorder_chunks, bf16)
MOE_DEFINE(restore_chunks_bf16, restore_chunks, bf16)
MOE_DEFINE(quant_bf16, quant, bf16, fp8)
MOE_DEFINE(dequant_bf16, dequant, fp8, bf16)
MOE_DEFINE(quant_blocks_bf16, quant_blocks, bf16, fp8)
MOE_DEFINE(dequant_blocks_bf16, dequant_blocks, fp8, bf16)
MOE_DEFINE(convert_weights, convert_weights, void)
MOE_DEFINE(quant_weights_bf16, quant_weights, bf16)
MOE_DEFINE(dequant_weights_bf16, dequant_weights, bf16)
MOE_DEFINE(shard_weights, shard_weights, void)
MOE_DEFINE(gather_bf16, gather, bf16)
MOE_DEFINE(gather_backward_bf16, gather_backward, bf16)
MOE_DEFINE(up_bf16, up, bf16)
MOE_DEFINE(down_fp8, down, bf16, fp8)
MOE_DEFINE(dispatch_bf16, dispatch, MOE_DISPATCH_PERMUTE, bf16, 1024, bf16)
MOE_DEFINE(dispatch_fp8, dispatch, MOE_DISPATCH_QUANT_PERMUTE, bf16, 1024, bf16, fp8)
MOE_DEFINE(layer_bf16, layer, bf16, bf16, 1024)
MOE_DEFINE(layer_fp8, layer, bf16, bf16, 1024, fp8)
MOE_DEFINE(routed_layer_bf16, routed_layer, bf16)
MOE_DEFINE(expert_counts_ids, expert_counts, int32_t)
MOE_DEFINE(router_losses_bf16, router_losses, bf16)
MOE_DEFINE(update_bias_f32, update_bias, float)
MOE_DEFINE(capacity_f32, capacity, float)
MOE_DEFINE(down_backward_bf16, down_backward, bf16)
MOE_DEFINE(up_backward_bf16, up_backward, bf16)
MOE_DEFINE(weights_backward_bf16, weights_backward, bf16)
MOE_DEFINE(router_backward_bf16, router_backward, bf16, bf16)
MOE_DEFINE(layer_forward_bf16, layer_forward, bf16, bf16, 1024)
MOE_DEFINE(layer_backward_bf16, layer_backward, bf16, bf16)
MOE_DEFINE(routed_layer_forward_bf16, routed_layer_forward, bf16)
MOE_DEFINE(routed_layer_backward_bf16, routed_layer_backward, bf16)
