/* What a call asks of the CUDA runtime. This program's definitions stand before the runtime's, and pass each call on.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* for RTLD_NEXT */
#endif
#include "layer/fixture.h"

#include <dlfcn.h>

TestSuite(runtime_calls, .init = shrink_chip);

static struct {
    int launches, overlapping, kernel_queries, kernel_settings;
    bool first_overlaps;
} seen;

#define RUNTIMES_OWN(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *func, void **args) {
    bool overlaps = false;
    for (unsigned i = 0; i < config->numAttrs; i++)
        overlaps |= config->attrs[i].id == cudaLaunchAttributeProgrammaticStreamSerialization;
    if (seen.launches++ == 0)
        seen.first_overlaps = overlaps;
    else
        seen.overlapping += overlaps;
    return RUNTIMES_OWN(cudaLaunchKernelExC)(config, func, args);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func) {
    seen.kernel_queries++;
    return RUNTIMES_OWN(cudaFuncGetAttributes)(attr, func);
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value) {
    seen.kernel_settings++;
    return RUNTIMES_OWN(cudaFuncSetAttribute)(func, attr, value);
}

static void forget_calls(void) { seen = (__typeof__(seen)){0}; }

/* The routed layer starts with a plan of two launches. */
Test(runtime_calls, the_layers_own_launches_overlap_whatever_the_flag) {
    const bool has_pdl = chip_architecture() >= 90;
    for (int i = 0; i < 4; i++) {
        const bool routed = i / 2;
        layer_case c = small_layer(LAYER_BF16, routed ? 2100 : 20, 4, 4);
        c.hidden = c.intermediate = 8, c.gating.local_experts = 1;
        if (!routed) c.router = ROUTER_16_BIT, c.shared.intermediate = 8;
        const layer_fixture layer = make_layer(c);
        const moe_routed_layer_params p = routed_params(&layer);
        const moe_launch launch = begin_capture(i % 2 ? MOE_LAUNCH_PDL : 0);
        forget_calls();
        expect_ok(routed ? routed_layer_bf16(&p, launch) : call_layer(&layer, launch));
        expect(seen.launches == end_capture(launch).launches, "%d launches were seen", seen.launches);
        expect(seen.first_overlaps == (has_pdl && i % 2), "the first launch does not follow the flag");
        expect(seen.overlapping == (has_pdl ? seen.launches - 1 : 0), "%d of %d overlap", seen.overlapping,
               seen.launches);
    }
}

/* One question tells whether all the kernels wait, and each projection has one of its own. */
Test(runtime_calls, a_second_call_asks_little_and_sets_nothing) {
    const layer_fixture layer = make_layer(small_layer(LAYER_BF16, 20, 8, 2));
    for (int call = 0; call < 2; call++) {
        forget_calls();
        expect_ok(call_layer(&layer, (moe_launch){NULL, MOE_LAUNCH_PDL}));
    }
    expect(seen.kernel_queries <= 3 && seen.kernel_settings == 0, "%d queries and %d settings", seen.kernel_queries,
           seen.kernel_settings);
}
