#include "types.cuh"

#include <moe/permute_rows.cuh>

MOE_DEFINE(bench_permute, permute, Element)
