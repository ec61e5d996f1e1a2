#include "layer/fixture.h"

#include "reference/gating.h"
#include "reference/layer.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

const layer_instance layer_instances[] = {
    [LAYER_BF16] = {BF16, MOE_FORMAT_16_BIT, MOE_FORMAT_16_BIT, layer_bf16, routed_layer_bf16, sizeof(int32_t)},
    [LAYER_F16] = {F16, MOE_FORMAT_16_BIT, MOE_FORMAT_16_BIT, .gated = layer_f16},
    [LAYER_FP8] = {BF16, MOE_FORMAT_FP8, MOE_FORMAT_FP8, layer_bf16_fp8, routed_layer_bf16_fp8, sizeof(int64_t)},
    [LAYER_F16_FP8] = {F16, MOE_FORMAT_FP8, MOE_FORMAT_FP8, .gated = layer_f16_fp8},
    [LAYER_MXFP4] = {BF16, MOE_FORMAT_MXFP4, MOE_FORMAT_16_BIT, .gated = layer_bf16_mxfp4},
    [LAYER_NVFP4] = {BF16, MOE_FORMAT_NVFP4, MOE_FORMAT_NVFP4, .gated = layer_bf16_nvfp4},
    [LAYER_F16_INT4] = {F16, MOE_FORMAT_INT4, MOE_FORMAT_16_BIT, .gated = layer_f16_int4},
    [LAYER_INT8] = {BF16, MOE_FORMAT_INT8, MOE_FORMAT_INT8, .gated = layer_bf16_int8},
};

void shrink_chip(void) { setenv("MOE_EMULATE_SMS", "3", 1); }

int chip_architecture(void) {
    int major = 0, minor = 0;
    expect_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    expect_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
    return 10 * major + minor;
}

layer_case small_layer(layer_precision precision, int tokens, int experts, int top_k) {
    return (layer_case){.precision = precision,
                        .hidden = 64,
                        .intermediate = 32,
                        .gating = {.tokens = tokens, .experts = experts, .top_k = top_k, .renormalize = true}};
}

layer_case random_layer(layer_precision precision, int tokens) {
    const moe_weight_format format = layer_instances[precision].format;
    const int experts = random_between(1, 20), unit = moe_format_width_unit(format), units = unit == 8 ? 18 : 5;
    layer_case c = small_layer(precision, tokens, experts, random_between(1, (int)moe_min(experts, 5)));
    c.hidden = unit * random_between(1, units), c.intermediate = unit * random_between(1, units);
    c.recipe = random_weights_recipe(format);
    c.gating.score = random_between(MOE_SCORE_SOFTMAX, MOE_SCORE_SQRT_SOFTPLUS);
    c.gating.scale = one_in(3) ? 2.5F : 0;
    c.gating.shared_experts = one_in(4);
    c.gating.first_expert = one_in(4) ? random_between(0, experts - 1) : 0;
    c.activation = (moe_activation){random_between(MOE_SILU, MOE_GPT_OSS), random_between(0, MOE_GATE_NONE), 0};
    c.weight_input = one_in(3), c.batch_invariant = one_in(5), c.weight_only = one_in(4);
    c.bias = one_in(2), c.select_bias = one_in(2), c.residual = one_in(2);
    c.router = random_between(GIVEN_LOGITS, ROUTER_F32);
    if (one_in(2))
        c.shared.intermediate = unit * random_between(1, units), c.shared.gate = one_in(2), c.shared.sliced = one_in(2);
    c.addend = !c.shared.intermediate && one_in(2), c.addend_factors = c.addend && one_in(2);
    c.returns_routing = one_in(2), c.skewed = one_in(3);
    c.gap = 8 * one_in(2), c.launch_flags = one_in(2) ? MOE_LAUNCH_PDL : 0;
    return c;
}

static weights_shape up_shape(const layer_fixture *layer, int experts, int intermediate) {
    return up_weights_shape(layer_type(&layer->is), experts, layer->host.hidden, intermediate,
                            layer->host.activation.gate);
}

static weights_shape down_shape(const layer_fixture *layer, int experts, int intermediate) {
    return down_weights_shape(layer_type(&layer->is), experts, layer->host.hidden, intermediate);
}

