#include "machine/allocation.h"

#include <stdio.h>
#include <sys/mman.h>

enum {
    GAP = 1 << 20,           /* address space between allocations, so that an overrun lands in none */
    POISON_LIMIT = 16 << 20, /* larger allocations are left as untouched pages */
    POISON = 0xFF,
};

/* By falling address, which is how mmap hands them out. Freed ones stay, and their addresses are not used again. */
static LIST(Allocation *) known;
static size_t bytes_in_use;

/* The first that starts at or below the address. */
static uint32_t position(uint64_t address) {
    uint32_t low = 0, high = known.count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (known.items[middle]->start > address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static Allocation *insert(void *start, size_t bytes, MemoryKind kind) {
    Allocation *allocation =
        duplicate(&(Allocation){.start = (uintptr_t)start, .bytes = bytes, .kind = kind}, sizeof(Allocation));
    uint32_t at = position(allocation->start);
    (void)APPEND(known);
    memmove(&known.items[at + 1], &known.items[at], (known.count - 1 - at) * sizeof(Allocation *));
    return known.items[at] = allocation;
}

size_t available_memory(void) { return ((size_t)settings()->chip.memory_gib << 30) - bytes_in_use; }

void *allocate(size_t bytes, MemoryKind kind) {
    if (bytes > available_memory()) return NULL;
    uint8_t *pages =
        mmap(NULL, bytes + 2UL * GAP, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return NULL;
    if (bytes < POISON_LIMIT) madvise(pages, bytes + 2UL * GAP, MADV_NOHUGEPAGE);
    bytes_in_use += bytes;
    Allocation *allocation = insert(pages + GAP, bytes, kind);
    if (kind == DEVICE_MEMORY) allocation->written = zeroed(bytes / 8 + sizeof(uint64_t));
    if (kind == DEVICE_MEMORY && bytes <= POISON_LIMIT) memset(pages + GAP, POISON, bytes);
    return pages + GAP;
}

bool register_memory(void *start, size_t bytes) {
    uint32_t at = position((uintptr_t)start + bytes - 1);
    if (at < known.count && known.items[at]->start + known.items[at]->bytes > (uintptr_t)start) return false;
    insert(start, bytes, REGISTERED_MEMORY);
    return true;
}

void release(Allocation *allocation) {
    free(allocation->written);
    free(allocation->touched);
    free(allocation->history);
    allocation->written = allocation->touched = NULL;
    allocation->history = NULL;
    allocation->freed = true;
    if (allocation->kind != REGISTERED_MEMORY) {
        bytes_in_use -= allocation->bytes;
        madvise((void *)allocation->start, allocation->bytes, MADV_DONTNEED);
        return;
    }
    uint32_t at = position(allocation->start);
    memmove(&known.items[at], &known.items[at + 1], (--known.count - at) * sizeof(Allocation *));
    free(allocation);
}

Allocation *find_allocation(uint64_t address) {
    uint32_t at = position(address);
    return at < known.count && !known.items[at]->freed && holds(known.items[at], address, 1) ? known.items[at] : NULL;
}

static const Allocation *nearest_allocation(uint64_t address) {
    uint32_t at = position(address);
    if (at < known.count && address - known.items[at]->start < known.items[at]->bytes + GAP) return known.items[at];
    return at && known.items[at - 1]->start - address <= GAP ? known.items[at - 1] : NULL;
}

char *describe_access(uint64_t address, uint64_t bytes) {
    const Allocation *near = nearest_allocation(address);
    char text[160];
    if (!near)
        snprintf(text, sizeof text, "%lu bytes at address 0x%lx, far from any allocation", bytes, address);
    else
        snprintf(text, sizeof text, "%lu bytes at byte %ld of %s allocation of %lu bytes", bytes,
                 (int64_t)(address - near->start), near->freed ? "a freed" : "an", near->bytes);
    return strdup(text);
}

/* Zeros for a whole large allocation cost no pages. */
void fill(const Allocation *allocation, uint64_t address, uint64_t bytes, int value) {
    bool whole = allocation->kind == DEVICE_MEMORY && bytes == allocation->bytes && bytes > POISON_LIMIT;
    if (whole && !(uint8_t)value)
        madvise((void *)address, bytes, MADV_DONTNEED);
    else
        memset((void *)address, value, bytes);
}

void mark_written(Allocation *allocation, uint64_t address, uint64_t bytes) {
    if (bytes == allocation->bytes) {
        free(allocation->written);
        allocation->written = NULL;
    }
    if (!allocation->written) return;
    uint64_t at = address - allocation->start, end = at + bytes;
    for (; at < end && at % 8; at++) allocation->written[at / 8] |= 1 << at % 8;
    for (; at < end && end % 8; end--) allocation->written[(end - 1) / 8] |= 1 << (end - 1) % 8;
    memset(allocation->written + at / 8, 0xFF, (end - at) / 8);
}

void copy_written(Allocation *to, uint64_t to_address, const Allocation *from, uint64_t from_address, uint64_t bytes) {
    if (!from || !from->written) {
        mark_written(to, to_address, bytes);
        return;
    }
    uint64_t source = from_address - from->start, target = to_address - to->start;
    for (uint64_t i = 0; to->written && i < bytes; i++)
        to->written[(target + i) / 8] |= (from->written[(source + i) / 8] >> (source + i) % 8 & 1) << (target + i) % 8;
}
