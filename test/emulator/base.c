#include "base.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static const Chip chips[] = {
    {"80", "Emulated A100", 80, false, 108, 2048, 32, 164 << 10, 40 << 20, 80},
    {"89", "Emulated L40S", 89, false, 142, 1536, 24, 100 << 10, 96 << 20, 48},
    {"90", "Emulated H100", 90, false, 132, 2048, 32, 228 << 10, 50 << 20, 80},
    {"90a", "Emulated H100", 90, true, 132, 2048, 32, 228 << 10, 50 << 20, 80},
};

static const char *text_setting(const char *name, const char *fallback) {
    const char *text = getenv(name);
    return text && *text ? text : fallback;
}

static uint64_t number_setting(const char *name, uint64_t fallback, uint64_t least, uint64_t most) {
    const char *text = text_setting(name, NULL);
    if (!text) return fallback;
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (*end || errno || *text == '-' || value < least || value > most)
        stop("%s is '%s', but must be a whole number from %lu to %lu", name, text, least, most);
    return value;
}

const Settings *settings(void) {
    static Settings chosen;
    if (chosen.chip.id) return &chosen;
    const char *id = text_setting("MOE_EMULATE", "90");
    for (size_t i = 0; i < COUNT_OF(chips); i++)
        if (!strcmp(id, chips[i].id)) chosen.chip = chips[i];
    if (!chosen.chip.id) stop("MOE_EMULATE is '%s', but must be 80, 89, 90 or 90a", id);
    chosen.chip.multiprocessors = (int)number_setting("MOE_EMULATE_SMS", chosen.chip.multiprocessors, 1, 1024);
    chosen.newest_ptx = (int)number_setting("MOE_EMULATE_PTX", chosen.chip.arch, 50, chosen.chip.arch);
    chosen.seed = number_setting("MOE_EMULATE_SEED", 0, 0, UINT64_MAX);
    chosen.cooperative = number_setting("MOE_EMULATE_COOPERATIVE", 1, 0, 1);
    chosen.global_races = number_setting("MOE_EMULATE_GLOBAL_RACES", 1, 0, 1);
    const char *counts = text_setting("MOE_EMULATE_COUNTS", "0");
    chosen.print_lines = !strcmp(counts, "lines");
    chosen.print_counts = chosen.print_lines || !strcmp(counts, "1");
    if (!chosen.print_counts && strcmp(counts, "0") != 0)
        stop("MOE_EMULATE_COUNTS is '%s', but must be 0, 1 or lines", counts);
    return &chosen;
}

void stop(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    fflush(NULL);
    _exit(1); /* the program's exit handlers would call back into a launch that is half done */
}

const char *demangled(const char *name) {
    void *library = dlopen("libstdc++.so.6", RTLD_LAZY);
    char *(*demangle)(const char *, char *, size_t *, int *) = NULL;
    if (library) *(void **)&demangle = dlsym(library, "__cxa_demangle");
    const char *readable = demangle && !strncmp(name, "_Z", 2) ? demangle(name, NULL, NULL, NULL) : NULL;
    return readable ? readable : name;
}

void *zeroed(size_t bytes) {
    void *memory = calloc(1, bytes + !bytes);
    if (!memory) stop("out of host memory");
    return memory;
}

void *duplicate(const void *source, size_t bytes) { return bytes ? memcpy(zeroed(bytes), source, bytes) : zeroed(0); }

void *make_room(void *items, uint32_t count, uint32_t *capacity, size_t item_bytes) {
    if (count == *capacity) {
        *capacity = count ? 2 * count : 8;
        items = reallocarray(items, *capacity, item_bytes);
        if (!items) stop("out of host memory");
    }
    memset((char *)items + count * item_bytes, 0, item_bytes);
    return items;
}
