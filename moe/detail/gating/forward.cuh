// Gating as a device function, for its own kernels and for fused ones. gate_token, at the end, is the way in.
#pragma once

#include "../ptx/cache.cuh"
#include "local_ids.cuh"
#include "select_in_registers.cuh"
#include "select_in_scratch.cuh"

namespace moe_detail::gating {

template <typename Logit, int MaxExperts, typename Weight, typename Id>
static moe_status check(const moe_gating_params *p) {
    static_assert(MaxExperts >= 1 && MaxExperts <= MOE_GATING_MOST_EXPERTS, "MaxExperts must be from 1 to 8192");
    static_assert(is_same<Id, int32_t> || is_same<Id, int64_t>, "Id must be int32_t or int64_t");
    MOE_TRY(moe_gating_check(p, sizeof(Logit), sizeof(Weight), sizeof(Id)));
    return p->experts <= MaxExperts ? moe_status(MOE_OK) : MOE_GATING_OVER_CAPACITY;
}

// May precede wait_for_predecessor. Unlike the logits, which were just written, the bias is seldom in L2.
MOE_DEVICE void prefetch_bias(const job &j) {
    constexpr int per_line = 128 / sizeof(float);
    if (j.p.select_bias && int(threadIdx.x) * per_line < j.p.experts)
        prefetch_to_l2(j.p.select_bias + threadIdx.x * per_line);
}

template <typename T>
MOE_DEVICE void clear_dense_row(const moe_gating_params &p, int lanes, T *rows, int token) {
    if (!rows) return;
    T *row = rows + int64_t(token) * p.experts;
    if ((uintptr_t(rows) / sizeof(T) | p.experts) % vector_size == 0)
        take_turns<vector_size>(lanes, p.experts, [&](int e) { *reinterpret_cast<vector_of<T> *>(row + e) = {}; });
    else
        take_turns(lanes, p.experts, [&](int e) { row[e] = T{}; });
}

template <typename Weight>
MOE_DEVICE Weight finite_weight(float weight) {
    return from_f32<Weight>(clamp_to_finite<Weight>(weight));
}

// Where a team's results for one token go.
template <int Lanes, typename Weight, typename Id, typename OnSlot>
struct token_output {
    const job &j;
    int token;
    bool publish;
    OnSlot on_slot;
    bool live = true, finished = false;

    // By the whole warp, before the rest.
    __device__ __forceinline__ void open() {
        if (!j.has_extras) return;
        live = is_live(j.p, token), finished = is_finished(j.p, token);
        if (publish) {
            clear_dense_row(j.p, Lanes, j.p.mask, token);
            clear_dense_row(j.p, Lanes, static_cast<Weight *>(j.p.probabilities), token);
        }
        __syncwarp();
    }

    __device__ __forceinline__ void put(int slots, int slot, int id, float weight) const {
        const Weight stored = finite_weight<Weight>(weight);
        if (publish) {
            static_cast<Id *>(j.p.ids)[token * slots + slot] = id < 0 ? j.skipped_id : id;
            static_cast<Weight *>(j.p.weights)[token * slots + slot] = stored;
        }
        on_slot(slot, id, to_f32(stored));
    }

    // `namings` counts the token's slots that have this expert.
    __device__ __forceinline__ void put_routed(int slot, int expert, float weight, int namings) const {
        const moe_gating_params &p = j.p;
        const int id = finished ? -1 : local_id(p, token, expert);
        put(moe_gating_slots(&p), slot, id, weight);
        if (!publish || id < 0) return;
        const int64_t place = int64_t(token) * p.experts + expert;
        if (p.mask) p.mask[place] = 1;
        if (p.probabilities)
            static_cast<Weight *>(p.probabilities)[place] = finite_weight<Weight>(multiply(weight, float(namings)));
    }

