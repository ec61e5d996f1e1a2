/* The interpreter. Each lane has its own pc; the lanes at the earliest one run together. */
#include "machine/registers.h"

/* A loop yields after this many rounds. One that polls uses its budget up in a few. */
enum { LOOP_BUDGET = 1 << 16, POLL_COST = LOOP_BUDGET / 4, LONGEST_SPIN = 16 };

typedef struct {
    uint32_t resting; /* lanes that are blocked or have yielded, for the rest of this turn */
    bool advanced;
} Turn;

INLINE Flow run(Warp *warp, const Instr *in, uint32_t lanes) {
    return (warp->trips.of_slot ? run_counting_trips : in->run)(warp, in, lanes);
}

static void set_pc(Warp *warp, uint32_t lanes, uint32_t pc) {
    FOR_LANES (lane) warp->pc[lane] = lanes >> lane & 1 ? pc : warp->pc[lane];
}

static uint32_t earliest_pc(const Warp *warp, uint32_t lanes) {
    uint32_t pc = UINT32_MAX;
    FOR_LANES (lane) pc = MIN(pc, warp->pc[lane] | ((lanes >> lane & 1) - 1));
    return pc;
}

static uint32_t latest_pc(const Warp *warp, uint32_t lanes) {
    uint32_t pc = 0;
    FOR_EACH_LANE (lane, lanes) pc = MAX(pc, warp->pc[lane]);
    return pc;
}

/* Whether every lane that the member masks name is here, with the same mask. */
static bool members_present(Warp *warp, const Instr *in, uint32_t lanes) {
    if (in->members == SLOT_ONES) return lanes == warp->live;
    const uint32_t *masks = warp->slots[in->members];
    bool present = true;
    for (uint32_t left = lanes; left;) {
        uint32_t mask = masks[first_lane(left)], alike = lanes_equal(masks, mask) & left;
        if (alike & ~mask) {
            uint32_t lane = first_lane(alike & ~mask);
            fault(warp, in, lane, "lane %u is not in its own member mask 0x%08x", lane, mask);
        }
        present &= (mask & warp->live) == alike;
        left &= ~alike;
    }
    return present;
}

static void copy_lane(Warp *warp, Slot to, Slot from, uint32_t words, uint32_t lane) {
    for (uint32_t word = 0; word < words; word++) warp->slots[to + word][lane] = warp->slots[from + word][lane];
}

/* Lanes that meet from different places each bring their own operands, by way of the scratch slots. */
static Flow run_gathered(Warp *warp, const Instr *code, uint32_t lanes) {
    Instr joint = code[warp->pc[first_lane(lanes)]];
    Operand operands[FAST_OPERANDS] = {0};
    const Operand *model = joint.operands;
    joint.operands = operands;
    for (int i = 0; i < joint.count; i++) {
        joint.slot[i] = SLOT_SCRATCH + 2 * i;
        operands[i] = (Operand){.slot = joint.slot[i], .words = MIN(model[i].words, 2)};
        if (model[i].slot == joint.members && i >= joint.outputs) joint.members = joint.slot[i];
        FOR_EACH_LANE (lane, lanes) {
            const Operand *own = &code[warp->pc[lane]].operands[i];
            copy_lane(warp, joint.slot[i], own->slot, operands[i].words, lane);
            warp->slots[joint.slot[i]][lane] ^= own->negated;
        }
    }
    Flow flow = joint.run(warp, &joint, lanes);
    for (int i = 0; flow == NEXT && i < joint.outputs; i++)
        FOR_EACH_LANE (lane, lanes)
            copy_lane(warp, code[warp->pc[lane]].slot[i], joint.slot[i], operands[i].words, lane);
    return flow;
}

static bool can_meet(const Instr *a, const Instr *b) {
    if (a == b) return true;
    if (a->aligned || b->aligned) return false;
    return a->run == b->run && a->mode == b->mode && a->type == b->type && a->count == b->count &&
           a->count <= FAST_OPERANDS;
}

/* The parked lanes that can run their instruction together with `leader`, or none if some have yet to come. */
static uint32_t complete_party(const Warp *warp, const Instr *code, uint32_t leader) {
    const Instr *in = &code[warp->pc[leader]];
    uint32_t mask = warp->slots[in->members][leader], party = mask & warp->live;
    if (party & ~warp->parked) return 0;
    uint32_t elsewhere =
        party & ~(lanes_equal(warp->pc, warp->pc[leader]) & lanes_equal(warp->slots[in->members], mask));
    FOR_EACH_LANE (lane, elsewhere) {
        const Instr *other = &code[warp->pc[lane]];
        if (!can_meet(in, other) || warp->slots[other->members][lane] != mask) return 0;
    }
    return party;
}

