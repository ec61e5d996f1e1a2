// The launchers that depend on no 16-bit type.
#include "rows.cuh"

#include <moe/balance.cuh>
#include <moe/gating.cuh>
#include <moe/permute.cuh>
#include <moe/plan.cuh>
#include <moe/weights.cuh>

MOE_DEFINE(moe_torch_gating, gating, float, MOE_GATING_MOST_EXPERTS, float, int64_t)
MOE_DEFINE(moe_torch_gating_backward, gating_backward, float, float, int64_t)
MOE_DEFINE(moe_torch_plan, plan, int64_t)
MOE_DEFINE(moe_torch_expert_counts, expert_counts, int64_t)
MOE_DEFINE(moe_torch_router_losses, router_losses, float)
MOE_DEFINE(moe_torch_update_bias, update_bias, float)
MOE_DEFINE(moe_torch_capacity, capacity, float, int64_t)
MOE_DEFINE(moe_torch_convert_weights, convert_weights, void)
MOE_DEFINE(moe_torch_shard_weights, shard_weights, void)

const row_launchers &float32_launchers() {
    static const row_launchers launchers = row_launchers_of<float>();
    return launchers;
}

template <typename T>
static copy_launchers copy_launchers_of() {
    return {moe_permute<T>, moe_reorder_chunks<T, int64_t>, moe_restore_chunks<T>};
}

const copy_launchers &copy_launchers_for(size_t element_bytes) {
    static const copy_launchers narrow = copy_launchers_of<__nv_bfloat16>(), wide = copy_launchers_of<float>();
    return element_bytes == 2 ? narrow : wide;
}
