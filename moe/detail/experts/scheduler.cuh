// The tile kernels' tiles, and how persistent blocks come by them. Tiles are numbered without gaps from the offsets on
// the device, with no scratch.
//
// An expert's rows are cut into even parts, so that tiles which share weights take equally long. A claim is one part by
// one or more column tiles. Blocks that took claims in turn would drift apart, and no longer share weights in L2. So
// with a tile counter each takes the next one as it falls free. No result depends on which block that is.
#pragma once

#include "../launch.cuh"
#include "../warp.cuh"
#include "projection.cuh"

namespace moe_detail {

// A tile has two halves of 128 rows of weights: the gates and the ups of 128 columns or, with no gate, 256 columns. So
// a block holds whole scale blocks of its output, and the narrowest experts fill one tile.
constexpr int half_columns = MOE_SCALE_BLOCK, tile_weight_rows = 2 * half_columns;

MOE_INLINE int tile_columns(const projection &p) { return is_gated(p) ? half_columns : tile_weight_rows; }
static inline int column_tiles(const projection &p) { return int(moe_ceil_div(p.weights.columns, tile_columns(p))); }

struct expert_tile {
    int expert, first_row;
    int rows; // 0 past the last tile
    int column_tile;
};

// Puts a tile that all lanes share into uniform registers, which leaves the others to the sums.
MOE_DEVICE expert_tile uniform_tile(const expert_tile &tile) {
    return {warp_uniform(tile.expert), warp_uniform(tile.first_row), warp_uniform(tile.rows),
            warp_uniform(tile.column_tile)};
}

MOE_DEVICE int first_column(const projection &p, const expert_tile &tile, int half) {
    return tile.column_tile * tile_columns(p) + (is_gated(p) ? 0 : half * half_columns);
}

// The half of the weight_matrix behind a half of a tile.
MOE_DEVICE int matrix_half(const projection &p, int half) { return is_gated(p) ? half : 0; }

struct tile_schedule {
    int tile_rows; // at most
    int column_tiles;
    int claim_tiles; // a power of two
    int claims_across;
    int most_parts;
    int band_parts;
    int blocks;
};

// No valid offsets give more. What invalid ones give beyond this is left out.
static inline int most_parts(const projection &p, int part_rows) {
    const int busy_experts = int(moe_min(p.experts, p.rows));
    return busy_experts + (p.rows - busy_experts) / part_rows;
}

// Were the rows spread evenly.
static inline int64_t expected_parts(const projection &p, int part_rows) {
    return moe_min(p.experts, p.expected_rows) * moe_ceil_div(rows_per_expert(p), part_rows);
}

// A tile takes `steps` stages of the kernel's pipeline. Where those are few, the search for it would outlast them.
static inline tile_schedule schedule_tiles(const projection &p, int tile_rows, int steps, const chip &chip) {
    constexpr int band_rows = 2048, most_claim_steps = 4;
    tile_schedule s = {};
    s.tile_rows = tile_rows;
    s.column_tiles = column_tiles(p);
    s.claim_tiles = 1;
    while (2 * s.claim_tiles * steps <= most_claim_steps &&
           expected_parts(p, tile_rows) * (s.column_tiles / (2 * s.claim_tiles)) >= chip.multiprocessors)
        s.claim_tiles *= 2;
    s.claims_across = int(moe_ceil_div(s.column_tiles, s.claim_tiles));
    s.most_parts = most_parts(p, tile_rows);
    s.band_parts = band_rows / tile_rows;
    s.blocks = int(moe_min(int64_t(s.most_parts) * s.claims_across, chip.multiprocessors));
    return s;
}

MOE_DEVICE bool ends_claim(const tile_schedule &s, const expert_tile &tile) {
    return ((tile.column_tile + 1) & (s.claim_tiles - 1)) == 0 || tile.column_tile + 1 == s.column_tiles;
}

// A block's first claim is its own index. One thread calls this after each claim that had rows, as late as it can.
MOE_DEVICE unsigned next_claim(const projection &p, unsigned claim) {
    return gridDim.x + (p.tile_counter ? atomicAdd(p.tile_counter, 1) : claim);
}

MOE_DEVICE int parts_of(int rows, int part_rows) { return int((unsigned(rows) + part_rows - 1) / unsigned(part_rows)); }

MOE_DEVICE void seek_part(const projection &p, int part_rows, expert_cursor &cursor, int part) {
    constexpr int views_per_trip = 4; // to memory: a thousand experts cost a block eight trips in its whole life
    seek_part<views_per_trip>(
        cursor, part, p.experts, [&](int expert) { return rows_of_expert(p, expert); },
        [&](int rows) { return parts_of(rows, part_rows); });
}

MOE_DEVICE expert_parts owner_of(const expert_cursor &cursor, int part_rows, int part) {
    return owner_of_part(cursor, part, [&](int rows) { return parts_of(rows, part_rows); });
}

// The first tile of lane 0's claim, which is never lower than the last. A whole warp calls it, and all lanes get the
// result. It keeps its `cursors` in shared memory, having no registers to spare between calls. Parts start at multiples
// of RowUnit, which divides tile_rows.
//
// An expert's claims come in bands of parts, and rows vary fastest within a band. So the tiles in progress at any time
// cover a near-square patch, whose weights and tokens are shared through L2.
template <int RowUnit>
MOE_DEVICE expert_tile find_tile(const projection &p, const tile_schedule &s, expert_cursor (&cursors)[warp_size],
                                 unsigned claim) {
    claim = __shfl_sync(all_lanes, claim, 0);
    expert_cursor cursor = claim < gridDim.x ? expert_cursor{} : cursors[lane_index()];
    const int part = int(min(claim / unsigned(s.claims_across), unsigned(s.most_parts)));
    seek_part(p, s.tile_rows, cursor, part);
    cursors[lane_index()] = cursor;
    const unsigned all_parts = min(cursor.parts_end, s.most_parts);
    if (unsigned(part) >= all_parts) {
        // The counter is drawn on once for each claim with rows, so this is how its last user knows itself.
        if (p.tile_counter && lane_index() == 0 && claim + 1 == gridDim.x + all_parts * s.claims_across)
            atomicExch(p.tile_counter, 0);
        return {};
    }

    const expert_parts owner = owner_of(cursor, s.tile_rows, part);
    const unsigned band_start = unsigned(part - owner.first_part) / unsigned(s.band_parts) * s.band_parts;
    const unsigned band_parts = min(unsigned(s.band_parts), owner.parts - band_start);
    const unsigned in_band = claim - (owner.first_part + band_start) * s.claims_across;
    const unsigned own_part = band_start + in_band % band_parts;

    // The first `longer` parts have one unit more than the rest.
    const unsigned units = parts_of(owner.rows.count, RowUnit);
    const unsigned part_units = units / unsigned(owner.parts), longer = units % unsigned(owner.parts);
    const int skipped = int(own_part * part_units + min(own_part, longer)) * RowUnit;
    const int rows = min(int(part_units + (own_part < longer)) * RowUnit, owner.rows.count - skipped);
    return {owner.expert, owner.rows.first + skipped, rows, int(in_band / band_parts) * s.claim_tiles};
}

} // namespace moe_detail
