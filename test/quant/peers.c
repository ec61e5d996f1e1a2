/* What docs/migration.md says of other libraries' quantisers. */
#include "quant/case.h"

#include <stdlib.h>

enum { ROWS = 6, GROUPS = 5, GROUP = 128, WIDTH = GROUPS * GROUP };

static float input_at(const quant_result *result, int row, int column) {
    return (float)number_load(BF16, result->host.in, row * WIDTH + column);
}

static float amax_at(const quant_result *result, int row, int group) {
    float amax = 1e-10F;
    for (int i = 0; i < GROUP; i++) amax = fmaxf(amax, fabsf(input_at(result, row, group * GROUP + i)));
    return amax;
}

Test(peers, sglangs_scale_ue8m0_alone_is_row_major_powers_of_two) {
    const quant_result result = check_quant((quant_case){.shape = {ROWS, WIDTH, .scales.power_of_two = true}});
    for (int i = 0; i < ROWS * GROUPS; i++) {
        const double want = exp2(ceil(log2(amax_at(&result, i / GROUPS, i % GROUPS) / 448.0)));
        expect(((const float *)result.host.scales.data)[i] == want, "scale %d is not %g", i, want);
    }
}

/* vLLM divides twice: amax by 448, then each value by that scale. */
Test(peers, vllms_scales_and_codes_are_at_most_a_step_away) {
    const quant_result result = check_quant((quant_case){.shape = {ROWS, WIDTH}});
    for (int i = 0; i < ROWS * WIDTH; i++) {
        const int row = i / WIDTH, column = i % WIDTH;
        const float ours = scale_at(&result, row, column / GROUP), theirs = amax_at(&result, row, column / GROUP) / 448;
        uint8_t code = 0;
        number_store(E4M3, &code, 0, input_at(&result, row, column) / theirs);
        expect(nextafterf(ours, theirs) == theirs, "the scale is %a, not %a", ours, theirs);
        expect(abs(((const uint8_t *)result.host.out)[i] - code) <= 1, "code %d is further from %d", i, code);
    }
}

/* With use_ue8m0, vLLM's floor of 1e-10 applies to the scale too, so it gives a group of zeros 2^-33. */
Test(peers, vllms_powers_of_two_differ_only_below_its_floor) {
    const float values[2 * GROUP] = {0, [GROUP] = 0x1p-24F};
    const quant_result result =
        check_quant((quant_case){.shape = {1, 2 * GROUP, .scales.power_of_two = true}, .values = values});
    expect(scale_at(&result, 0, 0) == 0x1p-42F, "zeros get %a", scale_at(&result, 0, 0));
    expect(scale_at(&result, 0, 1) == exp2(ceil(log2(fmax(0x1p-24 / 448, 1e-10)))), "it gives %a",
           scale_at(&result, 0, 1));
}
