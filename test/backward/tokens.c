/* moe_up_backward and moe_down_backward: the GEMM that reads its weights transposed. */
#include "fixture.h"
#include "reference/activation.h"
#include "support/routing.h"
#include "support/schedule.h"

#include <string.h>

/* [rows, in] = grads [rows, out] . each row's expert's weights [out, in]. */
static summed *multiply(const ragged *r, const double *grads, const double *weights, int out, int in) {
    summed *sums = zero_sums(r->plan.rows * in);
    for (int row = 0; row < r->plan.rows; row++)
        for (int o = 0; o < out && r->live[row]; o++)
            for (int i = 0; i < in; i++)
                add_term(sums + row * in + i, grads[row * out + o] * weights[(r->expert_of[row] * out + o) * in + i]);
    return sums;
}

static void check_up(ragged r, number_type type, int hidden, int intermediate, moe_gate_layout gate) {
    const int projected = (gate == MOE_GATE_NONE ? 1 : 2) * intermediate;
    const operand grad = random_operand(&r, type, projected, false);
    const matrix in_grad = random_output(type, r.plan.rows, hidden);
    double *weights = NULL;
    const moe_up_backward_params p = {.plan = r.plan,
                                      .hidden = hidden,
                                      .intermediate = intermediate,
                                      .weights =
                                          random_weight_matrices(type, r.plan.experts, projected, hidden, &weights),
                                      .activation.gate = gate,
                                      .pre_activation_grad = grad.source.data,
                                      .pre_activation_grad_stride = grad.source.stride,
                                      .in_grad = in_grad.device,
                                      .in_grad_stride = in_grad.stride,
                                      .tile_counter = maybe_tile_counter()};
    expect_ok((type == BF16 ? up_backward_bf16 : up_backward_f16)(&p, default_launch));
    expect_sums("in_grad", &in_grad, type, multiply(&r, grad.values, weights, projected, hidden), r.live, f32_spread);
    expect_counter_at_rest(p.tile_counter);
    release_buffers();
}

typedef struct down_case {
    number_type type;
    int hidden, intermediate;
    moe_activation activation;
} down_case;

typedef struct down_sums {
    summed *pre_activation_grad, *activations, *factor_grads;
} down_sums;

/* In the first two, a term's squares are its own size, widened by what an f32 function may be off by near its zeros. */
static down_sums down_reference(const ragged *r, down_case c, const double *out_grad, const double *weights,
                                const void *bias, const double *kept, const row_factors *factors) {
    const int rows = r->plan.rows, width = c.intermediate, projected = (int)moe_activation_inputs(c.activation, width);
    const down_sums want = {zero_sums(rows * projected), zero_sums(rows * width), zero_sums(rows + 3)};
    const summed *grads = multiply(r, out_grad, weights, c.hidden, width);
    for (int row = 0; row < rows; row++) {
        if (!r->live[row]) continue;
        const double factor = factors->values[row], *z = kept + row * projected;
        summed factor_grad = {0, 0}, *z_grad = want.pre_activation_grad + row * projected;
        reference_activation_backward(c.activation, z, width, grads + row * width, z_grad);
        for (int j = 0; j < projected; j++) {
            const double value = factor * z_grad[j].value;
            z_grad[j] = (summed){value, value * value + factor * factor * (1e-4 * z_grad[j].squares + 1e-6)};
        }
        for (int i = 0; i < width; i++) {
            const double a = reference_activation(c.activation, z, width, i);
            want.activations[row * width + i] = (summed){factor * a, factor * factor * (a * a + 1)};
            add_term(&factor_grad, grads[row * width + i].value * a);
        }
        for (int h = 0; h < c.hidden && bias; h++)
            add_term(&factor_grad,
                     out_grad[row * c.hidden + h] * number_load(c.type, bias, r->expert_of[row] * c.hidden + h));
        if (factors->slots[row] >= 0) want.factor_grads[factors->slots[row]] = factor_grad;
    }
    return want;
}

