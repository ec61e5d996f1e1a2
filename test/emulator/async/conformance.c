/* What the ISA promises of mbarrier, TMA and wgmma. A Hopper GPU runs these too. */
#include "kernels.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

/* From the ISA's tables: the chunk at each place of a 128-byte line is the place's number XOR the line's, both taken
 * modulo the chunks in a span. */
static int unswizzled(int offset, int span) { return offset ^ offset / 128 % (span / 16) * 16; }

static void check_box(int span, int row, int byte) {
    enum { ROWS = 21, ROW_BYTES = 176, BOX_ROWS = 16, BYTES = ROWS * ROW_BYTES };
    describe_case("span %d at row %d, byte %d", span, row, byte);
    uint8_t *matrix = host_zeros(BYTES), *want_stored = host_filled(BYTES, POISON);
    uint8_t *want_shared = host_zeros((size_t)BOX_ROWS * span), *shared = device_poisoned((size_t)BOX_ROWS * span);
    for (int i = 0; i < BYTES; i++) matrix[i] = (uint8_t)random_between(1, 254);
    for (int i = 0; i < BOX_ROWS * span; i++) {
        const int r = row + unswizzled(i, span) / span, b = byte + unswizzled(i, span) % span;
        if (r < ROWS && b < ROW_BYTES) want_shared[i] = want_stored[r * ROW_BYTES + b] = matrix[r * ROW_BYTES + b];
    }
    const boxed_matrix from = {to_device(matrix, BYTES), ROWS, ROW_BYTES, BOX_ROWS, span};
    const boxed_matrix to = {device_poisoned(BYTES), ROWS, ROW_BYTES, BOX_ROWS, span};
    expect_ok(move_box(from, to, row, byte, shared));
    expect_same_bytes(to_host(shared, (size_t)BOX_ROWS * span), want_shared, (size_t)BOX_ROWS * span);
    expect_same_bytes(to_host(to.data, BYTES), want_stored, BYTES);
}

Test(tma, boxes_are_swizzled_filled_and_clipped) {
    for (int span = 16; span <= 128; span *= 2) {
        check_box(span, 1, 16);
        check_box(span, 10, 160);
        check_box(span, 21, 0);
    }
}

Test(tma, the_encoder_refuses_odd_strides_and_large_boxes) {
    void *data = device_filled(8192, 0);
    const boxed_matrix odd_stride = {data, 4, 24, 4, 16}, large_box = {data, 300, 16, 257, 16};
    cr_assert_eq(move_box(odd_stride, odd_stride, 0, 0, data), cudaErrorInvalidValue);
    cr_assert_eq(move_box(large_box, large_box, 0, 0, data), cudaErrorInvalidValue);
}

/* Small integers, so that every sum is exact. */
static void *integer_rows(number_type type, int rows) {
    void *matrix = host_zeros((size_t)rows * PRODUCT_BYTES);
    for (size_t i = 0; i < (size_t)rows * PRODUCT_BYTES / number_size(type); i++)
        number_store(type, matrix, (int64_t)i, random_between(-4, 4));
    return matrix;
}

static boxed_matrix boxed(const void *matrix, int rows, int span) {
    return (boxed_matrix){to_device(matrix, (size_t)rows * PRODUCT_BYTES), rows, PRODUCT_BYTES, rows, span};
}

static void check_product(wgmma_type type, int span) {
    const number_type number = (const number_type[]){F16, BF16, E4M3}[type];
    const int depth = PRODUCT_BYTES / (int)number_size(number);
    const void *a = integer_rows(number, PRODUCT_ROWS), *b = integer_rows(number, PRODUCT_COLUMNS);
    const size_t bytes = sizeof(float[PRODUCT_ROWS][PRODUCT_COLUMNS]);
    float *d = device_poisoned(bytes);
    describe_case("%s, span %d", number_name(number), span);
    expect_ok(negated_product(type, boxed(a, PRODUCT_ROWS, span), boxed(b, PRODUCT_COLUMNS, span), d));
    const float *got = to_host(d, bytes);
    for (int i = 0; i < PRODUCT_ROWS * PRODUCT_COLUMNS; i++) {
        double want = 0;
        for (int k = 0; k < depth; k++)
            want -= number_load(number, a, i / PRODUCT_COLUMNS * depth + k) *
                    number_load(number, b, i % PRODUCT_COLUMNS * depth + k);
        expect(got[i] == want, "sum %d is %g, not %g", i, got[i], want);
    }
}

