/* The general path with each of its steps, and the layer on both sides of its threshold. */
#include "layer/fixture.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/schedule.h"

TestSuite(paths, .init = shrink_chip);
TestSuite(properties, .init = shrink_chip);

static bool launched(const capture *captured, const char *kernel) { return blocks_launched(captured, kernel) > 0; }

Test(paths, a_step_is_launched_only_when_it_is_needed) {
    for (layer_precision precision = 0; precision < LAYER_PRECISIONS; precision++) {
        const layer_instance *instance = &layer_instances[precision];
        layer_case c = small_layer(precision, 20, 8, 2);
        c.residual = true, c.weight_only = true;
        const int rescales = instance->type == F16 ? 2 : 0;
        const capture plain = check_layer(c);
        expect(plain.launches == 5 + rescales, "%d launches", plain.launches);
        expect(launched(&plain, "rescale") == (rescales > 0), "only f16 needs scales");

        c.router = ROUTER_16_BIT, c.shared.intermediate = 96, c.shared.gate = true;
        const capture block = check_layer(c);
        expect(block.launches == plain.launches + 4 + rescales, "%d launches for a whole block", block.launches);
    }
}

/* The reference follows the same rule, and tells the two apart. */
Test(paths, fp8_weights_meet_quantised_tokens_in_large_batches_where_the_chip_can) {
    for (int i = 0; i < 16; i++) {
        layer_case c = small_layer(i % 2 ? LAYER_FP8 : LAYER_F16_FP8, i < 12 ? 9 : 8, 4, 2);
        c.hidden = 136, c.intermediate = 40, c.shared.intermediate = 24; /* rows end inside a vector */
        c.recipe.fp8_scaling = i / 2 % 4, c.weight_only = i / 4 == 2, c.batch_invariant = i >= 14;
        const bool wanted = !c.weight_only && (c.gating.tokens > 8 || c.batch_invariant);
        const bool possible = chip_architecture() >= 89 && c.recipe.fp8_scaling != MOE_FP8_FUSED_BLOCK;
        const capture captured = check_layer(c);
        expect(launched(&captured, "quant") == (wanted && possible), "the wrong tokens");
    }
}

Test(paths, experts_may_be_many_or_named_twice) {
    layer_case many = small_layer(LAYER_BF16, 9, 1100, 6), twice = small_layer(LAYER_F16, 9, 3, 3);
    many.hidden = many.intermediate = 8;
    many.skewed = true;
    check_layer(many);
    twice.repeats_ids = true;
    check_layer(twice);
}

Test(paths, nan_padding_harms_no_other_token) {
    for (int i = 0; i < 2 * LAYER_PRECISIONS; i++) {
        layer_case c = small_layer(i / 2, i % 2 ? 40 : 8, 8, 2);
        c.nan_tokens = 3, c.router = ROUTER_F32, c.shared.intermediate = 32, c.shared.gate = true;
        check_layer(c);
    }
}

/* They hold NaN, and yet their output is the residual. */
Test(paths, finished_and_padding_tokens_skip_the_shared_expert) {
    for (int i = 0; i < 6; i++) {
        const int32_t tokens = i % 2 ? 21 : 7, live = tokens - 2;
        bool *finished = host_zeros(tokens);
        finished[live - 1] = true;
        layer_case c = small_layer(i / 2, tokens, 4, 2);
        c.gating.finished = finished, c.gating.live_tokens = &live;
        c.nan_tokens = 3, c.bias = c.residual = c.shared.gate = true, c.shared.intermediate = 32;
        layer_fixture layer = make_layer(c);
        expect_ok(call_layer(&layer, default_launch));
        layer.is.nan_tokens = 0;
        expect_reference_layer(&layer);
    }
}

Test(paths, one_token_at_position_200_of_300_has_the_bits_it_has_alone) {
    for (layer_precision precision = LAYER_BF16; precision <= LAYER_F16_FP8; precision++) {
        layer_case c = small_layer(precision, 300, 8, 2);
        c.hidden = 144, c.batch_invariant = true, c.router = ROUTER_16_BIT, c.shared.intermediate = 16,
        c.shared.gate = true;
        layer_fixture layer = make_layer(c);
        expect_ok(call_layer(&layer, default_launch));
        expect_reference_layer(&layer);
        const uint16_t *among_many = to_host(layer.device.out, layer_out_bytes(&layer));

        layer.device.gating.tokens = 1;
        layer.device.in = (const uint16_t *)layer.device.in + 200 * c.hidden;
        expect_ok(call_layer(&layer, default_launch));
        expect_same_bytes(to_host(layer.device.out, 2 * c.hidden), among_many + 200 * c.hidden, 2 * c.hidden);
    }
}

Test(paths, the_output_may_overwrite_the_tokens_the_addend_and_the_residual) {
    for (int i = 0; i < 4; i++) {
        layer_case c = small_layer(LAYER_BF16, 8 + i % 2, 8, 2);
        if (i / 2) c.router = ROUTER_16_BIT, c.shared.intermediate = 16, c.shared.gate = true;
        layer_fixture layer = make_layer(c);
        layer.host.residual = layer.host.in;
        layer.device.residual = layer.device.out = (void *)layer.device.in;
        if (!c.shared.intermediate) layer.host.addend = layer.host.in, layer.device.addend = layer.device.in;
        expect_ok(call_layer(&layer, default_launch));
        expect_reference_layer(&layer);
    }
}

Test(paths, rows_may_start_past_two_to_the_31) {
    for (int i = 0; i < 4; i++) {
        layer_case c = small_layer(i % 2 ? LAYER_FP8 : LAYER_BF16, 8 + i / 2, 8, 2);
        c.router = ROUTER_16_BIT, c.shared.intermediate = 16, c.shared.gate = true;
        layer_fixture layer = make_layer(c), far = layer;
        const size_t row_bytes = 2 * c.hidden, pitch = ((size_t)1 << 32) / 7 / 16 * 16 + 16;
        layer.host.residual = layer.host.in;
        char *rows = device_unwritten(c.gating.tokens * pitch);
        for (int t = 0; t < c.gating.tokens; t++)
            overwrite_device(rows + t * pitch, (const char *)layer.host.in + t * row_bytes, row_bytes);
        far.device.in = far.device.residual = far.device.out = rows;
        far.device.in_stride = far.device.residual_stride = far.device.out_stride = (int64_t)pitch / 2;
        expect_ok(call_layer(&far, default_launch));
        for (int t = 0; t < c.gating.tokens; t++)
            overwrite_device((char *)layer.device.out + t * row_bytes, to_host(rows + t * pitch, row_bytes), row_bytes);
        expect_reference_layer(&layer);
        release_buffers();
    }
}

UNDER_SEVERAL_SCHEDULES(random_layers) {
    for (int seed = first_seed; seed < first_seed + 16; seed++) {
        random_seed(seed);
        layer_case c = random_layer(seed % LAYER_PRECISIONS, random_between(6, one_in(4) ? 150 : 30));
        check_layer(c);
    }
}
