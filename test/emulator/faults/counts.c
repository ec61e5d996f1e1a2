#include "emulator/counts.h"
#include "probes.h"
#include "support/expect.h"
#include "support/memory.h"

#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>

static moe_launch_counts only_launch(void) {
    const moe_launch_counts *launches = NULL;
    cr_assert_eq(moe_emulator_counts(&launches), 1);
    const moe_launch_counts counts = *launches;
    moe_emulator_reset_counts();
    return counts;
}

Test(counts, instructions_count_once_a_warp) {
    expect_cuda(LAUNCH_PROBE(EMPTY, 5, 65, NULL));
    const moe_launch_counts counts = only_launch();
    cr_assert(strstr(counts.kernel, "empty_kernel"));
    cr_assert_eq(counts.instructions, 5 * 3);
}

Test(counts, sectors_follow_the_stride) {
    static const struct {
        int64_t stride;
        int offset;
        uint64_t sectors;
    } cases[] = {{0, 0, 1}, {1, 0, 4}, {1, 1, 5}, {-1, 31, 4}, {2, 0, 8}, {8, 0, 32}, {9, 0, 32}};
    int *to = device_unwritten(128), *words = device_filled(2048, 0);
    for (int i = 0; i < COUNT(cases); i++) {
        int *from = words + cases[i].offset;
        expect_cuda(LAUNCH_PROBE(STRIDED_COPY, 3, 32, &to, &from, (void *)&cases[i].stride));
        const moe_launch_counts counts = only_launch();
        cr_assert_eq(counts.loads.distinct, cases[i].sectors, "case %d", i);
        cr_assert_eq(counts.loads.requested, 3 * cases[i].sectors, "case %d", i);
        cr_assert(counts.stores.distinct == 4 && counts.stores.requested == 12 && counts.blocks_reading == 3);
    }
}

Test(counts, bank_conflicts_follow_the_stride) {
    static const int cases[][2] = {{0, 0}, {1, 0}, {2, 1}, {3, 0}, {12, 3}, {32, 31}};
    int *to = device_unwritten(128);
    for (int i = 0; i < COUNT(cases); i++) {
        expect_cuda(LAUNCH_PROBE(STRIDED_SHARED, 1, 32, &to, (void *)&cases[i][0]));
        const moe_launch_counts counts = only_launch();
        cr_assert_eq(counts.bank_conflicts, 2ULL * cases[i][1], "stride %d", cases[i][0]);
        cr_assert(counts.barriers == 1 && counts.shared_bytes == 4096);
    }
}

Test(counts, the_longest_warp_and_its_trips) {
    int *to = device_unwritten(256), *next = device_filled(128, 0);
    moe_launch_counts counts[3];
    moe_emulator_reset_counts();
    for (int hops = 1; hops <= 3; hops++) {
        expect_cuda(LAUNCH_PROBE(CHASE, 1, 64, &to, &next, &hops));
        counts[hops - 1] = only_launch();
        cr_assert_eq(counts[hops - 1].dependent_trips, 2ULL * hops);
    }
    /* The second warp makes two of every three added rounds. */
    cr_assert_gt(counts[2].longest_warp, counts[1].longest_warp);
    cr_assert_eq(3 * (counts[2].longest_warp - counts[1].longest_warp),
                 2 * (counts[2].instructions - counts[1].instructions));
    expect_cuda(LAUNCH_PROBE(RELAY, 1, 64, &to, &next));
    cr_assert_eq(only_launch().dependent_trips, 4);
}

Test(counts, leave_out_spinning) {
    unsigned *arrived = device_filled(sizeof *arrived, 0);
    moe_emulator_reset_counts();
    expect_cuda(LAUNCH_PROBE(WAIT_FOR_ALL, 8, 32, &arrived));
    const moe_launch_counts counts = only_launch();
    cr_assert(counts.instructions > 1000 && counts.longest_warp < 40 && counts.dependent_trips <= 3);
}

Test(counts, are_printed_by_line_on_request, .init = cr_redirect_stderr) {
    setenv("MOE_EMULATE_COUNTS", "lines", 1);
    expect_cuda(LAUNCH_PROBE(EMPTY, 7, 1, NULL));
    fclose(stderr);
    char text[1024] = "";
    cr_assert(fread(text, 1, sizeof text - 1, cr_get_redirected_stderr()));
    cr_assert(strstr(text, "empty_kernel() grid=(7,1,1) block=(1,1,1) shared=0 instructions=7 "), "%s", text);
    cr_assert(strstr(text, " 7            7          0  ") && strstr(text, "probes.cu:"), "%s", text);
}
