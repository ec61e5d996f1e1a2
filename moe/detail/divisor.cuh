// Division by a number that the host knows: a multiply and a shift, where the chip's own takes twenty instructions.
#pragma once

#include "device.cuh"

namespace moe_detail {

struct divisor {
    int value, shift;
    uint32_t multiplier; // 2^shift / value, rounded up: its error, times any dividend, stays below 2^shift / value
};

static inline divisor divisor_of(int64_t value) {
    const int shift = 31 + ceil_log2(value);
    return {int(value), shift, uint32_t(moe_ceil_div(int64_t(1) << shift, moe_max(value, 1)))};
}

// Exact for dividends from 0 to 2^31 - 1.
template <typename Integer>
MOE_DEVICE Integer quotient(Integer dividend, divisor by) {
    return Integer(uint64_t(uint32_t(dividend)) * by.multiplier >> by.shift);
}

} // namespace moe_detail
