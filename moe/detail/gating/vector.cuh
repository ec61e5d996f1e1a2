// Rows move in vectors of four elements. Whatever lies past a row's end reads as NaN, which never displaces an expert:
// NaN ranks last, and ties go to the lower id.
#pragma once

#include "../access.cuh"

namespace moe_detail::gating {

constexpr int vector_size = 4;

template <typename T>
using vector_of = packed<T, vector_size>;
using f32_vector = float[vector_size];

// All ones is NaN in every type.
MOE_DEVICE float not_a_number() { return __uint_as_float(~0U); }

// `whole` is holds_whole_vectors.
template <typename T>
MOE_DEVICE vector_of<T> load_padded(const T *source, int remaining, bool whole, uint32_t padding = ~0U) {
    vector_of<T> vector;
#pragma unroll
    for (uint32_t &word : vector.words) word = padding;
    if (whole) {
        if (remaining > 0) vector = *reinterpret_cast<const vector_of<T> *>(source);
    } else {
        T elements[vector_size];
        memcpy(static_cast<void *>(elements), &vector, sizeof vector);
#pragma unroll
        for (int i = 0; i < vector_size; i++)
            if (i < remaining) elements[i] = source[i];
        memcpy(&vector, elements, sizeof vector);
    }
    return vector;
}

// Zeros where there is none.
MOE_DEVICE vector_of<float> load_bias(const float *bias, int remaining, bool whole) {
    return load_padded(bias, remaining, whole, 0);
}

template <typename T>
MOE_DEVICE void store_clipped(T *destination, const f32_vector &values, int remaining, bool whole) {
    if (whole) {
        *reinterpret_cast<vector_of<T> *>(destination) = pack<T>(values);
    } else {
#pragma unroll
        for (int i = 0; i < vector_size; i++)
            if (i < remaining) destination[i] = from_f32<T>(values[i]);
    }
}

} // namespace moe_detail::gating
