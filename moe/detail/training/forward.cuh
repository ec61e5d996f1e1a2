// The layer's general path, with a capacity between gating and the plan, and some of its buffers moved to `saved`.
#pragma once

#include "../../balance.cuh"
#include "../layer/routing.cuh"
#include "saved.cuh"

namespace moe_detail::training {

// `p` has passed its check, and has tokens.
static inline moe_status prepare_call(const moe_layer_forward_params &p, bool routed, layer::call *c) {
    c->at = moe_layer_lay_out(&p.layer, routed);
    if (p.saved) {
        const saved_buffers saved = saved_buffers_of(p);
        c->at.rows = int32_t(moe_min(c->at.rows, saved.rows));
        c->kept = {saved.offsets, saved.slot_to_row, saved.row_to_token, saved.row_to_slot, saved.pre_activation};
    }
    return query_chip(&c->chip);
}

template <typename Id>
static moe_status apply_capacity(const moe_layer_forward_params &p, layer::call &c, void *ids, const float *weights) {
    if (!p.capacity) return MOE_OK;
    moe_capacity_params capacity = moe_training_capacity(&p);
    capacity.ids = ids;
    capacity.weights = weights;
    capacity.workspace = c.buffer(c.at.end);
    return moe_capacity<float, Id>(&capacity, c.take_launch());
}

// The same selection as a single rank would make, with no shared slots. A weight depends on all of a token's choices,
// so the backward pass needs those that other ranks serve or a capacity drops.
static inline moe_gating_params choosing(moe_gating_params gating, int32_t *choices, float *unused_weights) {
    gating.first_expert = gating.local_experts = gating.replica_maps = gating.shared_experts = 0;
    gating.shared_weight = 0;
    gating.skip_with_experts = false;
    gating.expert_map = nullptr, gating.mask = nullptr, gating.probabilities = nullptr;
    gating.ids = choices, gating.weights = unused_weights;
    return gating;
}

template <typename T, typename Logit, int MaxExperts>
static moe_status run_gated(const moe_layer_forward_params &p, moe_launch launch) {
    layer::call c = {p.layer, {}, {}};
    MOE_TRY(prepare_call(p, false, &c));
    moe_gating_params gating = layer::gating_params(p.layer, c.at);
    MOE_TRY((gating::check<Logit, MaxExperts, float, int32_t>(&gating)));
    const saved_buffers saved = saved_buffers_of(p);
    if (p.saved) gating.weights = saved.weights;

    const layer::routing routing = {gating.ids, static_cast<const float *>(gating.weights)};
    const auto route = [&]() -> moe_status {
        const moe_gating_params choose = choosing(gating, saved.choices, c.buffer<float>(c.at.weights));
        if (p.saved) MOE_TRY((moe_gating<Logit, MaxExperts>(&choose, c.take_launch())));
        MOE_TRY((moe_gating<Logit, MaxExperts>(&gating, c.take_launch())));
        return apply_capacity<int32_t>(p, c, gating.ids, routing.weights);
    };
    MOE_TRY((layer::run_general_path<T, T, T, int32_t>(c, routing, launch, route)));
    if (!p.saved || !p.layer.gating.weights) return MOE_OK;
    return cudaMemcpyAsync(p.layer.gating.weights, saved.weights, saved.slots * sizeof(float), cudaMemcpyDeviceToDevice,
                           launch.stream);
}

// The caller's ids and weights are always copied: a capacity changes the one, and the other must be kept.
template <typename T, typename Id>
static moe_status run_routed(const moe_layer_forward_params &p, moe_launch launch) {
    layer::call c = {p.layer, {}, {}};
    MOE_TRY(prepare_call(p, true, &c));
    Id *const ids = c.buffer<Id>(c.at.ids);
    float *const weights = p.saved ? saved_buffers_of(p).weights : c.buffer<float>(c.at.weights);
    return layer::run_general_path<T, T, T, Id>(c, {ids, weights}, launch, [&]() -> moe_status {
        MOE_TRY(layer::launch_localise(p.layer.gating, ids, weights, c.take_launch()));
        return apply_capacity<Id>(p, c, ids, weights);
    });
}

} // namespace moe_detail::training
