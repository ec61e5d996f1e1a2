/* Every code and scale, and values far outside the f16 that narrow codes are multiplied in. */
#include "decode/one_launch.h"
#include "reference/weights.h"
#include "support/memory.h"
#include "support/random.h"

#include <string.h>

TestSuite(formats, .init = shrink_chip);

enum { EXPERTS = 8, ROWS = 256, WIDTH = 32 };

static moe_weight_format format_of(const layer_case *c) { return layer_instances[c->precision].format; }

/* Token t visits expert t, whose activations are 1 in one column and 0 in the rest. So it gets that column of down. */
static layer_fixture column_reader(layer_precision precision, weights_recipe recipe) {
    layer_case c = small_layer(precision, EXPERTS, EXPERTS, 1);
    c.hidden = ROWS, c.intermediate = WIDTH, c.recipe = recipe, c.bias = true;
    c.activation = (moe_activation){MOE_RELU2, MOE_GATE_NONE, 0};
    layer_fixture layer = make_layer(c);
    memset((void *)layer.host.in, 0, layer_out_bytes(&layer));
    layer.host.down.bias = NULL;
    for (int e = 0; e < EXPERTS; e++) {
        ((float *)layer.host.gating.logits)[e * EXPERTS + e] = 99;
        for (int k = 0; k < WIDTH; k++)
            number_store(layer_type(&c), (void *)layer.host.up.bias, e * WIDTH + k, k == 3 * e + 5);
    }
    return layer;
}

static void expect_columns(layer_fixture *layer) {
    const number_type type = layer_type(&layer->is);
    upload_layer(layer);
    expect_cuda(cudaMemset(layer->device.out, 0x55, layer_out_bytes(layer))); /* some results are NaN */
    expect_ok(call_layer(layer, default_launch));
    const void *out = to_host(layer->device.out, layer_out_bytes(layer));
    for (int i = 0; i < EXPERTS * ROWS; i++) {
        double row[WIDTH];
        reference_weight_row(&layer->host.down, down_weights_shape(type, EXPERTS, ROWS, WIDTH), i / ROWS, i % ROWS,
                             row);
        const double exact = row[3 * (i / ROWS) + 5], got = number_load(type, out, i);
        const double want = number_round(type, number_round(F32, exact));
        expect(isnan(want) ? isnan(got) : got == want, "expert %d, row %d: %a, not %a", i / ROWS, i % ROWS, got, want);
    }
    release_buffers();
}

/* Each row repeats one code. The 4-bit floats meet every scale byte; the rest meet scales from 2^-126 to 2^110. */
Test(formats, every_code_is_exact_at_every_scale) {
    const float scales[EXPERTS] = {0x1p-126F, 0x1.8p-60F, 0x1.4p-14F, 1, -0x1.Cp8F, 0x1p110F, 0, NAN};
    for (int i = 0; i < 2 * LAYER_PRECISIONS; i++) {
        const moe_weight_format format = layer_instances[i / 2].format;
        const bool has_bytes = format == MOE_FORMAT_MXFP4 || format == MOE_FORMAT_NVFP4;
        if (format == MOE_FORMAT_16_BIT) continue;
        weights_recipe recipe = {.scale_type = has_bytes ? MOE_WEIGHT_SCALE_DEFAULT : MOE_WEIGHT_SCALE_F32};
        if (format == MOE_FORMAT_FP8) recipe.fp8_scaling = i % 2 ? MOE_FP8_ROW : MOE_FP8_BLOCK;
        if (moe_format_is_integer(format)) recipe.signed_codes = i % 2, recipe.zeros = !recipe.signed_codes;
        layer_fixture layer = column_reader(i / 2, recipe);

        const moe_expert_weights *down = &layer.host.down;
        const weights_shape shape = down_weights_shape(layer_type(&layer.is), EXPERTS, ROWS, WIDTH);
        const weights_layout layout = weights_layout_of(down, shape);
        const size_t row_bytes = WIDTH * layout.bits / 8;
        for (int row = 0; row < EXPERTS * ROWS; row++) {
            const int64_t scale = weights_scale_index(down, shape, row / ROWS, row % ROWS);
            memset((char *)down->data + row * row_bytes, layout.bits == 4 ? row % 16 * 0x11 : row % 256, row_bytes);
            if (has_bytes)
                memset((char *)down->scales + scale, i % 2 * 128 + row / 16, layout.groups);
            else
                ((float *)down->scales)[scale] = scales[row / ROWS];
        }
        expect_columns(&layer);
    }
}