static void check_down(ragged r, down_case c) {
    const int rows = r.plan.rows, projected = (int)moe_activation_inputs(c.activation, c.intermediate);
    const operand out_grad = random_operand(&r, c.type, c.hidden, one_in(2));
    const operand kept = random_operand(&r, c.type, projected, false);
    const row_factors factors = random_factors(&r);
    const void *bias = one_in(2) ? random_array(c.type, r.plan.experts * c.hidden, 1) : NULL;
    const matrix grad = random_output(c.type, rows, projected),
                 activations = random_output(c.type, rows, c.intermediate);
    const matrix factor_grads = random_output(F32, 1, moe_factor_count(&factors.device, rows));
    const bool wants_factor_grads = !one_in(4), in_place = one_in(3);
    for (int row = 0; row < rows && in_place; row++) {
        char *host = (char *)grad.host + row * moe_stride(grad.stride, projected) * 2;
        for (int j = 0; j < projected; j++) number_store(c.type, host, j, kept.values[row * projected + j]);
        overwrite_device((char *)grad.device + (host - (char *)grad.host), host, projected * 2);
    }

    double *weights = NULL;
    moe_down_backward_params p = {
        .plan = r.plan,
        .hidden = c.hidden,
        .intermediate = c.intermediate,
        .weights = random_weight_matrices(c.type, r.plan.experts, c.hidden, c.intermediate, &weights),
        .activation = c.activation,
        .out_grad = out_grad.source,
        .factors = factors.device,
        .pre_activation = in_place ? grad.device : kept.source.data,
        .pre_activation_stride = in_place ? grad.stride : kept.source.stride,
        .pre_activation_grad = grad.device,
        .pre_activation_grad_stride = grad.stride,
        .activations = activations.device,
        .activations_stride = activations.stride,
        .factor_grads = wants_factor_grads ? factor_grads.device : NULL,
        .tile_counter = maybe_tile_counter()};
    p.weights.bias = bias ? to_device(bias, r.plan.experts * c.hidden * 2) : NULL;
    p.workspace = device_unwritten(p.workspace_bytes = moe_down_backward_workspace_bytes(&p));
    expect_ok((c.type == BF16 ? down_backward_bf16 : down_backward_f16)(&p, (moe_launch){NULL, MOE_LAUNCH_PDL}));

    /* The GEMM's result is rounded to T before the derivative meets it. */
    const double rounding = number_rounding_error(c.type);
    const down_sums want = down_reference(&r, c, out_grad.values, weights, bias, kept.values, &factors);
    expect_sums("pre_activation_grad", &grad, c.type, want.pre_activation_grad, r.live, 1.05 * rounding);
    expect_sums("activations", &activations, c.type, want.activations, r.live, 4e-6);
    expect_sums("factor_grads", &factor_grads, F32, want.factor_grads, &wants_factor_grads, 3 * rounding);
    expect_counter_at_rest(p.tile_counter);
    release_buffers();
}

UNDER_SEVERAL_SCHEDULES(tokens) {
    emulate_multiprocessors("3");
    const int ks[] = {8, 40, 64, 136}, widths[] = {8, 72, 136, 256, 264};
    for (int seed = first_seed; seed < first_seed + 4; seed++) {
        random_seed(seed);
        describe_case("seed %d", seed);
        const moe_activation activation = {random_between(MOE_SILU, MOE_SITU), random_between(0, 2), one_in(2) ? 1 : 0};
        const down_case c = {seed % 2 ? BF16 : F16, RANDOM_CHOICE(ks), RANDOM_CHOICE(widths), activation};
        check_down(random_ragged(100), c);
        check_up(random_ragged(100), c.type, c.intermediate, c.hidden, activation.gate);
    }
}

/* Normal values meet a limit of 1 from both sides, and now and then exactly. */
Test(tokens, every_activation_in_every_layout) {
    for (int function = MOE_SILU; function <= MOE_SITU; function++)
        for (int gate = 0; gate <= MOE_GATE_NONE; gate++)
            for (int limit = 0; limit < 2; limit++) {
                describe_case("function %d, gate %d, limit %d", function, gate, limit);
                check_down(make_ragged((int[]){16}, 1, false),
                           (down_case){(gate + function) % 2 ? BF16 : F16, 8, 24, {function, gate, (float)limit}});
            }
}

Test(tokens, one_expert_takes_several_tiles_of_rows_and_a_long_k) {
    emulate_multiprocessors("2");
    check_down(make_ragged((int[]){0, 330, 0}, 3, false), (down_case){BF16, 16, 136, {0}});
    check_up(make_ragged((int[]){20, 3}, 2, true), F16, 264, 296, MOE_GATE_CONCATENATED);
}

Test(tokens, a_short_k_takes_many_column_tiles) {
    emulate_multiprocessors("2");
    check_down(make_ragged((int[]){5, 18}, 2, false), (down_case){BF16, 8, 1024, {0}});
}
