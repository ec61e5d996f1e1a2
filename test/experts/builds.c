/* What a consumer's compiler flags must not break. */
#include "experts/case.h"
#include "instances/experts_builds.h"
#include "support/capture.h"
#include "support/memory.h"

#include <stdlib.h>

static void emulate_a_newer_chip(void) { setenv("MOE_EMULATE", "90", 1); }

Test(builds, old_code_on_a_new_chip_refuses_fp8_tokens, .init = emulate_a_newer_chip) {
    void *buffer = device_filled(4096, 0);
    const moe_up_params p = {.experts = 1,
                             .hidden = 16,
                             .intermediate = 16,
                             .rows = 1,
                             .offsets = buffer,
                             .weights = {.data = buffer, .scales = buffer},
                             .in = buffer,
                             .in_scales = buffer,
                             .out = device_unwritten(32)};
    const moe_launch launch = begin_capture(0);
    cr_assert_eq(sm80_up_bf16_fp8(&p, launch), MOE_EXPERTS_NO_FP8);
    cr_assert_eq(end_capture(launch).launches, 0);
}

/* The emulator stops a kernel that is launched early and touches memory without waiting. */
Test(builds, old_code_on_a_new_chip_keeps_stream_order, .init = emulate_a_newer_chip) {
    check_case((experts_case){ON_TILES, .up = sm80_up_bf16, EXPERT_COUNTS(3, 20), .in_width = 200, .out_width = 24,
                              .bias = true, .launch_flags = MOE_LAUNCH_PDL});
}

/* The first row's factor makes its sums subnormal, which fast math would flush. */
Test(builds, fast_math_changes_no_bit) {
    enum { ROWS = 8, WIDTH = 16 };
    for (int i = 0; i < 2 * (MOE_GPT_OSS + 1); i++) {
        experts_operands operands = make_operands((experts_case){.kernel = i % 2 ? "tile_kernel" : "split_k_kernel",
                                                                 .batch_invariant = i % 2,
                                                                 .up = sm80_up_bf16,
                                                                 EXPERT_COUNTS(ROWS),
                                                                 .in_width = 64,
                                                                 .out_width = WIDTH,
                                                                 .activation = {.function = i / 2, .limit = 2},
                                                                 .factors = ROW_FACTORS,
                                                                 .pre_activation = true});
        ((float *)operands.host.factors)[0] = 0x1p-128F;
        const experts_result plain = run_operands(&operands);
        operands.is.up = fast_math_up_bf16;
        const experts_result fast = run_operands(&operands);
        cr_assert_neq(number_load(BF16, plain.pre_activation, 0), 0);
        expect_same_bytes(fast.pre_activation, plain.pre_activation, 2 * ROWS * WIDTH * number_size(BF16));
        expect_same_bytes(fast.out, plain.out, ROWS * WIDTH * number_size(BF16));
    }
}
