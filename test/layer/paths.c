/* Every path of the layer, and both sides of each threshold between them. */
#include "layer/fixture.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>

/* A small emulated chip gives each block several columns and jobs, in a small layer. */
static void shrink_chip(void) { setenv("MOE_EMULATE_SMS", "3", 1); }
TestSuite(paths, .init = shrink_chip);

static layer_case small_layer(layer_precision precision, int tokens, int experts, int top_k) {
    return (layer_case){.precision = precision,
                        .hidden = 48,
                        .intermediate = 32,
                        .gating = {.tokens = tokens, .experts = experts, .top_k = top_k, .renormalize = true}};
}

static bool launched(const capture *captured, const char *kernel) { return blocks_launched(captured, kernel) > 0; }

Test(paths, launches_follow_the_token_count) {
    const struct {
        int tokens, most_launches;
    } steps[] = {{1, 4}, {8, 4}, {9, 4}, {64, 4}, {65, 6}, {700, 6}};
    for (int i = 0; i < 3 * COUNT(steps); i++) {
        layer_case c = small_layer(i % 3, steps[i / 3].tokens, 16, 2);
        c.skewed = i % 2;
        if (!chip_runs(c.precision)) continue;
        const capture captured = check_layer(c);
        expect(captured.launches <= steps[i / 3].most_launches, "%d launches", captured.launches);
    }
}

Test(paths, few_rows_give_way_to_tiles) {
    const int most_tokens = (int)moe_experts_most_few_rows(8) / 4;
    for (int i = 0; i < 6; i++) {
        if (!chip_runs(i / 2)) continue;
        const capture captured = check_layer(small_layer(i / 2, most_tokens + i % 2, 8, 4));
        expect(launched(&captured, "tile_kernel") == i % 2 && launched(&captured, "few_rows") != i % 2, "wrong path");
    }
}

Test(paths, the_fused_kernel_divides_columns_and_depth) {
    const int shapes[][2] = {{16, 16}, {64, 144}, {176, 528}, {208, 272}, {32, 2320}};
    for (int i = 0; i < 3 * COUNT(shapes); i++) {
        layer_case c = small_layer(i % 3, 1 + i % 8, 4, 2);
        c.hidden = shapes[i / 3][0], c.intermediate = shapes[i / 3][1];
        c.bias = c.addend = c.addend_factors = i % 2;
        if (chip_runs(c.precision)) check_layer(c);
    }
}

Test(paths, experts_may_be_many_or_named_twice) {
    layer_case many = small_layer(LAYER_BF16, 5, 1100, 6), twice = small_layer(LAYER_F16, 8, 3, 3);
    many.hidden = many.intermediate = 8;
    many.skewed = true;
    check_layer(many);
    twice.repeats_ids = true;
    check_layer(twice);
}

Test(paths, nan_padding_harms_no_other_token) {
    const int tokens[] = {8, 40, 130};
    for (int i = 0; i < 3 * COUNT(tokens); i++) {
        layer_case c = small_layer(i % 3, tokens[i / 3], 8, 2);
        c.nan_tokens = 3;
        if (chip_runs(c.precision)) check_layer(c);
    }
}

Test(paths, a_rank_computes_its_own_experts) {
    const int tokens[] = {1, 8, 64, 400};
    for (int i = 0; i < 3 * COUNT(tokens); i++) {
        layer_case c = small_layer(i % 3, tokens[i / 3], 12, 4);
        c.gating.first_expert = 3 * (i % 4), c.gating.local_experts = 3;
        c.skewed = i % 2; /* then the first ranks have next to nothing */
        if (chip_runs(c.precision)) check_layer(c);
    }
}

