/* Shell commands in a scratch folder. The examples are on PATH, and $CASES is examples/cases. */
#pragma once

#include "support/expect.h"

/* The folder starts with a copy of the default case, in `case`. */
void enter_scratch_folder(void);
void remove_scratch_folder(void);

/* The command must exit with that status, and print that text to either stream. It may call `set_key KEY VALUE`,
 * which changes ./config. */
void expect_command(int status, const char *text, const char *format, ...) __attribute__((format(printf, 3, 4)));
