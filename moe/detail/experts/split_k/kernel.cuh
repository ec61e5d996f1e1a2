// For a few experts and not many rows, which make too few tiles to fill the chip. A block takes 16 rows of weights and
// up to 8 tokens, and its warps divide K among them. Nothing is used twice, so operands go straight to registers.
#pragma once

#include "../finish.cuh"
#include "mainloop.cuh"

namespace moe_detail::split_k {

// A lane's two rows of one column. See finish.cuh.
struct line_places {
    static constexpr int count = 2, rows = 2, columns = 1;
    MOE_DEVICE constexpr int row_of(int i) { return i; }
    MOE_DEVICE constexpr int column_of(int) { return 0; }
};

template <typename Types>
MOE_DEVICE void finish_lines(const projection &p, int expert, const weight_line (&lines)[2], row_span rows,
                             float4 sums) {
    using T = typename Types::T;
    using Weight = typename Types::Weight;
    const int first = lane_index() % quad_lanes * 2,
              own_rows[] = {rows.first + first, rows.first + min(first + 1, rows.count - 1)};
    if (first >= rows.count) return;
    float values[2][2] = {{sums.x, sums.y}, {sums.z, sums.w}}, factors[2] = {};
    load_row_factors(p, own_rows, factors);
    const auto store = [&](const float (&pair)[2], auto address) {
        *address(own_rows[0]) = from_f32<T>(pair[0]);
        if (first + 1 < rows.count) *address(own_rows[1]) = from_f32<T>(pair[1]);
    };
#pragma unroll
    for (int i = 1; i >= 0; i--) { // up before its gate
        const int column = lines[i].column, half = lines[i].half;
        if (column >= p.weights.columns) continue;
        to_pre_activation<Weight, line_places>(
            p, values[i], factors, [&](int) { return column_scale<Weight>(p.weights, expert, column, half); },
            [&](int) { return column_bias<T>(p.weights, expert, column, half); });
        if (p.pre_activation)
            store(values[i], [&](int row) { return pre_activation_address<T>(p, row, column, half); });
        if (half == 1) continue;
        if (p.activated) activate(p.activation, values[i], values[1]);
        store(values[i], [&](int row) { return out_address<T>(p, row, column); });
    }
}

template <typename Types>
static __global__ void __launch_bounds__(block_threads, resident_blocks)
    split_k_kernel(const __grid_constant__ projection p, int column_jobs, int most_parts) {
    wait_for_predecessor();
    if constexpr (has_mma<typename Types::In>) {
        __shared__ float4 partial_sums[block_warps][warp_size];
        expert_cursor cursor = {};
        for (unsigned job = blockIdx.x;; job += gridDim.x) {
            const int part = int(job / unsigned(column_jobs)),
                      first_column = int(job % unsigned(column_jobs)) * job_columns(p);
            seek_part(p, job_rows, cursor, part);
            if (part >= min(cursor.parts_end, most_parts)) return;
            const expert_parts owner = owner_of(cursor, job_rows, part);
            const int skipped = (part - owner.first_part) * job_rows;
            const row_span rows = {owner.rows.first + skipped, min(owner.rows.count - skipped, job_rows)};
            const weight_line lines[] = {find_line<typename Types::Weight>(p, owner.expert, first_column, 0),
                                         find_line<typename Types::Weight>(p, owner.expert, first_column, 1)};
            float accum[4] = {};
            mainloop<Types>(p, lines, rows, accum);

            partial_sums[warp_index()][lane_index()] = {accum[0], accum[1], accum[2], accum[3]};
            __syncthreads();
            float4 sums = {};
#pragma unroll
            for (int warp = 0; warp < block_warps && warp_index() == 0; warp++) {
                const float4 more = partial_sums[warp][lane_index()];
                sums = {add(sums.x, more.x), add(sums.y, more.y), add(sums.z, more.z), add(sums.w, more.w)};
            }
            __syncthreads();
            if (warp_index() == 0) finish_lines<Types>(p, owner.expert, lines, rows, sums);
        }
    }
}

// A multiprocessor can draw about twice its share of memory's bandwidth, so tiles do well from half the chip on. Here
// an expert's weights are read again for each 8 of its rows, and so each 8 count as tiles of their own.
static inline bool suits(const projection &p, const chip &chip) {
    return 2 * expected_parts(p, job_rows) * column_tiles(p) <= chip.multiprocessors &&
           p.out_encoding == out_encoding::plain && !p.batch_invariant;
}

template <typename Types>
static moe_status launch_split_k(const projection &p, const chip &chip, moe_launch launch) {
    const int column_jobs = int(moe_ceil_div(p.weights.columns, job_columns(p))), parts = most_parts(p, job_rows);
    const int64_t blocks = moe_min(int64_t(parts) * column_jobs, resident_blocks * chip.multiprocessors);
    return launch_kernel(split_k_kernel<Types>, {blocks, block_threads}, launch, p, column_jobs, parts);
}

} // namespace moe_detail::split_k
