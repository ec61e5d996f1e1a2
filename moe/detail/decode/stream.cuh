// Each warp streams its steps through two stages of its own in shared memory. The stream runs ahead of the
// multiplication, from one unit into the next and from up into down, so memory stays busy across every barrier.
#pragma once

#include "routing.cuh"
#include "scales.cuh"

namespace moe_detail::decode {

// A stage holds the top rows' first 64 bytes, their last 64, the same of the bottom rows, and then each lane's scales.
constexpr int quarter_bytes = tile_bytes / 4;

// Within a quarter. Two rows fill the banks; swapping vectors round by the pair spares ldmatrix any conflict.
MOE_DEVICE int swizzled(int row, int vector) { return (4 * row + (vector ^ row / 2)) * vector_bytes; }

// A run is a unit's steps of one kind.
struct stream {
    int unit, matrix;
    int team_size;
    int position, run_steps; // the next step to copy, among the run's
    int later_steps;         // of the unit, after this run
    const entry *entries;    // the run's

    const char *top; // this lane's first vector, in expert 0
    int64_t to_bottom;
    scale_rows scales;

    int stage, both_stages; // offsets in shared memory: of the next stage to be multiplied and refilled; their sum
    int lane_scales;        // in a stage
    uint32_t misalignments; // of the stages' scales, a byte each, the newest lowest
};

MOE_DEVICE stream open_stream(const job &j, entry_counts entries, int warp) {
    const team first = team_of(j, entries, up, warp);
    stream s = {};
    s.unit = first.first_unit - first.unit_stride; // as if it had just finished the unit before its first
    s.stage = j.ring + warp * stages * j.stage_bytes;
    s.both_stages = 2 * s.stage + j.stage_bytes;
    s.lane_scales = tile_bytes + lane_index() * j.scale_pitch;
    return s;
}

// Moves on to the next run that has a step for this warp, if there is one.
template <typename Weight, typename SharedWeight>
MOE_DEVICE bool seek(const job &j, const tables &t, entry_counts entries, int warp, stream &s) {
    int phase = phase_of(s.matrix), position = s.position - s.run_steps, kind = shared;
    team own = team_of(j, entries, phase, warp);
    unit u;
#pragma unroll 1
    for (bool unit_goes_on = position < s.later_steps;; unit_goes_on = false) {
        if (!unit_goes_on) s.unit += own.unit_stride;
#pragma unroll 1
        while (s.unit >= own.units) {
            if (phase == down) {
                s.matrix = matrix_index(down, routed), s.position = s.run_steps = s.later_steps = 0;
                return false;
            }
            own = team_of(j, entries, phase = down, warp);
            s.unit = own.first_unit;
        }
        u = unit_of(j, entries, phase, s.unit);
        if (!unit_goes_on) {
            kind = own.member < u.routed_steps ? routed : shared;
            position = own.member - kind * u.routed_steps;
        }
        if (kind == routed || position < u.shared_steps) break;
    }
    s.matrix = matrix_index(phase, kind), s.team_size = own.size, s.position = position;
    s.run_steps = kind == routed ? u.routed_steps : u.shared_steps;
    s.later_steps = kind == routed ? u.shared_steps : 0;
    s.entries = t.entries + (kind == routed ? u.entry : entries.routed);

    const weight_matrix &w = j.matrices[s.matrix].w;
    const row_place top = lane_row(w, u.column, 0), bottom = lane_row(w, u.column, 1);
    s.top = row_address(w, 0, top.column, top.half) + lane_index() % 4 * vector_bytes;
    s.to_bottom = weight_row(w, bottom.column - top.column, bottom.half) * w.row_bytes;
    s.scales = kind == routed ? scale_rows_of<Weight>(w, u.column) : scale_rows_of<SharedWeight>(w, u.column);
    return true;
}

// Returns the scales' misalignment.
template <typename Weight, typename SharedWeight, bool Whole>
MOE_DEVICE int copy_step(const matrix &m, const stream &s, uint32_t expert, uint32_t step) {
    const uint32_t stage = shared_address(dynamic_shared()) + s.stage;
    const char *top = s.top + uint64_t(expert * vector_bytes) * m.expert_vectors + uint64_t(step) * step_bytes;
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++) {
        const int along = quarter % 2 * step_bytes / 2;
        const uint32_t destination = stage + swizzled(lane_index() / 4, lane_index() % 4) + quarter * quarter_bytes;
        const char *source = top + quarter / 2 * s.to_bottom + along;
        const int left = m.w.k_bytes - int(step) * step_bytes - lane_index() % 4 * vector_bytes - along;
        if constexpr (Whole)
            cp_async_line(destination, source);
        else
            cp_async_part<vector_bytes>(destination, source, min(max(left, 0), vector_bytes));
    }
    if (is_same<Weight, SharedWeight> || kind_of(s.matrix) == routed)
        return copy_scales<Weight, Whole>(m, s.scales, expert, step, stage + s.lane_scales);
    return copy_scales<SharedWeight, Whole>(m, s.scales, expert, step, stage + s.lane_scales);
}

// Starts the next step's copies into the oldest stage, as one group. At the stream's end the group is empty.
template <typename Weight, typename SharedWeight>
MOE_DEVICE void refill(const job &j, const tables &t, entry_counts entries, int warp, stream &s) {
    s.misalignments <<= 8;
    if (s.position < s.run_steps || seek<Weight, SharedWeight>(j, t, entries, warp, s)) {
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
