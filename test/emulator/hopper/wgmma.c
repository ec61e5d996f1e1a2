/* wgmma with f32 sums. Each warp makes its own 16 rows of the 64. */
#include "hopper/units.h"
#include "ops/number.h"

#include <stdio.h>

enum { WARP_ROWS = 16, GROUP_WARPS = 4, CORE_ROWS = 8, DEPTH_BYTES = 32, DEPTH_WORDS = DEPTH_BYTES / 4 };
enum { SUMS, A, B, ADD, A_SIGN, B_SIGN };
enum { A_TRANSPOSED = 1, B_TRANSPOSED = 2 }; /* in `flags` */

/* An operand is made of core matrices: 8 lines of 16 bytes, `span` bytes apart. A line runs along K, or along M or N if
 * the operand is transposed. An instruction takes two core matrices along K for each 8 rows. */
typedef struct {
    uint32_t start, span;
    uint32_t row_step, depth_step; /* between core matrices */
    uint32_t side_by_side;         /* how many groups of 8 rows share a span */
    bool transposed;
} Layout;

static Layout layout_of(uint64_t descriptor, bool transposed) {
    static const uint32_t spans[] = {GRANULE, 128, 64, 32};
    const uint32_t start = (descriptor & 0x3FFF) << 4, leading = (descriptor >> 16 & 0x3FFF) << 4,
                   stride = (descriptor >> 32 & 0x3FFF) << 4, span = spans[descriptor >> 62];
    if (span == GRANULE) return (Layout){start, span, stride, leading, 1, transposed};
    if (transposed) return (Layout){start, span, leading, stride, span / GRANULE, true};
    return (Layout){start, span, stride, GRANULE, 1, false};
}

static uint32_t core_address(const Layout *layout, uint32_t first_row, uint32_t half) {
    const uint32_t group = first_row / CORE_ROWS;
    return layout->start + group / layout->side_by_side * layout->row_step + group % layout->side_by_side * GRANULE +
           half * layout->depth_step;
}

static uint32_t columns_of(const Instr *in) { return 2 * in->operands[SUMS].count; }
static uint32_t first_row(const Warp *warp) { return warp->index % GROUP_WARPS * WARP_ROWS; }
static bool a_in_registers(const Instr *in) { return in->operands[A].kind == VECTOR; }

typedef void Visitor(const AsyncRead *read, uint32_t address);

static void visit_rows(const AsyncRead *read, Layout layout, uint32_t first, uint32_t rows, Visitor *visit) {
    for (uint32_t row = first; row < first + rows; row += CORE_ROWS)
        for (uint32_t half = 0; half < 2; half++) {
            const uint32_t core = core_address(&layout, row, half);
            for (uint32_t line = 0; line < CORE_ROWS; line++)
                visit(read, swizzled(core + line * layout.span, layout.span));
        }
}

static void visit_operands(const AsyncRead *read, const Product *product, Visitor *visit) {
    const Instr *in = product->in;
    if (!a_in_registers(in))
        visit_rows(read, layout_of(product->a, in->flags & A_TRANSPOSED), first_row(read->warp), WARP_ROWS, visit);
    if (!product->repeats_b)
        visit_rows(read, layout_of(product->b, in->flags & B_TRANSPOSED), 0, columns_of(in), visit);
}

/* The 32 bytes along K of each of 8 rows. */
static void load_rows(uint32_t words[CORE_ROWS][DEPTH_WORDS], const Block *block, const Layout *layout, uint32_t row) {
    for (uint32_t half = 0; half < 2; half++) {
        const uint32_t core = core_address(layout, row, half);
        Lanes matrix;
        for (uint32_t line = 0; line < CORE_ROWS; line++)
            memcpy(&matrix[4 * line], block->shared + swizzled(core + line * layout->span, layout->span), GRANULE);
        if (layout->transposed) transpose_matrix(matrix);
        for (uint32_t line = 0; line < CORE_ROWS; line++) memcpy(&words[line][4 * half], &matrix[4 * line], GRANULE);
    }
}

