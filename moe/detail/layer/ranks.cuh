// Which rank adds the terms that every rank could: the residual, and a shared expert that is not sliced.
#pragma once

#include "../device.cuh"

namespace moe_detail::layer {

// It is the rank that holds expert 0. The host can tell for a range; a map lies on the device.
MOE_INLINE bool may_be_first_rank(const moe_gating_params &gating) { return gating.first_expert == 0; }

// Of several that hold it, the one in the first row of the map.
MOE_DEVICE bool is_first_rank(const moe_gating_params &gating) {
    return gating.expert_map ? in_range(gating.expert_map[0], moe_gating_local_experts(&gating))
                             : may_be_first_rank(gating);
}

} // namespace moe_detail::layer