static void make_weights(layer_fixture *layer) {
    const layer_case *c = &layer->is;
    const layer_instance *instance = &layer_instances[c->precision];
    moe_layer_params *p = &layer->host;
    const int experts = moe_gating_id_count(&p->gating);
    weights_recipe recipe = c->recipe;
    recipe.format = instance->format, recipe.bias = c->bias;
    if (moe_format_is_integer(recipe.format) && !recipe.scale_type) recipe.scale_type = MOE_WEIGHT_SCALE_F16;
    p->up = random_weights(recipe, up_shape(layer, experts, c->intermediate));
    p->down = random_weights(recipe, down_shape(layer, experts, c->intermediate));

    if (c->router) {
        const number_type type = c->router == ROUTER_F32 ? F32 : instance->type;
        p->router.data = random_array(type, (int64_t)p->gating.experts * c->hidden, 1 / sqrt(c->hidden));
        p->router.bias = c->bias ? random_array(type, p->gating.experts, 0.5) : NULL;
        p->router.f32 = type == F32;
    }
    if (!c->shared.intermediate) return;
    if (instance->shared_format != instance->format)
        recipe = (weights_recipe){.format = instance->shared_format, .bias = c->bias};
    p->shared = (moe_shared_expert){
        c->shared.intermediate, random_weights(recipe, up_shape(layer, 1, c->shared.intermediate)),
        random_weights(recipe, down_shape(layer, 1, c->shared.intermediate)),
        c->shared.gate ? random_array(instance->type, c->hidden, 1 / sqrt(c->hidden)) : NULL, c->shared.sliced};
}

size_t layer_out_bytes(const layer_fixture *layer) {
    return sizeof(uint16_t) * layer->host.gating.tokens * (layer->host.hidden + layer->is.gap);
}

static void make_inputs(layer_fixture *layer) {
    const layer_case *c = &layer->is;
    const int tokens = c->gating.tokens, experts = c->gating.experts, live = tokens - c->nan_tokens;
    const size_t pitch = c->hidden + c->gap;
    float *logits = random_array(F32, (int64_t)tokens * experts, 1);
    uint16_t *in = random_array(layer_type(c), (int64_t)layer_out_bytes(layer) / 2, 1);
    for (int i = 0; i < tokens * experts && c->skewed; i++)
        logits[i] += experts - i % experts <= c->gating.top_k ? 4 : 0;
    memset(logits + live * experts, POISON, sizeof(float) * c->nan_tokens * experts);
    memset(in + live * pitch, POISON, sizeof *in * c->nan_tokens * pitch);
    layer->host.gating.logits = c->router ? NULL : logits;
    layer->host.in = in;
}

layer_fixture make_layer(layer_case c) {
    const int64_t stride = c.gap ? c.hidden + c.gap : 0;
    layer_fixture layer = {c,
                           {.gating = c.gating,
                            .hidden = c.hidden,
                            .intermediate = c.intermediate,
                            .activation = c.activation,
                            .weight_input = c.weight_input,
                            .in_stride = stride,
                            .out_stride = stride,
                            .addend_stride = stride,
                            .residual_stride = stride,
                            .batch_invariant = c.batch_invariant,
                            .weight_only = c.weight_only},
                           .device.in = NULL};
    moe_layer_params *p = &layer.host;
    make_weights(&layer);
    make_inputs(&layer);
    describe_case("precision %d, %d tokens, %d of %d experts, %d x %d, shared %d, %s", c.precision, c.gating.tokens,
                  c.gating.top_k, c.gating.experts, c.hidden, c.intermediate, c.shared.intermediate,
                  weights_description(&p->up));

    const int64_t elements = (int64_t)layer_out_bytes(&layer) / 2;
    if (c.select_bias) p->gating.select_bias = random_array(F32, c.gating.experts, 0.1);
    if (c.addend) p->addend = random_array(layer_type(&c), elements, 1);
    if (c.addend_factors) p->addend_factors = random_array(F32, c.gating.tokens, 1);
    if (c.residual) p->residual = random_array(layer_type(&c), elements, 1);
    if (c.repeats_ids) {
        int32_t *ids = host_zeros(sizeof *ids * c.gating.tokens * c.gating.top_k);
        for (int i = 0; i < c.gating.tokens * c.gating.top_k; i++) ids[i] = one_in(4) ? 0 : c.gating.experts - 1;
        p->gating.given_ids = ids;
    }
    upload_layer(&layer);
    return layer;
}

static void *copy_of(const void *host, size_t bytes) { return host ? to_device(host, bytes) : NULL; }

