/* From the command line to a list of cases. `scripts/bench --help` describes the options. */
#pragma once

#include "case.h"

enum { MOST_VALUES = 256 };

/* Numbers, or positions in a table of names. Empty if the option was not given. */
typedef struct choices {
    int count, values[MOST_VALUES];
} choices;

typedef struct options {
    choices ops, models, tokens, experts, top_k, hidden, intermediate, dtypes, routings, scores, layouts;
    const char *tunings[MOST_VALUES]; /* the first is empty */
    int tuning_count;
    const char *cases; /* a file with a line of options for each set of cases */
    double target_us;
    choices stress, seed;
    bool shaped; /* some option asks for other cases than the default ones */
    bool counts, once, rehearse, json, pdl, list, no_registers;
} options;

static inline bool is_timed(const options *o) { return !o->counts && !o->once && !o->stress.count; }

/* Exits on a bad option, with a message that names it. */
options parse_options(int count, char **arguments);

/* The same for words with spaces between them. */
options parse_line(const char *line);

/* Points `cases` at what the options ask for, with no case twice, and returns how many there are. */
int list_cases(const options *asked, const bench_case **cases);

/* The names that --op and --model take, with null past the last. */
const char *operation_name(int index);
const char *model_name(int index);
