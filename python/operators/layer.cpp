// The whole layer: for inference in one call, and as the two passes of training.
#include "settings.h"

#define PLACEMENT                                                                                                      \
    "int? first_expert, Tensor? expert_map, int shared_experts, float shared_weight, bool weight_input, "              \
    "Tensor? finished, Tensor? live_tokens, bool batch_invariant"
#define INFERENCE                                                                                                      \
    "bool weight_only, Tensor? residual, " OPTIONAL_PROJECTION("shared_up") ", " OPTIONAL_PROJECTION(                  \
        "shared_down") ", Tensor? shared_gate=None, bool shared_sliced=False"

// EXPERTS and PLACEMENT. `scored` has a column for each of the model's experts, or is absent after the caller's router.
static void read_layer(call &c, const tensor &x, moe_layer_params &p, const tensor &scored = {}) {
    const expert_weights e = read_experts(c, x);
    p.hidden = e.hidden, p.intermediate = e.intermediate;
    p.up = e.up, p.down = e.down, p.activation = e.activation;
    p.in = x.data;

    moe_gating_params &g = p.gating;
    const std::optional<int32_t> first = c.next_optional_int();
    const tensor map = c.next_converted({dtype::int32, dtype::int64});
    g.tokens = x.rows();
    g.first_expert = first.value_or(0);
    g.shared_experts = c.next_int(), g.shared_weight = c.next_float();
    if (e.count == 0) raise_value_error("down has no experts");
    if (g.shared_experts < 0 || g.shared_experts >= e.count)
        raise_value_error("shared_experts must be from 0 to one less than the number of experts in down");
    g.local_experts = e.count - g.shared_experts;
    if (!scored)
        g.experts =
            map ? map.size(-1) : narrow("first_expert", " ends at ", moe_max(g.first_expert, 0) + g.local_experts);
    if (map) {
        expect_shape(map, map.dim == 1 ? shape{g.experts} : shape{moe_max(map.size(0), 1), g.experts});
        g.expert_map = map.as<int32_t>();
        g.replica_maps = map.dim == 1 ? 0 : map.size(0);
    } else if (!first && g.experts != g.local_experts) {
        raise_shape_error(scored, p.router.data ? shape{g.local_experts, p.hidden} : x.leading() + g.local_experts);
    }

    p.weight_input = c.next_bool();
    const tensor finished = c.next_tensor(), live_tokens = c.next_tensor();
    if (finished) g.finished = c.input(finished, {dtype::boolean}, x.per_row()).as<bool>();
    if (live_tokens) g.live_tokens = c.input(live_tokens, {dtype::int32}, {1}).as<int32_t>();
    p.batch_invariant = c.next_bool();
}

static void read_ids_and_weights(call &c, const tensor &x, moe_gating_params &gating) {
    const tensor ids = c.next_converted(integers, x.leading() + any);
    gating.ids = ids.data;
    gating.weights = c.next_converted(floats, ids.all()).data;
    gating.top_k = ids.size(-1);
}

static void read_shared_expert(call &c, const tensor &x, moe_layer_params &p) {
    const stored_weights up = read_weights(c), down = read_weights(c);
    if (!up.data && !down.data) return;
    if (!up.data || !down.data) raise_value_error("shared_up and shared_down go together");
    expect_shape(down.data, {1, any, any});
    const expert_weights e = checked_experts(c, up, down, p.activation, p.hidden, x.type);
    p.shared = {e.intermediate, e.up, e.down, c.next_input({x.type}, {p.hidden}).data, c.next_bool()};
}

static void infer(call &c, const tensor &x, moe_layer_params &p, bool routed) {
    p.weight_only = c.next_bool();
    if (const tensor residual = c.next_tensor()) p.residual = c.input(residual, {x.type}, x.all()).data;
    read_shared_expert(c, x, p);
    c.check(routed ? moe_routed_layer_shape_check(&p) : moe_layer_shape_check(&p));
    p.out = c.output(x.type, x.all()).data;
    p.workspace_bytes = routed ? moe_routed_layer_workspace_bytes(&p) : moe_layer_workspace_bytes(&p);
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    if (p.gating.tokens) c.run(expert_launchers_for(x.name, x.type).layer, p);
}

