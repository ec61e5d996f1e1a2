/* What a training layer refuses. It is C, since api/training.h declares these checks. */
#ifndef MOE_DETAIL_TRAINING_CHECK_H
#define MOE_DETAIL_TRAINING_CHECK_H

#include "layout.h"

/* What both passes need. */
static inline moe_status moe_training_check(const moe_layer_forward_params *p, bool routed) {
    const moe_layer_params *layer = &p->layer;
    if (layer->router.data || layer->router.bias) return MOE_TRAINING_ROUTER;
    if (layer->shared.intermediate) return MOE_TRAINING_SHARED;
    if (moe_format_of(&layer->up) != MOE_FORMAT_16_BIT || moe_format_of(&layer->down) != MOE_FORMAT_16_BIT)
        return MOE_TRAINING_QUANTISED;
    if (p->capacity < 0) return MOE_TRAINING_BAD_CAPACITY;
    MOE_TRY(routed ? moe_routed_layer_shape_check(layer) : moe_layer_shape_check(layer));
    MOE_TRY(moe_activation_check(layer->activation));
    if (!moe_is_aligned(p->saved, 16)) return MOE_TRAINING_BAD_SAVED;
    return p->saved && p->saved_bytes < moe_layer_saved_bytes(p) ? MOE_TRAINING_BAD_SAVED_BYTES : (moe_status)MOE_OK;
}

static inline moe_status moe_layer_forward_check(const moe_layer_forward_params *p, bool routed) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_layer_params *layer = &p->layer;
    MOE_TRY(moe_training_check(p, routed));
    MOE_TRY(routed ? moe_routed_layer_check(layer) : moe_layer_check(layer));
    if (layer->gating.tokens == 0) return MOE_OK;

    const int64_t workspace_bytes = (int64_t)moe_layer_forward_workspace_bytes(p);
    const int64_t saved_bytes = (int64_t)moe_layer_saved_bytes(p);
    const int32_t slots = routed ? layer->gating.top_k : moe_gating_slots(&layer->gating);
    if (layer->workspace_bytes < (size_t)workspace_bytes) return MOE_BACKWARD_BAD_WORKSPACE_BYTES;
    MOE_TRY(moe_layer_overlap_check(layer, workspace_bytes, slots));
    if (!p->saved) return MOE_OK;

    /* `saved` must keep clear of all that a workspace must, and of the workspace. */
    moe_layer_params around_saved = *layer;
    around_saved.workspace = p->saved;
    const bool overlaps = moe_layer_overlap_check(&around_saved, saved_bytes, slots) != MOE_OK ||
                          moe_overlap(p->saved, saved_bytes, layer->workspace, workspace_bytes);
    return overlaps ? MOE_TRAINING_BAD_SAVED : (moe_status)MOE_OK;
}

/* Up's and down's gradients may lie in each other's gaps, expert by expert, so only their starts are compared. */
static inline moe_status moe_layer_grads_check(const moe_layer_backward_params *p) {
    const moe_layer_params *layer = &p->forward.layer;
    const int32_t experts = moe_gating_id_count(&layer->gating), projected = moe_training_projected(layer);
    /* Empty experts get zeros, so it matters here how many the buffers hold. */
    if (layer->gating.expert_map && !layer->gating.local_experts) return MOE_GATING_NO_LOCAL_EXPERTS;
    MOE_TRY(moe_expert_grads_check(&p->up, experts, projected, layer->hidden, MOE_TRAINING_BAD_UP_DATA));
    MOE_TRY(moe_expert_grads_check(&p->down, experts, layer->hidden, layer->intermediate, MOE_TRAINING_BAD_DOWN_DATA));
    if (p->up.data && (p->up.data == layer->up.data || p->up.data == layer->down.data)) return MOE_TRAINING_BAD_UP_DATA;
    if (p->down.data &&
        (p->down.data == layer->up.data || p->down.data == layer->down.data || p->down.data == p->up.data))
        return MOE_TRAINING_BAD_DOWN_DATA;
    return MOE_OK;
}

static inline moe_status moe_layer_token_grads_check(const moe_layer_backward_params *p, bool routed,
                                                     size_t logit_size) {
    const moe_layer_params *layer = &p->forward.layer;
    const int32_t tokens = layer->gating.tokens, hidden = layer->hidden;
    if (!p->out_grad || !moe_is_aligned(p->out_grad, 16)) return MOE_TRAINING_BAD_OUT_GRAD;
    if (!moe_rows_are_vectors(tokens, p->out_grad_stride, hidden, 16) || p->out_grad_stride > INT32_MAX)
        return MOE_TRAINING_BAD_OUT_GRAD_STRIDE;
    if (!moe_is_aligned(p->in_grad, 2)) return MOE_TRAINING_BAD_IN_GRAD;
    if (!moe_rows_fit(tokens, p->in_grad_stride, hidden)) return MOE_TRAINING_BAD_IN_GRAD_STRIDE;
    if (p->in_grad_addend && (!p->in_grad || !moe_is_aligned(p->in_grad_addend, 2) ||
                              !moe_rows_fit(tokens, p->in_grad_addend_stride, hidden)))
        return MOE_TRAINING_BAD_IN_GRAD_ADDEND;
    if (p->logit_grads && (routed || !moe_is_aligned(p->logit_grads, logit_size))) return MOE_TRAINING_BAD_LOGIT_GRADS;
    if (!moe_rows_fit(tokens, p->logit_grads_stride, layer->gating.experts)) return MOE_TRAINING_BAD_LOGIT_GRADS_STRIDE;
    return moe_is_aligned(p->weight_grads, 4) ? (moe_status)MOE_OK : MOE_TRAINING_BAD_WEIGHT_GRADS;
}

