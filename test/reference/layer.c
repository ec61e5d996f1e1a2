#include "reference/layer.h"

#include "reference/activation.h"
#include "reference/gating.h"
#include "reference/weights.h"

#include <math.h>
#include <stdlib.h>

static void *zeros(int64_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    if (!memory) abort();
    return memory;
}

void reference_router(const moe_router_params *p, number_type type, double *logits, double *sizes) {
    const number_type weight_type = p->weights.f32 ? F32 : type;
    const int64_t in_stride = moe_stride(p->in_stride, p->hidden),
                  stride = moe_stride(p->weights.row_stride, p->hidden);
    double *weights = zeros((int64_t)p->experts * p->hidden, sizeof(double)), *token = zeros(p->hidden, sizeof(double));
    for (int64_t i = 0; i < (int64_t)p->experts * p->hidden; i++)
        weights[i] = number_load(weight_type, p->weights.data, i / p->hidden * stride + i % p->hidden);

    for (int64_t t = 0; t < p->tokens; t++) {
        for (int i = 0; i < p->hidden; i++) token[i] = number_load(type, p->in, t * in_stride + i);
        for (int64_t e = 0; e < p->experts; e++) {
            double sum = p->weights.bias ? number_load(weight_type, p->weights.bias, e) : 0, size = fabs(sum);
            for (int i = 0; i < p->hidden; i++) {
                sum += weights[e * p->hidden + i] * token[i];
                size += fabs(weights[e * p->hidden + i] * token[i]);
            }
            logits[t * p->experts + e] = sum;
            sizes[t * p->experts + e] = size;
        }
    }
    free(weights);
    free(token);
}

void reference_layer_routing(const moe_layer_params *p, number_type type) {
    moe_gating_params gating = p->gating;
    const int64_t count = p->router.data ? (int64_t)gating.tokens * gating.experts : 0;
    double *exact = zeros(2 * count, sizeof(double));
    float *logits = zeros(count, sizeof(float));
    if (p->router.data) {
        const moe_router_params router = {gating.tokens, gating.experts, p->hidden,
                                          p->router,     .in = p->in,    .in_stride = p->in_stride};
        reference_router(&router, type, exact, exact + count);
        for (int64_t i = 0; i < count; i++) logits[i] = (float)exact[i];
        gating.logits = logits;
    }
    reference_gating(&gating, (gating_types){F32, F32, sizeof(int32_t)}, NULL);
    free(exact);
    free(logits);
}

/* A value, and two bounds on a computed one's distance from it. Worst cases add up; spreads add up in squares. */
typedef struct estimate {
    double value, worst, spread_squared;
} estimate;

static double bound_of(estimate x) { return fmin(x.worst, sqrt(x.spread_squared)); }

/* A rounding error deviates by 0.42 of its bound, so three bounds are seven deviations. */
static void add_error(estimate *x, double error) {
    x->worst += error;
    x->spread_squared += 9 * error * error;
}

static void add_multiple(estimate *sum, double factor, estimate x) {
    sum->value += factor * x.value;
    sum->worst += fabs(factor) * x.worst;
    sum->spread_squared += factor * factor * x.spread_squared;
}

static double largest_of(const estimate *row, int width) {
    double largest = 0;
    for (int i = 0; i < width; i++) largest = fmax(largest, fabs(row[i].value));
    return largest;
}

/* A row that would overflow f16 is held under a scale, which raises its smallest step too. */
static void round_row(number_type type, estimate *row, int width) {
    const double step = type == F16 ? 0x1p-24 * fmax(1, largest_of(row, width) * 0x1p-13) : 0;
    for (int i = 0; i < width; i++)
        add_error(&row[i], number_rounding_error(type) * (fabs(row[i].value) + bound_of(row[i])) + step);
}

/* Each code is the one that the value has, unless its error could carry it to a neighbour. */
static void quantise_block(estimate *block, int width) {
    const double amax = fmax(largest_of(block, width), 1e-10);
    const float scale = (float)amax * (1.0F / 448), multiplier = 448 / (float)amax;
    double amax_error = 0;
    for (int i = 0; i < width; i++)
        amax_error = fmax(amax_error, (fabs(block[i].value) + bound_of(block[i])) / amax - 1);
    for (int i = 0; i < width; i++) {
        const double scaled = (float)block[i].value * multiplier, code = number_round(E4M3, scaled);
        const double error = bound_of(block[i]) * multiplier + fabs(scaled) * amax_error;
        block[i] = (estimate){code * scale, 0, 0};
        add_error(&block[i], fabs(code * scale) * amax_error);
        add_error(&block[i],
                  scale * fmax(number_round(E4M3, scaled + error) - code, code - number_round(E4M3, scaled - error)));
    }
}

static void quantise_row(estimate *row, int width) {
    for (int i = 0; i < width; i += MOE_SCALE_BLOCK) quantise_block(row + i, (int)moe_min(MOE_SCALE_BLOCK, width - i));
}

