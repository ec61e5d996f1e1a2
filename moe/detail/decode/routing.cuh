// Every block routes all the tokens for itself, into tables in its shared memory. All blocks get the same tables.
#pragma once

#include "../gating/forward.cuh"
#include "../layer/ranks.cuh"
#include "tables.cuh"

namespace moe_detail::decode {

// The kernel's two ways to a token's slots. A whole warp calls `route`, which calls on_slot(slot, local id, weight).
template <typename Logit, int MaxExperts>
struct from_logits {
    using logit = Logit;
    static constexpr bool gates = true;
    gating::job gating;
    bool publishes; // the caller wants one of gating's outputs

    template <typename OnSlot>
    __device__ __forceinline__ void route(int token, void *scratch, OnSlot on_slot) const {
        const bool publish = publishes && blockIdx.x == gridDim.x - 1; // no block has less to do
        gating::gate_token<Logit, MaxExperts, float, int32_t>(gating, token, publish, scratch, on_slot);
    }
};

template <typename Id>
struct from_ids {
    static constexpr bool gates = false;
    gating::job gating; // only its params

    template <typename OnSlot>
    __device__ __forceinline__ void route(int token, void *, OnSlot on_slot) const {
        const moe_gating_params &p = gating.p;
        const Id *ids = static_cast<const Id *>(p.ids) + token * p.top_k;
        const float *weights = static_cast<const float *>(p.weights) + token * p.top_k;
#pragma unroll 1
        for (int slot = lane_index(); slot < moe_gating_slots(&p); slot += warp_size)
            on_slot(slot, gating::local_id_of_slot(p, token, ids, slot),
                    slot < p.top_k && gating::is_live(p, token) ? multiply(weights[slot], p.scale) : p.shared_weight);
    }
};

MOE_DEVICE void put_slot(const job &j, int slot, int token, int expert, float weight) {
    slot_experts(j)[slot] = int16_t(expert);
    slot_records(j)[slot] = {{-1, -1, -1, -1, -1, -1, -1, -1}, weight, 0};
    slot_records(j)[slot].peers[token] = int16_t(slot);
}

// A thread takes a slot and another token. The n-th time that a token names an expert meets the n-th time that any
// other token does, so a repeat gets an entry of its own.
MOE_DEVICE void find_peers(const job &j) {
    const int token = int(threadIdx.x) % MOE_DECODE_TOKENS;
#pragma unroll 1
    for (int slot = int(threadIdx.x) / MOE_DECODE_TOKENS; slot < j.slots && token < j.tokens;
         slot += int(blockDim.x) / MOE_DECODE_TOKENS) {
        const bool is_routed = slot < j.routed_slots;
        const int expert = slot_experts(j)[slot], count = is_routed ? j.slots_per_token : 1;
        const int first = is_routed ? token * count : j.routed_slots + token;
        int repeats = 0, peer = -1;
        if (j.may_repeat) {
#pragma unroll 1
            for (int earlier = slot - slot % count; earlier < slot; earlier++)
                repeats += slot_experts(j)[earlier] == expert;
        }
#pragma unroll 4
        for (int other = first; other < first + count; other++)
            if (slot_experts(j)[other] == expert && repeats-- == 0) peer = other;
        slot_records(j)[slot].peers[token] = int16_t(peer);
    }
}

// By one warp, in the order of the leaders.
MOE_DEVICE void list_entries(const job &j) {
    int all = 0, shared_entries = 0;
#pragma unroll 1
    for (int slot = lane_index(); slot - lane_index() < j.slots; slot += warp_size) {
        const int expert = slot < j.slots ? slot_experts(j)[slot] : -1;
        bool leads = expert >= 0;
        if (leads && j.tokens > 1) {
            const slot_record record = slot_records(j)[slot];
#pragma unroll
            for (const int16_t peer : record.peers) leads &= !in_range(peer, slot);
        }
        const uint32_t leaders = __ballot_sync(all_lanes, leads);
        if (leads) {
            entry &e = entries()[all + bits_below(leaders, lane_index())];
            e.expert = expert, e.leader = slot;
        }
        all += __popc(leaders);
        shared_entries += __any_sync(all_lanes, leads && slot >= j.routed_slots);
    }
    if (lane_index() == 0) counts() = {all - shared_entries, shared_entries};
}

// By the whole block. It ends with a barrier.
template <typename Routing>
MOE_DEVICE void route_tokens(const job &j, const Routing &routing) {
    const int warp = warp_uniform(warp_index());
    if (const int token = warp; token < j.tokens) {
        char *scratch = dynamic_shared<char>() + j.partials + token * routing.gating.scratch_bytes;
        routing.route(token, scratch, [&](int slot, int expert, float weight) {
            put_slot(j, token * j.slots_per_token + slot, token, expert, weight);
        });
        if (j.slots > j.routed_slots && lane_index() == 0) {
            const moe_gating_params &p = routing.gating.p;
            const bool visits = gating::is_live(p, token) && !gating::is_finished(p, token) &&
                                (j.shared_is_sliced || layer::is_first_rank(p));
            put_slot(j, j.routed_slots + token, token, visits ? 0 : -1, 1.0F);
        }
        __syncwarp();
    }
    if (j.tokens > 1) {
        __syncthreads();
        find_peers(j);
        __syncthreads();
    }
    if (warp == 0) list_entries(j);
    __syncthreads();
}

} // namespace moe_detail::decode
