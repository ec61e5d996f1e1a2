/* A tensor-parallel rank's share of the experts: some of every expert's intermediate channels. See weights.h. */
#ifndef MOE_API_SHARD_H
#define MOE_API_SHARD_H

#include "weights.h"

/* Rank r gets the channels from intermediate * r / ranks up to the next rank's first. Rank 0 gets down's bias. */
typedef struct moe_shard_weights_params {
    int32_t experts, hidden, intermediate; /* the whole layer's, as in moe_weights_shape */
    moe_gate_layout gate;
    moe_expert_weights up, down; /* in one format */
    int32_t rank, ranks;

    void *out;
    size_t out_bytes;
} moe_shard_weights_params;

/* What the rank's layer takes in place of the whole one's. */
typedef struct moe_shard {
    int32_t intermediate;
    moe_expert_weights up, down;
} moe_shard;

#define MOE_SHARD_REFUSALS(X)                                                                                          \
    MOE_FORMAT_REFUSALS(X, MOE_SHARD_BAD_UP, 910, "up")                                                                \
    MOE_FORMAT_REFUSALS(X, MOE_SHARD_BAD_DOWN, 920, "down")                                                            \
    X(MOE_SHARD_BAD_RANKS, 990, "ranks must be from 1 to intermediate")                                                \
    X(MOE_SHARD_BAD_RANK, 991, "rank must be from 0 to ranks - 1")                                                     \
    X(MOE_SHARD_TWO_FORMATS, 992, "down.format must be the same as up.format")
enum { MOE_SHARD_REFUSALS(MOE_REFUSAL_CODE) };

/* The rank's `count` channels from `to` on are the checkpoint's from `from` on. Those in no range are padding. */
typedef struct moe_channel_range {
    int32_t to, from, count;
} moe_channel_range;

enum { MOE_CHANNEL_RANGES = 3 };
typedef struct moe_channel_map {
    moe_channel_range ranges[MOE_CHANNEL_RANGES];
    int32_t width;
} moe_channel_map;

static inline moe_weights_shape moe_shard_shape(const moe_shard_weights_params *p, moe_projection projection,
                                                int32_t intermediate) {
    const moe_weights_shape shape = {projection, p->experts, p->hidden, intermediate, p->gate};
    return shape;
}

static inline moe_channel_range moe_channel_range_of(int64_t to, int64_t from, int64_t count) {
    const moe_channel_range range = {(int32_t)to, (int32_t)from, (int32_t)count};
    return range;
}

/* Whether some block of up's scales has rows of both the gate and up. */
static inline bool moe_shard_blocks_mix_halves(const moe_shard_weights_params *p) {
    if (p->up.fp8_scaling != MOE_FP8_FUSED_BLOCK || p->gate == MOE_GATE_NONE) return false;
    return p->gate == MOE_GATE_INTERLEAVED || p->intermediate % MOE_SCALE_BLOCK != 0;
}

/* Such blocks have edges that down's do not, so every channel keeps its place within its block. Concatenated, up's
 * first rows share a block with the gate's last `odd`: the width keeps that remainder, and those are padding. */
static inline moe_channel_map moe_shard_map_in_place(const moe_shard_weights_params *p, int64_t first, int64_t end) {
    const int64_t odd = p->intermediate % MOE_SCALE_BLOCK;
    int64_t start = first - first % MOE_SCALE_BLOCK, width = moe_round_up(end - start, 16);
    if (p->gate == MOE_GATE_CONCATENATED) width = moe_round_up(end - start, MOE_SCALE_BLOCK) + odd;
    if (width >= p->intermediate) start = 0, width = p->intermediate;
    const moe_channel_map map = {{moe_channel_range_of(first - start, first, end - first), {0, 0, 0}, {0, 0, 0}},
                                 (int32_t)width};
    return map;
}

/* Channels of different blocks have different scales, so they cannot share a block of the rank's. Whole blocks come
 * first. Of the two partial ones that a cut may leave, the longer is padded to a block; the other ends the row. */
