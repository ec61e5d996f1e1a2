#include "reference/activation.h"
#include "instances/core.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

static const float *run(moe_activation activation, const float *gate, const float *up, int count) {
    const size_t bytes = (size_t)count * sizeof(float);
    float *out = device_filled(bytes, 0x7F);
    expect_ok(probe_activation(activation, to_device(gate, bytes), to_device(up, bytes), out, count, default_launch));
    return to_host(out, bytes);
}

Test(activation, every_function_matches_its_definition) {
    enum { VALUES = 400 };
    float *gate = random_array(F32, VALUES, 4);
    const float *up = random_array(F32, VALUES, 4), extremes[] = {0, 1e-30F, -1e-30F, 100, -100, 1e15F, -1e15F};
    for (int i = 0; i < COUNT(extremes); i++) gate[i] = extremes[i];

    for (int function = MOE_SILU; function <= MOE_SITU; function++)
        for (int mode = 0; mode < 4; mode++) {
            const moe_activation activation = {function, mode & 1 ? MOE_GATE_NONE : MOE_GATE_CONCATENATED,
                                               mode & 2 ? 3.0F : 0.0F};
            const float *got = run(activation, gate, up, VALUES);
            for (int i = 0; i < VALUES; i++) {
                const double want = reference_activation(activation, (double[]){gate[i], up[i]}, 1, 0);
                expect(is_close(got[i], want, 2e-6 * fabs(want) + 5e-7 * (2 + fabsf(up[i]))),
                       "function %d, mode %d: (%g, %g) gives %g, not %g", function, mode, gate[i], up[i], got[i], want);
            }
        }
}

Test(activation, situ_keeps_its_relative_accuracy_at_every_size) {
    enum { VALUES = 200 };
    float values[VALUES];
    for (int i = 0; i < VALUES; i++) values[i] = i ? values[i - 1] * 1.15F : 1e-9F;
    const moe_activation situ = {.function = MOE_SITU};
    const float *got = run(situ, values, values, VALUES);
    for (int i = 0; i < VALUES; i++) {
        const double want = reference_activation(situ, (double[]){values[i], values[i]}, 1, 0);
        expect(is_close(got[i], want, 2e-6 * want), "%g gives %g, not %g", values[i], got[i], want);
    }
}

Test(activation, nan_survives_the_limit) {
    for (int function = MOE_SILU; function <= MOE_SITU; function++) {
        const moe_activation activation = {.function = function, .limit = 7};
        const float *got = run(activation, (float[]){NAN, 1}, (float[]){1, NAN}, 2);
        expect(isnan(got[0]) && isnan(got[1]), "function %d gives %g and %g", function, got[0], got[1]);
    }
}

Test(activation, bad_fields_are_named) {
    expect_refusal(moe_activation_check((moe_activation){.function = MOE_SITU + 1}), "activation.function");
    expect_refusal(moe_activation_check((moe_activation){.gate = MOE_GATE_NONE + 1}), "activation.gate");
    expect_refusal(moe_activation_check((moe_activation){.limit = -1}), "activation.limit");
    expect_refusal(moe_activation_check((moe_activation){.limit = NAN}), "activation.limit");
}