/* One expert's weights, read once for all its tokens. */
typedef struct matrix {
    int out, in;
    double *weights, *bias;
    double sum_error;    /* against the sum of the terms' magnitudes */
    int group;           /* of weights that share a scale */
    double rounding;     /* quantised weights meet 16-bit inputs in bf16: a scale rounds, and so does each weight */
    bool rounds_inputs;  /* and each input, if it is f16 */
    bool has_zero_point; /* a weight is then a difference, and is no more exact than a typical one */
} matrix;

static matrix read_matrix(const moe_expert_weights *w, weights_shape shape, int expert, bool fp8_tokens) {
    const weights_layout layout = weights_layout_of(w, shape);
    const bool widened = layout.format != MOE_FORMAT_16_BIT && !fp8_tokens;
    const matrix m = {.out = shape.out,
                      .in = shape.in,
                      .weights = zeros((int64_t)shape.out * shape.in, sizeof(double)),
                      .bias = zeros(shape.out, sizeof(double)),
                      .sum_error = fp8_tokens ? 0x1p-11 : 0x1p-18,
                      .group = widened ? (int)layout.group : shape.in,
                      .rounding = widened ? number_rounding_error(BF16) : 0,
                      .rounds_inputs = widened && shape.type == F16,
                      .has_zero_point = w->shifts || w->zeros};
    for (int row = 0; row < m.out; row++) {
        reference_weight_row(w, shape, expert, row, m.weights + (int64_t)row * m.in);
        m.bias[row] = reference_bias(w, shape, expert, row);
    }
    return m;
}

static void free_matrix(matrix m) {
    free(m.weights);
    free(m.bias);
}

static void project(const matrix *m, double factor, const estimate *in, estimate *out) {
    for (int row = 0; row < m->out; row++) {
        const double *weights = m->weights + (int64_t)row * m->in;
        double typical = 0, size = 0;
        for (int i = 0; i < m->in && m->has_zero_point; i++) typical += fabs(weights[i]) / m->in;
        estimate sum = {0};
        for (int first = 0; first < m->in; first += m->group) {
            const double before = sum.value;
            double inputs = 0;
            for (int i = first; i < moe_min(first + m->group, m->in); i++) {
                add_multiple(&sum, weights[i], in[i]);
                add_error(&sum, m->rounding * (fabs(weights[i]) + typical) * fabs(in[i].value));
                if (m->rounds_inputs) add_error(&sum, m->rounding * fabs(weights[i] * in[i].value));
                size += fabs(weights[i] * in[i].value);
                inputs += in[i].value;
            }
            add_error(&sum, m->rounding * (fabs(sum.value - before) + typical * fabs(inputs)));
        }
        add_error(&sum, m->sum_error * size);
        out[row] = (estimate){m->bias[row], 0, 0};
        add_multiple(&out[row], factor, sum);
        add_error(&out[row], 0x1p-22 * (fabs(out[row].value) + fabs(m->bias[row])));
    }
}

/* The inputs' errors reach the result by how far they can move it. */
static estimate activate(moe_activation activation, const estimate *row, int width, int index) {
    const bool interleaved = activation.gate == MOE_GATE_INTERLEAVED, gated = activation.gate != MOE_GATE_NONE;
    const estimate inputs[2] = {row[interleaved ? 2 * index : index],
                                gated ? row[interleaved ? 2 * index + 1 : width + index] : (estimate){1, 0, 0}};
    const double exact[2] = {inputs[0].value, inputs[1].value};
    estimate result = {reference_activation(activation, exact, 1, 0), 0, 0};
    for (int i = 0; i < 2; i++) {
        double moved[2] = {exact[0], exact[1]}, change = 0;
        for (int side = -1; side <= 1; side += 2) {
            moved[i] = exact[i] + side * bound_of(inputs[i]);
            change = fmax(change, fabs(reference_activation(activation, moved, 1, 0) - result.value));
        }
        if (change > 0)
            add_multiple(&result, change / bound_of(inputs[i]),
                         (estimate){0, inputs[i].worst, inputs[i].spread_squared});
    }
    add_error(&result, 0x1p-18 * (fabs(result.value) + fabs(exact[0] * exact[1]))); /* the function is approximate */
    return result;
}

typedef struct expert {
    matrix up, down;
    bool fp8_tokens;
} expert;

static expert read_expert(const moe_layer_params *p, const moe_expert_weights *up, const moe_expert_weights *down,
                          int intermediate, int index, number_type type, bool fp8_tokens) {
    return (expert){read_matrix(up, up_weights_shape(type, index + 1, p->hidden, intermediate, p->activation.gate),
                                index, fp8_tokens),
                    read_matrix(down, down_weights_shape(type, index + 1, p->hidden, intermediate), index, fp8_tokens),
                    fp8_tokens};
}

static double token_value(const moe_layer_params *p, number_type type, const void *rows, int64_t stride, int64_t token,
                          int column) {
    return number_load(type, rows, token * moe_stride(stride, p->hidden) + column);
}

