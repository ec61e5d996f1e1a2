// Vectors of elements between memory and registers, at any alignment.
#pragma once

#include "element.cuh"

namespace moe_detail {

constexpr int widest_access = 16;

template <typename T>
constexpr int vector_length = widest_access / sizeof(T);

// The widest access, in bytes, that divides every address and byte count ORed into `bits`.
MOE_INLINE int access_bytes(uint64_t bits) {
    const unsigned low = unsigned(bits) | unsigned(widest_access);
    return int(low & (0U - low));
}

// The widest access, in bytes, that suits every one of these rows. Null allows any.
template <typename T>
static int row_access_bytes(const void *rows, int64_t stride, int64_t width) {
    return rows ? access_bytes(uintptr_t(rows) | uint64_t(stride | width) * sizeof(T)) : widest_access;
}

// Whether rows of `width` elements, `stride` apart, are made of whole and aligned vectors of N. Null passes.
template <typename T, int N>
static bool holds_whole_vectors(const void *rows, int64_t stride, int64_t width) {
    const uint64_t bits = uintptr_t(rows) | uint64_t(stride) * sizeof(T);
    return !rows || (width % N == 0 && bits % alignof(packed<T, N>) == 0);
}

// One aligned access of `count` elements, a power of two up to N, at the start of a vector. The rest are zeros. Where
// it does not matter which elements a lane gets, this lets neighbouring lanes share sectors at any alignment.
template <int N, typename T>
MOE_DEVICE packed<T, N> load_access(const T *source, int count = N) {
    if (count == N) return *reinterpret_cast<const packed<T, N> *>(source);
    packed<T, N> vector = {};
    const int bytes = count * int(sizeof(T));
    if (sizeof vector > 8 && bytes == 8) {
        const uint2 words = *reinterpret_cast<const uint2 *>(source);
        memcpy(&vector, &words, sizeof vector > 8 ? 8 : 0);
    } else if (sizeof(T) == 4 || bytes == 4) {
        vector.words[0] = *reinterpret_cast<const uint32_t *>(source);
    } else if (sizeof(T) == 2 || bytes == 2) {
        vector.words[0] = *reinterpret_cast<const uint16_t *>(source);
    } else {
        vector.words[0] = *reinterpret_cast<const uint8_t *>(source);
    }
    return vector;
}

template <typename T, int N>
MOE_DEVICE void store_access(T *destination, const packed<T, N> &vector, int count = N) {
    const int bytes = count * int(sizeof(T));
    if (count == N)
        *reinterpret_cast<packed<T, N> *>(destination) = vector;
    else if (sizeof vector > 8 && bytes == 8)
        *reinterpret_cast<uint2 *>(destination) = make_uint2(vector.words[0], vector.words[sizeof vector > 8]);
    else if (sizeof(T) == 4 || bytes == 4)
        *reinterpret_cast<uint32_t *>(destination) = vector.words[0];
    else if (sizeof(T) == 2 || bytes == 2)
        *reinterpret_cast<uint16_t *>(destination) = uint16_t(vector.words[0]);
    else
        *reinterpret_cast<uint8_t *>(destination) = uint8_t(vector.words[0]);
}

template <int N, typename T>
MOE_DEVICE bool is_whole_vector(const T *first, int remaining) {
    return remaining >= N && uintptr_t(first) % alignof(packed<T, N>) == 0;
}

// Loads min(remaining, N) neighbours, which may be none, and leaves zeros after them. Whole promises an aligned vector
// that lies wholly inside or outside the row: see holds_whole_vectors. Any other comes an element at a time, in
// loads that travel together.
template <bool Whole, int N, typename T>
MOE_DEVICE packed<T, N> load_vector(const T *source, int remaining = N) {
    if (Whole ? remaining > 0 : is_whole_vector<N>(source, remaining)) return load_access<N>(source);
    packed<T, N> vector = {};
    if constexpr (!Whole) {
#pragma unroll
        for (int i = 0; i < N; i++)
            if (i < remaining)
                vector.words[i / vector.per_word] |= load_access<N>(source + i, 1).words[0] << i * 8 * sizeof(T) % 32;
    }
    return vector;
}

template <bool Whole, typename T, int N>
MOE_DEVICE void store_vector(T *destination, packed<T, N> vector, int remaining = N) {
    if (Whole ? remaining > 0 : is_whole_vector<N>(destination, remaining)) return store_access(destination, vector);
    if constexpr (!Whole) {
        constexpr int words = sizeof vector / 4, bits = 8 * sizeof(T);
#pragma unroll 1
        for (int i = 0; i < min(remaining, N); i++) {
            store_access(destination + i, vector, 1);
#pragma unroll
            for (int w = 0; w < words; w++)
                vector.words[w] = __funnelshift_rc(vector.words[w], vector.words[(w + 1) % words], bits);
        }
    }
}

} // namespace moe_detail
