// How operands lie in shared memory. TMA and wgmma know this layout, and ldmatrix reads it with no bank conflicts.
#pragma once

#include "../warp.cuh"
#include "cp_async.cuh"

namespace moe_detail {

// Lines are 128 bytes, and any eight neighbours keep a given 16-byte vector in eight different places. TMA and wgmma
// need the first line at a multiple of swizzle_bytes.
constexpr int line_bytes = 128, line_vectors = line_bytes / vector_bytes;
constexpr int swizzle_rows = 8, swizzle_bytes = swizzle_rows * line_bytes;

MOE_DEVICE int swizzled_offset(int row, int vector) {
    return row * line_bytes + (vector ^ row % swizzle_rows) * vector_bytes;
}

// Dynamic shared memory on that boundary, for kernels with wgmma alone: see dynamic_shared. Left to itself, ptxas would
// read a slow special register to find it again in every step.
template <typename Storage>
MOE_DEVICE Storage &swizzled_shared() {
    extern __shared__ __align__(swizzle_bytes) char swizzled_shared_memory[];
    return in_shared<Storage>(warp_uniform(int(shared_address(swizzled_shared_memory))));
}

} // namespace moe_detail
