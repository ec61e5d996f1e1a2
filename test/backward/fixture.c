#include "fixture.h"

#include <string.h>

ragged make_ragged(const int *counts, int experts, bool padded) {
    int32_t *offsets = host_zeros((experts + 1) * sizeof *offsets);
    for (int e = 0; e < experts; e++) offsets[e + 1] = offsets[e] + counts[e] + (padded ? random_between(0, 5) : 0);
    const int rows = offsets[experts] + (one_in(2) ? 70 : 0);
    const ragged r = {{experts, rows, to_device(offsets, (experts + 1) * sizeof *offsets),
                       padded ? to_device(counts, experts * sizeof *counts) : NULL},
                      host_filled(rows * sizeof(int), POISON),
                      host_zeros(rows)};
    for (int e = 0; e < experts; e++)
        for (int row = offsets[e]; row < offsets[e] + counts[e]; row++) r.expert_of[row] = e, r.live[row] = true;
    return r;
}

ragged random_ragged(int most_rows) {
    const int experts = random_between(1, 4), style = random_between(0, 2), busy = random_between(0, experts - 1);
    int counts[4];
    for (int e = 0; e < experts; e++)
        counts[e] = style == 2 ? (e == busy) * random_between(1, most_rows)
                               : (style && one_in(2) ? 0 : random_between(1, most_rows / experts));
    return make_ragged(counts, experts, one_in(3));
}

static int wild_index(int count) { return RANDOM_CHOICE(((int[]){-1, count, INT32_MIN, INT32_MAX})); }

operand random_operand(const ragged *r, number_type type, int width, bool gathered) {
    const int rows = r->plan.rows, height = gathered ? random_between(1, rows + 1) : rows;
    int32_t *tokens = host_zeros(rows * sizeof *tokens), *map = gathered ? device_unwritten(rows * sizeof *map) : NULL;
    bool *read = host_zeros(height);
    for (int row = 0; row < rows; row++) {
        tokens[row] = !r->live[row] ? -1 : !gathered ? row : random_between(0, height - 1);
        if (gathered && r->live[row] && one_in(20)) tokens[row] = wild_index(height);
        if (gathered && r->live[row]) overwrite_device(map + row, tokens + row, sizeof *map);
        if (tokens[row] >= 0 && tokens[row] < height) read[tokens[row]] = true;
    }
    const matrix m = random_number_matrix(random_placement(2, height, width, false), type, read);
    const operand o = {{m.device, m.stride, map, map ? height : 0}, host_zeros(sizeof(double) * rows * width)};
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < width && tokens[row] >= 0 && tokens[row] < height; i++)
            o.values[row * width + i] = number_load(type, m.host, tokens[row] * moe_stride(m.stride, width) + i);
    return o;
}

row_factors random_factors(const ragged *r) {
    const int rows = r->plan.rows, form = rows ? random_between(0, 2) : 0, slots = rows + 3;
    const float *data = random_array(F32, slots, 1);
    int32_t *map = host_zeros(rows * sizeof *map);
    row_factors f = {{0}, host_zeros(rows * sizeof(double)), host_zeros(rows * sizeof(int))};
    for (int row = 0; row < rows; row++) {
        map[row] = form < 2 ? row : one_in(20) ? wild_index(slots) : rows - row;
        f.slots[row] = map[row] >= 0 && map[row] < slots ? map[row] : -1;
        f.values[row] = form == 0 ? 1 : f.slots[row] < 0 ? 0 : data[map[row]];
    }
    if (form > 0) f.device.data = to_device(data, (form == 1 ? rows : slots) * sizeof *data);
    if (form > 1) f.device.row_to_slot = to_device(map, rows * sizeof *map), f.device.slots = slots;
    return f;
}

moe_expert_weights random_weight_matrices(number_type type, int experts, int out, int in, double **values) {
    const int spare = one_in(2) ? 3 : 0, height = out + spare;
    bool *used = host_zeros(experts * height);
    for (int row = 0; row < experts * height; row++) used[row] = row % height < out;
    const matrix m = random_number_matrix(random_placement(2, experts * height - spare, in, false), type, used);
    const int64_t pitch = moe_stride(m.stride, in);
    *values = host_zeros(sizeof(double) * experts * out * in);
    for (int row = 0; row < experts * out; row++)
        for (int i = 0; i < in; i++)
            (*values)[row * in + i] = number_load(type, m.host, (row / out * height + row % out) * pitch + i);
    return (moe_expert_weights){.data = m.device, .row_stride = m.stride, .expert_stride = spare ? height * pitch : 0};
}

uint32_t *maybe_tile_counter(void) { return one_in(4) ? NULL : device_filled(sizeof(uint32_t), 0); }

void expect_counter_at_rest(const uint32_t *counter) {
    if (counter) expect(*(uint32_t *)to_host(counter, sizeof *counter) == 0, "the tile counter is not left at 0");
}

void expect_sums(const char *name, const matrix *m, number_type type, const summed *want, const bool *live,
                 double spread) {
    const int64_t width = m->shape.width, pitch = moe_stride(m->stride, width);
    const size_t size = m->shape.size;
    const char *got = to_host(m->device, moe_extent(m->shape.rows, m->stride, width) * size);
    const double least = type == F16 ? 0x1p-24 : 0; /* its subnormals' spacing */
    for (int64_t row = 0; row < m->shape.rows; row++) {
        if (live && !live[row]) continue;
        for (int64_t i = 0; i < width; i++) {
            const summed sum = want[row * width + i];
            const double value = number_load(type, got, row * pitch + i);
            const double rounding = number_rounding_error(type) * fabs(sum.value) + (sum.squares ? least : 0);
            expect(is_close(value, sum.value, rounding + spread * sqrt(sum.squares)),
                   "%s[%lld][%lld] is %g, not %g, with terms of norm %g", name, (long long)row, (long long)i, value,
                   sum.value, sqrt(sum.squares));
        }
        memcpy((char *)m->host + row * pitch * size, got + row * pitch * size, width * size);
    }
    expect_matrix(*m);
}