    __device__ __forceinline__ void put_shared(int leader) const {
        const moe_gating_params &p = j.p;
        take_turns(Lanes, p.shared_experts, [&](int i) {
            const int id = live && !finished ? shared_id(p, token, leader, p.top_k + i) : -1;
            put(moe_gating_slots(&p), p.top_k + i, id, live ? p.shared_weight : 0.0F);
        });
    }
};

template <typename Logit>
MOE_DEVICE const Logit *row_of(const moe_gating_params &p, int token) {
    return static_cast<const Logit *>(p.logits) + token * p.logits_stride;
}

MOE_DEVICE float weight_of(const job &j, float score, float denominator) {
    return multiply(divide(score, denominator), j.p.scale);
}

template <typename Variant, typename Weight, typename Id, typename OnSlot>
MOE_DEVICE void gate_in_registers(const job &given, int token, bool publish, OnSlot on_slot) {
    using Logit = typename Variant::logit;
    constexpr int lanes = Variant::lanes;
    const job fixed = as_plain<Variant::path, Variant::vectors, lanes>(given);
    const job &j = Variant::is_plain ? fixed : given;
    const moe_gating_params &p = j.p;
    token_output<lanes, Weight, Id, OnSlot> out = {j, token, publish, on_slot};
    out.open();
    row_softmax softmax;
    const choice chosen = select_in_registers<Variant>(j, row_of<Logit>(p, token), out.live, softmax);

    // Tagged keys rank by the logit, so there the first slot has the largest of the row.
    if constexpr (Variant::tagged)
        softmax.shift = clamp_to_finite<Logit>(__shfl_sync(all_lanes, chosen.logit, 0, lanes));
    else if (is_softmax(p.score) && !j.weighs_by_row)
        softmax.shift = shift_for<Logit>(lanes, chosen.logit);
    const float score = score_for_weight<Logit>(p.score, chosen.logit, softmax.shift);
    const float denominator = denominator_of(j, Variant::most_slots, score, softmax);

    // Only lanes with a slot divide: a zero score could send the others down the division's slow path.
    const int slot = member_index(lanes);
    if (slot < p.top_k) {
        const float weight = weight_of(j, score, denominator);
        if (j.has_extras)
            out.put_routed(slot, chosen.expert, weight, 1);
        else
            out.put(p.top_k, slot, local_id_in_range(p, chosen.expert), weight);
    }
    if (j.has_extras) out.put_shared(__shfl_sync(all_lanes, chosen.expert, 0, lanes));
}

template <typename Logit, typename Weight, typename Id, typename OnSlot>
MOE_DEVICE void gate_in_scratch(const job &j, int token, bool publish, void *smem, OnSlot on_slot) {
    const moe_gating_params &p = j.p;
    token_output<warp_size, Weight, Id, OnSlot> out = {j, token, publish, on_slot};
    out.open();
    const scratch s = scratch_at(j, warp_size, smem);
    const Logit *row = row_of<Logit>(p, token);
    const Id *given = static_cast<const Id *>(p.given_ids);

    row_softmax softmax;
    if (out.live && (!given || j.needs_softmax)) softmax = stage_row(j, s, row);
    if (out.live && !given) select_in_scratch<Logit>(j, s, softmax);
    const float denominator = weigh_choices(j, s, row, softmax, [&](int slot) -> int64_t {
        return !out.live ? -1 : given ? given[token * p.top_k + slot] : s.choices[slot].expert;
    });

    take_turns(warp_size, p.top_k, [&](int slot) {
        const choice chosen = s.choices[slot];
        int namings = 1;
#pragma unroll 1
        for (int other = 0; given && p.probabilities && other < p.top_k; other++)
            namings += other != slot && s.choices[other].expert == chosen.expert;
        const float score = score_for_weight<Logit>(p.score, chosen.logit, softmax.shift);
        out.put_routed(slot, chosen.expert, weight_of(j, score, denominator), namings);
    });
    if (p.shared_experts) out.put_shared(leading_expert(p, [&](int slot) { return s.choices[slot].expert; }));
    __syncwarp(); // the scratch is free for the next token
}

template <typename Variant, typename Weight, typename Id, typename OnSlot>
MOE_DEVICE void gate_plainly(const job &j, int token, bool publish, OnSlot on_slot) {
    using smaller = typename Variant::smaller;
    if constexpr (!is_same<smaller, Variant>)
        if (j.vectors <= smaller::vectors) return gate_plainly<smaller, Weight, Id>(j, token, publish, on_slot);
    gate_in_registers<Variant, Weight, Id>(j, token, publish, on_slot);
}

// A whole warp gates one token, with every option and no block-wide barrier. `smem` is this warp's own j.scratch_bytes,
// aligned to 16; calls that fit registers need none. The logits are read with plain loads.
//
// It calls on_slot(slot, local id or -1, the weight as stored) once for each of moe_gating_slots, in lane slot % 32 for
// the routed ones, and not with the whole warp. It writes the outputs that the params name only if `publish`.
template <typename Logit, int MaxExperts, typename Weight, typename Id, typename OnSlot>
MOE_DEVICE void gate_token(const job &j, int token, bool publish, void *smem, OnSlot on_slot) {
    constexpr int vectors = vectors_for<MaxExperts>;
    // All of these are inlined in the caller, so one that serves any number of experts has only the small plain sizes.
    constexpr int most_plain = vectors < most_vectors ? vectors : usual_vectors;
    if (j.path == plain && j.vectors <= most_plain)
        return gate_plainly<variant<Logit, plain, most_plain>, Weight, Id>(j, token, publish, on_slot);
    if (j.path == plain_biased && j.vectors <= most_plain)
        return gate_plainly<variant<Logit, plain_biased, most_plain>, Weight, Id>(j, token, publish, on_slot);
    if (sizeof(Logit) == 2 && (j.path == plain || j.path == by_tagged_keys))
        return gate_in_registers<variant<Logit, by_tagged_keys, vectors>, Weight, Id>(j, token, publish, on_slot);
    if (j.path != in_scratch)
        return gate_in_registers<variant<Logit, by_full_keys, vectors>, Weight, Id>(j, token, publish, on_slot);
    gate_in_scratch<Logit, Weight, Id>(j, token, publish, smem, on_slot);
}

} // namespace moe_detail::gating
