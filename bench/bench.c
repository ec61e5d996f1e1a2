#include "bench.h"

#include "errors.h"
#include "instance.h"
#include "report.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

static options asked;
static result ours;
static double copy_bytes_per_us, gemm_flops_per_us;

static void find_share(result *r) {
    if (r->timing.median <= 0) return;
    const double of_copy = copy_bytes_per_us > 0 ? (double)r->bytes_needed / copy_bytes_per_us : 0;
    const double rate = gemm_flops_per_us * (is_fp8(r->of) ? 2 : 1), of_gemm = rate > 0 ? flops_of(r->of) / rate : 0;
    r->floor_us = fmax(of_copy, of_gemm);
    r->share = r->floor_us / r->timing.median;
}

void report_peer(const char *name, const char *note, void (*replay)(void), int calls) {
    result peer = {.of = ours.of, .implementation = name, .note = note, .bytes_needed = ours.bytes_needed};
    if (replay) peer.timing = time_replays(ours.of, replay, calls);
    peer.timing.copies = ours.timing.copies;
    peer.moe_median = ours.timing.median;
    find_share(&peer);
    report(&peer);
}

/* Nothing is reported of a call whose result is wrong. */
static void measure(void *argument) {
    result *r = argument;
    const bench_case *c = r->of;
    load_instance(c);
    c->op->prepare(c);
    if (asked.counts) moe_emulator_reset_counts();
    run_case(c);
    const counts counted = asked.counts ? collect_counts(!asked.no_registers) : (counts){0};
    c->op->check(c);
    r->bytes_needed = bytes_needed();
    r->counts = counted;

    if (asked.stress.count) stress_case(c);
    if (is_timed(&asked))
        r->timing = time_case(c);
    else if (!asked.counts)
        r->note = "correct";
}

static bool measure_and_report(const bench_case *c, const char *implementation, peers_hook *peers) {
    ours = (result){.of = c, .implementation = implementation, .note = ""};
    const outcome how = attempt(measure, &ours, &ours.note);
    find_share(&ours);
    report(&ours);
    if (how != MEASURED && asked.json) fprintf(stderr, "bench: %s: %s\n", c->op->name, ours.note);
    if (how == MEASURED && peers && ours.timing.calls) {
        char described[1024];
        snprintf(described, sizeof described, "{%s}", describe_case(c));
        const buffer *buffers = NULL;
        const int buffer_count = all_buffers(&buffers);
        peers(described, buffers, buffer_count, ours.timing.copies, ours.timing.calls);
    }
    release_case();
    return how != FAILED;
}

static bool measure_yardsticks(void) {
    bool passed = true;
    /* cuBLAS has no PTX for the emulator to run. */
    for (int which = 0; which < (asked.rehearse ? CUBLAS_GEMM : YARDSTICKS); which++) {
        const bench_case c = yardstick(which, asked.rehearse);
        passed &= measure_and_report(&c, "cuda", NULL);
        if (ours.timing.median <= 0) continue;
        if (which == DEVICE_COPY) copy_bytes_per_us = (double)ours.bytes_needed / ours.timing.median;
        if (which == CUBLAS_GEMM) gemm_flops_per_us = flops_of(&c) / ours.timing.median;
    }
    /* The chip gets back its speed after the GEMM, and after whatever ran before this program. */
    if (!asked.rehearse) sleep(1);
    return passed;
}

int bench_main(int count, char **arguments, peers_hook *peers) {
    asked = parse_options(count, arguments);
    const bench_case *cases = NULL;
    const int case_count = list_cases(&asked, &cases);
    const bool timed = is_timed(&asked);
    if (asked.list) {
        for (int i = 0; i < case_count; i++) {
            puts(instance_name(&cases[i]));
            if (cases[i].op->uses & USES_WEIGHTS) puts(REFERENCE_INSTANCE);
        }
        const bench_case copy = yardstick(DEVICE_COPY, false);
        if (timed) puts(instance_name(&copy));
        return 0;
    }
    if (asked.counts && !moe_emulator_counts) die("--counts needs the emulator: run scripts/bench");

    begin_report(&asked);
    bool passed = !timed || measure_yardsticks(), measured_any = false;
    for (int i = 0; i < case_count; i++) {
        report_progress(&cases[i], i, case_count);
        passed &= measure_and_report(&cases[i], "moe", peers);
        measured_any |= ours.bytes_needed > 0;
    }
    end_report();
    return !(passed && measured_any);
}
