#include "instances/balance.h"
#include "support/expect.h"
#include "support/memory.h"

#define refuses(call, field, ...) expect_refusal_after(call, valid, default_launch, field, __VA_ARGS__)

static void *buffer(void) { return device_filled(MOE_LOSSES_WORKSPACE_BYTES, 0); }

Test(refusals, counts) {
    const moe_expert_counts_params valid = {6, 4, 2, .ids = buffer(), .counts = buffer()};
    expect_ok(expert_counts_i32(&valid, default_launch));
    refuses(expert_counts_i32, "tokens", p.tokens = INT32_MAX);
    refuses(expert_counts_i32, "experts", p.experts = 8193);
    refuses(expert_counts_i32, "top_k", p.top_k = 0);
    refuses(expert_counts_i32, "sequence_length", p.sequence_length = 4);
    refuses(expert_counts_i32, "ids", p.ids = NULL);
    refuses(expert_counts_i32, "ids_stride", p.ids_stride = INT64_MAX / 2);
    refuses(expert_counts_i32, "counts", p.counts = (int32_t *)p.ids + 11);
}

Test(refusals, losses) {
    const moe_router_losses_params valid = {.tokens = 6,
                                            .experts = 4,
                                            .logits = buffer(),
                                            .losses = buffer(),
                                            .workspace = buffer(),
                                            .workspace_bytes = MOE_LOSSES_WORKSPACE_BYTES};
    expect_ok(router_losses_f32(&valid, default_launch));
    refuses(router_losses_f32, "score", p.score = (moe_score)9);
    refuses(router_losses_f32, "logits", p.logits = NULL);
    refuses(router_losses_f32, "logits_stride", p.logits_stride = 3);
    refuses(router_losses_f32, "counts", p.balance_coefficient = 1);
    refuses(router_losses_f32, "z_coefficient", p.z_coefficient = NAN);
    refuses(router_losses_f32, "losses", p.losses = NULL);
    refuses(router_losses_f32, "logit_grads", p.logit_grads = (void *)p.logits);
    refuses(router_losses_f32, "workspace", p.workspace = (void *)p.logits);
    refuses(router_losses_f32, "workspace_bytes", p.workspace_bytes--);
}

Test(refusals, update_bias) {
    const moe_update_bias_params valid = {4, buffer(), buffer(), 1e-3F};
    refuses(update_bias, "counts", p.counts = NULL);
    refuses(update_bias, "select_bias", p.select_bias = NULL);
    refuses(update_bias, "rate", p.rate = INFINITY);
}

Test(refusals, capacity) {
    moe_capacity_params valid = {6, 4, 2, 3, buffer(), buffer(), .workspace = buffer()};
    valid.workspace_bytes = moe_capacity_workspace_bytes(&valid);
    expect_ok(capacity_f32(&valid, default_launch));
    refuses(capacity_f32, "capacity", p.capacity = 0);
    refuses(capacity_f32, "stride", p.stride = 1);
    refuses(capacity_f32, "weights", p.weights = p.ids);
    refuses(capacity_f32, "workspace", p.workspace = p.ids);
    refuses(capacity_f32, "workspace_bytes", p.workspace_bytes--);
}
