// The sm_90a kernel's producer warps, which run ahead of the consumers from one tile into the next.
#pragma once

#include "hopper_maps.cuh"

namespace moe_detail::hopper {

MOE_DEVICE expert_tile post_tile(const projection &p, block_memory &memory, tile_cursor &cursor, ring_place turn) {
    const expert_tile tile = find_tile(p, cursor, blockIdx.x + turn.visits * gridDim.x);
    wait_for_last_lap(memory.taken, turn);
    if (lane_index() == 0) memory.tiles[slot(turn)] = tile;
    mbarrier_arrive_as_warp(memory.posted[slot(turn)]);
    return tile;
}

template <typename Weight>
MOE_DEVICE void load_boxes(const projection &p, const tensor_maps &maps, block_memory &memory, const expert_tile &tile,
                           ring_place &place) {
    const bool with_rows = rows_make_a_box(p, tile);
#pragma unroll 1
    for (int step = 0; step < stages_per_tile<Weight>(p); step++, place.visits++) {
        stage &to = memory.stages[slot(place)];
        mbarrier &full = memory.full[slot(place)];
        wait_for_last_lap(memory.empty, place);
        if (!elect_one()) continue;
        mbarrier_arrive_expect_tx(full, with_rows ? sizeof to : sizeof to.weights);
        tma_load(to.weights, maps.weights, weights_corner(p, tile, step), full);
        if (with_rows) tma_load(to.in, maps.in, {step * operand_row_bytes, tile.first_row, 0, 0}, full);
    }
}

// Each tile is posted before the one ahead of it is loaded, so that no other warp waits for the search.
template <typename Weight>
MOE_DEVICE void schedule_tiles(const projection &p, const tensor_maps &maps, block_memory &memory) {
    tile_cursor cursor = {};
    ring_place place = {};
    expert_tile tile = {};
    for (ring_place turn = {};; turn.visits++) {
        const expert_tile next = post_tile(p, memory, cursor, turn);
        if (tile.rows > 0) load_boxes<Weight>(p, maps, memory, tile, place);
        if (next.rows == 0) return;
        tile = next;
    }
}

// Eight neighbouring copiers move a row, so each has the same chunk of every eighth row.
constexpr int rows_at_once = copier_threads / row_chunks;
static_assert(rows_at_once == swizzle_rows, "all of a copier's rows are swizzled alike");

MOE_DEVICE int copier_index() { return int(threadIdx.x % copier_threads); }

// The rows of `in` behind Count of a tile's rows, evenly spaced from `first` on.
template <int Count>
MOE_DEVICE void find_sources(const projection &p, const expert_tile &tile, int first, int (&sources)[Count]) {
    constexpr int spacing = tile_rows / Count;
#pragma unroll
    for (int i = 0; i < Count; i++) sources[i] = tile.first_row + min(first + i * spacing, tile.rows - 1);
    if (p.row_to_token) { // one branch for all, so that the loads travel together
#pragma unroll
        for (int &source : sources) source = p.row_to_token[source];
    }
#pragma unroll
    for (int i = 0; i < Count; i++) sources[i] = first + i * spacing < tile.rows ? sources[i] : -1;
}

template <typename Weight>
MOE_DEVICE void copy_rows(const projection &p, const int (&sources)[tile_rows / rows_at_once], int step, stage &to) {
    const int chunk = copier_index() % row_chunks, offset = step * operand_row_bytes + chunk * chunk_bytes;
    const int source_limit = offset < p.in_width * int(sizeof(Weight)) ? p.in_rows : 0;
    const uint32_t destination = shared_address(to.in) + swizzled_offset(copier_index() / row_chunks, chunk);
    // ptxas gives all the copies one pair of address registers, so each waits for the last, and the way from a source
    // to its address must be short: one multiply-add. A stride that varies keeps the products out of registers.
    const uint32_t row_bytes = source_limit ? uint32_t(p.in_row_bytes) : 0;
    const char *column = pinned(p.in + offset);
#pragma unroll
    for (int i = 0; i < tile_rows / rows_at_once; i++)
        cp_async<chunk_bytes>(destination + i * rows_at_once * operand_row_bytes,
                              column + uint64_t(unsigned(sources[i])) * row_bytes, in_range(sources[i], source_limit));
}

struct scale_sources {
    int rows[tile_rows / copier_threads];
    const float *weights; // the first two copiers have a half each
};

MOE_DEVICE scale_sources find_scale_sources(const projection &p, const expert_tile &tile) {
    scale_sources sources;
    find_sources(p, tile, copier_index(), sources.rows);
    const int half = copier_index() % 2, column = min(first_column(p, tile, half), p.out_width - 1);
    sources.weights = weight_scale_address(p, tile.expert, column, is_gated(p) ? half : 0);
    return sources;
}

MOE_DEVICE void copy_scales(const projection &p, const scale_sources &sources, int step, stage_scales &to) {
    constexpr int bytes = sizeof(float);
#pragma unroll
    for (int i = 0; i < tile_rows / copier_threads; i++)
        cp_async<bytes>(shared_address(&to.in[copier_index() + i * copier_threads]),
                        in_scale_address(p, sources.rows[i]) + step, is_source(p, sources.rows[i]));
    if (copier_index() < 2)
        cp_async<bytes>(shared_address(&to.weights) + copier_index() * bytes, sources.weights + step);
}

template <typename Weight>
MOE_DEVICE void copy_stages(const projection &p, block_memory &memory) {
    constexpr bool fp8 = sizeof(Weight) == 1;
    ring_place place = {};
    for (ring_place turn = {};; turn.visits++) {
        const expert_tile tile = take_tile(memory, memory.posted, turn);
        if (tile.rows == 0) break;
        int sources[tile_rows / rows_at_once];
        find_sources(p, tile, copier_index() / row_chunks, sources);
        const scale_sources scales = fp8 ? find_scale_sources(p, tile) : scale_sources{};

#pragma unroll 1
        for (int step = 0; step < stages_per_tile<Weight>(p); step++, place.visits++) {
            wait_for_last_lap(memory.empty, place);
            if (!rows_make_a_box(p, tile)) copy_rows<Weight>(p, sources, step, memory.stages[slot(place)]);
            if constexpr (fp8) copy_scales(p, scales, step, memory.scales[slot(place)]);
            cp_async_mbarrier_arrive(memory.landed[slot(place)]);
        }
    }
    cp_async_commit();
    cp_async_wait<0>();
}

// A fence must come after the rows have landed and before wgmma reads them. In a copier it would stall the next copies,
// and in a consumer the tensor cores, so a warp does nothing else.
template <typename Weight>
MOE_DEVICE void relay_stages(const projection &p, block_memory &memory) {
    ring_place place = {};
    for (ring_place turn = {}; take_tile(memory, memory.posted, turn).rows > 0; turn.visits++) {
#pragma unroll 1
        for (int step = 0; step < stages_per_tile<Weight>(p); step++, place.visits++) {
            wait_for_this_lap(memory.landed, place);
            fence_proxy_async();
            mbarrier_arrive_as_warp(memory.full[slot(place)]);
        }
    }
}

} // namespace moe_detail::hopper
