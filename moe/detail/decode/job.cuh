// What the host works out for the one-launch layer, and how its work is cut up.
//
//     slot     one token's visit to one expert. The shared expert's slots follow all the routed ones
//     entry    an expert that has slots, with up to one of them for each token. The shared expert's is the last
//     unit     16 rows of weights, which a team of warps multiplies and finishes. In up they are one entry's; in down
//              they are the same 16 outputs of every entry, so the unit holds every term of its sums
//     step     128 bytes of each of those rows. A team's members take a unit's steps in turn
//     chunk    32 elements of K
#pragma once

#include "../divisor.cuh"
#include "../experts/formats.cuh"
#include "../ptx/pin.cuh"
#include "../warp.cuh"
#include "workspace.h"

namespace moe_detail::decode {

constexpr int most_warps = 16, stages = 2; // 64 KB of weights in flight
constexpr int unit_rows = 16, step_bytes = 128, step_vectors = step_bytes / vector_bytes;
constexpr int tile_bytes = unit_rows * step_bytes;
constexpr int chunk_elements = 32;

template <typename Weight>
constexpr int step_chunks = step_bytes * 8 / format<Weight>::bits / chunk_elements;

enum : int { up, down };       // phases
enum : int { routed, shared }; // kinds of expert

MOE_INLINE int matrix_index(int phase, int kind) { return 2 * phase + kind; }
MOE_INLINE int phase_of(int matrix_index) { return matrix_index >> 1; }
MOE_INLINE int kind_of(int matrix_index) { return matrix_index & 1; }

// One kind of expert's weights in one phase, and the rows that they multiply: tokens in up, and slots in down.
struct matrix {
    weight_matrix w;
    divisor steps, units; // of a row; of an expert
    int whole_steps;      // the last one may be short
    int k;

    // Strides from one expert to the next, in 32 bits. Extras are the integer formats' zeros or shifts.
    uint32_t expert_vectors, expert_scale_bytes, expert_extra_bytes;
    const char *extras;
    uint32_t extra_bytes;         // of one group
    uint32_t group_multiplier;    // 2^31 over the vectors in a group, rounded up
    int scale_words, extra_words; // that a lane copies for a step
    bool has_zeros;

    int64_t operand; // where row 0 is or would be: in the workspace, or in shared memory for tokens that fit there
    int pitch;
};

struct job {
    matrix matrices[4];
    int team_bits[2]; // a team is 2^team_bits warps
    int tokens, hidden;
    divisor by_tokens;
    int slots_per_token, routed_slots, slots; // with the shared expert's
    bool may_repeat;                          // a token may name an expert twice
    bool weight_input, tokens_in_smem, shared_is_sliced;
    moe_activation activation;

    // Strides count elements, and are never 0.
    const void *in, *addend, *residual, *shared_gate;
    void *out;
    int64_t in_stride, addend_stride, residual_stride, out_stride;
    const float *addend_factors;
    moe_router_weights router;

    char *workspace;
    moe_decode_layout layout;

    // Shared memory starts with the routing's tables. Until they are complete, gating's scratch lies over the rest.
    int partials, ring, stage_bytes, scale_pitch;
};

template <typename T>
MOE_DEVICE T *in_workspace(const job &j, int64_t offset) {
    return reinterpret_cast<T *>(j.workspace + offset);
}

MOE_DEVICE const char *advanced(const char *pointer, uint32_t count, uint32_t bytes) {
    return pointer + uint64_t(count) * bytes;
}

template <typename T>
MOE_DEVICE T *shared_pointer(uint32_t address) {
    return static_cast<T *>(__cvta_shared_to_generic(address));
}

MOE_DEVICE int block_warps() { return int(blockDim.x) / warp_size; }

// For the code round the main loop. What is worked out from threadIdx would be hoisted out of every loop, into
// registers that the main loop needs.
MOE_DEVICE unsigned fresh_thread() { return read_thread_index(); }
MOE_DEVICE int fresh_lane() { return int(fresh_thread() % warp_size); }
MOE_DEVICE int fresh_warp() { return int(fresh_thread() / warp_size); }

MOE_DEVICE int unit_columns(const weight_matrix &w) { return w.halves == 2 ? unit_rows / 2 : unit_rows; }

// A row of weights, as weight_matrix numbers them.
struct row_place {
    int column, half;
};

// A lane has a row among a unit's top eight, and one among its bottom eight. With a gate they are one column's gate and
// up. Without, they are eight columns apart, or the same if the matrix ends in between.
MOE_DEVICE row_place lane_row(const weight_matrix &w, int first_column, int bottom) {
    const int column = first_column + fresh_lane() / 4;
    if (w.halves == 2) return {column, bottom};
    return {column + 8 < w.columns ? column + 8 * bottom : column, 0};
}

// A lane's four sums are two tokens' in its top row, and then the same tokens' in its bottom row.
MOE_DEVICE int lane_token(int i) { return fresh_lane() % 4 * 2 + i % 2; }

} // namespace moe_detail::decode
