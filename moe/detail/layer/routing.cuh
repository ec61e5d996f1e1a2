// The two ways into the general path: through the router and gating, or from the caller's ids and weights.
#pragma once

#include "../../gating.cuh"
#include "../router/kernel.cuh"
#include "general.cuh"
#include "localise.cuh"

namespace moe_detail::layer {

// The caller's gating, with the workspace in place of the arrays that it leaves out.
static inline moe_gating_params gating_params(const moe_layer_params &p, const moe_layer_layout &at) {
    char *const workspace = static_cast<char *>(p.workspace);
    moe_gating_params gating = p.gating;
    if (p.router.data) gating.logits = workspace + at.logits;
    if (!gating.ids) gating.ids = workspace + at.ids;
    if (!gating.weights) gating.weights = workspace + at.weights;
    return gating;
}

static inline moe_router_params router_params(const call &c) {
    moe_router_params router = {};
    router.tokens = c.p.gating.tokens;
    router.experts = c.p.gating.experts;
    router.hidden = c.p.hidden;
    router.weights = c.p.router;
    router.in = c.p.in;
    router.in_stride = c.p.in_stride;
    router.logits = c.buffer(c.at.logits);
    router.batch_invariant = c.p.batch_invariant;
    return router;
}

template <typename T, typename Logit, int MaxExperts, typename Weight, typename SharedWeight>
static moe_status run_gated(call c, moe_launch launch) {
    const moe_gating_params gating = gating_params(c.p, c.at);
    const routing routing = {gating.ids, static_cast<const float *>(gating.weights)};
    return run_general_path<T, Weight, SharedWeight, int32_t>(c, routing, launch, [&]() -> moe_status {
        if (c.p.router.data) MOE_TRY((router::launch_router<T, Logit>(router_params(c), c.chip, c.take_launch())));
        return moe_gating<Logit, MaxExperts>(&gating, c.take_launch());
    });
}

template <typename T, typename Weight, typename Id, typename SharedWeight>
static moe_status run_routed(call c, moe_launch launch) {
    const moe_gating_params &given = c.p.gating;
    const bool localises = needs_localising(given);
    Id *const ids = c.buffer<Id>(c.at.ids);
    float *const weights = c.buffer<float>(c.at.weights);
    const routing routing = {localises ? ids : given.ids,
                             localises ? weights : static_cast<const float *>(given.weights)};
    return run_general_path<T, Weight, SharedWeight, Id>(c, routing, launch, [&]() -> moe_status {
        return localises ? launch_localise(given, ids, weights, c.take_launch()) : MOE_OK;
    });
}

} // namespace moe_detail::layer
