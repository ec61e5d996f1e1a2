#include "experts/case.h"
#include "instances/experts.h"
#include "support/capture.h"

/* No call here launches anything, so nothing follows these pointers. */
static _Alignas(16) char memory[32];
static void *const aligned = memory, *const off_by_2 = memory + 2, *const off_by_8 = memory + 8;

#define up_bf16 experts_instance_for(MOE_FORMAT_16_BIT, false).up
#define down_f16 experts_instance_for(MOE_FORMAT_16_BIT, true).down
#define up_bf16_fp8 experts_instance_for(MOE_FORMAT_FP8, false).up
#define down_bf16_fp8 experts_instance_for(MOE_FORMAT_FP8, false).down

#define VALID_FIELDS                                                                                                   \
    .experts = 2, .hidden = 32, .intermediate = 48, .rows = 5, .offsets = aligned, .weights.data = aligned,            \
    .in = aligned, .out = memory + 16

/* `change` spoils the params `p`, which start as `valid`. */
#define expect_refused(call, valid, change, field)                                                                     \
    do {                                                                                                               \
        __typeof__(valid) p = valid;                                                                                   \
        change;                                                                                                        \
        expect_refusal(call(&p, launch), field);                                                                       \
    } while (0)

#define expect_common_refusals(call, valid)                                                                            \
    expect_refusal(call(NULL, launch), "params");                                                                      \
    expect_refusal(call(&valid, (moe_launch){launch.stream, 2}), "launch.flags");                                      \
    expect_refused(call, valid, p.experts = 0, "experts");                                                             \
    expect_refused(call, valid, p.hidden = 36, "hidden");                                                              \
    expect_refused(call, valid, p.hidden = MOE_MOST_EXPERT_WIDTH + 8, "hidden");                                       \
    expect_refused(call, valid, p.intermediate = 0, "intermediate");                                                   \
    expect_refused(call, valid, p.rows = -1, "rows");                                                                  \
    expect_refused(call, valid, p.offsets = NULL, "offsets");                                                          \
    expect_refused(call, valid, p.counts = off_by_2, "counts");                                                        \
    expect_refused(call, valid, p.weights.data = off_by_8, "weights.data");                                            \
    expect_refused(call, valid, p.weights.row_stride = 24, "weights.row_stride");                                      \
    expect_refused(call, valid, p.weights.row_stride = 52, "weights.row_stride");                                      \
    expect_refused(call, valid, p.weights.expert_stride = 64, "weights.expert_stride");                                \
    expect_refused(call, valid, p.weights.scales = aligned, "weights.scales");                                         \
    expect_refused(call, valid, p.weights.bias = off_by_8, "weights.bias");                                            \
    expect_refused(call, valid, p.in = NULL, "in is");                                                                 \
    expect_refused(call, valid, p.in_stride = -48, "in_stride");                                                       \
    expect_refused(call, valid, p.in_scales = aligned, "in_scales");                                                   \
    expect_refused(call, valid, p.out = off_by_8, "out is");                                                           \
    expect_refused(call, valid, p.out = aligned, "out is");                                                            \
    expect_refused(call, valid, p.tile_counter = off_by_2, "tile_counter");                                            \
    expect_refused(call, valid, p.weights.row_stride = INT64_MAX / 8 * 8, "weights.row_stride");                       \
    expect_refused(call, valid, p.weights.expert_stride = 1LL << 39, "weights.expert_stride");                         \
    expect_refused(call, valid, p.in_stride = 1LL << 62, "in_stride");                                                 \
    expect_refused(call, valid, p.out_stride = 1LL << 62, "out_stride");                                               \
    expect_refused(call, valid, p.out_stride = 50, "out_stride")

