// The epilogue of the kernels that have weights as the A operand. Their sums are transposed, with a thread's neighbours
// in different tokens, so a slab of 16 tokens at a time turns round through shared memory and leaves in whole lines.
//
// The 256 threads are two groups, and each has 64 columns of both halves of the tile: gates together with their ups.
#pragma once

#include "../ptx/barrier.cuh"
#include "../ptx/mma.cuh"
#include "../ptx/pin.cuh"
#include "finish.cuh"
#include "fragments.cuh"

namespace moe_detail {

constexpr int slab_rows = 16, group_threads = 128, group_columns = half_columns / 2, epilogue_threads = 256;
constexpr int slab_values = slab_rows * half_columns / epilogue_threads; // a thread's, in each half

// A row holds 128 f32, or both halves in 16 bits: either way 256 bytes for each group. The padding spreads rows over
// the banks. Two slabs take turns, so that one barrier each is enough.
constexpr int staging_pitch = half_columns * 4 + vector_bytes, staging_bytes = 2 * slab_rows * staging_pitch;
constexpr int epilogue_barriers = 3; // from 1 on: each group's, then one for both

// How WarpsAcross by 8 / WarpsAcross warps share a slab. A thread has two results of an m16n8 MMA in each half: with 8
// warps across, the second is 8 tokens on; with 4, 16 columns on. See finish.cuh.
template <int WarpsAcross>
struct slab_places {
    static constexpr int count = slab_values, rows = WarpsAcross / 2, columns = count / rows;
    MOE_DEVICE constexpr int row_of(int i) { return WarpsAcross == 8 ? i / 4 * 2 + i % 2 : i % 2; }
    MOE_DEVICE constexpr int column_of(int i) { return WarpsAcross == 8 ? i / 2 % 2 : i / 2; }

    // Warps w and w + 4 share a scheduler. With 4 across they have different tokens, which evens out a short tile.
    MOE_DEVICE int warp_row(int warp) { return WarpsAcross == 8 ? 0 : (warp / 2 + warp / 4) % 2 * 8; }
    MOE_DEVICE int warp_column(int warp) { return WarpsAcross == 8 ? warp * 16 : warp / 4 * 64 + warp % 2 * 32; }

    unsigned thread;

    __device__ __forceinline__ int warp() const { return int(thread / warp_size); }
    __device__ __forceinline__ int lane() const { return int(thread % warp_size); }
    __device__ __forceinline__ int group() const { return int(thread / group_threads); }
    __device__ __forceinline__ int row(int r) const { return warp_row(warp()) + r / 2 * 8 + lane() % 4 * 2 + r % 2; }
    __device__ __forceinline__ int column(int c) const { return warp_column(warp()) + c * 8 + lane() / 4; }
};

using slab_halves = float[2][slab_values];

struct staging_buffer {
    uint32_t address;
    unsigned turns = 0;

