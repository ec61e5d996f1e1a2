/* The router alone, in each of its tiles. */
#include "layer/fixture.h"
#include "reference/layer.h"
#include "support/memory.h"
#include "support/random.h"

TestSuite(router, .init = shrink_chip);

typedef struct router_case {
    int tokens, experts, hidden;
    number_type type; /* of the tokens */
    bool f32, bias, bf16_logits, batch_invariant;
    int gap; /* vectors after each row of the tokens and weights, and elements after each of the logits */
} router_case;

/* The gaps stay unwritten. */
static void *with_gaps(const void *rows, int count, size_t row_bytes, int gap) {
    char *device = device_unwritten(count * (row_bytes + 16 * gap));
    for (int i = 0; i < count; i++)
        overwrite_device(device + i * (row_bytes + 16 * gap), (const char *)rows + i * row_bytes, row_bytes);
    return device;
}

static moe_router_params make_router(router_case c) {
    const number_type weight_type = c.f32 ? F32 : c.type;
    describe_case("%d tokens, %d experts, %d wide, %s and %s", c.tokens, c.experts, c.hidden, number_name(c.type),
                  number_name(weight_type));
    return (moe_router_params){c.tokens,
                               c.experts,
                               c.hidden,
                               {.data = random_array(weight_type, (int64_t)c.experts * c.hidden, 0.1),
                                .bias = c.bias ? random_array(weight_type, c.experts, 1) : NULL,
                                .f32 = c.f32},
                               .in = random_array(c.type, (int64_t)c.tokens * c.hidden, 1),
                               .batch_invariant = c.batch_invariant};
}

static moe_router_params upload(router_case c, moe_router_params p) {
    const size_t weight_size = c.f32 ? 4 : 2;
    p.weights.data = with_gaps(p.weights.data, c.experts, c.hidden * weight_size, c.gap);
    p.weights.row_stride = c.gap ? c.hidden + c.gap * 16 / (int)weight_size : 0;
    if (c.bias) p.weights.bias = to_device(p.weights.bias, c.experts * weight_size);
    p.in = with_gaps(p.in, c.tokens, c.hidden * sizeof(uint16_t), c.gap);
    p.in_stride = c.gap ? c.hidden + c.gap * 8 : 0;
    p.logits = device_poisoned(sizeof(float) * c.tokens * (c.experts + c.gap));
    p.logits_stride = c.gap ? c.experts + c.gap : 0;
    return p;
}

/* Gives the number of blocks. */
static int check_operands(router_case c, const moe_router_params *host, double sum_error) {
    const moe_router_params p = upload(c, *host);
    const moe_launch launch = begin_capture(MOE_LAUNCH_PDL);
    expect_ok((c.type == F16 ? router_f16 : c.bf16_logits ? router_bf16_to_bf16 : router_bf16)(&p, launch));
    const capture captured = end_capture(launch);
    replay(&captured);

    const int64_t count = (int64_t)c.tokens * c.experts, pitch = c.experts + c.gap;
    const number_type type = c.bf16_logits ? BF16 : F32;
    double *want = host_zeros(count * sizeof(double)), *sizes = host_zeros(count * sizeof(double));
    reference_router(host, c.type, want, sizes);
    const void *logits = to_host(p.logits, sizeof(float) * c.tokens * pitch);
    for (int64_t at = 0; at < c.tokens * pitch; at++) {
        const int64_t i = at / pitch * c.experts + at % pitch;
        const double got = number_load(type, logits, at);
        if (at % pitch >= c.experts)
            expect(isnan(got), "a gap is written");
        else
            expect(is_close(got, want[i], sum_error * sizes[i] + number_rounding_error(type) * fabs(want[i])),
                   "logit %d of token %d is %.9g, not %.9g", (int)(at % pitch), (int)(at / pitch), got, want[i]);
    }
    release_buffers();
    expect(captured.launches == 1, "%d launches", captured.launches);
    return captured.kernels[0].blocks;
}

static int check_router(router_case c) {
    const moe_router_params host = make_router(c);
    return check_operands(c, &host, 0x1p-19);
}