Test(wgmma, every_type_in_every_swizzle) {
    for (wgmma_type type = WGMMA_F16; type <= WGMMA_E4M3; type++)
        for (int span = 16; span <= 128; span *= 2) check_product(type, span);
}

/* The ISA's canonical layouts, in bytes. A core matrix is 8 lines of 16 bytes. */
enum { DEPTH = 16 };
static int canonical_offset(operand_form form, int span, int row, int k, int leading, int stride) {
    const int per_span = span / 2;
    if (form == IN_REGISTERS) return 2 * (row * DEPTH + k);
    if (form == K_MAJOR && span == 16) return row % 8 * 16 + row / 8 * stride + k % 8 * 2 + k / 8 * leading;
    if (form == K_MAJOR) return unswizzled(row % 8 * span + row / 8 * stride + k * 2, span);
    if (span == 16) return row % 8 * 2 + row / 8 * stride + k % 8 * 16 + k / 8 * leading;
    return unswizzled(row % per_span * 2 + row / per_span * leading + k % 8 * span + k / 8 * stride, span);
}

static laid_out_operand lay_out(operand_form form, int span, int rows, int values[][DEPTH]) {
    const int stride = 1024, leading = span == 16 ? 256 : 2048;
    void *image = host_zeros(IMAGE_BYTES);
    for (int i = 0; i < rows * DEPTH; i++) {
        const int offset = canonical_offset(form, span, i / DEPTH, i % DEPTH, leading, stride);
        const int value = random_between(-9, 9);
        values[i / DEPTH][i % DEPTH] = value;
        number_store(BF16, image, offset / 2, value);
    }
    const uint64_t mode = span == 128 ? 1 : span == 64 ? 2 : span == 32 ? 3 : 0;
    return (laid_out_operand){form, to_device(image, IMAGE_BYTES),
                              mode << 62 | (uint64_t)stride / 16 << 32 | (uint64_t)leading / 16 << 16};
}

static void check_laid_out(operand_form a_form, operand_form b_form, int span) {
    describe_case("forms %d and %d, span %d", a_form, b_form, span);
    int a[PRODUCT_ROWS][DEPTH], b[WIDE_COLUMNS][DEPTH];
    const size_t bytes = sizeof(float[PRODUCT_ROWS][WIDE_COLUMNS]);
    float *d = device_poisoned(bytes);
    expect_ok(laid_out_product(lay_out(a_form, span, PRODUCT_ROWS, a), lay_out(b_form, span, WIDE_COLUMNS, b), d));
    const float *got = to_host(d, bytes);
    for (int i = 0; i < PRODUCT_ROWS * WIDE_COLUMNS; i++) {
        int want = 0;
        for (int k = 0; k < DEPTH; k++) want += a[i / WIDE_COLUMNS][k] * b[i % WIDE_COLUMNS][k];
        expect(got[i] == (float)want, "sum %d is %g, not %d", i, got[i], want);
    }
}

Test(wgmma, operands_in_registers_or_transposed) {
    for (int span = 16; span <= 128; span *= 2) {
        check_laid_out(IN_REGISTERS, K_MAJOR, span);
        check_laid_out(IN_REGISTERS, MN_MAJOR, span);
        check_laid_out(MN_MAJOR, K_MAJOR, span);
        check_laid_out(K_MAJOR, MN_MAJOR, span);
    }
}

Test(mbarrier, every_kind_of_copy_completes_a_phase) {
    uint32_t words[RELAYED_WORDS], want[RELAYED_WORDS], *to = device_poisoned(sizeof words);
    for (int i = 0; i < RELAYED_WORDS; i++) words[i] = want[RELAYED_WORDS - 1 - i] = (uint32_t)random_bits();
    expect_ok(relay_in_reverse(to_device(words, sizeof words), to));
    expect_same_bytes(to_host(to, sizeof want), want, sizeof want);
}