static void upload_gating(moe_gating_params *g, bool returns_routing) {
    const size_t tokens = g->tokens, experts = g->experts, slot_bytes = sizeof(float) * tokens * moe_gating_slots(g);
    g->logits = copy_of(g->logits, sizeof(float) * tokens * experts);
    g->select_bias = copy_of(g->select_bias, sizeof(float) * experts);
    g->given_ids = copy_of(g->given_ids, sizeof(int32_t) * tokens * g->top_k);
    g->expert_map = copy_of(g->expert_map, sizeof(int32_t) * experts * moe_max(g->replica_maps, 1));
    g->finished = copy_of(g->finished, tokens);
    g->live_tokens = copy_of(g->live_tokens, sizeof(int32_t));
    g->ids = returns_routing ? device_filled(slot_bytes, 0x7F) : NULL;
    g->weights = returns_routing ? device_poisoned(slot_bytes) : NULL;
}

void upload_layer(layer_fixture *layer) {
    moe_layer_params p = layer->host;
    const size_t bytes = layer_out_bytes(layer), router_bytes = (size_t)p.gating.experts * (p.router.f32 ? 4 : 2);
    const int experts = moe_gating_id_count(&p.gating);
    upload_gating(&p.gating, layer->is.returns_routing);
    p.up = weights_to_device(&p.up, up_shape(layer, experts, p.intermediate));
    p.down = weights_to_device(&p.down, down_shape(layer, experts, p.intermediate));
    p.router.data = copy_of(p.router.data, router_bytes * p.hidden);
    p.router.bias = copy_of(p.router.bias, router_bytes);
    if (p.shared.intermediate) {
        p.shared.up = weights_to_device(&p.shared.up, up_shape(layer, 1, p.shared.intermediate));
        p.shared.down = weights_to_device(&p.shared.down, down_shape(layer, 1, p.shared.intermediate));
        p.shared.gate = copy_of(p.shared.gate, sizeof(uint16_t) * p.hidden);
    }
    p.in = copy_of(p.in, bytes);
    p.addend = copy_of(p.addend, bytes);
    p.addend_factors = copy_of(p.addend_factors, sizeof(float) * p.gating.tokens);
    p.residual = copy_of(p.residual, bytes);
    p.out = device_poisoned(bytes);
    p.workspace_bytes = moe_layer_workspace_bytes(&p);
    p.workspace = device_poisoned(p.workspace_bytes);
    layer->device = p;
}

void renew_inputs(layer_fixture *layer) {
    const moe_gating_params *gating = &layer->host.gating;
    make_inputs(layer);
    if (gating->logits)
        overwrite_device((void *)layer->device.gating.logits, gating->logits,
                         sizeof(float) * gating->tokens * gating->experts);
    overwrite_device((void *)layer->device.in, layer->host.in, layer_out_bytes(layer));
    expect_cuda(cudaMemset(layer->device.out, POISON, layer_out_bytes(layer)));
    expect_cuda(cudaMemset(layer->device.workspace, POISON, layer->device.workspace_bytes));
}

moe_status call_layer(const layer_fixture *layer, moe_launch launch) {
    return layer_instances[layer->is.precision].gated(&layer->device, launch);
}

capture capture_layer(const layer_fixture *layer) {
    const moe_launch launch = begin_capture(layer->is.launch_flags);
    expect_ok(call_layer(layer, launch));
    return end_capture(launch);
}

static moe_gating_params routing_of(moe_layer_params p, number_type type) {
    const size_t bytes = sizeof(float) * p.gating.tokens * moe_gating_slots(&p.gating);
    p.gating.ids = host_zeros(bytes), p.gating.weights = host_zeros(bytes);
    reference_layer_routing(&p, type);
    return p.gating;
}

moe_routed_layer_params routed_params(const layer_fixture *layer) {
    const moe_gating_params *host = &layer->host.gating;
    moe_layer_params engine = layer->host;
    engine.gating = (moe_gating_params){.logits = host->logits,
                                        .tokens = host->tokens,
                                        .experts = host->experts,
                                        .top_k = host->top_k,
                                        .score = host->score,
                                        .renormalize = host->renormalize,
                                        .select_bias = host->select_bias,
                                        .groups = host->groups,
                                        .top_groups = host->top_groups,
                                        .group_score = host->group_score,
                                        .given_ids = host->given_ids};
    const moe_gating_params chosen = routing_of(engine, layer_type(&layer->is));
    const size_t slots = (size_t)host->tokens * host->top_k, id_size = layer_instances[layer->is.precision].id_size;
    void *ids = host_zeros(slots * id_size);
    for (size_t i = 0; i < slots; i++) id_store(id_size, ids, (int64_t)i, ((const int32_t *)chosen.ids)[i]);

    moe_routed_layer_params p = layer->device;
    moe_gating_params *g = &p.gating;
    p.router = (moe_router_weights){0};
    g->logits = g->given_ids = g->select_bias = NULL;
    g->score = MOE_SCORE_SOFTMAX, g->group_score = MOE_GROUP_MAX, g->renormalize = false, g->groups = g->top_groups = 0;
    g->ids = to_device(ids, slots * id_size);
    g->weights = to_device(chosen.weights, slots * sizeof(float));
    p.workspace_bytes = moe_routed_layer_workspace_bytes(&p);
    p.workspace = device_poisoned(p.workspace_bytes);
    return p;
}

