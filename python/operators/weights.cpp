// Expert weights: reading them from tensors, and making them at load time.
#include "settings.h"

// FP8's come first, in the order of moe_fp8_scaling.
constexpr words format_words = {"fp8_block", "fp8_fused_block", "fp8_row",    "fp8_tensor", "mxfp4", "nvfp4", "int4",
                                "int8",      "int4_signed",     "int8_signed"};
constexpr int fp8_words = MOE_FP8_TENSOR + 1, unsigned_words = 8, signed_words = 2;

// Takes "str format, int group".
static moe_expert_weights read_format(call &c) {
    moe_expert_weights w = {};
    int word = c.next_word(format_words);
    w.signed_codes = word >= unsigned_words;
    if (w.signed_codes) word -= signed_words;
    w.format = word < 0           ? MOE_FORMAT_16_BIT
               : word < fp8_words ? MOE_FORMAT_FP8
                                  : moe_weight_format(MOE_FORMAT_MXFP4 + word - fp8_words);
    w.fp8_scaling = moe_fp8_scaling(w.format == MOE_FORMAT_FP8 ? word : 0);
    w.group = c.next_int();
    return w;
}

static const char *word_of(const moe_expert_weights &w) {
    const moe_weight_format format = moe_format_of(&w);
    if (format == MOE_FORMAT_16_BIT) return nullptr;
    if (format == MOE_FORMAT_FP8) return format_words.begin()[w.fp8_scaling];
    return format_words.begin()[format - MOE_FORMAT_MXFP4 + fp8_words + (w.signed_codes ? signed_words : 0)];
}

stored_weights read_weights(call &c) {
    const stored_weights w = {c.next_tensor(), c.next_tensor(), c.next_tensor(), c.next_tensor(),
                              c.next_tensor(), c.next_tensor(), read_format(c)};
    expect_shape(w.data, {any, any, any});
    return w;
}

static int weights_per_element(const stored_weights &w) {
    return w.format.format == MOE_FORMAT_16_BIT || w.format.format == MOE_FORMAT_FP8
               ? 1
               : w.data.element_bytes * 8 / moe_format_bits(w.format.format);
}

int32_t stored_weights::in() const {
    return narrow(data.name, " has rows of ", data.sizes[2] * weights_per_element(*this));
}

// The stable ABI has no names for float8_e8m0fnu and float4_e2m1fn_x2, so the caller views them as bytes.
constexpr dtypes code_types = {dtype::uint8, dtype::int8, dtype::int32};
// In the order of moe_weight_scale_type, from MOE_WEIGHT_SCALE_F32 on.
constexpr dtypes scale_types = {dtype::float32, dtype::bfloat16, dtype::float16, dtype::uint8, dtype::float8_e4m3fn};

// Any view whose rows start on 16 bytes is read in place.
static void place_data(call &c, const stored_weights &stored, moe_expert_weights &w) {
    tensor t = stored.data;
    const int64_t vector = 16 / t.element_bytes;
    const bool rows_fit = t.strides[2] == 1 && t.strides[1] >= t.sizes[2] && t.strides[1] % vector == 0;
    const bool experts_fit =
        t.sizes[0] == 1 || (t.strides[0] >= t.sizes[1] * t.strides[1] && t.strides[0] % vector == 0);
    if (!rows_fit || !experts_fit || !moe_is_aligned(t.data, 16)) t = c.copy(t, t.type, vector);
    w.data = t.data;
    w.row_stride = t.strides[1] * weights_per_element(stored);
    w.expert_stride = t.sizes[0] == 1 ? 0 : t.strides[0] * weights_per_element(stored);
}

static shape scales_shape(const moe_expert_weights &w, moe_weights_shape s) {
    const int32_t in = moe_weights_in(s);
    return {s.experts, moe_scale_rows(&w, moe_weights_out(s), moe_weights_halves(s)),
            moe_ceil_div(in, moe_max(moe_group_of(&w, in), 1))};
}

// Checkpoints leave out axes of size 1, and may give gate and up an axis.
static const void *checked_scales(call &c, const tensor &t, const shape &wanted) {
    if (!t) return nullptr;
    expect_shape(t, {});
    if (t.sizes[0] != wanted[0] || t.elements() != wanted[0] * wanted[1] * wanted[2] ||
        (wanted[2] > 1 && t.size(-1) != wanted[2]))
        raise_shape_error(t, wanted);
    return c.dense(t, 4).data;
}

