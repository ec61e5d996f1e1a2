// The host's side of the one-launch layer: shared memory, teams, and whether a call can take it at all.
#pragma once

#include "../../api/layer.h"
#include "../launch.cuh"
#include "kernel.cuh"

namespace moe_detail::decode {

// Nothing was launched, and the general path must run.
constexpr moe_status declined = cudaErrorCooperativeLaunchTooLarge;

static inline matrix matrix_of(const moe_expert_weights &weights, int columns, int k, moe_gate_layout gate) {
    const moe_weight_format format = moe_format_of(&weights);
    const int bits = moe_format_bits(format);
    matrix m = {};
    const weight_matrix &w = m.w = weight_matrix_of(weights, columns, k, gate);
    m.k = k;
    m.steps = divisor_of(moe_ceil_div(w.k_bytes, step_bytes));
    m.units = divisor_of(moe_ceil_div(columns * w.halves, unit_rows));
    m.whole_steps = w.k_bytes / step_bytes;
    m.pitch = int(moe_decode_pitch(k));
    m.expert_vectors = uint32_t(w.expert_bytes / vector_bytes);
    if (format == MOE_FORMAT_16_BIT) return m;

    const int group = moe_group_of(&weights, k), half_step = step_bytes * 4 / bits;
    const bool whole_rows = w.groups == 1 && (format == MOE_FORMAT_FP8 || moe_format_is_integer(format));
    const int lane_groups = whole_rows || group % half_step == 0 ? 1 : half_step / moe_min(group, chunk_elements);
    m.extras = w.zeros ? w.zeros : w.shifts;
    m.extra_bytes = w.zeros ? 4 : w.shifts ? w.scale_bytes : 0;
    m.expert_scale_bytes = uint32_t(w.scale_rows) * w.groups * w.scale_bytes;
    m.expert_extra_bytes = w.zeros ? uint32_t(w.scale_rows * bits / 32) * w.groups * 4 : m.expert_scale_bytes;
    m.group_multiplier =
        w.groups > 1 ? uint32_t(moe_ceil_div(int64_t(8 * vector_bytes) << 31, int64_t(group) * bits)) : 0;
    m.scale_words = words_touched(lane_groups, w.scale_bytes);
    m.extra_words = m.extra_bytes ? words_touched(lane_groups, m.extra_bytes) : 0;
    m.has_zeros = w.zeros != nullptr;
    return m;
}

static inline job make_job(const moe_layer_params &p, bool may_repeat) {
    job j = {};
    j.tokens = p.gating.tokens, j.hidden = p.hidden, j.by_tokens = divisor_of(j.tokens);
    j.slots_per_token = moe_gating_slots(&p.gating);
    j.routed_slots = j.tokens * j.slots_per_token;
    j.slots = j.routed_slots + (p.shared.intermediate ? j.tokens : 0);
    j.may_repeat = may_repeat, j.weight_input = p.weight_input, j.shared_is_sliced = p.shared.sliced;
    j.activation = p.activation;

    j.in = p.in, j.in_stride = moe_stride(p.in_stride, p.hidden);
    j.out = p.out, j.out_stride = moe_stride(p.out_stride, p.hidden);
    j.addend = p.addend, j.addend_stride = moe_stride(p.addend_stride, p.hidden), j.addend_factors = p.addend_factors;
    j.residual = p.residual, j.residual_stride = moe_stride(p.residual_stride, p.hidden);
    j.router = p.router, j.router.row_stride = moe_stride(p.router.row_stride, p.hidden);
    j.shared_gate = p.shared.gate;
    j.workspace = static_cast<char *>(p.workspace);
    j.layout = moe_decode_lay_out(&p.gating, p.hidden, p.intermediate, p.shared.intermediate);

    const auto add_kind = [&](int kind, const moe_expert_weights &up_weights, const moe_expert_weights &down_weights,
                              int intermediate) {
        j.matrices[matrix_index(up, kind)] = matrix_of(up_weights, intermediate, p.hidden, p.activation.gate);
        matrix &m = j.matrices[matrix_index(down, kind)] =
            matrix_of(down_weights, p.hidden, intermediate, MOE_GATE_NONE);
        m.operand = j.layout.activations[kind] - int64_t(kind) * j.routed_slots * m.pitch;
    };
    add_kind(routed, p.up, p.down, p.intermediate);
    if (p.shared.intermediate) add_kind(shared, p.shared.up, p.shared.down, p.shared.intermediate);
    return j;
}

// Only an expert of 8 GB fails this. Its scales take at most a quarter as much.
static inline bool fits_32_bits(const job &j) {
    bool fits = true;
    for (const matrix &m : j.matrices) fits = fits && m.w.expert_bytes < int64_t(1) << 33;
    return fits;
}

// The weights in flight come first, and the tokens get what is left. A second copy of them is for a shared expert of
// another format. Returns no threads if even the routing does not fit.
static inline grid_shape lay_out_smem(job &j, int token_copies, int scratch_bytes, int allowance) {
    // An odd number of words keeps lanes in different banks.
    for (const matrix &m : j.matrices)
        if (m.scale_words) j.scale_pitch = int(moe_max(j.scale_pitch, 4 * ((m.scale_words + m.extra_words) | 1)));
    j.stage_bytes = tile_bytes + warp_size * j.scale_pitch;
    j.partials = int(moe_round_up(table_bytes(j.slots), 128));

    const int warp_bytes = partials_bytes + stages * j.stage_bytes;
    const int warps = j.partials + most_warps * warp_bytes <= allowance ? most_warps : most_warps / 2;
    j.ring = j.partials + warps * partials_bytes;
    int64_t end = j.partials + warps * warp_bytes;

    const int64_t copy_bytes = moe_round_up(moe_decode_token_bytes(j.tokens, j.hidden), 128);
    j.tokens_in_smem = end + token_copies * copy_bytes <= allowance;
    for (int kind = routed; kind <= shared; kind++) {
        const int copy = kind % token_copies;
        j.matrices[matrix_index(up, kind)].operand = j.tokens_in_smem ? end + copy * copy_bytes : j.layout.tokens[copy];
    }
    end = moe_max(end + (j.tokens_in_smem ? token_copies * copy_bytes : 0), j.partials + j.tokens * scratch_bytes);
    return {0, end <= allowance ? warps * warp_size : 0, size_t(end), true};
}

// The team whose busiest warp has the least to do. A large team idles where a unit has few steps, and a small one where
// there are few units. Costs count instructions: about 500 can issue while a step's bytes arrive.
static inline int choose_team_bits(grid_shape grid, int64_t units, int64_t steps, int code_bits) {
    constexpr int arrival = 500, per_unit = 300;
    const int warps = grid.threads / warp_size, per_step = code_bits == 4 ? 380 : code_bits == 8 ? 200 : 110;
    const auto cost = [&](int bits) {
        const int64_t own_steps = moe_ceil_div(steps, 1 << bits),
                      own_units = moe_ceil_div(units, grid.blocks * (warps >> bits));
        return own_units * moe_max(own_steps * arrival, own_steps * per_step + per_unit);
    };
    int best = 1; // there are too few named barriers for teams of one
    for (int bits = 2; 1 << bits <= warps; bits++)
        if (cost(bits) <= cost(best)) best = bits;
    return best;
}

// Under balanced routing.
static inline int64_t expected_entries(const moe_gating_params &p) {
    constexpr int64_t all = 1 << 20;
    int64_t unvisited = all;
    for (int token = 0; token < p.tokens; token++) unvisited -= unvisited * moe_min(p.top_k, p.experts) / p.experts;
    return moe_max(((all - unvisited) * moe_gating_local_experts(&p) + all / 2) / all, 1) + p.shared_experts;
}

template <typename T, typename Weight, typename SharedWeight, typename Routing>
static moe_status launch_decode(const moe_layer_params &p, const Routing &routing, bool may_repeat, const chip &chip,
                                moe_launch launch) {
    job j = make_job(p, may_repeat);
    const int token_copies = p.shared.intermediate && !is_same<Weight, SharedWeight> ? 2 : 1;
    grid_shape grid = lay_out_smem(j, token_copies, routing.gating.scratch_bytes, chip.shared_bytes);
    if (!grid.threads || !fits_32_bits(j)) return declined;

    const auto up_units = [&](int64_t entries) {
        return entries * j.matrices[matrix_index(up, routed)].units.value +
               j.matrices[matrix_index(up, shared)].units.value;
    };
    const int64_t entries = expected_entries(p.gating), down_units = j.matrices[matrix_index(down, routed)].units.value;
    const int64_t down_steps = entries * j.matrices[matrix_index(down, routed)].steps.value +
                               j.matrices[matrix_index(down, shared)].steps.value;
    grid.blocks =
        moe_min(moe_min(chip.multiprocessors, MOE_DECODE_BLOCKS), moe_max(up_units(j.routed_slots), down_units));
    j.team_bits[up] = choose_team_bits(grid, up_units(entries), j.matrices[matrix_index(up, routed)].steps.value,
                                       format<Weight>::bits);
    j.team_bits[down] = choose_team_bits(grid, down_units, down_steps, format<Weight>::bits);

    const auto kernel = decode_kernel<T, Weight, SharedWeight, Routing>;
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, kernel));
    const moe_status status = launch_compiled(kernel, compiled, chip, grid, launch, j, routing);
    // A process may have only some of the multiprocessors, as under MPS. That is no error of the caller's.
    if (status == declined) (void)cudaGetLastError();
    return status;
}