static inline moe_channel_map moe_shard_map(const moe_shard_weights_params *p) {
    const int64_t first = (int64_t)p->intermediate * p->rank / p->ranks;
    const int64_t end = (int64_t)p->intermediate * (p->rank + 1) / p->ranks;
    if (moe_shard_blocks_mix_halves(p)) return moe_shard_map_in_place(p, first, end);

    const moe_weight_format format = moe_format_of(&p->up);
    const bool up_has_blocks = format == MOE_FORMAT_FP8 && p->up.fp8_scaling <= MOE_FP8_FUSED_BLOCK;
    const int64_t block = up_has_blocks ? (int32_t)MOE_SCALE_BLOCK : moe_group_of(&p->down, p->intermediate);
    const int64_t head = moe_min(moe_round_up(first, block), end) - first, tail = (end - first - head) % block;
    const int64_t whole = end - first - head - tail, shorter = moe_min(head, tail);
    const int64_t width = whole + (shorter ? block + shorter : head + tail);
    const moe_channel_map map = {{moe_channel_range_of(0, first + head, whole),
                                  moe_channel_range_of(head >= tail ? whole : whole + block, first, head),
                                  moe_channel_range_of(head >= tail ? whole + block : whole, end - tail, tail)},
                                 (int32_t)moe_round_up(width, 128 / moe_format_bits(format))};
    return map;
}

static inline moe_status moe_shard_source_check(const moe_shard_weights_params *p) {
    if (!p) return MOE_NULL_PARAMS;
    const moe_weights_shape up = moe_shard_shape(p, MOE_PROJECTION_UP, p->intermediate);
    MOE_TRY(moe_weights_shape_check(up));
    if (p->ranks < 1 || p->ranks > p->intermediate) return MOE_SHARD_BAD_RANKS;
    if (p->rank < 0 || p->rank >= p->ranks) return MOE_SHARD_BAD_RANK;
    MOE_TRY(moe_source_weights_check(&p->up, up, MOE_SHARD_BAD_UP_DATA));
    MOE_TRY(moe_source_weights_check(&p->down, moe_shard_shape(p, MOE_PROJECTION_DOWN, p->intermediate),
                                     MOE_SHARD_BAD_DOWN_DATA));
    return moe_format_of(&p->up) == moe_format_of(&p->down) ? (moe_status)MOE_OK : MOE_SHARD_TWO_FORMATS;
}

/* Gives `w` its own copy of each array that it has. */
static inline size_t moe_shard_place_projection(moe_expert_weights *w, moe_weights_shape shape, void *buffer,
                                                size_t offset) {
    unsigned arrays = 0;
    for (int array = 0; array < MOE_WEIGHT_ARRAYS; array++) arrays |= moe_weights_array(w, array) ? 1U << array : 0;
    w->format = moe_format_of(w);
    return moe_weights_place(w, shape, arrays, buffer, offset);
}

static inline size_t moe_shard_place(const moe_shard_weights_params *p, moe_shard *shard) {
    memset(shard, 0, sizeof *shard);
    if (moe_shard_source_check(p) != MOE_OK) return 0;
    const int32_t width = moe_shard_map(p).width;
    shard->intermediate = width, shard->up = p->up, shard->down = p->down;
    if (p->up.fp8_scaling == MOE_FP8_FUSED_BLOCK && !moe_shard_blocks_mix_halves(p))
        shard->up.fp8_scaling = MOE_FP8_BLOCK;
    if (!moe_format_is_integer(moe_format_of(&p->down))) shard->down.group = 0; /* it may have been the old width */
    if (p->rank > 0) shard->down.bias = NULL;
    const size_t up_end =
        moe_shard_place_projection(&shard->up, moe_shard_shape(p, MOE_PROJECTION_UP, width), p->out, 0);
    return moe_shard_place_projection(&shard->down, moe_shard_shape(p, MOE_PROJECTION_DOWN, width), p->out, up_end);
}

static inline size_t moe_shard_weights_bytes(const moe_shard_weights_params *p) {
    moe_shard shard;
    return moe_shard_place(p, &shard);
}

static inline moe_shard moe_shard_weights_result(const moe_shard_weights_params *p) {
    moe_shard shard;
    moe_shard_place(p, &shard);
    return shard;
}

static inline moe_status moe_shard_weights_check(const moe_shard_weights_params *p) {
    MOE_TRY(moe_shard_source_check(p));
    const size_t bytes = moe_shard_weights_bytes(p);
    return moe_weights_out_check(
        p->out, p->out_bytes, bytes,
        moe_weights_overlap(&p->up, moe_shard_shape(p, MOE_PROJECTION_UP, p->intermediate), p->out, bytes) ||
            moe_weights_overlap(&p->down, moe_shard_shape(p, MOE_PROJECTION_DOWN, p->intermediate), p->out, bytes));
}

#endif
