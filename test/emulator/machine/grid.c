/* Schedules blocks. Each runs to its end unless it waits; only then does another become resident beside it. */
#include "machine/allocation.h"
#include "machine/machine.h"

enum {
    RECURSION_BYTES = 16 << 10,
    YIELDS_PER_TURN = 64,
    TURNS_IN_A_ROW = 1024,         /* for a block that is getting somewhere */
    PATIENCE = 1 << 19,            /* polls during which no memory changes, before that is called a deadlock */
    ENDLESS_LOOP_WEIGHT = 1 << 12, /* what a loop counts for when it comes back to the same state */
};

typedef struct {
    Launch *launch;
    uint64_t blocks, started;
    uint32_t capacity;
    uint32_t *order; /* of the wave being started */
    Block **pool;    /* the resident blocks, then spare ones */
    uint32_t resident;
} Grid;

/* SplitMix64; always 0 under the default seed. */
uint64_t next_random(Launch *launch) {
    if (!settings()->seed) return 0;
    uint64_t z = launch->random += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static void shuffle(Launch *launch, uint32_t *order, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = i - (uint32_t)(next_random(launch) % (i + 1));
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}

/* PTX does not say how many registers ptxas will use, so only a stated maximum counts. */
int blocks_per_multiprocessor(const Program *program, uint32_t threads, size_t dynamic_bytes) {
    const Chip *chip = &settings()->chip;
    uint64_t padded = round_up(MAX(threads, 1), LANES);
    uint64_t blocks = MIN((uint64_t)chip->blocks_per_sm, chip->threads_per_sm / padded);
    blocks = MIN(blocks, chip->shared_per_sm / round_up(program->shared_bytes + dynamic_bytes + RESERVED_SHARED, 128));
    if (program->max_registers) blocks = MIN(blocks, 65536 / (padded * program->max_registers));
    return threads > program->max_threads ? 0 : (int)blocks;
}

/* Blocks are shuffled within a wave only. Hardware starts them in order, and CUB's scan counts on that. */
static void start_block(Grid *grid) {
    uint32_t place = grid->started % grid->capacity;
    uint64_t wave = grid->started - place;
    if (!place) shuffle(grid->launch, grid->order, (uint32_t)MIN(grid->capacity, grid->blocks - wave));
    Block **block = &grid->pool[grid->resident++];
    if (!*block) *block = block_create(grid->launch);
    block_start(*block, wave + grid->order[place]);
    grid->started++;
}

/* Runs until the block ends or has waited a while. Only its own warps can free a warp that is blocked. */
static void run_turn(Block *block) {
    Launch *launch = block->launch;
    uint64_t last_yield = launch->yields + YIELDS_PER_TURN;
    while (block->live_warps && launch->yields < last_yield) {
        uint32_t order[MAX_WARPS];
        shuffle(launch, order, launch->warps);
        bool advanced = false;
        for (uint32_t i = 0; i < launch->warps; i++) {
            Warp *warp = &block->warps[order[i]];
            if (!warp->live) continue;
            bool was_waiting = warp->barrier;
            advanced |= run_warp(warp) || (warp->barrier && !was_waiting);
            if (warp->live) continue;
            record_longest(warp);
            block->live_warps--;
            barriers_after_exit(block);
            if (!block->live_warps) end_units(block);
        }
        if (!advanced) report_deadlock(&block, 1, 0);
    }
}

static void run_block(Block *block) {
    Launch *launch = block->launch;
    bool progressed = launch->progressed;
    for (int turn = 0; turn < TURNS_IN_A_ROW && block->live_warps; turn++) {
        launch->progressed = false;
        run_turn(block);
        raise_held_fault(block);
        if (!launch->progressed) break;
        progressed = true;
    }
    launch->progressed = progressed;
}

/* Gives each resident block a turn, then starts more while there is room. */
static void run_round(Grid *grid) {
    Launch *launch = grid->launch;
    for (uint32_t i = 0; i < grid->resident || (grid->resident < grid->capacity && grid->started < grid->blocks);) {
        if (i == grid->resident) start_block(grid);
        Block *block = grid->pool[i];
        run_block(block);
        if (block->live_warps) {
            i++;
            continue;
        }
        launch->counts.blocks_reading += block->read_global;
        launch->counts.blocks_with_mma += block->ran_mma;
        grid->pool[i] = grid->pool[--grid->resident];
        grid->pool[grid->resident] = block;
    }
}

static void prepare(Launch *launch) {
    static uint64_t launches;
    const Program *program = launch->program;
    launch->serial = ++launches;
    launch->random = settings()->seed * 0x2545F4914F6CDD1D + launch->serial;
    launch->threads = launch->block[0] * launch->block[1] * launch->block[2];
    launch->warps = (launch->threads + LANES - 1) / LANES;
    launch->shared_end = program->dynamic_base + launch->dynamic_bytes;
    /* Any chain of calls fits, as it does when ptxas sizes the stack. */
    launch->local_bytes = program->functions.count > 1 ? RECURSION_BYTES : 0;
    for (uint32_t i = 0; i < program->functions.count; i++)
        launch->local_bytes += (uint32_t)round_up(program->functions.items[i].frame_bytes, 16);
    if (launch->cooperative) launch->grid_barrier = allocate(8, VARIABLE_MEMORY);
}

void run_grid(Launch *launch) {
    prepare(launch);
    Grid grid = {.launch = launch, .blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2]};
    launch->watches_races = grid.blocks > 1 && settings()->global_races;
    int per_multiprocessor = blocks_per_multiprocessor(launch->program, launch->threads, launch->dynamic_bytes);
    grid.capacity = MAX(per_multiprocessor, 1) * settings()->chip.multiprocessors;
    grid.order = zeroed(grid.capacity * sizeof *grid.order);
    grid.pool = zeroed(grid.capacity * sizeof(Block *));
    uint64_t idle = 0;
    do {
        launch->progressed = false;
        launch->yields = launch->endless_loops = 0;
        run_round(&grid);
        idle = launch->progressed ? 0 : idle + launch->yields + launch->endless_loops * ENDLESS_LOOP_WEIGHT;
        if (idle > PATIENCE) report_deadlock(grid.pool, grid.resident, grid.blocks - grid.started);
    } while (grid.resident);
    for (uint32_t i = 0; i < grid.capacity && grid.pool[i]; i++) block_destroy(grid.pool[i]);
    free(grid.pool);
    free(grid.order);
    if (launch->grid_barrier) release(find_allocation((uintptr_t)launch->grid_barrier));
    races_end_launch();
    record_counts(launch);
}