/* The manual's rule. */
static bool meets_fp8_tokens(const moe_layer_params *p, const moe_expert_weights *up, int intermediate) {
    const moe_gate_layout gate = p->activation.gate;
    const bool blocks_mix_gate_and_up = up->fp8_scaling == MOE_FP8_FUSED_BLOCK && gate != MOE_GATE_NONE &&
                                        (gate == MOE_GATE_INTERLEAVED || intermediate % 128);
    return moe_format_of(up) == MOE_FORMAT_FP8 && !p->weight_only && chip_architecture() >= 89 &&
           (p->gating.tokens > 8 || p->batch_invariant) && !blocks_mix_gate_and_up;
}

/* As docs/experts.md has it. */
static bool splits_shared_k(const moe_layer_params *p, number_type type) {
    int multiprocessors = 0;
    expect_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    const int64_t tiles = moe_ceil_div(p->gating.tokens, 8) *
                          moe_ceil_div(p->shared.intermediate, p->activation.gate == MOE_GATE_NONE ? 256 : 128);
    return type == BF16 && !p->batch_invariant && 2 * tiles <= multiprocessors;
}

layer_reference reference_of(const layer_fixture *layer) {
    moe_layer_params p = layer->host;
    const size_t bytes = sizeof(double) * p.gating.tokens * p.hidden;
    const bool fp8_tokens = meets_fp8_tokens(&p, &p.up, p.intermediate);
    const layer_arithmetic arithmetic = {layer_type(&layer->is), fp8_tokens,
                                         fp8_tokens && !splits_shared_k(&p, layer_type(&layer->is)) &&
                                             meets_fp8_tokens(&p, &p.shared.up, p.shared.intermediate)};
    p.gating = routing_of(p, arithmetic.type);
    const layer_reference want = {p.gating.ids, p.gating.weights, host_zeros(bytes), host_zeros(bytes)};
    reference_layer(&p, arithmetic, want.values, want.bounds);
    return want;
}

static void expect_reference_routing(const moe_gating_params *device, const layer_reference *want, int tokens) {
    const size_t slots = (size_t)tokens * moe_gating_slots(device);
    const float *weights = to_host(device->weights, slots * sizeof(float));
    expect_same_bytes(to_host(device->ids, slots * sizeof(int32_t)), want->ids, slots * sizeof(int32_t));
    for (size_t i = 0; i < slots; i++)
        expect(is_close(weights[i], want->weights[i], 1e-5 * want->weights[i]), "weight %zu is %g, not %g", i,
               weights[i], want->weights[i]);
}

void expect_reference_layer(const layer_fixture *layer) {
    const layer_reference want = reference_of(layer);
    const int tokens = layer->host.gating.tokens - layer->is.nan_tokens, hidden = layer->host.hidden,
              gap = layer->is.gap;
    if (layer->device.gating.ids) expect_reference_routing(&layer->device.gating, &want, tokens);

    const uint16_t *row = to_host(layer->device.out, layer_out_bytes(layer));
    for (int64_t token = 0, i = 0; token < tokens; token++, row += hidden + gap) {
        for (int column = 0; column < hidden; column++, i++) {
            const double got = number_load(layer_type(&layer->is), row, column);
            expect(is_close(got, want.values[i], want.bounds[i]), "out[%d][%d] is %.7g, not %.7g within %.3g",
                   (int)token, column, got, want.values[i], want.bounds[i]);
        }
        for (int column = hidden; column < hidden + gap; column++)
            expect(row[column] == UINT16_MAX, "the gap after token %d is written", (int)token);
    }
}

capture check_layer(layer_case c) {
    const layer_fixture layer = make_layer(c);
    const capture captured = capture_layer(&layer);
    replay(&captured);
    expect_reference_layer(&layer);
    release_buffers();
    return captured;
}