/* One value for each of a warp's rows. */
typedef float Column __attribute__((vector_size(WARP_ROWS * sizeof(float))));

/* a[e][w] gets element e of word w of each row. A register of A is a core matrix, as in mma. */
static void load_a(Column a[][DEPTH_WORDS], const Warp *warp, const Product *product) {
    const Instr *in = product->in;
    const Layout layout = layout_of(product->a, in->flags & A_TRANSPOSED);
    uint32_t rows[WARP_ROWS][DEPTH_WORDS], words[DEPTH_WORDS * WARP_ROWS], values[DEPTH_WORDS * WARP_ROWS];
    for (uint32_t i = 0; a_in_registers(in) && i < 4; i++)
        for (uint32_t row = 0; row < CORE_ROWS; row++)
            memcpy(&rows[i % 2 * CORE_ROWS + row][i / 2 * 4], &warp->slots[in->operands[A].items[i].slot][4 * row],
                   GRANULE);
    for (uint32_t row = 0; !a_in_registers(in) && row < WARP_ROWS; row += CORE_ROWS)
        load_rows(&rows[row], warp->block, &layout, first_row(warp) + row);
    for (int row = 0; row < WARP_ROWS; row++) {
#pragma GCC unroll 8
        for (int word = 0; word < DEPTH_WORDS; word++) words[word * WARP_ROWS + row] = rows[row][word];
    }
    for (uint32_t shift = 0; shift < 32; shift += types[in->source_type].bits) {
        for (size_t at = 0; at < COUNT_OF(words); at += LANES) widen(values + at, words + at, in->source_type, shift);
        memcpy(a++, values, sizeof values);
    }
}

static void multiply_columns(Column products[CORE_ROWS], Column a[][DEPTH_WORDS], const uint32_t *b_words, Type type) {
    Column sums[CORE_ROWS] = {0};
    for (uint32_t shift = 0; shift < 32; shift += types[type].bits, a++) {
        uint32_t b[CORE_ROWS * DEPTH_WORDS];
        for (size_t at = 0; at < COUNT_OF(b); at += LANES) widen(b + at, b_words + at, type, shift);
        for (int word = 0; word < DEPTH_WORDS; word++) {
#pragma GCC unroll 8
            for (int column = 0; column < CORE_ROWS; column++)
                sums[column] += (*a)[word] * as_float(b[column * DEPTH_WORDS + word]);
        }
    }
    memcpy(products, sums, sizeof sums);
}

/* Register j of a lane has row lane / 4, or the one 8 below if j & 2, and column j / 4 * 8 + lane % 4 * 2 + j % 2. */
static void compute(Warp *warp, const Product *product) {
    const Instr *in = product->in;
    const float sign = (float)(in->operands[A_SIGN].offset * in->operands[B_SIGN].offset);
    const bool add = source(warp, in, ADD)[0] & 1;
    const Layout layout = layout_of(product->b, in->flags & B_TRANSPOSED);
    Column a[4][DEPTH_WORDS], products[CORE_ROWS];
    load_a(a, warp, product);
    for (uint32_t first = 0; first < columns_of(in); first += CORE_ROWS) {
        uint32_t b[CORE_ROWS][DEPTH_WORDS];
        load_rows(b, warp->block, &layout, first);
        multiply_columns(products, a, (const uint32_t *)b, (Type)in->mode);
        float columns[CORE_ROWS][WARP_ROWS], terms[2][2 * LANES];
        memcpy(columns, products, sizeof columns);
        for (int odd = 0; odd < 2; odd++)
            for (int row = 0; row < WARP_ROWS; row++) {
#pragma GCC unroll 4
                for (int place = 0; place < 4; place++) terms[odd][4 * row + place] = columns[2 * place + odd][row];
            }
        for (uint32_t j = 0; j < 4; j++) {
            uint32_t *sums = warp->slots[in->operands[SUMS].items[first / 2 + j].slot];
            const float *own = &terms[j % 2][j / 2 * LANES];
            FOR_LANES (lane) sums[lane] = canonical((add ? as_float(sums[lane]) : 0.0F) + sign * own[lane]);
        }
    }
}

