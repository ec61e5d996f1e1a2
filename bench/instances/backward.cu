#include "types.cuh"

#include <moe/training.cuh>

MOE_DEFINE(bench_forward, layer_forward, Wide, Wide, MOE_GATING_MOST_EXPERTS)
MOE_DEFINE(bench_backward, layer_backward, Wide, Wide)
