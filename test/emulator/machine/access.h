/* Checked and counted access to every state space, a warp at a time. */
#pragma once

#include "machine/allocation.h"
#include "machine/shared.h"

/* The generic address of a shared, local or parameter byte is its window plus its address. No host address is that
 * high. */
static inline uint64_t window_of(Space space) {
    return space == SHARED || space == LOCAL || space == PARAM ? (uint64_t)space << 56 : 0;
}

static inline Space space_of(uint64_t generic) {
    uint64_t space = (generic + (1ULL << 40)) >> 56; /* a small negative index stays in its space */
    return space == SHARED || space == LOCAL || space == PARAM ? (Space)space : GLOBAL;
}

typedef enum { LOAD, STORE, UPDATE } Direction;

typedef struct {
    Direction direction;
    Space space;
    Strength strength;
    uint32_t bytes;                 /* a power of two up to GRANULE; addresses must be multiples of it */
    uint32_t element;               /* the bytes that go to one register */
    uint32_t used;                  /* the bytes of a load that matter */
    uint32_t copied;                /* those that are only stored again */
    bool in_flight;                 /* a store to shared memory that lasts until shared_complete_write */
    const uint32_t *lengths;        /* if set, each lane's global load stops after this many bytes */
    const uint8_t (*data)[GRANULE]; /* what each lane is about to store */
    uint64_t addresses[LANES];
    uint8_t *host[LANES]; /* the result */
} Access;

/* Fills in what an instruction says about its access; the caller may then adjust it. */
void access_init(Access *access, const Warp *warp, const Operand *address, Direction direction, Space space,
                 uint32_t bytes);
/* Runs every check, counts, and finds each lane's bytes. A store with `data` is carried out as well. */
void access_locate(Access *access, Warp *warp, const Instr *in, uint32_t lanes);
void check_alignment(const Access *access, const Warp *warp, const Instr *in, uint32_t lanes);

/* The parts of access_locate. `unwritten` has a bit for each byte of the lane's access. */
void locate_global(Access *access, Warp *warp, const Instr *in, uint32_t lanes);
void locate_shared(Access *access, Warp *warp, const Instr *in, uint32_t lanes);
void check_unwritten(const Access *access, const Warp *warp, const Instr *in, uint32_t lane, Space space,
                     uint32_t unwritten, bool follows_written);
const char *access_verb(const Access *access);

/* races.c. What a strong access to global memory publishes and acquires; and the check of `bytes` from lane `first` on.
 */
void races_order(const Access *access, Warp *warp);
void races_check(const Access *access, Warp *warp, const Instr *in, Allocation *allocation, uint32_t first,
                 uint32_t bytes);

/* Calls an INLINE function with the size of an access as a constant, which makes one copy of it for each size. */
#define WITH_CONSTANT_SIZE(bytes, function, ...)                                                                       \
    ((bytes) == 16  ? function(16, __VA_ARGS__)                                                                        \
     : (bytes) == 4 ? function(4, __VA_ARGS__)                                                                         \
     : (bytes) == 8 ? function(8, __VA_ARGS__)                                                                         \
     : (bytes) == 2 ? function(2, __VA_ARGS__)                                                                         \
                    : function(1, __VA_ARGS__))

/* Word w of each lane's bytes, for as many words as `bytes` fill. */
void gather_words(Lanes words[], uint8_t *const host[LANES], uint32_t bytes, uint32_t lanes);

/* memcpy for the few sizes of an access, without the call. */
INLINE void copy_sized(uint32_t bytes, void *to, const void *from) { memcpy(to, from, bytes); }
INLINE void copy_bytes(void *to, const void *from, uint32_t bytes) { WITH_CONSTANT_SIZE(bytes, copy_sized, to, from); }
