#include "reference/plan.h"

#include <stdlib.h>

typedef struct slot {
    int32_t expert, number, token;
} slot;

static void put(int32_t *array, int64_t index, int64_t value) {
    if (array) array[index] = (int32_t)value;
}

static void fill(int32_t *array, int64_t count, int64_t value) {
    for (int64_t i = 0; array && i < count; i++) array[i] = (int32_t)value;
}

static int64_t id_at(const moe_plan_params *p, size_t id_size, int32_t token, int32_t column) {
    if (p->mask) {
        const int64_t expert_stride = moe_stride(p->mask_expert_stride, 1);
        const int64_t token_stride = moe_stride(p->mask_token_stride, p->experts * expert_stride);
        return p->mask[token * token_stride + column * expert_stride] ? column : -1;
    }
    const int64_t index =
        column + (p->token_offsets ? p->token_offsets[token] : token * moe_stride(p->ids_stride, p->top_k));
    return id_size == 8 ? ((const int64_t *)p->ids)[index] : ((const int32_t *)p->ids)[index];
}

static int64_t list_live_slots(const moe_plan_params *p, size_t id_size, slot *slots) {
    const int32_t width = p->mask ? p->experts : p->top_k;
    int64_t count = 0;
    for (int32_t token = 0; token < p->tokens; token++) {
        const int32_t first = p->token_offsets ? p->token_offsets[token] : token * width;
        const int32_t end = p->token_offsets ? p->token_offsets[token + 1] : first + width;
        for (int32_t number = first; number < end; number++) {
            const int64_t id = id_at(p, id_size, token, number - first);
            if (id >= 0 && id < p->experts) slots[count++] = (slot){(int32_t)id, number, token};
        }
    }
    return count;
}

static int by_expert_then_number(const void *first, const void *second) {
    const slot *a = first, *b = second;
    return a->expert != b->expert ? a->expert - b->expert : a->number - b->number;
}

static int32_t *packed_entries(const moe_plan_params *p, int64_t token) {
    return p->packed_row_id_map + token * (2 * p->experts + 1);
}

int64_t reference_plan_slots(const moe_plan_params *p) {
    if (p->token_offsets) return p->slots;
    return (int64_t)p->tokens * (p->mask ? p->experts : p->top_k);
}

/* The worst routing opens a block for as many experts as it can with one slot each, and then a further block with
 * every `unit` slots. The documented bound has room for a last, partly filled one. */
int64_t reference_plan_rows(const moe_plan_params *p) {
    if (p->rows) return p->rows;
    const int64_t unit = p->alignment > 1 ? p->alignment : 1, slots = reference_plan_slots(p);
    const int64_t opened = slots < p->experts ? slots : p->experts;
    const int64_t blocks = opened + (slots - opened + unit - 1) / unit;
    const int64_t blocks_at_capacity = p->experts * ((p->capacity + unit - 1) / unit);
    return unit * (p->masked || (p->capacity && blocks_at_capacity < blocks) ? blocks_at_capacity : blocks);
}

static void mark_all_unused(const moe_plan_params *p) {
    const int64_t rows = reference_plan_rows(p), slots = reference_plan_slots(p);
    fill(p->slot_to_row, slots, -1);
    fill(p->row_to_slot, rows, -1);
    fill(p->row_to_token, rows, -1);
    fill(p->row_to_expert, rows, -1);
    fill(p->sorted_token_ids, rows, slots);
    fill(p->expert_ids, moe_ceil_div(rows, moe_max(p->alignment, 1)), -1);
    for (int64_t i = 0; p->row_id_map && i < (int64_t)p->experts * p->tokens; i++) p->row_id_map[i] = -1;
    for (int32_t token = 0; p->packed_row_id_map && token < p->tokens; token++) {
        fill(packed_entries(p, token), 2 * p->experts, -1);
        put(packed_entries(p, token), 2 * p->experts, 0);
    }
}

static void put_in_front(int32_t *list, int32_t length, int64_t value) {
    for (int32_t i = length; i > 0; i--) list[i] = list[i - 1];
    list[0] = (int32_t)value;
}

static void give_row(const moe_plan_params *p, slot given, int64_t row) {
    const int64_t unit = moe_max(p->alignment, 1), cell = (int64_t)given.expert * p->tokens + given.token;
    put(p->slot_to_row, given.number, row);
    put(p->row_to_slot, row, given.number);
    put(p->row_to_token, row, given.token);
    put(p->row_to_expert, row, given.expert);
    put(p->sorted_token_ids, row, given.number);
    put(p->expert_ids, row / unit, given.expert);
    if (p->row_id_map && p->row_id_map[cell] < 0) p->row_id_map[cell] = row;
    if (p->packed_row_id_map) {
        int32_t *entries = packed_entries(p, given.token), length = entries[2 * p->experts]++;
        put_in_front(entries, length, row);
        put_in_front(entries + p->experts, length, given.expert);
    }
}

static void describe_expert(const moe_plan_params *p, int32_t expert, int64_t start, int64_t count) {
    const int64_t up[] = {count, (p->ungated ? 1 : 2) * (int64_t)p->intermediate, p->hidden};
    const int64_t down[] = {count, p->hidden, p->intermediate};
    put(p->counts, expert, count);
    put(p->offsets, expert, start);
    put(p->ends, expert, start + count);
    for (int i = 0; i < 3; i++) {
        put(p->up_problem_sizes, 3 * expert + i, up[i]);
        put(p->down_problem_sizes, 3 * expert + i, down[i]);
    }
}

/* In whole blocks from row `start`. Returns the end of the last. */
static int64_t list_skipped_slots(const moe_plan_params *p, size_t id_size, int64_t start) {
    if (!p->sorted_token_ids || p->omit_skipped || p->capacity || p->mask || p->token_offsets) return start;
    const int64_t unit = moe_max(p->alignment, 1), room = (reference_plan_rows(p) - start) / unit * unit;
    int64_t listed = 0;
    for (int32_t number = 0; number < reference_plan_slots(p) && listed < room; number++) {
        const int64_t id = id_at(p, id_size, number / p->top_k, number % p->top_k);
        if (id < 0 || id >= p->experts) p->sorted_token_ids[start + listed++] = number;
    }
    return start + moe_round_up(listed, unit);
}

void reference_plan(const moe_plan_params *p, size_t id_size) {
    slot *slots = malloc((size_t)(reference_plan_slots(p) + 1) * sizeof *slots);
    if (!slots) abort();
    const int64_t live = list_live_slots(p, id_size, slots), rows = reference_plan_rows(p);
    qsort(slots, (size_t)live, sizeof *slots, by_expert_then_number);
    mark_all_unused(p);

    int64_t start = 0, next = 0;
    for (int32_t expert = 0; expert < p->experts; expert++) {
        int64_t count = 0;
        for (; next < live && slots[next].expert == expert; next++)
            if (start + count < rows && (!p->capacity || count < p->capacity))
                give_row(p, slots[next], start + count++);
        describe_expert(p, expert, start, count);
        start = moe_min(start + (p->masked ? p->capacity : moe_round_up(count, moe_max(p->alignment, 1))), rows);
    }
    put(p->offsets, p->experts, start);
    put(p->num_tokens_post_padded, 0, list_skipped_slots(p, id_size, start));
    if (p->tile_counter) *p->tile_counter = 0;
    free(slots);
}
