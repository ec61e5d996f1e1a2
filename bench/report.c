#include "report.h"

#include "errors.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool json, array_is_open, has_elements;
static char device[300];

/* Safe in a signal handler. */
void end_report(void) {
    if (array_is_open && write(STDOUT_FILENO, "\n]\n", 3) < 0) _exit(2);
    array_is_open = false;
}

static void end_on_signal(int number) {
    end_report();
    _exit(128 + number);
}

static void name_device(void) {
    struct cudaDeviceProp properties;
    CUDA(cudaGetDeviceProperties(&properties, 0));
    const char *chip = getenv("MOE_EMULATE");
    if (moe_emulator_counts)
        snprintf(device, sizeof device, "emulator sm_%s", chip ? chip : "");
    else
        snprintf(device, sizeof device, "%s", properties.name);
}

void begin_report(const options *asked) {
    name_device();
    if ((json = array_is_open = asked->json)) {
        printf("[");
        atexit(end_report);
        signal(SIGINT, end_on_signal);
        signal(SIGTERM, end_on_signal);
    } else {
        const bool timed = is_timed(asked);
        printf("%s%s\n", device,
               asked->counts     ? ": counts, not timings"
               : asked->rehearse ? ": a rehearsal, not timings"
                                 : "");
        printf("%-10s %-17s %6s %4s %3s %5s %5s %-11s %-8s", "op", "model", "tokens", "E", "k", "H", "I", "dtype",
               "routing");
        if (asked->counts)
            printf(" %8s %12s %5s %12s %11s %11s %6s %9s %4s %6s %9s", "launches", "longest warp", "trips",
                   "instructions", "bytes moved", "needed", "ratio", "conflicts", "regs", "shared", "occupancy");
        if (timed)
            printf(" %-18s %10s %6s %7s %7s %5s %7s", "implementation", "median us", "spread", "GB/s", "TFLOP/s",
                   "floor", "/ moe");
        printf("\n");
    }
    fflush(stdout);
}

void report_progress(const bench_case *c, int index, int count) {
    const bool terminal = isatty(STDERR_FILENO);
    fprintf(stderr, "%s[%d/%d] %s, %s, %d tokens%s", terminal ? "\r\033[K" : "", index + 1, count, c->op->name,
            c->model.name, c->tokens, terminal ? "" : "\n");
}

static const char *dtype_of(const bench_case *c) { return c->op->dtypes ? c->kind->name : ""; }

static const char *routing_of(const bench_case *c) {
    return !(c->op->uses & USES_ROUTING) ? "" : c->skewed ? "skewed" : "balanced";
}

const char *describe_case(const bench_case *c) {
    static char text[768];
    const model *m = &c->model;
    snprintf(text, sizeof text,
             "\"op\": \"%s\", \"model\": \"%s\", \"tokens\": %d, \"experts\": %d, \"top_k\": %d, \"hidden\": %d, "
             "\"intermediate\": %d, \"dtype\": \"%s\", \"routing\": \"%s\", \"score\": \"%s\", \"groups\": %d, "
             "\"top_groups\": %d, \"layout\": \"%s\", \"pdl\": %s, \"tuning\": \"%s\", \"seed\": %d",
             c->op->name, m->name, c->tokens, m->experts, m->top_k, m->hidden, m->intermediate, dtype_of(c),
             routing_of(c), c->op->uses & USES_LOGITS ? score_names[m->score] : "", m->groups, m->top_groups,
             layout_names[c->layout], c->pdl ? "true" : "false", c->tuning, c->seed);
    return text;
}

static double gigabytes_per_second(const result *r) { return (double)r->bytes_needed / r->timing.median / 1e3; }
static double teraflops_per_second(const result *r) { return flops_of(r->of) / r->timing.median / 1e6; }

static void print_resources(const kernel_counts *k) {
    if (k->registers) printf("\"registers\": %d, \"occupancy\": %.3f, ", k->registers, k->occupancy);
    printf("\"shared_bytes\": %zu, \"blocks\": %" PRId64 ", \"threads\": %d", k->launch.shared_bytes, k->blocks,
           k->threads);
}

/* The last name of a mangled one, ahead of any template arguments. */
static void print_kernel_name(const char *mangled) {
    const char *name = mangled;
    long length = (long)strlen(mangled);
    for (char *next = (char *)mangled + strspn(mangled, "_ZNL"); *next >= '1' && *next <= '9';
         next += strspn(next, "L")) {
        length = strtol(next, &next, 10);
        name = next;
        next += length;
    }
    printf("\"name\": \"%.*s\", ", (int)length, name);
}

