// Runs one MoE layer on a case: a folder of raw arrays, as docs/cases.md describes. Link it with layer_instance.cu.
//
//     layer CASE_DIR [OUT_DIR] [--fp8]
#include "support/case_padding.h"
#include "support/case_weights.h"
#include "support/report.h"

#include <moe/weights.cuh>

using bf16 = __nv_bfloat16;

MOE_DECLARE(run_layer, layer);

// From GPTQ, AWQ or GGUF into a format that the layer reads.
static moe_expert_weights converted(const moe_expert_weights &stored, moe_checkpoint_layout layout,
                                    moe_weights_shape shape) {
    moe_convert_weights_params p = {};
    p.shape = shape, p.layout = layout;
    p.codes = stored.data, p.scales = stored.scales, p.zeros = stored.zeros;
    p.scale_type = stored.scale_type, p.bits = moe_format_bits(stored.format), p.group = stored.group;
    p.out_bytes = moe_convert_weights_bytes(&p);
    p.out = allocate(p.out_bytes);
    must(moe_convert_weights(&p, {}));
    moe_expert_weights result = moe_convert_weights_result(&p);
    result.bias = stored.bias;
    return result;
}

// FP8 codes with a scale for each 128 x 128 block, as most FP8 checkpoints have.
static moe_expert_weights in_block_fp8(const moe_expert_weights &weights, moe_weights_shape shape) {
    moe_quant_weights_params p = {};
    p.shape = shape, p.weights = weights, p.format = MOE_FORMAT_FP8;
    p.out_bytes = moe_quant_weights_bytes(&p);
    p.out = allocate(p.out_bytes);
    must(moe_quant_weights<bf16>(&p, {}));
    return moe_quant_weights_result(&p);
}

static moe_expert_weights load_weights(const char *folder, const case_config &config, moe_projection projection,
                                       bool fp8) {
    const moe_weights_shape shape = shape_of(&config.layer, projection);
    moe_expert_weights weights = read_weights(folder, &config, shape);
    if (config.stored.layout) weights = converted(weights, config.stored.layout, shape);
    if (fp8 && weights.format != MOE_FORMAT_FP8) weights = in_block_fp8(weights, shape);
    must(cudaDeviceSynchronize());
    return weights;
}

static moe_layer_params read_case(const char *folder, const case_config &config, bool fp8) {
    moe_layer_params p = config.layer;
    must(moe_layer_shape_check(&p));
    const int64_t tokens = p.gating.tokens, experts = p.gating.experts;
    p.in = read_array(folder, "x.bf16", 2 * tokens * p.hidden);
    p.gating.logits = read_array(folder, "logits.f32", 4 * tokens * experts);
    p.gating.select_bias = (const float *)read_optional_array(folder, "select_bias.f32", 4 * experts);
    p.addend = read_optional_array(folder, "shared.bf16", 2 * tokens * p.hidden);
    p.up = load_weights(folder, config, MOE_PROJECTION_UP, fp8);
    p.down = load_weights(folder, config, MOE_PROJECTION_DOWN, fp8);
    p.weight_only = p.up.format == MOE_FORMAT_FP8 && !fp8;
    return p;
}

static layer_results run(const moe_layer_params &layer) {
    moe_layer_params p = padded_layer(layer);
    const size_t tokens = p.gating.tokens, slots = tokens * p.gating.top_k, outputs = tokens * layer.hidden;
    const layer_results results = {(int32_t *)allocate(slots * sizeof(int32_t)),
                                   (float *)allocate(slots * sizeof(float)),
                                   (float *)allocate(outputs * sizeof(float))};
    p.gating.ids = results.ids;
    p.gating.weights = results.weights;
    p.out = allocate(tokens * p.hidden * sizeof(bf16));
    p.workspace_bytes = moe_layer_workspace_bytes(&p);
    p.workspace = allocate(p.workspace_bytes);

    must(run_layer(&p, {}));
    must(cudaDeviceSynchronize());
    const bf16 *out = (const bf16 *)resized_tokens(p.out, p.gating.tokens, p.hidden, layer.hidden);
    for (size_t i = 0; i < outputs; i++) results.output[i] = __bfloat162float(out[i]);
    return results;
}

int main(int argument_count, char **arguments) {
    const char *const usage = "usage: layer CASE_DIR [OUT_DIR] [--fp8]";
    const char *case_folder = nullptr, *out_folder = nullptr;
    bool fp8 = false;
    for (int i = 1; i < argument_count; i++) {
        if (!strcmp(arguments[i], "--fp8"))
            fp8 = true;
        else if (arguments[i][0] == '-' || !arguments[i][0] || out_folder)
            fail("unexpected argument '%s'; %s", arguments[i], usage);
        else
            (case_folder ? out_folder : case_folder) = arguments[i];
    }
    if (!case_folder) fail("%s", usage);

    const case_config config = read_config(path_in(case_folder, "config").text);
    const moe_layer_params p = read_case(case_folder, config, fp8);
    const int64_t slots = int64_t(p.gating.tokens) * p.gating.top_k, outputs = int64_t(p.gating.tokens) * p.hidden;
    layer_results expected = {};
    if (has_file(case_folder, "expected"))
        expected = {(int32_t *)read_array(case_folder, "expected/ids.i32", 4 * slots),
                    (float *)read_array(case_folder, "expected/weights.f32", 4 * slots),
                    (float *)read_array(case_folder, "expected/output.f32", 4 * outputs)};

    const layer_results results = run(p);
    if (out_folder) {
        write_array(out_folder, "ids.i32", results.ids, slots);
        write_array(out_folder, "weights.f32", results.weights, slots);
        write_array(out_folder, "output.f32", results.output, outputs);
    }
    printf("Ran %d tokens through %d of %d experts, %d x %d, in %s\n", p.gating.tokens, p.gating.top_k,
           p.gating.experts, p.hidden, p.intermediate, fp8 ? "FP8" : config.stored.name);
    print_load(results.ids, slots, p.gating.experts);
    return !expected.ids || print_errors(&p, results, expected, fp8 ? 0.15 : 1.2e-2) ? EXIT_SUCCESS : EXIT_FAILURE;
}
