/* Results on stdout, as a table or as JSON, and progress on stderr. Each is written at once, and the JSON array is
 * closed however the run ends, so an interrupted run keeps what it measured. */
#pragma once

#include "measure.h"
#include "options.h"

typedef struct result {
    const bench_case *of;
    const char *implementation; /* "moe", or a peer */
    const char *note;
    int64_t bytes_needed;
    counts counts;     /* if launches is not 0 */
    timing timing;     /* if the median is not 0 */
    double floor_us;   /* the bytes at the device copy's rate, or the arithmetic at cuBLAS's (twice that in FP8) */
    double share;      /* the floor over the median */
    double moe_median; /* in a peer's result */
} result;

void begin_report(const options *asked);
void report_progress(const bench_case *c, int index, int count);
void report(const result *r);
void end_report(void);

/* The fields that tell a case apart, as JSON without the braces. */
const char *describe_case(const bench_case *c);
