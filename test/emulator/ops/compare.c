/* Comparisons, and choices made by them. */
#include "ops/number.h"
#include "ptx/decode.h"

/* `mode` holds the outcomes that make the comparison true; `flags` holds how it joins a third predicate. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { ALONE, AND, OR, XOR };

#define OUTCOME(a, b) ((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED)

static void compare(uint32_t result[restrict LANES], const Warp *warp, const Instr *in, uint32_t element) {
    const uint32_t *a = source(warp, in, 1), *b = source(warp, in, 2), accepted = in->mode;
    const TypeInfo *type = &types[in->source_type];
    if (in->source_type == F64) {
        FOR_LANES (lane) result[lane] = OUTCOME(as_double(wide(a, lane)), as_double(wide(b, lane)));
    } else if (type->is_float) {
        Lanes x, y;
        read_floats(x, a, in->source_type, element, in->ftz);
        read_floats(y, b, in->source_type, element, in->ftz);
        FOR_LANES (lane) result[lane] = OUTCOME(as_float(x[lane]), as_float(y[lane]));
    } else {
        /* The most significant word is moved to the top, and made to order as a signed one. */
        const uint32_t top = type->bits == 64 ? LANES : 0, shift = -type->bits % 32U,
                       bias = type->is_signed ? 0 : SIGN_BIT;
        FOR_LANES (lane)
            result[lane] = OUTCOME((int32_t)(a[top + lane] << shift ^ bias), (int32_t)(b[top + lane] << shift ^ bias));
        if (top)
            FOR_LANES (lane) {
                uint32_t low = OUTCOME(a[lane], b[lane]);
                result[lane] = result[lane] == EQUAL ? low : result[lane];
            }
    }
    FOR_LANES (lane) result[lane] = (result[lane] & accepted) != 0;
}

static void join(Lanes result, const Warp *warp, const Instr *in) {
    const uint32_t *other = source(warp, in, 3), negated = in->operands[3].negated, how = in->flags;
    if (how != ALONE)
        FOR_LANES (lane) {
            uint32_t c = (other[lane] ^ negated) & 1;
            result[lane] = how == AND ? result[lane] & c : how == OR ? result[lane] | c : result[lane] ^ c;
        }
}

/* A second destination gets the opposite, or the upper halves' result. */
static Flow set_predicate(Warp *warp, const Instr *in, uint32_t lanes) {
    Lanes first, second;
    compare(first, warp, in, 0);
    bool two = in->operands[0].kind == VECTOR;
    if (two && types[in->source_type].element)
        compare(second, warp, in, 1);
    else if (two)
        FOR_LANES (lane) second[lane] = first[lane] ^ 1;
    join(first, warp, in);
    if (two) {
        join(second, warp, in);
        put(warp, in->operands[0].items[1].slot, second, lanes);
    }
    put(warp, in->slot[0], first, lanes);
    return NEXT;
}

static Flow set_value(Warp *warp, const Instr *in, uint32_t lanes) {
    const bool pairs = types[in->source_type].element;
    const Type type = element_of(in->type);
    const uint32_t yes = type == F32 ? bits_of(1) : type == F16 ? 0x3C00 : type == BF16 ? 0x3F80 : pairs ? 0xFFFF : ~0U;
    Lanes packed = {0}, truth;
    for (uint32_t element = 0; element <= pairs; element++) {
        compare(truth, warp, in, element);
        join(truth, warp, in);
        FOR_LANES (lane) packed[lane] |= (-truth[lane] & yes) << 16 * element;
    }
    put(warp, in->slot[0], packed, lanes);
    return NEXT;
}

static Handler *decode_compare(Decoder *decoder, const void *detail) {
    static const uint8_t unsigned_modes[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
    Instr *in = decoder->in;
    in->type = detail ? take_type(decoder) : PRED;
    in->source_type = take_type(decoder);
    in->ftz = take(decoder, "ftz");
    in->flags = 1 + take_choice(decoder, "and|or|xor");
    in->mode = 1 + take_choice(decoder, "lt|eq|le|gt|ne|ge|num|nan|ltu|equ|leu|gtu|neu|geu");
    int choice = take_choice(decoder, "lo|ls|hi|hs");
    if (choice >= 0) in->mode = unsigned_modes[choice];
    /* ptxas 13.0 makes the true result of this form 1.0 in some kernels and 1 in others. __hisnan only tests it for 0.
     */
    if (in->type == F16 && in->mode != UNORDERED) return NULL;
    return !in->mode || !in->source_type ? NULL : detail ? set_value : set_predicate;
}

static Flow select_words(Warp *warp, const Instr *in, const uint32_t *condition, uint32_t lanes) {
    for (uint32_t word = 0; word < in->operands[0].words; word++) {
        const uint32_t *a = warp->slots[in->slot[1] + word], *b = warp->slots[in->slot[2] + word];
        Lanes result;
        FOR_LANES (lane) result[lane] = b[lane] ^ ((a[lane] ^ b[lane]) & -(condition[lane] & 1));
        put(warp, in->slot[0] + word, result, lanes);
    }
    return NEXT;
}

Flow select_by_predicate(Warp *warp, const Instr *in, uint32_t lanes) {
    return select_words(warp, in, source(warp, in, 3), lanes);
}

static Flow select_by_sign(Warp *warp, const Instr *in, uint32_t lanes) {
    Lanes c;
    read_floats(c, source(warp, in, 3), F32, 0, in->ftz);
    FOR_LANES (lane) c[lane] = in->source_type == F32 ? as_float(c[lane]) >= 0 : (int32_t)c[lane] >= 0;
    return select_words(warp, in, c, lanes);
}

static Handler *decode_select(Decoder *decoder, const void *detail) {
    take_type(decoder);
    decoder->in->source_type = take_type(decoder);
    decoder->in->ftz = take(decoder, "ftz");
    if (decoder->in->operands[3].negated) return NULL;
    return decoder->in->source_type ? select_by_sign : select_by_predicate;
}

static Flow classify(Warp *warp, const Instr *in, uint32_t lanes) {
    Lanes result;
    FOR_LANES (lane) {
        uint64_t bits = wide(source(warp, in, 1), lane);
        int kind = in->type == F64 ? fpclassify(as_double(bits)) : fpclassify(as_float((uint32_t)bits));
        bool answers[] = {kind != FP_NAN && kind != FP_INFINITE, kind == FP_INFINITE, kind != FP_NAN, kind == FP_NAN,
                          kind == FP_NORMAL || kind == FP_ZERO,  kind == FP_SUBNORMAL};
        result[lane] = answers[in->mode];
    }
    put(warp, in->slot[0], result, lanes);
    return NEXT;
}

static Handler *decode_classify(Decoder *decoder, const void *detail) {
    decoder->in->type = take_type(decoder);
    decoder->in->mode = take_choice(decoder, "finite|infinite|number|notanumber|normal|subnormal");
    return classify;
}

const Opcode compare_opcodes[] = {
    {"setp", decode_compare, NULL}, {"set", decode_compare, "a value"}, {"selp", decode_select, NULL},
    {"slct", decode_select, NULL},  {"testp", decode_classify, NULL},   {0},
};
