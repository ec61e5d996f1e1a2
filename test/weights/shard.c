#include "case.h"

#include "reference/activation.h"

#include <stdio.h>

typedef struct layer {
    int32_t experts, hidden, intermediate;
    moe_gate_layout gate;
    moe_expert_weights up, down; /* on the host */
} layer;

static weights_shape up_of(const layer *l) {
    return up_weights_shape(BF16, l->experts, l->hidden, l->intermediate, l->gate);
}
static weights_shape down_of(const layer *l) {
    return down_weights_shape(BF16, l->experts, l->hidden, l->intermediate);
}

static layer random_layer(int32_t hidden, int32_t intermediate, moe_gate_layout gate, weights_recipe up,
                          weights_recipe down) {
    layer l = {.experts = 2, .hidden = hidden, .intermediate = intermediate, .gate = gate};
    l.up = random_weights(up, up_of(&l)), l.down = random_weights(down, down_of(&l));
    return l;
}

static moe_shard_weights_params params_of(const layer *l, int ranks) {
    return (moe_shard_weights_params){.experts = l->experts,
                                      .hidden = l->hidden,
                                      .intermediate = l->intermediate,
                                      .gate = l->gate,
                                      .up = weights_to_device(&l->up, up_of(l)),
                                      .down = weights_to_device(&l->down, down_of(l)),
                                      .ranks = ranks};
}

static layer rank_of(moe_shard_weights_params p, int rank) {
    p.rank = rank;
    p.out_bytes = moe_shard_weights_bytes(&p);
    p.out = device_poisoned(p.out_bytes);
    expect_ok(shard_weights(&p, default_launch));
    const moe_shard shard = moe_shard_weights_result(&p);
    layer l = {.experts = p.experts, .hidden = p.hidden, .intermediate = shard.intermediate, .gate = p.gate};
    expect(l.intermediate % moe_format_width_unit(shard.up.format) == 0, "the width is %d", l.intermediate);
    expect_ok(moe_expert_weights_check(&shard.up, l.experts, up_of(&l).out, l.hidden, MOE_SHARD_BAD_UP_DATA));
    expect_ok(moe_expert_weights_check(&shard.down, l.experts, l.hidden, l.intermediate, MOE_SHARD_BAD_DOWN_DATA));
    l.up = weights_to_host(&shard.up, up_of(&l)), l.down = weights_to_host(&shard.down, down_of(&l));
    return l;
}

static void add_projection(const moe_expert_weights *w, weights_shape shape, int expert, const double *in,
                           double *out) {
    double *row = host_zeros((size_t)shape.in * sizeof(double));
    for (int r = 0; r < shape.out; r++) {
        reference_weight_row(w, shape, expert, r, row);
        out[r] += reference_bias(w, shape, expert, r);
        for (int k = 0; k < shape.in; k++) out[r] += row[k] * in[k];
    }
}

/* `out` is [experts, hidden]. gpt-oss's activation does not vanish with up, which makes it the hardest on padding. */
static void add_results(const layer *l, const double *token, double *out) {
    const moe_activation activation = {MOE_GPT_OSS, l->gate, 0};
    for (int e = 0; e < l->experts; e++) {
        double *projected = host_zeros(3 * (size_t)l->intermediate * sizeof(double));
        double *activated = projected + (ptrdiff_t)2 * l->intermediate;
        add_projection(&l->up, up_of(l), e, token, projected);
        for (int i = 0; i < l->intermediate; i++)
            activated[i] = reference_activation(activation, projected, l->intermediate, i);
        add_projection(&l->down, down_of(l), e, activated, out + (ptrdiff_t)e * l->hidden);
    }
}

