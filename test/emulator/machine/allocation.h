/* The memory that kernels may touch. Device pointers are host addresses. */
#pragma once

#include "base.h"

/* Only DEVICE_MEMORY starts unwritten: the host writes to the other kinds unseen. */
typedef enum { DEVICE_MEMORY, MANAGED_MEMORY, PINNED_MEMORY, REGISTERED_MEMORY, VARIABLE_MEMORY } MemoryKind;

enum { SECTOR = 32 };
typedef struct SectorHistory SectorHistory;

typedef struct {
    uint64_t start, bytes;
    MemoryKind kind;
    bool freed;
    bool stored_to;         /* by a kernel, ever */
    uint8_t *written;       /* a bit for each byte; null once all are written */
    uint8_t *touched;       /* two bits for each sector, loaded and stored, in launch `touched_in` */
    SectorHistory *history; /* in the same launch */
    uint64_t touched_in;
} Allocation;

/* Null if the host has no room. Pages cost nothing until they are used. */
void *allocate(size_t bytes, MemoryKind kind);
/* False if the range overlaps memory that is already known. */
bool register_memory(void *start, size_t bytes);
void release(Allocation *allocation);

/* The live allocation that holds the byte, or null. */
Allocation *find_allocation(uint64_t address);
/* Places the access by the closest allocation, live or freed, if any is near enough to have been meant. */
char *describe_access(uint64_t address, uint64_t bytes);
size_t available_memory(void);

static inline bool holds(const Allocation *allocation, uint64_t address, uint64_t bytes) {
    return address - allocation->start < allocation->bytes && bytes <= allocation->start + allocation->bytes - address;
}

void fill(const Allocation *allocation, uint64_t address, uint64_t bytes, int value);
void mark_written(Allocation *allocation, uint64_t address, uint64_t bytes);
/* After a copy, the destination is written where the source was. `from` is null for ordinary host memory. */
void copy_written(Allocation *to, uint64_t to_address, const Allocation *from, uint64_t from_address, uint64_t bytes);
