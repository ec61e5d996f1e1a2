// Each warp streams its steps through two stages of its own in shared memory. The stream runs ahead of the
// multiplication, from one unit into the next and from up into down, so memory stays busy across every barrier.
#pragma once

#include "scales.cuh"
#include "tables.cuh"

namespace moe_detail::decode {

// A stage holds the top rows' first 64 bytes, their last 64, the same of the bottom rows, and then each lane's scales.
constexpr int quarter_bytes = tile_bytes / 4;

// Within a quarter. Two rows fill the banks; swapping vectors round by the pair spares ldmatrix any conflict.
MOE_DEVICE int swizzled(int row, int vector) { return (4 * row + (vector ^ row / 2)) * vector_bytes; }

struct stream {
    int unit, matrix;
    int team_size;
    int position, run_steps; // the next step to copy, among the run's
    int later_steps;         // of the unit, after this run
    const entry *entries;    // the run's

    const char *top;    // this lane's first vector, in expert 0
    uint32_t to_bottom; // in vectors
    scale_rows scales;

    uint32_t stage, both_stages;              // addresses: of the next stage to be multiplied and refilled; their sum
    int lane_copies, lane_codes, lane_scales; // in a stage: where this lane copies codes to, loads them, and has scales
    uint32_t misalignments;                   // of the stages' scales, a byte each, the newest lowest
};

MOE_DEVICE stream open_stream(const job &j) {
    const team first = team_of(j, up);
    stream s = {};
    s.unit = first.first_unit - first.unit_stride; // as if it had just finished the unit before its first
    s.stage = shared_address(dynamic_shared()) + j.ring + warp_index() * stages * j.stage_bytes;
    s.both_stages = 2 * s.stage + j.stage_bytes;
    const int lane = lane_index();
    s.lane_copies = pinned(swizzled(lane / 4, lane % 4));
    s.lane_codes = pinned(swizzled(lane % 8, lane / 16) + lane / 8 % 2 * 2 * quarter_bytes);
    s.lane_scales = pinned(tile_bytes + lane * j.scale_pitch);
    return s;
}

// Moves on to the next run, in which this warp may have no step. Returns false at the stream's end.
template <typename Weight, typename SharedWeight>
MOE_DEVICE bool next_run(const job &j, stream &s) {
    const int kind = s.position - s.run_steps < s.later_steps ? shared : routed;
    int phase = phase_of(s.matrix);
    team own = team_of(j, phase);
    if (kind == routed) s.unit += own.unit_stride;
    bool exists = s.unit < unit_count(j, phase);
    if (!exists && phase == up) {
        own = team_of(j, phase = down);
        s.unit = own.first_unit, exists = s.unit < unit_count(j, down);
    }
    const unit u = exists ? unit_of(j, phase, s.unit) : unit{};
    const run r = run_of(u, phase, kind);
    s.position = kind == routed ? own.member : s.position - s.run_steps;
    s.matrix = r.matrix, s.run_steps = r.steps, s.entries = entries() + r.first_entry;
    s.team_size = own.size, s.later_steps = kind == routed ? u.shared_steps : 0;

    const weight_matrix &w = j.matrices[s.matrix].w;
    const row_place top = lane_row(w, u.column, 0), bottom = lane_row(w, u.column, 1);
    s.top = row_address(w, 0, top.column, top.half) + fresh_lane() % 4 * vector_bytes;
    s.to_bottom =
        weight_row(w, bottom.column - top.column, bottom.half) * uint32_t(uint64_t(w.row_bytes) / vector_bytes);
    s.scales = kind == routed ? scale_rows_of<Weight>(w, u.column) : scale_rows_of<SharedWeight>(w, u.column);
    return exists;
}

// To the next run that has a step for this warp, if there is one.
template <typename Weight, typename SharedWeight>
MOE_DEVICE bool seek(const job &j, stream &s) {
#pragma unroll 1
    while (next_run<Weight, SharedWeight>(j, s))
        if (s.position < s.run_steps) return true;
    return false;
}

// Returns the scales' misalignment.
template <typename Weight, typename SharedWeight, bool Whole>
MOE_DEVICE int copy_step(const matrix &m, const stream &s, uint32_t expert, uint32_t step) {
    const char *top = advanced(advanced(s.top, expert * vector_bytes, m.expert_vectors), step, step_bytes);
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        const int along = quarter % 2 * step_bytes / 2;
        const uint32_t destination = s.stage + s.lane_copies + quarter * quarter_bytes;
        const char *source = advanced(top, s.to_bottom, quarter / 2 * vector_bytes) + along;
        const int left = m.w.k_bytes - int(step) * step_bytes - along;
        if constexpr (Whole)
            cp_async_line(destination, source);
        else
            cp_async_part<vector_bytes>(destination, source,
                                        min(max(left - fresh_lane() % 4 * vector_bytes, 0), vector_bytes));
    }
    if (is_same<Weight, SharedWeight> || kind_of(s.matrix) == routed)
        return copy_scales<Weight, Whole>(m, s.scales, expert, step, s.stage + s.lane_scales);
    return copy_scales<SharedWeight, Whole>(m, s.scales, expert, step, s.stage + s.lane_scales);
}

// Starts the next step's copies into the oldest stage, as one group. At the stream's end the group is empty.
template <typename Weight, typename SharedWeight>
MOE_DEVICE void refill(const job &j, stream &s) {
    s.misalignments <<= 8;
    if (s.position < s.run_steps || seek<Weight, SharedWeight>(j, s)) {
        const matrix &m = j.matrices[s.matrix];
        const int passed = quotient(s.position, m.steps), step = s.position - passed * m.steps.value;
        const int expert = s.entries[passed].expert;
        s.misalignments |= step < m.whole_steps ? copy_step<Weight, SharedWeight, true>(m, s, expert, step)
                                                : copy_step<Weight, SharedWeight, false>(m, s, expert, step);
        s.position += s.team_size;
    }
    cp_async_commit();
    s.stage = s.both_stages - s.stage;
}

MOE_DEVICE int oldest_misalignment(const stream &s) { return int(s.misalignments >> 8 & 3); }

} // namespace moe_detail::decode