/* In f64, where one changed weight is far above the rounding. */
static void expect_ranks_sum_to_the_whole(const layer *l, int ranks) {
    char up[200];
    snprintf(up, sizeof up, "%s", weights_description(&l->up));
    describe_case("%d x %d, gate %d, %d ranks: %s; %s", l->hidden, l->intermediate, l->gate, ranks, up,
                  weights_description(&l->down));
    const size_t bytes = (size_t)l->experts * (size_t)l->hidden * sizeof(double);
    double *token = host_zeros(bytes), *got = host_zeros(bytes), *want = host_zeros(bytes);
    for (int k = 0; k < l->hidden; k++) token[k] = random_normal();
    add_results(l, token, want);
    const moe_shard_weights_params p = params_of(l, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        const layer part = rank_of(p, rank);
        add_results(&part, token, got);
    }
    for (int i = 0; i < l->experts * l->hidden; i++)
        expect(is_close(got[i], want[i], 1e-11), "result %d is %.15g, not %.15g", i, got[i], want[i]);
    release_buffers();
}

Test(shard, any_cut_of_any_format) {
    for (int trial = 0; trial < 48; trial++) {
        const moe_weight_format format = MOE_FORMAT_16_BIT + trial % 6;
        weights_recipe up = random_weights_recipe(format), down = random_weights_recipe(format);
        up.bias = one_in(2), up.row_gap = one_in(3), up.expert_gap = one_in(3);
        down.bias = one_in(2), down.row_gap = one_in(3), down.expert_gap = one_in(3);
        const int ranks = random_between(1, 5);
        const int32_t intermediate = one_in(4) ? 8 * random_between(1, 40) : 8 * ranks * random_between(1, 50 / ranks);
        const layer l =
            random_layer(8 * random_between(1, 5), intermediate, random_between(0, MOE_GATE_NONE), up, down);
        expect_ranks_sum_to_the_whole(&l, ranks);
    }
}

Test(shard, fp8_cut_inside_its_blocks) {
    const int32_t widths[] = {384, 456, 192};
    for (int scaling = MOE_FP8_BLOCK; scaling <= MOE_FP8_FUSED_BLOCK; scaling++)
        for (int gate = 0; gate <= MOE_GATE_NONE; gate++)
            for (int i = 0; i < COUNT(widths); i++) {
                const weights_recipe recipe = {.format = MOE_FORMAT_FP8, .fp8_scaling = scaling};
                const layer l = random_layer(8, widths[i], gate, recipe, recipe);
                expect_ranks_sum_to_the_whole(&l, 2 + i);
            }
    const weights_recipe blocks = {.format = MOE_FORMAT_FP8};
    const layer wide = random_layer(136, 144, MOE_GATE_CONCATENATED, blocks, blocks);
    expect_ranks_sum_to_the_whole(&wide, 2);
}

static void expect_widths(moe_expert_weights w, int32_t intermediate, int ranks, const int32_t *widths) {
    w.data = w.scales = device_unwritten(16);
    moe_shard_weights_params p = {
        .experts = 1, .hidden = 128, .intermediate = intermediate, .up = w, .down = w, .ranks = ranks};
    for (; p.rank < ranks; p.rank++) {
        const int32_t width = moe_shard_weights_result(&p).intermediate;
        expect(width == widths[p.rank], "rank %d of %d has %d of %d channels", p.rank, ranks, width, intermediate);
    }
}

Test(shard, pads_no_more_than_it_must) {
    const moe_expert_weights fp8 = {0}, mxfp4 = {.format = MOE_FORMAT_MXFP4};
    expect_widths(fp8, 768, 4, (int32_t[]){192, 192, 192, 192});
    expect_widths((moe_expert_weights){.fp8_scaling = MOE_FP8_FUSED_BLOCK}, 768, 4, (int32_t[]){192, 192, 192, 192});
    expect_widths(fp8, 768, 8, (int32_t[]){96, 160, 160, 96, 96, 160, 160, 96});
    expect_widths((moe_expert_weights){.fp8_scaling = MOE_FP8_ROW}, 768, 8,
                  (int32_t[]){96, 96, 96, 96, 96, 96, 96, 96});
    expect_widths(mxfp4, 2880, 4, (int32_t[]){736, 736, 736, 736});
    expect_widths((moe_expert_weights){.format = MOE_FORMAT_NVFP4}, 80, 1, (int32_t[]){96});
}
