/* Random weights in every format, and what the experts must make of them. */
#include "instances/reference.h"
#include "measure.h"
#include "shared.h"

/* Each projection's buffers are "w_up" or "w_down" with these endings. */
enum { DATA, SCALES, GLOBAL_SCALES, ZEROS, PARTS };
static const char *const part_names[2][PARTS] = {
    {"w_down", "w_down_scales", "w_down_global_scales", "w_down_zeros"},
    {"w_up", "w_up_scales", "w_up_global_scales", "w_up_zeros"},
};

/* Integers are symmetric in groups of 128, but for every other layer of a stress test. */
static bool has_zeros(const bench_case *c) { return moe_format_is_integer(c->kind->format) && c->seed % 2; }

moe_expert_weights weights_params(const bench_case *c, bool up) {
    const bool integer = moe_format_is_integer(c->kind->format);
    return (moe_expert_weights){
        .data = on_device(part_names[up][DATA]),
        .scales = on_device(part_names[up][SCALES]),
        .format = c->kind->format,
        .scale_type = integer ? MOE_WEIGHT_SCALE_BF16 : MOE_WEIGHT_SCALE_DEFAULT,
        .global_scales = on_device(part_names[up][GLOBAL_SCALES]),
        .group = has_zeros(c) ? 32
                 : integer    ? 128
                              : 0,
        .zeros = on_device(part_names[up][ZEROS]),
    };
}

static void add_projection(const bench_case *c, bool up) {
    static const struct {
        content values;
        number_type type;
    } scales[] = {
        [MOE_FORMAT_FP8] = {WEIGHT_SCALES, F32},   [MOE_FORMAT_MXFP4] = {MXFP4_SCALES, INT8},
        [MOE_FORMAT_NVFP4] = {NVFP4_SCALES, E4M3}, [MOE_FORMAT_INT4] = {INT4_SCALES, BF16},
        [MOE_FORMAT_INT8] = {WEIGHT_SCALES, BF16},
    };
    const char *const *names = part_names[up];
    const moe_expert_weights w = weights_params(c, up);
    const int halves = up ? 2 : 1, bits = moe_format_bits(w.format), in = up ? c->model.hidden : c->model.intermediate;
    const int64_t experts = c->model.experts, out = up ? 2 * c->model.intermediate : c->model.hidden;
    if (w.format == MOE_FORMAT_16_BIT) {
        add_random(names[DATA], WEIGHTS, wide_type(c), experts * out, in);
        return;
    }
    const bool fp8 = w.format == MOE_FORMAT_FP8;
    const int64_t groups = moe_ceil_div(in, moe_group_of(&w, in));
    add_random(names[DATA], fp8 ? WEIGHT_CODES : BYTES, fp8 ? E4M3 : INT8, experts * out, moe_ceil_div(in * bits, 8));
    add_random(names[SCALES], scales[w.format].values, scales[w.format].type, experts * moe_scale_rows(&w, out, halves),
               groups);
    if (w.format == MOE_FORMAT_NVFP4) add_random(names[GLOBAL_SCALES], WEIGHT_SCALES, F32, experts, halves);
    if (has_zeros(c)) add_random(names[ZEROS], BYTES, INT8, experts * out * bits / 32, 4 * groups);
}

void add_weights(const bench_case *c) {
    add_projection(c, true);
    add_projection(c, false);
}

void need_weights_of(const bench_case *c, const int32_t *ids) {
    bool *seen = host_array(c->model.experts, sizeof(bool));
    int active = 0;
    for (int64_t slot = 0; slot < slots_of(c); slot++) {
        if (ids[slot] < 0 || ids[slot] >= c->model.experts) give_up(FAILED, "wrong result: the id %d", ids[slot]);
        active += !seen[ids[slot]];
        seen[ids[slot]] = true;
    }
    for (int i = 0; i < 2 * PARTS; i++) {
        buffer *weights = find_buffer(part_names[i / PARTS][i % PARTS]);
        if (weights) weights->needed = weights->needed / c->model.experts * active;
    }
}

/* What the up projection sees of a token's row of "x": where it is quantised, its codes times their scales. */
static void load_token(const bench_case *c, int64_t token, float *values) {
    quantised_row row = {download_row("x", token), NULL};
    if (find_buffer("x_scales"))
        row.scales = download_row("x_scales", token);
    else if (is_fp8(c) && c->tokens > MOE_DECODE_TOKENS)
        row = expected_codes(c, token);
    for (int i = 0; i < c->model.hidden; i++)
        values[i] = row.scales ? (float)number_load(E4M3, row.codes, i) * row.scales[i / MOE_SCALE_BLOCK]
                               : (float)number_load(wide_type(c), row.codes, i);
}

static void *upload(const void *host, size_t bytes) {
    void *device = NULL;
    CUDA(cudaMalloc(&device, bytes));
    if (host) CUDA(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
    return device;
}

float *expected_expert_rows(const bench_case *c, const int64_t *tokens, int count, const int32_t *experts, int each) {
    const size_t hidden = (size_t)c->model.hidden, rows = (size_t)count * each;
    float *in = host_array(count, hidden * sizeof(float)), *out = host_array((int64_t)rows, hidden * sizeof(float));
    for (int i = 0; i < count; i++) load_token(c, tokens[i], in + i * hidden);
    const reference_params p = {
        .up = weights_params(c, true),
        .down = weights_params(c, false),
        .f16 = c->kind->type == F16,
        .hidden = c->model.hidden,
        .intermediate = c->model.intermediate,
        .rows = (int)rows,
        .rows_per_input = each,
        .experts = upload(experts, rows * sizeof *experts),
        .in = upload(in, count * hidden * sizeof(float)),
        .activated = upload(NULL, rows * c->model.intermediate * sizeof(float)),
        .out = upload(NULL, rows * hidden * sizeof(float)),
    };
    CUDA((cudaError_t)call_in(REFERENCE_INSTANCE, "bench_reference", &p, (moe_launch){bench_stream(), 0}));
    CUDA(cudaMemcpy(out, p.out, rows * hidden * sizeof(float), cudaMemcpyDeviceToHost));
    const void *const owned[] = {p.experts, p.in, p.activated, p.out};
    for (int i = 0; i < COUNT_OF(owned); i++) CUDA(cudaFree((void *)owned[i]));
    return out;
}

/* The reference rounds nothing, as paths round differently. The error's deviation is then 0.8 of a rounding, and up to
 * 1.5 where each weight is rounded as it is widened. A stress test looks at enough elements to meet six deviations. */
double expert_tolerance(const bench_case *c) {
    const bool widened = c->kind->format != MOE_FORMAT_16_BIT && !is_fp8(c);
    return (widened ? 10 : 4) * (c->seed ? 1.5 : 1) * number_rounding_error(c->kind->type);
}
