/* The units that work beside a block's warps: mbarriers, TMA and the warpgroup tensor cores.
 *
 * Their data moves early, but counts as in flight until the wait that covers it, and touching it sooner is a fault. */
#ifndef EMULATOR_HOPPER_UNITS_H
#define EMULATOR_HOPPER_UNITS_H

#include "machine/access.h"
#include "machine/registers.h"
#include "ptx/decode.h"

/* Copies into shared memory are stamped with an agent of their mbarrier: one for cp.async, another for TMA. */
enum { BARRIER_AGENTS = (AGENTS - MAX_WARPS) / 2, COPY_AGENTS = MAX_WARPS, BULK_AGENTS = COPY_AGENTS + BARRIER_AGENTS };

typedef struct {
    const Warp *warp;
    const Instr *in;
    uint32_t lane;
} Issuer;

/* Writes that signal an mbarrier: TMA counts off its bytes, and cp.async arrives. */
typedef struct {
    Issuer by;
    Extents writes;
    uint32_t bytes, arrivals, trips;
} Landing;

typedef struct {
    uint32_t address, phase, expected, pending;
    int32_t bytes;
    bool unseen;    /* no wait has yet seen the last phase end */
    uint32_t agent; /* from 1, once it has had a landing */
    VectorClock arriving, completed;
    LIST(Landing) landings;
} Mbarrier;

/* 16 bytes of a bulk copy. */
typedef struct {
    uint64_t global; /* 0 outside the tensor */
    uint32_t shared;
    uint32_t clipped; /* bytes at its end that lie past the tensor's row, and load as zeros */
} Piece;
typedef LIST(Piece) Pieces;

typedef struct {
    Issuer by;
    uint32_t group, since;
    Pieces pieces;
} BulkStore;

typedef struct {
    const Instr *in;
    uint32_t group, since;
    uint64_t a, b; /* descriptors */
    bool repeats_b;
} Product;

typedef struct {
    uint32_t busy_until;                /* the count of finished wgmma groups at which it is free */
    uint32_t touched_after;             /* the count of wgmma fences when another instruction last used it */
    uint32_t read_until, written_after; /* the same for a fragment of A, which may be read meanwhile */
} RegisterState;

typedef struct {
    LIST(VectorClock) proxy_fences; /* what each one covers */
    LIST(BulkStore) stores;
    Lanes store_groups;
    LIST(Product) products;
    uint32_t committed, finished, fences;
    RegisterState *states; /* of each slot */
    uint32_t registers;
} WarpUnits;

struct Units {
    LIST(Mbarrier) barriers;
    uint32_t agents, spare_registers;
    WarpUnits warps[MAX_WARPS];
};

/* units.c. A block gets its units when it first uses one. */
Units *units_of(Block *block);
static inline WarpUnits *own_units(const Warp *warp) { return &units_of(warp->block)->warps[warp->index]; }
uint32_t shared_address_in(const Warp *warp, const Instr *in, int operand, uint32_t lane);

/* mbarrier.c */
Landing *add_landing(Warp *warp, const Instr *in, uint32_t lane, uint32_t address);

/* proxy.c. A unit reads whole granules, from start_read until end_read at its wait. */
typedef struct {
    Warp *warp;
    const Instr *in;
    uint32_t lane, since;
    const char *unit;
    Stamp stamp;
    VectorClock fenced;
} AsyncRead;
AsyncRead begin_reads(Warp *warp, const Instr *in, uint32_t lane, Strength strength, const char *unit);
void start_read(const AsyncRead *read, uint32_t address);
void end_read(const AsyncRead *read, uint32_t address);

/* The 16-byte chunks of a row of `span` bytes trade places, by the number of their 128-byte line. */
static inline uint32_t swizzled(uint32_t address, uint32_t span) {
    return address ^ (address >> 3 & (span - 1) & ~15U);
}

/* tensor_map.c */
Pieces box_pieces(const Warp *warp, const Instr *in, uint32_t lane, const Operand *tensor, uint32_t shared);

/* hazards.c */
void claim_registers(Warp *warp, const Instr *in);
void watch_registers(Program *program, Handler *multiply);

#endif
