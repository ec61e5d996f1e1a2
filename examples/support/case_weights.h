// A projection's tensors, from a case's files. They stay as the checkpoint had them.
#pragma once

#include "case_config.h"
#include "case_files.h"

static inline moe_weights_shape shape_of(const moe_layer_params *p, moe_projection projection) {
    const moe_weights_shape shape = {projection, p->gating.experts, p->hidden, p->intermediate, p->activation.gate};
    return shape;
}

static inline file_path array_name(moe_weights_shape shape, const char *kind, const char *suffix) {
    file_path name;
    snprintf(name.text, sizeof name.text, "%s_%s.%s", kind, shape.projection == MOE_PROJECTION_UP ? "up" : "down",
             suffix);
    return name;
}

// Sets the scales' type from their file's extension, and returns its name.
static inline file_path find_scales(const char *folder, moe_weights_shape shape, moe_expert_weights *w) {
    const char *const suffixes[] = {"scales.TYPE", "scales.f32",  "scales.bf16",
                                    "scales.f16",  "scales.e8m0", "scales.e4m3"};
    for (int type = MOE_WEIGHT_SCALE_F32; type <= MOE_WEIGHT_SCALE_E4M3; type++) {
        const file_path name = array_name(shape, "w", suffixes[type]);
        if (!has_file(folder, name.text)) continue;
        if (w->scale_type)
            fail("%s has both %s and %s", folder, array_name(shape, "w", suffixes[w->scale_type]).text, name.text);
        w->scale_type = (moe_weight_scale_type)type;
    }
    const file_path name = array_name(shape, "w", suffixes[w->scale_type]);
    if (!w->scale_type) fail("%s/%s is missing; TYPE is f32, bf16, f16, e8m0 or e4m3", folder, name.text);
    return name;
}

static inline int64_t codes_bytes(moe_checkpoint_layout layout, const moe_expert_weights *w, moe_weights_shape shape) {
    if (layout < MOE_LAYOUT_Q8_0) return moe_weights_array_bytes(w, shape, MOE_ARRAY_DATA);
    if (moe_weights_in(shape) % moe_gguf_block(layout)) must(MOE_WEIGHTS_PARTIAL_BLOCK);
    return moe_gguf_bytes(layout, shape);
}

// In a layout that is still to be converted, the arrays have the sizes that they will keep, but for GGUF's blocks.
static inline moe_expert_weights read_weights(const char *folder, const case_config *config, moe_weights_shape shape) {
    const case_format stored = config->stored;
    const bool quantised = stored.format != MOE_FORMAT_16_BIT;
    moe_expert_weights w;
    memset(&w, 0, sizeof w);
    w.format = stored.format, w.fp8_scaling = stored.fp8_scaling, w.group = config->group;
    w.data = read_array(folder, array_name(shape, "w", quantised ? "codes" : "bf16").text,
                        codes_bytes(stored.layout, &w, shape));
    w.bias = read_optional_array(folder, array_name(shape, "b", "bf16").text,
                                 moe_weights_array_bytes(&w, shape, MOE_ARRAY_BIAS));
    if (!quantised) return w;

    const file_path order = array_name(shape, "w", "g_idx");
    if (has_array(folder, order.text)) fail("%s/%s: %s", folder, order.text, moe_status_message(MOE_WEIGHTS_ACT_ORDER));
    if (stored.layout < MOE_LAYOUT_Q8_0) {
        const file_path name = find_scales(folder, shape, &w);
        w.scales = read_array(folder, name.text, moe_weights_array_bytes(&w, shape, MOE_ARRAY_SCALES));
    }
    w.zeros = read_optional_array(folder, array_name(shape, "w", "zeros").text,
                                  moe_weights_array_bytes(&w, shape, MOE_ARRAY_ZEROS));
    w.global_scales = (const float *)read_optional_array(folder, array_name(shape, "w", "global.f32").text,
                                                         moe_weights_array_bytes(&w, shape, MOE_ARRAY_GLOBAL_SCALES));
    // AWQ and GPTQ always store zero points, and NVFP4 global scales, so a case without them has lost a file.
    const bool needs_zeros = stored.layout && stored.layout < MOE_LAYOUT_Q8_0;
    if ((needs_zeros && !w.zeros) || (w.format == MOE_FORMAT_NVFP4 && !w.global_scales))
        fail("%s/%s is missing", folder, array_name(shape, "w", needs_zeros ? "zeros" : "global.f32").text);
    return w;
}
