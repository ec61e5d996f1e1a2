#include "reference/permute.h"

#include "reference/quant.h"

#include <stdlib.h>
#include <string.h>

static size_t row_start(int64_t row, int64_t stride, int64_t width, size_t size) {
    return (size_t)(row * (stride ? stride : width)) * size;
}

static reference_scales out_scales_of(const moe_permute_params *p) {
    const int64_t capacity = p->map.masked_capacity;
    return (reference_scales){p->out_scales, capacity ? p->map.experts : 1, capacity ? capacity : p->map.rows,
                              p->width};
}

/* A token of -1 makes a padding row. */
static void write_row(const moe_permute_params *p, permute_types types, int64_t row, int64_t token, float weight) {
    char *out = (char *)p->out + row_start(row, p->out_stride, p->width, types.size);
    const bool zeros = token < 0 || (p->zero_unweighted && weight == 0);
    if (zeros)
        memset(out, 0, p->width * types.size);
    else
        memcpy(out, (const char *)p->in + row_start(token, p->in_stride, p->width, types.size), p->width * types.size);
    for (int64_t i = 0; i < p->width && p->apply_weights && !zeros; i++)
        number_store(types.number, out, i, (float)number_load(types.number, out, i) * weight);
    if (p->row_weights) number_store(types.weight, p->row_weights, row, weight);
    if (!p->out_scales.data) return;

    const reference_scales from = {p->in_scales, 1, p->map.tokens, p->width}, to = out_scales_of(p);
    const bool power_of_two = p->in_scales.power_of_two || p->in_scales.layout >= MOE_SCALES_PACKED;
    const float of_zeros = reference_scale_for(types.number >= E4M3 ? types.number : E4M3, 0, power_of_two).scale;
    for (int64_t group = 0; group < reference_group_count(&to); group++)
        reference_store_scale(&to, row / to.rows, row % to.rows, group,
                              token < 0 ? of_zeros : reference_load_scale(&from, 0, token, group));
}

void reference_permute(const moe_permute_params *p, permute_types types) {
    const moe_row_map *map = &p->map;
    for (int64_t token = 0; token < map->tokens; token++)
        for (int64_t j = 0; j < reference_slot_count(map, token); j++) {
            const reference_slot slot = reference_slot_at(map, p->weights.dense, token, j);
            if (slot.row >= 0)
                write_row(p, types, slot.row, token, reference_weight(map, &p->weights, types.weight, token, slot));
        }
    for (int64_t expert = 0; expert < map->experts; expert++) {
        const reference_rows padding = reference_padding(map, expert);
        for (int64_t row = padding.first; row < padding.end; row++) write_row(p, types, row, -1, 0);
    }
    const reference_scales scales = out_scales_of(p);
    for (int64_t expert = 0; expert < scales.experts && p->out_scales.data; expert++) {
        int64_t end = map->rows;
        if (map->masked_capacity) {
            const reference_rows padding = reference_padding(map, expert);
            end = map->counts[expert] + padding.end - padding.first;
        }
        reference_clear_tile_padding(&scales, expert, end);
    }
}

static int64_t index_at(const void *array, size_t size, int64_t i) {
    return size == sizeof(int64_t) ? ((const int64_t *)array)[i] : ((const int32_t *)array)[i];
}

void reference_reorder_chunks(const moe_reorder_chunks_params *p, permute_types types, size_t index_size) {
    int64_t *starts = calloc((size_t)p->chunks + 1, sizeof *starts);
    if (!starts) abort();
    for (int64_t chunk = 0; chunk < p->chunks; chunk++)
        starts[chunk + 1] =
            starts[chunk] + moe_min(moe_max(index_at(p->sizes, index_size, chunk), 0), p->rows - starts[chunk]);
    for (int64_t row = 0; row < p->rows; row++) p->row_map[row] = -1;

    int32_t next = 0;
    for (int64_t position = 0; position < p->chunks; position++) {
        const int64_t chunk = index_at(p->order, index_size, position);
        if (chunk < 0 || chunk >= p->chunks) continue;
        for (int64_t row = starts[chunk]; row < starts[chunk + 1] && p->row_map[row] < 0; row++, next++) {
            p->row_map[row] = next;
            memcpy((char *)p->out + row_start(next, p->out_stride, p->width, types.size),
                   (const char *)p->in + row_start(row, p->in_stride, p->width, types.size), p->width * types.size);
            if (p->out_weights)
                number_store(types.weight, p->out_weights, next, number_load(types.weight, p->in_weights, row));
        }
    }
    free(starts);
}

void reference_restore_chunks(const moe_restore_chunks_params *p, permute_types types) {
    for (int64_t row = 0; row < p->rows; row++) {
        const int64_t source = p->row_map[row];
        const bool live = source >= 0 && source < p->rows;
        char *out = (char *)p->out + row_start(row, p->out_stride, p->width, types.size);
        if (live)
            memcpy(out, (const char *)p->in + row_start(source, p->in_stride, p->width, types.size),
                   p->width * types.size);
        else
            memset(out, 0, p->width * types.size);
        if (p->out_weights)
            number_store(types.weight, p->out_weights, row,
                         live ? number_load(types.weight, p->in_weights, source) : 0);
    }
}
