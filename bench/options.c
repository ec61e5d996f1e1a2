#include "options.h"

#include "errors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *routing_name(int index) { return index == 0 ? "balanced" : index == 1 ? "skewed" : NULL; }
static const char *score_name(int index) { return index < COUNT_OF(score_names) ? score_names[index] : NULL; }
static const char *layout_name(int index) { return index < COUNT_OF(layout_names) ? layout_names[index] : NULL; }
static const char *type_name(int index) { return index < KINDS ? dtype_kinds[index].name : NULL; }

/* An option that takes a list, of names or else of numbers from 1 to `most`. */
typedef struct list_option {
    const char *name;
    size_t field;
    const char *(*name_at)(int);
    int most;
} list_option;

static const list_option list_options[] = {
    {"--op", offsetof(options, ops), operation_name, 0},
    {"--model", offsetof(options, models), model_name, 0},
    {"--dtype", offsetof(options, dtypes), type_name, 0},
    {"--routing", offsetof(options, routings), routing_name, 0},
    {"--score", offsetof(options, scores), score_name, 0},
    {"--layout", offsetof(options, layouts), layout_name, 0},
    {"--tokens", offsetof(options, tokens), NULL, 1 << 24},
    {"--experts", offsetof(options, experts), NULL, MOE_GATING_MOST_EXPERTS},
    {"--top-k", offsetof(options, top_k), NULL, MOE_GATING_MOST_EXPERTS},
    {"--hidden", offsetof(options, hidden), NULL, MOE_MOST_EXPERT_WIDTH},
    {"--intermediate", offsetof(options, intermediate), NULL, MOE_MOST_EXPERT_WIDTH},
    {"--stress", offsetof(options, stress), NULL, 10000},
    {"--seed", offsetof(options, seed), NULL, 1 << 30},
};

static const struct {
    const char *name;
    size_t field;
} flags[] = {
    {"--counts", offsetof(options, counts)},
    {"--once", offsetof(options, once)},
    {"--rehearse", offsetof(options, rehearse)},
    {"--json", offsetof(options, json)},
    {"--pdl", offsetof(options, pdl)},
    {"--list", offsetof(options, list)},
    {"--no-registers", offsetof(options, no_registers)},
};

static void choose(const char *option, choices *chosen, int value) {
    if (chosen->count == MOST_VALUES) die("%s takes at most %d values", option, MOST_VALUES);
    chosen->values[chosen->count++] = value;
}

static void parse_name(const list_option *option, const char *word, choices *chosen) {
    const int before = chosen->count;
    char known[512] = "";
    for (int i = 0; option->name_at(i); i++) {
        if (strcmp(word, option->name_at(i)) == 0 || strcmp(word, "all") == 0) choose(option->name, chosen, i);
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", option->name_at(i));
    }
    if (chosen->count == before) die("%s is '%s'; it takes %sor all", option->name, word, known);
}

static void parse_number(const list_option *option, const char *word, choices *chosen) {
    char *end = NULL;
    const long long number = strtoll(word, &end, 10);
    if (*end || number < 1 || number > option->most)
        die("%s is '%s'; it takes whole numbers from 1 to %d", option->name, word, option->most);
    choose(option->name, chosen, (int)number);
}

/* The setting becomes part of a file name and of a compiler command. */
static void parse_tuning(const char *word, options *parsed) {
    int length = 0;
    sscanf(word, "MOE_TUNE_%*[A-Z0-9_]=%*[a-z0-9]%n", &length);
    if (length == 0 || word[length] || length > 100) die("--tune is '%s'; it takes MOE_TUNE_NAME=VALUE", word);
    if (parsed->tuning_count == MOST_VALUES) die("--tune takes at most %d values", MOST_VALUES - 1);
    parsed->tunings[parsed->tuning_count++] = word;
}

static bool parse_flag(const char *name, options *parsed) {
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (strcmp(name, flags[i].name) == 0) return *((bool *)((char *)parsed + flags[i].field)) = true;
    return false;
}

static void parse_list(const char *name, char *list, options *parsed) {
    const list_option *option = NULL;
    for (int i = 0; i < COUNT_OF(list_options); i++)
        if (strcmp(name, list_options[i].name) == 0) option = &list_options[i];
    const bool cases = strcmp(name, "--cases") == 0, target = strcmp(name, "--target") == 0;
    if (!option && !cases && !target && strcmp(name, "--tune") != 0)
        die("'%s' is not an option; see scripts/bench --help", name);
    if (!list || strncmp(list, "--", 2) == 0) die("%s needs a value", name);
    if (cases) parsed->cases = list;
    if (target && !((parsed->target_us = strtod(list, NULL)) > 0)) die("--target is '%s'; it takes microseconds", list);
    if (cases || target) return;

    for (const char *word; (word = strsep(&list, ","));) {
        if (!option) {
            parse_tuning(word, parsed);
            continue;
        }
        (option->name_at ? parse_name : parse_number)(option, word, (choices *)((char *)parsed + option->field));
        parsed->shaped |= option->name_at != operation_name;
    }
}

options parse_options(int count, char **arguments) {
    options parsed = {.tunings = {""}, .tuning_count = 1};
    for (int i = 0; i < count; i++) {
        if (parse_flag(arguments[i], &parsed)) continue;
        /* Tunings point into these copies. */
        char *value = strdup(arguments[i]);
        const char *name = strsep(&value, "=");
        parse_list(name, value || i + 1 == count ? value : strdup(arguments[++i]), &parsed);
    }
    return parsed;
}

options parse_line(const char *line) {
    char *words[32], *copy = strdup(line), *rest = copy;
    int count = 0;
    for (char *word; (word = strsep(&rest, " \n"));) {
        if (count == COUNT_OF(words)) die("a line has too many options: %s", line);
        if (*word) words[count++] = word;
    }
    const options parsed = parse_options(count, words);
    free(copy);
    return parsed;
}
