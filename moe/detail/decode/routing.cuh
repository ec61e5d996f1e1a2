// Every block routes all the tokens for itself, into tables in its shared memory. All blocks get the same tables.
#pragma once

#include "../gating/forward.cuh"
#include "../layer/ranks.cuh"
#include "job.cuh"

namespace moe_detail::decode {

// A slot's peers are, for each token, its slot in the same entry, or -1.
struct alignas(16) peer_slots {
    int16_t of[MOE_DECODE_TOKENS];
};

// The leader is its first slot.
struct alignas(8) entry {
    int expert, leader;
};

// What down needs of an entry, for each of the MMA's columns.
struct alignas(16) down_columns {
    float factors[MOE_DECODE_TOKENS]; // of a step's sums, or no_slot
    uint16_t rows[MOE_DECODE_TOKENS]; // a column without a slot reads the leader's, which costs no more traffic
};

// The bits of a NaN that no arithmetic makes.
constexpr uint32_t no_slot = ~0U;

struct tables {
    down_columns *columns; // by entry
    peer_slots *peers;     // this and the next three by slot
    float *weights;        // the routing's
    uint32_t *ranges;      // what this block has seen of a slot's activations: see activations.cuh
    int16_t *experts;      // -1 for a skipped slot, 0 for the shared expert's
    entry *entries;
    entry_counts *counts;
};

static inline int64_t table_bytes(int64_t slots) {
    return slots * int64_t(sizeof(down_columns) + sizeof(peer_slots) + 2 * sizeof(float) + sizeof(int16_t) +
                           sizeof(entry)) +
           int64_t(sizeof(entry_counts));
}

MOE_DEVICE tables tables_of(const job &j) {
    tables t;
    t.columns = dynamic_shared<down_columns>();
    t.peers = reinterpret_cast<peer_slots *>(t.columns + j.table_slots);
    t.weights = reinterpret_cast<float *>(t.peers + j.table_slots);
    t.ranges = reinterpret_cast<uint32_t *>(t.weights + j.table_slots);
    t.experts = reinterpret_cast<int16_t *>(t.ranges + j.table_slots);
    t.entries = reinterpret_cast<entry *>(t.experts + j.table_slots);
    t.counts = reinterpret_cast<entry_counts *>(t.entries + j.table_slots);
    return t;
}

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

MOE_DEVICE void put_slot(const tables &t, int slot, int token, int expert, float weight) {
    t.experts[slot] = int16_t(expert);
    t.weights[slot] = weight;
    *reinterpret_cast<int4 *>(t.peers + slot) = {-1, -1, -1, -1};
    t.peers[slot].of[token] = int16_t(slot);
}

// A thread takes a slot and another token. The n-th time that a token names an expert meets the n-th time that any
// other token does, so a repeat gets an entry of its own.
MOE_DEVICE void find_peers(const job &j, const tables &t) {
    const int token = int(threadIdx.x) % MOE_DECODE_TOKENS;
#pragma unroll 1
    for (int slot = int(threadIdx.x) / MOE_DECODE_TOKENS; slot < j.slots && token < j.tokens;
         slot += int(blockDim.x) / MOE_DECODE_TOKENS) {
        const bool is_routed = slot < j.routed_slots;
        const int expert = t.experts[slot], count = is_routed ? j.slots_per_token : 1;
        const int first = is_routed ? token * count : j.routed_slots + token;
        int repeats = 0, peer = -1;
        if (j.may_repeat) {
#pragma unroll 1
            for (int earlier = slot - slot % count; earlier < slot; earlier++) repeats += t.experts[earlier] == expert;
        }
#pragma unroll 4
        for (int other = first; other < first + count; other++)
            if (t.experts[other] == expert && repeats-- == 0) peer = other;
        t.peers[slot].of[token] = int16_t(peer);
    }
}

// By one warp, in the order of the leaders.
MOE_DEVICE void list_entries(const job &j, const tables &t) {
    int all = 0, shared_entries = 0;
#pragma unroll 1
    for (int slot = lane_index(); slot - lane_index() < j.slots; slot += warp_size) {
        const int expert = slot < j.slots ? t.experts[slot] : -1;
        bool leads = expert >= 0;
        if (leads && j.tokens > 1) {
            const peer_slots peers = t.peers[slot];
#pragma unroll
            for (const int16_t peer : peers.of) leads &= !in_range(peer, slot);
        }
        const uint32_t leaders = __ballot_sync(all_lanes, leads);
        if (leads) t.entries[all + bits_below(leaders, lane_index())] = {expert, slot};
        all += __popc(leaders);
        shared_entries += __any_sync(all_lanes, leads && slot >= j.routed_slots);
    }
    if (lane_index() == 0) *t.counts = {all - shared_entries, shared_entries};
}

// By the whole block. It ends with a barrier.
template <typename Routing>
MOE_DEVICE entry_counts route_tokens(const job &j, const Routing &routing, const tables &t, int warp) {
    if (const int token = warp; token < j.tokens) {
        char *scratch = dynamic_shared<char>() + j.partials + token * routing.gating.scratch_bytes;
        routing.route(token, scratch, [&](int slot, int expert, float weight) {
            put_slot(t, token * j.slots_per_token + slot, token, expert, weight);
        });
        if (j.slots > j.routed_slots && lane_index() == 0) {
            const moe_gating_params &p = routing.gating.p;
            const bool visits = gating::is_live(p, token) && !gating::is_finished(p, token) &&
                                (j.shared_is_sliced || layer::is_first_rank(p));
            put_slot(t, j.routed_slots + token, token, visits ? 0 : -1, 1.0F);
        }
        __syncwarp();
    }
    if (j.tokens > 1) {
        __syncthreads();
        find_peers(j, t);
        __syncthreads();
    }
    if (warp == 0) list_entries(j, t);
    __syncthreads();
    return {warp_uniform(t.counts->routed), warp_uniform(t.counts->shared)};
}

} // namespace moe_detail::decode
