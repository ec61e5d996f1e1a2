/* What a layer refuses, and the size of its workspace. */
#include "layer/fixture.h"
#include "support/random.h"

static const layer_case sound = {
    .gating = {.tokens = 70, .experts = 8, .top_k = 2}, .hidden = 32, .intermediate = 16, .addend = true};

#define expect_refused(change, field)                                                                                  \
    do {                                                                                                               \
        layer_fixture changed = layer;                                                                                 \
        changed.device.change;                                                                                         \
        expect_refusal(call_layer(&changed, launch), field);                                                           \
    } while (0)

Test(refusals, each_names_its_field_and_launches_nothing) {
    const layer_fixture layer = make_layer(sound);
    char *const odd = (char *)layer.device.workspace + 1;
    const moe_launch launch = begin_capture(0);
    expect_refusal(layer_bf16(NULL, launch), "params");
    expect_refused(gating.tokens = -1, "tokens");
    expect_refused(gating.experts = 0, "experts");
    expect_refused(gating.top_k = 9, "top_k");
    expect_refused(gating.first_expert = 8, "first_expert");
    expect_refused(gating.logits = NULL, "logits");
    expect_refused(gating.ids = odd, "ids");
    expect_refused(hidden = 36, "hidden");
    expect_refused(intermediate = 0, "intermediate");
    expect_refused(activation.limit = -1, "activation.limit");
    expect_refused(up.data = NULL, "up.data");
    expect_refused(up.row_stride = 24, "up.row_stride");
    expect_refused(up.expert_stride = 32, "up.expert_stride");
    expect_refused(up.scales = layer.device.in, "up.scales");
    expect_refused(up.bias = odd, "up.bias");
    expect_refused(down.data = odd, "down.data");
    expect_refused(down.row_stride = 20, "down.row_stride");
    expect_refused(down.scales = layer.device.in, "down.scales");
    expect_refused(in = NULL, "in is");
    expect_refused(in_stride = 33, "in_stride");
    expect_refused(out = NULL, "out is");
    expect_refused(out_stride = 31, "out_stride");
    expect_refused(addend = odd, "addend");
    expect_refused(addend_stride = 1, "addend_stride");
    expect_refused(workspace = odd, "workspace is");
    expect_refused(workspace_bytes--, "workspace_bytes");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, buffers_may_neither_overlap_nor_overflow) {
    layer_case c = sound;
    c.residual = c.returns_routing = true;
    const layer_fixture layer = make_layer(c);
    const moe_layer_params *p = &layer.device;
    char *const last = (char *)p->workspace + p->workspace_bytes - 16;
    const moe_launch launch = begin_capture(0);
    expect_refused(in = last, "workspace overlaps");
    expect_refused(out = last, "workspace overlaps");
    expect_refused(addend = last, "workspace overlaps");
    expect_refused(residual = last, "workspace overlaps");
    expect_refused(gating.logits = last, "workspace overlaps");
    expect_refused(gating.ids = last, "workspace overlaps");
    expect_refused(workspace = (char *)p->in + 64, "workspace overlaps");
    expect_refused(gating.ids = p->gating.weights, "ids");
    expect_refused(gating.weights = p->out, "weights");
    expect_refused(gating.ids = (void *)p->in, "ids");

    const int64_t huge = INT64_MAX / 64 * 8;
    expect_refused(in_stride = huge, "in_stride");
    expect_refused(out_stride = huge, "out_stride");
    expect_refused(addend_stride = huge, "addend_stride");
    expect_refused(residual_stride = huge, "residual_stride");
    expect_refused(gating.logits_stride = huge, "logits_stride");
    expect_refused(up.row_stride = huge, "up.row_stride");
    expect_refused(down.expert_stride = huge, "down.expert_stride");
    expect_refused(gating.tokens = INT32_MAX, "tokens");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, a_whole_block_names_its_fields_too) {
    layer_case c = sound;
    c.addend = false, c.router = ROUTER_F32, c.shared.intermediate = 24, c.shared.gate = c.residual = true;
    const layer_fixture layer = make_layer(c);
    const char *const odd = (const char *)layer.device.in + 1;
    const moe_launch launch = begin_capture(0);
    expect_refused(gating.logits = layer.device.in, "router");
    expect_refused(router.data = odd, "router's data");
    expect_refused(router.row_stride = 34, "router's row_stride");
    expect_refused(router.bias = odd, "router's bias");
    expect_refused(shared.intermediate = 0, "shared.intermediate");
    expect_refused(shared.intermediate = 20, "shared.intermediate");
    expect_refused(shared.up.data = NULL, "shared.up.data");
    expect_refused(shared.down.row_stride = 16, "shared.down.row_stride");
    expect_refused(shared.up.scales = layer.device.in, "shared.up.scales");
    expect_refused(shared.gate = odd, "shared.gate");
    expect_refused(addend = layer.device.in, "addend");
    expect_refused(residual = odd, "residual");
    expect_refused(residual_stride = 1, "residual_stride");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, the_instantiation_has_its_limits) {
    layer_case many = sound, fp8 = sound;
    many.gating.experts = LAYER_MOST_EXPERTS + 1, many.gating.local_experts = 1;
    fp8.precision = LAYER_FP8;
    const layer_fixture too_many = make_layer(many), layer = make_layer(fp8);
    const moe_launch launch = begin_capture(0);
    expect_refusal(call_layer(&too_many, launch), "MaxExperts");
    expect_refusal(layer_bf16(&layer.device, launch), "up.format");
    expect_refused(down.scales = NULL, "down.scales");
    expect_refused(hidden = 24, "up.row_stride");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, no_tokens_need_no_buffers) {
    const moe_layer_params p = {.gating = {.experts = 3, .top_k = 1}, .hidden = 16, .intermediate = 16};
    const moe_launch launch = begin_capture(0);
    cr_assert_eq(moe_layer_workspace_bytes(&p), 0);
    expect_ok(layer_bf16(&p, launch));
    expect_ok(layer_bf16_fp8(&p, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(workspace, it_never_falls_as_tokens_are_added) {
    static const float any_scale = 1;
    for (int seed = 0; seed < 200; seed++) {
        random_seed(seed);
        moe_layer_params p = {.gating.experts = random_between(1, 200),
                              .hidden = 16 << random_between(0, 9),
                              .intermediate = 16 << random_between(0, 9),
                              .up.scales = one_in(2) ? &any_scale : NULL};
        p.gating.top_k = random_between(1, p.gating.experts);
        p.gating.local_experts = one_in(2) ? random_between(1, p.gating.experts) : 0;
        p.shared.intermediate = one_in(2) ? 16 << random_between(0, 12) : 0;
        size_t before = 0;
        for (p.gating.tokens = 1; p.gating.tokens < 2000; p.gating.tokens++) {
            const size_t bytes = moe_layer_workspace_bytes(&p);
            expect(bytes > 0 && bytes >= before, "seed %d: %zu bytes for %d tokens", seed, bytes, p.gating.tokens);
            before = bytes;
        }
    }
}

Test(workspace, it_holds_little_but_activations_and_results) {
    const moe_layer_params p = {
        .gating = {.tokens = 4096, .experts = 128, .top_k = 8}, .hidden = 2048, .intermediate = 768};
    cr_assert_leq(moe_layer_workspace_bytes(&p), 32768 * (768 + 2048) * 2 * 1.02);
}
