#include "decode/one_launch.h"

#include "support/memory.h"

bool is_one_launch(capture captured) {
    return captured.launches == 1 && blocks_launched(&captured, "decode_kernel") > 0;
}

void check_one_launch(layer_case c) { expect(is_one_launch(check_layer(c)), "it took the general path"); }

void check_both_calls(layer_case c) {
    layer_fixture layer = make_layer(c);
    const capture gated = capture_layer(&layer);
    expect(is_one_launch(gated) == (c.gating.tokens <= 8), "%d launches", gated.launches);
    replay(&gated);
    expect_reference_layer(&layer);

    layer_launcher *routed_layer = layer_instances[c.precision].routed;
    if (routed_layer) {
        const moe_routed_layer_params p = routed_params(&layer);
        expect_cuda(cudaMemset(p.out, POISON, layer_out_bytes(&layer)));
        const moe_launch launch = begin_capture(c.launch_flags);
        expect_ok(routed_layer(&p, launch));
        const capture routed = end_capture(launch);
        expect(is_one_launch(routed) == (c.gating.tokens <= 8), "%d launches when routed", routed.launches);
        replay(&routed);
        expect_reference_layer(&layer);
    }
    release_buffers();
}
