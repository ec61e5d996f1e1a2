/* Captured layers, on the chip at its full size. */
#include "layer/fixture.h"
#include "support/memory.h"

static layer_case decode_layer(layer_precision precision, int tokens, uint32_t flags) {
    return (layer_case){.precision = precision,
                        .gating = {.tokens = tokens, .experts = 8, .top_k = 2},
                        .hidden = 32,
                        .intermediate = 16,
                        .launch_flags = flags};
}

Test(graphs, a_replay_takes_new_inputs) {
    const int tokens[] = {4, 20, 100};
    for (int i = 0; i < 4 * COUNT(tokens); i++) {
        const layer_case c = decode_layer(i & 2 ? LAYER_FP8 : LAYER_BF16, tokens[i / 4], i & MOE_LAUNCH_PDL);
        layer_fixture layer = make_layer(c);
        const capture captured = capture_layer(&layer);
        replay(&captured);
        layer.is.skewed = true;
        renew_inputs(&layer);
        replay(&captured);
        expect_reference_layer(&layer);
        release_buffers();
    }
}

Test(graphs, a_large_call_in_the_same_workspace_leaves_a_small_graph_intact) {
    layer_fixture small = make_layer(decode_layer(LAYER_BF16, 4, MOE_LAUNCH_PDL));
    layer_fixture large = make_layer(decode_layer(LAYER_BF16, 4096, MOE_LAUNCH_PDL));
    small.device.workspace = large.device.workspace;
    const capture captured = capture_layer(&small);
    renew_inputs(&small);
    expect_ok(call_layer(&large, default_launch));
    expect_reference_layer(&large);
    replay(&captured);
    const void *replayed = to_host(small.device.out, layer_out_bytes(&small));

    expect_cuda(cudaMemset(small.device.out, POISON, layer_out_bytes(&small)));
    expect_ok(call_layer(&small, default_launch));
    expect_reference_layer(&small);
    expect_same_bytes(to_host(small.device.out, layer_out_bytes(&small)), replayed, layer_out_bytes(&small));
}