/* The routing's own approximations. */
static const double weight_error = 4e-5;

/* Adds out_factor * expert(in_factor * token) to the token's sums. */
static void visit(const moe_layer_params *p, number_type type, const expert *e, int64_t token, double in_factor,
                  double out_factor, estimate *sums) {
    const int hidden = p->hidden, intermediate = e->down.in;
    estimate *row = zeros(hidden + e->up.out + intermediate, sizeof *row);
    estimate *projected = row + hidden, *activations = projected + e->up.out;
    for (int i = 0; i < hidden; i++) row[i].value = token_value(p, type, p->in, p->in_stride, token, i);
    if (e->fp8_tokens) quantise_row(row, hidden);
    project(&e->up, in_factor, row, projected);
    for (int i = 0; i < e->up.out && in_factor != 1; i++)
        add_error(&projected[i], weight_error * fabs(projected[i].value - e->up.bias[i]));

    for (int i = 0; i < intermediate; i++) activations[i] = activate(p->activation, projected, intermediate, i);
    if (e->fp8_tokens)
        quantise_row(activations, intermediate);
    else
        round_row(type, activations, intermediate);

    project(&e->down, 1, activations, row);
    round_row(type, row, hidden);
    for (int i = 0; i < hidden; i++) {
        add_error(&row[i], weight_error * fabs(row[i].value));
        add_multiple(&sums[token * hidden + i], out_factor, row[i]);
    }
    free(row);
}

static void add_routed_experts(const moe_layer_params *p, layer_arithmetic arithmetic, estimate *sums) {
    const int32_t *ids = p->gating.ids;
    const float *weights = p->gating.weights;
    const int64_t slots = p->gating.top_k + p->gating.shared_experts;
    for (int id = 0; id < moe_gating_id_count(&p->gating); id++) {
        expert e = {0};
        for (int64_t slot = 0; slot < p->gating.tokens * slots; slot++) {
            if (ids[slot] != id) continue;
            if (!e.up.weights)
                e = read_expert(p, &p->up, &p->down, p->intermediate, id, arithmetic.type, arithmetic.fp8_tokens);
            visit(p, arithmetic.type, &e, slot / slots, p->weight_input ? weights[slot] : 1,
                  p->weight_input ? 1 : weights[slot], sums);
        }
        free_matrix(e.up);
        free_matrix(e.down);
    }
}

/* It leaves out the tokens that gating does. */
static void add_shared_expert(const moe_layer_params *p, layer_arithmetic arithmetic, estimate *sums) {
    const moe_shared_expert *shared = &p->shared;
    const number_type type = arithmetic.type;
    const expert e =
        read_expert(p, &shared->up, &shared->down, shared->intermediate, 0, type, arithmetic.shared_fp8_tokens);
    for (int64_t t = 0; t < p->gating.tokens; t++) {
        if (p->gating.live_tokens && t >= *p->gating.live_tokens) break;
        if (p->gating.finished && p->gating.finished[t]) continue;
        double logit = 0;
        for (int i = 0; i < p->hidden && shared->gate; i++)
            logit += number_load(type, shared->gate, i) * token_value(p, type, p->in, p->in_stride, t, i);
        visit(p, type, &e, t, 1, shared->gate ? 1 / (1 + exp(-logit)) : 1, sums);
    }
    free_matrix(e.up);
    free_matrix(e.down);
}

static bool holds_expert_zero(const moe_gating_params *gating) {
    if (!gating->expert_map) return gating->first_expert == 0;
    return gating->expert_map[0] >= 0 && gating->expert_map[0] < moe_gating_local_experts(gating);
}

void reference_layer(const moe_layer_params *p, layer_arithmetic arithmetic, double *values, double *bounds) {
    const number_type type = arithmetic.type;
    const bool first_rank = holds_expert_zero(&p->gating);
    estimate *sums = zeros((int64_t)p->gating.tokens * p->hidden, sizeof *sums);
    add_routed_experts(p, arithmetic, sums);
    if (p->shared.intermediate && (first_rank || p->shared.sliced)) add_shared_expert(p, arithmetic, sums);

    for (int64_t t = 0, i = 0; t < p->gating.tokens; t++)
        for (int column = 0; column < p->hidden; column++, i++) {
            double addend = p->addend ? token_value(p, type, p->addend, p->addend_stride, t, column) : 0;
            if (p->addend_factors) addend *= p->addend_factors[t];
            const double residual =
                p->residual && first_rank ? token_value(p, type, p->residual, p->residual_stride, t, column) : 0;
            values[i] = sums[i].value + addend + residual;
            const double slack = bound_of(sums[i]) + 0x1p-22 * (fabs(addend) + fabs(residual)) + 0x1p-24;
            bounds[i] = slack + number_rounding_error(type) * (fabs(values[i]) + slack);
        }
    free(sums);
}
