// The one way to overrule the compiler about registers.
#pragma once

#include "../device.cuh"

namespace moe_detail {

// The compiler must have `value` in a register here, and knows nothing of it afterwards. So it neither works the value
// out again at each use, nor moves a use of it above a wait.
template <typename Value>
MOE_DEVICE void pin(Value &value) {
    if constexpr (is_same<Value, float>)
        asm volatile("" : "+f"(value));
    else if constexpr (sizeof(Value) == sizeof(uint64_t))
        asm volatile("" : "+l"(value));
    else
        asm volatile("" : "+r"(value));
}

template <typename Value, int N>
MOE_DEVICE void pin(Value (&values)[N]) {
#pragma unroll
    for (Value &value : values) pin(value);
}

template <typename Value>
MOE_DEVICE Value pinned(Value value) {
    pin(value);
    return value;
}

// For an address in global memory, which would otherwise become a generic one.
template <typename T>
MOE_DEVICE T *pinned_global(T *address) {
    return static_cast<T *>(__cvta_global_to_generic(pinned(__cvta_generic_to_global(address))));
}

// The thread's index, as if it followed from `count`, which is not negative. ptxas sees through a pin: it would work
// out all that follows from the index once, and hold it in registers through a loop that has none to spare.
MOE_DEVICE unsigned thread_index_after(int count) { return threadIdx.x + (pinned(unsigned(count)) >> 31); }

// threadIdx.x, read again at each call.
MOE_DEVICE unsigned read_thread_index() {
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
}

} // namespace moe_detail
