/* A layer that trains: a forward pass that keeps a little, and the backward pass. T is the launcher's 16-bit type. */
#ifndef MOE_API_TRAINING_H
#define MOE_API_TRAINING_H

#include "backward.h"
#include "balance.h"
#include "layer.h"

typedef struct moe_layer_forward_params {
    /* Its weights are T. It has no `router` and no `shared`: call moe_router first, and use gating.shared_experts. Its
     * workspace has moe_layer_forward_workspace_bytes(). */
    moe_layer_params layer;
    int32_t capacity; /* each routed expert keeps its heaviest slots, as by moe_capacity; 0 for all */

    /* Optional: the routing, the plan and the pre-activations, for the backward pass. Aligned to 16 bytes. */
    void *saved;
    size_t saved_bytes;
} moe_layer_forward_params;

typedef struct moe_layer_backward_params {
    /* As they were. Of their arrays, only `saved`, the weights and biases, `in`, and for logit_grads gating.logits and
     * gating.logit_bias are read; none is written. */
    moe_layer_forward_params forward;
    const void *out_grad; /* T [tokens, hidden]. It and each row start on 16 bytes */
    int64_t out_grad_stride;

    /* Every gradient is optional. With an expert range or map, those of tokens, logits and routing weights are this
     * rank's share of a sum. */
    void *in_grad; /* T [tokens, hidden]; may be out_grad or in_grad_addend */
    int64_t in_grad_stride;
    const void *in_grad_addend; /* optional T [tokens, hidden]: out_grad, if `in` was also the residual */
    int64_t in_grad_addend_stride;
    void *logit_grads; /* Logit [tokens, experts] */
    int64_t logit_grads_stride;
    float *weight_grads; /* [tokens, top_k]: of the routing weights; 0 for a slot that was skipped or dropped */
    moe_expert_grads up, down;

    void *workspace; /* aligned to 16 bytes; may hold anything */
    size_t workspace_bytes;
} moe_layer_backward_params;

/* The same after a router of your own, as in moe_routed_layer_params. There are no logit_grads. */
typedef moe_layer_forward_params moe_routed_layer_forward_params;
typedef moe_layer_backward_params moe_routed_layer_backward_params;

#define MOE_TRAINING_REFUSALS(X)                                                                                       \
    X(MOE_TRAINING_ROUTER, 1150, "layer.router has no backward pass here: call moe_router, and pass its logits")       \
    X(MOE_TRAINING_SHARED, 1151, "layer.shared has no backward pass here: use gating.shared_experts, or an addend")    \
    X(MOE_TRAINING_QUANTISED, 1152, "layer.up and layer.down must be 16-bit to train")                                 \
    X(MOE_TRAINING_BAD_CAPACITY, 1153, "capacity is negative")                                                         \
    X(MOE_TRAINING_BAD_SAVED, 1154, "saved is misaligned, overlaps another buffer, or is null in a backward pass")     \
    X(MOE_TRAINING_BAD_SAVED_BYTES, 1155, "saved_bytes is less than moe_layer_saved_bytes()")                          \
    X(MOE_TRAINING_BAD_OUT_GRAD, 1156, "out_grad is null or not aligned to 16 bytes")                                  \
    X(MOE_TRAINING_BAD_OUT_GRAD_STRIDE, 1157, "out_grad_stride must hold a row, in whole 16 bytes and under 4 GiB")    \
    X(MOE_TRAINING_BAD_IN_GRAD, 1158, "in_grad is misaligned, or overlaps another buffer")                             \
    X(MOE_TRAINING_BAD_IN_GRAD_STRIDE, 1159, "in_grad_stride must hold a row")                                         \
    X(MOE_TRAINING_BAD_IN_GRAD_ADDEND, 1160,                                                                           \
      "in_grad_addend is misaligned, has no in_grad, has too short a stride, or overlaps in_grad without being it")    \
    X(MOE_TRAINING_BAD_LOGIT_GRADS, 1161, "logit_grads is misaligned, overlaps another buffer, or has no logits")      \
    X(MOE_TRAINING_BAD_LOGIT_GRADS_STRIDE, 1162, "logit_grads_stride must hold a row")                                 \
    X(MOE_TRAINING_BAD_WEIGHT_GRADS, 1163, "weight_grads is misaligned, or overlaps another buffer")                   \
    X(MOE_TRAINING_IN_PLACE, 1164, "forward.layer.out overwrote in, which these gradients need")                       \
    MOE_EXPERT_GRADS_REFUSALS(X, MOE_TRAINING_BAD_UP, 1170, "up")                                                      \
    MOE_EXPERT_GRADS_REFUSALS(X, MOE_TRAINING_BAD_DOWN, 1174, "down")
enum { MOE_TRAINING_REFUSALS(MOE_REFUSAL_CODE) };

/* The three sizes serve gated and routed layers alike. They depend on the shape and options, and never fall as tokens
 * are added. 0 for a shape that would be refused. */
static inline size_t moe_layer_saved_bytes(const moe_layer_forward_params *p);
static inline size_t moe_layer_forward_workspace_bytes(const moe_layer_forward_params *p);
static inline size_t moe_layer_backward_workspace_bytes(const moe_layer_forward_params *p);

/* Where moe_layer_forward leaves gating's choices, [tokens, top_k]: global ids, from before any range or capacity, and
 * -1 for a token that gating skips. They are what moe_expert_counts should count. */
static inline const int32_t *moe_layer_saved_choices(const moe_layer_forward_params *p) {
    return (const int32_t *)p->saved;
}

static inline moe_status moe_layer_forward_check(const moe_layer_forward_params *p, bool routed);
static inline moe_status moe_layer_backward_check(const moe_layer_backward_params *p, bool routed, size_t logit_size);

#include "../detail/training/check.h"

#endif
