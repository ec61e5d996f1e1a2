// Reads a case's `config` file of key=value lines into a layer's params. docs/cases.md describes the format.
#pragma once

#include "fail.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>

typedef struct config_line {
    const char *path;
    int number;
    const char *key, *value;
} config_line;

__attribute__((noreturn)) static inline void refuse_value(config_line line, const char *wanted) {
    fail("%s:%d: %s is '%s'; it must be %s", line.path, line.number, line.key, line.value, wanted);
}

static inline int32_t read_count(config_line line) {
    char *end = NULL;
    const long long count = strtoll(line.value, &end, 10);
    if (end == line.value || *end || count < 0 || count > INT32_MAX) refuse_value(line, "a count from 0 to 2^31 - 1");
    return (int32_t)count;
}

static inline float read_real(config_line line) {
    char *end = NULL;
    const float real = strtof(line.value, &end);
    if (end == line.value || *end || !isfinite(real)) refuse_value(line, "a finite number");
    return real;
}

// The value's place in `choices`, which are separated by '|'.
static inline int read_choice(config_line line, const char *choices) {
    int place = 0;
    for (const char *choice = choices; *choice; place++) {
        const size_t length = strcspn(choice, "|");
        if (length == strlen(line.value) && !strncmp(choice, line.value, length)) return place;
        choice += length + (choice[length] == '|');
    }
    refuse_value(line, choices);
}

static inline bool has_key(config_line line, const char *key) { return !strcmp(line.key, key); }

static inline void apply_line(config_line line, moe_layer_params *p) {
    moe_gating_params *gating = &p->gating;
    // clang-format off
    if      (has_key(line, "tokens"))       gating->tokens = read_count(line);
    else if (has_key(line, "experts"))      gating->experts = read_count(line);
    else if (has_key(line, "top_k"))        gating->top_k = read_count(line);
    else if (has_key(line, "hidden"))       p->hidden = read_count(line);
    else if (has_key(line, "intermediate")) p->intermediate = read_count(line);
    else if (has_key(line, "renormalize"))  gating->renormalize = read_choice(line, "0|1");
    else if (has_key(line, "scale"))        gating->scale = read_real(line);
    else if (has_key(line, "groups"))       gating->groups = read_count(line);
    else if (has_key(line, "top_groups"))   gating->top_groups = read_count(line);
    else if (has_key(line, "group_score"))  gating->group_score = (moe_group_score)read_choice(line, "max|top2");
    else if (has_key(line, "limit"))        p->activation.limit = read_real(line);
    else if (has_key(line, "weight_input")) p->weight_input = read_choice(line, "0|1");
    else if (has_key(line, "score"))
        gating->score = (moe_score)read_choice(line, "softmax|topk_softmax|sigmoid|sqrt_softplus");
    else if (has_key(line, "activation"))
        p->activation.function = (moe_activation_function)read_choice(line, "silu|gelu|gelu_tanh|relu2|gpt_oss|situ");
    else if (has_key(line, "gate_up"))
        p->activation.gate = (moe_gate_layout)read_choice(line, "concat|interleaved|none");
    else fail("%s:%d: unknown key '%s'", line.path, line.number, line.key);
    // clang-format on

    // The library would take it for "not set".
    if (has_key(line, "scale") && gating->scale == 0) refuse_value(line, "other than 0");
}

static inline char *trim(char *text) {
    while (isspace((unsigned char)*text)) text++;
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char)end[-1])) *--end = 0;
    return text;
}

static inline void read_config(const char *path, moe_layer_params *p) {
    FILE *file = fopen(path, "r");
    if (!file) fail("%s: %s", path, strerror(errno));
    int32_t *const sizes[] = {&p->gating.tokens, &p->gating.experts, &p->gating.top_k, &p->hidden, &p->intermediate};
    const char *const size_keys[] = {"tokens", "experts", "top_k", "hidden", "intermediate"};
    for (int i = 0; i < 5; i++) *sizes[i] = -1;

    char *buffer = NULL;
    size_t capacity = 0;
    for (int number = 1; getline(&buffer, &capacity, file) >= 0; number++) {
        const bool byte_order_mark = !strncmp(buffer, "\xEF\xBB\xBF", 3);
        buffer[strcspn(buffer, "#")] = 0;
        char *text = trim(buffer + (byte_order_mark ? 3 : 0)), *equals = strchr(text, '=');
        if (!*text) continue;
        if (!equals) fail("%s:%d: '%s' is not of the form key=value", path, number, text);
        *equals = 0;
        const config_line line = {path, number, trim(text), trim(equals + 1)};
        apply_line(line, p);
    }
    free(buffer);
    fclose(file);

    for (int i = 0; i < 5; i++)
        if (*sizes[i] < 0) fail("%s: the key '%s' is missing", path, size_keys[i]);
}
