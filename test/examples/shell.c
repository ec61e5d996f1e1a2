#include "shell.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[32];

void enter_scratch_folder(void) {
    expect(getenv("CASES"), "CASES is not set: run this suite through scripts/test");
    snprintf(folder, sizeof folder, "/tmp/moe-examples-XXXXXX");
    expect(mkdtemp(folder) && !chdir(folder), "cannot make %s", folder);
    expect_command(0, "", "cp -r \"$CASES/small\" case && chmod -R u+w case");
}

void remove_scratch_folder(void) { expect_command(0, "", "rm -r %s", folder); }

void expect_command(int status, const char *text, const char *format, ...) {
    char command[1024] = "exec 2>&1; set_key() { sed -i \"/^$1=/d\" config && echo \"$1=$2\" >>config; }; ";
    char output[8192] = "";
    const size_t start = strlen(command);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + start, sizeof command - start, format, arguments);
    va_end(arguments);

    FILE *shell = popen(command, "r"); // NOLINT(bugprone-command-processor)
    expect(shell, "cannot start a shell");
    output[fread(output, 1, sizeof output - 1, shell)] = 0;
    const int result = pclose(shell);
    expect(WIFEXITED(result) && WEXITSTATUS(result) == status && strstr(output, text),
           "`%s` should exit with %d and print '%s'. It exited with %d, and printed:\n%s", command + start, status,
           text, WEXITSTATUS(result), output);
}
