#include "dispatch/case.h"
#include "reference/quant.h"

/* Token order, with the scales in the same layout as the result's. */
static moe_quant_params quant_of_tokens(const dispatch_call *call, void *(*allocate)(size_t, int)) {
    moe_quant_params quant = call->p.quant;
    quant.rows = call->p.gating.tokens;
    quant.out_stride = 0;
    quant.out = allocate((size_t)quant.rows * quant.width, POISON);
    quant.scales.data = allocate(moe_scales_bytes(&quant.scales, 1, quant.rows, quant.width), POISON);
    return quant;
}

static void run_separately(const dispatch_call *call) {
    const dispatch_instance *run = call->instance;
    moe_plan_params plan = moe_dispatch_plan(&call->p);
    expect_ok(run->gating(&call->p.gating, default_launch));
    expect_ok(run->plan(&plan, default_launch));
    if (run->mode == MOE_DISPATCH_ROUTE || plan.tokens == 0) return;

    moe_quant_params quant = call->p.quant;
    moe_permute_params permute = moe_dispatch_permute(&call->p);
    quant.rows = plan.tokens;
    if (run->mode == MOE_DISPATCH_QUANT_PERMUTE) {
        permute.width = quant.width, permute.out = quant.out, permute.out_stride = quant.out_stride;
        permute.out_scales = quant.scales;
        quant = quant_of_tokens(call, device_filled);
        permute.in = quant.out, permute.in_scales = quant.scales;
    }
    if (run->quant) expect_ok(run->quant(&quant, default_launch));
    if (run->permute) expect_ok(run->permute(&permute, default_launch));
}

static void expect_separate_calls_agree(const dispatch_call *call) {
    const dispatch_call twin = twin_of(call);
    run_separately(&twin);
    for (int i = 0; i < call->output_count; i++) {
        const size_t bytes = call->outputs[i].bytes;
        expect_same_bytes_at(__FILE__, __LINE__, call->outputs[i].name, to_host(call->outputs[i].device, bytes),
                             to_host(twin.outputs[i].device, bytes), bytes);
    }
}

static void *host_copy(const void *device, size_t bytes) { return device ? to_host(device, bytes) : NULL; }

static void expect_reference_ids(const dispatch_call *call, const void *ids) {
    const gating_types types = call->instance->gating_types;
    moe_gating_params g = call->p.gating;
    const size_t token_bytes = moe_gating_slots(&g) * types.id_size;
    const int64_t logits = (g.tokens - 1) * moe_stride(g.logits_stride, g.experts) + g.experts;
    g.logits = to_host(g.logits, logits * number_size(types.logit));
    g.select_bias = host_copy(g.select_bias, g.experts * sizeof(float));
    g.given_ids = host_copy(g.given_ids, g.tokens * g.top_k * types.id_size);
    g.expert_map = host_copy(g.expert_map, g.experts * sizeof(int32_t));
    g.finished = host_copy(g.finished, g.tokens);
    g.live_tokens = host_copy(g.live_tokens, sizeof(int32_t));
    g.ids = host_zeros(g.tokens * token_bytes), g.weights = host_zeros(g.tokens * token_bytes);
    g.mask = NULL, g.probabilities = NULL;
    double *margins = host_zeros(g.tokens * sizeof *margins);
    reference_gating(&g, types, margins);
    for (int t = 0; t < g.tokens; t++)
        if (margins[t] > gating_safe_margin)
            expect_same_bytes((const char *)ids + t * token_bytes, (char *)g.ids + t * token_bytes, token_bytes);
}

static bool is_same_number(double a, double b) { return a == b || (isnan(a) && isnan(b)); }

/* Each live slot's row holds its token, or the reference's codes and scales for it. */
static void expect_reference_rows(const dispatch_call *call) {
    const dispatch_instance *types = call->instance;
    const row_buffers rows = rows_of(call);
    const int tokens = call->p.gating.tokens, width = call->c.width;
    const int top_k = types->permute ? moe_gating_slots(&call->p.gating) : 1;
    const int32_t *slot_to_row =
        types->permute ? to_host(call->p.plan.slot_to_row, tokens * top_k * sizeof(int32_t)) : NULL;
    const int64_t out_rows = types->permute ? moe_dispatch_rows(&call->p) : tokens;
    const size_t size = number_size(types->out);
    const char *in = to_host(rows.in, ((tokens - 1) * rows.in_stride + width) * number_size(types->token));
    const char *out = to_host(rows.out, ((out_rows - 1) * rows.out_stride + width) * size);

    moe_quant_params quant = {0};
    reference_scales scales = {rows.scales, rows.matrices, rows.matrix_rows, width};
    if (types->quant) {
        quant = quant_of_tokens(call, host_filled), quant.in = in;
        reference_quant(&quant, types->token, types->out);
        scales.array.data = to_host(rows.scales.data, reference_scales_bytes(&scales));
    }
    const reference_scales wanted = reference_scales_of(&quant);
    for (int slot = 0; slot < tokens * top_k; slot++) {
        const int64_t token = slot / top_k, row = slot_to_row ? slot_to_row[slot] : token;
        if (row < 0) continue;
        if (!types->quant)
            expect_same_bytes(out + row * rows.out_stride * size, in + token * rows.in_stride * size, width * size);
        const int64_t group_size = types->quant ? reference_group_size(&scales) : 0;
        for (int64_t first = 0; types->quant && first < width; first += group_size) {
            const float want = reference_load_scale(&wanted, 0, token, first / group_size);
            const float got =
                reference_load_scale(&scales, row / rows.matrix_rows, row % rows.matrix_rows, first / group_size);
            expect(is_same_number(got, want), "row %ld has the scale %g at column %ld, not %g", row, got, first, want);
            if (!isnan(want))
                expect_same_bytes(out + row * rows.out_stride + first, (char *)quant.out + token * width + first,
                                  moe_min(group_size, width - first));
        }
    }
}

void expect_right_result(const dispatch_call *call) {
    const size_t id_size = call->instance->gating_types.id_size;
    moe_plan_params plan = moe_dispatch_plan(&call->p);
    plan.ids = host_copy(plan.ids, moe_plan_slots(&plan) * id_size);
    expect_reference_plan(&call->p.plan, plan, id_size);
    expect_separate_calls_agree(call);
    if (plan.tokens == 0) return;
    expect_reference_ids(call, plan.ids);
    if (call->instance->mode != MOE_DISPATCH_ROUTE && !call->c.apply_weights && !call->c.zero_unweighted)
        expect_reference_rows(call);
}

dispatch_call check_dispatch(dispatch_case c) {
    const dispatch_call call = make_call(c);
    expect_ok(call.instance->dispatch(&call.p, default_launch));
    expect_right_result(&call);
    return call;
}
