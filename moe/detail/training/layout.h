/* Where a training layer's buffers lie, in bytes. It is C, since api/training.h declares their sizes. */
#include "../../api/training.h" /* before the guard, as it includes this file for check.h */

#ifndef MOE_DETAIL_TRAINING_LAYOUT_H
#define MOE_DETAIL_TRAINING_LAYOUT_H

/* As a gated layer's or as a routed one's, and with tokens. */
static inline bool moe_training_shape_fits(const moe_layer_forward_params *p) {
    return p && (moe_layer_shape_check(&p->layer) == MOE_OK || moe_routed_layer_shape_check(&p->layer) == MOE_OK) &&
           p->layer.gating.tokens > 0;
}

static inline int32_t moe_training_projected(const moe_layer_params *p) {
    return (int32_t)moe_activation_inputs(p->activation, p->intermediate);
}

typedef struct moe_saved_layout {
    int32_t rows, slots;
    size_t choices, weights, offsets, slot_to_row, row_to_token, row_to_slot, pre_activation, end;
} moe_saved_layout;

/* Here and below, for a shape that has passed its check. */
static inline moe_saved_layout moe_saved_lay_out(const moe_layer_forward_params *p) {
    const moe_gating_params *gating = &p->layer.gating;
    moe_saved_layout at;
    at.rows = at.slots = gating->tokens * moe_gating_slots(gating);
    if (p->capacity > 0)
        at.rows = (int32_t)moe_min(at.rows, (int64_t)p->capacity * moe_gating_local_experts(gating) +
                                                (int64_t)gating->tokens * gating->shared_experts);
    at.end = 0;
    at.choices = moe_reserve(&at.end, (int64_t)gating->tokens * gating->top_k * 4);
    at.weights = moe_reserve(&at.end, (int64_t)at.slots * 4);
    at.offsets = moe_reserve(&at.end, (moe_gating_id_count(gating) + 1) * (int64_t)4);
    at.slot_to_row = moe_reserve(&at.end, (int64_t)at.slots * 4);
    at.row_to_token = moe_reserve(&at.end, (int64_t)at.rows * 4);
    at.row_to_slot = moe_reserve(&at.end, (int64_t)at.rows * 4);
    at.pre_activation = moe_reserve(&at.end, (int64_t)at.rows * moe_training_projected(&p->layer) * 2);
    return at;
}

/* Over the local ids, less their shared slots. It has no buffers yet. */
static inline moe_capacity_params moe_training_capacity(const moe_layer_forward_params *p) {
    const moe_gating_params *gating = &p->layer.gating;
    moe_capacity_params capacity;
    memset(&capacity, 0, sizeof capacity);
    capacity.tokens = gating->tokens;
    capacity.experts = moe_gating_local_experts(gating);
    capacity.top_k = gating->top_k;
    capacity.capacity = p->capacity;
    capacity.stride = moe_gating_slots(gating);
    capacity.workspace_bytes = p->capacity ? moe_capacity_workspace_bytes(&capacity) : 0;
    return capacity;
}

typedef struct moe_backward_layout {
    size_t tile_counter, factor_grads, factor_parts, pre_activation_grad;
    size_t rows; /* the weighted activations, and after their last use the gradients of the tokens' rows */
    size_t end;
} moe_backward_layout;

static inline moe_backward_layout moe_backward_lay_out(const moe_layer_forward_params *p) {
    const moe_layer_params *layer = &p->layer;
    const moe_saved_layout saved = moe_saved_lay_out(p);
    moe_backward_layout at;
    at.end = 0;
    at.tile_counter = moe_reserve(&at.end, 4);
    at.factor_grads = moe_reserve(&at.end, (int64_t)saved.slots * 4);
    at.factor_parts = moe_reserve(&at.end, (int64_t)moe_factor_grad_parts_bytes(saved.rows, layer->intermediate));
    at.pre_activation_grad = moe_reserve(&at.end, (int64_t)saved.rows * moe_training_projected(layer) * 2);
    at.rows = moe_reserve(&at.end, saved.rows * moe_max(layer->intermediate, layer->hidden) * 2);
    return at;
}

static inline size_t moe_layer_saved_bytes(const moe_layer_forward_params *p) {
    return moe_training_shape_fits(p) ? moe_saved_lay_out(p).end : 0;
}

static inline size_t moe_layer_backward_workspace_bytes(const moe_layer_forward_params *p) {
    return moe_training_shape_fits(p) ? moe_backward_lay_out(p).end : 0;
}

/* The layer's own, and then the capacity's. */
static inline size_t moe_layer_forward_workspace_bytes(const moe_layer_forward_params *p) {
    if (!moe_training_shape_fits(p)) return 0;
    const size_t gated = moe_layer_bytes_for_shape(&p->layer, false),
                 routed = moe_layer_bytes_for_shape(&p->layer, true);
    return (gated > routed ? gated : routed) + moe_training_capacity(p).workspace_bytes;
}

#endif
