#include "case.h"

#include <string.h>

static moe_expert_weights quantised(const moe_expert_weights *from, weights_shape shape, weights_recipe to) {
    moe_quant_weights_params p = {.shape = library_shape(shape),
                                  .weights = weights_to_device(from, shape),
                                  .format = to.format,
                                  .scale_type = to.scale_type,
                                  .fp8_scaling = to.fp8_scaling,
                                  .group = to.group,
                                  .zero_points = to.zeros};
    p.out_bytes = moe_quant_weights_bytes(&p);
    p.out = device_poisoned(p.out_bytes);
    expect_ok((shape.type == BF16 ? quant_weights_bf16 : quant_weights_f16)(&p, default_launch));
    const moe_expert_weights result = moe_quant_weights_result(&p);
    describe_case("%s, %d x %d, gate %d", weights_description(&result), shape.out, shape.in, shape.gate);
    expect_ok(moe_expert_weights_check(&result, shape.experts, shape.out, shape.in, MOE_WEIGHTS_BAD_WEIGHTS_DATA));
    expect(result.bias == p.weights.bias && !result.zeros == !to.zeros, "the result has the wrong arrays");
    return weights_to_host(&result, shape);
}

static int64_t scale_index(const moe_expert_weights *w, weights_shape shape, int64_t i) {
    const int32_t row = (int32_t)(i / shape.in);
    return weights_scale_index(w, shape, row / shape.out, row % shape.out) +
           i % shape.in / weights_layout_of(w, shape).group;
}

static double global_of(const moe_expert_weights *w, weights_shape shape, int64_t i) {
    const moe_expert_weights by_tensor = {.format = MOE_FORMAT_FP8, .fp8_scaling = MOE_FP8_TENSOR};
    return w->global_scales ? w->global_scales[scale_index(&by_tensor, shape, i)] : 1;
}

/* The value of that type just below a positive scale. */
static double scale_below(const weights_layout *layout, const void *scales, int64_t index) {
    uint32_t bits = 0;
    memcpy(&bits, (const char *)scales + index * layout->scale_bytes, (size_t)layout->scale_bytes);
    bits--;
    return weight_scale_load(layout->scale_type, &bits, 0);
}

static void expect_least_scales(const moe_expert_weights *w, weights_shape shape, const double *exact) {
    const weights_layout layout = weights_layout_of(w, shape);
    const size_t bytes = (size_t)(shape.experts * layout.scale_rows * layout.groups) * sizeof(double);
    double *low = host_zeros(bytes), *high = host_zeros(bytes);
    for (int64_t i = 0; i < weight_count(shape); i++) {
        const int64_t s = scale_index(w, shape, i);
        low[s] = fmin(low[s], exact[i] / global_of(w, shape, i));
        high[s] = fmax(high[s], exact[i] / global_of(w, shape, i));
    }
    const double steps = (1 << layout.bits) - 1;
    const double largest = moe_format_is_integer(layout.format) ? steps / 2 : layout.bits == 8 ? 448 : 6;
    double most = 0;
    for (int64_t s = 0; s < (int64_t)(bytes / sizeof(double)); s++) {
        const double least = w->zeros ? (high[s] - low[s]) / steps : fmax(high[s], -low[s]) / largest;
        const double scale = weight_scale_load(layout.scale_type, w->scales, s);
        expect(scale >= least * (1 - 1e-6) && scale_below(&layout, w->scales, s) < least * (1 + 1e-6),
               "scale %lld is %g for a range that needs %g", (long long)s, scale, least);
        most = fmax(most, least);
    }
    expect(!w->global_scales || is_close(most, 448, 1e-3), "the global scales take the largest scale to %g", most);
}

