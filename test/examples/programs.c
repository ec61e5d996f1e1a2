/* The examples on good input. Each checks its own result, against Transformers' in the layer's case. */
#include "shell.h"

#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(programs, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static void expect_every_case(const char *options) {
    glob_t configs;
    expect(!chdir(getenv("CASES")) && !glob("*/config", 0, NULL, &configs), "there are no cases");
    for (size_t i = 0; i < configs.gl_pathc; i++)
        expect_command(0, "within bounds", "demo %s %s", dirname(configs.gl_pathv[i]), options);
    globfree(&configs);
}

Test(programs, every_case_in_its_own_format) { expect_every_case(""); }
Test(programs, every_case_in_fp8) { expect_every_case("--fp8"); }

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
