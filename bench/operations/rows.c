/* Permute, quant and gather. */
#include "reference/quant.h"
#include "shared.h"

#include <string.h>

static moe_row_map row_map(const bench_case *c) {
    return (moe_row_map){
        .tokens = c->tokens,
        .rows = (int32_t)slots_of(c),
        .slot_to_row = on_device("slot_to_row"),
        .top_k = c->model.top_k,
        .row_to_token = c->layout == BY_COLUMNS ? on_device("row_to_token") : NULL,
    };
}

void add_output_rows(const bench_case *c, number_type type, int64_t rows) {
    const int64_t groups = scale_blocks(c->model.hidden);
    add_numbers("rows", type, rows, c->model.hidden);
    if (type != E4M3) return;
    if (c->layout == BY_COLUMNS)
        add_numbers("row_scales", F32, groups, moe_round_up(rows, 4));
    else
        add_numbers("row_scales", F32, rows, groups);
}

moe_scales output_scales(const bench_case *c) {
    return (moe_scales){.data = on_device("row_scales"),
                        .layout = c->layout == BY_COLUMNS ? MOE_SCALES_COLUMN_MAJOR : MOE_SCALES_ROW_MAJOR};
}

static void expect_row(const bench_case *c, int64_t row, quantised_row expected) {
    expect_bytes("rows", row, expected.codes);
    if (!expected.scales) return;
    const size_t bytes = (size_t)scale_blocks(c->model.hidden) * sizeof(float);
    if (memcmp((c->layout == BY_COLUMNS ? download_column : download_row)("row_scales", row), expected.scales, bytes) !=
        0)
        give_up(FAILED, "wrong result in the scales of row %ld", row);
}

void expect_copies(const bench_case *c, int64_t token, quantised_row expected) {
    const int32_t *rows = download_row("slot_to_row", token);
    for (int j = 0; j < c->model.top_k; j++) expect_row(c, rows[j], expected);
}

static void prepare_permute(const bench_case *c) {
    add_planned_routing(c, "slot_to_row");
    add_activations(c, "x", "x_scales", c->tokens, c->model.hidden);
    add_output_rows(c, c->kind->type, slots_of(c));
}

static moe_status run_permute(const bench_case *c, moe_launch launch) {
    const moe_permute_params p = {
        .map = row_map(c),
        .width = c->model.hidden,
        .in = on_device("x"),
        .out = on_device("rows"),
        .in_scales.data = on_device("x_scales"),
        .out_scales = output_scales(c),
    };
    return call("bench_permute", &p, launch);
}

static void check_permute(const bench_case *c) {
    EACH_SAMPLE(token, c->tokens, SAMPLED_ROWS) {
        expect_copies(c, token,
                      (quantised_row){download_row("x", token), is_fp8(c) ? download_row("x_scales", token) : NULL});
    }
}

const operation permute_operation = {
    "permute", USES_ROUTING | USES_HIDDEN, TAKES_ROWS, false, prepare_permute, run_permute, check_permute,
};

quantised_row expected_codes(const bench_case *c, int64_t token) {
    const int width = c->model.hidden;
    const quantised_row row = {host_array(width, 1), host_array(scale_blocks(width), sizeof(float))};
    const moe_quant_params p = {
        .rows = 1, .width = width, .in = download_row("x", token), .out = row.codes, .scales.data = row.scales};
    reference_quant(&p, wide_type(c), E4M3);
    return row;
}

/* In the masked layout, tokens are dealt to the experts in turn. */
enum { MASKED_EXPERTS = 32, MASKED_ROOM = 4 };

static int32_t matrix_rows(const bench_case *c) {
    return c->layout == MASKED ? MASKED_ROOM * (int32_t)moe_ceil_div(c->tokens, MASKED_EXPERTS) : c->tokens;
}

static int64_t row_of(const bench_case *c, int64_t token) {
    return c->layout == MASKED ? token % MASKED_EXPERTS * matrix_rows(c) + token / MASKED_EXPERTS : token;
}

static void prepare_quant(const bench_case *c) {
    const int64_t rows = (int64_t)matrix_rows(c) * (c->layout == MASKED ? MASKED_EXPERTS : 1);
    add_random("x", ACTIVATIONS, wide_type(c), rows, c->model.hidden);
    add_output_rows(c, E4M3, rows);
    if (c->layout != MASKED) return;

    const char *const names[] = {"x", "rows", "row_scales"};
    for (int i = 0; i < COUNT_OF(names); i++)
        find_buffer(names[i])->needed = c->tokens * find_buffer(names[i])->row_bytes;
    int32_t live[MASKED_EXPERTS];
    for (int e = 0; e < MASKED_EXPERTS; e++) live[e] = (int32_t)moe_ceil_div(c->tokens - e, MASKED_EXPERTS);
    fill(add_indices("counts", 1, MASKED_EXPERTS), live, sizeof live);
}

static moe_status run_quant(const bench_case *c, moe_launch launch) {
    const moe_quant_params p = {
        .rows = matrix_rows(c),
        .width = c->model.hidden,
        .in = on_device("x"),
        .out = on_device("rows"),
        .scales = output_scales(c),
        .experts = c->layout == MASKED ? MASKED_EXPERTS : 0,
        .counts = on_device("counts"),
    };
    return call("bench_quant", &p, launch);
}

static void check_quant(const bench_case *c) {
    EACH_SAMPLE(token, c->tokens, SAMPLED_ROWS) expect_row(c, row_of(c, token), expected_codes(c, row_of(c, token)));
}

const operation quant_operation = {
    "quant", USES_HIDDEN, TAKES_ROWS, false, prepare_quant, run_quant, check_quant,
};

static void prepare_gather(const bench_case *c) {
    add_planned_routing(c, "slot_to_row");
    add_random("weights", ROUTING_WEIGHTS, F32, c->tokens, c->model.top_k);
    add_random("rows", ACTIVATIONS, c->kind->type, slots_of(c), c->model.hidden);
    add_numbers("out", wide_type(c), c->tokens, c->model.hidden);
}

static moe_status run_gather(const bench_case *c, moe_launch launch) {
    const moe_gather_params p = {
        .map = row_map(c),
        .weights.data = on_device("weights"),
        .width = c->model.hidden,
        .in = on_device("rows"),
        .out = on_device("out"),
    };
    return call("bench_gather", &p, launch);
}

static void check_gather(const bench_case *c) {
    const double tolerance = number_rounding_error(wide_type(c)) + c->model.top_k * number_rounding_error(F32) * 4;
    EACH_SAMPLE(token, c->tokens, SAMPLED_ROWS / 4) {
        const int32_t *rows = download_row("slot_to_row", token);
        const float *weights = download_row("weights", token);
        double *sums = host_array(c->model.hidden, sizeof(double));
        for (int j = 0; j < c->model.top_k; j++) {
            const double *row = download_values("rows", c->kind->type, rows[j]);
            for (int i = 0; i < c->model.hidden; i++) sums[i] += weights[j] * row[i];
        }
        expect_values("out", wide_type(c), token, sums, tolerance);
    }
}

const operation gather_operation = {
    "gather", USES_ROUTING | USES_HIDDEN, TAKES_ROWS, false, prepare_gather, run_gather, check_gather,
};
