#include "reference/gather.h"

#include <math.h>
#include <stdlib.h>

static float or_one(const float *value) { return value ? *value : 1; }

static float load(number_type type, const void *rows, int64_t stride, int64_t width, int64_t row, int64_t column) {
    return (float)number_load(type, rows, row * (stride ? stride : width) + column);
}

static void store(number_type type, void *rows, int64_t stride, int64_t width, int64_t row, int64_t column,
                  float value) {
    number_store(type, rows, row * (stride ? stride : width) + column, value);
}

static int64_t grads_stride(const moe_row_map *map, bool dense, int64_t stride) {
    return stride ? stride : reference_weights_width(map, dense);
}

static void clear_grads(const moe_row_map *map, bool dense, int64_t stride, float *grads) {
    const int64_t width = reference_weights_width(map, dense);
    if (!grads) return;
    for (int64_t token = 0; token < (width ? map->tokens : 1); token++)
        for (int64_t i = 0; i < (width ? width : map->slots); i++) grads[token * stride + i] = 0;
}

void reference_gather(const moe_gather_params *p, gather_types types) {
    const float factor = (p->factor == 0 ? 1 : p->factor) * or_one(p->in_scale);
    float *sums = malloc(sizeof *sums * (size_t)p->width);
    if (!sums) abort();
    const int64_t stride = grads_stride(&p->map, p->weights.dense, p->weight_grads_stride);
    clear_grads(&p->map, p->weights.dense, stride, p->weight_grads);
    for (int64_t token = 0; token < p->map.tokens; token++) {
        for (int64_t i = 0; i < p->width; i++) sums[i] = 0;
        for (int64_t j = 0; j < reference_slot_count(&p->map, token); j++) {
            const reference_slot slot = reference_slot_at(&p->map, p->weights.dense, token, j);
            if (slot.row < 0) continue;
            if (p->weight_grads)
                p->weight_grads[token * stride + slot.column] +=
                    (float)number_load(types.weight, p->row_weight_grads, slot.row);
            const float weight = reference_weight(&p->map, &p->weights, types.weight, token, slot);
            for (int64_t i = 0; i < p->width; i++)
                sums[i] = fmaf(weight, load(types.in, p->in, p->in_stride, p->width, slot.row, i), sums[i]);
        }
        for (int64_t i = 0; i < p->width; i++) {
            float value = sums[i] * factor;
            if (p->addend)
                value = fmaf(p->addend_factors ? p->addend_factors[token] : 1,
                             load(types.addend, p->addend, p->addend_stride, p->width, token, i), value);
            if (p->residual) value += load(types.addend, p->residual, p->residual_stride, p->width, token, i);
            store(types.out, p->out, p->out_stride, p->width, token, i, value * (1 / or_one(p->out_scale)));
        }
    }
    free(sums);
}

static void differentiate_slot(const moe_gather_backward_params *p, gather_types types, int64_t token,
                               reference_slot slot, float *errors) {
    const float factor = (p->factor == 0 ? 1 : p->factor) * or_one(p->out_grad_scale);
    const float weight =
        reference_weight(&p->map, &p->weights, types.weight, token, slot) * (factor * (1 / or_one(p->in_grad_scale)));
    double dot = 0, size = 0;
    for (int64_t i = 0; i < p->width; i++) {
        const float grad = load(types.out, p->out_grad, p->out_grad_stride, p->width, token, i);
        if (p->weight_grads) {
            const double term = (double)grad * load(types.in, p->in, p->in_stride, p->width, slot.row, i) * factor *
                                or_one(p->in_scale);
            dot += term, size += fabs(term);
        }
        if (p->in_grad) store(types.in, p->in_grad, p->in_grad_stride, p->width, slot.row, i, grad * weight);
    }
    const int64_t stride = grads_stride(&p->map, p->weights.dense, p->weight_grads_stride);
    if (p->weight_grads) p->weight_grads[token * stride + slot.column] += (float)dot;
    if (p->weight_grads && errors) errors[token * stride + slot.column] += (float)(size * 0x1p-20);
}

void reference_gather_backward(const moe_gather_backward_params *p, gather_types types, float *errors) {
    const int64_t stride = grads_stride(&p->map, p->weights.dense, p->weight_grads_stride);
    clear_grads(&p->map, p->weights.dense, stride, p->weight_grads);
    clear_grads(&p->map, p->weights.dense, stride, errors);
    for (int64_t token = 0; token < p->map.tokens; token++)
        for (int64_t j = 0; j < reference_slot_count(&p->map, token); j++) {
            const reference_slot slot = reference_slot_at(&p->map, p->weights.dense, token, j);
            if (slot.row >= 0) differentiate_slot(p, types, token, slot, errors);
        }
    for (int64_t expert = 0; expert < p->map.experts && p->in_grad; expert++) {
        const reference_rows padding = reference_padding(&p->map, expert);
        for (int64_t row = padding.first; row < padding.end; row++)
            for (int64_t i = 0; i < p->width; i++) store(types.in, p->in_grad, p->in_grad_stride, p->width, row, i, 0);
    }
}
