/* One program with two builds of up on Hopper. Their PTX versions are the same, and only one has wgmma. */
#include "experts/case.h"
#include "instances/experts_sm90.h"

#include <stdlib.h>

static void emulate_hopper(void) { setenv("MOE_EMULATE", "90a", 1); }

Test(hopper_builds, plain_sm_90_code_takes_the_mma_sync_kernel, .init = emulate_hopper) {
    for (int gate = MOE_GATE_CONCATENATED; gate <= MOE_GATE_NONE; gate++)
        check_case((experts_case){.kernel = "sm8015mma_tile_kernel",
                                  .up = sm90_up_bf16,
                                  .batch_invariant = true,
                                  EXPERT_COUNTS(90, 140),
                                  .in_width = 328,
                                  .out_width = 152,
                                  .activation.gate = gate,
                                  .pre_activation = gate});
}
