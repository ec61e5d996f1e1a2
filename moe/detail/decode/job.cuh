// What the host works out for the one-launch layer, and how its work is cut up.
//
//     slot     one token's visit to one expert. The shared expert's slots follow all the routed ones
//     entry    an expert that has slots, with up to one of them for each token. The shared expert's is the last
//     unit     16 rows of weights, which a team of warps multiplies and finishes. In up they are one entry's; in down
//              they are the same 16 outputs of every entry, so the unit holds every term of its sums
//     step     128 bytes of each of those rows. A team's members take a unit's steps in turn
//     block    32 elements of K
#pragma once

#include "../experts/formats.cuh"
#include "../warp.cuh"
#include "workspace.h"

namespace moe_detail::decode {

constexpr int most_warps = 16, stages = 2; // 64 KB of weights in flight
constexpr int unit_rows = 16, step_bytes = 128, step_vectors = step_bytes / vector_bytes;
constexpr int tile_bytes = unit_rows * step_bytes;
constexpr int block_elements = 32, block_bytes = 2 * block_elements; // of an operand

template <typename Weight>
constexpr int step_blocks = step_bytes * 8 / format<Weight>::bits / block_elements;

enum : int { up, down };       // phases
enum : int { routed, shared }; // kinds of expert

MOE_INLINE int matrix_index(int phase, int kind) { return 2 * phase + kind; }
MOE_INLINE int phase_of(int matrix_index) { return matrix_index >> 1; }
MOE_INLINE int kind_of(int matrix_index) { return matrix_index & 1; }

// Exact for any dividend that is not negative.
struct divisor {
    int value, shift;
    uint32_t multiplier;
};

static inline divisor divisor_of(int64_t value) {
    const int shift = 31 + ceil_log2(value);
    return {int(value), shift, uint32_t(moe_ceil_div(int64_t(1) << shift, value))};
}

MOE_DEVICE int quotient(int dividend, divisor by) {
    return int(uint64_t(uint32_t(dividend)) * by.multiplier >> by.shift);
}

// One kind of expert's weights in one phase, and the rows that they multiply: tokens in up, and slots in down.
struct matrix {
    weight_matrix w;
    divisor steps, units; // of a row; of an expert
    int whole_steps;      // the last one may be short
    int k;

    // Strides from one expert to the next, in 32 bits. Extras are the integer formats' zeros or shifts.
    uint32_t expert_vectors, expert_scale_bytes, expert_extra_bytes;
    uint32_t extra_bytes;            // of one group; 0 if there are none
    uint32_t group_multiplier;       // 2^31 over the vectors in a group, rounded up
    int extras_offset, copied_bytes; // of what a lane copies for a step: its scales, and then its extras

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
    int table_slots; // `slots`, rounded up to a multiple of 8
    int partials, ring, stage_bytes, scale_pitch;
};

template <typename T>
MOE_DEVICE T *in_workspace(const job &j, int64_t offset) {
    return reinterpret_cast<T *>(j.workspace + offset);
}

MOE_DEVICE int block_warps() { return int(blockDim.x) / warp_size; }

// How many entries the routing made.
struct entry_counts {
    int routed, shared;
};

// Neighbouring units go to different multiprocessors.
struct team {
    int size, index, member;
    int first_unit, unit_stride, units;
};

MOE_DEVICE team team_of(const job &j, entry_counts entries, int phase, int warp) {
    const int bits = j.team_bits[phase], blocks = int(gridDim.x);
    const int units = phase == down ? j.matrices[matrix_index(down, routed)].units.value
                                    : entries.routed * j.matrices[matrix_index(up, routed)].units.value +
                                          entries.shared * j.matrices[matrix_index(up, shared)].units.value;
    return {1 << bits,
            warp >> bits,
            warp & ((1 << bits) - 1),
            (warp >> bits) * blocks + int(blockIdx.x),
            (block_warps() >> bits) * blocks,
            units};
}

// Its steps are those of the routed entries from `entry` on, and then the shared entry's.
struct unit {
    int entry, column;
    int routed_steps, shared_steps;
};

MOE_DEVICE unit unit_of(const job &j, entry_counts entries, int phase, int index) {
    if (phase == down)
        return {0, index * unit_rows, entries.routed * j.matrices[matrix_index(down, routed)].steps.value,
                entries.shared * j.matrices[matrix_index(down, shared)].steps.value};
    const matrix &m = j.matrices[matrix_index(up, routed)];
    const int entry = min(quotient(index, m.units), entries.routed);
    const int column = (index - entry * m.units.value) * (m.w.halves == 2 ? unit_rows / 2 : unit_rows);
    if (entry == entries.routed) return {entry, column, 0, j.matrices[matrix_index(up, shared)].steps.value};
    return {entry, column, m.steps.value, 0};
}

// A row of weights, as weight_matrix numbers them.
struct row_place {
    int column, half;
};

// A lane has a row among a unit's top eight, and one among its bottom eight. With a gate they are one column's gate and
// up. Without, they are eight columns apart, or the same if the matrix ends in between.
MOE_DEVICE row_place lane_row(const weight_matrix &w, int first_column, int bottom) {
    const int column = first_column + lane_index() / 4;
    if (w.halves == 2) return {column, bottom};
    return {column + 8 < w.columns ? column + 8 * bottom : column, 0};
}

// A lane's four sums are two tokens' in its top row, and then the same tokens' in its bottom row.
MOE_DEVICE int lane_token(int i) { return lane_index() % 4 * 2 + i % 2; }

} // namespace moe_detail::decode
