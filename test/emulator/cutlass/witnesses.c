/* Operands are small integers and scales are powers of two, so every sum is exact, in any order and on any chip. */
#include "gemms.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>

enum { BLOCK = MOE_SCALE_BLOCK };

static float *random_integers(int count) {
    float *values = host_zeros(count * sizeof *values);
    for (int i = 0; i < count; i++) values[i] = (float)random_between(-3, 3);
    return values;
}

static float *random_scales(int count, bool scaled) {
    float *scales = host_zeros(count * sizeof *scales);
    for (int i = 0; i < count; i++) scales[i] = scaled ? ldexpf(1, random_between(-2, 2)) : 1;
    return scales;
}

static void *to_device_as(number_type type, const float *values, int count) {
    void *stored = host_zeros(count * number_size(type));
    for (int i = 0; i < count; i++) number_store(type, stored, i, values[i]);
    return to_device(stored, count * number_size(type));
}

static const float *transposed(const float *values, int rows, int width) {
    float *turned = host_zeros((size_t)rows * width * sizeof *turned);
    for (int i = 0; i < rows * width; i++) turned[i % width * rows + i / width] = values[i];
    return turned;
}

static void check_witness(int (*witness)(const witness_gemm *), number_type type, bool scaled, int m, int n, int k) {
    setenv("MOE_EMULATE_SMS", "2", 0); /* so that a persistent block has several tiles */
    const int blocks = (int)moe_ceil_div(k, BLOCK), column_blocks = (int)moe_ceil_div(n, BLOCK);
    const float *a = random_integers(m * k), *b = random_integers(n * k);
    const float *a_scales = random_scales(blocks * m, scaled),
                *b_scales = random_scales(blocks * column_blocks, scaled);
    const size_t out_bytes = number_size(BF16) * m * n;
    const bool turns = witness == witness_hopper_bf16;
    const witness_gemm gemm = {.a = to_device_as(type, turns ? transposed(a, m, k) : a, m * k),
                               .b = to_device_as(type, turns ? transposed(b, n, k) : b, n * k),
                               .out = device_poisoned(out_bytes),
                               .m = m,
                               .n = n,
                               .k = k,
                               .a_scales = to_device_as(F32, a_scales, blocks * m),
                               .b_scales = to_device_as(F32, b_scales, blocks * column_blocks)};
    const int status = witness(&gemm);
    expect(status == 0, "CUTLASS's status is %d", status);

    const void *out = to_host(gemm.out, out_bytes);
    for (int row = 0; row < m; row++) {
        for (int column = 0; column < n; column++) {
            double sum = 0;
            for (int i = 0; i < k; i++)
                sum += a[row * k + i] * a_scales[i / BLOCK * m + row] * b[column * k + i] *
                       b_scales[i / BLOCK * column_blocks + column / BLOCK];
            const double got = number_load(BF16, out, row * n + column), want = number_round(BF16, sum);
            expect(got == want, "out[%d, %d] is %g, not %g", row, column, got, want);
        }
    }
}

/* Each depth goes round its pipeline more than once. The first two have whole tiles, as at a ragged edge they multiply
 * shared memory that nothing wrote, and discard the results. */
Test(cutlass, ampere_bf16) { check_witness(witness_ampere_bf16, BF16, false, 128, 192, 264); }
Test(cutlass, ada_e4m3) { check_witness(witness_ada_e4m3, E4M3, false, 128, 192, 528); }
Test(cutlass, hopper_bf16) { check_witness(witness_hopper_bf16, BF16, false, 304, 264, 520); }
Test(cutlass, hopper_block_e4m3) { check_witness(witness_hopper_e4m3, E4M3, true, 260, 256, 1024); }
