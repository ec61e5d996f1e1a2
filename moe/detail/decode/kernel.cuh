// The whole layer for a few tokens, in one cooperative launch of a block for each multiprocessor.
//
//     [the router's logits | grid barrier]   route   up   | grid barrier |   down
//                                                    `-- weights stream throughout --'
#pragma once

#include "../ptx/pdl.cuh"
#include "../ptx/pin.cuh"
#include "finish.cuh"
#include "multiply.cuh"
#include "router.cuh"

namespace moe_detail::decode {

struct run {
    int matrix, first_entry, steps;
};

// The main loop. `position` is this warp's next step in the run, and is left as that in the run that follows.
template <typename Weight, typename Refill>
MOE_DEVICE void mainloop(const job &j, const tables &t, const stream &s, run r, int team_size, int &position,
                         Refill refill, float (&accum)[4]) {
    constexpr int step_elements = step_blocks<Weight> * block_elements;
    if (position < r.steps) {
        const matrix &m = j.matrices[r.matrix];
        const bool is_down = phase_of(r.matrix) == down;
        const int column = lane_index() / 4;
        const bool has_slot = t.peers[t.entries[r.first_entry].leader].of[column] >= 0;
        const char *rows = is_down ? activation_row(j, m, 0) : token_rows(j, m) + (has_slot ? column * m.pitch : 0);
        const uint4 *lane_rows = pinned(reinterpret_cast<const uint4 *>(rows) + lane_index() % 4);
        const float *slice_factors = pinned(token_factors(j, m) + lane_token(0));
#pragma unroll 1
        do {
            // Find the step's operand, and what its sums are to be multiplied by.
            const uint4 *row = lane_rows;
            uint32_t step = position;
            float2 factors;
            if (is_down) {
                const int passed = quotient(position, m.steps);
                const down_columns &columns = t.columns[r.first_entry + passed];
                step -= passed * m.steps.value;
                row = reinterpret_cast<const uint4 *>(reinterpret_cast<const char *>(row) +
                                                      uint64_t(columns.rows[column]) * uint32_t(m.pitch));
                factors = *reinterpret_cast<const float2 *>(columns.factors + lane_token(0));
            } else {
                const uint32_t slice = step / (MOE_DECODE_SLICE / step_elements);
                factors = *reinterpret_cast<const float2 *>(slice_factors + uint64_t(slice) * MOE_DECODE_TOKENS);
            }
            operand_step<Weight> b;
#pragma unroll
            for (int block = 0; block < step_blocks<Weight>; block++)
                b[block] = row[uint64_t(step) * (step_elements / 8) + 4 * block];

            cp_async_wait<stages - 1>();
            __syncwarp();
            float sums[4] = {};
            multiply_step<Weight>(m, s, step, b, sums);
            __syncwarp();
            refill();

            // A column without a slot is passed over, not multiplied by zero: it may hold another token's NaN.
#pragma unroll
            for (int i = 0; i < 4; i++)
                if (const float factor = i % 2 ? factors.y : factors.x; __float_as_uint(factor) != no_slot)
                    accum[i] = multiply_add(sums[i], factor, accum[i]);
        } while ((position += team_size) < r.steps);
    }
    position -= r.steps;
}

// All that the units need beside their weights. It is done while the first of those are on their way.
template <typename T, typename Weight, typename SharedWeight>
MOE_DEVICE void prepare_up(const job &j, const tables &t, entry_counts entries, int live_tokens, int warp) {
    stage_tokens<T, Weight>(j, j.matrices[matrix_index(up, routed)], live_tokens, warp);
    if constexpr (!is_same<Weight, SharedWeight>)
        if (entries.shared) stage_tokens<T, SharedWeight>(j, j.matrices[matrix_index(up, shared)], live_tokens, warp);
#pragma unroll 1
    for (int slot = int(threadIdx.x); slot < j.table_slots; slot += int(blockDim.x)) t.ranges[slot] = 0;
    prefetch_extras<T>(j, t, entries);
    if (j.shared_gate) compute_shared_gates<T>(j, live_tokens, warp);
    if (j.tokens_in_smem)
        __syncthreads();
    else
        grid_barrier();
}

// Routing is from_logits or from_ids.
template <typename T, typename Weight, typename SharedWeight, typename Routing>
static __global__ void __launch_bounds__(most_warps *warp_size, 1)
    decode_kernel(const __grid_constant__ job j, const __grid_constant__ Routing routing) {
    const int warp = warp_uniform(warp_index());
    const tables t = tables_of(j);
    if constexpr (Routing::gates) {
        gating::prefetch_bias(routing.gating);
        if (j.router.data) prefetch_router(j, routing.gating.p.experts);
    }
    wait_for_predecessor();
    const int32_t *live = routing.gating.p.live_tokens; // later tokens are not read
    const int live_tokens = live ? min(*live, j.tokens) : j.tokens;
    if constexpr (Routing::gates) {
        if (j.router.data) {
            compute_logits<T, typename Routing::logit>(j, routing.gating.p.experts, live_tokens, warp);
            grid_barrier();
        }
    }
    const entry_counts entries = route_tokens(j, routing, t, warp);

    stream s = open_stream(j, entries, warp);
    const auto refill_stage = [&] { refill<Weight, SharedWeight>(j, t, entries, warp, s); };
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++) refill_stage();
    prepare_up<T, Weight, SharedWeight>(j, t, entries, live_tokens, warp);

    // Both phases run the same code, so down finds it in the instruction cache.
#pragma unroll 1
    for (int phase = up; phase <= down; phase++) {
        if (phase == down) hand_over<Weight, SharedWeight>(j, t, entries, warp);
        const team own = team_of(j, entries, phase, warp);
#pragma unroll 1
        for (int index = own.first_unit, turn = 0; index < own.units; index += own.unit_stride, turn++) {
            const unit u = unit_of(j, entries, phase, index);
            float accum[4] = {};
            if (phase == down) start_down<T>(j, routing.gating.p, t, entries, own, u.column, accum);

            int position = own.member;
#pragma unroll 1
            for (int kind = routed; kind <= (u.shared_steps ? shared : routed); kind++) {
                const run r = kind == routed ? run{matrix_index(phase, routed), u.entry, u.routed_steps}
                                             : run{matrix_index(phase, shared), entries.routed, u.shared_steps};
                if (is_same<Weight, SharedWeight> || kind == routed)
                    mainloop<Weight>(j, t, s, r, own.size, position, refill_stage, accum);
                else
                    mainloop<SharedWeight>(j, t, s, r, own.size, position, refill_stage, accum);
            }

            if (!reduce_over_team(j, own, turn, accum)) continue;
            if (phase == up)
                finish_up<T, Weight, SharedWeight>(j, t, u, accum);
            else
                finish_down<T>(j, u, accum);
        }
    }
}

} // namespace moe_detail::decode
