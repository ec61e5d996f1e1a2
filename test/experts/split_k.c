/* The kernel for calls with too few tiles to fill the chip. */
#include "experts/case.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>

#define ON_SPLIT_K .kernel = "split_k_kernel"

static int multiprocessors(void) {
    int count = 0;
    expect_cuda(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}

Test(split_k, the_threshold_from_both_sides) {
    const int half_the_chip = multiprocessors() / 2 * 128, most_rows = multiprocessors() / 2 * 8;
    check_case((experts_case){ON_SPLIT_K, EXPERT_COUNTS(most_rows), .in_width = 16, .out_width = 16});
    check_case((experts_case){.kernel = "tile_kernel", EXPERT_COUNTS(most_rows + 1), .in_width = 16, .out_width = 16});
    check_case((experts_case){ON_SPLIT_K, EXPERT_COUNTS(1), .in_width = 8, .out_width = half_the_chip});
    check_case(
        (experts_case){.kernel = "tile_kernel", EXPERT_COUNTS(1), .in_width = 8, .out_width = half_the_chip + 8});
}

Test(split_k, one_token_on_a_narrow_shard_fills_the_chip) {
    const int blocks = check_case((experts_case){ON_SPLIT_K, EXPERT_COUNTS(1, 1, 1, 1, 1, 1, 1, 1, 1, 1),
                                                 .in_width = 1024, .out_width = 128, .tokens = 1});
    expect(blocks >= multiprocessors(), "%d blocks on %d multiprocessors", blocks, multiprocessors());
}

Test(split_k, a_block_takes_many_jobs_among_a_thousand_experts) {
    setenv("MOE_EMULATE_SMS", "24", 1);
    const int counts[1100] = {[31] = 2, [32] = 9, [1099] = 1};
    check_case((experts_case){ON_SPLIT_K, .experts = COUNT(counts), .counts = counts, .in_width = 8, .out_width = 128});
}

Test(split_k, addresses_pass_two_to_the_31) {
    const int64_t far = (1LL << 31) + 16;
    for (int precision = ALL_16_BIT; precision <= FP8_IN; precision++) {
        check_case((experts_case){ON_SPLIT_K, EXPERT_COUNTS(1, 1, 1), .precision = precision, .in_width = 32,
                                  .out_width = 16, .tokens = 3, .in_gap = far, .out_gap = far, .expert_gap = far});
        check_case((experts_case){ON_SPLIT_K, EXPERT_COUNTS(2), .precision = precision, .in_width = 32, .out_width = 48,
                                  .weight_row_gap = far / 32 / 16 * 16});
    }
}

Test(split_k, hostile_offsets_and_maps_are_clamped) {
    const int32_t offsets[][6] = {{-9, 3, 3, 41, INT32_MAX, 0}, {30, 35, 10, 20, INT32_MIN, 2}},
                  strays[] = {-1, INT32_MAX};
    for (int i = 0; i < 3 * COUNT(offsets); i++) {
        experts_operands operands =
            make_operands((experts_case){ON_SPLIT_K, EXPERT_COUNTS(40, 0, 0, 0, 0), .precision = i / 2, .in_width = 16,
                                         .out_width = 16, .tokens = 7, .factors = SLOT_FACTORS});
        operands.host.offsets = offsets[i % 2];
        for (int row = 0; row < 40; row += 3) {
            ((int32_t *)operands.host.row_to_token)[row] = RANDOM_CHOICE(strays);
            ((int32_t *)operands.host.row_to_slot)[39 - row / 2] = RANDOM_CHOICE(strays);
        }
        check_operands(&operands);
    }
}

/* Some rows are long enough for every warp to come round again. */
Test(split_k, random_cases) {
    for (int seed = 0; seed < 84; seed++) {
        random_seed(seed);
        const int form = seed % 7, counts[8] = {[1] = random_between(0, 20), [2] = 1, [6] = random_between(0, 9)};
        const moe_weight_format format = form == 6 ? MOE_FORMAT_FP8 : MOE_FORMAT_16_BIT + form;
        experts_case c = random_case(form == 6 ? FP8_IN : form ? WEIGHT_ONLY : ALL_16_BIT, format, 100);
        c.in_width += seed % 3 * (seed % 4 ? 256 : 2112);
        c.kernel = "split_k_kernel";
        c.experts = COUNT(counts), c.counts = counts;
        c.alignment = one_in(4) ? 4 : 0;
        c.scaled_f16 = false;
        check_case(c);
    }
}
