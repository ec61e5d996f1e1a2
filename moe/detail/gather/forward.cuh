// The gather kernels. A lane sums its vectors of one token, and loads them from several rows before it adds any.
#pragma once

#include "../ptx/pin.cuh"
#include "../rows/arithmetic.cuh"
#include "weight_grads.cuh"

namespace moe_detail {

// Adds the first `count` of the lanes' slots. load(row, i) returns the lane's vector i of a row.
template <int Slots, int Vectors, int N, typename Load>
MOE_DEVICE void accumulate_slots(lane_slot own, int count, Load load, float (&sums)[Vectors][N]) {
    if (own.row < 0) own.weight = -0.0F; // it meets zeros, and adding -0 changes no sum, not even -0
    for_each_batch<Slots>(own, count, [&](const int (&rows)[Slots], float lane_weight) {
        decltype(load(0, 0)) vectors[Slots][Vectors] = {};
#pragma unroll
        for (int s = 0; s < Slots; s++)
#pragma unroll
            for (int i = 0; i < Vectors; i++)
                if (rows[s] >= 0) vectors[s][i] = load(rows[s], i);
#pragma unroll
        for (int s = 0; s < Slots; s++) {
            const float weight = __shfl_sync(all_lanes, lane_weight, s);
#pragma unroll
            for (int i = 0; i < Vectors; i++) accumulate(weight, vectors[s][i], sums[i]);
        }
    });
}

// What is added to a vector of sums. `count` is as in load_access.
template <typename Addend, int N>
struct addends {
    packed<Addend, N> addend, residual;
    float factor;

    __device__ __forceinline__ void load(const moe_gather_params &p, unsigned token, unsigned column, int count = N) {
        if (p.addend) {
            addend = load_access<N>(static_cast<const Addend *>(p.addend) + token * p.addend_stride + column, count);
            factor = p.addend_factors ? p.addend_factors[token] : 1.0F;
        }
        if (p.residual)
            residual =
                load_access<N>(static_cast<const Addend *>(p.residual) + token * p.residual_stride + column, count);
    }