static void run_parked(Warp *warp, Instr *code, Turn *turn) {
    for (uint32_t left = warp->parked & ~turn->resting; left;) {
        uint32_t leader = first_lane(left), pc = warp->pc[leader], party = complete_party(warp, code, leader);
        left &= ~(party | 1U << leader);
        if (!party) continue;
        bool together = !(party & ~lanes_equal(warp->pc, pc));
        if ((together ? run(warp, &code[pc], party) : run_gathered(warp, code, party)) == BLOCKED) {
            turn->resting |= party;
            continue;
        }
        code[pc].executed++;
        warp->executed++;
        FOR_LANES (lane) warp->pc[lane] += party >> lane & 1;
        warp->parked &= ~party;
        turn->advanced = true;
    }
}

static uint64_t hash_registers(const Warp *warp) {
    uint64_t hash = 0;
    for (uint32_t slot = 0; slot < program_of(warp)->mentions.count; slot++)
        FOR_LANES (lane) hash = (hash + warp->slots[slot][lane]) * 0x9E3779B97F4A7C15;
    return hash;
}

/* How long a warp spins is the schedule's doing, and no part of its work. */
static void forget_spinning(Warp *warp, bool polled) {
    if (polled && warp->executed - warp->executed_at_last_loop <= LONGEST_SPIN) {
        warp->executed = warp->executed_at_last_loop;
        warp->seen.trips = warp->trips.awaited = warp->trips_at_last_loop;
    }
    warp->executed_at_last_loop = warp->executed;
    warp->trips_at_last_loop = warp->seen.trips;
}

/* A long loop that polls nothing is at work for as long as its registers change. */
static bool loop_yields(Warp *warp) {
    Launch *launch = warp->block->launch;
    const bool polled = warp->polled;
    warp->polled = false;
    forget_spinning(warp, polled);
    warp->loop_budget += polled ? POLL_COST : 1;
    if (warp->loop_budget < LOOP_BUDGET) return false;
    warp->loop_budget = 0;
    launch->yields++;
    if (polled) return true;
    const uint64_t hash = hash_registers(warp);
    launch->progressed |= hash != warp->register_hash;
    launch->endless_loops += hash == warp->register_hash;
    warp->register_hash = hash;
    return true;
}

/* Runs `group` from `pc` until it splits, waits, or reaches `limit`, where other lanes are. */
static void run_group(Warp *warp, Instr *code, uint32_t group, uint32_t pc, uint32_t limit, Turn *turn) {
    do {
        Instr *in = &code[pc];
        uint32_t lanes = group;
        if (in->guard) lanes &= lanes_where(warp->slots[in->guard]) ^ -(uint32_t)in->guard_negated;
        Flow flow = NEXT;
        bool absent = lanes && in->members && !members_present(warp, in, lanes);
        if (absent)
            flow = BLOCKED;
        else if (lanes || warp->trips.of_slot)
            flow = run(warp, in, lanes);
        if (flow != BLOCKED) {
            in->executed++;
            warp->executed++;
            turn->advanced = true;
        }
        if (flow == NEXT) {
            pc++;
            continue;
        }
        if (flow == JUMP && in->target <= pc && loop_yields(warp)) {
            turn->resting |= lanes;
        } else if (flow == JUMP && lanes == group) {
            pc = in->target;
            continue;
        }
        if (flow == BLOCKED && in->members) warp->parked |= lanes;
        if (flow == BLOCKED && !absent) turn->resting |= lanes;
        if (flow != MOVED) set_pc(warp, lanes, flow == JUMP ? in->target : pc);
        group &= ~lanes;
        pc++;
        break;
    } while (pc < limit);
    set_pc(warp, group, pc);
}

bool run_warp(Warp *warp) {
    if (warp->barrier && !warp->released) return false;
    Instr *code = program_of(warp)->code.items;
    Turn turn = {0};
    for (;;) {
        run_parked(warp, code, &turn);
        uint32_t ready = warp->live & ~warp->parked & ~turn.resting;
        if (!ready) return turn.advanced;
        uint32_t pc = warp->latest_first ? latest_pc(warp, ready) : earliest_pc(warp, ready);
        uint32_t group = lanes_equal(warp->pc, pc) & ready;
        run_group(warp, code, group, pc, warp->latest_first ? UINT32_MAX : earliest_pc(warp, ready & ~group), &turn);
    }
}
