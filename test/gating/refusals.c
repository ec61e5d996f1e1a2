#include "gating/case.h"
#include "support/capture.h"

/* No call here launches anything, so nothing follows these pointers. */
static _Alignas(16) char memory[1024];
static void *const aligned = memory, *const other = memory + 256, *const odd = memory + 1;

/* The changes spoil the params `p`, which start as `valid`. */
#define expect_refused(call, field, ...)                                                                               \
    do {                                                                                                               \
        __typeof__(valid) p = valid;                                                                                   \
        __VA_ARGS__;                                                                                                   \
        expect_refusal(call(&p, launch), field);                                                                       \
    } while (0)

#define expect_call_refusals(call)                                                                                     \
    expect_refusal(call(NULL, launch), "params");                                                                      \
    expect_refusal(call(&valid, ((moe_launch){launch.stream, 2})), "launch.flags")

#define expect_scoring_refusals(call)                                                                                  \
    expect_call_refusals(call);                                                                                        \
    expect_refused(call, "tokens", p.tokens = -1);                                                                     \
    expect_refused(call, "tokens", p.tokens = 1 << 29);                                                                \
    expect_refused(call, "experts must", p.experts = 0);                                                               \
    expect_refused(call, "experts must", p.experts = MOE_GATING_MOST_EXPERTS + 1);                                     \
    expect_refused(call, "top_k", p.top_k = 0);                                                                        \
    expect_refused(call, "top_k", p.top_k = 17);                                                                       \
    expect_refused(call, "score", p.score = (moe_score)4);                                                             \
    expect_refused(call, "epsilon", p.epsilon = 1e-20F);                                                               \
    expect_refused(call, "epsilon", p.renormalize = true, p.epsilon = -1);                                             \
    expect_refused(call, "epsilon", p.renormalize = true, p.epsilon = NAN);                                            \
    expect_refused(call, "scale", p.scale = INFINITY);                                                                 \
    expect_refused(call, "logits is", p.logits = NULL);                                                                \
    expect_refused(call, "logits is", p.logits = odd);                                                                 \
    expect_refused(call, "logits_stride", p.logits_stride = 15);                                                       \
    expect_refused(call, "logits_stride", p.logits_stride = -16);                                                      \
    expect_refused(call, "logits_stride", p.logits_stride = INT64_MAX / 2);                                            \
    expect_refused(call, "soft_cap", p.soft_cap = -1);                                                                 \
    expect_refused(call, "soft_cap", p.soft_cap = INFINITY);                                                           \
    expect_refused(call, "soft_cap", p.soft_cap = NAN);                                                                \
    expect_refused(call, "logit_bias", p.logit_bias = odd);                                                            \
    expect_refused(call, "ids is", p.ids = NULL);                                                                      \
    expect_refused(call, "ids is", p.ids = memory + 4)

