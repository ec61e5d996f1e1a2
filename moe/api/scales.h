/* An array of scales, one for each group of neighbouring elements in a row. docs/quant.md gives the layouts. */
#ifndef MOE_API_SCALES_H
#define MOE_API_SCALES_H

#include "core.h"

/* Every layout is a matrix of 4-byte words, with a row for each row of codes. A word holds one f32, or the UE8M0 bytes
 * of four groups, with 0 in those past the row's last group. */
typedef enum moe_scale_layout {
    MOE_SCALES_ROW_MAJOR,    /* f32 */
    MOE_SCALES_COLUMN_MAJOR, /* f32 */
    MOE_SCALES_PACKED,       /* UE8M0, column-major */
    MOE_SCALES_TILED,        /* UE8M0, in Blackwell's tiles of 128 rows by one word, with 0 in the rows past the last */
} moe_scale_layout;

enum { MOE_WHOLE_ROW = -1, MOE_DEFAULT_GROUP = 128, MOE_SCALE_TILE_ROWS = 128 };

typedef struct moe_scales {
    void *data;
    int32_t group; /* 16, 32, 64, 128 or MOE_WHOLE_ROW; 0: 128. A row's last group may be short */
    moe_scale_layout layout;
    /* In words. Row-major: between rows. Column-major and packed: between columns; 0: the rows rounded up to 4.
     * Tiled: between bands of 128 rows. */
    int64_t stride;
    int64_t expert_stride; /* in words, where each expert has a matrix of its own; 0: back to back */
    bool power_of_two;     /* round f32 scales up as UE8M0 ones always are */
} moe_scales;

#define MOE_SCALES_REFUSALS(X)                                                                                         \
    X(MOE_SCALES_BAD_DATA, 450, "scales.data is null or not aligned to 4 bytes")                                       \
    X(MOE_SCALES_BAD_GROUP, 451, "scales.group must be 16, 32, 64, 128, MOE_WHOLE_ROW, or 0 for 128")                  \
    X(MOE_SCALES_BAD_LAYOUT, 452, "scales.layout is not a moe_scale_layout")                                           \
    X(MOE_SCALES_BAD_STRIDE, 453,                                                                                      \
      "scales.stride must hold a row, column or band, and keep the array under 2^60 words")                            \
    X(MOE_SCALES_BAD_EXPERT_STRIDE, 454,                                                                               \
      "scales.expert_stride must hold an expert's scales, and keep the array under 2^60 words")
enum { MOE_SCALES_REFUSALS(MOE_REFUSAL_CODE) };

MOE_INLINE bool moe_scales_are_bytes(moe_scale_layout layout) { return layout >= MOE_SCALES_PACKED; }

/* The elements that share a scale, in rows of `width`. */
MOE_INLINE int64_t moe_scales_group(const moe_scales *s, int64_t width) {
    return s->group == MOE_WHOLE_ROW ? moe_max(width, 1) : moe_stride(s->group, MOE_DEFAULT_GROUP);
}

/* An array with its defaults filled in, ready for addressing on the host or in a kernel. Steps count words. */
typedef struct moe_scale_map {
    void *data;
    int64_t row_step; /* tiled: from one band of 128 rows to the next */
    int64_t column_step, expert_step;
    int32_t groups; /* in a row */
    moe_scale_layout layout;
    bool power_of_two; /* true of the UE8M0 layouts too */
} moe_scale_map;

/* Any layout is `count` lines of `length` words, `stride` apart. */
typedef struct moe_scale_lines {
    int64_t count, length, stride;
} moe_scale_lines;

static inline moe_scale_lines moe_scales_lines(const moe_scales *s, int64_t rows, int64_t width) {
    const int64_t groups = moe_ceil_div(width, moe_scales_group(s, width));
    const int64_t columns = moe_scales_are_bytes(s->layout) ? moe_ceil_div(groups, 4) : groups;
    moe_scale_lines lines = {columns, rows, moe_round_up(rows, 4)};
    if (s->layout == MOE_SCALES_ROW_MAJOR || s->layout == MOE_SCALES_TILED) {
        const int64_t band = s->layout == MOE_SCALES_TILED ? MOE_SCALE_TILE_ROWS : 1;
        lines.count = moe_ceil_div(rows, band);
        lines.length = lines.stride = columns * band;
    }
    lines.stride = moe_stride(s->stride, lines.stride);
    return lines;
}

