/* A GPU's time is scarce, so no mismatch ends a test: each check shows its first few, and counts them all. */
#pragma once

#include "support/expect.h"

enum { MISMATCHES_SHOWN = 8 };

#define MISMATCH(wrong, ...)                                                                                           \
    do {                                                                                                               \
        if (++(wrong) <= MISMATCHES_SHOWN) cr_expect_fail(__VA_ARGS__);                                                \
    } while (0)
#define END_MISMATCHES(wrong, count) cr_expect(!(wrong), "%d of %d results are wrong", wrong, count)