Test(refusals, gating_names_the_field_and_launches_nothing) {
    moe_gating_params valid = {
        .logits = aligned, .ids = memory + 512, .weights = memory + 768, .tokens = 2, .experts = 16, .top_k = 4};
    gating_function *const call = gating_BF16_F32_64;
    const moe_launch launch = begin_capture(0);
    expect_scoring_refusals(call);
    expect_refused(call, "MaxExperts", p.tokens = 1, p.experts = GATING_OTHER_TYPES_EXPERTS + 1);
    expect_refused(call, "weights", p.weights = NULL);
    expect_refused(call, "weights", p.weights = memory + 2);
    expect_refused(call, "select_bias", p.select_bias = odd);
    expect_refused(call, "groups must divide", p.groups = 3, p.top_groups = 1);
    expect_refused(call, "groups must divide", p.groups = -2);
    expect_refused(call, "top_groups", p.groups = 4);
    expect_refused(call, "top_groups", p.top_groups = 2);
    expect_refused(call, "top_groups", p.groups = 4, p.top_groups = 5);
    expect_refused(call, "top_groups", p.groups = 8, p.top_groups = 1);
    expect_refused(call, "group_score", p.group_score = (moe_group_score)2);
    expect_refused(call, "group_score", p.groups = 16, p.top_groups = 4, p.group_score = MOE_GROUP_TOP2);
    expect_refused(call, "given_ids", p.given_ids = other, p.select_bias = aligned);
    expect_refused(call, "given_ids", p.given_ids = other, p.groups = 4, p.top_groups = 2);
    expect_refused(call, "given_ids", p.given_ids = odd);
    expect_refused(call, "given_ids", p.given_ids = p.ids);
    expect_refused(call, "first_expert must", p.first_expert = 16);
    expect_refused(call, "first_expert must", p.first_expert = -1);
    expect_refused(call, "first_expert must", p.first_expert = 1, p.expert_map = aligned);
    expect_refused(call, "local_experts", p.first_expert = 8, p.local_experts = 9);
    expect_refused(call, "local_experts", p.local_experts = -1);
    expect_refused(call, "expert_map", p.expert_map = odd);
    expect_refused(call, "live_tokens", p.live_tokens = odd);
    expect_refused(call, "shared_experts must", p.shared_experts = -1);
    expect_refused(call, "shared_experts must", p.shared_experts = INT32_MAX);
    expect_refused(call, "shared_weight", p.shared_weight = 2);
    expect_refused(call, "shared_weight", p.shared_experts = 1, p.shared_weight = NAN);
    expect_refused(call, "probabilities", p.probabilities = odd);
    expect_refused(call, "local_experts", p.expert_map = other, p.shared_experts = 1);
    expect_refused(call, "replica_maps", p.replica_maps = 2);
    expect_refused(call, "replica_maps", p.expert_map = other, p.replica_maps = -1);
    expect_refused(call, "replica_maps", p.expert_map = other, p.replica_maps = INT32_MAX);
    expect_refused(call, "ids, weights", p.weights = p.ids);
    expect_refused(call, "ids, weights", p.weights = (int64_t *)p.ids + 7);
    expect_refused(call, "mask and probabilities", p.mask = p.probabilities = other);
    expect_refused(call, "overlaps logits", p.probabilities = aligned);
    expect_refused(call, "given_ids", p.given_ids = (int64_t *)p.ids + 1);
    const moe_gating_params no_tokens = {.experts = 3, .top_k = 1};
    expect_ok(call(&no_tokens, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, the_backward_pass_names_the_field_and_launches_nothing) {
    moe_gating_backward_params valid = {.logits = aligned,
                                        .ids = aligned,
                                        .weight_gradients = aligned,
                                        .logit_gradients = other,
                                        .tokens = 2,
                                        .experts = 16,
                                        .top_k = 4};
    __typeof__(gating_backward_BF16_F32_64) *const call = gating_backward_BF16_F32_64;
    const moe_launch launch = begin_capture(0);
    expect_scoring_refusals(call);
    expect_refused(call, "ids_stride", p.ids_stride = 3);
    expect_refused(call, "weight_gradients is", p.weight_gradients = NULL);
    expect_refused(call, "weight_gradients_stride", p.weight_gradients_stride = 3);
    expect_refused(call, "weight_gradients_stride", p.weight_gradients_stride = 4, p.dense_gradients = true);
    expect_refused(call, "logit_gradients is", p.logit_gradients = odd);
    expect_refused(call, "logit_gradients_stride", p.logit_gradients_stride = 15);
    expect_refused(call, "ids_stride", p.ids_stride = INT64_MAX / 2);
    expect_refused(call, "weight_gradients_stride", p.weight_gradients_stride = INT64_MAX / 2);
    expect_refused(call, "logit_gradients_stride", p.logit_gradients_stride = INT64_MAX / 2);
    const moe_gating_backward_params no_tokens = {.experts = 3, .top_k = 1};
    expect_ok(call(&no_tokens, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, softmax_names_the_field_and_launches_nothing) {
    moe_softmax_params valid = {.in = aligned, .out = other, .rows = 2, .width = 16};
    const moe_launch launch = begin_capture(0);
    expect_call_refusals(softmax_F16);
    expect_refused(softmax_F16, "rows", p.rows = -1);
    expect_refused(softmax_F16, "width must", p.width = -1);
    expect_refused(softmax_F16, "width must", p.width = (1 << 24) + 1);
    expect_refused(softmax_F16, "in is", p.in = NULL);
    expect_refused(softmax_F16, "out is", p.out = odd);
    expect_refused(softmax_F16, "in_stride is", p.in_stride = 15);
    expect_refused(softmax_F16, "out_stride", p.out_stride = 15);
    expect_refused(softmax_F16, "in_stride is", p.in_stride = INT64_MAX / 2);
    expect_refused(softmax_F16, "out_stride", p.out_stride = INT64_MAX / 2);
    expect_refused(softmax_F16, "out_stride", p.out = aligned, p.out_stride = 32);
    const moe_softmax_params no_rows = {.width = 3}, no_width = {.rows = 3};
    expect_ok(softmax_F16(&no_rows, launch));
    expect_ok(softmax_F16(&no_width, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}
