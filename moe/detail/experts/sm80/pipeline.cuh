// The mma.sync kernel's loads: a ring of stages that cp.async fills. It runs ahead of the tensor cores straight across
// the ends of tiles, so memory stays busy through epilogues, and a tile may be as short as one stage.
#pragma once

#include "../epilogue.cuh"
#include "../loaders.cuh"

namespace moe_detail::sm80 {

constexpr int block_threads = epilogue_threads;
constexpr int most_rows = 128, row_unit = 8;              // of a tile
constexpr int copied_rows = block_threads / line_vectors; // at once
constexpr int fewest_stages = 2, most_stages = 6;

// Comes first in shared memory, and the stages follow it. The first warp finds the tiles.
struct alignas(line_bytes) shared_storage {
    static constexpr unsigned queue_length = 8;
    static_assert(queue_length > most_stages, "the loads are at most a tile ahead for each stage");
    expert_tile queue[queue_length]; // the block's tiles, by turn
    expert_cursor cursors[warp_size];
};

// A stage is copied in three parts, which go between the MMAs so that neither queues behind the other. The tokens come
// last: their sources may still be on their way, and they are the likeliest to be in L2.
constexpr int stage_parts = 3;

template <typename Types>
struct pipeline {
    using layout = stage_layout<Types>;
    static constexpr int weight_vectors = layout::weight_line_bytes / vector_bytes;
    static constexpr int copied_lines = block_threads / weight_vectors; // of weights, at once

    const projection &p;
    const moe_detail::tiling &tiling;
    shared_storage &smem;
    uint32_t filling; // the stage's address. Between two steps it is free
    unsigned claim;   // in the first thread

    // Where the next copies come from.
    unsigned turn;
    int step;
    const char *weights; // the start of this thread's first line
    int columns_left;    // from that line on
    int rows;
    token_loader<Types, block_threads, most_rows, copied_rows> tokens;

    __device__ __forceinline__ uint32_t after(uint32_t stage) const {
        const uint32_t first = shared_address(&smem + 1);
        return stage == first + (tiling.stages - 1) * tiling.stage_bytes ? first : stage + tiling.stage_bytes;
    }
    __device__ __forceinline__ expert_tile &tile(unsigned of_turn) const {
        return smem.queue[of_turn % smem.queue_length];
    }

    // By the first warp. Once the work is over, every turn has a tile with no rows.
    __device__ __forceinline__ void queue_tile(bool first) const {
        expert_tile next = first ? expert_tile{} : tile(turn);
        if (first || (next.rows && ends_claim(tiling.schedule, next)))
            next = find_tile<row_unit>(p, tiling.schedule, smem.cursors, claim);
        else
            next.column_tile++;
        if (lane_index() == 0) tile(turn + 1) = next;
    }

    __device__ __forceinline__ void start_tile() {
        const expert_tile next = tile(++turn);
        const int line = int(threadIdx.x) / weight_vectors, vector = int(threadIdx.x) % weight_vectors;
        const int column = first_column(p, next, 0) + (Types::transposed ? vector * 8 : line);
        step = 0;
        weights = Types::transposed ? row_address(p.weights, next.expert, line, 0) + 2 * column
                                    : row_address(p.weights, next.expert, column, 0);
        columns_left = next.rows ? p.weights.columns - column : 0;
        rows = warp_uniform(next.rows);
        tokens.start(p, next, int(threadIdx.x));
    }

    // The two panels of a half. A thread's lines are places along K.
    __device__ __forceinline__ void copy_transposed(int half) const {
        const int line = int(threadIdx.x) / line_vectors, first_k = step * layout::block_k;
        const uint32_t first = filling + swizzled_offset(line, int(threadIdx.x) % line_vectors);
#pragma unroll
        for (int i = 0; i < half_columns; i += copied_lines) {
            const int k = first_k + i % group_columns, column = half * half_columns + i / group_columns * group_columns;
            cp_async<vector_bytes>(first + (half * half_columns + i) * line_bytes,
                                   weights + k * p.weights.row_bytes + 2 * column,
                                   k + line < p.in_width && column < columns_left);
        }
    }

    __device__ __forceinline__ void copy_part(int part) const {
        const int thread = int(threadIdx.x);
        if (part == 2) {
            tokens.copy_rows(p, rows, step, filling, thread);
            tokens.copy_scales(p, step, filling, thread);
            if (layout::scale_words && rows)
                copy_weight_scales<Types, block_threads>(p, tiling, tile(turn), step, filling, thread);
            return;
        }
        if constexpr (Types::transposed) return copy_transposed(part);
        const weight_matrix &w = p.weights;
        const int byte = step * layout::weight_line_bytes + thread % weight_vectors * vector_bytes;
        const int skipped = is_gated(p) ? 0 : part * half_columns;
        const char *source = weights + byte + weight_row(w, skipped, matrix_half(p, part)) * w.row_bytes;
        const uint32_t first = filling + layout::weight_offset(thread / weight_vectors, thread % weight_vectors);
#pragma unroll
        for (int line = 0; line < half_columns;
             line += copied_lines, source += weight_row(w, copied_lines, 0) * w.row_bytes)
            copy_vector<typename Types::Weight>(first + (part * half_columns + line) * layout::weight_line_bytes,
                                                source, w.k_bytes - byte, skipped + line < columns_left);
    }

    // Follows a stage's last part.
    __device__ __forceinline__ void close_stage() {
        cp_async_commit();
        filling = after(filling);
        step++;
    }

    // A barrier, around which the loads move on to the next tile if it is time. `wait` comes just before it. The next
    // claim is asked for with this one's last stage, so that no warp waits for the atomic.
    template <typename Wait>
    __device__ __forceinline__ void open_stage(bool first, Wait wait) {
        const bool moves_on = step == tiling.steps;
        if (moves_on && threadIdx.x < warp_size) queue_tile(first);
        wait();
        __syncthreads();
        if (moves_on) start_tile();
        if (step == tiling.steps - 1 && threadIdx.x == 0 && rows && ends_claim(tiling.schedule, tile(turn)))
            claim = next_claim(p, claim);
    }

    // Sets all the stages but one on their way.
    __device__ __forceinline__ void start() {
        filling = shared_address(&smem + 1);
        claim = blockIdx.x;
        turn = ~0U, step = tiling.steps;
#pragma unroll 1
        for (int stage = 0; stage < tiling.stages - 1; stage++) {
            open_stage(stage == 0, [] {});
#pragma unroll
            for (int part = 0; part < stage_parts; part++) copy_part(part);
            close_stage();
        }
    }

    template <int Pending = 0>
    __device__ __forceinline__ void wait_for_oldest() const {
        if (tiling.stages == Pending + 2) cp_async_wait<Pending>(); // which takes only a constant
        if constexpr (Pending + 2 < most_stages) wait_for_oldest<Pending + 1>();
    }

    // Waits for the oldest stage, which holds `tile_rows` tokens, and gives its address. Every warp has then done with
    // the one before, so the caller refills that: it copies each part, and closes the stage.
    __device__ __forceinline__ uint32_t acquire(int tile_rows) {
        const uint32_t stage = after(filling);
        open_stage(false, [&] {
            wait_for_oldest();
            if constexpr (Types::widened) {
                // Each lane reads what it copied itself.
#pragma unroll 1
                for (int row = 0; row < tile_rows; row += copied_rows)
                    reorder_tokens<Types, 1>(stage, warp_index() * (warp_size / line_vectors), row);
            }
        });
        return stage;
    }
};

} // namespace moe_detail::sm80
