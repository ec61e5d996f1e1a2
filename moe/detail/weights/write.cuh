// Writes weights in any format. A Source says what they are, through three members:
//
//     scale_and_shift scale(to, expert, n, group)     for the nth row (see nth_row) and those after it that share it
//     uint32_t zero(to, row, group)
//     uint32_t code(to, row, k)
//
// Each array has a launch of its own, in that order, so a source may read those that came before from `to`.
#pragma once

#include "../launch.cuh"
#include "read.cuh"

namespace moe_detail::weights {

constexpr int threads = 256;

// For kernels that loop with first_item and item_stride, so that no size is too large.
static inline grid_shape grid_for(int64_t items) { return {moe_min(moe_ceil_div(items, threads), 1 << 20), threads}; }
MOE_DEVICE int64_t first_item() { return int64_t(blockIdx.x) * threads + threadIdx.x; }
MOE_DEVICE int64_t item_stride() { return int64_t(gridDim.x) * threads; }

struct scale_and_shift {
    float scale, shift;
};

// Exact for every value that the type has. Others round to nearest, or in E8M0 down.
MOE_DEVICE uint32_t encode_scale(moe_weight_scale_type type, float value) {
    const float pair[] = {value, 0};
    if (type == MOE_WEIGHT_SCALE_BF16) return element<__nv_bfloat16>::narrow(pair);
    if (type == MOE_WEIGHT_SCALE_F16) return element<__half>::narrow(pair);
    if (type == MOE_WEIGHT_SCALE_E4M3) return element<__nv_fp8_e4m3>::narrow_pair(value, 0);
    return type == MOE_WEIGHT_SCALE_E8M0 ? __float_as_uint(value) >> 23 & 0xFF : __float_as_uint(value);
}

// A matrix's pointers are const for the GEMMs' sake. These point into the caller's `out`.
template <typename Value>
MOE_DEVICE void store_at(const void *address, Value value) {
    *static_cast<Value *>(const_cast<void *>(address)) = value;
}

MOE_DEVICE void store_scale(const any_matrix &to, const char *array, row_id row, int group, float value) {
    const char *address = array + scale_offset(to, row, group);
    const uint32_t bits = encode_scale(to.scale_type, value);
    if (to.scale_bytes == 4)
        store_at(address, bits);
    else if (to.scale_bytes == 2)
        store_at(address, uint16_t(bits));
    else
        store_at(address, uint8_t(bits));
}

template <typename Source>
MOE_DEVICE void write_scale(const Source &source, const any_matrix &to, int expert, int n, int group) {
    const row_id row = nth_row(to, expert, n);
    if (shares_scales(to, row, n - 1)) return;
    const scale_and_shift values = source.scale(to, expert, n, group);
    store_scale(to, to.scales, row, group, values.scale);
    if (to.shifts) store_scale(to, to.shifts, row, group, values.shift);
}

// The first row of a word writes it all.
template <typename Source>
MOE_DEVICE void write_zeros(const Source &source, const any_matrix &to, int expert, int n, int group) {
    if (n * to.bits % 32) return;
    uint32_t word = 0;
#pragma unroll 1
    for (int i = 0; i * to.bits < 32; i++) word |= source.zero(to, nth_row(to, expert, n + i), group) << i * to.bits;
    const row_id row = nth_row(to, expert, n);
    store_at(to.zeros + zeros_offset(to, expert, row.column, row.half, to.bits) + int64_t(group) * 4, word);
}

template <typename Source>
MOE_DEVICE void write_codes(const Source &source, const any_matrix &to, row_id row, int index) {
    const int first = index * (32 / to.bits);
    uint32_t word = 0;
#pragma unroll 1
    for (int i = 0; i * to.bits < 32; i++) word |= source.code(to, row, first + i) << i * to.bits;
    store_at(row_address(to, row.expert, row.column, row.half) + int64_t(index) * 4, word);
}

// A row's items are its groups, or its words of codes.
MOE_INLINE int items_in_row(const any_matrix &to, int array) {
    return array == MOE_ARRAY_DATA ? to.k_bytes / 4 : to.groups;
}

template <typename Source>
static __global__ void __launch_bounds__(threads, 1) write_kernel(const Source source, const any_matrix to, int array) {
    wait_for_predecessor();
    const int across = items_in_row(to, array);
    for (int64_t item = first_item(); item < int64_t(to.experts) * to.out * across; item += item_stride()) {
        const int64_t row = item / across;
        const int expert = int(row / to.out), n = int(row % to.out), index = int(item % across);
        if (array == MOE_ARRAY_SCALES)
            write_scale(source, to, expert, n, index);
        else if (array == MOE_ARRAY_ZEROS)
            write_zeros(source, to, expert, n, index);
        else
            write_codes(source, to, nth_row(to, expert, n), index);
    }
}

template <typename Source>
static moe_status write_array(const Source &source, const any_matrix &to, int array, moe_launch launch) {
    const grid_shape grid = grid_for(int64_t(to.experts) * to.out * items_in_row(to, array));
    return launch_kernel(write_kernel<Source>, grid, launch, source, to, array);
}

template <typename Source>
static moe_status write_weights(const Source &source, const any_matrix &to, moe_launch launch) {
    if (to.scales) MOE_TRY(write_array(source, to, MOE_ARRAY_SCALES, launch));
    if (to.zeros) MOE_TRY(write_array(source, to, MOE_ARRAY_ZEROS, launch));
    return write_array(source, to, MOE_ARRAY_DATA, launch);
}

} // namespace moe_detail::weights