    __device__ __forceinline__ uint32_t next_slab() { return address + turns++ % 2 * (staging_bytes / 2); }
};

// A scale block lies across both groups. Once they read each other's bytes, every turn must wait for both.
template <typename Types>
MOE_DEVICE void wait_for_slab(const projection &p, int group) {
    if (writes_scales<Types>(p))
        bar_sync(epilogue_barriers, epilogue_threads);
    else
        bar_sync(1 + group, group_threads);
}

template <typename T, typename Places>
MOE_DEVICE void stage_narrowed(Places at, uint32_t slab, const float (&values)[slab_values], int half) {
    const uint32_t corner = slab + at.group() * 2 * line_bytes + half * line_bytes;
#if __CUDA_ARCH__ >= 900
    // Lane l gives the address of row l % 8 of matrix l / 8, which is made of values 2 * (l / 8) and the next.
    const int first = at.lane() / 8 * 2;
    const int row = Places::warp_row(at.warp()) + Places::row_of(first) / 2 * 8 + at.lane() % 8;
    const int column = Places::warp_column(at.warp()) % group_columns + Places::column_of(first) * 8;
    stmatrix_trans(corner + row * staging_pitch + 2 * column, pack<T>(values).words);
#else
#pragma unroll
    for (int i = 0; i < slab_values; i++)
        in_shared<T>(corner + at.row(Places::row_of(i)) * staging_pitch +
                     at.column(Places::column_of(i)) % group_columns * 2) = from_f32<T>(values[i]);
#endif
}

// Rounds the first `halves` to T. Then each thread has 8 columns of one row, and if that is the tile's, calls
// store(row, column in the half, vectors).
template <typename Types, typename Places, typename Store>
MOE_DEVICE void turn_narrowed(const projection &p, Places at, staging_buffer &staging, row_span rows,
                              const slab_halves &values, int halves, Store store) {
    const uint32_t slab = staging.next_slab();
    stage_narrowed<typename Types::T>(at, slab, values[0], 0);
    if (halves == 2) stage_narrowed<typename Types::T>(at, slab, values[1], 1);
    wait_for_slab<Types>(p, at.group());
    const int row = int(at.thread % group_threads / line_vectors), vector = int(at.thread % line_vectors);
    const uint32_t own = slab + row * staging_pitch + at.group() * 2 * line_bytes + vector * vector_bytes;
    uint4 vectors[2] = {in_shared<uint4>(own)};
    if (halves == 2) vectors[1] = in_shared<uint4>(own + line_bytes);
    if (row < rows.count) store(rows.first + row, at.group() * group_columns + vector * 8, vectors);
    reconverge();
}

template <typename Types, typename Places>
MOE_DEVICE void store_pre_activation(const projection &p, Places at, staging_buffer &staging, const expert_tile &tile,
                                     row_span rows, const slab_halves &values) {
    turn_narrowed<Types>(p, at, staging, rows, values, 2, [&](int row, int in_half, uint4(&vectors)[2]) {
        const bool interleaved = p.activation.gate == MOE_GATE_INTERLEAVED;
        if (interleaved) {
            const auto zip = [](uint32_t g0, uint32_t u0, uint32_t g1, uint32_t u1) -> uint4 {
                return {__byte_perm(g0, u0, 0x5410), __byte_perm(g0, u0, 0x7632), __byte_perm(g1, u1, 0x5410),
                        __byte_perm(g1, u1, 0x7632)};
            };
            const uint4 gate = vectors[0], up = vectors[1];
            vectors[0] = zip(gate.x, up.x, gate.y, up.y), vectors[1] = zip(gate.z, up.z, gate.w, up.w);
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int column = first_column(p, tile, half) + in_half;
            if (column >= p.weights.columns) continue;
            auto *to = interleaved ? pre_activation_address<typename Types::T>(p, row, column + 4 * half, 0)
                                   : pre_activation_address<typename Types::T>(p, row, column, matrix_half(p, half));
            *reinterpret_cast<uint4 *>(to) = vectors[half];
        }
    });
}

// One scale block of each row, which stays f32 until its scale is known. Sixteen lanes share a row.
template <typename Types, typename Places>
MOE_DEVICE void store_scaled(const projection &p, Places at, staging_buffer &staging, row_span rows, int first_column,
                             const float (&values)[slab_values]) {
    const uint32_t slab = staging.next_slab();
#pragma unroll
    for (int i = 0; i < slab_values; i++)
        in_shared<float>(slab + at.row(Places::row_of(i)) * staging_pitch + at.column(Places::column_of(i)) * 4) =
            values[i];
    wait_for_slab<Types>(p, at.group());

    const int row = int(at.thread / 16), own_column = int(at.thread % 16 * 4);
    const int columns_left = p.weights.columns - first_column - own_column;
    packed<float, 4> quads[2];
    float amax = 0;
#pragma unroll
    for (int q = 0; q < 2; q++) {
        quads[q] = in_shared<packed<float, 4>>(slab + row * staging_pitch + (q * group_columns + own_column) * 4);
        if (q * group_columns < columns_left) amax = max_or_nan(amax, largest_magnitude(quads[q]));
    }
    const group_scale scale = out_scale<Types>(p, largest_across<16>(amax));
    // Converted whether stored or not: to ptxas, a register that is written under a condition is live all the time.
    const auto store = [&](auto element) {
        using Element = decltype(element);
#pragma unroll
        for (int q = 0; q < 2; q++) {
            packed<Element, 4> results = multiplied<Element>(quads[q], scale.multiplier);
            pin(results.words);
            Element *to = out_address<Element>(p, rows.first + row, first_column + q * group_columns + own_column);
            if (row < rows.count && q * group_columns < columns_left)
                *reinterpret_cast<packed<Element, 4> *>(to) = results;
        }
    };
    if (writes_e4m3<Types>(p))
        store(__nv_fp8_e4m3());
    else
        store(__half());
    if (row < rows.count && own_column == 0 && columns_left > 0)
        *out_scale_address(p, rows.first + row, first_column) = scale.scale;
    reconverge();
}

// Loaded once for all of a tile's slabs.
template <typename Places>
struct column_terms {
    float scales[2][Places::columns], biases[2][Places::columns];
};

template <typename Types, typename Places>
MOE_DEVICE column_terms<Places> load_column_terms(const projection &p, Places at, const expert_tile &tile) {
    using Weight = typename Types::Weight;
    column_terms<Places> terms = {};
    const auto load = [&](float (&to)[2][Places::columns], auto term) {
#pragma unroll
        for (int i = 0; i < 2 * Places::columns; i++) {
            const int half = i / Places::columns, c = i % Places::columns;
            const int column = min(first_column(p, tile, half) + at.column(c), p.weights.columns - 1);
            to[half][c] = term(p.weights, tile.expert, column, matrix_half(p, half));
        }
    };
    if (has_column_scales<Weight>(p.weights)) load(terms.scales, column_scale<Weight>);
    if (p.weights.bias) load(terms.biases, column_bias<typename Types::T>);
    return terms;
}

template <typename Types, typename Places>
MOE_DEVICE void finish_slab(const projection &p, Places at, staging_buffer &staging, const expert_tile &tile,
                            const column_terms<Places> &terms, int slab, slab_halves &values) {
    using T = typename Types::T;
    const row_span rows = {tile.first_row + slab * slab_rows, tile.rows - slab * slab_rows};
    int own_rows[Places::rows];
    float factors[Places::rows] = {};
#pragma unroll
    for (int r = 0; r < Places::rows; r++) own_rows[r] = rows.first + min(at.row(r), rows.count - 1);
    load_row_factors(p, own_rows, factors);
#pragma unroll
    for (int half = 0; half < 2; half++)
        to_pre_activation<typename Types::Weight, Places>(
            p, values[half], factors, [&](int c) { return terms.scales[half][c]; },
            [&](int c) { return terms.biases[half][c]; });
    if (p.pre_activation) store_pre_activation<Types>(p, at, staging, tile, rows, values);

    const int halves = is_gated(p) ? 1 : 2;
    if (p.activated || writes_scales<Types>(p)) {
        // With no gate the halves change places, and so pass through one copy of the code.
#pragma unroll 1
        for (int half = 0; half < halves; half++) {
            if (p.activated) activate(p.activation, values[0], values[1]);
            if (writes_scales<Types>(p))
                store_scaled<Types>(p, at, staging, rows, first_column(p, tile, half), values[0]);
            if (is_gated(p)) break;
#pragma unroll
            for (int i = 0; i < slab_values; i++) {
                const float done = values[0][i];
                values[0][i] = values[1][i], values[1][i] = done;
            }
        }
    }
    if (writes_scales<Types>(p)) return;
    turn_narrowed<Types>(p, at, staging, rows, values, halves, [&](int row, int in_half, uint4(&vectors)[2]) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int column = first_column(p, tile, half) + in_half;
            if (half < halves && column < p.weights.columns)
                *reinterpret_cast<uint4 *>(out_address<T>(p, row, column)) = vectors[half];
        }
    });
}

