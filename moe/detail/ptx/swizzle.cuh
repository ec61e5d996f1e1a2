// How operands lie in shared memory. TMA and wgmma know this layout, and ldmatrix reads it with no bank conflicts.
#pragma once

#include "../device.cuh"

namespace moe_detail {

// Lines are 128 bytes, and any eight neighbours keep a given 16-byte vector in eight different places. TMA and wgmma
// need the first line at a multiple of swizzle_bytes.
constexpr int line_bytes = 128, line_vectors = line_bytes / vector_bytes;
constexpr int swizzle_rows = 8, swizzle_bytes = swizzle_rows * line_bytes;

MOE_DEVICE int swizzled_offset(int row, int vector) {
    return row * line_bytes + (vector ^ row % swizzle_rows) * vector_bytes;
}

} // namespace moe_detail
