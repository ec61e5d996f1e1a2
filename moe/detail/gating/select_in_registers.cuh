// Top-k in registers. Each member of a team holds j.vectors vectors of consecutive experts, and sorts its best four
// keys into a queue. In round r the best head wins and leaves its queue, and member r notes it.
#pragma once

#include "keys.cuh"

namespace moe_detail::gating {

// Follows the keys in a queue, and beats them all. So once a queue runs dry, its team's rounds change nothing.
constexpr uint32_t dry_key = ~0U;

// Unrolled, so that arrays stay in registers, but a narrower row leaves early.
template <int Vectors, typename Visit>
MOE_DEVICE void for_each_vector(const job &j, Visit visit) {
#pragma unroll
    for (int v = 0; v < Vectors; v++) {
        if (v > 0 && v >= j.vectors) break;
        visit(v);
    }
}

MOE_DEVICE void order(uint32_t &first, uint32_t &second) {
    const uint32_t larger = max(first, second);
    second = min(first, second);
    first = larger;
}

// Moves the best four keys into keys[0], best first, and loses none of the others.
template <int Vectors>
MOE_DEVICE void fill_queue(const job &j, key_vector (&keys)[Vectors]) {
    uint32_t *queue = keys[0].words;
    for_each_vector<Vectors>(j, [&](int v) {
        uint32_t *own = keys[v].words;
        order(own[0], own[1]), order(own[2], own[3]), order(own[0], own[2]), order(own[1], own[3]);
        order(own[1], own[2]);
        if (v == 0) return;
        // A bitonic merge, of which only the upper half is finished.
#pragma unroll
        for (int i = 0; i < vector_size; i++) order(queue[i], own[vector_size - 1 - i]);
        order(queue[0], queue[2]), order(queue[1], queue[3]), order(queue[0], queue[1]), order(queue[2], queue[3]);
    });
}

// What a round's member notes. Full keys may tie: then the lowest of their holders has the lowest id, and wins.
struct round_result {
    uint32_t key = no_key, holders = 0;
};

// `after_filling(whether for the first time)` may withdraw keys.
template <bool Tagged, int Lanes, int Vectors, typename AfterFilling>
MOE_DEVICE round_result play_rounds(const job &j, key_vector (&keys)[Vectors], bool has_slot,
                                    AfterFilling after_filling) {
    const int member = member_index(Lanes);
    uint32_t *queue = keys[0].words;
    round_result result;
    for (int next = 0;;) {
        fill_queue(j, keys);
        after_filling(next == 0);
        int round = next;
#pragma unroll 1
        do {
#pragma unroll
            for (int i = 0; i < 2; i++) {
                const uint32_t best = team_max(Lanes, queue[0]);
                const uint32_t holders = Tagged ? 0 : team_ballot(Lanes, queue[0] == best);
                const bool won = Tagged ? queue[0] == best : holders << (warp_size - 1 - member) == 1U << 31;
#pragma unroll
                for (int place = 0; place + 1 < vector_size; place++)
                    queue[place] = won ? queue[place + 1] : queue[place];
                if (won) queue[vector_size - 1] = Vectors > 1 ? dry_key : no_key;
                if (member - i == round) result = {best, holders};
            }
            round += 2;
        } while (Lanes == warp_size ? round < j.p.top_k : round - next < j.p.top_k);

        // Seldom, a lane has won four times. Then all refill, and resume from the first round that was lost.
        const bool lost = has_slot && result.key == dry_key;
        if (Vectors == 1 || !__any_sync(all_lanes, lost)) return result;
        const uint32_t lost_rounds = team_ballot(Lanes, lost);
        next = lost_rounds ? __ffs(int(lost_rounds)) - 1 : Lanes;
#pragma unroll
        for (uint32_t &key : keys[0].words) key = key == dry_key ? no_key : key;
    }
}

// The place, among its holder's keys, of the full key that a round's member noted.
template <int Lanes, int Vectors>
MOE_DEVICE int place_of_key(const job &j, const key_vector (&keys)[Vectors], uint32_t key, int holder, bool has_slot) {
    uint32_t places = 0;
    for_each_vector<Vectors>(j, [&](int v) {
#pragma unroll
        for (int i = 0; i < vector_size; i++)
            if (__shfl_sync(all_lanes, keys[v].words[i], holder, Lanes) == key) places |= 1U << (v * vector_size + i);
    });
    // Equal keys of one holder win in consecutive rounds, so each such round passes over the places of those before.
    if (__any_sync(all_lanes, has_slot && __popc(places) > 1)) {
        const uint32_t last_key = __shfl_up_sync(all_lanes, key, 1);
        const int last_holder = __shfl_up_sync(all_lanes, holder, 1), member = member_index(Lanes);
        const uint32_t starts = team_ballot(Lanes, member == 0 || key != last_key || holder != last_holder);
#pragma unroll 1
        for (int before = __clz(int(starts << (warp_size - 1 - member))); before > 0; before--) places &= places - 1;
    }
    return __ffs(int(places)) - 1;
}

// The experts that a member holds start at `first`, and there may be no more than `count`.
struct holding {
    int first, count;
};

template <bool MayGroup>
MOE_DEVICE holding holding_of(const job &j, int member) {
    const int per_member = j.vectors * vector_size;
    if (!MayGroup || !j.group_size) return {member * per_member, j.p.experts - member * per_member};
    const int group = member >> j.group_bits, offset = (member - (group << j.group_bits)) * per_member;
    return {group * j.group_size + offset, group < j.p.groups ? j.group_size - offset : 0};
}

template <int Vectors>
MOE_DEVICE void withdraw_keys(const job &j, key_vector (&keys)[Vectors], int kept) {
    for_each_vector<Vectors>(j, [&](int v) {
#pragma unroll
        for (uint32_t &key : keys[v].words) key = v * vector_size < kept ? key : no_key;
    });
}

// By a whole warp, from its full queues.
MOE_DEVICE bool own_group_stays(const job &j, const key_vector &queue) {
    best_two found = {queue.words[0], queue.words[1]};
#pragma unroll 1
    for (int distance = 1; distance < 1 << j.group_bits; distance *= 2)
        found = merge(found, {__shfl_xor_sync(all_lanes, found.best, distance),
                              __shfl_xor_sync(all_lanes, found.second, distance)});
    const uint32_t own = group_key(j.p.group_score, found);
    return group_stays(j.p, lane_index() >> j.group_bits, own,
                       [&](int group) { return __shfl_sync(all_lanes, own, group << j.group_bits); });
}

// Member r gets slot r. `row` is read only if `live`, and `softmax` is set if j.needs_softmax. Narrow teams serve
// neither groups nor a bias.
template <bool Tagged, int Lanes, int Vectors, typename Logit>
MOE_DEVICE choice select_in_registers(const job &j, const Logit *row, bool live, row_softmax &softmax) {
    constexpr bool has_options = !Tagged && Lanes == warp_size;
    const moe_gating_params &p = j.p;
    const int member = member_index(Lanes);
    const bool has_slot = live && member < p.top_k, biased = has_options && p.select_bias;
    const holding own = holding_of<has_options>(j, member);
    const int readable = live ? own.count : 0;

    vector_of<Logit> logits[Vectors];
    vector_of<float> bias[Vectors];
    for_each_vector<Vectors>(j, [&](int v) {
        logits[v] = load_padded(row + own.first + v * vector_size, readable - v * vector_size, true);
        bias[v] =
            load_padded(p.select_bias + own.first + v * vector_size, biased ? readable - v * vector_size : 0, true);
    });
    if (j.needs_softmax)
        softmax = softmax_of_row<Logit>(Lanes, [&](auto visit) {
            for_each_vector<Vectors>(j, [&](int v) {
                f32_vector values;
                unpack(logits[v], values);
                visit(values);
            });
        });

    key_vector keys[Vectors];
    if constexpr (Tagged) {
        for_each_vector<Vectors>(j, [&](int v) { keys[v] = tagged_keys(logits[v], own.first + v * vector_size); });
        const uint32_t key = play_rounds<true, Lanes>(j, keys, has_slot, [](bool) {}).key;
        return choice_of_tagged_key<Logit>(has_slot ? key : no_key); // which is NaN, and beyond any expert
    } else {
        key_vector unsorted[Vectors];
        for_each_vector<Vectors>(
            j, [&](int v) { keys[v] = unsorted[v] = full_keys<Logit>(biased, p.score, logits[v], bias[v], softmax); });
        // A group's padding lies before the next group's experts, so it could displace one whose key is NaN too.
        const bool grouped = has_options && j.group_size;
        if (grouped) withdraw_keys(j, keys, own.count);
        const round_result result = play_rounds<false, Lanes>(j, keys, has_slot, [&](bool first_time) {
            if (grouped && first_time) withdraw_keys(j, keys, own_group_stays(j, keys[0]) ? own.count : 0);
        });
        const int holder = __ffs(int(result.holders)) - 1;
        const int expert = __shfl_sync(all_lanes, own.first, holder, Lanes) +
                           place_of_key<Lanes>(j, unsorted, result.key, holder, has_slot);
        if (!has_slot) return {-1, not_a_number()};
        return {expert, biased ? to_f32(row[expert]) : value_of_key(result.key)};
    }
}

} // namespace moe_detail::gating
