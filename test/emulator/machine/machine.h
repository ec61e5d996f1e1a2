/* The state of a running kernel, and what handlers use to read and change it. */
#pragma once

#include "counts.h"
#include "ptx/program.h"

enum { LANES = 32, MAX_WARPS = MAX_THREADS / LANES, BARRIERS = 16 };
#define ALL_LANES 0xFFFFFFFFU
#define FOR_LANES(lane) for (int lane = 0; lane < LANES; lane++)
#define FOR_EACH_LANE(lane, lanes)                                                                                     \
    for (uint32_t lane##_left = (lanes), lane; lane##_left && (lane = first_lane(lane##_left), 1);                     \
         lane##_left &= lane##_left - 1)

typedef uint32_t Lanes[LANES];

/* Happens-before. A block has one clock, which ticks at each release. An agent is a warp, or above MAX_WARPS free
 * for a unit that works on its own. Whoever holds a VectorClock has seen what agent `a` did before `time[a]`. */
enum { AGENTS = 64 };
typedef struct {
    uint32_t time[AGENTS];
    uint32_t grid_time; /* what other blocks had published by this time */
    uint32_t trips;     /* to memory, one after another: these are over */
} VectorClock;

typedef struct {
    uint32_t arrived, expected; /* warps; 0 expected means all that live */
    uint32_t voters, votes;
    VectorClock clock;
} Barrier;

typedef struct {
    uint32_t return_pc, function;
    uint32_t *saved; /* the callee's registers, which a recursive call would overwrite */
} Call;

typedef struct {
    uint32_t lanes, bytes; /* of one cp.async that has yet to be waited for */
    uint32_t trips;
    Lanes addresses, groups;
} PendingCopy;

/* Lengths of chains of dependent trips to global memory. */
typedef struct {
    uint32_t *of_slot; /* null unless the launch counts them */
    uint32_t awaited;  /* the longest that any instruction has needed */
    uint32_t issued;   /* the one before the instruction that is running */
    bool loaded;       /* that instruction has read global memory */
} Trips;

typedef struct Launch Launch;
typedef struct Block Block;
typedef struct SharedCell SharedCell;
typedef struct Units Units;

struct Warp {
    Lanes *slots;
    Block *block;
    uint32_t index;
    uint32_t live;       /* lanes that have not exited */
    uint32_t parked;     /* lanes at an instruction that waits for its member mask */
    Lanes pc;            /* stale for the lanes that are running */
    uint32_t lane_order; /* lanes take turns in the order of lane ^ lane_order */
    bool latest_first;   /* which side of a divergent branch runs first */
    bool polled;         /* set by an instruction that a waiting loop would hold: the loop then yields */
    uint32_t loop_budget;
    uint64_t register_hash; /* when a long loop last yielded */
    uint32_t carry;
    uint32_t on_behalf_of;         /* the lane whose bulk copy all lanes are checking, as a mask */
    uint32_t past_grid_dependency; /* lanes */

    Barrier *barrier; /* where it has arrived, until it goes on */
    bool released;
    uint32_t voters, votes; /* of the barrier that released it */

    VectorClock seen;
    VectorClock fenced; /* `seen` at the last fence, which a later strong store publishes */
    uint32_t
        repeaters; /* lanes that, since the last barrier, wrote what another thread had written, or saw one do so */
    bool has_fenced, has_unpublished_fence, has_lane_seen;
    Lanes lane_seen[LANES]; /* [a][b]: lane a has seen what lane b did before this time */

    uint64_t executed, executed_at_last_loop;
    uint32_t trips_at_last_loop;
    Trips trips;

    LIST(PendingCopy) copies;
    Lanes copy_groups; /* committed so far */
    uint8_t *local;
    LIST(Call) calls[LANES];
};

struct Block {
    Launch *launch;
    uint32_t id[3];
    uint64_t number;
    uint32_t place; /* in the order of starting */
    uint32_t live_warps;
    char *held_fault;
    bool read_global, ran_mma;
    uint8_t *shared; /* indexed by shared address */
    uint32_t granules;
    uint8_t *grains;
    SharedCell *cells;
    uint32_t time;
    bool has_published;
    VectorClock published;
    Barrier barriers[BARRIERS];
    Units *units;
    Warp warps[];
};

struct Launch {
    Program *program;
    uint32_t grid[3], block[3];
    uint32_t dynamic_bytes;
    uint8_t *params;
    bool programmatic; /* may start before the kernel ahead of it has ended */
    bool cooperative;

    uint32_t threads, warps, shared_end, local_bytes;
    uint64_t serial, random, clock;
    void *grid_barrier;
    bool watches_races; /* between blocks */
    uint32_t grid_time; /* ticks at each strong access to global memory */
    bool progressed;    /* memory changed or a thread ended: whoever waits may now go on */
    uint64_t yields, endless_loops;
    moe_launch_counts counts;
};

/* grid.c */
void run_grid(Launch *launch);
int blocks_per_multiprocessor(const Program *program, uint32_t threads, size_t dynamic_bytes);
uint64_t next_random(Launch *launch);

/* block.c */
extern const char special_registers[];
Block *block_create(Launch *launch);
void block_start(Block *block, uint64_t number);
void block_destroy(Block *block);

/* warp.c: runs until every lane has ended, is blocked or yields, and says whether any instruction completed. */
bool run_warp(Warp *warp);

/* ops/barrier.c: lets barriers go on that waited only for a warp that has ended. */
void barriers_after_exit(Block *block);

/* ops/async_copy.c: ends the flight of these lanes' copies, but for their latest groups; -1 ends uncommitted ones too.
 */
void complete_copies(Warp *warp, uint32_t lanes, int32_t pending_groups);

/* ops/matrix.c */
void transpose_matrix(Lanes matrix);
void need_whole_warp(const Warp *warp, const Instr *in, uint32_t lanes);

/* hopper/units.c: checks that nothing is in flight when a block ends. */
void end_units(Block *block);
/* A thread's registers at launch: the most that the kernel's bounds allow. */
uint32_t first_registers(const Program *program);

/* order.c */
void order_release(Warp *warp, VectorClock *into);
void order_acquire(Warp *warp, const VectorClock *from);
void order_lanes(Warp *warp, uint32_t lanes);
void order_fence(Warp *warp);
void order_strong_store(Warp *warp);
void order_strong_load(Warp *warp);

/* races.c */
void races_start_block(Block *block);
void races_end_launch(void);

/* trips.c */
Handler run_counting_trips; /* `lanes` may be none */
void record_longest(const Warp *warp);
/* No later load may start before the trips that the warp has waited for so far. */
static inline void keep_order_of_trips(Warp *warp) { warp->seen.trips = MAX(warp->seen.trips, warp->trips.awaited); }

/* report.c */
_Noreturn void fault(const Warp *warp, const Instr *in, uint32_t lane, const char *format, ...)
    __attribute__((format(printf, 4, 5), cold));
/* A fault that waits for the end of the block's turn, in case a better account of it comes first. */
void hold_fault(const Warp *warp, const Instr *in, uint32_t lane, const char *format, ...)
    __attribute__((format(printf, 4, 5), cold));
void raise_held_fault(const Block *block);
_Noreturn void report_deadlock(Block *const *resident, uint32_t count, uint64_t unstarted);
/* "file:line", with the places where that was inlined. The caller owns these strings. */
char *describe_location(const Program *program, uint32_t location);
char *describe_thread(const Launch *launch, uint32_t thread);

/* counts.c */
bool counts_are_wanted(void);
void record_counts(Launch *launch);

static inline uint32_t first_lane(uint32_t lanes) { return (uint32_t)__builtin_ctz(lanes); }
static inline void count_mma(Warp *warp) {
    warp->block->launch->counts.mmas++;
    warp->block->ran_mma = true;
}
static inline const Program *program_of(const Warp *warp) { return warp->block->launch->program; }
static inline uint32_t pc_of(const Warp *warp, const Instr *in) {
    return (uint32_t)(in - program_of(warp)->code.items);
}
