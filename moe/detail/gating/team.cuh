// A team is the `lanes` adjacent lanes that share a token, a power of two.
// All of a warp's teams take each collective step together.
#pragma once

#include "../device.cuh"

namespace moe_detail::gating {

MOE_DEVICE int member_index(int lanes) { return int(threadIdx.x & (lanes - 1)); }

// Bit i is the vote of member i.
MOE_DEVICE uint32_t team_ballot(int lanes, bool vote) {
    const uint32_t votes = __ballot_sync(all_lanes, vote);
    return lanes == warp_size ? votes : votes >> (lane_index() & -lanes) & ((1U << lanes) - 1);
}

// Nearest lanes first, so a float sum has the same bits in a wider team whose further lanes hold zero.
template <typename Value, typename Combine>
MOE_DEVICE Value team_reduce(int lanes, Value value, Combine combine) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
        if (distance >= lanes) break;
        value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
    }
    return value;
}

// redux.sync would serve narrow teams one after another, so they shuffle.
MOE_DEVICE uint32_t team_max(int lanes, uint32_t value) {
    if (lanes == warp_size) return __reduce_max_sync(all_lanes, value);
    return team_reduce(lanes, value, [](uint32_t a, uint32_t b) { return max(a, b); });
}

MOE_DEVICE uint64_t team_sum(int lanes, uint64_t value) {
    if (lanes < warp_size) return team_reduce(lanes, value, [](uint64_t a, uint64_t b) { return a + b; });
    constexpr int part_bits = 24; // leaves room for the carries
    uint64_t sum = 0;
#pragma unroll
    for (int low = 0; low < 64; low += part_bits)
        sum += uint64_t(__reduce_add_sync(all_lanes, uint32_t(value >> low) % (1U << part_bits))) << low;
    return sum;
}

} // namespace moe_detail::gating
