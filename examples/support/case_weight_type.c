// Prints the Weight for which scripts/demo must compile the layer, as examples/meson.build names it.
//
//     case_weight_type CASE_DIR
#include "case_config.h"
#include "case_files.h"

int main(int argument_count, char **arguments) {
    static const char *const names[] = {[MOE_FORMAT_16_BIT] = "bf16", [MOE_FORMAT_FP8] = "fp8",
                                        [MOE_FORMAT_MXFP4] = "mxfp4", [MOE_FORMAT_NVFP4] = "nvfp4",
                                        [MOE_FORMAT_INT4] = "int4",   [MOE_FORMAT_INT8] = "int8"};
    if (argument_count != 2) fail("usage: case_weight_type CASE_DIR");
    puts(names[read_config(path_in(arguments[1], "config").text).stored.format]);
    return EXIT_SUCCESS;
}
