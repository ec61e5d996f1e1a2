// Reads a case's `config` file of key=value lines into a layer's params and its weights' format.
// docs/cases.md describes the format.
#pragma once

#include "fail.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>

// How a case stores its weights: as the GEMMs read them, or in a layout to convert.
typedef struct case_format {
    const char *name;
    moe_weight_format format;
    moe_fp8_scaling fp8_scaling;
    moe_checkpoint_layout layout;
} case_format;

typedef struct case_config {
    moe_layer_params layer;
    case_format stored;
    int32_t group, bits;
    bool act_order;
} case_config;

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
        if (length == strlen(line.value) && !strncasecmp(choice, line.value, length)) return place;
        choice += length + (choice[length] == '|');
    }
    refuse_value(line, choices);
}

static inline bool read_flag(config_line line) { return read_choice(line, "0|1|false|true|no|yes") % 2; }

static inline case_format read_format(config_line line) {
    const case_format formats[] = {
        {"bf16", MOE_FORMAT_16_BIT, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"fp8_block", MOE_FORMAT_FP8, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"fp8_fused_block", MOE_FORMAT_FP8, MOE_FP8_FUSED_BLOCK, MOE_LAYOUT_NONE},
        {"fp8_channel", MOE_FORMAT_FP8, MOE_FP8_ROW, MOE_LAYOUT_NONE},
        {"fp8_tensor", MOE_FORMAT_FP8, MOE_FP8_TENSOR, MOE_LAYOUT_NONE},
        {"mxfp4", MOE_FORMAT_MXFP4, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"nvfp4", MOE_FORMAT_NVFP4, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"int4", MOE_FORMAT_INT4, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"int8", MOE_FORMAT_INT8, MOE_FP8_BLOCK, MOE_LAYOUT_NONE},
        {"gptq", MOE_FORMAT_INT4, MOE_FP8_BLOCK, MOE_LAYOUT_GPTQ},
        {"gptq_v2", MOE_FORMAT_INT4, MOE_FP8_BLOCK, MOE_LAYOUT_GPTQ_V2},
        {"awq", MOE_FORMAT_INT4, MOE_FP8_BLOCK, MOE_LAYOUT_AWQ},
        {"q8_0", MOE_FORMAT_INT8, MOE_FP8_BLOCK, MOE_LAYOUT_Q8_0},
        {"q4_k", MOE_FORMAT_INT4, MOE_FP8_BLOCK, MOE_LAYOUT_Q4_K},
    };
    char names[256] = "";
    for (size_t i = 0, end = 0; i < sizeof formats / sizeof *formats; i++)
        end += (size_t)snprintf(names + end, sizeof names - end, i ? "|%s" : "%s", formats[i].name);
    return formats[read_choice(line, names)];
}

static inline bool has_key(config_line line, const char *key) { return !strcasecmp(line.key, key); }

static inline void apply_line(config_line line, case_config *config) {
    moe_layer_params *p = &config->layer;
    moe_gating_params *gating = &p->gating;
    // clang-format off
    if      (has_key(line, "tokens"))       gating->tokens = read_count(line);
    else if (has_key(line, "experts"))      gating->experts = read_count(line);
    else if (has_key(line, "top_k"))        gating->top_k = read_count(line);
    else if (has_key(line, "hidden"))       p->hidden = read_count(line);
    else if (has_key(line, "intermediate")) p->intermediate = read_count(line);
    else if (has_key(line, "renormalize"))  gating->renormalize = read_flag(line);
    else if (has_key(line, "scale"))        gating->scale = read_real(line);
    else if (has_key(line, "groups"))       gating->groups = read_count(line);
    else if (has_key(line, "top_groups"))   gating->top_groups = read_count(line);
    else if (has_key(line, "group_score"))  gating->group_score = (moe_group_score)read_choice(line, "max|top2");
    else if (has_key(line, "limit"))        p->activation.limit = read_real(line);
    else if (has_key(line, "weight_input")) p->weight_input = read_flag(line);
    else if (has_key(line, "format"))       config->stored = read_format(line);
    else if (has_key(line, "group"))        config->group = strcmp(line.value, "-1") ? read_count(line) : 0;
    else if (has_key(line, "bits"))         config->bits = read_choice(line, "4|8") ? 8 : 4;
    else if (has_key(line, "act_order"))    config->act_order = read_flag(line);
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

// The first of these lines with that key, if there is one.
static inline const config_line *find_line(const config_line *lines, int count, const char *key) {
    for (int i = 0; i < count; i++)
        if (has_key(lines[i], key)) return &lines[i];
    return NULL;
}

// A repeat that agrees leaves no doubt about what is meant, so the case still runs.
static inline void report_repeat(config_line line, const config_line *first) {
    if (strcasecmp(line.value, first->value) != 0)
        fail("%s:%d: the key '%s' is repeated; line %d gives it '%s', and this one '%s'", line.path, line.number,
             line.key, first->number, first->value, line.value);
    printf("%s:%d: the key '%s' is repeated from line %d\n", line.path, line.number, line.key, first->number);
}

static inline void check_format_keys(const char *path, case_config *config) {
    case_format *stored = &config->stored;
    if (config->bits == 8 && (stored->layout == MOE_LAYOUT_GPTQ || stored->layout == MOE_LAYOUT_GPTQ_V2))
        stored->format = MOE_FORMAT_INT8;
    if (config->bits && config->bits != moe_format_bits(stored->format))
        fail("%s: bits is %d, which the format %s does not have", path, config->bits, stored->name);
    if (config->group && stored->format == MOE_FORMAT_16_BIT)
        fail("%s: the key 'group' needs a quantised format; the router's is 'groups'", path);
    if (config->act_order) must(MOE_WEIGHTS_ACT_ORDER);
}

static inline case_config read_config(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) fail("%s: %s", path, strerror(errno));
    case_config config;
    memset(&config, 0, sizeof config);
    const config_line default_format = {path, 0, "format", "bf16"};
    apply_line(default_format, &config);

    enum { MOST_KEYS = 32 }; // more than apply_line knows
    config_line lines[MOST_KEYS];
    char *buffers[MOST_KEYS] = {NULL};
    size_t capacities[MOST_KEYS] = {0};
    int count = 0;
    for (int number = 1; getline(&buffers[count], &capacities[count], file) >= 0; number++) {
        char *buffer = buffers[count];
        const bool byte_order_mark = !strncmp(buffer, "\xEF\xBB\xBF", 3);
        buffer[strcspn(buffer, "#")] = 0;
        char *text = trim(buffer + (byte_order_mark ? 3 : 0)), *equals = strchr(text, '=');
        if (!*text) continue;
        if (!equals) fail("%s:%d: '%s' is not of the form key=value", path, number, text);
        *equals = 0;
        const config_line line = {path, number, trim(text), trim(equals + 1)};
        apply_line(line, &config);
        const config_line *first = find_line(lines, count, line.key);
        if (first)
            report_repeat(line, first);
        else
            lines[count++] = line;
    }
    fclose(file);

    const char *const sizes[] = {"tokens", "experts", "top_k", "hidden", "intermediate"};
    for (int i = 0; i < 5; i++)
        if (!find_line(lines, count, sizes[i])) fail("%s: the key '%s' is missing", path, sizes[i]);
    for (int i = 0; i <= count; i++) free(buffers[i]);
    check_format_keys(path, &config);
    return config;
}
