// The GEMMs on their own, forward and backward: the experts' two projections, and the router.
#include "settings.h"

#include <cuda_runtime_api.h>

tensor output_if(call &c, bool wanted, dtype type, const shape &sizes) {
    const tensor t = c.output(type, wanted ? sizes : shape{0});
    return wanted ? t : tensor{};
}

moe_expert_grads output_grads(call &c, dtype type, int32_t experts, int32_t out, int32_t in) {
    moe_expert_grads grads = {};
    grads.data = output_if(c, c.next_bool(), type, {experts, out, in}).data;
    grads.bias = output_if(c, c.next_bool(), type, {experts, out}).data;
    return grads;
}

// slot_to_row is for the backward pass, which sums each token's rows by it.
#define ROWS "Tensor x, Tensor offsets, Tensor? row_to_token, Tensor? slot_to_row, " EXPERTS

struct planned_rows {
    tensor x;
    moe_row_source source;
    moe_expert_rows plan;
    expert_weights experts;
    uint32_t *tile_counter;

    moe_status clear_counter(moe_launch launch) const { return cudaMemsetAsync(tile_counter, 0, 4, launch.stream); }
};

static planned_rows read_rows(call &c) {
    const tensor x = c.next_input(halves), offsets = c.next_tensor();
    const tensor row_to_token = c.next_input({dtype::int32}, {any}), slots = c.next_input({dtype::int32});
    if (!row_to_token != !slots) raise_value_error("row_to_token and slot_to_row go together");
    expect_shape(x, (slots ? slots.leading() : shape{any}) + any);
    const expert_weights e = read_experts(c, x);
    const int32_t rows = row_to_token ? row_to_token.size(0) : x.rows();
    return {x,
            {x.data, 0, row_to_token.as<int32_t>(), row_to_token ? x.rows() : 0},
            {e.count, rows, c.input(offsets, {dtype::int32}, {e.count + 1}).as<int32_t>(), nullptr},
            e,
            static_cast<uint32_t *>(c.scratch_bytes(4))};
}

template <typename Params>
static Params forward_params(const planned_rows &r, const moe_expert_weights &weights, bool batch_invariant) {
    Params p = {};
    p.experts = r.plan.experts, p.rows = r.plan.rows, p.offsets = r.plan.offsets;
    p.hidden = r.experts.hidden, p.intermediate = r.experts.intermediate;
    p.weights = weights, p.batch_invariant = batch_invariant, p.tile_counter = r.tile_counter;
    return p;
}

static void project(call &c) {
    const planned_rows r = read_rows(c);
    const bool batch_invariant = c.next_bool();
    auto up = forward_params<moe_up_params>(r, r.experts.up, batch_invariant);
    auto down = forward_params<moe_down_params>(r, r.experts.down, batch_invariant);
    up.activation = r.experts.activation;
    up.in = r.x.data, up.row_to_token = r.source.row_to_token, up.tokens = r.source.tokens;
    down.in = up.out = c.scratch(r.x.type, {up.rows, up.intermediate}).data;
    down.out = c.output(r.x.type, {up.rows, up.hidden}).data;
    up.pre_activation = output_if(c, c.next_bool(), r.x.type, {up.rows, r.experts.projected()}).data;

    const expert_launchers &launchers = expert_launchers_for(r.x.name, r.x.type);
    c.run([&](moe_launch launch) {
        MOE_TRY(r.clear_counter(launch));
        MOE_TRY(launchers.up(&up, launch));
        return launchers.down(&down, launch);
    });
}

template <typename Params>
static Params backward_params(const planned_rows &r, const moe_expert_weights &weights) {
    Params p = {};
    p.plan = r.plan, p.hidden = r.experts.hidden, p.intermediate = r.experts.intermediate;
    p.weights = weights, p.activation = r.experts.activation, p.tile_counter = r.tile_counter;
    return p;
}

