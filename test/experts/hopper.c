/* What is particular to the sm_90a kernel. Where it cannot run, the same cases must reach the mma.sync one. */
#include "emulator/counts.h"
#include "experts/case.h"
#include "support/random.h"

#include <stdlib.h>
#include <string.h>

/* A Hopper GPU always gets this suite's sm_90a code. Emulated, "90" is a chip that has that code and cannot run it. */
static bool runs_wgmma(void) {
    const char *emulated = getenv("MOE_EMULATE");
    int major = 0;
    expect_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    return emulated ? strcmp(emulated, "90a") == 0 : major == 9;
}

/* With the namespace, as one kernel's name holds the other's. */
static const char *tile_kernel(bool wgmma) { return wgmma ? "sm9017wgmma_tile_kernel" : "sm8015mma_tile_kernel"; }

static const experts_case forms[] = {
    {.precision = ALL_16_BIT, .tokens = 50},     {.precision = ALL_16_BIT, .down = true, .f16 = true},
    {.precision = FP8_IN_AND_OUT, .tokens = 50}, {.precision = FP8_IN, .down = true},
    {.precision = WEIGHT_ONLY, .tokens = 50},
};

static experts_case form_with(int form, int steps, int out_width, int experts, const int *counts) {
    experts_case c = forms[form];
    c.kernel = tile_kernel(runs_wgmma());
    c.in_width = (128 * steps - 32) / (c.precision >= FP8_IN ? 1 : 2);
    c.claims = c.batch_invariant = true;
    c.out_width = out_width;
    c.experts = experts;
    c.counts = counts;
    return c;
}

Test(hopper, takes_many_rows_unasked_and_few_if_batch_invariant) {
    for (int form = 0; form < COUNT(forms); form++) {
        experts_case many = form_with(form, 2, 48, 3, (const int[]){600, 0, 1});
        many.batch_invariant = false;
        check_case(many);
        experts_case few = form_with(form, 2, 48, 2, (const int[]){0, 1});
        few.launch_flags = MOE_LAUNCH_PDL;
        check_case(few);
    }
}

/* One block has every tile. Tiles of 1, 2, 3 and 5 steps end in every stage of the ring. */
static void go_round_the_ring(const char *seed) {
    if (seed) setenv("MOE_EMULATE_SEED", seed, 0);
    setenv("MOE_EMULATE_SMS", "1", 1);
    const int counts[] = {64, 65, 1, 0, 128, 3, 2, 193, 80, 1}, steps[] = {1, 2, 3, 5};
    for (int form = 0; form < COUNT(forms); form++)
        for (int i = 0; i < COUNT(steps); i++) check_case(form_with(form, steps[i], 16, COUNT(counts), counts));
}

Test(hopper, the_ring_goes_round_in_order) { go_round_the_ring(NULL); }
Test(hopper, the_ring_goes_round_shuffled) { go_round_the_ring("7"); }

/* A store that went too far would land in the padding, which stays poisoned. */
Test(hopper, stores_stop_at_an_experts_last_row_and_column) {
    const int counts[] = {1, 15, 16, 17, 63, 0, 2}, widths[] = {16, 64, 80, 128, 208, 256, 272};
    for (int form = 0; form < COUNT(forms); form++) {
        for (int i = 0; i < COUNT(widths); i++) {
            experts_case c = form_with(form, 1, widths[i], COUNT(counts), counts);
            c.alignment = 4;
            c.out_gap = 16;
            c.bias = i % 2;
            check_case(c);
        }
    }
}

Test(hopper, one_expert_may_have_any_stride) {
    experts_case c = form_with(1, 1, 16, 1, (const int[]){2});
    c.expert_gap = 1LL << 40;
    check_case(c);
}

/* On a GPU only the results are checked. */
Test(hopper, no_wasted_stores) {
    enum { ROWS = 64 + 65 + 130, WIDTH = 128 };
    for (int form = 0; form < COUNT(forms); form++) {
        if (moe_emulator_reset_counts) moe_emulator_reset_counts();
        experts_case c = form_with(form, 3, WIDTH, 3, (const int[]){64, 65, 130});
        c.claims = false;
        check_case(c);
        const moe_launch_counts *launch = NULL;
        if (!moe_emulator_counts || moe_emulator_counts(&launch) == 0) continue;
        if (c.precision != FP8_IN_AND_OUT) cr_assert_eq(launch->stores.requested, ROWS * WIDTH * 2 / 32);
    }
}

static const char *orientation(bool tokens_as_a) {
    return !runs_wgmma() ? tile_kernel(false) : tokens_as_a ? "tokens_as_a" : "weights_as_a";
}

Test(hopper, fp8_tokens_change_sides_past_128_rows_and_a_k_of_256) {
    for (int i = 0; i < 4; i++)
        check_case((experts_case){.kernel = orientation(i == 3),
                                  EXPERT_COUNTS(128 + i % 2),
                                  .precision = FP8_IN,
                                  .down = true,
                                  .in_width = 256 + i / 2 * 16,
                                  .out_width = 5 * 256});
}

/* Whole tiles come by TMA unless they are gathered, and the second group has rows in some tiles and none in others. */
Test(hopper, random_cases_with_tokens_as_a) {
    setenv("MOE_EMULATE_SMS", "2", 1);
    setenv("MOE_EMULATE_SEED", "3", 0);
    for (int seed = 0; seed < (runs_wgmma() ? 30 : 2); seed++) {
        random_seed(seed);
        experts_case c = random_case(seed % 2 ? FP8_IN : FP8_IN_AND_OUT, MOE_FORMAT_FP8, 280);
        const int counts[] = {random_between(0, 64), random_between(260, 330)};
        c.kernel = orientation(true);
        c.in_width = 256 + 8 * random_between(1, 36);
        c.pre_activation = false;
        if (seed % 6 == 1) c.down = true, c.bias = c.scaled_f16 = false, c.tokens = 0, c.factors = NO_FACTORS;
        c.experts = COUNT(counts), c.counts = counts;
        check_case(c);
    }
}
