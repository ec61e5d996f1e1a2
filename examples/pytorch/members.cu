// Python declares no params struct. It fills them in by this table, whose numbers and types are the compiler's, so the
// two cannot drift apart. Fields that are not listed stay zero, which is their default.
#include <moe/api.h>

#include <typeinfo>

struct member {
    const char *owner, *name, *type; // types as typeid() spells them
    size_t owner_bytes;
    size_t value; // a field's offset, or an enum's constant
};

#define FIELD(owner, field)                                                                                            \
    {typeid(moe_##owner).name(), #field, typeid(decltype(moe_##owner::field)).name(), sizeof(moe_##owner),             \
     offsetof(moe_##owner, field)}
#define CHOICE(word, constant) {typeid(constant).name(), word, "", sizeof(constant), constant}

// clang-format off
extern "C" const member moe_torch_members[] = {
    CHOICE("softmax", MOE_SCORE_SOFTMAX), CHOICE("topk_softmax", MOE_SCORE_TOPK_SOFTMAX),
    CHOICE("sigmoid", MOE_SCORE_SIGMOID), CHOICE("sqrt_softplus", MOE_SCORE_SQRT_SOFTPLUS),
    CHOICE("max", MOE_GROUP_MAX), CHOICE("top2", MOE_GROUP_TOP2),
    CHOICE("silu", MOE_SILU), CHOICE("gelu", MOE_GELU), CHOICE("gelu_tanh", MOE_GELU_TANH), CHOICE("relu2", MOE_RELU2),
    CHOICE("gpt_oss", MOE_GPT_OSS),
    CHOICE("situ", MOE_SITU),
    CHOICE("concat", MOE_GATE_CONCATENATED), CHOICE("interleaved", MOE_GATE_INTERLEAVED), CHOICE("none", MOE_GATE_NONE),

    FIELD(activation, function), FIELD(activation, gate), FIELD(activation, limit),
    FIELD(expert_weights, data), FIELD(expert_weights, bias),
    FIELD(row_map, tokens), FIELD(row_map, rows), FIELD(row_map, slot_to_row), FIELD(row_map, top_k),
    FIELD(slot_weights, data),

#define F(name) FIELD(gating_params, name)
    F(logits), F(ids), F(weights), F(tokens), F(experts), F(top_k), F(score), F(renormalize), F(scale), F(select_bias),
    F(groups), F(top_groups), F(group_score), F(local_experts),
#undef F
#define F(name) FIELD(gating_backward_params, name)
    F(logits), F(ids), F(weight_gradients), F(logit_gradients), F(tokens), F(experts), F(top_k), F(score),
    F(renormalize), F(scale),
#undef F
#define F(name) FIELD(plan_params, name)
    F(tokens), F(experts), F(ids), F(top_k), F(offsets), F(slot_to_row), F(row_to_token), F(workspace),
    F(workspace_bytes),
#undef F
#define F(name) FIELD(permute_params, name)
    F(map), F(width), F(in), F(out),
#undef F
#define F(name) FIELD(reorder_chunks_params, name)
    F(rows), F(width), F(chunks), F(sizes), F(order), F(row_map), F(in), F(out),
#undef F
#define F(name) FIELD(restore_chunks_params, name)
    F(rows), F(width), F(row_map), F(in), F(out),
#undef F
#define F(name) FIELD(gather_params, name)
    F(map), F(weights), F(width), F(in), F(out),
#undef F
#define F(name) FIELD(gather_backward_params, name)
    F(map), F(weights), F(width), F(out_grad), F(in), F(in_grad), F(weight_grads),
#undef F
#define F(name) FIELD(up_params, name)
    F(experts), F(hidden), F(intermediate), F(rows), F(offsets), F(weights), F(activation), F(in), F(row_to_token),
    F(tokens), F(out), F(batch_invariant),
#undef F
#define F(name) FIELD(down_params, name)
    F(experts), F(hidden), F(intermediate), F(rows), F(offsets), F(weights), F(in), F(out), F(batch_invariant),
#undef F
#define F(name) FIELD(layer_params, name)
    F(gating), F(hidden), F(intermediate), F(up), F(down), F(activation), F(in), F(out), F(batch_invariant),
    F(workspace), F(workspace_bytes),
#undef F
    {},
};
// clang-format on

static_assert(sizeof(moe_launch) == 16 && offsetof(moe_launch, stream) == 0 && offsetof(moe_launch, flags) == 8,
              "moe_torch/binding.py declares moe_launch, as it is passed by value");
