/* Small whole numbers, so that the order of a sum cannot matter. */
#include "kernels.h"
#include "mismatch.h"
#include "support/memory.h"
#include "support/random.h"

enum { ROWS = 16, ROW_BYTES = 32 };

static void *random_matrix(number_type type) {
    void *matrix = host_zeros(ROWS * ROW_BYTES);
    for (size_t i = 0; i < ROWS * ROW_BYTES / number_size(type); i++)
        number_store(type, matrix, (int64_t)i, random_between(-7, 7));
    return matrix;
}

/* Eight columns go to mma, and sixteen to wmma. */
static void check_product(operand_type operand, number_type type, int columns) {
    random_seed(1);
    const void *a = random_matrix(type), *b = random_matrix(type);
    const void *device_a = to_device(a, ROWS * ROW_BYTES), *device_b = to_device(b, ROWS * ROW_BYTES);
    float *d = device_poisoned(ROWS * columns * sizeof *d);
    expect_ok(columns == 8 ? run_mma(operand, device_a, device_b, d) : run_wmma(device_a, device_b, d));
    const float *got = to_host(d, ROWS * columns * sizeof *d);
    const int depth = ROW_BYTES / (int)number_size(type);
    int wrong = 0;
    for (int i = 0; i < ROWS * columns; i++) {
        double want = 1;
        for (int k = 0; k < depth; k++)
            want += number_load(type, a, i / columns * depth + k) * number_load(type, b, i % columns * depth + k);
        if (got[i] != want) MISMATCH(wrong, "%s: element %d is %g, not %g", number_name(type), i, got[i], want);
    }
    END_MISMATCHES(wrong, ROWS * columns);
}

Test(matrices, mma) {
    check_product(MMA_F16, F16, 8);
    check_product(MMA_BF16, BF16, 8);
    check_product(MMA_S8, INT8, 8);
    if (compiled_architecture() >= 89) check_product(MMA_E4M3, E4M3, 8);
}

Test(matrices, wmma) { check_product(MMA_F16, F16, 16); }

Test(matrices, transposes) {
    uint16_t matrix[64], want[3 * 64];
    for (int i = 0; i < COUNT(want); i++) {
        matrix[i % 64] = i % 64;
        want[i] = i % 8 * 8 + i / 8 % 8;
    }
    uint16_t *out = device_poisoned(sizeof want);
    expect_ok(run_transposes(to_device(matrix, sizeof matrix), out));
    expect_same_bytes(to_host(out, sizeof want), want, (compiled_architecture() >= 90 ? 3 : 2) * sizeof matrix);
}
