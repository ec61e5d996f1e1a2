/* Both projections with SwiGLU between them, from token rows to expert rows. In FP8 the tokens are already quantised.
 */
#include "reference/activation.h"
#include "shared.h"

static content weight_content(const bench_case *c) { return is_fp8(c) ? WEIGHT_CODES : WEIGHTS; }

void add_weights(const bench_case *c) {
    const int64_t experts = c->model.experts, hidden = c->model.hidden, intermediate = c->model.intermediate;
    add_random("w_up", weight_content(c), c->dtype, experts * 2 * intermediate, hidden);
    add_random("w_down", weight_content(c), c->dtype, experts * hidden, intermediate);
    if (!is_fp8(c)) return;
    add_random("w_up_scales", WEIGHT_SCALES, F32, experts * 2 * scale_blocks(intermediate), scale_blocks(hidden));
    add_random("w_down_scales", WEIGHT_SCALES, F32, experts * scale_blocks(hidden), scale_blocks(intermediate));
}

moe_expert_weights weights_params(const char *name, const char *scales) {
    return (moe_expert_weights){.data = on_device(name), .scales = on_device(scales)};
}

void need_weights_of(const bench_case *c, const int32_t *ids) {
    const char *const names[] = {"w_up", "w_down", "w_up_scales", "w_down_scales"};
    bool *seen = host_array(c->model.experts, sizeof(bool));
    int active = 0;
    for (int64_t slot = 0; slot < slots_of(c); slot++) {
        if (ids[slot] < 0 || ids[slot] >= c->model.experts) give_up(FAILED, "wrong result: the id %d", ids[slot]);
        active += !seen[ids[slot]];
        seen[ids[slot]] = true;
    }
    for (int i = 0; i < (is_fp8(c) ? 4 : 2); i++) {
        buffer *weights = find_buffer(names[i]);
        weights->needed = weights->needed / c->model.experts * active;
    }
}

float *token_operand(const bench_case *c, int64_t token) {
    const int hidden = c->model.hidden;
    quantised_row row = {download_row("x", token), NULL};
    if (is_fp8(c) && find_buffer("x_scales"))
        row.scales = download_row("x_scales", token);
    else if (is_fp8(c))
        row = expected_codes(c, token);
    float *operand = host_array(hidden, sizeof(float));
    for (int i = 0; i < hidden; i++)
        operand[i] = (float)number_load(c->dtype, row.codes, i) * (row.scales ? row.scales[i / MOE_SCALE_BLOCK] : 1);
    return operand;
}

/* Matrix number `matrix` of the random weights, times a vector. reference_projection would take seconds a token on a
 * real model, so this works in f32, straight from the pool. */
static void multiply(const bench_case *c, int64_t matrix, int rows, int width, const float *in, double *out) {
    for (int row = 0; row < rows; row++)
        for (int first = 0; first < width; first += POOL_RUN) {
            const float *weights = random_run(weight_content(c), c->dtype, (matrix * rows + row) * width + first);
            const int64_t block_row = matrix * scale_blocks(rows) + row / MOE_SCALE_BLOCK;
            const int64_t block = block_row * scale_blocks(width) + first / MOE_SCALE_BLOCK;
            const int count = (int)moe_min(POOL_RUN, width - first);
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int i = 0; i < count; i++) sum += weights[i] * in[first + i];
            out[row] += is_fp8(c) ? sum * *random_run(WEIGHT_SCALES, F32, block) : sum;
        }
}

void add_expert_output(const bench_case *c, int expert, const float *in, double factor, double *sums) {
    const int hidden = c->model.hidden, intermediate = c->model.intermediate;
    double *projected = host_array(2 * intermediate, sizeof(double)), *out = host_array(hidden, sizeof(double));
    float *activated = host_array(intermediate, sizeof(float));
    for (int half = 0; half < 2; half++)
        multiply(c, 2 * expert + half, intermediate, hidden, in, projected + half * intermediate);
    for (int i = 0; i < intermediate; i++)
        activated[i] = (float)reference_activation((moe_activation){0}, projected, intermediate, i);
    multiply(c, expert, hidden, intermediate, activated, out);
    for (int i = 0; i < hidden; i++) sums[i] += factor * out[i];
}

/* The check leaves the activations unrounded, as paths round them differently. Over a row, the worst error is then up
 * to three roundings' worth. */
double expert_tolerance(const bench_case *c) { return 4 * number_rounding_error(c->dtype); }

static void prepare_experts(const bench_case *c) {
    const int intermediate = c->model.intermediate;
    add_planned_routing(c, "offsets, row_to_token");
    add_activations(c, "x", "x_scales", c->tokens, c->model.hidden);
    add_weights(c);
    need_weights_of(c, download("ids"));
    add_numbers("activated", is_fp8(c) ? E4M3 : wide_type(c), slots_of(c), intermediate)->needed = 0;
    if (is_fp8(c)) add_numbers("activated_scales", F32, slots_of(c), scale_blocks(intermediate))->needed = 0;
    add_numbers("rows", wide_type(c), slots_of(c), c->model.hidden);
}

static moe_status run_experts(const bench_case *c, moe_launch launch) {
    const moe_up_params up = {
        .experts = c->model.experts,
        .hidden = c->model.hidden,
        .intermediate = c->model.intermediate,
        .rows = (int32_t)slots_of(c),
        .offsets = on_device("offsets"),
        .weights = weights_params("w_up", "w_up_scales"),
        .in = on_device("x"),
        .in_scales = on_device("x_scales"),
        .row_to_token = on_device("row_to_token"),
        .tokens = c->tokens,
        .out = on_device("activated"),
        .out_scales = on_device("activated_scales"),
    };
    const moe_down_params down = {
        .experts = up.experts,
        .hidden = up.hidden,
        .intermediate = up.intermediate,
        .rows = up.rows,
        .offsets = up.offsets,
        .weights = weights_params("w_down", "w_down_scales"),
        .in = up.out,
        .in_scales = up.out_scales,
        .out = on_device("rows"),
    };
    MOE_TRY(call("bench_up", &up, launch));
    return call("bench_down", &down, launch);
}

static void check_experts(const bench_case *c) {
    const int32_t *ids = download("ids"), *slots = download("row_to_slot");
    EACH_SAMPLE(row, slots_of(c), 2) {
        double *expected = host_array(c->model.hidden, sizeof(double));
        add_expert_output(c, ids[slots[row]], token_operand(c, slots[row] / c->model.top_k), 1, expected);
        expect_values("rows", wide_type(c), row, expected, expert_tolerance(c));
    }
}

const operation experts_operation = {
    "experts",     USES_ROUTING | USES_HIDDEN | USES_WEIGHTS, "bf16, f16, fp8", true, prepare_experts, run_experts,
    check_experts,
};
