/* What a layer refuses. It is C, since api/layer.h declares these checks. */
#ifndef MOE_DETAIL_LAYER_CHECK_H
#define MOE_DETAIL_LAYER_CHECK_H

#include "../../api/layer.h"

static inline bool moe_layer_width_fits(int32_t width, const moe_expert_weights *reader) {
    return moe_experts_width_fits(width, moe_format_width_unit(moe_format_of(reader)));
}

static inline moe_status moe_layer_shape_check(const moe_layer_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    MOE_TRY(moe_gating_check_scoring(&p->gating));
    moe_gating_params without_arrays = p->gating;
    without_arrays.tokens = 0;
    MOE_TRY(moe_gating_check(&without_arrays, 4, 4, 4));
    if (p->batch_invariant && p->gating.replica_maps > 1) return MOE_GATING_INVARIANT_REPLICAS;
    if (moe_gating_id_count(&p->gating) > MOE_PLAN_MAX_EXPERTS) return MOE_PLAN_BAD_EXPERTS;
    if (!moe_layer_width_fits(p->hidden, &p->up)) return MOE_EXPERTS_BAD_HIDDEN;
    if (!moe_layer_width_fits(p->intermediate, &p->down)) return MOE_EXPERTS_BAD_INTERMEDIATE;

    const moe_shared_expert *shared = &p->shared;
    if (shared->intermediate == 0)
        return shared->up.data || shared->down.data || shared->gate ? MOE_LAYER_BAD_SHARED_INTERMEDIATE
                                                                    : (moe_status)MOE_OK;
    if (!moe_layer_width_fits(p->hidden, &shared->up)) return MOE_EXPERTS_BAD_HIDDEN;
    return moe_layer_width_fits(shared->intermediate, &shared->down) ? (moe_status)MOE_OK
                                                                     : MOE_LAYER_BAD_SHARED_INTERMEDIATE;
}

/* Nothing is selected, so top_k may exceed the experts, as it does when an engine counts only a rank's own. */
static inline moe_status moe_routed_layer_shape_check(const moe_routed_layer_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_gating_params *g = &p->gating;
    if (g->logits || g->logits_stride || g->score || g->renormalize || g->epsilon != 0 || g->select_bias || g->groups ||
        g->top_groups || g->group_score || g->given_ids || g->mask || g->probabilities || g->skip_with_experts ||
        g->soft_cap != 0 || g->logit_bias || p->router.data || p->router.bias)
        return MOE_LAYER_UNUSED_GATING;
    if (g->top_k > MOE_GATING_MOST_EXPERTS) return MOE_GATING_BAD_TOP_K;
    moe_layer_params selecting = *p;
    selecting.gating.top_k = (int32_t)moe_min(g->top_k, g->experts);
    MOE_TRY(moe_layer_shape_check(&selecting));
    return (int64_t)g->tokens * moe_gating_slots(g) > INT32_MAX ? MOE_GATING_BAD_TOKENS : (moe_status)MOE_OK;
}

static inline moe_status moe_layer_weights_check(const moe_layer_params *p) {
    const int32_t experts = moe_gating_id_count(&p->gating), halves = (int32_t)moe_activation_inputs(p->activation, 1);
    MOE_TRY(moe_expert_weights_check(&p->up, experts, halves * p->intermediate, p->hidden, MOE_LAYER_BAD_UP_DATA));
    MOE_TRY(moe_expert_weights_check(&p->down, experts, p->hidden, p->intermediate, MOE_LAYER_BAD_DOWN_DATA));
    if (p->router.data || p->router.bias) {
        if (p->gating.logits || p->gating.logits_stride) return MOE_LAYER_LOGITS_AND_ROUTER;
        MOE_TRY(moe_router_weights_check(&p->router, p->gating.experts, p->hidden));
    }

    const moe_shared_expert *shared = &p->shared;
    const int32_t width = shared->intermediate;
    if (width == 0) return MOE_OK;
    MOE_TRY(moe_expert_weights_check(&shared->up, 1, halves * width, p->hidden, MOE_LAYER_BAD_SHARED_UP_DATA));
    MOE_TRY(moe_expert_weights_check(&shared->down, 1, p->hidden, width, MOE_LAYER_BAD_SHARED_DOWN_DATA));
    if (!moe_is_aligned(shared->gate, 16)) return MOE_LAYER_BAD_SHARED_GATE;
    return p->addend || p->addend_factors ? MOE_LAYER_ADDEND_AND_SHARED : (moe_status)MOE_OK;
}

