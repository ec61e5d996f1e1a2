#include "support/weights.h"

#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdio.h>

weights_recipe random_weights_recipe(moe_weight_format format) {
    static const int32_t groups[] = {0, 32, 32, 64, 96, 128, 128, 256};
    weights_recipe recipe = {.format = format};
    if (format == MOE_FORMAT_FP8) {
        recipe.scale_type = random_between(MOE_WEIGHT_SCALE_DEFAULT, MOE_WEIGHT_SCALE_E8M0);
        recipe.fp8_scaling = random_between(MOE_FP8_BLOCK, MOE_FP8_TENSOR);
    } else if (format == MOE_FORMAT_NVFP4) {
        recipe.global_scales = !one_in(4);
    } else if (moe_format_is_integer(format)) {
        recipe.scale_type = random_between(MOE_WEIGHT_SCALE_F32, MOE_WEIGHT_SCALE_E8M0);
        recipe.group = RANDOM_CHOICE(groups);
        recipe.zeros = one_in(3);
        recipe.shifts = !recipe.zeros && one_in(3);
        recipe.signed_codes = !recipe.zeros && one_in(3);
    }
    return recipe;
}

typedef struct buffer_sizes {
    size_t data, scales, zeros, global_scales, bias;
} buffer_sizes;

static buffer_sizes sizes_of(const weights_layout *layout, weights_shape shape) {
    const int64_t rows = (int64_t)shape.experts * shape.out;
    const int64_t extent =
        (shape.experts - 1) * layout->expert_stride + (shape.out - 1) * layout->row_stride + shape.in;
    return (buffer_sizes){.data = (size_t)(extent * layout->bits / 8),
                          .scales = (size_t)(shape.experts * layout->scale_rows * layout->groups * layout->scale_bytes),
                          .zeros = (size_t)(rows * layout->groups * layout->bits / 8),
                          .global_scales = (size_t)shape.experts * (size_t)layout->halves * sizeof(float),
                          .bias = (size_t)rows * 2};
}

static void *random_codes(const weights_layout *layout, weights_shape shape, double weight_size) {
    uint8_t *data = host_filled(sizes_of(layout, shape).data, POISON);
    for (int64_t row = 0; row < (int64_t)shape.experts * shape.out; row++) {
        const int64_t first = row / shape.out * layout->expert_stride + row % shape.out * layout->row_stride;
        uint8_t *bytes = data + first * layout->bits / 8;
        if (layout->format == MOE_FORMAT_16_BIT) {
            for (int i = 0; i < shape.in; i++)
                number_store(shape.type, bytes, i, weight_size * sqrt(12) * (random_uniform() - 0.5));
            continue;
        }
        for (int i = 0; i < shape.in * layout->bits / 8; i++) {
            bytes[i] = (uint8_t)random_bits();
            if (layout->format == MOE_FORMAT_FP8 && (bytes[i] & 0x7F) == 0x7F) bytes[i]--; /* was NaN */
        }
    }
    return data;
}

/* The root mean square of uniformly random codes. */
static double code_size(moe_weight_format format) {
    switch (format) {
    case MOE_FORMAT_FP8: return 100;
    case MOE_FORMAT_INT4: return 4.6;
    case MOE_FORMAT_INT8: return 74;
    default: return 2.9;
    }
}

/* A walk among three binades that never repeats the one to its left or above it, so even E8M0 neighbours differ. */
static void *random_scales(moe_weight_scale_type type, int64_t rows, int64_t columns, double size) {
    int *binades = host_zeros((size_t)(rows * columns) * sizeof(int));
    void *scales = host_zeros((size_t)(rows * columns * moe_scale_type_bytes(type)));
    if (type == MOE_WEIGHT_SCALE_E8M0) size = exp2(round(log2(size)));
    for (int64_t i = 0; i < rows * columns; i++) {
        do binades[i] = random_between(-1, 1);
        while ((i > 0 && binades[i] == binades[i - 1]) || (i >= columns && binades[i] == binades[i - columns]));
        weight_scale_store(type, scales, i, ldexp(size * (0.8 + 0.4 * random_uniform()), binades[i]));
    }
    return scales;
}

