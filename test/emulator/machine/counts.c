/* Keeps each launch's counts for counts.h, and prints them if asked. */
#include <stdio.h>

#include "machine/machine.h"
#include "ptx/module.h"

static LIST(moe_launch_counts) records;

static bool was_reset;

void moe_emulator_reset_counts(void) {
    records.count = 0;
    was_reset = true;
}

bool counts_are_wanted(void) { return was_reset || settings()->print_counts; }

size_t moe_emulator_counts(const moe_launch_counts **launches) {
    *launches = records.items;
    return records.count;
}

typedef struct {
    uint32_t file, line;
    uint64_t instructions, with_callees, conflicts;
} LineCounts;
typedef LIST(LineCounts) Lines;

static int most_instructions(const void *a, const void *b) {
    uint64_t x = ((const LineCounts *)a)->with_callees, y = ((const LineCounts *)b)->with_callees;
    return (x < y) - (x > y);
}

/* A line in the toolkit's headers is charged to its caller. */
static const Location *own_location(const Program *program, uint32_t location) {
    const Location *at = &program->locations.items[location];
    while (at->inlined_at && strstr(module_file(program->module, at->file), "/include/"))
        at = &program->locations.items[at->inlined_at];
    return at;
}

static LineCounts *counts_at(Lines *lines, const Location *at) {
    for (uint32_t i = lines->count; i-- > 0;)
        if (lines->items[i].file == at->file && lines->items[i].line == at->line) return &lines->items[i];
    *APPEND(*lines) = (LineCounts){.file = at->file, .line = at->line};
    return &lines->items[lines->count - 1];
}

static void print_lines(const Program *program) {
    Lines lines = {0};
    for (const Instr *in = program->code.items; in < program->code.items + program->code.count; in++) {
        if (!in->executed) continue;
        const Location *at = own_location(program, in->location);
        counts_at(&lines, at)->instructions += in->executed;
        for (;; at = &program->locations.items[at->inlined_at]) {
            LineCounts *line = counts_at(&lines, at);
            line->with_callees += in->executed;
            line->conflicts += in->conflicts;
            if (!at->inlined_at) break;
        }
    }
    if (!lines.items) return;
    qsort(lines.items, lines.count, sizeof(LineCounts), most_instructions);
    fprintf(stderr, "%14s %12s %10s\n", "with callees", "own", "conflicts");
    for (const LineCounts *line = lines.items; line < lines.items + lines.count; line++)
        fprintf(stderr, "%14lu %12lu %10lu  %s:%u\n", line->with_callees, line->instructions, line->conflicts,
                module_file(program->module, line->file), line->line);
    free(lines.items);
}

static void print_launch(const moe_launch_counts *c) {
    fprintf(
        stderr,
        "emulator: %s grid=(%u,%u,%u) block=(%u,%u,%u) shared=%zu instructions=%lu load_sectors=%lu "
        "distinct_load_sectors=%lu store_sectors=%lu distinct_store_sectors=%lu bank_conflicts=%lu barriers=%lu mmas=%lu "
        "longest_warp=%lu dependent_trips=%lu\n",
        demangled(c->kernel), c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2],
        c->shared_bytes, c->instructions, c->loads.requested, c->loads.distinct, c->stores.requested,
        c->stores.distinct, c->bank_conflicts, c->barriers, c->mmas, c->longest_warp, c->dependent_trips);
}

void record_counts(Launch *launch) {
    Program *program = launch->program;
    moe_launch_counts *counts = APPEND(records);
    *counts = launch->counts;
    counts->kernel = program->name;
    counts->ptx = program->module->text;
    memcpy(counts->grid, launch->grid, sizeof counts->grid);
    memcpy(counts->block, launch->block, sizeof counts->block);
    counts->shared_bytes = program->shared_bytes + launch->dynamic_bytes;
    Instr *end = program->code.items + program->code.count;
    for (const Instr *in = program->code.items; in < end; in++) counts->instructions += in->executed;
    if (settings()->print_counts) print_launch(counts);
    if (settings()->print_lines) print_lines(program);
    for (Instr *in = program->code.items; in < end; in++) in->executed = in->conflicts = 0;
}