/* The tokens' rows, in and out. Gather checks those that it touches, as if no slot were live. */
static inline moe_status moe_layer_rows_check(const moe_layer_params *p) {
    if (!p->in || !moe_is_aligned(p->in, 16)) return MOE_EXPERTS_BAD_IN;
    if (!moe_rows_are_vectors(p->gating.tokens, p->in_stride, p->hidden, 16)) return MOE_EXPERTS_BAD_IN_STRIDE;

    const moe_gather_sizes sizes = {2, 2, sizeof(float), 2};
    moe_gather_params gather;
    memset(&gather, 0, sizeof gather);
    gather.map.tokens = p->gating.tokens;
    gather.map.top_k = 1;
    gather.map.slot_to_row = (const int32_t *)p->workspace;
    gather.width = p->hidden;
    gather.addend = p->addend, gather.addend_stride = p->addend_stride, gather.addend_factors = p->addend_factors;
    gather.residual = p->residual, gather.residual_stride = p->residual_stride;
    gather.out = p->out, gather.out_stride = p->out_stride;
    return moe_gather_check(&gather, sizes);
}

/* Whether a buffer shares a byte with one of the tokens' rows in `rows`. It may lie between them. */
static inline bool moe_layer_overlaps_rows(const moe_layer_params *p, const void *buffer, int64_t bytes,
                                           const void *rows, int64_t stride) {
    if (!moe_overlap(buffer, bytes, rows, moe_extent(p->gating.tokens, stride, p->hidden) * 2)) return false;
    if ((uintptr_t)buffer < (uintptr_t)rows) return true;
    const int64_t pitch = moe_stride(stride, p->hidden) * 2,
                  column = (int64_t)((uintptr_t)buffer - (uintptr_t)rows) % pitch;
    return column < p->hidden * (int64_t)2 || column + bytes > pitch;
}

static inline bool moe_layer_overlaps_tokens(const moe_layer_params *p, const void *buffer, int64_t bytes) {
    return moe_layer_overlaps_rows(p, buffer, bytes, p->in, p->in_stride) ||
           moe_layer_overlaps_rows(p, buffer, bytes, p->out, p->out_stride) ||
           moe_layer_overlaps_rows(p, buffer, bytes, p->addend, p->addend_stride) ||
           moe_layer_overlaps_rows(p, buffer, bytes, p->residual, p->residual_stride);
}

/* Ids and logits count at their narrowest types. Of logits with a stride, only the first row is sure. */
static inline moe_status moe_layer_overlap_check(const moe_layer_params *p, int64_t workspace_bytes, int32_t slots) {
    const moe_gating_params *g = &p->gating;
    const int64_t slot_bytes = (int64_t)g->tokens * slots * 4;
    const int64_t logit_rows = moe_stride(g->logits_stride, g->experts) > g->experts || g->live_tokens ? 1 : g->tokens;
    if (moe_layer_overlaps_tokens(p, p->workspace, workspace_bytes) ||
        moe_overlap(p->workspace, workspace_bytes, g->logits, logit_rows * g->experts * 2) ||
        moe_overlap(p->workspace, workspace_bytes, g->ids, slot_bytes) ||
        moe_overlap(p->workspace, workspace_bytes, g->weights, slot_bytes))
        return MOE_LAYER_WORKSPACE_OVERLAPS;
    if (moe_overlap(g->ids, slot_bytes, g->weights, slot_bytes) || moe_layer_overlaps_tokens(p, g->ids, slot_bytes) ||
        moe_layer_overlaps_tokens(p, g->weights, slot_bytes))
        return MOE_LAYER_ROUTING_OVERLAPS;
    return MOE_OK;
}

/* For a shape that has passed its check. `slots` is the width of the caller's ids and weights. */
static inline moe_status moe_layer_buffers_check(const moe_layer_params *p, size_t workspace_bytes, int32_t slots) {
    MOE_TRY(moe_activation_check(p->activation));
    if (p->gating.tokens == 0) return MOE_OK;
    MOE_TRY(moe_layer_weights_check(p));
    if (!p->workspace || !moe_is_aligned(p->workspace, 16)) return MOE_LAYER_BAD_WORKSPACE;
    MOE_TRY(moe_layer_rows_check(p));
    if (p->workspace_bytes < workspace_bytes) return MOE_LAYER_BAD_WORKSPACE_BYTES;
    return moe_layer_overlap_check(p, (int64_t)workspace_bytes, slots);
}

static inline moe_status moe_layer_check(const moe_layer_params *p) {
    MOE_TRY(moe_layer_shape_check(p));
    return moe_layer_buffers_check(p, moe_layer_workspace_bytes(p), moe_gating_slots(&p->gating));
}

static inline moe_status moe_routed_layer_check(const moe_routed_layer_params *p) {
    MOE_TRY(moe_routed_layer_shape_check(p));
    const moe_gating_params *g = &p->gating;
    if (g->tokens > 0) {
        if (!g->ids || !moe_is_aligned(g->ids, sizeof(int32_t))) return MOE_GATING_BAD_IDS;
        if (!g->weights || !moe_is_aligned(g->weights, sizeof(float))) return MOE_GATING_BAD_WEIGHTS;
        if (!moe_is_aligned(g->expert_map, sizeof(int32_t))) return MOE_GATING_BAD_EXPERT_MAP;
        if (!moe_is_aligned(g->live_tokens, sizeof(int32_t))) return MOE_GATING_BAD_LIVE_TOKENS;
    }
    return moe_layer_buffers_check(p, moe_routed_layer_workspace_bytes(p), g->top_k);
}

#endif
