// How permute and gather share out their work. A chunk is the part of a row that a warp moves at once: a few vectors
// for each lane, with neighbouring lanes on neighbouring vectors.
#pragma once

#include "../access.cuh"
#include "../divisor.cuh"
#include "../launch.cuh"
#include "../warp.cuh"

namespace moe_detail {

// The plain kernels: a block has a few chunks of one token, a warp each.
constexpr int plain_threads = 128;

// A small batch lasts as long as one warp does, so a lane takes one vector. A large one may take several, which keeps
// more bytes in flight for each reading of the map.
constexpr int wide_vectors = 4;

struct plain_tiling {
    bool wide;
    divisor parts; // blocks across a row
    grid_shape grid;
};

// `may_spread` lets the smallest batches take a block for each warp, to reach as many multiprocessors as they can.
static inline plain_tiling tile_plainly(int64_t tokens, int64_t row_vectors, int multiprocessors, bool may_widen,
                                        bool may_spread) {
    constexpr int few_warps = 8;
    const int64_t warps = tokens * moe_ceil_div(row_vectors, warp_size);
    const bool wide = may_widen && warps > few_warps * multiprocessors;
    const int64_t chunks = moe_ceil_div(row_vectors, (wide ? wide_vectors : 1) * warp_size);
    const int64_t parts =
        may_spread && warps <= multiprocessors ? chunks : moe_ceil_div(chunks, plain_threads / warp_size);
    return {wide, divisor_of(parts), {tokens * parts, int(moe_ceil_div(chunks, parts)) * warp_size}};
}

struct plain_place {
    unsigned token;
    int thread; // among the token's
    int vector; // the lane's first; its others follow, warp_size apart
};

template <int Vectors>
MOE_DEVICE plain_place place_plainly(unsigned block, divisor parts) {
    const unsigned token = quotient(block, parts), thread = (block - token * parts.value) * blockDim.x + threadIdx.x;
    return {token, int(thread), int(Vectors == 1 ? thread : thread / warp_size * warp_size * Vectors + lane_index())};
}

// The general kernels: a block has a few tokens, and a token's warps take its chunks in turn.
constexpr int general_warps = 8, general_threads = general_warps * warp_size;
constexpr int tokens_in_map_sector = 4; // of row_id_map

struct general_tiling {
    int warps;      // that a block gives each of its tokens: a power of two
    unsigned parts; // blocks across a row
    int64_t blocks;
};

// Each warp reads its token's map, so a token gets only as many as the chip needs. No grid can overflow: a large batch
// has a block for every 8 tokens.
static inline general_tiling tile_generally(const moe_row_map &map, int64_t chunks, int multiprocessors,
                                            bool one_block_a_token = false) {
    constexpr int enough_warps = 64;
    const int64_t wanted = moe_min(moe_ceil_div(enough_warps * multiprocessors, map.tokens), chunks);
    const int most = map.row_id_map ? general_warps / tokens_in_map_sector : general_warps;
    const int warps = int(moe_min(1 << ceil_log2(wanted), most));
    const int64_t parts = one_block_a_token ? 1 : moe_ceil_div(wanted, warps);
    return {warps, unsigned(parts), moe_ceil_div(map.tokens, general_warps / warps) * parts};
}

struct general_place {
    unsigned first_token; // of the block
    int tokens;           // that the block has room for
    unsigned token;       // may be past the last
    int warp, warps;      // among the token's, over all its blocks
};

MOE_DEVICE general_place place_generally(const general_tiling &tiling, unsigned block) {
    const int tokens = general_warps / tiling.warps, warp = warp_uniform(warp_index());
    const unsigned first_token = block / tiling.parts * tokens;
    return {first_token, tokens, first_token + warp / tiling.warps,
            int(block % tiling.parts) * tiling.warps + warp % tiling.warps, int(tiling.parts) * tiling.warps};
}

} // namespace moe_detail