/* The functions below take `experts` matrices of `rows` x `width` codes; `experts` is 1 outside the masked layout.
 * All but the check expect an array that passes it. `data` may be null when there are no codes. */
static inline moe_status moe_scales_check(const moe_scales *s, int64_t experts, int64_t rows, int64_t width) {
    const int64_t most_words = (int64_t)1 << 60;
    const int32_t group = s->group;
    if (group != MOE_WHOLE_ROW && group != 0 && group != 16 && group != 32 && group != 64 && group != 128)
        return MOE_SCALES_BAD_GROUP;
    if ((unsigned)s->layout > MOE_SCALES_TILED) return MOE_SCALES_BAD_LAYOUT;

    const moe_scale_lines lines = moe_scales_lines(s, rows, width);
    if (lines.stride < lines.length || lines.stride > most_words / moe_max(lines.count, 1))
        return MOE_SCALES_BAD_STRIDE;
    const int64_t extent = lines.count && lines.length ? (lines.count - 1) * lines.stride + lines.length : 0;
    if (!moe_stride_fits(s->expert_stride, extent) ||
        moe_stride(s->expert_stride, lines.count * lines.stride) > most_words / moe_max(experts, 1))
        return MOE_SCALES_BAD_EXPERT_STRIDE;
    if (experts == 0 || extent == 0) return MOE_OK;
    return s->data && moe_is_aligned(s->data, 4) ? (moe_status)MOE_OK : MOE_SCALES_BAD_DATA;
}

static inline moe_scale_map moe_scales_map(const moe_scales *s, int64_t rows, int64_t width) {
    const moe_scale_lines lines = moe_scales_lines(s, rows, width);
    const bool by_column = s->layout == MOE_SCALES_COLUMN_MAJOR || s->layout == MOE_SCALES_PACKED;
    moe_scale_map map;
    map.data = s->data;
    map.row_step = by_column ? 1 : lines.stride;
    map.column_step = by_column ? lines.stride : s->layout == MOE_SCALES_TILED ? MOE_SCALE_TILE_ROWS : 1;
    map.expert_step = moe_stride(s->expert_stride, lines.count * lines.stride);
    map.groups = (int32_t)moe_ceil_div(width, moe_scales_group(s, width));
    map.layout = s->layout;
    map.power_of_two = s->power_of_two || moe_scales_are_bytes(s->layout);
    return map;
}

/* How much to allocate for `data`. */
static inline size_t moe_scales_bytes(const moe_scales *s, int64_t experts, int64_t rows, int64_t width) {
    return 4 * (size_t)(experts * moe_scales_map(s, rows, width).expert_step);
}

/* Where word `column` of a row lies, in words from `data`. Rows count from their expert's first. */
MOE_INLINE int64_t moe_scale_word(const moe_scale_map *map, int32_t expert, int32_t row, int32_t column) {
    const int64_t start = (uint32_t)expert * map->expert_step + (uint32_t)column * map->column_step;
    if (map->layout != MOE_SCALES_TILED) return start + (uint32_t)row * map->row_step;
    return start + ((uint32_t)row >> 7) * map->row_step + ((row & 31) << 2 | (row >> 5 & 3));
}

/* Where a group's scale lies, in bytes from `data`. */
MOE_INLINE int64_t moe_scale_offset(const moe_scale_map *map, int32_t expert, int32_t row, int32_t group) {
    if (!moe_scales_are_bytes(map->layout)) return 4 * moe_scale_word(map, expert, row, group);
    return 4 * moe_scale_word(map, expert, row, group >> 2) + (group & 3);
}

#endif