static void check_recipe(layer_precision precision, weights_recipe recipe, int width, moe_gate_layout gate) {
    layer_case c = small_layer(precision, 3, 2, 2);
    c.recipe = recipe, c.activation.gate = gate;
    *(one_in(2) ? &c.hidden : &c.intermediate) = width;
    check_one_launch(c);
}

/* At widths whose rows of scales start anywhere in a word, and end inside a step. */
Test(formats, every_layout_of_scales) {
    const int groups[] = {0, 32, 64, 96, 128, 160, 256};
    for (layer_precision precision = 0; precision < LAYER_PRECISIONS; precision++) {
        const moe_weight_format format = layer_instances[precision].format;
        const int count = moe_format_is_integer(format) ? 28 : format == MOE_FORMAT_FP8 ? 16 : 3;
        for (int i = 0; i < count && format != MOE_FORMAT_16_BIT; i++) {
            weights_recipe recipe = {.global_scales = format == MOE_FORMAT_NVFP4 && i, .row_gap = one_in(3)};
            if (count > 3) recipe.scale_type = MOE_WEIGHT_SCALE_F32 + i % 4;
            if (format == MOE_FORMAT_FP8) recipe.fp8_scaling = i / 4;
            if (moe_format_is_integer(format))
                recipe.group = groups[i / 4], recipe.zeros = i % 3 == 0, recipe.shifts = i % 3 == 1;
            check_recipe(precision, recipe, 288 + moe_format_width_unit(format) * (i % 5), i % 3);
        }
    }
}

static void scale_token(const layer_fixture *layer, int token, double factor) {
    const number_type type = layer_type(&layer->is);
    void *in = (void *)layer->host.in;
    for (int i = token * layer->is.hidden; i < (token + 1) * layer->is.hidden; i++)
        number_store(type, in, i, factor * number_load(type, in, i));
}

static const void *output_of(layer_fixture *layer) {
    upload_layer(layer);
    expect_ok(call_layer(layer, default_launch));
    return to_host(layer->device.out, layer_out_bytes(layer));
}

/* ReLU squared has no size of its own, so a token times 2^n must give its output times 2^2n. Down brings the f16
 * layers' back into range. */
Test(formats, tokens_and_activations_of_any_size_keep_their_precision) {
    for (int i = 0; i < 2 * LAYER_PRECISIONS; i++) {
        layer_case c = small_layer(i / 2, 3, 2, 2);
        const number_type type = layer_type(&c);
        const int exponent = (type == BF16 ? 50 : 9) * (i % 2 ? 1 : -1);
        c.intermediate = 288, c.shared.intermediate = type == BF16 ? 32 : 0;
        c.activation = (moe_activation){MOE_RELU2, MOE_GATE_NONE, 0};
        c.recipe = random_weights_recipe(format_of(&c));
        c.gating.scale = type == BF16 ? 1 : ldexpf(1, -exponent);
        layer_fixture layer = make_layer(c);
        const uint16_t *usual = output_of(&layer);
        scale_token(&layer, 0, ldexp(1, exponent));
        const uint16_t *scaled = output_of(&layer);

        double largest = 0;
        for (int k = 0; k < c.hidden; k++) largest = fmax(largest, fabs(number_load(type, usual, k)));
        for (int k = 0; k < c.hidden; k++) {
            const double got = ldexp(number_load(type, scaled, k), -2 * exponent), want = number_load(type, usual, k);
            expect(is_close(got, want, 2 * number_rounding_error(type) * largest), "2^%d: %g, not %g", exponent, got,
                   want);
        }
        expect_same_bytes(scaled + c.hidden, usual + c.hidden, sizeof *usual * 2 * c.hidden);
        release_buffers();
    }
}

/* The spoilt token comes first, so it is the one that columns without a slot read. */
Test(formats, nan_and_infinity_stay_in_their_token) {
    for (int i = 0; i < 2 * LAYER_PRECISIONS; i++) {
        layer_case c = small_layer(i / 2, 6, 4, 2);
        c.recipe = random_weights_recipe(format_of(&c));
        layer_fixture layer = make_layer(c);
        const uint16_t *clean = output_of(&layer);
        number_store(layer_type(&c), (void *)layer.host.in, 7, i % 2 ? INFINITY : NAN);
        const uint16_t *spoilt = output_of(&layer);
        for (int k = 0; k < c.hidden; k++) expect(!isfinite(number_load(layer_type(&c), spoilt, k)), "%d is finite", k);
        expect_same_bytes(spoilt + c.hidden, clean + c.hidden, sizeof *clean * 5 * c.hidden);
        release_buffers();
    }
}