static inline bool suits(const moe_layer_params &p, const chip &chip) {
    return p.gating.tokens <= MOE_DECODE_TOKENS && !p.batch_invariant && chip.cooperative_launch;
}

// These two take params that have passed every check, and may return `declined`.
template <typename T, typename Logit, int MaxExperts, typename Weight, typename SharedWeight>
static moe_status run_gated(const moe_layer_params &p, const chip &chip, moe_launch launch) {
    if (!suits(p, chip)) return declined;
    const moe_decode_layout at = moe_decode_lay_out(&p.gating, p.hidden, p.intermediate, p.shared.intermediate);
    char *const workspace = static_cast<char *>(p.workspace);
    moe_gating_params g = p.gating;
    const bool publishes = g.ids || g.weights || g.mask || g.probabilities;
    if (p.router.data) g.logits = workspace + at.logits;
    if (!g.ids) g.ids = workspace + at.ids;
    if (!g.weights) g.weights = workspace + at.weights;
    const from_logits<Logit, MaxExperts> routing = {gating::make_job<Logit>(g), publishes};
    return launch_decode<T, Weight, SharedWeight>(p, routing, g.given_ids || g.expert_map, chip, launch);
}

template <typename T, typename Weight, typename Id, typename SharedWeight>
static moe_status run_routed(const moe_layer_params &p, const chip &chip, moe_launch launch) {
    if (!suits(p, chip)) return declined;
    from_ids<Id> routing = {};
    routing.gating.p = gating::with_defaults(p.gating);
    return launch_decode<T, Weight, SharedWeight>(p, routing, true, chip, launch);
}

} // namespace moe_detail::decode