static void layer(call &c) {
    moe_layer_params p = {};
    const tensor x = c.next_input(halves), logits = c.next_converted(floats, x.leading() + any);
    const tensor router = c.next_input({x.type, dtype::float32}, {any, x.size(-1)});
    if (!logits == !router) raise_value_error("give either logits or router");
    p.gating.experts = logits ? logits.size(-1) : router.size(0);
    p.gating.logits = logits.data;
    p.router = {router.data, 0, c.next_input({router.type}, {p.gating.experts}).data, router.type == dtype::float32};
    read_routing(c, p.gating, x.leading(), {dtype::int32, dtype::int64});
    read_layer(c, x, p, logits ? logits : router);
    infer(c, x, p, false);
}

static void routed_layer(call &c) {
    moe_layer_params p = {};
    const tensor x = c.next_input(halves);
    read_ids_and_weights(c, x, p.gating);
    read_layer(c, x, p);
    infer(c, x, p, true);
}

// At least moe_layer_saved_bytes(), and linear in the tokens, so that fakes.py can state it for a symbolic count.
static int64_t saved_bytes(const moe_layer_params &p) {
    const int64_t slots = int64_t(p.gating.tokens) * moe_gating_slots(&p.gating);
    return slots * (2 * moe_activation_inputs(p.activation, p.intermediate) + 20) +
           4 * int64_t(moe_gating_id_count(&p.gating)) + 4096;
}

static void layer_forward(call &c) {
    moe_routed_layer_forward_params p = {};
    const tensor x = c.next_input(halves);
    read_ids_and_weights(c, x, p.layer.gating);
    read_layer(c, x, p.layer);
    p.capacity = c.next_int();
    c.check(moe_routed_layer_shape_check(&p.layer));
    p.layer.out = c.output(x.type, x.all()).data;
    p.saved_bytes = size_t(saved_bytes(p.layer));
    p.saved = c.output(dtype::uint8, {int64_t(p.saved_bytes)}).data;
    p.layer.workspace_bytes = moe_layer_forward_workspace_bytes(&p);
    p.layer.workspace = c.scratch_bytes(p.layer.workspace_bytes);
    c.run(expert_launchers_for(x.name, x.type).forward, p);
}

static void layer_backward(call &c) {
    moe_routed_layer_backward_params p = {};
    moe_layer_params &layer = p.forward.layer;
    const tensor x = c.next_input(halves);
    layer.gating.top_k = c.next_int();
    read_layer(c, x, layer);
    p.forward.capacity = c.next_int();
    c.check(moe_routed_layer_shape_check(&layer));
    p.forward.saved_bytes = size_t(saved_bytes(layer));
    p.forward.saved = c.next_input({dtype::uint8}, {int64_t(p.forward.saved_bytes)}).data;
    p.out_grad = c.next_input({x.type}, x.all()).data;

    const int32_t experts = moe_gating_id_count(&layer.gating);
    const auto projected = int32_t(moe_activation_inputs(layer.activation, layer.intermediate));
    p.in_grad = output_if(c, c.next_bool(), x.type, x.all()).data;
    p.up = output_grads(c, x.type, experts, projected, layer.hidden);
    p.down = output_grads(c, x.type, experts, layer.hidden, layer.intermediate);
    p.weight_grads = output_if(c, c.next_bool(), dtype::float32, x.leading() + layer.gating.top_k).as<float>();
    p.workspace_bytes = moe_layer_backward_workspace_bytes(&p.forward);
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    c.run(expert_launchers_for(x.name, x.type).backward, p);
}

// clang-format off
static const operation operations[] = {
    {"layer(Tensor x, Tensor? logits, Tensor? router, Tensor? router_bias, " ROUTING ", " EXPERTS ", " PLACEMENT ", "
     INFERENCE ") -> Tensor", layer},
    {"routed_layer(Tensor x, Tensor ids, Tensor weights, " EXPERTS ", " PLACEMENT ", " INFERENCE ") -> Tensor",
     routed_layer},
    {"layer_forward(Tensor x, Tensor ids, Tensor weights, " EXPERTS ", " PLACEMENT ", int capacity) -> (Tensor, Tensor)",
     layer_forward},
    {"layer_backward(Tensor x, int top_k, " EXPERTS ", " PLACEMENT ", int capacity, Tensor saved, Tensor out_grad, "
     WANTED ", bool want_weights) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)", layer_backward},
};
// clang-format on
