// The C entry points that the operators call. Logits and routing weights are f32. Ids are int64, as PyTorch's are.
#pragma once

#include <moe/api.h>

template <typename Params>
using launcher = moe_status (*)(const Params *, moe_launch);

// A build's refusal, beside the library's own.
enum { MOE_TORCH_FORMAT_NOT_BUILT = -100000 };

// Of f32, bf16 or f16.
struct row_launchers {
    launcher<moe_gather_params> gather;
    launcher<moe_gather_backward_params> gather_backward;
    launcher<moe_quant_params> quant_fp8, quant_int8;
    launcher<moe_dequant_params> dequant_fp8, dequant_int8;
};

// Of bf16 or f16. The first three serve every weight format.
struct expert_launchers {
    launcher<moe_layer_params> layer; // the routed layer, given gating.ids
    launcher<moe_up_params> up;
    launcher<moe_down_params> down;
    launcher<moe_routed_layer_forward_params> forward;
    launcher<moe_routed_layer_backward_params> backward;
    launcher<moe_down_backward_params> down_backward;
    launcher<moe_up_backward_params> up_backward;
    launcher<moe_weights_backward_params> weights_backward;
    launcher<moe_router_params> router;
    launcher<moe_router_backward_params> router_backward;
    launcher<moe_quant_weights_params> quant_weights;
    launcher<moe_dequant_weights_params> dequant_weights;
    row_launchers rows;
};

// Of elements of one size, whatever their type.
struct copy_launchers {
    launcher<moe_permute_params> permute;
    launcher<moe_reorder_chunks_params> reorder_chunks;
    launcher<moe_restore_chunks_params> restore_chunks;
};

// Weak, since a build may leave a type out.
[[gnu::weak]] const expert_launchers &bfloat16_launchers();
[[gnu::weak]] const expert_launchers &float16_launchers();
const row_launchers &float32_launchers();
const copy_launchers &copy_launchers_for(size_t element_bytes);

MOE_DECLARE(moe_torch_gating, gating);
MOE_DECLARE(moe_torch_gating_backward, gating_backward);
MOE_DECLARE(moe_torch_plan, plan);
MOE_DECLARE(moe_torch_expert_counts, expert_counts);
MOE_DECLARE(moe_torch_router_losses, router_losses);
MOE_DECLARE(moe_torch_update_bias, update_bias);
MOE_DECLARE(moe_torch_capacity, capacity);
MOE_DECLARE(moe_torch_convert_weights, convert_weights);
MOE_DECLARE(moe_torch_shard_weights, shard_weights);
