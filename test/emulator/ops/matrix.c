/* ldmatrix, stmatrix, movmatrix and mma. Lane l is in row l / 4 of a fragment, at place l % 4. */
#include "machine/access.h"
#include "ops/number.h"
#include "ptx/decode.h"

/* An 8 x 8 matrix of 16 bits, stored row by row, is exactly one register of a warp. */
void transpose_matrix(Lanes matrix) {
    uint16_t from[8][8], to[8][8];
    memcpy(from, matrix, sizeof from);
    for (int row = 0; row < 8; row++)
        for (int column = 0; column < 8; column++) to[row][column] = from[column][row];
    memcpy(matrix, to, sizeof to);
}

void need_whole_warp(const Warp *warp, const Instr *in, uint32_t lanes) {
    if (lanes != ALL_LANES)
        fault(warp, in, first_lane(lanes), "a matrix instruction needs all 32 lanes, but has only 0x%08x", lanes);
}

static Flow load_matrices(Warp *warp, const Instr *in, uint32_t lanes) {
    need_whole_warp(warp, in, lanes);
    const uint32_t count = item_count(&in->operands[0]);
    Access access;
    access_init(&access, warp, &in->operands[1], LOAD, in->space, GRANULE);
    access.strength = WHOLE_WARP;
    access_locate(&access, warp, in, (uint32_t)low_bits(8 * count));
    for (uint32_t i = 0; i < count; i++) {
        uint32_t *matrix = warp->slots[item(&in->operands[0], i)->slot];
        for (int row = 0; row < 8; row++) memcpy(&matrix[4 * row], access.host[8 * i + row], GRANULE);
        if (in->mode) transpose_matrix(matrix);
    }
    return NEXT;
}

static Flow store_matrices(Warp *warp, const Instr *in, uint32_t lanes) {
    need_whole_warp(warp, in, lanes);
    const uint32_t count = item_count(&in->operands[1]);
    Lanes matrices[4];
    for (uint32_t i = 0; i < count; i++) {
        memcpy(matrices[i], warp->slots[item(&in->operands[1], i)->slot], sizeof(Lanes));
        if (in->mode) transpose_matrix(matrices[i]);
    }
    Access access;
    access_init(&access, warp, &in->operands[0], STORE, in->space, GRANULE);
    access.data = (const uint8_t (*)[GRANULE])matrices;
    access_locate(&access, warp, in, (uint32_t)low_bits(8 * count));
    return NEXT;
}

static Flow move_matrix(Warp *warp, const Instr *in, uint32_t lanes) {
    need_whole_warp(warp, in, lanes);
    memmove(warp->slots[in->slot[0]], source(warp, in, 1), sizeof(Lanes));
    transpose_matrix(warp->slots[in->slot[0]]);
    return NEXT;
}

static Handler *decode_movement(Decoder *decoder, const void *detail) {
    Instr *in = decoder->in;
    in->space = take_space(decoder);
    in->mode = take(decoder, "trans");
    take(decoder, "x1|x2|x4");
    return take_whole_warp(decoder) && take(decoder, "m8n8") && take(decoder, "b16") ? *(Handler *const *)detail : NULL;
}

typedef float Row __attribute__((vector_size(8 * sizeof(float))));
typedef union {
    Lanes bits;
    float values[LANES];
} Floats;

static void unpack(Floats *to, const uint32_t *words, Type type, uint32_t element) {
    const Width width = width_of(type);
    if (types[type].is_float)
        widen(to->bits, words, type, element * types[type].bits);
    else
        FOR_LANES (lane) to->values[lane] = (float)(int32_t)extend_word(words[lane] >> 8 * element, width);
}

/* The terms of a sum may come in any order, so A and B are taken as their registers hold them. A Row has the even
 * columns first, as the results' registers do. Every product is exact in f32, and so are sums of 8-bit integers. */
static void multiply(Row products[16], const Warp *warp, const Instr *in) {
    const Operand *a = &in->operands[1], *b = &in->operands[2];
    for (uint32_t step = 0; step < item_count(b); step++)
        for (uint32_t element = 0; element < 32U / types[in->source_type].bits; element++) {
            Floats rows[2], columns;
            for (uint32_t half = 0; half < 2; half++)
                unpack(&rows[half], warp->slots[item(a, 2 * step + half)->slot], in->source_type, element);
            unpack(&columns, warp->slots[item(b, step)->slot], (Type)in->mode, element);
            Row terms[4];
            for (int place = 0; place < 4; place++) {
                const float *v = &columns.values[place];
                terms[place] = (Row){v[0], v[8], v[16], v[24], v[4], v[12], v[20], v[28]};
            }
            for (int row = 0; row < 16; row++) {
                const float *v = &rows[row / 8].values[row % 8 * 4];
                products[row] += (v[0] * terms[0] + v[1] * terms[1]) + (v[2] * terms[2] + v[3] * terms[3]);
            }
        }
}

static Flow multiply_accumulate(Warp *warp, const Instr *in, uint32_t lanes) {
    need_whole_warp(warp, in, lanes);
    Row products[16] = {0};
    multiply(products, warp, in);
    const Operand *d = &in->operands[0], *c = &in->operands[3];
    Floats sums[4];
    for (uint32_t i = 0; i < 4; i++) {
        Floats product;
        for (int row = 0; row < 8; row++)
            memcpy(&product.values[4 * row], (float *)&products[i / 2 * 8 + row] + i % 2 * 4, 4 * sizeof(float));
        if (c->count == 2)
            widen(sums[i].bits, warp->slots[c->items[i / 2].slot], F16, i % 2 * 16);
        else
            memcpy(sums[i].bits, warp->slots[c->items[i].slot], sizeof(Lanes));
        if (in->type == S32)
            FOR_LANES (lane) sums[i].bits[lane] += (uint32_t)(int32_t)product.values[lane];
        else
            FOR_LANES (lane) sums[i].bits[lane] = canonical(sums[i].values[lane] + product.values[lane]);
        if (in->type == F16) narrow(sums[i].bits, F16, NEAREST, false);
    }
    for (uint32_t i = 0; i < d->count; i++) {
        if (in->type == F16)
            FOR_LANES (lane) sums[i].bits[lane] = sums[2 * i].bits[lane] | sums[2 * i + 1].bits[lane] << 16;
        put(warp, d->items[i].slot, sums[i].bits, ALL_LANES);
    }
    count_mma(warp);
    return NEXT;
}

static Handler *decode_multiply(Decoder *decoder, const void *detail) {
    Instr *in = decoder->in;
    in->type = take_type(decoder);
    in->source_type = take_type(decoder);
    in->mode = take_type(decoder);
    take_type(decoder);
    bool known = take(decoder, "m16n8k4|m16n8k8|m16n8k16|m16n8k32") && take(decoder, "row") && take(decoder, "col");
    return known && take_whole_warp(decoder) && in->mode && in->type != F64 ? multiply_accumulate : NULL;
}

const Opcode matrix_opcodes[] = {
    {"ldmatrix", decode_movement, &(Handler *const){load_matrices}},
    {"stmatrix", decode_movement, &(Handler *const){store_matrices}},
    {"movmatrix", decode_movement, &(Handler *const){move_matrix}},
    {"mma", decode_multiply, NULL},
    {0},
};
