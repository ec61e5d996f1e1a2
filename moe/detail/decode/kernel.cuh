// The whole layer for a few tokens, in one cooperative launch of a block for each multiprocessor.
//
//     [the router's logits | grid barrier]   route   up   | grid barrier |   down
//                                                    `-- weights stream throughout --'
#pragma once

#include "../ptx/pdl.cuh"
#include "finish.cuh"
#include "multiply.cuh"
#include "router.cuh"
#include "routing.cuh"

namespace moe_detail::decode {

// The main loop. `position` is this warp's next step in the run, and is left as that in the run that follows.
template <typename Weight, typename Refill>
MOE_DEVICE void mainloop(const job &j, const stream &s, run r, int team_size, int &position, Refill refill,
                         float (&accum)[4]) {
    constexpr int step_elements = step_chunks<Weight> * chunk_elements, factor_bytes = sizeof(entry::factors);
    if (position < r.steps) {
        const matrix &m = j.matrices[r.matrix];
        const bool is_down = phase_of(r.matrix) == down;
        const entry &first = entries()[r.first_entry];
        uint32_t first_row = shared_address(first.rows + fresh_lane() / 4);
        const char *rows = (is_down ? activation_row(j, m, 0) : token_rows(j, m)) + fresh_lane() % 4 * vector_bytes;
        // Down has factors for each entry. Up, whose runs have one entry, has them for each slice of 1, 2 or 4 steps.
        const auto *first_factors =
            reinterpret_cast<const char *>((is_down ? first.factors : token_factors(j, m)) + lane_token(0));
        const int slice_shift = pinned(is_down ? 31 : format<Weight>::bits / 8);
        pin(rows), pin(first_factors), pin(first_row), pin(r.steps), pin(team_size);
#pragma unroll 1
        do {
            const int passed = quotient(position, m.steps), step = position - passed * m.steps.value;
            const int factor_row = passed * int(sizeof(entry) / factor_bytes) + (step >> slice_shift);
            const float2 factors = *reinterpret_cast<const float2 *>(advanced(first_factors, factor_row, factor_bytes));
            const char *row = advanced(rows, *shared_pointer<uint16_t>(first_row + passed * sizeof(entry)), m.pitch);
            const uint4 *vectors = reinterpret_cast<const uint4 *>(advanced(row, step, 2 * step_elements));
            float sums[4] = {};
            multiply_step<Weight>(m, s, step, vectors, sums);

            // A column without a slot is passed over, not multiplied by zero: it may hold another token's NaN.
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float factor = i % 2 ? factors.y : factors.x;
                if (__float_as_uint(factor) != no_slot) accum[i] = multiply_add(sums[i], factor, accum[i]);
            }
            refill();
        } while ((position += team_size) < r.steps);
    }
    position -= r.steps;
}

// A team's whole work on unit `index`, which is its `turn`th of the phase. What is known of the unit and the team is
// worked out again after the main loop, which needs the registers.
template <typename T, typename Weight, typename SharedWeight>
MOE_DEVICE void run_unit(const job &j, const moe_gating_params &gating, stream &s, int phase, int index, int turn) {
    const auto refill_stage = [&] { refill<Weight, SharedWeight>(j, s); };
    const team own = team_of(j, phase);
    unit u = unit_of(j, phase, index);
    float accum[4] = {};
    if (phase == down) start_down<T>(j, gating, own, u.column, accum);

    int position = own.member;
#pragma unroll 1
    for (int kind = routed; kind == routed || (kind == shared && u.shared_steps); kind++) {
        if (is_same<Weight, SharedWeight> || kind == routed)
            mainloop<Weight>(j, s, run_of(u, phase, kind), own.size, position, refill_stage, accum);
        else
            mainloop<SharedWeight>(j, s, run_of(u, phase, kind), own.size, position, refill_stage, accum);
        u = unit_of(j, phase, pinned(index));
    }

    if (!reduce_over_team(j, team_of(j, phase), turn, accum)) return;
    if (phase == up)
        finish_up<T, Weight, SharedWeight>(j, u, accum);
    else
        finish_down<T>(j, u, accum);
}

// All that the units need beside their weights. It is done while the first of those are on their way.
template <typename T, typename Weight, typename SharedWeight>
MOE_DEVICE void prepare_up(const job &j, int live_tokens) {
    stage_tokens<T, Weight>(j, j.matrices[matrix_index(up, routed)], live_tokens);
    if constexpr (!is_same<Weight, SharedWeight>)
        if (counts().shared) stage_tokens<T, SharedWeight>(j, j.matrices[matrix_index(up, shared)], live_tokens);
    // Two neighbouring columns are loaded together. One without a slot reads the other's row, so as not to share its
    // banks.
    for_each_column([&](int i, int token) {
        entry &e = entries()[i];
        e.rows[token] = slot_in(j, e, token) >= 0 ? token : slot_in(j, e, token ^ 1) >= 0 ? token ^ 1 : 0;
    });
    prefetch_extras<T>(j);
    if (j.shared_gate) compute_shared_gates<T>(j, live_tokens);
    if (j.tokens_in_smem)
        __syncthreads();
    else
        grid_barrier();
}

// Routing is from_logits or from_ids.
template <typename T, typename Weight, typename SharedWeight, typename Routing>
static __global__ void __launch_bounds__(most_warps *warp_size, 1)
    decode_kernel(const __grid_constant__ job j, const __grid_constant__ Routing routing) {
    if constexpr (Routing::gates) {
        gating::prefetch_bias(routing.gating);
        if (j.router.data) prefetch_router(j, routing.gating.p.experts);
    }
    wait_for_predecessor();
    const int32_t *live = routing.gating.p.live_tokens; // later tokens are not read
    const int live_tokens = live ? min(*live, j.tokens) : j.tokens;
    if constexpr (Routing::gates) {
        if (j.router.data) {
            compute_logits<T, typename Routing::logit>(j, routing.gating.p.experts, live_tokens);
            grid_barrier();
        }
    }
    route_tokens(j, routing);

    stream s = open_stream(j);
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++) refill<Weight, SharedWeight>(j, s);
    prepare_up<T, Weight, SharedWeight>(j, live_tokens);

    // Both phases run the same code, so down finds it in the instruction cache.
#pragma unroll 1
    for (int phase = up; phase <= down; phase++) {
        if (phase == down) hand_over<Weight, SharedWeight>(j);
#pragma unroll 1
        for (int index = team_of(j, phase).first_unit, turn = 0; index < unit_count(j, phase);
             index += team_of(j, phase).unit_stride)
            run_unit<T, Weight, SharedWeight>(j, routing.gating.p, s, phase, index, turn++);
    }
}

} // namespace moe_detail::decode
