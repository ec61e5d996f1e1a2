#include "dispatch/case.h"

#include <string.h>

/* As add_plan_outputs numbers them. */
enum { COUNTS = 1, OFFSETS = 2, SLOT_TO_ROW = 4, ROW_TO_TOKEN = 16 };

static void *device_array(int64_t count, size_t size) { return count ? device_unwritten(count * size) : NULL; }

static void *add_output(dispatch_call *call, const char *name, size_t bytes) {
    if (bytes == 0) return NULL;
    call->outputs[call->output_count].name = name;
    call->outputs[call->output_count].bytes = bytes;
    return call->outputs[call->output_count++].device = device_poisoned(bytes);
}

/* Ends with the last row's last element, so that the emulator sees any access past it. */
static int64_t row_elements(const dispatch_case *c, int64_t rows, int gap) {
    return rows ? c->shift + rows * (c->width + gap) - gap : 0;
}

static void *shifted(void *buffer, const dispatch_case *c, number_type type) {
    return buffer ? (char *)buffer + c->shift * number_size(type) : NULL;
}

row_buffers rows_of(const dispatch_call *call) {
    const moe_dispatch_params *p = &call->p;
    const dispatch_case *c = &call->c;
    row_buffers rows = {p->quant.in, p->quant.out,        c->width + c->in_gap, c->width + c->out_gap, p->quant.scales,
                        1,           moe_dispatch_rows(p)};
    if (call->instance->mode == MOE_DISPATCH_PERMUTE)
        rows.in = p->permute.in, rows.out = p->permute.out, rows.scales = p->permute.out_scales;
    if (call->instance->mode == MOE_DISPATCH_QUANT)
        rows.matrix_rows = p->gating.tokens;
    else if (p->plan.masked)
        rows.matrices = moe_gating_id_count(&p->gating), rows.matrix_rows = p->plan.capacity;
    return rows;
}

static void add_row_outputs(dispatch_call *call) {
    const dispatch_case *c = &call->c;
    const dispatch_instance *types = call->instance;
    const row_buffers shape = rows_of(call);
    const int64_t rows = types->mode == MOE_DISPATCH_QUANT ? c->gating.tokens : moe_dispatch_rows(&call->p);
    void *out =
        shifted(add_output(call, "out", row_elements(c, rows, c->out_gap) * number_size(types->out)), c, types->out);
    moe_scales scales = c->scales;
    if (types->quant || c->carry_scales)
        scales.data =
            add_output(call, "scales", moe_scales_bytes(&scales, shape.matrices, shape.matrix_rows, c->width));
    if (types->quant) {
        call->p.quant.out = out, call->p.quant.scales = scales;
        return;
    }
    call->p.permute.out = out;
    if (c->carry_scales && c->gating.tokens) call->p.permute.out_scales = scales;
    if (c->row_weights)
        call->p.permute.row_weights = add_output(call, "row_weights", rows * number_size(types->gating_types.weight));
}

static void add_outputs(dispatch_call *call, int plan_outputs) {
    moe_dispatch_params *p = &call->p;
    const gating_types types = call->instance->gating_types;
    const int64_t slots = (int64_t)p->gating.tokens * moe_gating_slots(&p->gating);
    const int64_t cells = call->c.dense ? (int64_t)p->gating.tokens * p->gating.experts : 0;
    call->output_count = 0;
    p->gating.ids = add_output(call, "ids", slots * types.id_size);
    p->gating.weights = add_output(call, "weights", slots * number_size(types.weight));
    p->gating.mask = add_output(call, "mask", cells);
    p->gating.probabilities = add_output(call, "probabilities", cells * number_size(types.weight));

    p->plan = call->c.plan;
    const moe_plan_params shape = moe_dispatch_plan(p);
    add_plan_outputs(&p->plan, &shape, plan_outputs);
    if (call->instance->mode != MOE_DISPATCH_ROUTE) add_row_outputs(call);
    p->plan.workspace_bytes = moe_dispatch_workspace_bytes(p);
    if (p->plan.workspace_bytes) p->plan.workspace = device_poisoned(p->plan.workspace_bytes);
}

static void add_inputs(dispatch_call *call) {
    const dispatch_case *c = &call->c;
    const dispatch_instance *types = call->instance;
    moe_gating_params *g = &call->p.gating;
    g->logits =
        device_array(g->tokens * moe_stride(g->logits_stride, g->experts), number_size(types->gating_types.logit));
    if (c->bias) g->select_bias = device_array(g->experts, sizeof(float));
    if (c->given_ids) g->given_ids = device_array(g->tokens * g->top_k, types->gating_types.id_size);
    if (c->expert_map) g->expert_map = device_array(g->experts, sizeof(int32_t));
    if (c->finished) g->finished = device_array(g->tokens, sizeof(bool));
    if (c->live_tokens) g->live_tokens = device_array(1, sizeof(int32_t));
    if (types->mode == MOE_DISPATCH_ROUTE) return;

    const void *in =
        shifted(device_array(row_elements(c, g->tokens, c->in_gap), number_size(types->token)), c, types->token);
    const int64_t in_stride = c->in_gap ? c->width + c->in_gap : 0, out_stride = c->out_gap ? c->width + c->out_gap : 0;
    if (types->quant) {
        call->p.quant =
            (moe_quant_params){.width = c->width, .in = in, .in_stride = in_stride, .out_stride = out_stride};
        return;
    }
    moe_permute_params *permute = &call->p.permute;
    *permute = (moe_permute_params){.width = c->width,
                                    .in = in,
                                    .in_stride = in_stride,
                                    .out_stride = out_stride,
                                    .apply_weights = c->apply_weights,
                                    .zero_unweighted = c->zero_unweighted};
    if (!c->carry_scales || g->tokens == 0) return;
    permute->in_scales = (moe_scales){.group = c->scales.group, .power_of_two = true};
    permute->in_scales.data = device_unwritten(moe_scales_bytes(&permute->in_scales, 1, g->tokens, c->width));
}

