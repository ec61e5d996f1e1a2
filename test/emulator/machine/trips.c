/* Counts the trips to global memory that a warp has to wait for one after another.
 *
 * Each register knows how many trips its value took. Loads that need none of one another's results travel together, as
 * ptxas schedules them, unless a branch, a global store or a barrier lies between the use of one and the other. Through
 * barriers, warps wait for one another's trips. */
#include "machine/registers.h"
#include "ptx/decode.h"

static uint32_t trips_of(const Warp *warp, const Operand *operand) {
    uint32_t most = operand->kind == REGISTER || operand->kind == ADDRESS ? warp->trips.of_slot[operand->slot] : 0;
    for (uint32_t i = 0; operand->items && i < operand->count; i++)
        most = MAX(most, trips_of(warp, &operand->items[i]));
    return most;
}

static bool has_result(const Instr *in) {
    if (!in->count || (in->operands[0].kind != REGISTER && in->operands[0].kind != VECTOR)) return false;
    return !in->members || in->outputs || in->count > 1;
}

static void set_result(Warp *warp, const Operand *result, uint32_t trips, bool whole_warp) {
    for (uint32_t i = 0; i < item_count(result); i++) {
        uint32_t *own = &warp->trips.of_slot[item(result, i)->slot];
        if (item(result, i)->kind == REGISTER) *own = whole_warp ? trips : MAX(*own, trips);
    }
}

/* A mov is a renaming, which waits for nothing. */
Flow run_counting_trips(Warp *warp, const Instr *in, uint32_t lanes) {
    Trips *trips = &warp->trips;
    const bool result = has_result(in);
    uint32_t needed = in->guard ? trips->of_slot[in->guard] : 0;
    for (uint32_t i = result; i < in->count; i++) needed = MAX(needed, trips_of(warp, &in->operands[i]));
    trips->issued = MAX(needed, warp->seen.trips);
    trips->loaded = false;
    if ((in->watched ? in->watched : in->run) != copy_register) trips->awaited = MAX(trips->awaited, trips->issued);

    const Flow flow = lanes ? in->run(warp, in, lanes) : NEXT;
    if (result && lanes) set_result(warp, &in->operands[0], trips->issued + trips->loaded, lanes == warp->live);
    if (in->is_branch) keep_order_of_trips(warp);
    return flow;
}

void record_longest(const Warp *warp) {
    moe_launch_counts *counts = &warp->block->launch->counts;
    counts->longest_warp = MAX(counts->longest_warp, warp->executed);
    counts->dependent_trips = MAX(counts->dependent_trips, (uint64_t)MAX(warp->trips.awaited, warp->seen.trips));
}
