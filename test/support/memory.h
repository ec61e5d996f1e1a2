/* Buffers for a test. They live until release_buffers() or the end of the test's process. */
#pragma once

#include <stddef.h>

/* All ones: NaN in every floating-point type, -1 as an index. Where -1 is a right answer, use device_filled. */
enum { POISON = 0xFF };

void *host_filled(size_t bytes, int byte);
static inline void *host_zeros(size_t bytes) { return host_filled(bytes, 0); }

/* The emulator stops a kernel that reads what nothing wrote, so this proves "never read". */
void *device_unwritten(size_t bytes);
void *device_filled(size_t bytes, int byte);
static inline void *device_poisoned(size_t bytes) { return device_filled(bytes, POISON); }

void *to_device(const void *host, size_t bytes);
void overwrite_device(void *device, const void *host, size_t bytes);

/* Waits for the device first. */
void *to_host(const void *device, size_t bytes);

/* Maps that are garbage may send two blocks to one row. Call this before anything else touches the device. */
void allow_global_races(void);

void release_buffers(void);
