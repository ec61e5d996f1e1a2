// The routing, as every block keeps it at the start of its shared memory, and the units that it makes.
#pragma once

#include "job.cuh"

namespace moe_detail::decode {

struct alignas(16) entry_counts {
    int routed, shared;
};

struct alignas(16) entry {
    // For each of the MMA's columns. Those without a slot share a row that exists, which costs no more traffic.
    float factors[MOE_DECODE_TOKENS]; // of a step's sums in down, or no_slot
    uint16_t rows[MOE_DECODE_TOKENS]; // of the operand, in the current phase
    int expert, leader;               // the leader is its first slot
};

// The bits of a NaN that no arithmetic makes.
constexpr uint32_t no_slot = ~0U;

struct alignas(16) slot_record {
    int16_t peers[MOE_DECODE_TOKENS]; // each token's slot in the same entry, or -1
    float weight;
    uint32_t range; // what this block has seen of its activations: see activations.cuh
};

MOE_DEVICE entry_counts &counts() { return *dynamic_shared<entry_counts>(); }
MOE_DEVICE entry *entries() { return reinterpret_cast<entry *>(&counts() + 1); }
MOE_DEVICE slot_record *slot_records(const job &j) { return reinterpret_cast<slot_record *>(entries() + j.slots); }

// -1 for a skipped slot, and 0 for the shared expert's. They lie close, so that searches meet no bank conflicts.
MOE_DEVICE int16_t *slot_experts(const job &j) { return reinterpret_cast<int16_t *>(slot_records(j) + j.slots); }

static inline int64_t table_bytes(int slots) {
    return int64_t(sizeof(entry_counts) + slots * (sizeof(entry) + sizeof(slot_record) + sizeof(int16_t)));
}

MOE_DEVICE int entry_count() { return counts().routed + counts().shared; }
MOE_DEVICE int kind_of_entry(int index) { return index < counts().routed ? routed : shared; }
MOE_DEVICE int slot_in(const job &j, const entry &e, int token) { return slot_records(j)[e.leader].peers[token]; }

// The block's threads share the calls of visit(index of an entry, token), for all the MMA's columns.
template <typename Visit>
MOE_DEVICE void for_each_column(Visit visit) {
    const int columns = entry_count() * MOE_DECODE_TOKENS;
#pragma unroll 1
    for (unsigned i = fresh_thread(); int(i) < columns; i += blockDim.x)
        visit(int(i / MOE_DECODE_TOKENS), int(i % MOE_DECODE_TOKENS));
}

// This warp's. Neighbouring units go to different multiprocessors.
struct team {
    int size, index, member;
    int first_unit, unit_stride;
};

MOE_DEVICE team team_of(const job &j, int phase) {
    const int bits = j.team_bits[phase], blocks = int(gridDim.x), warp = fresh_warp();
    return {1 << bits, warp >> bits, warp & ((1 << bits) - 1), (warp >> bits) * blocks + int(blockIdx.x),
            (block_warps() >> bits) * blocks};
}

MOE_DEVICE int unit_count(const job &j, int phase) {
    if (phase == down) return j.matrices[matrix_index(down, routed)].units.value;
    return counts().routed * j.matrices[matrix_index(up, routed)].units.value +
           counts().shared * j.matrices[matrix_index(up, shared)].units.value;
}

// Its steps are those of the routed entries from `entry` on, and then the shared entry's.
struct unit {
    int entry, column;
    int routed_steps, shared_steps;
};

MOE_DEVICE unit unit_of(const job &j, int phase, int index) {
    const entry_counts made = counts();
    const matrix &m = j.matrices[matrix_index(phase, routed)];
    const int shared_steps = j.matrices[matrix_index(phase, shared)].steps.value;
    if (phase == down) return {0, index * unit_rows, made.routed * m.steps.value, made.shared * shared_steps};
    const int entry = min(quotient(index, m.units), made.routed);
    const int column = (index - entry * m.units.value) * unit_columns(m.w);
    return entry < made.routed ? unit{entry, column, m.steps.value, 0} : unit{entry, column, 0, shared_steps};
}

// A run is a unit's steps of one kind.
struct run {
    int matrix, first_entry, steps;
};

MOE_DEVICE run run_of(const unit &u, int phase, int kind) {
    if (kind == routed) return {matrix_index(phase, routed), u.entry, u.routed_steps};
    return {matrix_index(phase, shared), counts().routed, u.shared_steps};
}

} // namespace moe_detail::decode