    __device__ __forceinline__ void add_to(const moe_gather_params &p, float (&sums)[N]) const {
        if (p.addend) accumulate(factor, addend, sums);
        if (p.residual) accumulate(1.0F, residual, sums);
    }
};

// A lane has eight loads in flight: a vector of eight rows or, where a token has no more than these, four of each.
constexpr int few_slots = 2;

// Rows of whole vectors, with no scales. Without the launch bounds, ptxas saves registers by spreading the loads among
// the sums, which makes several trips to memory.
template <typename In, typename Out, typename Weight, typename Addend, int Vectors>
static __global__ void __launch_bounds__(plain_threads, Vectors == 1 ? 7 : 5)
    plain_gather_kernel(const __grid_constant__ moe_gather_params p, divisor parts) {
    constexpr int N = common_length<In, Out, Addend>, step = warp_size * N, Slots = 8 / Vectors;
    const plain_place at = place_plainly<Vectors>(blockIdx.x, parts);
    const int column = at.vector * N;
    // A lane past the end of the row reads the last vector again, so that only the row decides whether to load.
    const auto clamped = [&](int i) { return min(unsigned(at.vector + i * warp_size), unsigned(p.width) / N - 1); };
    const packed<In, N> *columns[Vectors];
#pragma unroll
    for (int i = 0; i < Vectors; i++) columns[i] = pinned_global(static_cast<const packed<In, N> *>(p.in) + clamped(i));
    wait_for_predecessor();

    lane_slot own = read_plain_slot<Weight>(p.map, p.weights, at.token);
    addends<Addend, N> extra[Vectors];
    const auto load_addends = [&] {
#pragma unroll
        for (int i = 0; i < Vectors; i++) extra[i].load(p, at.token, clamped(i) * N);
    };
    if (Vectors == 1) load_addends(); // while there are registers to spare

    float sums[Vectors][N] = {};
    own.row = first_vector_of(own.row, int64_t(uint64_t(p.in_stride) / N));
    accumulate_slots<Slots>(own, p.map.top_k, [&](unsigned start, int i) { return columns[i][start]; }, sums);

    if (Vectors > 1) load_addends();
    Out *out = static_cast<Out *>(p.out) + at.token * p.out_stride + column;
#pragma unroll
    for (int i = 0; i < Vectors; i++) {
        if (column + i * step >= p.width) return;
        if (p.factor != 1) multiply_all(p.factor, sums[i]);
        extra[i].add_to(p, sums[i]);
        store_access(out + i * step, pack<Out>(sums[i]));
    }
}

// Brings each row's weight gradient back to its slot.
template <typename Weight>
MOE_DEVICE void gather_weight_grads(const moe_gather_params &p, const slot_reader &slots) {
    float *grads = p.weight_grads + slots.token * p.weight_grads_stride;
    clear_weight_grads(slots, p.weights.dense, grads);
#pragma unroll 1
    for (unsigned next = slots.first; next < slots.end;) {
        const slot_batch batch = slots.read(next, p.weights);
        const float grad = batch.row < 0 ? 0.0F : to_f32(static_cast<const Weight *>(p.row_weight_grads)[batch.row]);
        store_weight_grads(batch, p.weights.dense, grad, grads);
    }
}

// A lane moves `count` elements at a time.
template <typename In, typename Out, typename Weight, typename Addend>
static __global__ void __launch_bounds__(general_threads, 3)
    general_gather_kernel(const __grid_constant__ moe_gather_params p, const general_tiling tiling, int count) {
    constexpr int N = common_length<In, Out, Addend>, Slots = 4;
    wait_for_predecessor();
    const general_place at = place_generally(tiling, blockIdx.x);
    const slot_reader slots(p.map, at);
    if (at.token >= unsigned(p.map.tokens)) return;
    if (p.weight_grads && at.warp == 0) gather_weight_grads<Weight>(p, slots);
    const float factor = multiply(p.factor, scale_or_one(p.in_scale)), out_multiplier = inverse_or_one(p.out_scale);

    lane_slot own = {};
    int live = 0;
    bool holds_all = false; // of the token's live slots, so that later chunks need not read the map
#pragma unroll 1
    for (int start = at.warp * warp_size * count; start < p.width; start += at.warps * warp_size * count) {
        const int column = start + lane_index() * count;
        const In *columns = static_cast<const In *>(p.in) + min(column, p.width - count);
        float sums[1][N] = {};
        unsigned next = slots.first;
#pragma unroll 1
        do {
            if (!holds_all) {
                const bool is_first = next == slots.first;
                const slot_batch batch = slots.read(next, p.weights);
                own = {batch.row, load_weight<Weight>(p.weights, at.token, batch.weight_column)};
                live = batch.count, holds_all = is_first && next >= slots.end;
            }
            accumulate_slots<Slots>(
                own, live, [&](unsigned row, int) { return load_access<N>(columns + row * p.in_stride, count); }, sums);
        } while (!holds_all && next < slots.end);

        if (column >= p.width) continue;
        addends<Addend, N> extra = {};
        extra.load(p, at.token, column, count);
        multiply_all(factor, sums[0]);
        extra.add_to(p, sums[0]);
        if (p.out_scale) multiply_all(out_multiplier, sums[0]);
        store_access(static_cast<Out *>(p.out) + at.token * p.out_stride + column, pack<Out>(sums[0]), count);
    }
}

// The elements, up to N, that one access can move anywhere in these rows.
template <typename T, int N>
static int access_length(const void *rows, int64_t stride, int64_t width) {
    return int(moe_min(row_access_bytes<T>(rows, stride, width) / int(sizeof(T)), N));
}

template <typename In, typename Out, typename Weight, typename Addend>
static moe_status launch_gather(moe_gather_params p, moe_launch launch) {
    constexpr int N = common_length<In, Out, Addend>;
    p.weight_grads_stride = moe_stride(p.weight_grads_stride, moe_weights_width(&p.map, p.weights.dense));
    p.weights = resolve_weights(p.map, p.weights);
    p.factor = factor_or_one(p.factor);
    p.in_stride = moe_stride(p.in_stride, p.width);
    p.addend_stride = moe_stride(p.addend_stride, p.width);
    p.residual_stride = moe_stride(p.residual_stride, p.width);
    p.out_stride = moe_stride(p.out_stride, p.width);
    int multiprocessors = 0;
    MOE_TRY(multiprocessor_count(&multiprocessors));
    const int count = int(moe_min(
        moe_min(access_length<In, N>(p.in, p.in_stride, p.width), access_length<Out, N>(p.out, p.out_stride, p.width)),
        moe_min(access_length<Addend, N>(p.addend, p.addend_stride, p.width),
                access_length<Addend, N>(p.residual, p.residual_stride, p.width))));

    if constexpr (!is_code<In> && !is_code<Out>) {
        const plain_tiling plain =
            tile_plainly(p.map.tokens, moe_ceil_div(p.width, N), multiprocessors, p.map.top_k <= few_slots, true);
        if (is_plain(p.map, p.weights) && count == N && !p.in_scale && !p.out_scale && !p.weight_grads &&
            has_small_offsets(p.map.rows, p.in_stride / N) && plain.grid.blocks <= INT32_MAX)
            return launch_kernel(plain.wide ? plain_gather_kernel<In, Out, Weight, Addend, wide_vectors>
                                            : plain_gather_kernel<In, Out, Weight, Addend, 1>,
                                 plain.grid, launch, p, plain.parts);
    }
    const general_tiling tiling = tile_generally(p.map, moe_ceil_div(p.width, warp_size * count), multiprocessors);
    return launch_kernel(general_gather_kernel<In, Out, Weight, Addend>,
                         {tiling.blocks, general_threads, slot_reader_bytes(p.map)}, launch, p, tiling, count);
}

} // namespace moe_detail