Test(paths, one_token_at_position_200_of_300_has_the_bits_it_has_alone) {
    for (layer_precision precision = LAYER_BF16; precision <= LAYER_FP8 && chip_runs(precision); precision++) {
        layer_case c = small_layer(precision, 300, 8, 2);
        c.hidden = 272, c.batch_invariant = true;
        layer_fixture layer = make_layer(c);
        expect_ok(call_layer(&layer, default_launch));
        expect_reference_layer(&layer);
        const uint16_t *among_many = to_host(layer.device.out, layer_out_bytes(&layer));

        layer.device.gating.tokens = 1;
        layer.device.gating.logits = (const float *)layer.device.gating.logits + 200 * c.gating.experts;
        layer.device.in = (const uint16_t *)layer.device.in + 200 * c.hidden;
        expect_ok(call_layer(&layer, default_launch));
        expect_same_bytes(to_host(layer.device.out, 2 * c.hidden), among_many + 200 * c.hidden, 2 * c.hidden);
    }
}

Test(paths, the_output_may_overwrite_the_tokens_and_the_addend) {
    for (int tokens = 8; tokens <= 9; tokens++) {
        layer_fixture layer = make_layer(small_layer(LAYER_BF16, tokens, 8, 2));
        layer.host.addend = layer.host.in;
        layer.device.addend = layer.device.out = (void *)layer.device.in;
        expect_ok(call_layer(&layer, default_launch));
        expect_reference_layer(&layer);
    }
}

Test(paths, rows_may_start_past_two_to_the_31) {
    for (int i = 0; i < 4; i++) {
        const layer_case c = small_layer(i % 2 ? LAYER_FP8 : LAYER_BF16, 8 + i / 2, 8, 2);
        if (!chip_runs(c.precision)) continue;
        layer_fixture layer = make_layer(c), far = layer;
        const size_t row_bytes = 2 * c.hidden, pitch = ((size_t)1 << 32) / 7 / 16 * 16 + 16;
        layer.host.addend = layer.host.in;
        char *rows = device_unwritten(c.gating.tokens * pitch);
        for (int t = 0; t < c.gating.tokens; t++)
            overwrite_device(rows + t * pitch, (const char *)layer.host.in + t * row_bytes, row_bytes);
        far.device.in = far.device.addend = far.device.out = rows;
        far.device.in_stride = far.device.addend_stride = far.device.out_stride = (int64_t)pitch / 2;
        expect_ok(call_layer(&far, default_launch));
        for (int t = 0; t < c.gating.tokens; t++)
            overwrite_device((char *)layer.device.out + t * row_bytes, to_host(rows + t * pitch, row_bytes), row_bytes);
        expect_reference_layer(&layer);
        release_buffers();
    }
}

Test(paths, random_layers) {
    const int most_tokens[] = {8, 8, 64, 150};
    for (int seed = 0; seed < 40; seed++) {
        random_seed(seed);
        const int experts = random_between(1, 20), unit = seed % 3 == LAYER_FP8 ? 16 : 8;
        layer_case c = small_layer(seed % 3, random_between(1, RANDOM_CHOICE(most_tokens)), experts,
                                   random_between(1, (int)moe_min(experts, 5)));
        c.hidden = unit * random_between(1, 10), c.intermediate = unit * random_between(1, 10);
        c.gating.score = random_between(MOE_SCORE_SOFTMAX, MOE_SCORE_SQRT_SOFTPLUS);
        c.gating.shared_experts = one_in(4);
        c.gating.first_expert = one_in(3) ? random_between(0, experts - 1) : 0;
        c.activation = (moe_activation){random_between(MOE_SILU, MOE_GPT_OSS), random_between(0, MOE_GATE_NONE), 0};
        c.weight_input = one_in(3), c.batch_invariant = one_in(5), c.bias = one_in(2), c.select_bias = one_in(2);
        c.addend = one_in(2), c.addend_factors = c.addend && one_in(2);
        c.returns_routing = one_in(2), c.skewed = one_in(3);
        c.gap = 8 * one_in(2), c.launch_flags = one_in(2) ? MOE_LAUNCH_PDL : 0;
        if (chip_runs(c.precision)) check_layer(c);
    }
}
