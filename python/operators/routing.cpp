// Gating, with its backward pass, and the plan.
#include "settings.h"

void read_scoring(call &c, moe_gating_params &g) {
    g.top_k = c.next_int();
    g.score = moe_score(c.next_word(score_words));
    g.renormalize = c.next_bool();
    g.scale = c.next_float(), g.epsilon = c.next_float(), g.soft_cap = c.next_float();
    g.logit_bias = c.next_converted(floats, {g.experts}).as<float>();
}

void read_routing(call &c, moe_gating_params &g, const shape &tokens, dtypes id_types) {
    read_scoring(c, g);
    g.groups = c.next_int(), g.top_groups = c.next_int();
    g.group_score = moe_group_score(c.next_word({"max", "top2"}));
    g.select_bias = c.next_converted(floats, {g.experts}).as<float>();
    g.given_ids = c.next_converted(id_types, tokens + g.top_k).data;
}

static tensor read_logits(call &c, moe_gating_params &g) {
    const tensor logits = c.next_converted(floats);
    g.logits = logits.data, g.tokens = logits.rows(), g.experts = logits.size(-1);
    return logits;
}

static void gate(call &c) {
    moe_gating_params p = {};
    const shape tokens = read_logits(c, p).leading();
    read_routing(c, p, tokens, integers);
    c.check(moe_gating_check_scoring(&p));
    // The weights come first, as torch.topk's values do: opcheck cannot differentiate the other order.
    p.weights = c.output(dtype::float32, tokens + p.top_k).data;
    p.ids = c.output(dtype::int64, tokens + p.top_k).data;
    c.run(moe_torch_gating, p);
}

static void gate_backward(call &c) {
    moe_gating_params g = {};
    const tensor logits = read_logits(c, g);
    read_scoring(c, g);
    moe_gating_backward_params p = {};
    p.logits = g.logits, p.tokens = g.tokens, p.experts = g.experts, p.top_k = g.top_k;
    p.score = g.score, p.renormalize = g.renormalize, p.epsilon = g.epsilon, p.scale = g.scale;
    p.soft_cap = g.soft_cap, p.logit_bias = g.logit_bias;
    p.ids = c.next_converted(integers, logits.leading() + g.top_k).data;
    p.weight_gradients = c.next_converted(floats, logits.leading() + g.top_k).data;
    p.logit_gradients = c.output(dtype::float32, logits.all()).data;
    c.run(moe_torch_gating_backward, p);
}

static void plan(call &c) {
    moe_plan_params p = {};
    const tensor ids = c.next_converted(integers);
    p.ids = ids.data, p.tokens = ids.rows(), p.top_k = ids.size(-1), p.experts = c.next_int();
    if (p.experts < 1 || p.experts > MOE_PLAN_MAX_EXPERTS) c.check(MOE_PLAN_BAD_EXPERTS);
    p.offsets = c.output(dtype::int32, {p.experts + 1}).as<int32_t>();
    p.slot_to_row = c.output(dtype::int32, ids.all()).as<int32_t>();
    p.row_to_token = c.output(dtype::int32, {ids.elements()}).as<int32_t>();
    p.workspace_bytes = moe_plan_workspace_bytes(&p);
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    c.run(moe_torch_plan, p);
}

static const operation operations[] = {
    {"gate(Tensor logits, " ROUTING ") -> (Tensor, Tensor)", gate},
    {"gate_backward(Tensor logits, " SCORING ", Tensor ids, Tensor weight_grads) -> Tensor", gate_backward},
    {"plan(Tensor ids, int experts) -> (Tensor, Tensor, Tensor)", plan},
};