moe_expert_weights checked_weights(call &c, const stored_weights &stored, moe_weights_shape s, dtype type) {
    moe_expert_weights w = stored.format;
    const int32_t out = moe_weights_out(s), in = moe_weights_in(s), packed = weights_per_element(stored);
    if (w.format == MOE_FORMAT_16_BIT)
        expect_type(stored.data, {type});
    else if (w.format == MOE_FORMAT_FP8)
        expect_type(stored.data, {dtype::float8_e4m3fn});
    else
        expect_type(stored.data, code_types);
    expect_shape(stored.data, {s.experts, out, in / packed});
    if (in % packed) c.check(MOE_EXPERTS_BAD_HIDDEN);
    place_data(c, stored, w);
    if (stored.bias) w.bias = c.input(stored.bias, {type}, {s.experts, out}).data;
    if (w.format == MOE_FORMAT_16_BIT && !stored.scales) return w;

    expect_type(stored.scales, scale_types);
    expect_type(stored.shifts, {stored.scales.type});
    for (int i = 0; i < int(scale_types.size()); i++)
        if (scale_types.begin()[i] == stored.scales.type)
            w.scale_type = moe_weight_scale_type(MOE_WEIGHT_SCALE_F32 + i);
    if (w.format == MOE_FORMAT_NVFP4 && stored.scales.type == dtype::uint8) w.scale_type = MOE_WEIGHT_SCALE_E4M3;
    const shape scales = scales_shape(w, s);
    w.scales = checked_scales(c, stored.scales, scales);
    w.shifts = checked_scales(c, stored.shifts, scales);
    w.zeros = c.input(stored.zeros, {dtype::int32}, {s.experts, out * moe_format_bits(w.format) / 32, scales[2]}).data;
    expect_type(stored.global_scales, {dtype::float32});
    w.global_scales =
        static_cast<const float *>(checked_scales(c, stored.global_scales, {s.experts, moe_weights_halves(s), 1}));
    return w;
}

expert_weights checked_experts(call &c, const stored_weights &up, const stored_weights &down, moe_activation activation,
                               int32_t hidden, dtype type) {
    expert_weights e = {down.data.size(0), hidden, down.in(), {}, {}, activation};
    if (e.intermediate > MOE_MOST_EXPERT_WIDTH) c.check(MOE_EXPERTS_BAD_INTERMEDIATE);
    e.down = checked_weights(c, down, {MOE_PROJECTION_DOWN, e.count, hidden, e.intermediate, activation.gate}, type);
    e.up = checked_weights(c, up, {MOE_PROJECTION_UP, e.count, hidden, e.intermediate, activation.gate}, type);
    return e;
}

expert_weights read_experts(call &c, const tensor &x) {
    const stored_weights up = read_weights(c), down = read_weights(c);
    moe_activation activation = {};
    activation.function =
        moe_activation_function(c.next_word({"silu", "gelu", "gelu_tanh", "relu2", "gpt_oss", "situ"}));
    activation.gate = moe_gate_layout(c.next_word(gate_words));
    activation.limit = c.next_float();
    return checked_experts(c, up, down, activation, x.size(-1), x.type);
}

// A PROJECTION's values, as results. Each array is copied out of the packed buffer, to be a tensor like any other.
#define WEIGHTS_RESULT "Tensor?, Tensor?, Tensor?, Tensor?, Tensor?, Tensor?, str?, int"
static void output_weights(call &c, const moe_expert_weights &w, moe_weights_shape s, dtype type) {
    const moe_weight_format format = moe_format_of(&w);
    const int32_t out = moe_weights_out(s), bits = moe_format_bits(format), packed = bits == 4 ? 2 : 1;
    const dtype code = bits == 16                 ? type
                       : format == MOE_FORMAT_FP8 ? dtype::float8_e4m3fn
                       : w.signed_codes           ? dtype::int8
                                                  : dtype::uint8;
    const dtype scale = w.scales ? scale_types.begin()[moe_scale_type_of(&w) - MOE_WEIGHT_SCALE_F32] : type;
    const shape scales = scales_shape(w, s);
    c.output_optional_copy(w.data, code, {s.experts, out, moe_weights_in(s) / packed}, w.row_stride / packed);
    c.output_optional_copy(w.bias, type, {s.experts, out}, 0);
    c.output_optional_copy(w.scales, scale, scales, 0);
    c.output_optional_copy(w.zeros, dtype::int32, {s.experts, out * bits / 32, scales[2]}, 0);
    c.output_optional_copy(w.shifts, scale, scales, 0);
    c.output_optional_copy(w.global_scales, dtype::float32, {s.experts, moe_weights_halves(s)}, 0);
    c.output_word(word_of(w));
    c.output_number(w.group);
}

static dtype read_half(call &c) { return halves.begin()[c.next_word({"torch.bfloat16", "torch.float16"})]; }

// "PROJECTION, str gate_up, str dtype"
static dtype read_source(call &c, moe_expert_weights &weights, moe_weights_shape &s) {
    const stored_weights stored = read_weights(c);
    const auto gate = moe_gate_layout(c.next_word(gate_words));
    const dtype type = read_half(c);
    s = {MOE_PROJECTION_UP, stored.data.size(0), stored.in(), stored.data.size(1) / (gate == MOE_GATE_NONE ? 1 : 2),
         gate};
    weights = checked_weights(c, stored, s, type);
    return type;
}

