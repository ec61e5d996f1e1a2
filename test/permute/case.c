#include "permute/case.h"

#include "reference/scales.h"

permute_case random_permute_case(const permute_instance *instance) {
    static const int groups[] = {16, 32, 64, 128, MOE_WHOLE_ROW};
    permute_case c = {.instance = instance, .routing = random_routing_shape()};
    c.odd = one_in(3);
    c.width = c.odd && one_in(2) ? random_between(1, 150) : 16 * random_between(1, one_in(4) ? 40 : 6);
    c.row_weights = one_in(2);
    c.apply_weights = instance->is_float && one_in(2);
    c.zero_unweighted = one_in(5);
    c.dense = one_in(3);
    c.group = one_in(instance->types.size == 1 ? 5 : 2) ? 0 : RANDOM_CHOICE(groups);
    c.from = (moe_scale_layout)random_between(0, SCALE_LAYOUTS - 1);
    c.to = (moe_scale_layout)random_between(0, SCALE_LAYOUTS - 1);
    return c;
}

typedef struct scale_array {
    moe_scales host, device;
    matrix words;
} scale_array;

static scale_array poisoned_scales(permute_case c, moe_scale_layout layout, int64_t experts, int64_t rows) {
    moe_scales scales = {.group = c.group, .layout = layout, .power_of_two = c.to >= MOE_SCALES_PACKED};
    if (c.odd) {
        const moe_scale_lines lines = moe_scales_lines(&scales, rows, c.width);
        scales.stride = lines.length + 1;
        scales.expert_stride = lines.count * scales.stride + 3;
    }
    const size_t bytes = reference_scales_bytes(&(reference_scales){scales, experts, rows, c.width});
    scale_array array = {scales, scales, poisoned_matrix((matrix_shape){4, 1, (int64_t)bytes / 4, 0, c.odd})};
    array.host.data = array.words.host, array.device.data = array.words.device;
    return array;
}

static scale_array random_scales(permute_case c) {
    const scale_array array = poisoned_scales(c, c.from, 1, c.routing.tokens);
    const reference_scales scales = {array.host, 1, c.routing.tokens, c.width};
    for (int token = 0; token < c.routing.tokens; token++)
        for (int group = 0; group < reference_group_count(&scales); group++) {
            const float mantissa = array.host.power_of_two ? 1 : 1 + (float)random_uniform();
            reference_store_scale(&scales, 0, token, group, ldexpf(mantissa, random_between(-60, 60)));
        }
    overwrite_device(array.device.data, array.host.data, reference_scales_bytes(&scales));
    return array;
}

static void zero_some(const matrix *weights, number_type type) {
    const matrix_shape shape = weights->shape;
    for (int64_t i = 0; i < shape.rows * shape.width; i++) {
        const int64_t at = i / shape.width * (shape.width + shape.gap) + i % shape.width;
        if (!one_in(3)) continue;
        number_store(type, weights->host, at, one_in(2) ? 0.0 : -0.0);
        overwrite_device((char *)weights->device + at * shape.size, (char *)weights->host + at * shape.size,
                         shape.size);
    }
}

void check_permute(permute_case c) {
    const permute_types types = c.instance->types;
    describe_case("%zu-byte elements, width %d, %s; odd %d, weights applied %d, group %d from layout %d to %d",
                  types.size, c.width, routing_name(c.routing), c.odd, c.apply_weights, c.group, c.from, c.to);
    const routing r = make_routing(c.routing);
    if (c.corrupt) corrupt_routing(&r);

    const bool *live = c.corrupt ? NULL : r.live_tokens;
    const matrix_shape in_shape = random_placement(types.size, r.host.tokens, c.width, c.odd);
    const matrix in =
        c.apply_weights ? random_number_matrix(in_shape, types.number, live) : random_byte_matrix(in_shape, live);
    const matrix out = poisoned_matrix(random_placement(types.size, r.host.rows, c.width, c.odd));
    const size_t weight_size = number_size(types.weight);
    matrix weights = {0}, row_weights = {0};
    if (c.row_weights || c.apply_weights || c.zero_unweighted)
        weights = random_number_matrix(weights_shape(&r.host, weight_size, c.dense), types.weight, NULL);
    if (c.zero_unweighted) zero_some(&weights, types.weight);
    if (c.row_weights) row_weights = poisoned_matrix((matrix_shape){weight_size, 1, r.host.rows, 0, 1});
    scale_array in_scales = {0}, out_scales = {0};
    if (c.group) {
        const int capacity = r.host.masked_capacity;
        in_scales = random_scales(c);
        out_scales = poisoned_scales(c, c.to, capacity ? r.host.experts : 1, capacity ? capacity : r.host.rows);
    }
#define PARAMS(side)                                                                                                   \
    {                                                                                                                  \
        .map = r.side, .width = c.width, .in = in.side, .in_stride = in.stride, .out = out.side,                       \
        .out_stride = out.stride, .in_scales = in_scales.side, .out_scales = out_scales.side,                          \
        .weights = {weights.side, weights.stride, c.dense}, .row_weights = row_weights.side,                           \
        .apply_weights = c.apply_weights, .zero_unweighted = c.zero_unweighted                                         \
    }
    const moe_permute_params on_device = PARAMS(device), on_host = PARAMS(host);
    expect_ok(c.instance->permute(&on_device, default_launch));
    expect_cuda(cudaDeviceSynchronize());
    if (!c.corrupt) {
        reference_permute(&on_host, types);
        expect_matrix(out);
        if (c.row_weights) expect_matrix(row_weights);
        if (c.group) expect_matrix(out_scales.words);
    }
    release_buffers();
}
