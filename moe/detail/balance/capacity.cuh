// Drops an expert's lightest slots: a radix select over its rows, by one block.
#pragma once

#include "../element.cuh"
#include "../launch.cuh"
#include "../ptx/order.cuh"
#include "../warp.cuh"

namespace moe_detail::balance {

constexpr int capacity_threads = 256, digit_bits = 8, digits = 1 << digit_bits;
static_assert(digits == capacity_threads, "a thread for each bin");

// The keys whose bits from `shift` up are at least `prefix` are kept.
struct threshold {
    uint64_t prefix;
    int shift;
};

// Finds the `wanted` largest of more than that many distinct keys, a digit at a time from the top.
template <typename Key>
MOE_DEVICE threshold select_largest(int keys, int wanted, Key key) {
    __shared__ int bins[digits], warp_totals[digits / warp_size];
    __shared__ struct {
        int digit, wanted, holds;
    } cut;
    for (threshold found = {0, 64 - digit_bits};; found.prefix <<= digit_bits, found.shift -= digit_bits) {
        bins[threadIdx.x] = 0;
        __syncthreads();
        for (unsigned i = threadIdx.x; i < unsigned(keys); i += capacity_threads)
            if (const uint64_t digit = (key(i) >> found.shift) - found.prefix; digit < digits)
                atomicAdd(bins + digit, 1);
        __syncthreads();

        // Thread 0 has the highest bin, so a scan counts the keys from the top down to each.
        const int digit = digits - 1 - int(threadIdx.x), holds = bins[digit];
        int down_to_here = warp_inclusive_sum(holds);
        if (lane_index() == warp_size - 1) warp_totals[warp_index()] = down_to_here;
        __syncthreads();
        for (int warp = 0; warp < warp_index(); warp++) down_to_here += warp_totals[warp];
        if (const int above = down_to_here - holds; above < wanted && wanted <= down_to_here)
            cut = {digit, wanted - above, holds};
        __syncthreads();

        found.prefix += cut.digit;
        wanted = cut.wanted;
        if (wanted == cut.holds) return found; // at the last digit at the latest, where a bin holds one key
    }
}

template <typename Weight, typename Id>
static __global__ void __launch_bounds__(capacity_threads)
    capacity_kernel(const moe_capacity_params p, const int32_t *offsets, const int32_t *row_to_slot) {
    wait_for_predecessor();
    const int32_t *slots = row_to_slot + offsets[blockIdx.x];
    const int rows = offsets[blockIdx.x + 1] - offsets[blockIdx.x];
    if (rows <= p.capacity) return;

    const auto place = [&](int slot) { return slot / p.top_k * moe_stride(p.stride, p.top_k) + slot % p.top_k; };
    // Rows are in slot order, so of equal weights the earlier has the larger key.
    const auto key = [&](unsigned row) {
        return uint64_t(key_of(to_f32(static_cast<const Weight *>(p.weights)[place(slots[row])]))) << 32 | ~row;
    };
    const threshold kept = select_largest(rows, p.capacity, key);
    for (unsigned row = threadIdx.x; row < unsigned(rows); row += capacity_threads)
        if (key(row) >> kept.shift < kept.prefix) static_cast<Id *>(p.ids)[place(slots[row])] = -1;
}

} // namespace moe_detail::balance
