#include "gather/case.h"

gather_case random_gather_case(const gather_instance *instance) {
    gather_case c = {.instance = instance, .routing = random_routing_shape()};
    c.odd = one_in(3);
    c.width = c.odd && one_in(2) ? random_between(1, 150) : 16 * random_between(1, one_in(4) ? 24 : 6);
    c.unweighted = one_in(4);
    c.dense = one_in(3);
    c.scaled = one_in(2);
    c.addend = one_in(2);
    c.addend_factors = c.addend && one_in(2);
    c.residual = one_in(2);
    c.row_weight_grads = one_in(4);
    c.no_in_grad = one_in(5);
    c.no_weight_grads = !c.no_in_grad && one_in(5);
    return c;
}

static routing begin(gather_case c) {
    const gather_types types = c.instance->types;
    describe_case("%s to %s, width %d, %s; odd %d, dense %d, scaled %d", number_name(types.in), number_name(types.out),
                  c.width, routing_name(c.routing), c.odd, c.dense, c.scaled);
    const routing r = make_routing(c.routing);
    if (c.corrupt) corrupt_routing(&r);
    return r;
}

static matrix input(gather_case c, number_type type, int64_t rows, const bool *live) {
    return random_number_matrix(random_placement(number_size(type), rows, c.width, c.odd), type,
                                c.corrupt ? NULL : live);
}

static matrix output(gather_case c, number_type type, int64_t rows) {
    return poisoned_matrix(random_placement(number_size(type), rows, c.width, c.odd));
}

static matrix weights_of(gather_case c, const routing *r) {
    const number_type type = c.instance->types.weight;
    return c.unweighted ? (matrix){0}
                        : random_number_matrix(weights_shape(&r->host, number_size(type), c.dense), type, NULL);
}

static matrix floats(bool wanted, int64_t count) {
    return wanted ? random_number_matrix((matrix_shape){sizeof(float), 1, count, 0, 1}, F32, NULL) : (matrix){0};
}

void check_forward(gather_case c) {
    const gather_types types = c.instance->types;
    const routing r = begin(c);
    const matrix in = input(c, types.in, r.host.rows, r.live_rows), out = output(c, types.out, r.host.tokens);
    const matrix addend = c.addend ? input(c, types.addend, r.host.tokens, NULL) : (matrix){0};
    const matrix weights = weights_of(c, &r), addend_factors = floats(c.addend_factors, r.host.tokens);
    const matrix residual = c.residual ? input(c, types.addend, r.host.tokens, NULL) : (matrix){0};
    matrix row_grads = {0}, grads = {0};
    if (c.row_weight_grads) {
        row_grads =
            random_number_matrix((matrix_shape){number_size(types.weight), 1, r.host.rows, 0, 1}, types.weight, NULL);
        grads = poisoned_matrix(weights_shape(&r.host, sizeof(float), c.dense));
    }
    const matrix in_scale = floats(c.scaled, 1), out_scale = floats(c.scaled, 1);
#define PARAMS(side)                                                                                                   \
    {                                                                                                                  \
        .map = r.side, .weights = {weights.side, weights.stride, c.dense}, .width = c.width,                           \
        .factor = c.scaled || c.residual ? 0.3F : 0, .in = in.side, .in_stride = in.stride, .in_scale = in_scale.side, \
        .addend = addend.side, .addend_stride = addend.stride, .addend_factors = addend_factors.side, .out = out.side, \
        .out_stride = out.stride, .out_scale = out_scale.side, .residual = residual.side,                              \
        .residual_stride = residual.stride, .row_weight_grads = row_grads.side, .weight_grads = grads.side,            \
        .weight_grads_stride = grads.stride                                                                            \
    }
    const moe_gather_params on_device = PARAMS(device), on_host = PARAMS(host);
#undef PARAMS
    expect_ok(c.instance->forward(&on_device, default_launch));
    expect_cuda(cudaDeviceSynchronize());
    if (!c.corrupt) {
        reference_gather(&on_host, types);
        expect_matrix(out);
        if (c.row_weight_grads) expect_matrix(grads);
    }
    release_buffers();
}

/* Copies each gradient that is close enough into the host's matrix, so that the gaps can be compared as well. */
static void expect_weight_grads(const matrix *grads, const float *errors) {
    const matrix_shape shape = grads->shape;
    const int64_t stride = shape.width + shape.gap;
    const float *got = to_host(grads->device, sizeof(float) * (size_t)(shape.rows * stride - shape.gap));
    float *want = grads->host;
    for (int64_t row = 0; row < shape.rows; row++)
        for (int64_t i = row * stride; i < row * stride + shape.width; i++) {
            expect(is_close(got[i], want[i], errors[i]), "weight gradient %ld is %g, not %g", i, got[i], want[i]);
            want[i] = got[i];
        }
    expect_matrix(*grads);
}

void check_backward(gather_case c) {
    const gather_types types = c.instance->types;
    const routing r = begin(c);
    const matrix out_grad = input(c, types.out, r.host.tokens, r.live_tokens), weights = weights_of(c, &r);
    const matrix in = c.no_weight_grads ? (matrix){0} : input(c, types.in, r.host.rows, r.live_rows);
    const matrix in_grad = c.no_in_grad ? (matrix){0} : output(c, types.in, r.host.rows);
    const matrix_shape grads_shape = weights_shape(&r.host, sizeof(float), c.dense);
    const matrix grads = c.no_weight_grads ? (matrix){0} : poisoned_matrix(grads_shape);
    const matrix out_grad_scale = floats(c.scaled, 1), in_scale = floats(c.scaled, 1),
                 in_grad_scale = floats(c.scaled, 1);
#define PARAMS(side)                                                                                                   \
    {                                                                                                                  \
        .map = r.side, .weights = {weights.side, weights.stride, c.dense}, .width = c.width,                           \
        .factor = c.scaled ? 0.3F : 0, .out_grad = out_grad.side, .out_grad_stride = out_grad.stride,                  \
        .out_grad_scale = out_grad_scale.side, .in = in.side, .in_stride = in.stride, .in_scale = in_scale.side,       \
        .in_grad = in_grad.side, .in_grad_stride = in_grad.stride, .in_grad_scale = in_grad_scale.side,                \
        .weight_grads = grads.side, .weight_grads_stride = grads.stride                                                \
    }
    const moe_gather_backward_params on_device = PARAMS(device), on_host = PARAMS(host);
#undef PARAMS
    expect_ok(c.instance->backward(&on_device, default_launch));
    expect_cuda(cudaDeviceSynchronize());
    if (!c.corrupt) {
        float *errors = c.no_weight_grads ? NULL : poisoned_matrix(grads_shape).host;
        reference_gather_backward(&on_host, types, errors);
        if (!c.no_in_grad) expect_matrix(in_grad);
        if (!c.no_weight_grads) expect_weight_grads(&grads, errors);
    }
    release_buffers();
}
