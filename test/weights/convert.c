/* Each layout is packed here as its own tools pack it, from numbers whose weights are known. */
#include "case.h"

static void expect_conversion(moe_convert_weights_params p, weights_shape shape, const double *want,
                              const double *tolerances) {
    p.shape = library_shape(shape);
    p.out_bytes = moe_convert_weights_bytes(&p);
    p.out = device_poisoned(p.out_bytes);
    expect_ok(convert_weights(&p, (moe_launch){NULL, MOE_LAUNCH_PDL}));
    const moe_expert_weights result = moe_convert_weights_result(&p), host = weights_to_host(&result, shape);
    expect_ok(moe_expert_weights_check(&result, shape.experts, shape.out, shape.in, MOE_WEIGHTS_BAD_WEIGHTS_DATA));
    const double *got = expanded(&host, shape);
    for (int64_t i = 0; i < weight_count(shape); i++)
        expect(is_close(got[i], want[i], tolerances ? tolerances[i] : 0), "weight %lld is %g, not %g", (long long)i,
               got[i], want[i]);
}

/* The field that an output has in a row of words. */
static int field_of(moe_checkpoint_layout layout, int output) {
    static const int awq_outputs[] = {0, 2, 4, 6, 1, 3, 5, 7};
    int field = 0;
    while (awq_outputs[field] != output % 8) field++;
    return layout == MOE_LAYOUT_AWQ ? output / 8 * 8 + field : output;
}

static void expect_transposed(moe_checkpoint_layout layout, int bits, weights_shape shape, int group, bool symmetric) {
    const moe_weight_scale_type type = random_between(MOE_WEIGHT_SCALE_F32, MOE_WEIGHT_SCALE_F16);
    describe_case("layout %d, %d bits, %d x %d, group %d, scale type %d", layout, bits, shape.out, shape.in, group,
                  type);
    const int64_t width = group ? group : shape.in, groups = moe_ceil_div(shape.in, width), fields = 32 / bits;
    const size_t count = (size_t)weight_count(shape), scale_count = (size_t)(groups * shape.experts * shape.out);
    void *codes = host_zeros(count), *scales = host_zeros(4 * scale_count), *zeros = host_zeros(scale_count);
    double *want = host_zeros(count * sizeof(double));
    for (int64_t row = 0; row < (int64_t)shape.experts * shape.out; row++)
        for (int64_t g = 0, e = row / shape.out, r = row % shape.out; g < groups; g++) {
            const int64_t line = (e * groups + g) * shape.out;
            const int zero = symmetric ? 1 << (bits - 1) : (int)((row * groups + g) * 7 % (1 << bits));
            code_store(bits, zeros, line + field_of(layout, (int)r),
                       (unsigned)(zero - (layout == MOE_LAYOUT_GPTQ)) % (1U << bits));
            weight_scale_store(type, scales, line + r, random_normal());
            for (int64_t k = g * width; k < moe_min((g + 1) * width, shape.in); k++) {
                const int code = random_between(0, (1 << bits) - 1);
                const int64_t awq = (e * shape.in + k) * shape.out + field_of(layout, (int)r);
                const int64_t gptq = ((e * shape.in + k) / fields * shape.out + r) * fields + k % fields;
                code_store(bits, codes, layout == MOE_LAYOUT_AWQ ? awq : gptq, (unsigned)code);
                want[row * shape.in + k] = (code - zero) * weight_scale_load(type, scales, line + r);
            }
        }
    const moe_convert_weights_params p = {.layout = layout,
                                          .codes = to_device(codes, count * (size_t)bits / 8),
                                          .scales = to_device(scales, scale_count * (size_t)moe_scale_type_bytes(type)),
                                          .zeros = symmetric ? NULL : to_device(zeros, scale_count * (size_t)bits / 8),
                                          .scale_type = type == MOE_WEIGHT_SCALE_F16 ? MOE_WEIGHT_SCALE_DEFAULT : type,
                                          .bits = bits == 4 && one_in(2) ? 0 : bits,
                                          .group = group};
    expect_conversion(p, shape, want, NULL);
}

Test(convert, gptq_and_awq_keep_every_weight) {
    for (int layout = MOE_LAYOUT_GPTQ; layout <= MOE_LAYOUT_AWQ; layout++)
        for (int bits = 4; bits <= (layout == MOE_LAYOUT_AWQ ? 4 : 8); bits += 4) {
            expect_transposed(layout, bits, random_shape(48, 96), 32, false); /* has every zero point */
            expect_transposed(layout, bits, random_shape(8, 160), 128, false);
            expect_transposed(layout, bits, random_shape(24, 40), 0, false);
            expect_transposed(layout, bits, random_shape(8, 128), 64, true);
        }
}

static uint8_t *random_bytes(size_t count) {
    uint8_t *bytes = host_zeros(count);
    for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)random_bits();
    return bytes;
}

static double random_f16(void *place) {
    const double sizes[] = {1e-6, 1e-3, 1, 1e4};
    number_store(F16, place, 0, RANDOM_CHOICE(sizes) * random_normal());
    return number_load(F16, place, 0);
}

Test(convert, q8_0_keeps_every_weight) {
    for (int trial = 0; trial < 4; trial++) {
        const weights_shape shape = random_shape(16, 96);
        const size_t blocks = (size_t)weight_count(shape) / 32;
        uint8_t *bytes = random_bytes(blocks * 34);
        double *want = host_zeros(blocks * 32 * sizeof(double));
        for (size_t b = 0; b < blocks; b++) {
            const double d = random_f16(bytes + 34 * b);
            for (size_t k = 0; k < 32; k++) want[32 * b + k] = d * (int8_t)bytes[34 * b + 2 + k];
        }
        expect_conversion(
            (moe_convert_weights_params){.layout = MOE_LAYOUT_Q8_0, .codes = to_device(bytes, blocks * 34)}, shape,
            want, NULL);
    }
}

Test(convert, q4_k_rounds_nothing_but_its_shifts) {
    for (int trial = 0; trial < 4; trial++) {
        const weights_shape shape = random_shape(8, 512);
        const size_t blocks = (size_t)weight_count(shape) / 256;
        uint8_t *bytes = random_bytes(blocks * 144);
        double *want = host_zeros(blocks * 256 * sizeof(double)),
               *tolerances = host_zeros(blocks * 256 * sizeof(double));
        for (size_t b = 0; b < blocks; b++) {
            const uint8_t *s = bytes + 144 * b + 4, *q = s + 12;
            const double d = random_f16(bytes + 144 * b), dmin = random_f16(bytes + 144 * b + 2);
            for (size_t k = 0; k < 256; k++) {
                const size_t j = k / 32;
                const int scale = j < 4 ? s[j] % 64 : s[j + 4] % 16 + 16 * (s[j - 4] / 64);
                const int least = j < 4 ? s[j + 4] % 64 : s[j + 4] / 16 + 16 * (s[j] / 64);
                want[256 * b + k] = d * scale * code_load(4, q + 32 * (j / 2) + k % 32, (int64_t)j % 2) - dmin * least;
                tolerances[256 * b + k] = fabs(8 * d * scale - dmin * least) * number_rounding_error(F32);
            }
        }
        expect_conversion(
            (moe_convert_weights_params){.layout = MOE_LAYOUT_Q4_K, .codes = to_device(bytes, blocks * 144)}, shape,
            want, tolerances);
    }
}
