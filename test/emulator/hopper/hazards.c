/* Guards wgmma's registers. No other instruction may use its sums, or write its fragments of A, before the wait, nor
 * between wgmma.fence and the wgmma. A mov is no use but a renaming, which ptxas removes: the state of its source
 * passes to its destination. */
#include "hopper/units.h"

static RegisterState *states_of(const Warp *warp) {
    WarpUnits *own = own_units(warp);
    if (!own->states) own->states = zeroed(program_of(warp)->mentions.count * sizeof *own->states);
    return own->states;
}

static uint32_t fragment_count(const Instr *in) { return in->operands[1].kind == VECTOR ? in->operands[1].count : 0; }

void claim_registers(Warp *warp, const Instr *in) {
    const WarpUnits *own = own_units(warp);
    RegisterState *states = states_of(warp);
    for (uint32_t i = 0; i < in->operands[0].count; i++) {
        RegisterState *state = &states[in->operands[0].items[i].slot];
        if (state->touched_after == own->fences)
            fault(warp, in, 0, "wgmma with no wgmma.fence before it, or after the last other use of its sums");
        state->busy_until = own->committed + 1;
    }
    for (uint32_t i = 0; i < fragment_count(in); i++) {
        RegisterState *state = &states[in->operands[1].items[i].slot];
        if (state->written_after == own->fences)
            fault(warp, in, 0, "wgmma with no wgmma.fence after the last write to its fragment of A");
        state->read_until = own->committed + 1;
    }
}

static void check_not_read(Warp *warp, const Instr *in, uint32_t lane, const RegisterState *state) {
    if (state->read_until > own_units(warp)->finished)
        fault(warp, in, lane, "a fragment of A is overwritten before the wait for its wgmma");
}

static void touch(Warp *warp, const Instr *in, uint32_t lane, const Operand *operand, bool written) {
    for (uint32_t i = 0; operand->kind == VECTOR && i < operand->count; i++)
        touch(warp, in, lane, &operand->items[i], written);
    if (operand->kind != REGISTER) return;
    const WarpUnits *own = own_units(warp);
    RegisterState *state = &states_of(warp)[operand->slot];
    if (state->busy_until > own->finished) fault(warp, in, lane, "a sum is used before the wait for its wgmma");
    state->touched_after = own->fences;
    if (!written) return;
    check_not_read(warp, in, lane, state);
    state->written_after = own->fences;
}

/* No renaming can put a new value in a register that a wgmma is reading. */
static void rename_register(Warp *warp, const Instr *in, uint32_t lane) {
    RegisterState *to = &states_of(warp)[in->slot[0]];
    const uint32_t read_until = to->read_until;
    if (read_until && memcmp(source(warp, in, 0), source(warp, in, 1), sizeof(Lanes)) != 0)
        check_not_read(warp, in, lane, to);
    *to = states_of(warp)[in->slot[1]];
    to->read_until = read_until;
}

static Flow run_watched(Warp *warp, const Instr *in, uint32_t lanes) {
    if (in->watched == copy_register)
        rename_register(warp, in, first_lane(lanes));
    else
        for (uint32_t i = 0; i < in->count; i++) touch(warp, in, first_lane(lanes), &in->operands[i], i == 0);
    return in->watched(warp, in, lanes);
}

static bool names_any(const bool *slots, const Operand *operands, uint32_t count) {
    for (const Operand *operand = operands; operand < operands + count; operand++) {
        if (operand->kind == REGISTER && slots[operand->slot]) return true;
        if (operand->kind == VECTOR && names_any(slots, operand->items, operand->count)) return true;
    }
    return false;
}

/* Says whether a register has been added. */
static bool follow_renamings(const Program *program, bool *guarded) {
    bool grew = false;
    for (const Instr *in = program->code.items; in < program->code.items + program->code.count; in++) {
        if (in->run != copy_register || in->operands[1].kind != REGISTER) continue;
        if (guarded[in->slot[0]] != guarded[in->slot[1]]) grew = guarded[in->slot[0]] = guarded[in->slot[1]] = true;
    }
    return grew;
}

/* Only the instructions that can meet these registers pay for the check. */
void watch_registers(Program *program, Handler *multiply) {
    if (program->registers_watched) return;
    program->registers_watched = true;
    Instr *code = program->code.items, *end = code + program->code.count;
    bool *guarded = zeroed(program->mentions.count);
    for (const Instr *in = code; in < end; in++) {
        if (in->run != multiply) continue;
        for (uint32_t i = 0; i < in->operands[0].count; i++) guarded[in->operands[0].items[i].slot] = true;
        for (uint32_t i = 0; i < fragment_count(in); i++) guarded[in->operands[1].items[i].slot] = true;
    }
    while (follow_renamings(program, guarded)) continue;
    for (Instr *in = code; in < end; in++) {
        if (in->run == multiply || !names_any(guarded, in->operands, in->count)) continue;
        in->watched = in->run;
        in->run = run_watched;
    }
    free(guarded);
}
