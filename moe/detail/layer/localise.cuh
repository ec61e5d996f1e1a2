// What gating does after it selects, for a caller's own ids and weights: local ids, the scale, and the shared slots.
#pragma once

#include "../gating/local_ids.cuh"
#include "../launch.cuh"

namespace moe_detail::layer {

constexpr int localise_threads = 256;

// Otherwise the plan can read the caller's ids, as it skips any that is not local.
static inline bool needs_localising(const moe_gating_params &p) {
    return p.first_expert || p.expert_map || p.shared_experts || p.finished || p.live_tokens ||
           (p.scale != 0 && p.scale != 1);
}

// From p's ids and weights, [tokens, top_k], to `ids` and `weights`, [tokens, top_k + shared_experts].
template <typename Id>
static __global__ void __launch_bounds__(localise_threads)
    localise_kernel(const moe_gating_params p, Id *ids, float *weights) {
    wait_for_predecessor();
    const unsigned index = blockIdx.x * localise_threads + threadIdx.x, slots = moe_gating_slots(&p);
    const int token = int(index / slots), slot = int(index % slots);
    if (!in_range(token, p.tokens)) return;
    const int first = token * p.top_k;
    float weight = p.shared_weight;
    if (slot < p.top_k && gating::is_live(p, token))
        weight = multiply(static_cast<const float *>(p.weights)[first + slot], p.scale);
    ids[index] = gating::local_id_of_slot(p, token, static_cast<const Id *>(p.ids) + first, slot);
    weights[index] = weight;
}

template <typename Id>
static moe_status launch_localise(const moe_gating_params &p, Id *ids, float *weights, moe_launch launch) {
    const int64_t blocks = moe_ceil_div(int64_t(p.tokens) * moe_gating_slots(&p), localise_threads);
    return launch_kernel(localise_kernel<Id>, {blocks, localise_threads}, launch, gating::with_defaults(p), ids,
                         weights);
}

} // namespace moe_detail::layer
