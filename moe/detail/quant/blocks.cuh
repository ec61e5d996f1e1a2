// Weight blocks of 128 x 128, in both directions. A block of threads holds one in registers.
#pragma once

#include "../access.cuh"
#include "../launch.cuh"
#include "block_maximum.cuh"
#include "quantiser.cuh"

namespace moe_detail::quant {

constexpr int weight_block_threads = 512;

struct block_job {
    const void *in;
    void *out;
    float *scales; // one for each block of threads, in their order
    int64_t in_stride, in_expert_stride, out_stride, out_expert_stride;
    int width;
    int parts, part_rows;    // the gate's and up's rows are cut into blocks apart
    int part_step, row_step; // row r of part p is row p * part_step + r * row_step of the matrix
    unsigned down, across;   // blocks of a part
    bool power_of_two;
};

// A thread's share of a block: 16 bytes of Wide in each of several rows.
template <typename From, typename To, typename Wide>
struct block_share {
    static constexpr int N = vector_length<Wide>, lanes = MOE_QUANT_BLOCK / N;
    static constexpr int rows_apart = weight_block_threads / lanes, vectors = MOE_QUANT_BLOCK / rows_apart;

    packed<From, N> loaded[vectors];
    To *destination;
    int remaining_rows, remaining_columns;

    __device__ __forceinline__ int remaining(int i) const {
        return i * rows_apart < remaining_rows ? remaining_columns : 0;
    }

    __device__ __forceinline__ void load(const block_job &job) {
        const unsigned band = blockIdx.x / job.across, matrix = band / job.down, expert = matrix >> (job.parts - 1);
        const int column = int((blockIdx.x - band * job.across) * MOE_QUANT_BLOCK + threadIdx.x % lanes * N);
        const int part_row = int((band - matrix * job.down) * MOE_QUANT_BLOCK + threadIdx.x / lanes);
        const int64_t row = int(matrix & (job.parts - 1)) * job.part_step + int64_t(part_row) * job.row_step;
        remaining_rows = job.part_rows - part_row, remaining_columns = job.width - column;

        destination = static_cast<To *>(job.out) + expert * job.out_expert_stride + row * job.out_stride + column;
        const From *source = static_cast<const From *>(job.in) + expert * job.in_expert_stride + row * job.in_stride;
#pragma unroll
        for (int i = 0; i < vectors; i++)
            loaded[i] =
                load_vector<false, N>(source + column + i * rows_apart * job.row_step * job.in_stride, remaining(i));
    }

    __device__ __forceinline__ void store(const block_job &job, int i, const packed<To, N> &result) const {
        store_vector<false>(destination + i * rows_apart * job.row_step * job.out_stride, result, remaining(i));
    }
};

template <typename In, typename Code>
static __global__ void __launch_bounds__(weight_block_threads, 2) quant_blocks_kernel(const block_job job) {
    wait_for_predecessor();
    block_share<In, Code, In> share;
    share.load(job);
    float amax = 0;
#pragma unroll
    for (const auto &vector : share.loaded) amax = max_or_nan(amax, largest_magnitude(vector));

    const group_scale scale = scale_for<Code>(largest_in_block(amax), job.power_of_two);
    if (threadIdx.x == 0) job.scales[blockIdx.x] = scale.scale;
#pragma unroll
    for (int i = 0; i < share.vectors; i++) share.store(job, i, multiplied<Code>(share.loaded[i], scale.multiplier));
}

template <typename Code, typename Out>
static __global__ void __launch_bounds__(weight_block_threads, 2) dequant_blocks_kernel(const block_job job) {
    wait_for_predecessor();
    const float scale = job.scales[blockIdx.x];
    block_share<Code, Out, Out> share;
    share.load(job);
#pragma unroll
    for (int i = 0; i < share.vectors; i++) share.store(job, i, multiplied<Out>(share.loaded[i], scale));
}

static inline block_job make_block_job(const moe_quant_blocks_params &p) {
    block_job job = {};
    job.in = p.in, job.out = p.out, job.scales = p.scales;
    job.in_stride = moe_stride(p.in_stride, p.width), job.out_stride = moe_stride(p.out_stride, p.width);
    job.in_expert_stride = moe_stride(p.in_expert_stride, p.rows * job.in_stride);
    job.out_expert_stride = moe_stride(p.out_expert_stride, p.rows * job.out_stride);
    job.width = p.width;
    job.parts = moe_quant_blocks_parts(&p), job.part_rows = p.rows / job.parts;
    const bool interleaved = p.gate == MOE_GATE_INTERLEAVED;
    job.part_step = interleaved ? 1 : job.part_rows, job.row_step = interleaved ? 2 : 1;
    job.down = unsigned(moe_ceil_div(job.part_rows, MOE_QUANT_BLOCK));
    job.across = unsigned(moe_ceil_div(p.width, MOE_QUANT_BLOCK));
    job.power_of_two = p.power_of_two;
    return job;
}

template <typename From, typename To>
static moe_status launch_blocks(const moe_quant_blocks_params &p, moe_launch launch) {
    const block_job job = make_block_job(p);
    const grid_shape grid = {moe_quant_blocks_count(&p), weight_block_threads};
    if constexpr (is_code<From>)
        return launch_kernel(dequant_blocks_kernel<From, To>, grid, launch, job);
    else
        return launch_kernel(quant_blocks_kernel<From, To>, grid, launch, job);
}

} // namespace moe_detail::quant