// The first result has a row of x's gradient for each of the plan's rows.
static void project_backward(call &c) {
    const planned_rows r = read_rows(c);
    const dtype type = r.x.type;
    const int32_t rows = r.plan.rows, hidden = r.experts.hidden, intermediate = r.experts.intermediate;
    const int32_t projected = r.experts.projected();

    auto down = backward_params<moe_down_backward_params>(r, r.experts.down);
    auto up = backward_params<moe_up_backward_params>(r, r.experts.up);
    down.pre_activation = c.next_input({type}, {rows, projected}).data;
    down.out_grad.data = c.next_input({type}, {rows, hidden}).data;
    up.pre_activation_grad = down.pre_activation_grad = c.scratch(type, {rows, projected}).data;
    down.activations = c.scratch(type, {rows, intermediate}).data;
    up.in_grad = output_if(c, c.next_bool(), type, {rows, hidden}).data;

    const auto weights_params = [&](const void *out_grad, int32_t out, moe_row_source in, int32_t in_width) {
        return moe_weights_backward_params{r.plan,
                                           out,
                                           in_width,
                                           {out_grad, 0, nullptr, 0},
                                           in,
                                           {},
                                           output_grads(c, type, r.plan.experts, out, in_width),
                                           r.tile_counter};
    };
    const moe_weights_backward_params weights[] = {
        weights_params(up.pre_activation_grad, projected, r.source, hidden),
        weights_params(down.out_grad.data, hidden, {down.activations, 0, nullptr, 0}, intermediate)};

    const expert_launchers &launchers = expert_launchers_for(r.x.name, type);
    c.run([&](moe_launch launch) -> moe_status {
        MOE_TRY(r.clear_counter(launch));
        MOE_TRY(launchers.down_backward(&down, launch));
        if (up.in_grad) MOE_TRY(launchers.up_backward(&up, launch));
        for (const moe_weights_backward_params &p : weights)
            if (p.grads.data || p.grads.bias) MOE_TRY(launchers.weights_backward(&p, launch));
        return MOE_OK;
    });
}

// "Tensor x, Tensor router, Tensor? router_bias". Returns x.
template <typename Params>
static tensor read_router(call &c, Params &p) {
    const tensor x = c.next_input(halves), router = c.next_input({x.type, dtype::float32}, {any, x.size(-1)});
    p.tokens = x.rows(), p.experts = router.size(0), p.hidden = x.size(-1), p.in = x.data;
    p.weights = {router.data, 0, c.next_input({router.type}, {p.experts}).data, router.type == dtype::float32};
    return x;
}

static void router(call &c) {
    moe_router_params p = {};
    const tensor x = read_router(c, p);
    p.batch_invariant = c.next_bool();
    p.logits = c.output(dtype::float32, x.leading() + p.experts).data;
    c.run(expert_launchers_for(x.name, x.type).router, p);
}

static void router_backward(call &c) {
    moe_router_backward_params p = {};
    const tensor x = read_router(c, p);
    const dtype type = p.weights.f32 ? dtype::float32 : x.type;
    p.logit_grads = c.next_converted(floats, x.leading() + p.experts).data;
    p.in_grad = output_if(c, c.next_bool(), x.type, x.all()).data;
    p.grads.data = output_if(c, c.next_bool(), type, {p.experts, p.hidden}).data;
    p.grads.bias = output_if(c, c.next_bool(), type, {p.experts}).data;
    p.grads.f32 = p.weights.f32;
    p.workspace_bytes = moe_router_backward_workspace_bytes(&p);
    p.workspace = c.scratch_bytes(p.workspace_bytes);
    c.run(expert_launchers_for(x.name, x.type).router_backward, p);
}

// clang-format off
static const operation operations[] = {
    {"project(" ROWS ", bool batch_invariant, bool keep) -> (Tensor, Tensor)", project},
    {"project_backward(" ROWS ", Tensor pre_activation, Tensor out_grad, " WANTED
     ") -> (Tensor, Tensor, Tensor, Tensor, Tensor)", project_backward},
    {"router(Tensor x, Tensor router, Tensor? router_bias, bool batch_invariant) -> Tensor", router},
    {"router_backward(Tensor x, Tensor router, Tensor? router_bias, Tensor logit_grads, bool want_x, bool want_router, "
     "bool want_bias) -> (Tensor, Tensor, Tensor)", router_backward},
};
// clang-format on
