// Wires the stages of a layer to one another, through its workspace.
#pragma once

#include "../../api/gather.h"
#include "../experts/projection.cuh"

namespace moe_detail {

struct layer_stages {
    moe_dispatch_params dispatch;
    projection up, down;
    moe_gather_params gather;
};

template <typename T>
static T *in_workspace(const moe_layer_params &p, size_t offset, bool wanted = true) {
    return wanted ? reinterpret_cast<T *>(static_cast<char *>(p.workspace) + offset) : nullptr;
}

// Up gathers the tokens itself, so dispatch moves no rows. For FP8 it quantises them where they lie.
static inline moe_dispatch_params layer_dispatch(const moe_layer_params &p, const moe_layer_layout &at) {
    moe_dispatch_params dispatch = moe_layer_routing(&p);
    if (!p.gating.ids) dispatch.gating.ids = in_workspace<int32_t>(p, at.ids);
    if (!p.gating.weights) dispatch.gating.weights = in_workspace<float>(p, at.weights);
    dispatch.plan.rows = at.rows;
    dispatch.plan.offsets = in_workspace<int32_t>(p, at.offsets);
    dispatch.plan.slot_to_row = in_workspace<int32_t>(p, at.slot_to_row);
    dispatch.plan.row_to_token = in_workspace<int32_t>(p, at.row_to_token);
    dispatch.plan.row_to_slot = in_workspace<int32_t>(p, at.row_to_slot, p.weight_input);
    dispatch.plan.workspace = in_workspace<char>(p, at.plan_workspace);
    dispatch.plan.workspace_bytes = at.token_codes - at.plan_workspace;
    if (p.up.scales) {
        dispatch.quant.width = p.hidden;
        dispatch.quant.in = p.in;
        dispatch.quant.in_stride = p.in_stride;
        dispatch.quant.out = in_workspace<char>(p, at.token_codes);
        dispatch.quant.scales.data = in_workspace<float>(p, at.token_scales);
    }
    return dispatch;
}

static inline moe_up_params layer_up(const moe_layer_params &p, const moe_layer_layout &at,
                                     const moe_dispatch_params &dispatch) {
    moe_up_params up = {};
    up.experts = moe_gating_id_count(&p.gating);
    up.hidden = p.hidden;
    up.intermediate = p.intermediate;
    up.rows = at.rows;
    up.offsets = dispatch.plan.offsets;
    up.weights = p.up;
    up.activation = p.activation;
    up.in = p.up.scales ? dispatch.quant.out : p.in;
    up.in_stride = p.up.scales ? 0 : p.in_stride;
    up.in_scales = static_cast<const float *>(dispatch.quant.scales.data);
    up.row_to_token = dispatch.plan.row_to_token;
    up.tokens = p.gating.tokens;
    if (p.weight_input) {
        up.factors = static_cast<const float *>(dispatch.gating.weights);
        up.row_to_slot = dispatch.plan.row_to_slot;
        up.slots = p.gating.tokens * moe_gating_slots(&p.gating);
    }
    up.out = in_workspace<char>(p, at.activations);
    up.out_scales = in_workspace<float>(p, at.activation_scales, at.requantises);
    up.batch_invariant = p.batch_invariant;
    return up;
}

static inline moe_down_params layer_down(const moe_layer_params &p, const moe_layer_layout &at,
                                         const moe_up_params &up) {
    moe_down_params down = {};
    down.experts = up.experts;
    down.hidden = up.hidden;
    down.intermediate = up.intermediate;
    down.rows = up.rows;
    down.offsets = up.offsets;
    down.weights = p.down;
    down.in = up.out;
    down.in_scales = up.out_scales;
    down.out = in_workspace<char>(p, at.expert_rows);
    down.batch_invariant = p.batch_invariant;
    return down;
}

static inline moe_gather_params layer_gather(const moe_layer_params &p, const moe_dispatch_params &dispatch,
                                             const moe_down_params &down) {
    const moe_plan_params plan = moe_dispatch_plan(&dispatch);
    moe_gather_params gather = {};
    gather.map = moe_plan_row_map(&plan);
    gather.weights.data = p.weight_input ? nullptr : dispatch.gating.weights;
    gather.width = p.hidden;
    gather.in = down.out;
    gather.addend = p.addend;
    gather.addend_stride = p.addend_stride;
    gather.addend_factors = p.addend_factors;
    gather.out = p.out;
    gather.out_stride = p.out_stride;
    return gather;
}

// `p` has passed its check, and has tokens.
static inline layer_stages wire_layer(const moe_layer_params &p) {
    const moe_layer_layout at = moe_layer_lay_out(&p);
    const moe_dispatch_params dispatch = layer_dispatch(p, at);
    const moe_up_params up = layer_up(p, at, dispatch);
    const moe_down_params down = layer_down(p, at, up);
    layer_stages stages = {dispatch, up_projection(up), down_projection(down), layer_gather(p, dispatch, down)};
    stages.up.expected_rows = stages.down.expected_rows = at.expected_rows;
    return stages;
}

} // namespace moe_detail