// `p` with its options as constants, for the compiler to fold: SwiGLU or down as the layer runs them in bf16.
template <typename Types>
MOE_DEVICE projection bare(projection p, bool activated) {
    p.weights.bias = p.factors = nullptr;
    p.pre_activation = nullptr;
    p.activated = activated;
    p.activation = {MOE_SILU, activated ? MOE_GATE_CONCATENATED : MOE_GATE_NONE, 0};
    p.out_encoding = activated && Types::fp8_tokens ? out_encoding::e4m3 : out_encoding::plain;
    return p;
}

template <typename Types>
MOE_DEVICE bool is_bare(const projection &p, bool activated) {
    const bool swiglu = is_gated(p) && p.activation.function == MOE_SILU && !has_limit(p.activation);
    return !p.weights.bias && !p.factors && !p.pre_activation && p.activated == activated && (swiglu || !activated) &&
           p.out_encoding == bare<Types>(p, activated).out_encoding;
}

// accum[half] holds a thread's values of each slab in turn. Registers cannot be indexed, so this branches by halves.
template <int First, int End, int Count>
MOE_DEVICE void take_slab(const float (&accum)[2][Count], int slab, slab_halves &values) {
    if constexpr (End - First > 1) {
        constexpr int middle = (First + End) / 2;
        return slab < middle ? take_slab<First, middle>(accum, slab, values)
                             : take_slab<middle, End>(accum, slab, values);
    } else {
#pragma unroll
        for (int i = 0; i < 2 * slab_values; i++)
            values[i / slab_values][i % slab_values] =
                pinned(accum[i / slab_values][First * slab_values + i % slab_values]);
    }
}

// The tensor cores wait for this, so the two commonest cases
// are unrolled. All others loop over one copy of the code, which is quick to compile and fits the instruction cache.
template <typename Types, typename Places, int Count>
MOE_DEVICE void finish_tile(const projection &p, staging_buffer &staging, const expert_tile &tile,
                            const float (&accum)[2][Count]) {
    constexpr int slabs = Count / slab_values;
    const Places at = {thread_index_after(tile.rows)};
    const column_terms<Places> terms = load_column_terms<Types>(p, at, tile);
    slab_halves values;
    const auto unrolled = [&](const projection &options) {
#pragma unroll
        for (int slab = 0; slab < slabs; slab++) {
            if (slab * slab_rows >= tile.rows) return;
            take_slab<0, slabs>(accum, slab, values);
            finish_slab<Types>(options, at, staging, tile, terms, slab, values);
        }
    };
    if constexpr (Types::transposed) return unrolled(bare<Types>(p, false)), Types::after_stores(p, tile);
    if (is_bare<Types>(p, false)) return unrolled(bare<Types>(p, false));
    if (is_bare<Types>(p, true)) return unrolled(bare<Types>(p, true));
#pragma unroll 1
    for (int slab = 0; slab * slab_rows < tile.rows; slab++) {
        take_slab<0, slabs>(accum, slab, values);
        finish_slab<Types>(p, at, staging, tile, terms, slab, values);
    }
}

} // namespace moe_detail
