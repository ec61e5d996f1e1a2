// What keeps a router balanced in training.
#include "settings.h"

static void expert_counts(call &c) {
    const tensor ids = c.next_converted(integers);
    moe_expert_counts_params p = {};
    p.ids = ids.data, p.tokens = ids.rows(), p.top_k = ids.size(-1);
    p.experts = c.next_int(), p.sequence_length = c.next_int();
    p.finished = c.next_input({dtype::boolean}, ids.per_row()).as<bool>();
    c.check(moe_balance_shape_check(p.tokens, p.experts, p.top_k, p.sequence_length));
    const shape sequences = p.sequence_length ? shape{p.tokens / p.sequence_length} : shape{};
    p.counts = c.output(dtype::int32, sequences + p.experts).as<int32_t>();
    c.run(moe_torch_expert_counts, p);
}

#define LOSSES "Tensor logits, Tensor counts, str score, Tensor? token_weights"

static tensor read_losses(call &c, moe_router_losses_params &p) {
    const tensor logits = c.next_converted(floats), counts = c.next_converted({dtype::int32, dtype::int64});
    p.logits = logits.data, p.tokens = logits.rows(), p.experts = logits.size(-1);
    expect_shape(counts, counts.dim == 1 ? shape{p.experts} : shape{any, p.experts});
    if (p.tokens && (!counts.rows() || p.tokens % counts.rows()))
        raise_value_error("counts has a number of sequences that does not divide the tokens");
    p.counts = counts.as<int32_t>();
    p.sequence_length = p.tokens ? p.tokens / counts.rows() : 0;
    p.score = moe_score(c.next_word(score_words));
    p.token_weights = c.next_converted(floats, logits.per_row()).as<float>();
    return logits;
}

static void router_losses(call &c) {
    moe_router_losses_params p = {};
    read_losses(c, p);
    p.losses = c.output(dtype::float32, {MOE_LOSSES}).as<float>();
    p.workspace_bytes = MOE_LOSSES_WORKSPACE_BYTES;
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    c.run(moe_torch_router_losses, p);
}

static void router_losses_backward(call &c) {
    moe_router_losses_params p = {};
    const tensor logits = read_losses(c, p);
    p.balance_coefficient = p.z_coefficient = 1;
    p.loss_grads = c.next_converted(floats, {MOE_LOSSES}).as<float>();
    p.logit_grads = c.output(dtype::float32, logits.all()).data;
    c.run(moe_torch_router_losses, p);
}

static void update_bias(call &c) {
    const tensor bias = c.next_tensor();
    expect_type(bias, {dtype::float32});
    expect_shape(bias, {any});
    if (bias.sizes[0] > 1 && bias.strides[0] != 1) raise_value_error("select_bias is not contiguous");
    const tensor counts = c.next_converted({dtype::int32, dtype::int64}, bias.all());
    c.run(moe_torch_update_bias, {bias.size(0), counts.as<int32_t>(), bias.as<float>(), c.next_float()});
}

static void drop_over_capacity(call &c) {
    const tensor ids = c.next_converted(integers);
    moe_capacity_params p = {};
    p.weights = c.next_converted(floats, ids.all()).data;
    p.tokens = ids.rows(), p.top_k = ids.size(-1), p.experts = c.next_int(), p.capacity = c.next_int();
    p.ids = c.output_copy(ids).data;
    p.workspace_bytes = moe_capacity_workspace_bytes(&p);
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    c.run(moe_torch_capacity, p);
}

static const operation operations[] = {
    {"expert_counts(Tensor ids, int experts, int sequence_length, Tensor? finished) -> Tensor", expert_counts},
    {"router_losses(" LOSSES ") -> Tensor", router_losses},
    {"router_losses_backward(" LOSSES ", Tensor loss_grads) -> Tensor", router_losses_backward},
    {"update_bias(Tensor(a!) select_bias, Tensor counts, float rate) -> ()", update_bias},
    {"drop_over_capacity(Tensor ids, Tensor weights, int experts, int capacity) -> Tensor", drop_over_capacity},
};