Test(refusals, up_names_the_field) {
    moe_up_params valid = {VALID_FIELDS};
    const moe_launch launch = begin_capture(0);
    expect_ok(moe_up_check(&valid));
    expect_common_refusals(up_bf16, valid);
    expect_refused(up_bf16, valid, p.activation.limit = -1, "activation.limit");
    expect_refused(up_bf16, valid, p.row_to_token = off_by_2, "row_to_token");
    expect_refused(up_bf16, valid, p.row_to_token = aligned, "tokens");
    expect_refused(up_bf16, valid, p.factors = off_by_2, "factors");
    expect_refused(up_bf16, valid, p.row_to_slot = aligned, "row_to_slot");
    expect_refused(up_bf16, valid, p.row_to_slot = aligned; p.factors = aligned, "slots");
    expect_refused(up_bf16, valid, p.out_scales = aligned, "out_scales");
    expect_refused(up_bf16, valid, p.pre_activation = off_by_8, "pre_activation");
    expect_refused(up_bf16, valid, p.pre_activation_stride = 48, "pre_activation_stride");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, down_names_the_field) {
    moe_down_params valid = {VALID_FIELDS};
    const moe_launch launch = begin_capture(0);
    expect_ok(moe_down_check(&valid));
    expect_common_refusals(down_f16, valid);
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, fp8_has_rules_of_its_own) {
    moe_up_params valid = {VALID_FIELDS, .weights.scales = aligned, .in_scales = aligned};
    const moe_launch launch = begin_capture(0);
    expect_ok(moe_up_check(&valid));
    expect_refused(up_bf16_fp8, valid, p.hidden = 24, "weights.row_stride");
    expect_refused(up_bf16_fp8, valid, p.hidden = 24; p.weights.row_stride = 32, "in_stride");
    expect_refused(up_bf16_fp8, valid, p.weights.fp8_scaling = MOE_FP8_FUSED_BLOCK, "in_scales");
    expect_refused(up_bf16_fp8, valid, p.intermediate = 40; p.out_scales = off_by_8, "out_stride");
    expect_refused(up_bf16_fp8, valid, p.in_stride = 40, "in_stride");
    expect_refused(up_bf16_fp8, valid, p.weights.scales = p.in_scales = NULL, "weights.scales");
    expect_refused(up_bf16_fp8, valid, p.in_scales = NULL; p.out_scales = aligned, "out_scales");
    expect_refused(up_bf16_fp8, valid, p.out_scales = aligned, "out_scales");
    if (!chip_has_fp8()) expect_refusal(up_bf16_fp8(&valid, launch), "sm_89");
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, each_format_names_what_does_not_fit_it) {
    const moe_launch launch = begin_capture(0);
    for (int format = MOE_FORMAT_FP8; format <= MOE_FORMAT_INT8; format++) {
        const experts_instance call = experts_instance_for(format, false);
        const bool integer = moe_format_is_integer(format), fp8 = format == MOE_FORMAT_FP8;
        moe_up_params valid = {VALID_FIELDS, .weights.format = format, .weights.scales = aligned,
                               .weights.scale_type = integer ? MOE_WEIGHT_SCALE_F16 : 0};
        expect_ok(moe_up_check(&valid));
        expect_refusal(up_bf16(&valid, launch), "weights.format");
        expect_refused(call.up, valid, p.weights.format = 7, "weights.format");
        expect_refused(call.up, valid, p.weights.scales = NULL, "weights.scales");
        expect_refused(call.up, valid, p.weights.scales = off_by_2, "weights.scales");
        expect_refused(call.up, valid, p.weights.row_stride = 40, "weights.row_stride");
        expect_refused(call.up, valid, p.weights.group = 48, "weights.group");
        expect_refused(call.up, valid, p.weights.scale_type = integer ? 0 : 6, "weights.scale_type");
        expect_refused(call.up, valid, p.weights.fp8_scaling = fp8 ? 4 : 1, "weights.fp8_scaling");
        expect_refused(call.up, valid, p.weights.global_scales = format == MOE_FORMAT_NVFP4 ? off_by_2 : aligned,
                       "weights.global_scales");
        expect_refused(call.up, valid, p.weights.zeros = aligned; p.weights.signed_codes = integer, "weights.zeros");
        expect_refused(call.up, valid, p.weights.shifts = aligned;
                       p.weights.zeros = integer ? aligned : NULL, "weights.shifts");
        if (!integer) expect_refused(call.up, valid, p.weights.signed_codes = true, "weights.signed_codes");
        if (fp8) continue;
        expect_refused(call.up, valid, p.in_scales = aligned, "in_scales");
        expect_refused(call.up, valid, p.hidden = 40, "hidden");
        const moe_down_params down = {.experts = 1, .hidden = 8, .intermediate = 40, .weights = valid.weights};
        expect_refusal(call.down(&down, launch), "intermediate");
    }
    cr_assert_eq(end_capture(launch).launches, 0);
}

Test(refusals, no_rows_succeed_with_null_pointers) {
    const moe_up_params up = {.experts = 3, .hidden = 16, .intermediate = 16};
    const moe_down_params down = {.experts = 3, .hidden = 16, .intermediate = 16};
    const moe_launch launch = begin_capture(0);
    expect_ok(up_bf16(&up, launch));
    expect_ok(down_bf16_fp8(&down, launch));
    cr_assert_eq(end_capture(launch).launches, 0);
}
