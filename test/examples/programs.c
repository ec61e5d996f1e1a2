/* The examples on good input. Each checks its own result, against Transformers' in the layer's case. */
#include "shell.h"

TestSuite(programs, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static bool has_fp8(void) {
    int major = 0, minor = 0;
    expect_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
    expect_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0));
    return major * 10 + minor >= 89;
}

static const char *const cases[] = {"small",   "deepseek_v2", "deepseek_v3",   "deepseek_v4",
                                    "gpt_oss", "llama4",      "mixtral_geglu", "nemotron_h"};

Test(programs, every_case_in_bf16) {
    for (int i = 0; i < COUNT(cases); i++) expect_command(0, "within bounds", "demo \"$CASES/%s\"", cases[i]);
}

Test(programs, every_case_in_fp8) {
    for (int i = 0; i < COUNT(cases); i++)
        expect_command(!has_fp8(), has_fp8() ? "within bounds" : "sm_89", "demo \"$CASES/%s\" --fp8", cases[i]);
}

Test(programs, results_are_written_without_expected_ones) {
    expect_command(0, "Ran 96 tokens", "mv case/expected . && demo case 'new folder/out'");
    expect_command(
        0, "", "for f in $(ls expected); do [ $(wc -c <expected/$f) = $(wc -c <'new folder'/out/$f) ] || exit; done");
    expect_command(0, "output   0.0e+00", "mv 'new folder/out' case/expected && demo case");
}

Test(programs, a_config_may_have_crlf_blank_lines_spaces_and_comments) {
    expect_command(
        0, "within bounds",
        "sed -i 's/=/ = /; s/$/\\r\\n\\r/; 1s/^/\\xEF\\xBB\\xBF# a comment\\r\\n/' case/config && demo case");
    expect_command(0, "within bounds", "printf %%s \"$(cat \"$CASES/small/config\")\" >case/config && demo case");
}

Test(programs, a_config_may_spell_its_words_as_python_does) {
    expect_command(
        0, "within bounds",
        "cd case && set_key renormalize True && set_key weight_input False && set_key activation SiLU && demo .");
}

Test(programs, a_case_may_have_no_tokens) {
    expect_command(0, "Ran 0 tokens",
                   "cd case && set_key tokens 0 && truncate -s0 x.* logits.* expected/* && demo . out");
}

Test(programs, decode_loop) { expect_command(0, "bit for bit", "decode_loop"); }

Test(programs, own_gemm) { expect_command(0, "relative error", "own_gemm"); }

Test(programs, train) { expect_command(0, "The loss fell", "train"); }
