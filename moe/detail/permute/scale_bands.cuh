// Scales that are not written row-major. Neighbouring rows then share a sector, though their tokens lie far apart. So
// blocks of their own write them, a band of rows at a time, through shared memory.
#pragma once

#include "../ptx/cp_async.cuh"
#include "../rows/padding.cuh"
#include "../rows/slot_window.cuh"
#include "scales.cuh"

// The most shared memory spent on holding a whole column of source scales. It saves sectors that L2 would serve, and
// costs every block of the launch occupancy. Sweep: 0 32768 65536
#ifndef MOE_TUNE_PERMUTE_COLUMN_BYTES
#define MOE_TUNE_PERMUTE_COLUMN_BYTES 65536
#endif

namespace moe_detail {

// In each of these layouts, one column of a band is contiguous.
constexpr int band_rows = MOE_SCALE_TILE_ROWS;

constexpr int staged_columns = 32; // of `in`, in a block that works by rows
constexpr int column_threads = 256, column_blocks_resident = 3;
constexpr int column_bands = 4; // that a warp has in flight

struct band_route : scale_route {
    int blocks;
    int parts;      // the blocks that share a column, or a set of staged_columns
    bool by_column; // a block holds one column of `in` for all tokens
};

// Rows counted from their expert's first in the masked layout; otherwise the expert is 0.
struct row_band {
    int expert, first;
    int rows; // live or padding, from `first` on: there may be none, or more than a band holds
};

// The end of a matrix's live and padding rows.
MOE_DEVICE int bands_end(const moe_row_map &map, int expert) {
    int64_t end = map.rows - int64_t(expert) * map.masked_capacity;
    if (map.masked_capacity)
        end = moe_min(end, moe_min(padded_count(map, expert), map.masked_capacity));
    else if (map.offsets && map.experts > 0)
        end = moe_min(end, map.offsets[map.experts]);
    return int(moe_max(end, 0));
}

// Visits the first of every `bands` bands in this worker's share.
template <typename Visit>
MOE_DEVICE void for_each_band(const moe_row_map &map, int bands, int worker, int workers, Visit visit) {
    const int matrices = map.masked_capacity ? map.experts : 1, sharers = max(workers / matrices, 1);
    const int step = bands * band_rows;
#pragma unroll 1
    for (int job = worker; job < matrices * sharers; job += workers) {
        const int expert = job % matrices, end = bands_end(map, expert);
#pragma unroll 1
        for (unsigned first = job / matrices * step; first < unsigned(end); first += sharers * step)
            visit(row_band{expert, int(first), end - int(first)});
    }
}

// The row of a band whose word is the `place`th in memory.
MOE_DEVICE int band_row(const moe_scale_map &scales, int place) {
    return scales.layout == MOE_SCALES_TILED ? place / 4 + place % 4 * 32 : place;
}

// Out of range if the row has none.
MOE_DEVICE int band_token(const moe_row_map &map, row_band band, int row) {
    return row < band.rows ? map.row_to_token[band.expert * map.masked_capacity + band.first + row] : -1;
}

// A row with no token may be padding, or fill an expert's last tile, whose sectors are thus written only once.
struct tokenless_row {
    bool is_written, is_padding;
};

MOE_DEVICE tokenless_row without_token(const moe_row_map &map, const moe_scale_map &out, bool inside) {
    return {inside ? map.alignment > 1 : map.masked_capacity && out.layout == MOE_SCALES_TILED, inside};
}

// Reads each row's words side by side, as a row-major source holds them, and writes them transposed.
template <typename T>
MOE_DEVICE void carry_by_rows(const moe_row_map &map, const band_route &route, int first_source, int part) {
    static_assert(tile_threads == band_rows, "a thread writes one row");
    constexpr int pitch = staged_columns + 1;
    int *tokens = dynamic_shared<int>();
    uint32_t *words = dynamic_shared() + band_rows;
    const int place = int(threadIdx.x), source = first_source + lane_index();
    const int in_groups = moe_scales_are_bytes(route.in.layout) ? 4 : 1,
              out_shift = moe_scales_are_bytes(route.out.layout) ? 2 : 0;
    const int first_column = first_source * in_groups >> out_shift;
    const int end_column = min((first_source + staged_columns) * in_groups >> out_shift, scale_columns(route.out));

    for_each_band(map, 1, part, route.parts, [&](row_band band) {
        const int row = band_row(route.out, place), token = tokens[place] = band_token(map, band, row);
        __syncwarp();
#pragma unroll 4
        for (int i = place - lane_index(); i < place - lane_index() + warp_size; i++)
            if (in_range(tokens[i], map.tokens) && source < scale_columns(route.in))
                cp_async<4>(shared_address(words + i * pitch + lane_index()),
                            scale_word(route.in, 0, tokens[i], source));
        cp_async_commit();
        cp_async_wait<0>();
        __syncwarp();

        const bool live = in_range(token, map.tokens);
        const tokenless_row filler = without_token(map, route.out, row < band.rows);
#pragma unroll 1
        for (int column = first_column; column < end_column && (live || filler.is_written); column++) {
            uint32_t word = filler.is_padding ? padding_word<T>(route.out, column) : 0;
            if (live)
                word = converted_word(route, column, [&](int c) { return words[place * pitch + c - first_source]; });
            scale_word(route.out, band.expert, band.first, column)[place] = word;
        }
        __syncwarp();
    });
}

MOE_DEVICE void stage_column(const moe_scale_map &in, int tokens, int column, uint32_t *words) {
    const int place = int(threadIdx.x % band_rows), row = band_row(in, place);
#pragma unroll 1
    for (int first = int(threadIdx.x) - place; first + row < tokens; first += column_threads)
        cp_async<4>(shared_address(words + first + row), scale_word(in, 0, first, column) + place);
    cp_async_commit();
    cp_async_wait<0>();
    __syncthreads();
}

// Where neighbouring tokens share a source sector, a column is read once and then picked from in shared memory.
template <typename T>
MOE_DEVICE void carry_by_column(const moe_row_map &map, const band_route &route, int column, int part) {
    constexpr int warps = column_threads / warp_size, lane_rows = band_rows / warp_size;
    uint32_t *words = dynamic_shared();
    stage_column(route.in, map.tokens, column, words);
    const uint32_t padding = padding_word<T>(route.out, column);
    const auto row_at = [&](int b, int i) { return b * band_rows + band_row(route.out, i * warp_size + lane_index()); };

    for_each_band(map, column_bands, part * warps + warp_index(), route.parts * warps, [&](row_band bands) {
        int tokens[column_bands][lane_rows];
#pragma unroll
        for (int b = 0; b < column_bands; b++)
#pragma unroll
            for (int i = 0; i < lane_rows; i++) tokens[b][i] = band_token(map, bands, row_at(b, i));
#pragma unroll
        for (int b = 0; b < column_bands; b++) {
            if (b * band_rows >= bands.rows) break;
            uint32_t *line = scale_word(route.out, bands.expert, bands.first + b * band_rows, column) + lane_index();
#pragma unroll
            for (int i = 0; i < lane_rows; i++) {
                const bool live = in_range(tokens[b][i], map.tokens);
                const tokenless_row filler = without_token(map, route.out, row_at(b, i) < bands.rows);
                const uint32_t word = live ? words[tokens[b][i]] : filler.is_padding ? padding : 0;
                if (live || filler.is_written) line[i * warp_size] = word;
            }
        }
    });
}

template <typename T>
MOE_DEVICE void carry_scale_bands(const moe_row_map &map, const band_route &route, int block) {
    const int set = block / route.parts, part = block % route.parts;
    if (route.by_column)
        carry_by_column<T>(map, route, set, part);
    else
        carry_by_rows<T>(map, route, set * staged_columns, part);
    if (block == 0 && !map.masked_capacity)
        clear_tile_padding(route.out, 0, map.rows, int(threadIdx.x), int(blockDim.x));
}

static inline size_t band_shared_bytes(const moe_row_map &map, const band_route &route) {
    if (route.blocks == 0) return 0;
    return sizeof(uint32_t) * (route.by_column ? map.tokens : band_rows * (staged_columns + 2));
}

static inline moe_status route_bands(const moe_permute_params &p, band_route *route) {
    constexpr int fewest_column_tokens = 256, column_reuse = 4, most_experts_of_block = 32, most_parts = 1024;
    const moe_row_map &map = p.map;
    *route = {scale_maps_of(p), 0, 0, false};
    if (route->out.layout == MOE_SCALES_ROW_MAJOR) return MOE_OK;

    // The slots bound the live rows, where the capacity may be far larger.
    const int64_t slots = map.tokens * mean_slots(map), masked_experts = map.masked_capacity ? map.experts : 0;
    const int64_t rows = moe_min(map.rows, slots + moe_min(slots, map.experts) * moe_max(map.alignment - 1, 0));
    const int64_t column_parts = moe_max(rows / (int64_t(column_reuse) * map.tokens), 1);

    int shared_bytes = 0;
    MOE_TRY(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &shared_bytes));
    const int64_t most_tokens = moe_min(MOE_TUNE_PERMUTE_COLUMN_BYTES, shared_bytes / column_blocks_resident) / 4;
    // A warp meets the experts of a masked layout one after another, so many small ones would outlast the copy.
    const bool few_experts = masked_experts <= column_parts * moe_max(most_experts_of_block, map.tokens / 64);
    route->by_column = route->in.layout != MOE_SCALES_ROW_MAJOR && keeps_words(*route) && few_experts &&
                       map.tokens >= fewest_column_tokens && map.tokens <= most_tokens;

    const int columns = scale_columns(route->in);
    route->parts =
        int(moe_min(route->by_column ? column_parts : moe_ceil_div(rows, band_rows) + masked_experts, most_parts));
    route->blocks = route->parts * (route->by_column ? columns : int(moe_ceil_div(columns, staged_columns)));
    return MOE_OK;
}

} // namespace moe_detail
