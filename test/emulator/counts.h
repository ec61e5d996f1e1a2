/* What the emulator counted in each launch. The functions are weak: on a GPU they are null. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Global memory traffic in 32-byte sectors. Atomics count as stores. */
typedef struct {
    uint64_t requested; /* summed over warp instructions */
    uint64_t distinct;  /* each sector once a launch */
} moe_sector_counts;

typedef struct {
    const char *kernel; /* mangled; valid until the process ends */
    const char *ptx;    /* of its module; likewise */
    unsigned grid[3], block[3];
    size_t shared_bytes;   /* static and dynamic */
    uint64_t instructions; /* PTX instructions, each counted once a warp */
    moe_sector_counts loads, stores;
    uint64_t bank_conflicts; /* passes over shared memory beyond the fewest that the access width allows */
    uint64_t barriers;       /* completed block-level barriers, summed over blocks */
    uint64_t mmas;           /* tensor-core instructions, each counted once a warp */
    uint64_t blocks_reading; /* blocks that read global memory */
    uint64_t blocks_with_mma;
    uint64_t longest_warp;    /* the most instructions of any one warp, spinning aside */
    uint64_t dependent_trips; /* the most trips to global memory that a warp waits for, one after another */
} moe_launch_counts;

/* Forgets the launches so far. Dependent trips are slow to count, so they are 0 until the first call. */
__attribute__((weak, visibility("default"))) void moe_emulator_reset_counts(void);

/* Points `launches` at one record for each launch since the last reset, oldest first, and returns how many there are.
 * The next launch may move the records. */
__attribute__((weak, visibility("default"))) size_t moe_emulator_counts(const moe_launch_counts **launches);

#ifdef __cplusplus
}
#endif
