#include "permute/case.h"

typedef struct chunking {
    int rows, chunks;
    int64_t *sizes, *order;
} chunking;

static chunking random_chunking(int chunks, int largest) {
    chunking c = {0, chunks, host_zeros(sizeof(int64_t) * chunks), host_zeros(sizeof(int64_t) * chunks)};
    for (int i = 0; i < chunks; i++) {
        const int other = random_between(0, i);
        c.sizes[i] = random_between(i == 0, largest);
        c.rows += (int)c.sizes[i];
        c.order[i] = c.order[other], c.order[other] = i;
    }
    return c;
}

static void *as_indices(const int64_t *values, int count, size_t size) {
    int32_t *narrow = host_zeros(sizeof(int32_t) * count);
    for (int i = 0; i < count; i++) narrow[i] = (int32_t)values[i];
    return size == sizeof(int32_t) ? (void *)narrow : (void *)values;
}

/* Reorders, then restores. Releases all buffers. */
static void check_chunks(const permute_instance *instance, chunking c, int width, bool odd) {
    const permute_types types = instance->types;
    describe_case("%zu-byte elements, %d rows of %d in %d chunks", types.size, c.rows, width, c.chunks);
    const size_t index_bytes = instance->index_size * c.chunks;
    void *sizes = as_indices(c.sizes, c.chunks, instance->index_size),
         *order = as_indices(c.order, c.chunks, instance->index_size);
    const struct {
        const void *sizes, *order;
    } host = {sizes, order}, device = {to_device(sizes, index_bytes), to_device(order, index_bytes)};

    const matrix in = random_byte_matrix(random_placement(types.size, c.rows, width, odd), NULL);
    const matrix out = poisoned_matrix(random_placement(types.size, c.rows, width, odd)),
                 back = poisoned_matrix(in.shape);
    const matrix row_map = poisoned_matrix((matrix_shape){sizeof(int32_t), 1, c.rows, 0, 1});
    overwrite_device(row_map.device, host_zeros(sizeof(int32_t) * c.rows), sizeof(int32_t) * c.rows);
    const matrix_shape per_row = {number_size(types.weight), 1, c.rows, 0, 1};
    const bool weighted = one_in(2);
    matrix weights = {0}, out_weights = {0}, back_weights = {0};
    if (weighted)
        weights = random_number_matrix(per_row, types.weight, NULL), out_weights = poisoned_matrix(per_row),
        back_weights = poisoned_matrix(per_row);

#define REORDER(side)                                                                                                  \
    &(moe_reorder_chunks_params){                                                                                      \
        c.rows,    width,    c.chunks,   (side).sizes, (side).order,     row_map.side, in.side,                        \
        in.stride, out.side, out.stride, weights.side, out_weights.side, NULL}
#define RESTORE(side)                                                                                                  \
    &(moe_restore_chunks_params){c.rows,    width,       row_map.side,     out.side,          out.stride,              \
                                 back.side, back.stride, out_weights.side, back_weights.side, NULL}
    expect_ok(instance->reorder(REORDER(device), default_launch));
    expect_ok(instance->restore(RESTORE(device), default_launch));
    reference_reorder_chunks(REORDER(host), types, instance->index_size);
    reference_restore_chunks(RESTORE(host), types);
    expect_matrix(row_map);
    expect_matrix(out);
    expect_matrix(back);
    if (weighted) {
        expect_matrix(out_weights);
        expect_matrix(back_weights);
    }
    release_buffers();
}

Test(chunks, random_cases_match_the_reference) {
    random_seed(1);
    for (int i = 0; i < 6 * PERMUTE_INSTANCES; i++) {
        const bool odd = one_in(2);
        const chunking c = random_chunking(random_between(1, one_in(3) ? 300 : 12), 4);
        check_chunks(&permute_instances[i % PERMUTE_INSTANCES], c,
                     odd ? random_between(1, 70) : 16 * random_between(1, 9), odd);
    }
}

Test(chunks, the_most_chunks_long_chunks_and_wide_rows) {
    const int multiprocessors = emulate_multiprocessors("1");
    check_chunks(bf16_permute, random_chunking(MOE_MAX_CHUNKS, 3), 8, false);
    check_chunks(fp8_permute, random_chunking(3, 3000), 16, false);
    check_chunks(bf16_permute, random_chunking(32, 8 * multiprocessors), 2880, false);
}

Test(chunks, more_rows_than_a_grid_dimension_holds) {
    check_chunks(bf16_permute, (chunking){66000, 2, (int64_t[]){65990, 10}, (int64_t[]){1, 0}}, 8, false);
}

Test(chunks, any_sizes_and_any_order_stay_inside_the_buffers) {
    static const int64_t wild[] = {-1,        0,         1,         7,         1000,
                                   INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, ((int64_t)1 << 32) + 1};
    random_seed(2);
    for (int i = 0; i < 40; i++) {
        chunking c = random_chunking(random_between(1, i % 4 ? 20 : 600), 3);
        for (int faults = random_between(1, 6); faults > 0; faults--) {
            int64_t *array = one_in(2) ? c.sizes : c.order;
            const int at = random_between(0, c.chunks - 1);
            array[at] = RANDOM_CHOICE(wild);
        }
        c.rows = (int)moe_max(c.rows + random_between(-5, 5), 1);
        if (i == 0) c.chunks = 0;
        check_chunks(i % 2 ? bf16_permute : fp8_permute, c, 16, false);
    }
}

/* Transformer Engine up to 2.5 keeps the map in int64. An entry's low half alone is not a row. */
Test(chunks, the_map_may_be_int64) {
    const uint16_t rows[] = {1, 2, 3, 4, 5, 6, 7};
    const moe_reorder_chunks_params p = {7,
                                         1,
                                         3,
                                         to_device((int32_t[]){2, 1, 3}, 12),
                                         to_device((int32_t[]){2, 0, 1}, 12),
                                         .in = to_device(rows, sizeof rows),
                                         .out = device_filled(sizeof rows, 0),
                                         .row_id_map = device_filled(sizeof(int64_t[7]), 0)};
    expect_ok(bf16_permute->reorder(&p, default_launch));
    expect_same_bytes(to_host(p.row_id_map, sizeof(int64_t[7])), ((int64_t[]){3, 4, 5, 0, 1, 2, -1}),
                      sizeof(int64_t[7]));
    expect_same_bytes(to_host(p.out, sizeof rows), ((uint16_t[]){4, 5, 6, 1, 2, 3, 0}), sizeof rows);

    overwrite_device(p.row_id_map + 6, &(int64_t){(int64_t)1 << 32}, sizeof(int64_t));
    const moe_restore_chunks_params back = {7, 1, .in = p.out, .out = device_poisoned(sizeof rows),
                                            .row_id_map = p.row_id_map};
    expect_ok(bf16_permute->restore(&back, default_launch));
    expect_same_bytes(to_host(back.out, sizeof rows), ((uint16_t[]){1, 2, 3, 4, 5, 6, 0}), sizeof rows);
}
