/* Every 8-bit and 16-bit value, and every f32 on or beside a place where rounding changes, against the host's result.
 */
#include "kernels.h"
#include "mismatch.h"
#include "support/memory.h"

/* All patterns of the upper bits, each with its two neighbours if there are lower bits. */
static void check(conversion kind, int upper_bits, int lower_bits) {
    const int each = lower_bits ? 3 : 1, count = each << upper_bits;
    uint32_t *in = host_zeros(count * sizeof *in);
    for (int i = 0; i < count; i++) in[i] = ((uint32_t)(i / each) << lower_bits) + i % each - each / 2;
    uint64_t *out = device_poisoned(count * sizeof *out);
    expect_ok(convert_on_device(kind, to_device(in, count * sizeof *in), out, count));
    const uint64_t *got = to_host(out, count * sizeof *out);
    int wrong = 0;
    for (int i = 0; i < count; i++) {
        const uint64_t want = convert_on_host(kind, in[i]);
        if (got[i] != want) MISMATCH(wrong, "%#x became %#lx, not %#lx", in[i], got[i], want);
    }
    END_MISMATCHES(wrong, count);
}

Test(conversions, f16_and_bf16_to_f32) { check(FROM_16_BITS, 16, 0); }
Test(conversions, fp8_pairs_to_f16) { check(FROM_8_BITS, 16, 0); }
Test(conversions, f16_pairs_to_fp8) { check(HALF_TO_8_BITS, 16, 0); }
Test(conversions, f32_to_f16_in_every_rounding) { check(TO_F16, 20, 12); }
Test(conversions, f32_to_bf16_in_every_rounding) { check(TO_BF16, 17, 15); }
Test(conversions, f32_to_fp8) { check(TO_8_BITS, 16, 16); }