static void renew_rows(const void *device, number_type type, int tokens, int64_t stride, int width,
                       logit_pattern pattern, bool logits) {
    const size_t size = number_size(type), bytes = ((tokens - 1) * stride + width) * size;
    uint8_t *host = host_zeros(bytes);
    for (int t = 0; t < tokens; t++) {
        const double magnitude = logits ? 1 : type == INT8 ? 50 : ldexp(1, random_between(-6, 6));
        for (int i = 0; i < width; i++) {
            const double lean = !logits                ? 0
                                : pattern == SKEWED    ? 6.0 / (1 + i * 7 % width)
                                : pattern == ALL_ALIKE ? i % 5
                                                       : 0;
            const double noise = logits && pattern == ALL_ALIKE ? 0 : (4 * random_uniform() - 2) * magnitude;
            number_store(type, host, t * stride + i, lean + noise);
        }
        /* Or else any long part of the row would have the same amax. */
        if (!logits) number_store(type, host, t * stride + random_between(0, width - 1), 5 * magnitude);
        if (pattern == NAN_TAIL && t >= tokens / 2) memset(host + t * stride * size, POISON, width * size);
    }
    for (size_t i = 0; pattern == ANY_BITS && i < bytes; i++) host[i] = (uint8_t)random_bits();
    overwrite_device((void *)device, host, bytes);
}

static void renew_integers(const void *device, int64_t count, size_t size, int lowest, int highest) {
    if (!device) return;
    uint8_t *host = host_zeros(count * size);
    for (int64_t i = 0; i < count; i++) memcpy(host + i * size, &(int64_t){random_between(lowest, highest)}, size);
    overwrite_device((void *)device, host, count * size);
}

void renew_inputs(const dispatch_call *call) {
    const moe_gating_params *g = &call->p.gating;
    const gating_types types = call->instance->gating_types;
    if (g->tokens == 0) return;
    renew_rows(g->logits, types.logit, g->tokens, moe_stride(g->logits_stride, g->experts), g->experts, call->c.logits,
               true);
    if (g->select_bias)
        overwrite_device((void *)g->select_bias, random_array(F32, g->experts, 0.1), g->experts * sizeof(float));
    /* Few enough values that a token often names an expert twice. */
    renew_integers(g->given_ids, g->tokens * g->top_k, types.id_size, -1, moe_min(g->experts, 2 * g->top_k));
    renew_integers(g->expert_map, g->experts, sizeof(int32_t), -2, moe_gating_local_experts(g));
    renew_integers(g->finished, g->tokens, sizeof(bool), 0, 1);
    renew_integers(g->live_tokens, 1, sizeof(int32_t), 0, g->tokens);
    if (call->instance->mode == MOE_DISPATCH_ROUTE) return;

    const row_buffers rows = rows_of(call);
    renew_rows(rows.in, call->instance->token, g->tokens, rows.in_stride, call->c.width, call->c.logits, false);
    const moe_scales *scales = &call->p.permute.in_scales;
    if (!scales->data) return;
    const size_t bytes = moe_scales_bytes(scales, 1, g->tokens, call->c.width);
    float *powers = host_zeros(bytes);
    for (size_t i = 0; i < bytes / sizeof(float); i++) powers[i] = ldexpf(1, random_between(-40, 40));
    overwrite_device(scales->data, powers, bytes);
}

void poison_outputs(const dispatch_call *call) {
    for (int i = 0; i < call->output_count; i++)
        expect_cuda(cudaMemset(call->outputs[i].device, POISON, call->outputs[i].bytes));
    expect_cuda(cudaDeviceSynchronize());
}

dispatch_call make_call(dispatch_case c) {
    dispatch_call call = {.c = c, .instance = dispatch_instance_at(c.instance), .p.gating = c.gating};
    describe_case(
        "instance %d: %d tokens, %d experts, top_k %d + %d, width %d, group %d, layout %d, alignment %d, capacity %d, masked %d, rows %d",
        c.instance, c.gating.tokens, c.gating.experts, c.gating.top_k, c.gating.shared_experts, c.width, c.scales.group,
        c.scales.layout, c.plan.alignment, c.plan.capacity, c.plan.masked, c.plan.rows);
    int needed = call.instance->permute ? SLOT_TO_ROW | (c.plan.alignment > 1 ? COUNTS | OFFSETS : 0) : 0;
    if (call.instance->mode == MOE_DISPATCH_PERMUTE && c.carry_scales) needed |= COUNTS | ROW_TO_TOKEN;
    if (call.instance->permute && c.plan.masked && c.scales.layout == MOE_SCALES_TILED) needed |= COUNTS;
    add_inputs(&call);
    add_outputs(&call, (~c.left_out & (c.row_id_map ? ALL_PLAN_OUTPUTS : RANKED_PLAN_OUTPUTS)) | needed);
    renew_inputs(&call);
    return call;
}

dispatch_call twin_of(const dispatch_call *call) {
    dispatch_call twin = *call;
    add_outputs(&twin, COUNTS | OFFSETS | SLOT_TO_ROW | ROW_TO_TOKEN);
    return twin;
}
