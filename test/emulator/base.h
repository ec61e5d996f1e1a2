/* What every part of the emulator needs: settings, memory that cannot fail, and a way to stop. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define INLINE static inline __attribute__((always_inline))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* A growing array. APPEND gives a zeroed new last item, and may move the others. */
#define LIST(Item)                                                                                                     \
    struct {                                                                                                           \
        Item *items;                                                                                                   \
        uint32_t count, capacity;                                                                                      \
    }
#define APPEND(list)                                                                                                   \
    ((list).items = make_room((list).items, (list).count, &(list).capacity, sizeof *(list).items),                     \
     &(list).items[(list).count++])

typedef struct {
    const char *id; /* the value of MOE_EMULATE */
    const char *name;
    int arch;
    bool specific; /* runs PTX for the `a` target */
    int multiprocessors, threads_per_sm, blocks_per_sm, shared_per_sm, l2_bytes, memory_gib;
} Chip;

enum { RESERVED_SHARED = 1024, DEFAULT_SHARED_LIMIT = 48 << 10, MAX_THREADS = 1024, MAX_PARAM_BYTES = 32764 };

typedef struct {
    Chip chip;
    int newest_ptx; /* a program's newer PTX is passed over */
    uint64_t seed;
    bool cooperative;  /* whether the device offers cooperative launches */
    bool global_races; /* whether they are faults */
    bool print_counts, print_lines;
} Settings;

/* Reads the environment at the first call. */
const Settings *settings(void);

/* Prints the message and ends the process with status 1. */
_Noreturn void stop(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *demangled(const char *name);

void *zeroed(size_t bytes) __attribute__((returns_nonnull));
void *duplicate(const void *source, size_t bytes) __attribute__((returns_nonnull));
void *make_room(void *items, uint32_t count, uint32_t *capacity, size_t item_bytes) __attribute__((returns_nonnull));

static inline uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }
static inline uint64_t low_bits(unsigned count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }
