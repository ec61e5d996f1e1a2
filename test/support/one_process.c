/* Runs all of a suite's tests inside one test. Criterion gives each test a process, and on a GPU each process spends
 * seconds on starting CUDA. The linker's --wrap brings a test that fails or is skipped back here. */
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
extern struct criterion_test *const __start_cr_tst[], *const __stop_cr_tst[];

enum { PASSED, FAILED, SKIPPED };
static jmp_buf way_back;

void __wrap_criterion_abort_test(void) { longjmp(way_back, FAILED); }
void __wrap_criterion_skip_test(const char *format, ...) {
    (void)format;
    longjmp(way_back, SKIPPED);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Criterion's macros give everything a global name. */
static void *symbol(const char *format, const struct criterion_test *test) {
    char name[256];
    snprintf(name, sizeof name, format, test->category, test->name);
    return dlsym(RTLD_DEFAULT, name);
}

/* Returns how it ended. */
static int attempt(void (*step)(void)) {
    switch (setjmp(way_back)) {
    case FAILED: return FAILED;
    case SKIPPED: return SKIPPED;
    default: break;
    }
    if (step) step();
    return PASSED;
}

static int run(const struct criterion_test *test) {
    const struct criterion_test_extra_data *suite = symbol("suite_%s_extra", test);
    void (*body)(void) = NULL;
    *(void **)&body = symbol("%s_%s_impl", test);
    if (!body || test->data->signal || test->data->exit_code) return FAILED;
    random_seed(0);
    describe_case("in %s", test->data->identifier_);

    int outcome = attempt(suite ? suite->init : NULL);
    if (outcome == PASSED) outcome = attempt(test->data->init);
    if (outcome == PASSED) outcome = attempt(body);
    void (*const endings[])(void) = {test->data->fini, suite ? suite->fini : NULL, release_buffers};
    for (int i = 0; i < COUNT(endings); i++)
        if (attempt(endings[i]) == FAILED) outcome = FAILED;
    cudaGetLastError();
    return outcome;
}

Test(one_process, every_test) {
    int counts[3] = {0};
    for (struct criterion_test *const *test = __start_cr_tst; test < __stop_cr_tst; test++) {
        if (strcmp((*test)->category, "one_process") == 0 || (*test)->data->disabled) continue;
        const int outcome = run(*test);
        counts[outcome]++;
        cr_expect(outcome != FAILED, "%s failed", (*test)->data->identifier_);
    }
    fprintf(stderr, "In one process: Passing: %d, Failing: %d, Skipped: %d\n", counts[PASSED], counts[FAILED],
            counts[SKIPPED]);
}