static void add_scales(moe_expert_weights *w, weights_recipe recipe, weights_shape shape, double weight_size) {
    const weights_layout layout = weights_layout_of(w, shape);
    const buffer_sizes sizes = sizes_of(&layout, shape);
    const int64_t rows = shape.experts * layout.scale_rows;
    /* The three binades raise the root mean square by 1.3, and random zeros by 1.4. */
    const double scale = weight_size / code_size(layout.format) / (recipe.zeros ? 1.8 : 1.3);
    const double block_scale = recipe.global_scales                ? 64
                               : layout.format == MOE_FORMAT_NVFP4 ? fmax(scale, 0x1p-8)
                                                                   : scale;
    w->scales = random_scales(layout.scale_type, rows, layout.groups, block_scale);
    if (recipe.global_scales)
        w->global_scales = random_scales(MOE_WEIGHT_SCALE_F32, shape.experts, layout.halves, scale / block_scale / 1.3);
    if (recipe.zeros) {
        uint8_t *zeros = host_zeros(sizes.zeros);
        for (size_t i = 0; i < sizes.zeros; i++) zeros[i] = (uint8_t)random_bits();
        w->zeros = zeros;
    }
    if (recipe.shifts) {
        void *shifts = host_zeros(sizes.scales);
        for (int64_t i = 0; i < rows * layout.groups; i++)
            weight_scale_store(layout.scale_type, shifts, i, weight_size * (random_uniform() - 0.5));
        w->shifts = shifts;
    }
}

moe_expert_weights random_weights(weights_recipe recipe, weights_shape shape) {
    moe_expert_weights w = {.format = recipe.format,
                            .scale_type = recipe.scale_type,
                            .fp8_scaling = recipe.fp8_scaling,
                            .group = recipe.group,
                            .signed_codes = recipe.signed_codes};
    const int64_t vector = 128 / weights_layout_of(&w, shape).bits;
    const int64_t row_stride = moe_round_up(shape.in, vector) + recipe.row_gap * vector;
    if (row_stride != shape.in) w.row_stride = row_stride;
    if (recipe.expert_gap) w.expert_stride = shape.out * row_stride + recipe.expert_gap * vector;

    const weights_layout layout = weights_layout_of(&w, shape);
    const double sum_size = recipe.sum_size ? recipe.sum_size : 1, weight_size = sum_size / sqrt(shape.in);
    w.data = random_codes(&layout, shape, weight_size);
    if (layout.format != MOE_FORMAT_16_BIT) add_scales(&w, recipe, shape, weight_size);
    if (recipe.bias) w.bias = random_array(shape.type, (int64_t)shape.experts * shape.out, sum_size);
    return w;
}

static moe_expert_weights copy_all_but_data(const moe_expert_weights *from, buffer_sizes sizes,
                                            void *copy(const void *, size_t)) {
    moe_expert_weights to = *from;
    if (from->scales) to.scales = copy(from->scales, sizes.scales);
    if (from->shifts) to.shifts = copy(from->shifts, sizes.scales);
    if (from->zeros) to.zeros = copy(from->zeros, sizes.zeros);
    if (from->global_scales) to.global_scales = copy(from->global_scales, sizes.global_scales);
    if (from->bias) to.bias = copy(from->bias, sizes.bias);
    return to;
}

moe_expert_weights weights_to_device(const moe_expert_weights *host, weights_shape shape) {
    const weights_layout layout = weights_layout_of(host, shape);
    moe_expert_weights device = copy_all_but_data(host, sizes_of(&layout, shape), to_device);
    char *data = device_unwritten(sizes_of(&layout, shape).data);
    const int rows_at_once = layout.row_stride == shape.in ? shape.out : 1;
    for (int expert = 0; expert < shape.experts; expert++)
        for (int row = 0; row < shape.out; row += rows_at_once) {
            const int64_t offset = (expert * layout.expert_stride + row * layout.row_stride) * layout.bits / 8;
            overwrite_device(data + offset, (const char *)host->data + offset,
                             (size_t)((int64_t)rows_at_once * shape.in * layout.bits / 8));
        }
    device.data = data;
    return device;
}

moe_expert_weights weights_to_host(const moe_expert_weights *device, weights_shape shape) {
    const weights_layout layout = weights_layout_of(device, shape);
    moe_expert_weights host = copy_all_but_data(device, sizes_of(&layout, shape), to_host);
    host.data = to_host(device->data, sizes_of(&layout, shape).data);
    return host;
}

const char *weights_description(const moe_expert_weights *w) {
    static const char *const formats[] = {"", "16-bit", "FP8", "MXFP4", "NVFP4", "int4", "int8"};
    static const char *const scale_types[] = {"no", "f32", "bf16", "f16", "E8M0", "E4M3"};
    static char text[200];
    snprintf(text, sizeof text, "%s (%s scales, fp8_scaling %d, group %d, strides %lld and %lld%s%s%s%s%s)",
             formats[moe_format_of(w)], scale_types[moe_scale_type_of(w)], w->fp8_scaling, w->group,
             (long long)w->row_stride, (long long)w->expert_stride, w->zeros ? ", zeros" : "",
             w->shifts ? ", shifts" : "", w->signed_codes ? ", signed" : "", w->global_scales ? ", global scales" : "",
             w->bias ? ", bias" : "");
    return text;
}
