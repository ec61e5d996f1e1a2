/* Offsets and maps that no plan would give. The emulator stops any access outside a buffer. */
#include "experts/case.h"
#include "support/memory.h"
#include "support/random.h"

enum { ROWS = 200 };

static experts_operands operands_for(experts_precision precision, bool down) {
    static const int counts[] = {ROWS, 0, 0, 0, 0};
    return make_operands((experts_case){ON_TILES, .down = down, .precision = precision, .experts = COUNT(counts),
                                        .counts = counts, .in_width = 16, .out_width = 16, .bias = true, .claims = true,
                                        .tokens = down ? 0 : 7, .factors = down ? NO_FACTORS : SLOT_FACTORS});
}

Test(hostile, offsets_and_counts_are_clamped) {
    const struct {
        int32_t offsets[6];
        const int32_t *counts;
    } plans[] = {
        {{-9, 3, 3, 150, ROWS + 1, INT32_MAX}, NULL},
        {{INT32_MIN, INT32_MIN, -1, 4, INT32_MAX, INT32_MAX}, NULL},
        {{100, 110, 50, 60, 0, 9}, NULL},
        {{0, 10, 20, 30, 40, ROWS}, (const int32_t[]){11, -1, INT32_MIN, INT32_MAX, 129}},
    };
    for (int i = 0; i < 2 * COUNT(plans); i++) {
        experts_operands operands = operands_for(i % 4 < 2 ? ALL_16_BIT : FP8_IN, i % 2);
        operands.host.offsets = plans[i / 2].offsets;
        operands.host.counts = plans[i / 2].counts;
        check_operands(&operands);
    }
}

/* Which expert such a row gets is not defined. */
Test(hostile, overlapping_experts_stay_within_their_rows) {
    allow_global_races();
    experts_operands operands = operands_for(ALL_16_BIT, false);
    operands.host.offsets = (const int32_t[]){1, ROWS - 1, 1, ROWS - 1, 1, ROWS - 1};
    const uint16_t *out = run_operands(&operands).out;
    const size_t row_bytes = operands.is.out_width * sizeof *out;
    expect_same_bytes(out, host_filled(row_bytes, POISON), row_bytes);
    expect_same_bytes(out + (ROWS - 1) * operands.is.out_width, host_filled(row_bytes, POISON), row_bytes);
}

Test(hostile, tokens_and_slots_out_of_range_count_as_zero) {
    for (int i = 0; i < 2; i++) {
        experts_operands operands = operands_for(i ? FP8_IN_AND_OUT : ALL_16_BIT, false);
        const moe_up_params *p = &operands.host;
        const int32_t tokens[] = {-1, p->tokens, INT32_MAX, INT32_MIN}, slots[] = {-1, p->slots, INT32_MAX, INT32_MIN};
        for (int row = 0; row < ROWS; row++) {
            if (one_in(3)) ((int32_t *)p->row_to_token)[row] = RANDOM_CHOICE(tokens);
            if (one_in(3)) ((int32_t *)p->row_to_slot)[row] = RANDOM_CHOICE(slots);
        }
        check_operands(&operands);
    }
}
