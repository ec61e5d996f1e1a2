// The permute kernels. Their first blocks write padding, and the others read a chunk once and store it in each row.
#pragma once

#include "../ptx/cache.cuh"
#include "../ptx/pin.cuh"
#include "../rows/slot_reader.cuh"
#include "scale_bands.cuh"

namespace moe_detail {

template <typename T>
constexpr bool is_float = is_same<T, float> || is_same<T, __half> || is_same<T, __nv_bfloat16>;

template <typename T, typename Weight>
constexpr moe_permute_types permute_types = {alignof(T), sizeof(Weight), is_float<T>};

struct permute_job {
    moe_row_map map;
    moe_slot_weights weights;
    const uint8_t *in;
    int64_t in_pitch;
    moe_scale_map in_scales;
    expert_rows to; // its `access` suits `in` too
    bool apply_weights, zero_unweighted;
};

template <typename T, typename Weight>
static permute_job make_permute_job(const moe_permute_params &p) {
    static_assert(sizeof(T) <= widest_access, "larger elements move as several smaller ones");
    permute_job job = {};
    job.map = p.map, job.weights = resolve_weights(p.map, p.weights);
    job.in = static_cast<const uint8_t *>(p.in), job.in_pitch = moe_stride(p.in_stride, p.width) * int64_t(sizeof(T));
    job.to = make_expert_rows<T>(p.map, p.out, p.out_stride, p.width, p.out_scales);
    job.to.access = int(moe_min(job.to.access, row_access_bytes<T>(p.in, p.in_stride, p.width)));
    job.to.weights = p.row_weights, job.to.weight_bytes = sizeof(Weight);
    if (p.out_scales.data) job.in_scales = moe_scales_map(&p.in_scales, p.map.tokens, p.width);
    job.to.scales.power_of_two = job.in_scales.power_of_two;
    job.apply_weights = p.apply_weights, job.zero_unweighted = p.zero_unweighted;
    return job;
}

// What a row gets of its token's vector. A weight multiplies in f32, with one rounding.
template <typename T>
MOE_DEVICE byte_vector weighted(const permute_job &job, byte_vector bytes, float weight) {
    if (job.zero_unweighted && __float_as_uint(weight) << 1 == 0) return {};
    if constexpr (is_float<T>) {
        if (!job.apply_weights) return bytes;
        packed<T, vector_length<T>> values;
        memcpy(&values, &bytes, sizeof values);
        values = multiplied<T>(values, weight);
        memcpy(&bytes, &values, sizeof bytes);
    }
    return bytes;
}

// Rows of whole vectors that are copied as they are. Bare promises no padding, weights or scales.
template <typename Weight, int Vectors, bool Bare>
static __global__ void __launch_bounds__(plain_threads, 10)
    plain_permute_kernel(const __grid_constant__ permute_job job, divisor parts, unsigned padders) {
    constexpr int step = warp_size * widest_access, Slots = 8 / Vectors;
    if (!Bare && blockIdx.x < padders) {
        wait_for_predecessor();
        return write_padding(job.map, job.to, padders);
    }
    const plain_place at = place_plainly<Vectors>(blockIdx.x - (Bare ? 0 : padders), parts);
    const unsigned offset = at.vector * widest_access;
    const int remaining = job.to.row_bytes - int(offset);
    const uint8_t *source = job.in + at.token * job.in_pitch + offset;
    uint4 *column = pinned_global(reinterpret_cast<uint4 *>(job.to.data + offset));
    // The load must wait for the map, since a token with no live slot is not read: on one rank of many, most have none.
    if (Vectors == 1 && remaining > 0) prefetch_to_l2(source);
    wait_for_predecessor();

    const lane_slot own = read_plain_slot<Weight>(job.map, Bare ? moe_slot_weights{} : job.weights, at.token);
    if (__all_sync(all_lanes, own.row < 0)) return;
    uint4 vectors[Vectors];
#pragma unroll
    for (int i = 0; i < Vectors; i++)
        if (i * step < remaining) vectors[i] = *reinterpret_cast<const uint4 *>(source + i * step);
    if (!Bare)
        carry_weights_and_scales<Weight>(job.to, job.in_scales, int(at.token), own.row, own.weight, job.map.top_k,
                                         at.thread, parts.value * int(blockDim.x));

    const lane_slot start = {first_vector_of(own.row, job.to.pitch >> 4), 0.0F};
    for_each_batch<Slots>(start, job.map.top_k, [&](const int (&starts)[Slots], float) {
#pragma unroll
        for (int i = 0; i < Vectors && i * step < remaining; i++)
#pragma unroll
            for (const int first : starts)
                if (first >= 0) store_streaming(column + unsigned(first) + i * warp_size, vectors[i]);
    });
}

// A lane's share of a chunk in the general kernels: a few accesses of any one size. It starts as zeros.
struct row_chunk {
    static constexpr int accesses = 4;
    int offset, remaining, access; // in bytes
    byte_vector vectors[accesses];

