// The portable tile kernel's loads: a ring of stages that cp.async fills. It runs ahead of the tensor cores straight
// across the ends of tiles, so memory stays busy through epilogues, and a tile may be as short as one stage.
#pragma once

#include "../ptx/cp_async.cuh"
#include "tile_layout.cuh"

namespace moe_detail::portable {

// Eight threads copy a line, so a thread has the same chunk of every 32nd line.
constexpr int lines_apart = block_threads / row_chunks, thread_lines = tile_rows / lines_apart;
MOE_DEVICE int copied_line() { return int(threadIdx.x / row_chunks); }
MOE_DEVICE int copied_chunk() { return int(threadIdx.x % row_chunks); }

// Where a thread's next copies come from.
struct tile_reader {
    unsigned turn;
    int stage;                 // within the tile
    const char *weights;       // the start of its first line
    int columns_left;          // from that line on
    int sources[thread_lines]; // rows of `in`
    const float *scale;        // null if it copies none
};

// The first 128 threads have a row's scales each, and the next two a half's.
MOE_DEVICE const float *first_scale(const projection &p, const expert_tile &tile) {
    const int thread = int(threadIdx.x), half = thread - tile_rows;
    if (thread < tile.rows) {
        const int source = source_row(p, tile.first_row + thread);
        return is_source(p, source) ? in_scale_address(p, source) : nullptr;
    }
    const int column = first_column(p, tile, half);
    if (tile.rows == 0 || !in_range(half, 2) || column >= p.out_width) return nullptr;
    return weight_scale_address(p, tile.expert, column, is_gated(p) ? half : 0);
}

template <typename Weight>
MOE_DEVICE tile_reader start_reading(const projection &p, const tile_queue &queue, unsigned turn) {
    const expert_tile tile = queued_tile(queue, turn);
    const int column = first_column(p, tile, 0) + copied_line();
    tile_reader reader = {};
    reader.turn = turn;
    reader.weights = weight_address(p, tile.expert, column, 0);
    reader.columns_left = tile.rows ? p.out_width - column : 0;
#pragma unroll
    for (int i = 0; i < thread_lines; i++) {
        const int row = copied_line() + i * lines_apart;
        reader.sources[i] = row < tile.rows ? source_row(p, tile.first_row + row) : -1;
    }
    if constexpr (sizeof(Weight) == 1) reader.scale = first_scale(p, tile);
    return reader;
}

// The distances between a thread's lines of weights, worked out on the host so that they take no registers.
struct weight_steps {
    int64_t line_bytes, half_bytes;
    int half_columns;
};

static inline weight_steps weight_steps_of(const projection &p) {
    const int columns = is_gated(p) ? 0 : half_columns;
    return {weight_row(p, lines_apart, 0) * p.weight_row_bytes,
            weight_row(p, columns, weight_halves(p) - 1) * p.weight_row_bytes, columns};
}

// A stage is copied in three parts, which go between the multiplies so that neither queues behind the other. The rows
// of `in` come last: their numbers may still be on their way, and they are the likeliest to be in L2.
constexpr int stage_parts = 3;

template <typename Weight>
struct pipeline {
    const projection &p;
    const weight_steps &steps;
    const tile_queue &queue;
    uint32_t ring; // shared addresses
    int stages;
    uint32_t filling = 0;
    tile_reader reader = {};

    __device__ __forceinline__ uint32_t after(uint32_t address) const {
        constexpr uint32_t size = sizeof(stage);
        return address == ring + (stages - 1) * size ? ring : address + size;
    }

    // Whatever lies outside the operands arrives as zeros.
    __device__ __forceinline__ void copy_part(int part) const {
        const unsigned byte = reader.stage * line_bytes + copied_chunk() * chunk_bytes;
        const bool within_rows = int(byte) < p.in_width * int(sizeof(Weight));
        const uint32_t first = filling + swizzled_offset(copied_line(), copied_chunk());
        const auto destination = [&](size_t operand, int i) { return first + operand + i * lines_apart * line_bytes; };
        if (part < 2) {
            const char *source = reader.weights + byte + part * steps.half_bytes;
            const int columns_left = within_rows ? reader.columns_left - part * steps.half_columns : 0;
#pragma unroll
            for (int i = 0; i < thread_lines; i++, source += steps.line_bytes)
                cp_async<chunk_bytes>(destination(offsetof(stage, weights) + part * sizeof(stage::weights[0]), i),
                                      source, i * lines_apart < columns_left);
            return;
        }
#pragma unroll
        for (int i = 0; i < thread_lines; i++)
            cp_async<chunk_bytes>(destination(offsetof(stage, in), i), in_address(p, reader.sources[i]) + byte,
                                  within_rows && is_source(p, reader.sources[i]));
        if (sizeof(Weight) == 1 && threadIdx.x < tile_rows + 2)
            cp_async<sizeof(float)>(filling + offsetof(stage, scales) + threadIdx.x * sizeof(float),
                                    reader.scale + reader.stage, reader.scale != nullptr);
    }

    // Follows a stage's last part.
    __device__ __forceinline__ void close_stage() {
        cp_async_commit();
        filling = after(filling);
        if (++reader.stage == stages_per_tile<Weight>(p)) reader = start_reading<Weight>(p, queue, reader.turn + 1);
    }

    // Sets all the stages but one on their way.
    __device__ __forceinline__ void start() {
        filling = ring;
        reader = start_reading<Weight>(p, queue, 0);
#pragma unroll 1
        for (int i = 1; i < stages; i++) {
#pragma unroll
            for (int part = 0; part < stage_parts; part++) copy_part(part);
            close_stage();
        }
    }

    // Waits for the oldest stage and gives its address. Every warp has then done with the one before, so the caller
    // refills that: it copies each part, and closes the stage.
    __device__ __forceinline__ uint32_t acquire() const {
        static_assert(fewest_stages == 2 && most_stages == 4, "the wait takes only a constant");
        if (stages == 2) cp_async_wait<0>();
        if (stages == 3) cp_async_wait<1>();
        cp_async_wait<2>();
        __syncthreads();
        return after(filling);
    }
};

} // namespace moe_detail::portable