/* Each output against the inputs and the outputs before it. */
static inline moe_status moe_layer_backward_overlap_check(const moe_layer_backward_params *p, size_t logit_size) {
    const moe_layer_params *layer = &p->forward.layer;
    const moe_gating_params *g = &layer->gating;
    const int32_t experts = moe_gating_id_count(g), projected = moe_training_projected(layer), hidden = layer->hidden;
    const moe_span in = moe_span_of(layer->in, g->tokens, layer->in_stride, hidden, 2);
    const moe_span in_grad = moe_span_of(p->in_grad, g->tokens, p->in_grad_stride, hidden, 2);
    const moe_span addend =
        moe_span_of(p->in_grad_addend, p->in_grad_addend ? g->tokens : 0, p->in_grad_addend_stride, hidden, 2);
    const moe_span saved = {p->forward.saved, (int64_t)moe_layer_saved_bytes(&p->forward)};
    const moe_span workspace = {p->workspace, (int64_t)moe_layer_backward_workspace_bytes(&p->forward)};
    if (moe_spans_meet(in_grad, in) || moe_spans_meet(in_grad, saved)) return MOE_TRAINING_BAD_IN_GRAD;
    if (moe_spans_meet(in_grad, addend) && (in_grad.start != addend.start || in_grad.bytes != addend.bytes))
        return MOE_TRAINING_BAD_IN_GRAD_ADDEND;

    enum { INPUTS = 6, OUTPUTS = 7 };
    moe_span spans[INPUTS + OUTPUTS] = {
        in,
        saved,
        in_grad,
        addend,
        moe_span_of(p->out_grad, g->tokens, p->out_grad_stride, hidden, 2),
        moe_span_of(g->logits, p->logit_grads ? g->tokens : 0, g->logits_stride, g->experts, (int64_t)logit_size),
        workspace,
        moe_span_of(p->logit_grads, g->tokens, p->logit_grads_stride, g->experts, (int64_t)logit_size),
        moe_span_of(p->weight_grads, g->tokens, 0, g->top_k, 4),
        moe_bias_grads_span(&p->up, experts, projected),
        moe_bias_grads_span(&p->down, experts, hidden),
        moe_grads_span(&p->up, experts, projected, hidden),
        moe_grads_span(&p->down, experts, hidden, layer->intermediate)};
    const moe_status faults[OUTPUTS] = {MOE_BACKWARD_BAD_WORKSPACE,    MOE_TRAINING_BAD_LOGIT_GRADS,
                                        MOE_TRAINING_BAD_WEIGHT_GRADS, MOE_TRAINING_BAD_UP_BIAS,
                                        MOE_TRAINING_BAD_DOWN_BIAS,    MOE_TRAINING_BAD_UP_DATA,
                                        MOE_TRAINING_BAD_DOWN_DATA};
    for (int output = 0; output < OUTPUTS; output++) {
        if (moe_meets_earlier(spans, INPUTS + output)) return faults[output];
        if (faults[output] == MOE_TRAINING_BAD_UP_DATA)
            spans[INPUTS + output].bytes = 0; /* see moe_layer_grads_check */
    }
    return MOE_OK;
}

static inline moe_status moe_layer_backward_check(const moe_layer_backward_params *p, bool routed, size_t logit_size) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_layer_params *layer = &p->forward.layer;
    MOE_TRY(moe_training_check(&p->forward, routed));
    MOE_TRY(moe_layer_grads_check(p));
    if (layer->gating.tokens == 0) return MOE_OK;

    if (!p->forward.saved) return MOE_TRAINING_BAD_SAVED;
    MOE_TRY(moe_layer_weights_check(layer));
    if (!layer->in || !moe_is_aligned(layer->in, 16)) return MOE_EXPERTS_BAD_IN;
    if (layer->out == layer->in && (p->up.data || (layer->weight_input && (p->logit_grads || p->weight_grads))))
        return MOE_TRAINING_IN_PLACE;
    if (!moe_rows_are_vectors(layer->gating.tokens, layer->in_stride, layer->hidden, 16) ||
        layer->in_stride > INT32_MAX)
        return MOE_EXPERTS_BAD_IN_STRIDE;
    MOE_TRY(moe_layer_token_grads_check(p, routed, logit_size));
    if (!p->workspace || !moe_is_aligned(p->workspace, 16)) return MOE_BACKWARD_BAD_WORKSPACE;
    if (p->workspace_bytes < moe_layer_backward_workspace_bytes(&p->forward)) return MOE_BACKWARD_BAD_WORKSPACE_BYTES;
    return moe_layer_backward_overlap_check(p, logit_size);
}

#endif