static void print_json_counts(const counts *c) {
    printf(", \"launches\": %d, \"warp_instructions\": %" PRIu64 ", \"bytes_moved\": %" PRIu64
           ", \"bank_conflicts\": %" PRIu64 ", ",
           c->launches, c->warp_instructions, c->bytes_moved, c->bank_conflicts);
    printf("\"longest_warp\": %" PRIu64 ", \"dependent_trips\": %" PRIu64 ", ", c->longest_warp, c->dependent_trips);
    print_resources(&c->kernels[c->heaviest]);
    printf(", \"kernels\": [");
    for (const kernel_counts *k = c->kernels; k < c->kernels + c->launches; k++) {
        printf("%s{", k == c->kernels ? "" : ", ");
        print_kernel_name(k->launch.kernel);
        print_resources(k);
        printf(", \"longest_warp\": %" PRIu64 ", \"dependent_trips\": %" PRIu64, k->launch.longest_warp,
               k->launch.dependent_trips);
        printf(", \"warp_instructions\": %" PRIu64 ", \"bank_conflicts\": %" PRIu64 ", \"blocks_with_mma\": %" PRIu64
               "}",
               k->launch.instructions, k->launch.bank_conflicts, k->launch.blocks_with_mma);
    }
    printf("]");
}

/* One line a result, so that a run that was killed can still be read. */
static void print_json(const result *r) {
    printf("%s\n{%s, \"version\": \"%d.%d.%d\", \"device\": \"%s\", \"implementation\": \"%s\", \"note\": \"",
           has_elements ? "," : "", describe_case(r->of), MOE_VERSION_MAJOR, MOE_VERSION_MINOR, MOE_VERSION_PATCH,
           device, r->implementation);
    for (const char *c = r->note; *c; c++) putchar(*c == '"' ? '\'' : *c < ' ' || *c > '~' || *c == '\\' ? ' ' : *c);
    printf("\", \"bytes_needed\": %" PRId64, r->bytes_needed);
    if (r->timing.median > 0)
        printf(", \"median_us\": %.3f, \"p10_us\": %.3f, \"p90_us\": %.3f, \"gb_per_s\": %.1f, \"tflop_per_s\": %.2f, "
               "\"share\": %.3f, \"copies\": %d",
               r->timing.median, r->timing.low, r->timing.high, gigabytes_per_second(r), teraflops_per_second(r),
               r->share, r->timing.copies);
    if (r->floor_us > 0) printf(", \"floor_us\": %.3f", r->floor_us);
    if (r->timing.host > 0) printf(", \"host_us\": %.2f", r->timing.host);
    if (r->of->target_us > 0) printf(", \"target_us\": %g", r->of->target_us);
    if (r->counts.launches) print_json_counts(&r->counts);
    printf("}");
    has_elements = true;
}

/* Blank for 0, which stands for a size that the operation does not have. */
static void print_row(const result *r) {
    const bench_case *c = r->of;
    const counts *n = &r->counts;
    const kernel_counts *k = &n->kernels[n->heaviest];
    printf("%-10s %-17s %6.0d %4.0d %3.0d %5.0d %5.0d %-11s %-8s", c->op->name, c->model.name, c->tokens,
           c->model.experts, c->model.top_k, c->model.hidden, c->model.intermediate, dtype_of(c), routing_of(c));
    if (n->launches)
        printf(" %8d %12" PRIu64 " %5" PRIu64 " %12" PRIu64 " %11" PRIu64 " %11" PRId64 " %6.2f %9" PRIu64
               " %4d %6zu %8.0f%%",
               n->launches, n->longest_warp, n->dependent_trips, n->warp_instructions, n->bytes_moved, r->bytes_needed,
               (double)n->bytes_moved / (double)r->bytes_needed, n->bank_conflicts, k->registers,
               k->launch.shared_bytes, 100 * k->occupancy);
    else
        printf(" %-18s", r->implementation);
    if (r->timing.median > 0) {
        printf(" %10.2f %5.1f%% %7.0f %7.1f %4.0f%%", r->timing.median,
               100 * (r->timing.high - r->timing.low) / r->timing.median, gigabytes_per_second(r),
               teraflops_per_second(r), 100 * r->share);
        if (r->moe_median > 0) printf(" %6.2fx", r->timing.median / r->moe_median);
    }
    if (c->seed) printf(" seed %d", c->seed);
    if (c->layout != BY_ROWS) printf(" %s", layout_names[c->layout]);
    printf("%s%s%s%s\n", *c->tuning ? " " : "", c->tuning, *r->note ? " " : "", r->note);
}

void report(const result *r) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
    (json ? print_json : print_row)(r);
    fflush(stdout);
}