/* No code next to a weight's own, nor its negative, is nearer. A format's values rise with its codes. */
static void expect_nearest_codes(const moe_expert_weights *w, weights_shape shape, const double *exact) {
    const weights_layout layout = weights_layout_of(w, shape);
    for (int64_t i = 0; i < weight_count(shape); i++) {
        const int32_t row = (int32_t)(i / shape.in), column = (int32_t)(i % shape.in);
        const int64_t place = row * layout.row_stride + column;
        const int own = (int)code_load(layout.bits, w->data, place);
        const int codes[] = {own - 1, own + 1, own ^ 1 << (layout.bits - 1), own};
        double errors[COUNT(codes)];
        for (int c = 0; c < COUNT(codes); c++) {
            code_store(layout.bits, (void *)w->data, place, (unsigned)codes[c] % (1U << layout.bits));
            errors[c] = fabs(reference_weight_at(w, shape, row / shape.out, row % shape.out, column) - exact[i]);
        }
        expect(errors[3] <= fmin(errors[0], fmin(errors[1], errors[2])) + 1e-6 * fabs(exact[i]),
               "weight %lld, %g, is off by %g", (long long)i, exact[i], errors[3]);
        const double step = weight_scale_load(layout.scale_type, w->scales, scale_index(w, shape, i));
        expect(!w->zeros || errors[3] <= 0.5001 * step, "weight %lld is clipped by its zero point", (long long)i);
    }
}

Test(quant, scales_are_the_least_that_fit_and_codes_the_nearest) {
    for (int trial = 0; trial < 40; trial++) {
        weights_recipe to = random_weights_recipe(MOE_FORMAT_FP8 + trial % 5);
        if (to.format == MOE_FORMAT_FP8) to.fp8_scaling = trial / 5 % 4;
        weights_recipe recipe = random_weights_recipe(one_in(4) ? MOE_FORMAT_INT8 : MOE_FORMAT_16_BIT);
        recipe.row_gap = one_in(3), recipe.expert_gap = one_in(3), recipe.bias = one_in(2);
        const weights_shape shape = to.format == MOE_FORMAT_FP8 && trial < 20
                                        ? random_shape(136, trial % 2 ? 8 : 136)
                                        : random_shape(16, 8 * random_between(1, 20));
        const moe_expert_weights from = random_weights(recipe, shape), w = quantised(&from, shape, to);
        const double *exact = expanded(&from, shape);
        expect_least_scales(&w, shape, exact);
        expect_nearest_codes(&w, shape, exact);
        release_buffers();
    }
}

Test(quant, e2m1_ties_go_to_the_even_code) {
    const double values[] = {6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5}, want[] = {6, 0, 1, 1, 2, 2, 4, -4};
    const weights_shape shape = down_weights_shape(BF16, 1, 8, 8);
    const moe_expert_weights from = random_weights((weights_recipe){0}, shape);
    for (int i = 0; i < 8; i++) number_store(BF16, (void *)from.data, i, values[i]);
    const moe_expert_weights w = quantised(&from, shape, (weights_recipe){.format = MOE_FORMAT_MXFP4});
    expect_same_bytes(expanded(&w, shape), want, sizeof want);
}

Test(quant, zeros_stay_zeros_and_a_nan_or_an_infinity_spoils_only_what_shares_its_scale) {
    const weights_shape shape = down_weights_shape(BF16, 3, 8, 32);
    const int64_t expert = weight_count(shape) / 3;
    const moe_expert_weights from = {.data = host_zeros((size_t)weight_count(shape) * 2)};
    number_store(BF16, (void *)from.data, expert + 3, NAN);
    number_store(BF16, (void *)from.data, 2 * expert + 3, -INFINITY);
    for (int trial = 0; trial < 40; trial++) {
        const moe_expert_weights w = quantised(&from, shape, random_weights_recipe(MOE_FORMAT_FP8 + trial % 5));
        const double *got = expanded(&w, shape);
        for (int64_t i = 0; i < weight_count(shape); i++) {
            const bool shares =
                w.global_scales || scale_index(&w, shape, i) == scale_index(&w, shape, i / expert * expert);
            expect(i >= expert && shares ? isnan(got[i]) : got[i] == 0, "weight %lld is %g", (long long)i, got[i]);
        }
    }
}