static void quantize_weights(call &c) {
    moe_quant_weights_params p = {};
    const dtype type = read_source(c, p.weights, p.shape);
    const moe_expert_weights target = read_format(c);
    if (target.signed_codes) c.check(MOE_WEIGHTS_BAD_FORMAT);
    p.format = target.format, p.fp8_scaling = target.fp8_scaling, p.group = target.group;
    p.scale_type = moe_weight_scale_type(c.next_word({"torch.float32", "torch.bfloat16", "torch.float16",
                                                      "torch.float8_e8m0fnu", "torch.float8_e4m3fn"}) +
                                         1);
    p.zero_points = c.next_bool();
    p.out_bytes = moe_quant_weights_bytes(&p);
    p.out = c.scratch_bytes(p.out_bytes);
    c.run(expert_launchers_for("dtype", type).quant_weights, p);
    output_weights(c, moe_quant_weights_result(&p), p.shape, type);
}

static void dequantize_weights(call &c) {
    moe_dequant_weights_params p = {};
    const dtype type = read_source(c, p.weights, p.shape);
    p.out = c.output(type, {p.shape.experts, moe_weights_out(p.shape), moe_weights_in(p.shape)}).data;
    c.run(expert_launchers_for("dtype", type).dequant_weights, p);
}

static void convert_weights(call &c) {
    moe_convert_weights_params p = {};
    p.layout = moe_checkpoint_layout(c.next_word({"gptq", "gptq_v2", "awq", "q8_0", "q4_k"}) + MOE_LAYOUT_GPTQ);
    const bool gguf = p.layout >= MOE_LAYOUT_Q8_0, awq = p.layout == MOE_LAYOUT_AWQ;
    const tensor codes = c.next_input({gguf ? dtype::uint8 : dtype::int32}, {any, any, any});
    p.bits = c.next_int(), p.group = c.next_int(), p.act_order = c.next_bool();

    const int64_t per_word = p.bits == 8 ? 4 : 8,
                  block_bytes = p.layout == MOE_LAYOUT_Q8_0 ? MOE_Q8_0_BYTES : MOE_Q4_K_BYTES;
    if (gguf && codes.sizes[2] % block_bytes) c.check(MOE_WEIGHTS_PARTIAL_BLOCK);
    const int64_t out = gguf ? codes.sizes[1] : codes.sizes[2] * (awq ? per_word : 1);
    const int64_t in =
        gguf ? codes.sizes[2] / block_bytes * moe_gguf_block(p.layout) : codes.sizes[1] * (awq ? 1 : per_word);
    p.shape = {MOE_PROJECTION_DOWN, codes.size(0), narrow("codes", " has a width of ", out),
               narrow("codes", " has a width of ", in), MOE_GATE_NONE};
    const int64_t groups = p.group > 0 ? moe_ceil_div(in, p.group) : 1;
    const tensor scales = c.next_input(floats, {p.shape.experts, groups, out});
    p.codes = codes.data, p.scales = scales.data;
    p.zeros = c.next_input({dtype::int32}, {p.shape.experts, groups, out / per_word}).data;
    if (scales) p.scale_type = moe_weight_scale_type(MOE_WEIGHT_SCALE_F32 + int(scales.type));

    p.out_bytes = moe_convert_weights_bytes(&p);
    p.out = c.scratch_bytes(p.out_bytes);
    c.run(moe_torch_convert_weights, p);
    output_weights(c, moe_convert_weights_result(&p), p.shape, dtype::float16);
}

static void shard_weights(call &c) {
    const stored_weights up = read_weights(c), down = read_weights(c);
    const moe_activation activation = {MOE_SILU, moe_gate_layout(c.next_word(gate_words)), 0};
    const dtype type = read_half(c);
    const expert_weights e = checked_experts(c, up, down, activation, down.data.size(1), type);
    moe_shard_weights_params p = {};
    p.experts = e.count, p.hidden = e.hidden, p.intermediate = e.intermediate, p.gate = activation.gate;
    p.up = e.up, p.down = e.down;
    p.rank = c.next_int(), p.ranks = c.next_int();
    p.out_bytes = moe_shard_weights_bytes(&p);
    p.out = c.scratch_bytes(p.out_bytes);
    c.run(moe_torch_shard_weights, p);
    const moe_shard shard = moe_shard_weights_result(&p);
    output_weights(c, shard.up, moe_shard_shape(&p, MOE_PROJECTION_UP, shard.intermediate), type);
    output_weights(c, shard.down, moe_shard_shape(&p, MOE_PROJECTION_DOWN, shard.intermediate), type);
}

// clang-format off
static const operation operations[] = {
    {"quantize_weights(" PROJECTION("weights") ", str gate_up, str dtype, str format, int group, str? scale_dtype, "
     "bool zero_points) -> (" WEIGHTS_RESULT ")", quantize_weights},
    {"dequantize_weights(" PROJECTION("weights") ", str gate_up, str dtype) -> Tensor", dequantize_weights},
    {"convert_weights(str layout, Tensor codes, int bits, int group, bool act_order, Tensor? scales, Tensor? zeros) -> ("
     WEIGHTS_RESULT ")", convert_weights},
    {"shard_weights(" PROJECTION("up") ", " PROJECTION("down") ", str gate_up, str dtype, int rank, int ranks) -> ("
     WEIGHTS_RESULT ", " WEIGHTS_RESULT ")", shard_weights},
};
// clang-format on
