#include "experts/case.h"
#include "instances/experts.h"
#include "support/memory.h"
#include "support/random.h"

static int32_t *random_indices(int count, int limit) {
    int32_t *indices = host_zeros((size_t)count * sizeof(int32_t));
    for (int i = 0; i < count; i++) indices[i] = random_between(0, limit - 1);
    return indices;
}

/* Neighbours differ by up to four times, so a scale taken from the wrong place shows. */
static float *random_scales(int64_t rows, int width, double typical) {
    const int64_t count = rows * moe_ceil_div(width, MOE_SCALE_BLOCK);
    float *scales = host_zeros((size_t)count * sizeof(float));
    for (int64_t i = 0; i < count; i++) scales[i] = (float)(typical * exp2(2 * random_uniform() - 1));
    return scales;
}

/* Normally distributed, and drawn from a pool because rounding each of many elements is slow. */
static void *random_elements(number_type type, int64_t count, double deviation) {
    enum { POOL = 1024 };
    const void *pool = random_array(type, POOL, deviation);
    void *elements = host_zeros((size_t)count * number_size(type));
    for (int64_t i = 0; i < count; i++) {
        const size_t choice = random_bits() % POOL;
        if (type == E4M3)
            ((uint8_t *)elements)[i] = ((const uint8_t *)pool)[choice];
        else
            ((uint16_t *)elements)[i] = ((const uint16_t *)pool)[choice];
    }
    return elements;
}

static void make_plan(const experts_case *c, moe_up_params *p) {
    int32_t *offsets = host_zeros((size_t)(c->experts + 1) * sizeof(int32_t));
    for (int e = 0; e < c->experts; e++)
        offsets[e + 1] =
            offsets[e] + (c->capacity ? c->capacity : (int)moe_round_up(c->counts[e], moe_max(c->alignment, 1)));
    p->offsets = offsets;
    p->counts = c->alignment || c->capacity ? c->counts : NULL;
    p->rows = offsets[c->experts] + c->spare_rows;
}

/* Sums come out near 1.5 in size, where the activations bend. */
static void make_weights(const experts_case *c, moe_up_params *p) {
    weights_recipe recipe = c->weights;
    recipe.sum_size = 1.5;
    recipe.bias = c->bias;
    p->weights = random_weights(recipe, case_shape(c));
}

static void make_input(const experts_case *c, moe_up_params *p) {
    const int64_t rows = c->tokens ? c->tokens : p->rows;
    const double codes = 64;
    p->in = random_elements(case_in_type(c), rows * c->in_width, c->precision >= FP8_IN ? codes : 1);
    if (c->precision >= FP8_IN) p->in_scales = random_scales(rows, c->in_width, 1 / codes);
    p->tokens = c->tokens;
    if (c->tokens) p->row_to_token = random_indices(p->rows, c->tokens);
    if (c->factors == SLOT_FACTORS) {
        p->slots = p->rows / 2 + 3;
        p->row_to_slot = random_indices(p->rows, p->slots);
    }
    if (c->factors) p->factors = random_array(F32, p->slots ? p->slots : p->rows, 1);
}

experts_operands make_operands(experts_case c) {
    if (c.down) c.activation = (moe_activation){.gate = MOE_GATE_NONE};
    if (c.precision == ALL_16_BIT) c.weights = (weights_recipe){0};
    if (c.precision && !c.weights.format) c.weights.format = MOE_FORMAT_FP8;
    moe_up_params p = {.experts = c.experts,
                       .hidden = c.in_width,
                       .intermediate = c.out_width,
                       .activation = c.activation,
                       .batch_invariant = c.batch_invariant};
    make_plan(&c, &p);
    make_weights(&c, &p);
    make_input(&c, &p);
    describe_case(
        "%s, %s, %s, scaled %d, claims %d, precision %d, %d experts, %d rows, %d to %d wide, function %d, gate %d, limit %g, %d "
        "tokens, factors %d, bias %d, pre-activation %d, alignment %d, capacity %d",
        c.down ? "down" : "up", number_name(case_type(&c)), weights_description(&p.weights), c.scaled_f16, c.claims,
        c.precision, c.experts, p.rows, c.in_width, c.out_width, c.activation.function, c.activation.gate,
        c.activation.limit, c.tokens, c.factors, c.bias, c.pre_activation, c.alignment, c.capacity);
    return (experts_operands){c, p};
}

experts_case random_case(experts_precision precision, moe_weight_format format, int widest) {
    const int unit = moe_format_width_unit(format);
    experts_case c = {.precision = precision, .weights = random_weights_recipe(format)};
    if (precision >= FP8_IN && c.weights.fp8_scaling == MOE_FP8_FUSED_BLOCK) c.weights.fp8_scaling = MOE_FP8_BLOCK;
    c.down = precision != FP8_IN_AND_OUT && one_in(3);
    c.f16 = one_in(2) && has_f16_instance(format);
    c.scaled_f16 = c.f16 && precision != FP8_IN_AND_OUT && one_in(3);
    c.bias = one_in(2);
    c.claims = one_in(2);
    c.launch_flags = one_in(2) ? MOE_LAUNCH_PDL : 0;
    c.in_width = unit * random_between(1, widest / unit);
    c.out_width = 8 * random_between(1, widest / 8);
    c.alignment = one_in(3) ? random_between(2, 16) : 0;
    c.spare_rows = random_between(0, 2);
    int64_t *gaps[] = {&c.in_gap, &c.out_gap, &c.weight_row_gap, &c.expert_gap};
    for (int i = 0; i < COUNT(gaps); i++) *gaps[i] = one_in(3) ? 32 * random_between(1, 3) : 0;
    if (c.down) return c;

    c.activation.function = random_between(MOE_SILU, MOE_GPT_OSS);
    c.activation.gate = random_between(MOE_GATE_CONCATENATED, MOE_GATE_NONE);
    c.activation.limit = one_in(3) ? 1.5F : 0;
    c.tokens = one_in(3) ? 0 : random_between(1, 50);
    c.factors = random_between(NO_FACTORS, SLOT_FACTORS);
    c.pre_activation = one_in(2);
    return c;
}
