/* moe_router_backward. */
#include "fixture.h"
#include "support/routing.h"

typedef struct router_case {
    number_type type;
    int tokens, experts, hidden;
    bool f32_weights, f32_grads, add, frozen;
} router_case;

static double at(const matrix *m, number_type type, int64_t row, int64_t column) {
    return number_load(type, m->host, row * moe_stride(m->stride, m->shape.width) + column);
}

/* Holds ones if it is added to. */
static matrix output(matrix_shape shape, number_type type, bool add, summed **sums) {
    const matrix m = poisoned_matrix(shape);
    *sums = zero_sums(shape.rows * shape.width);
    for (int64_t i = 0; i < shape.rows * shape.width && add; i++) {
        number_store(type, m.host, i / shape.width * moe_stride(m.stride, shape.width) + i % shape.width, 1);
        (*sums)[i].value = 1;
    }
    overwrite_device(m.device, m.host, moe_extent(shape.rows, m.stride, shape.width) * shape.size);
    return m;
}

static void check(router_case c) {
    describe_case("%d tokens, %d experts, %d wide", c.tokens, c.experts, c.hidden);
    const number_type logit_type = c.type == BF16 ? F32 : F16;
    const number_type weight_type = c.f32_weights ? F32 : c.type, grad_type = c.f32_grads ? F32 : c.type;
    const matrix in = random_number_matrix(random_placement(2, c.tokens, c.hidden, false), c.type, NULL);
    const matrix weights =
        random_number_matrix(random_placement(number_size(weight_type), c.experts, c.hidden, false), weight_type, NULL);
    const matrix logit_grads =
        random_number_matrix(random_placement(number_size(logit_type), c.tokens, c.experts, true), logit_type, NULL);
    const bool adds = c.add && c.f32_grads;
    summed *want_in, *want, *want_bias;
    const matrix in_grad = output(random_placement(2, c.tokens, c.hidden, false), c.type, c.add, &want_in);
    const matrix grads =
        output(random_placement(number_size(grad_type), c.experts, c.hidden, false), grad_type, adds, &want);
    const matrix bias = output((matrix_shape){number_size(grad_type), 1, c.experts, 0, 0}, grad_type, adds, &want_bias);

    moe_router_backward_params p = {
        .tokens = c.tokens,
        .experts = c.experts,
        .hidden = c.hidden,
        .weights = {weights.device, weights.stride, NULL, c.f32_weights},
        .in = in.device,
        .in_stride = in.stride,
        .logit_grads = logit_grads.device,
        .logit_grads_stride = logit_grads.stride,
        .in_grad = in_grad.device,
        .in_grad_stride = in_grad.stride,
        .add_to_in_grad = c.add,
        .grads = {c.frozen ? NULL : grads.device, grads.stride, 0, c.frozen ? NULL : bias.device, c.f32_grads, adds}};
    p.workspace = device_unwritten(p.workspace_bytes = moe_router_backward_workspace_bytes(&p));
    expect_ok((c.type == BF16 ? router_backward_bf16 : router_backward_f16)(&p, (moe_launch){NULL, MOE_LAUNCH_PDL}));

    for (int t = 0; t < c.tokens; t++)
        for (int e = 0; e < c.experts; e++) {
            const double grad = number_round(c.type, at(&logit_grads, logit_type, t, e));
            add_term(want_bias + e, grad);
            for (int h = 0; h < c.hidden; h++) {
                add_term(want + e * c.hidden + h, grad * at(&in, c.type, t, h));
                add_term(want_in + t * c.hidden + h, grad * number_round(c.type, at(&weights, weight_type, e, h)));
            }
        }
    /* What is added to in_grad has been rounded once already. */
    for (int i = 0; i < c.tokens * c.hidden && c.add; i++)
        want_in[i].squares += pow(1.01 * number_rounding_error(c.type) * (want_in[i].value - 1) / f32_spread, 2);
    expect_sums("in_grad", &in_grad, c.type, want_in, NULL, f32_spread);
    expect_sums("grads", &grads, grad_type, want, host_filled(c.experts, !c.frozen), f32_spread);
    expect_sums("bias", &bias, grad_type, want_bias, host_filled(1, !c.frozen), f32_spread);
    release_buffers();
}

Test(router, any_number_of_experts_and_every_type) {
    emulate_multiprocessors("2");
    check((router_case){BF16, 33, 5, 72, .f32_weights = true, .f32_grads = true, .add = true});
    check((router_case){F16, 7, 70, 264, .add = true});
    check((router_case){F16, 1, 1, 8, .f32_grads = true});
    check((router_case){BF16, 20, 16, 16, .frozen = true});
}

Test(router, many_tokens_are_summed_in_parts) {
    emulate_multiprocessors("2");
    check((router_case){BF16, 2 * MOE_ROUTER_LEAST_PART_TOKENS + 5, 3, 8, .f32_grads = true});
}

Test(router, no_tokens_give_zeros) { check((router_case){BF16, .experts = 3, .hidden = 8}); }
