// f32, f16 and bf16 to and from f32, one at a time or packed into 32-bit words. Narrowing rounds to nearest even.
#pragma once

#include "device.cuh"
#include "ptx/convert.cuh"
#include "ptx/math.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace moe_detail {

// One specialisation for each element type: `widen` and `narrow` convert a word of 4 / sizeof(T) elements.
template <typename T>
struct element;

template <>
struct element<float> {
    MOE_DEVICE void widen(uint32_t word, float *values) { values[0] = __uint_as_float(word); }
    MOE_DEVICE uint32_t narrow(const float *values) { return __float_as_uint(values[0]); }
};

template <>
struct element<__nv_bfloat16> {
    MOE_DEVICE void widen(uint32_t word, float *values) { convert_bf16_pair(word, values); }
    MOE_DEVICE uint32_t narrow(const float *values) {
        const __nv_bfloat162 pair = __floats2bfloat162_rn(values[0], values[1]);
        uint32_t word;
        memcpy(&word, &pair, sizeof word);
        return word;
    }
};

template <>
struct element<__half> {
    MOE_DEVICE void widen(uint32_t word, float *values) {
        values[0] = __half2float(__ushort_as_half(uint16_t(word)));
        values[1] = __half2float(__ushort_as_half(uint16_t(word >> 16)));
    }
    MOE_DEVICE uint32_t narrow(const float *values) {
        const __half2 pair = __floats2half2_rn(values[0], values[1]);
        uint32_t word;
        memcpy(&word, &pair, sizeof word);
        return word;
    }
};

template <typename T>
MOE_DEVICE float to_f32(T value) {
    uint32_t word = 0;
    memcpy(&word, &value, sizeof value);
    float values[4 / sizeof(T)];
    element<T>::widen(word, values);
    return values[0];
}

template <typename T>
MOE_DEVICE T from_f32(float value) {
    const float values[4 / sizeof(T)] = {value};
    const uint32_t word = element<T>::narrow(values);
    T result;
    memcpy(static_cast<void *>(&result), &word, sizeof result);
    return result;
}

// N elements that move in as few accesses as their size allows.
template <typename T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) packed {
    static_assert(N * sizeof(T) % 4 == 0, "a pack is made of whole words");
    static constexpr int per_word = 4 / sizeof(T);
    uint32_t words[N / per_word];
};

template <typename T, int N>
MOE_DEVICE void unpack(const packed<T, N> &source, float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i += source.per_word) element<T>::widen(source.words[i / source.per_word], values + i);
}

template <typename T, int N>
MOE_DEVICE packed<T, N> pack(const float (&values)[N]) {
    packed<T, N> result;
#pragma unroll
    for (int i = 0; i < N; i += result.per_word) result.words[i / result.per_word] = element<T>::narrow(values + i);
    return result;
}

template <int N>
MOE_DEVICE void multiply_all(float factor, float (&values)[N]) {
#pragma unroll
    for (float &value : values) value = multiply(value, factor);
}

template <typename Out, typename In, int N>
MOE_DEVICE packed<Out, N> multiplied(const packed<In, N> &vector, float factor) {
    float values[N];
    unpack(vector, values);
    multiply_all(factor, values);
    return pack<Out>(values);
}

} // namespace moe_detail
