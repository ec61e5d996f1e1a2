#include "kernels.h"
#include "mismatch.h"
#include "support/memory.h"
#include "support/random.h"

#include <stdlib.h>

static int atomic_result(const int *in, int cell) {
    int sum = 0, most = 0, parity = 0;
    for (int i = 0; i < PROGRAM_THREADS; i++) {
        sum += in[i];
        most = in[i] > most ? in[i] : most;
        parity ^= in[i];
    }
    const int cells[] = {sum, -most, parity, PROGRAM_THREADS % 10, sum, 0, sum};
    return cell < COUNT(cells) ? cells[cell] : 0;
}

static int odd_values(const int *in) {
    int count = 0;
    for (int i = 0; i < PROGRAM_THREADS; i++) count += in[i] % 2;
    return count;
}

static int expected(program which, const int *in, int t) {
    switch (which) {
    case CALLS: return t % 2 ? -in[t] : in[t];
    case SWITCH: return 3 - in[t] % 3;
    case LOCAL_ARRAY: return in[(in[t] + 160 - t) % 40];
    case VARIABLES: return -1 - t % 3 + 10 + t % 2 * 10 + in[0];
    case STRUCT_PARAMETER: return t % 5 * (t % 5) + t / 32 * (t / 32) + 7;
    case NARROW_LOADS: return (int8_t)in[t] + in[t & ~1] - in[t | 1];
    case GENERIC_ADDRESSES: return in[t] + 1000 * (t % 3 == 1);
    case ATOMICS: return atomic_result(in, t);
    case BARRIERS: return t < 64 ? odd_values(in) + 2000 : in[t - 64];
    case DIVERGENT_SHUFFLE: return t % 2 ? 2 * in[t ^ 1] : -in[t ^ 3];
    case PARTIAL_COPIES: return t % 4 < t / 4 % 5 ? in[t] : 0;
    case WIDE_TILES: return in[t / 64 * 64 + 40];
    default: return in[PROGRAM_THREADS - 1 - t];
    }
}

static void check_programs(const char *seed) {
    setenv("MOE_EMULATE_SEED", seed, 1);
    int in[PROGRAM_THREADS];
    random_seed(1);
    for (int t = 0; t < PROGRAM_THREADS; t++) in[t] = random_between(0, 300);
    for (program which = CALLS; which <= GRID_BARRIER; which++) {
        int *out = device_poisoned(sizeof in);
        expect_ok(run_program(which, to_device(in, sizeof in), out));
        const int *got = to_host(out, sizeof in);
        int wrong = 0;
        for (int t = 0; t < PROGRAM_THREADS; t++)
            if (got[t] != expected(which, in, t))
                MISMATCH(wrong, "program %d: thread %d has %d, not %d", which, t, got[t], expected(which, in, t));
        END_MISMATCHES(wrong, PROGRAM_THREADS);
    }
}

Test(programs, agree_with_c) { check_programs("0"); }
Test(programs, agree_with_c_in_a_shuffled_schedule) { check_programs("7"); }
