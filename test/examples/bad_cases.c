/* examples/layer names what is wrong with a case, and writes nothing. It fails on a wrong result too. */
#include "shell.h"

TestSuite(bad_cases, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static void expect_after(const char *damage, const char *message) {
    expect_command(0, "", "rm -rf spoilt && cp -r case spoilt && cd spoilt && %s", damage);
    expect_command(1, message, "demo spoilt out");
}

static void expect_rejected(const char *damage, const char *message) {
    expect_after(damage, message);
    expect_command(0, "", "[ ! -e out ]");
}

Test(bad_cases, arguments) {
    expect_command(1, "usage", "demo");
    expect_command(1, "'--fp4'", "demo case --fp4");
    expect_command(1, "'third'", "demo case out third");
    expect_command(1, "nowhere/config: No such file", "demo nowhere");
    expect_command(1, "Not a directory", "demo case case/config");
}

Test(bad_cases, files) {
    expect_rejected("rm w_down.bf16", "w_down.bf16: No such file");
    expect_rejected("rm expected/ids.i32", "ids.i32: No such file");
    expect_rejected("truncate -s -2 x.bf16", "x.bf16 is too short");
    expect_rejected("echo >>logits.f32", "logits.f32 is too long");
    expect_rejected("touch select_bias.f32", "select_bias.f32 is too short");
    expect_rejected("set_key tokens 1000000000", "x.bf16 is too short");
}

Test(bad_cases, config) {
    expect_rejected("sed -i '2i colour=red' config", "config:2: unknown key 'colour'");
    expect_rejected("sed -i /^hidden/d config", "'hidden' is missing");
    expect_rejected("echo silu >>config", "key=value");
    expect_rejected("set_key score tanh", "score is 'tanh'; it must be softmax|");
    expect_rejected("set_key tokens -1", "tokens is '-1'");
    expect_rejected("set_key tokens 4294967392", "tokens is '4294967392'");
    expect_rejected("set_key top_k 2.5", "top_k is '2.5'");
    expect_rejected("set_key scale nan", "scale is 'nan'");
    expect_rejected("set_key scale 0", "scale is '0'");
    expect_rejected("set_key top_k 13", "refused: top_k");
    expect_rejected("set_key groups 5", "refused: groups");
    expect_rejected("set_key limit -1", "refused: activation.limit");
}

Test(bad_cases, an_array_under_another_name) {
    expect_rejected("touch b_down.f32", "b_down.f32 cannot be read: the config calls for b_down.bf16");
    expect_rejected("touch B-Up.BF16", "B-Up.BF16 cannot be read");
    expect_rejected("touch select_bias.bf16", "select_bias.bf16 cannot be read");
    expect_rejected("touch shared", "shared cannot be read");
    expect_rejected("mv x.bf16 x.npy", "x.npy cannot be read");
    expect_command(0, "within bounds", "touch case/x.npy case/shared_notes.txt && demo case");
}

static void use_case(const char *name) {
    expect_command(0, "", "rm -r case && cp -r \"$CASES/%s\" case && chmod -R u+w case", name);
}

Test(bad_cases, quantised_weights) {
    expect_rejected("set_key group 32", "needs a quantised format");
    use_case("mixtral_awq");
    expect_rejected("sed -i '/^format/d; /^group=/d; /^bits/d' config", "the config calls for w_up.bf16");
    expect_rejected("set_key format exl2", "format is 'exl2'; it must be bf16|");
    expect_rejected("set_key group 64", "w_up.scales.f16 is too long");
    expect_rejected("set_key bits 8", "bits is 8");
    expect_rejected("set_key format q4_k", "256 in Q4_K");
    expect_rejected("set_key act_order true", "act_order");
    expect_rejected("touch w_down.g_idx.i32", "w_down.g_idx");
    expect_rejected("rm w_down.zeros", "w_down.zeros is missing");
    expect_rejected("rm w_up.scales.f16", "w_up.scales.TYPE is missing");
    expect_rejected("touch w_up.scales.f32", "has both");
    use_case("kimi_int4");
    expect_rejected("touch w_up.zeros.i32", "w_up.zeros.i32 cannot be read");
    use_case("qwen3_nvfp4");
    expect_rejected("rm w_up.global.f32", "w_up.global.f32 is missing");
}

Test(bad_cases, a_repeated_key) {
    expect_rejected("echo Top_K=1 >>config", "the key 'Top_K' is repeated; line");
    expect_command(0, "the key 'top_k' is repeated", "echo top_k=2 >>case/config && demo case");
}

/* Otherwise "within bounds" would say nothing. */
Test(bad_cases, each_expected_result_is_compared) {
    expect_after("printf '\\177' | dd of=expected/ids.i32 conv=notrunc", "1 of 192 choices differ");
    expect_after("set_key scale 1.001", "OUT OF BOUNDS");
    expect_after("set_key activation gelu", "OUT OF BOUNDS");
    expect_after("printf '\\377\\377\\377\\177' | dd of=expected/output.f32 conv=notrunc", "OUT OF BOUNDS");
}