static uint64_t descriptor_in(const Warp *warp, const Instr *in, int operand) {
    const uint64_t descriptor = wide(source(warp, in, operand), 0);
    FOR_LANES (lane) {
        if (wide(source(warp, in, operand), lane) != descriptor)
            fault(warp, in, lane, "wgmma's lanes give different descriptors");
    }
    if (descriptor >> 49 & 7) fault(warp, in, 0, "unsupported base offset in a wgmma descriptor");
    return descriptor;
}

/* The checks of the first product in a group to read a B cover the others. */
static bool repeats_b(const WarpUnits *own, const Product *product) {
    for (const Product *other = own->products.items; other < own->products.items + own->products.count; other++)
        if (other->group == product->group && other->b == product->b && other->in->flags == product->in->flags &&
            columns_of(other->in) == columns_of(product->in))
            return true;
    return false;
}

static Flow multiply(Warp *warp, const Instr *in, uint32_t lanes) {
    need_whole_warp(warp, in, lanes);
    if (warp->index / GROUP_WARPS >= warp->block->launch->warps / GROUP_WARPS)
        fault(warp, in, 0, "wgmma needs a whole warpgroup");
    claim_registers(warp, in);
    const AsyncRead read = begin_reads(warp, in, 0, WHOLE_WARP, "wgmma");
    WarpUnits *own = own_units(warp);
    Product product = {in, own->committed, read.since, .b = descriptor_in(warp, in, B)};
    if (!a_in_registers(in)) product.a = descriptor_in(warp, in, A);
    product.repeats_b = repeats_b(own, &product);
    visit_operands(&read, &product, start_read);
    compute(warp, &product);
    *APPEND(own->products) = product;
    count_mma(warp);
    return NEXT;
}

static Flow fence(Warp *warp, const Instr *in, uint32_t lanes) {
    watch_registers(warp->block->launch->program, multiply);
    own_units(warp)->fences++;
    return NEXT;
}

static Flow commit(Warp *warp, const Instr *in, uint32_t lanes) {
    own_units(warp)->committed++;
    return NEXT;
}

static Flow wait_for_groups(Warp *warp, const Instr *in, uint32_t lanes) {
    WarpUnits *own = own_units(warp);
    const uint32_t pending = (uint32_t)in->operands[0].offset;
    if (own->committed > own->finished + pending) own->finished = own->committed - pending;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < own->products.count; i++) {
        const Product product = own->products.items[i];
        if (product.group >= own->finished) {
            own->products.items[kept++] = product;
            continue;
        }
        AsyncRead read = begin_reads(warp, product.in, 0, WHOLE_WARP, "wgmma");
        read.since = product.since;
        visit_operands(&read, &product, end_read);
    }
    own->products.count = kept;
    return NEXT;
}

static Handler *decode_multiply(Decoder *decoder) {
    Instr *in = decoder->in;
    in->type = take_type(decoder);
    in->source_type = take_type(decoder);
    in->mode = take_type(decoder);
    const uint32_t bits = types[in->source_type].bits;
    if (in->type != F32 || (bits != 8 && bits != 16)) return NULL;
    if (bits == 16 && !a_in_registers(in) && in->operands[in->count - 2].offset) in->flags |= A_TRANSPOSED;
    if (bits == 16 && in->operands[in->count - 1].offset) in->flags |= B_TRANSPOSED;
    char shape[32];
    snprintf(shape, sizeof shape, "m64n%uk%u", columns_of(in), 8 * DEPTH_BYTES / bits);
    return take(decoder, shape) ? multiply : NULL;
}

static Handler *decode_wgmma(Decoder *decoder, const void *detail) {
    static Handler *const handlers[] = {NULL, fence, commit, wait_for_groups};
    if (!take_whole_warp(decoder)) return NULL;
    if (take(decoder, "mma_async")) return decode_multiply(decoder);
    return handlers[1 + take_choice(decoder, "fence|commit_group|wait_group")];
}

const Opcode wgmma_opcodes[] = {{"wgmma", decode_wgmma, NULL}, {0}};