    __device__ __forceinline__ void load(const uint8_t *row) {
#pragma unroll
        for (int i = 0; i < accesses; i++)
            if (const int at = i * warp_size * access; at < remaining)
                vectors[i] = load_access<widest_access>(row + offset + at, access);
    }

    template <typename Transform>
    __device__ __forceinline__ void store(uint8_t *row, Transform transform) const {
#pragma unroll
        for (int i = 0; i < accesses; i++)
            if (const int at = i * warp_size * access; at < remaining)
                store_access(row + offset + at, transform(vectors[i]), access);
    }
};

MOE_INLINE int chunk_bytes(const expert_rows &to) { return row_chunk::accesses * warp_size * to.access; }
static inline int64_t chunks_of_row(const expert_rows &to) { return moe_ceil_div(to.row_bytes, chunk_bytes(to)); }

template <typename Visit>
MOE_DEVICE void for_each_chunk(const expert_rows &to, const general_place &at, Visit visit) {
#pragma unroll 1
    for (int start = at.warp * chunk_bytes(to); start < to.row_bytes; start += at.warps * chunk_bytes(to)) {
        const int offset = start + lane_index() * to.access;
        visit(row_chunk{offset, to.row_bytes - offset, to.access, {}});
    }
}

template <typename T, typename Weight>
static __global__ void __launch_bounds__(general_threads, 3)
    general_permute_kernel(const __grid_constant__ permute_job job, const general_tiling tiling, unsigned padders) {
    wait_for_predecessor();
    if (blockIdx.x < padders) return write_padding(job.map, job.to, padders);
    const general_place at = place_generally(tiling, blockIdx.x - padders);
    const slot_reader slots(job.map, at);

#pragma unroll 1
    for (unsigned next = slots.first; next < slots.end;) {
        const slot_batch batch = slots.read(next, job.weights);
        if (batch.count == 0) return;
        const float lane_weight = load_weight<Weight>(job.weights, at.token, batch.weight_column);
        for_each_chunk(job.to, at, [&](row_chunk chunk) {
            chunk.load(job.in + at.token * job.in_pitch);
            for_each_row<1>(batch.row, batch.count, [&](int j, int row) {
                const float weight = __shfl_sync(all_lanes, lane_weight, j);
                chunk.store(job.to.row(row), [&](const byte_vector &bytes) { return weighted<T>(job, bytes, weight); });
            });
        });
        carry_weights_and_scales<Weight>(job.to, job.in_scales, int(at.token), batch.row, lane_weight, batch.count,
                                         at.warp * warp_size + lane_index(), at.warps * warp_size);
    }
}

template <typename T, typename Weight>
static moe_status launch_permute_rows(const permute_job &job, moe_launch launch) {
    const expert_rows &to = job.to;
    int multiprocessors = 0;
    MOE_TRY(multiprocessor_count(&multiprocessors));
    const unsigned padders = padding_blocks(job.map, to, multiprocessors);

    plain_tiling plain =
        tile_plainly(job.map.tokens, moe_ceil_div(to.row_bytes, widest_access), multiprocessors, true, !padders);
    plain.grid.blocks += padders;
    if (is_plain(job.map, job.weights) && to.access == widest_access && !job.apply_weights && !job.zero_unweighted &&
        has_small_offsets(job.map.rows, to.pitch / widest_access) && plain.grid.blocks <= INT32_MAX) {
        const bool bare = !padders && !to.weights && !to.scales.data;
        const auto kernel = plain.wide ? plain_permute_kernel<Weight, wide_vectors, false>
                            : bare     ? plain_permute_kernel<float, 1, true>
                                       : plain_permute_kernel<Weight, 1, false>;
        return launch_kernel(kernel, plain.grid, launch, job, plain.parts, padders);
    }
    const general_tiling tiling = tile_generally(job.map, chunks_of_row(to), multiprocessors);
    return launch_kernel(general_permute_kernel<T, Weight>,
                         {padders + tiling.blocks, general_threads, slot_reader_bytes(job.map)}, launch, job, tiling,
                         padders);
}

template <typename T, typename Weight>
static moe_status launch_permute(const moe_permute_params &p, moe_launch launch) {
    permute_job job = make_permute_job<T, Weight>(p);
    if (writes_scale_bands(job.map, job.to.scales)) {
        MOE_TRY(launch_scale_bands(job.map, job.in_scales, job.to, launch));
        job.to.scales = {};
    }
    return launch_permute_rows<T, Weight>(job, launch);
}

} // namespace moe_detail
