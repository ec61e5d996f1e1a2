/* With f16 tokens, the output is finite whenever the true one fits f16, whatever lies between. */
#include "layer/fixture.h"
#include "support/memory.h"

#include <string.h>

TestSuite(range, .init = shrink_chip);

enum { WIDTH = 16 };

static const layer_precision f16_layers[] = {LAYER_F16, LAYER_F16_FP8};
static const int token_counts[] = {1, 9, 140};

/* Weights that are zero but for the first of each half's rows, with scales of 1. */
static void set_corners(moe_expert_weights *w, int halves, const double *values) {
    const number_type type = w->scales ? E4M3 : F16;
    memset((void *)w->data, 0, number_size(type) * halves * WIDTH * WIDTH);
    for (int half = 0; half < halves; half++) {
        number_store(type, (void *)w->data, half * WIDTH * WIDTH, values[half]);
        if (w->scales) ((float *)w->scales)[half] = 1;
    }
}

/* Every token is (16, 0, ...), and its weight for the one expert is `weight`. */
static void check_corner(double gate_and_up, double down, float weight, double want) {
    for (int i = 0; i < COUNT(f16_layers) * COUNT(token_counts); i++) {
        layer_case c = small_layer(f16_layers[i / COUNT(token_counts)], token_counts[i % COUNT(token_counts)], 1, 1);
        c.hidden = c.intermediate = WIDTH, c.gating.scale = weight;
        layer_fixture layer = make_layer(c);
        set_corners(&layer.host.up, 2, (const double[]){gate_and_up, gate_and_up});
        set_corners(&layer.host.down, 1, &down);
        for (int j = 0; j < c.gating.tokens * WIDTH; j++)
            number_store(F16, (void *)layer.host.in, j, j % WIDTH ? 0 : 16);
        upload_layer(&layer);
        expect_ok(call_layer(&layer, default_launch));
        const void *out = to_host(layer.device.out, layer_out_bytes(&layer));
        for (int j = 0; j < c.gating.tokens * WIDTH; j++)
            expect(number_load(F16, out, j) == (j % WIDTH ? 0 : want), "element %d is %g", j, number_load(F16, out, j));
        release_buffers();
    }
}

Test(range, an_activation_may_pass_f16) { check_corner(16, 1.0 / 64, 1, 1024); }
Test(range, an_experts_result_may_pass_f16) { check_corner(2, 64, 0.25F, 16384); }

static void multiply_rows(const moe_expert_weights *w, int experts, int out, int in, int first_row, double factor) {
    for (int64_t i = 0; i < (int64_t)experts * out * in; i++)
        if (i / in % out >= first_row) number_store(F16, (void *)w->data, i, factor * number_load(F16, w->data, i));
}

/* Only the later columns overflow, and not in every row, so a row's blocks get different scales. The routing's weights
 * and the shared expert's gate bring the sum back. */
Test(range, blocks_of_a_row_may_differ_in_scale) {
    for (int i = 0; i < 4; i++) {
        layer_case c = small_layer(LAYER_F16, i % 2 ? 4 : 12, 2, 2);
        c.hidden = c.intermediate = c.shared.intermediate = 152, c.gating.scale = 0x1p-12F;
        c.shared.gate = c.bias = c.residual = true, c.batch_invariant = i / 2;
        layer_fixture layer = make_layer(c);
        moe_layer_params *p = &layer.host;
        multiply_rows(&p->up, 2, 2 * 152, 152, 152 + 128, 0x1p16);
        multiply_rows(&p->down, 2, 152, 152, 128, 64);
        multiply_rows(&p->shared.up, 1, 2 * 152, 152, 152 + 128, 0x1p16);
        multiply_rows(&p->shared.down, 1, 152, 152, 128, 64);
        number_store(F16, (void *)p->shared.gate, 0, -3);
        for (int t = 0; t < c.gating.tokens; t++) number_store(F16, (void *)p->in, t * 152, 3);
        upload_layer(&layer);
        expect_ok(call_layer(&layer, default_launch));
        expect_reference_layer(&layer);
        release_buffers();
    }
}
