/* Each fault is reported with its kernel, line and thread, and the corrected kernel passes under any schedule. */
#include "outcome.h"
#include "planted.h"
#include "support/expect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_planted(const char *path, long number) {
    char line[256] = "";
    FILE *source = fopen(path, "r");
    expect(source, "cannot open %s", path);
    while (number-- && fgets(line, sizeof line, source)) continue;
    fclose(source);
    return strstr(line, "// planted");
}

/* Whether the place that starts here, or one where it was inlined, is a planted line. */
static bool names_planted_line(const char *place) {
    while ((place = strstr(place, " at "))) {
        const char *path = place += 4, *colon = strchr(path, ':');
        if (colon && is_planted(strndup(path, colon - path), strtol(colon + 1, NULL, 10))) return true;
    }
    return false;
}

static void check_planted(void (*run)(bool), const char *kernel, const char *text, const char *thread) {
    const char *report = expect_only_planted_fails(run, text), *place = strstr(report, kernel);
    expect(place && (place = strstr(place, thread)), "%s or %s is not in: %s", kernel, thread, report);
    expect(names_planted_line(place), "the wrong line is named: %s", report);
    for (char seed[] = "1"; *seed <= '3'; ++*seed) {
        setenv("MOE_EMULATE_SEED", seed, 1);
        expect_only_planted_fails(run, kernel);
    }
}

#define TEST_PLANTED(name, report, thread)                                                                             \
    Test(planted, name) {                                                                                              \
        check_planted(run_##name, "in kernel " #name "_kernel(", report, ",0,0) thread (" #thread ",0,0)");            \
    }
PLANTED_FAULTS(TEST_PLANTED)