/* On three multiprocessors. Each goes round its stages more than once, and ends inside one. */
Test(router, the_tile_grows_with_the_logits) {
    const struct {
        int tokens, experts, hidden, blocks;
    } shapes[] = {{3, 33, 1288, 3}, {130, 60, 328, 3}, {260, 125, 168, 3}};
    int multiprocessors = 0;
    expect_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    for (int i = 0; i < 4 * COUNT(shapes); i++) {
        const int blocks = check_router((router_case){shapes[i / 4].tokens, shapes[i / 4].experts, shapes[i / 4].hidden,
                                                      i % 2 ? F16 : BF16, .f32 = i & 2, .bias = i % 3, .gap = i % 2});
        expect(multiprocessors != 3 || blocks == shapes[i / 4].blocks, "%d blocks", blocks);
    }
}

/* One term a logit, so the only error allowed is that of f32. */
Test(router, f32_weights_keep_all_their_bits_and_their_range) {
    for (int i = 0; i < 2; i++) {
        const router_case c = {16, 16, 16, i ? F16 : BF16, .f32 = true};
        const moe_router_params host = make_router(c);
        float *weights = (float *)host.weights.data;
        for (int j = 0; j < 16 * 16; j++) weights[j] = j / 16 == j % 16 ? ldexpf(weights[j], 12 * (j % 16) - 90) : 0;
        check_operands(c, &host, 0x1p-21);
    }
}

Test(router, a_token_has_the_same_bits_in_any_batch_if_asked) {
    const router_case c = {200, 20, 264, BF16, .batch_invariant = true};
    moe_router_params p = upload(c, make_router(c));
    expect_ok(router_bf16(&p, default_launch));
    const float *among_many = to_host(p.logits, sizeof(float) * 200 * 20);
    p.tokens = 1, p.in = (const uint16_t *)p.in + 150 * 264;
    expect_ok(router_bf16(&p, default_launch));
    expect_same_bytes(to_host(p.logits, sizeof(float[20])), among_many + 150 * 20, sizeof(float[20]));
}

Test(router, random_shapes) {
    for (int seed = 0; seed < 20; seed++) {
        random_seed(seed);
        check_router((router_case){random_between(1, one_in(2) ? 20 : 150), random_between(1, one_in(2) ? 9 : 140),
                                   8 * random_between(1, 12), seed % 3 ? BF16 : F16, one_in(2), one_in(2),
                                   seed % 3 == 1, one_in(4), one_in(2)});
    }
}

Test(router, refusals_name_their_field_and_launch_nothing) {
    const router_case c = {4, 6, 16, BF16, .bias = true};
    const moe_router_params sound = upload(c, make_router(c)), empty = {.experts = 1, .hidden = 8};
    const char *odd = (const char *)sound.in + 1;
    const moe_launch launch = begin_capture(0);
    expect_ok(router_bf16(&empty, launch));
    expect_refusal_after(router_bf16, sound, launch, "tokens", p.tokens = -1);
    expect_refusal_after(router_bf16, sound, launch, "experts", p.experts = 0);
    expect_refusal_after(router_bf16, sound, launch, "hidden", p.hidden = 12);
    expect_refusal_after(router_bf16, sound, launch, "data", p.weights.data = odd);
    expect_refusal_after(router_bf16, sound, launch, "row_stride", p.weights.row_stride = 20);
    expect_refusal_after(router_bf16, sound, launch, "row_stride", p.weights.row_stride = INT64_MAX - 7);
    expect_refusal_after(router_bf16, sound, launch, "bias", p.weights.bias = odd);
    expect_refusal_after(router_bf16, sound, launch, "in is", p.in = NULL);
    expect_refusal_after(router_bf16, sound, launch, "in_stride", p.in_stride = INT64_MAX - 7);
    expect_refusal_after(router_bf16, sound, launch, "logits is", p.logits = (char *)p.in + 16);
    expect_refusal_after(router_bf16, sound, launch, "logits_stride", p.logits_stride = 5);
    cr_assert_eq(end_capture(launch).launches, 0);
}
