/* moe_weights_backward. */
#include "fixture.h"
#include "support/capture.h"
#include "support/routing.h"
#include "support/schedule.h"

typedef struct weights_case {
    number_type type;
    int out, in;
    bool gathers_out_grad, gathers_in, f32, add, frozen, no_bias;
} weights_case;

static moe_status run(number_type type, const moe_weights_backward_params *p, moe_launch launch) {
    return (type == BF16 ? weights_backward_bf16 : weights_backward_f16)(p, launch);
}

/* With `add` it holds random values, which `sums` [its used rows] starts from. */
static matrix gradient_buffer(matrix_shape shape, number_type type, bool add, summed *sums) {
    const matrix m = poisoned_matrix(shape);
    const int64_t pitch = moe_stride(m.stride, shape.width);
    for (int64_t i = 0; i < shape.rows * shape.width && add; i++) {
        const double held = random_between(-99, 99) / 8.0;
        number_store(type, m.host, i / shape.width * pitch + i % shape.width, held);
        add_term(sums + i, held);
    }
    overwrite_device(m.device, m.host, moe_extent(shape.rows, m.stride, shape.width) * shape.size);
    return m;
}

static void check(ragged r, weights_case c) {
    const number_type grad_type = c.f32 ? F32 : c.type;
    const size_t size = number_size(grad_type);
    const int experts = r.plan.experts, height = c.out + (one_in(3) ? 2 : 0);
    const operand out_grad = random_operand(&r, c.type, c.out, c.gathers_out_grad);
    const operand in = random_operand(&r, c.type, c.in, c.gathers_in);
    const row_factors factors = random_factors(&r);
    summed *want = zero_sums(experts * height * c.in), *want_bias = zero_sums(experts * c.out);
    const matrix grads = gradient_buffer(random_placement(size, experts * height, c.in, false), grad_type, c.add, want);
    const matrix bias = gradient_buffer((matrix_shape){size, experts, c.out, 0, 0}, grad_type, c.add, want_bias);

    const moe_weights_backward_params p = {.plan = r.plan,
                                           .out_width = c.out,
                                           .in_width = c.in,
                                           .out_grad = out_grad.source,
                                           .in = c.frozen ? (moe_row_source){0} : in.source,
                                           .bias_factors = factors.device,
                                           .grads = {c.frozen ? NULL : grads.device, grads.stride,
                                                     height > c.out ? height * moe_stride(grads.stride, c.in) : 0,
                                                     c.no_bias ? NULL : bias.device, c.f32, c.add},
                                           .tile_counter = maybe_tile_counter()};
    expect_ok(run(c.type, &p, (moe_launch){NULL, one_in(2) ? MOE_LAUNCH_PDL : 0}));

    for (int row = 0; row < r.plan.rows; row++)
        for (int o = 0; o < c.out && r.live[row]; o++) {
            const double grad = out_grad.values[row * c.out + o];
            add_term(want_bias + r.expert_of[row] * c.out + o, grad * factors.values[row]);
            for (int i = 0; i < c.in; i++)
                add_term(want + (r.expert_of[row] * height + o) * c.in + i, grad * in.values[row * c.in + i]);
        }
    bool *written = host_zeros(experts * height);
    for (int row = 0; row < experts * height; row++) written[row] = !c.frozen && row % height < c.out;
    expect_sums("grads", &grads, grad_type, want, written, f32_spread);
    expect_sums("bias", &bias, grad_type, want_bias, host_filled(experts, !c.no_bias), f32_spread);
    expect_counter_at_rest(p.tile_counter);
    release_buffers();
}

UNDER_SEVERAL_SCHEDULES(weights) {
    emulate_multiprocessors("3");
    for (int seed = first_seed; seed < first_seed + 6; seed++) {
        random_seed(seed);
        describe_case("seed %d", seed);
        const bool f32 = seed % 3;
        const weights_case c = {.type = one_in(2) ? BF16 : F16,
                                .out = RANDOM_CHOICE(((int[]){8, 56, 72, 128, 136})),
                                .in = RANDOM_CHOICE(((int[]){8, 40, 136, 256, 264})),
                                .gathers_out_grad = one_in(2),
                                .gathers_in = one_in(2),
                                .f32 = f32,
                                .add = f32 && one_in(2),
                                .frozen = one_in(8),
                                .no_bias = one_in(4)};
        check(random_ragged(150), c);
    }
}

Test(weights, a_long_k_laps_the_ring_with_either_operand_gathered) {
    emulate_multiprocessors("1");
    for (int gathered = 0; gathered < 2; gathered++)
        check(make_ragged((int[]){64, 0, 321}, 3, false),
              (weights_case){gathered ? BF16 : F16, 72, 200, .gathers_out_grad = gathered, .gathers_in = !gathered});
}

Test(weights, busy_experts_among_many_each_get_one_turn) {
    emulate_multiprocessors("4");
    int counts[70] = {[0] = 1, [5] = 40, [31] = 2, [32] = 33, [40] = 1, [64] = 1, [69] = 50};
    check(make_ragged(counts, 70, true), (weights_case){BF16, 8, 8, .f32 = true, .add = true});
    check(make_ragged(counts + 30, 11, false), (weights_case){BF16, 8, 8, .no_bias = true});
}

Test(weights, out_tiles_fill_a_band_and_start_another) {
    check(make_ragged((int[]){2}, 1, false), (weights_case){BF16, 16 * 128 + 8, 264, .no_bias = true});
}

Test(weights, no_rows_give_zeros_and_need_no_operands) {
    const moe_weights_backward_params p = {.plan.experts = 2,
                                           .out_width = 8,
                                           .in_width = 8,
                                           .grads = {.data = device_poisoned(256), .bias = device_poisoned(32)}};
    expect_ok(run(BF16, &p, default_launch));
    expect_same_bytes(to_host(p.grads.data, 256), host_zeros(256), 256);
    expect_same_bytes(to_host(p.grads.bias, 32), host_zeros(32), 32);
}

/* The emulator stops any access outside a buffer. */
Test(weights, wild_offsets_stay_inside_the_buffers) {
    const int32_t offsets[] = {INT32_MIN, 70, 3, INT32_MAX, -1}, counts[] = {INT32_MAX, 5, 66, -4};
    const moe_row_source ones = {.data = device_filled(80 * 16, 0x3C)};
    const moe_weights_backward_params p = {
        .plan = {4, 80, to_device(offsets, sizeof offsets), to_device(counts, sizeof counts)},
        .out_width = 8,
        .in_width = 8,
        .out_grad = ones,
        .in = ones,
        .grads = {.data = device_poisoned(4 * 256), .bias = device_poisoned(4 * 32), .f32 = true}};
    expect_ok(run(F16, &p, default_launch));
    const float *bias = to_host(p.grads.bias, 4 * 32), rows[] = {70, 0, 66, 0};
    for (int e = 0; e < 4; e++) expect(bias[8 * e] == rows[e] * number_load(F16, "\x3C\x3C", 0), "expert %d", e);
}
