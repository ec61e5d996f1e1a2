// Moving rows, and quantising them.
#include "settings.h"

// A row for each slot.
static moe_row_map row_map_of(const tensor &slot_to_row) {
    moe_row_map map = {};
    map.tokens = slot_to_row.rows(), map.top_k = slot_to_row.size(-1);
    map.rows = narrow(slot_to_row.name, " has a count of slots of ", slot_to_row.elements());
    map.slot_to_row = slot_to_row.as<int32_t>();
    return map;
}

static void permute(call &c) {
    const tensor x = c.next_input(floats), slots = c.next_input({dtype::int32});
    expect_shape(x, slots.leading() + any);
    moe_permute_params p = {};
    p.map = row_map_of(slots), p.width = x.size(-1), p.in = x.data;
    p.out = c.output(x.type, {p.map.rows, p.width}).data;
    c.run(copy_launchers_for(x.element_bytes).permute, p);
}

static void gather(call &c) {
    const tensor rows = c.next_input(floats), slots = c.next_input({dtype::int32});
    moe_gather_params p = {};
    p.map = row_map_of(slots);
    expect_shape(rows, {p.map.rows, any});
    p.width = rows.size(1), p.in = rows.data;
    p.weights.data = c.next_converted(floats, slots.all()).data;
    p.out = c.output(rows.type, slots.leading() + p.width).data;
    c.run(row_launchers_for(rows.name, rows.type).gather, p);
}

// The weights' gradients are wanted if the rows are given.
static void gather_backward(call &c) {
    const tensor out_grad = c.next_input(floats), slots = c.next_input({dtype::int32});
    expect_shape(out_grad, slots.leading() + any);
    moe_gather_backward_params p = {};
    p.map = row_map_of(slots), p.width = out_grad.size(-1), p.out_grad = out_grad.data;
    p.weights.data = c.next_converted(floats, slots.all()).data;
    const tensor rows = c.next_input({out_grad.type}, {p.map.rows, p.width});
    p.in = rows.data;
    p.in_grad = output_if(c, c.next_bool(), out_grad.type, {p.map.rows, p.width}).data;
    p.weight_grads = output_if(c, bool(rows), dtype::float32, slots.all()).as<float>();
    c.run(row_launchers_for(out_grad.name, out_grad.type).gather_backward, p);
}

static void reorder_chunks(call &c) {
    const tensor rows = c.next_input(floats, {any, any}), sizes = c.next_converted(integers, {any});
    moe_reorder_chunks_params p = {};
    p.rows = rows.size(0), p.width = rows.size(1), p.in = rows.data;
    p.chunks = sizes.size(0), p.sizes = sizes.data, p.order = c.next_converted(integers, sizes.all()).data;
    p.out = c.output(rows.type, rows.all()).data;
    p.row_map = c.output(dtype::int32, {p.rows}).as<int32_t>();
    c.run(copy_launchers_for(rows.element_bytes).reorder_chunks, p);
}

static void restore_chunks(call &c) {
    const tensor rows = c.next_input(floats, {any, any});
    moe_restore_chunks_params p = {};
    p.rows = rows.size(0), p.width = rows.size(1), p.in = rows.data;
    p.row_map = c.next_input({dtype::int32}, {p.rows}).as<int32_t>();
    p.out = c.output(rows.type, rows.all()).data;
    c.run(copy_launchers_for(rows.element_bytes).restore_chunks, p);
}

// Takes "int group", where 0 is a whole row, and returns the shape of the scales.
static shape read_group(call &c, const tensor &rows, moe_scales &scales) {
    const int32_t group = c.next_int();
    if (group < 0) raise_value_error("group is negative");
    scales.group = group ? group : int32_t(MOE_WHOLE_ROW);
    return rows.leading() + (group ? moe_ceil_div(rows.size(-1), group) : 1);
}

static void quant(call &c) {
    const tensor x = c.next_input(floats);
    const bool fp8 = c.next_word({"torch.float8_e4m3fn", "torch.int8"}) == 0;
    moe_quant_params p = {};
    p.rows = x.rows(), p.width = x.size(-1), p.in = x.data;
    p.out = c.output(fp8 ? dtype::float8_e4m3fn : dtype::int8, x.all()).data;
    p.scales.data = c.output(dtype::float32, read_group(c, x, p.scales)).data;
    p.scales.power_of_two = c.next_bool();
    const row_launchers &launchers = row_launchers_for(x.name, x.type);
    c.run(fp8 ? launchers.quant_fp8 : launchers.quant_int8, p);
}

static void dequant(call &c) {
    const tensor codes = c.next_input({dtype::float8_e4m3fn, dtype::int8});
    const dtype type = floats.begin()[c.next_word({"torch.float32", "torch.bfloat16", "torch.float16"})];
    moe_dequant_params p = {};
    p.rows = codes.rows(), p.width = codes.size(-1), p.in = codes.data;
    const shape scales = read_group(c, codes, p.scales);
    p.scales.data = c.next_input({dtype::float32}, scales).data;
    p.out = c.output(type, codes.all()).data;
    const row_launchers &launchers = row_launchers_for("dtype", type);
    c.run(codes.type == dtype::int8 ? launchers.dequant_int8 : launchers.dequant_fp8, p);
}

static const operation operations[] = {
    {"permute(Tensor x, Tensor slot_to_row) -> Tensor", permute},
    {"gather(Tensor rows, Tensor slot_to_row, Tensor? weights) -> Tensor", gather},
    {"gather_backward(Tensor out_grad, Tensor slot_to_row, Tensor? weights, Tensor? rows, bool want_rows) -> "
     "(Tensor, Tensor)",
     gather_backward},
    {"reorder_chunks(Tensor rows, Tensor sizes, Tensor order) -> (Tensor, Tensor)", reorder_chunks},
    {"restore_chunks(Tensor rows, Tensor row_map) -> Tensor", restore_chunks},
    {"quant(Tensor x, str dtype, int group, bool power_of_two) -> (Tensor, Tensor)", quant},
    {"dequant(Tensor codes, str dtype, int group, Tensor scales) -> Tensor", dequant},
};
