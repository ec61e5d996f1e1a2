/* Branches, and instructions that end or hold a thread. */
#include "machine/registers.h"
#include "ptx/decode.h"

Flow do_nothing(Warp *warp, const Instr *in, uint32_t lanes) { return NEXT; }

Flow end_lanes(Warp *warp, const Instr *in, uint32_t lanes) {
    warp->live &= ~lanes;
    warp->block->launch->progressed = true;
    return MOVED;
}

static Flow branch(Warp *warp, const Instr *in, uint32_t lanes) { return JUMP; }

/* `target` is a branch over a table of branches. */
static Flow indexed_branch(Warp *warp, const Instr *in, uint32_t lanes) {
    const Instr *code = program_of(warp)->code.items;
    FOR_EACH_LANE (lane, lanes) {
        uint32_t index = source(warp, in, 0)[lane];
        if (index >= code[in->target].target - in->target - 1)
            fault(warp, in, lane, "branch index %u is out of range", index);
        warp->pc[lane] = in->target + 1 + index;
    }
    return MOVED;
}

static Flow trap(Warp *warp, const Instr *in, uint32_t lanes) { fault(warp, in, first_lane(lanes), "trap"); }

static Flow pause_thread(Warp *warp, const Instr *in, uint32_t lanes) {
    warp->polled = true;
    return NEXT;
}

static Flow wait_for_grid(Warp *warp, const Instr *in, uint32_t lanes) {
    warp->past_grid_dependency |= lanes;
    return NEXT;
}

typedef struct {
    Handler *run;
    const char *required;
} Form;

static Handler *decode_control(Decoder *decoder, const void *detail) {
    const Form *form = detail;
    decoder->in->is_branch = form->run == branch || form->run == indexed_branch;
    take(decoder, "uni");
    return !form->required || take(decoder, form->required) ? form->run : NULL;
}

#define FORM(name, run, required)                                                                                      \
    {                                                                                                                  \
        name, decode_control, &(const Form) { run, required }                                                          \
    }

const Opcode control_opcodes[] = {
    FORM("bra", branch, NULL),
    FORM("brx", indexed_branch, "idx"),
    FORM("exit", end_lanes, NULL),
    FORM("trap", trap, NULL),
    FORM("brkpt", trap, NULL),
    FORM("nanosleep", pause_thread, "u32"),
    FORM("griddepcontrol", wait_for_grid, "wait"),
    FORM("griddepcontrol", do_nothing, "launch_dependents"),
    {0},
};
