/* The life of a block's units, and the registers that its warps hand to one another. */
#include "hopper/units.h"

enum { REGISTER_FILE = 65536, REGISTER_STEP = 8, MOST_REGISTERS = 255 };

Units *units_of(Block *block) {
    if (!block->units) block->units = zeroed(sizeof *block->units);
    return block->units;
}

static _Noreturn void left_in_flight(Issuer by, const char *what) {
    fault(by.warp, by.in, by.lane, "the block ends with no wait for this %s, which still uses its shared memory", what);
}

void end_units(Block *block) {
    Units *units = block->units;
    if (!units) return;
    for (uint32_t i = 0; i < units->barriers.count; i++) {
        Mbarrier *barrier = &units->barriers.items[i];
        for (uint32_t j = 0; j < barrier->landings.count; j++) {
            if (barrier->landings.items[j].bytes) left_in_flight(barrier->landings.items[j].by, "bulk load");
            free(barrier->landings.items[j].writes.items);
        }
        free(barrier->landings.items);
    }
    for (uint32_t i = 0; i < block->launch->warps; i++) {
        WarpUnits *own = &units->warps[i];
        if (own->stores.count) left_in_flight(own->stores.items[0].by, "bulk store");
        if (own->products.count) left_in_flight((Issuer){&block->warps[i], own->products.items[0].in, 0}, "wgmma");
        free(own->proxy_fences.items);
        free(own->stores.items);
        free(own->products.items);
        free(own->states);
    }
    free(units->barriers.items);
    free(units);
    block->units = NULL;
}

uint32_t shared_address_in(const Warp *warp, const Instr *in, int operand, uint32_t lane) {
    const Operand *address = &in->operands[operand];
    const uint64_t value = address_in(warp, address, lane);
    if (in->space == GENERIC && address->space != SHARED && space_of(value) != SHARED)
        fault(warp, in, lane, "address 0x%lx is not in shared memory", value);
    return (uint32_t)value;
}

/* A kernel that moves registers starts with as many as its launch bounds allow. */
uint32_t first_registers(const Program *program) {
    const uint32_t threads = (uint32_t)round_up(program->max_threads, LANES) * MAX(program->min_blocks, 1U);
    const uint32_t most = program->max_registers ? program->max_registers : MOST_REGISTERS;
    return MIN(REGISTER_FILE / threads, most) / REGISTER_STEP * REGISTER_STEP;
}

enum { LOWER, RAISE };

static Flow set_registers(Warp *warp, const Instr *in, uint32_t lanes) {
    Units *units = units_of(warp->block);
    WarpUnits *own = own_units(warp);
    const uint32_t held = own->registers ? own->registers : first_registers(program_of(warp));
    const uint32_t wanted = (uint32_t)in->operands[0].offset;
    if (in->mode == RAISE ? wanted < held : wanted > held)
        fault(warp, in, first_lane(lanes), "setmaxnreg goes the wrong way, from %u registers to %u", held, wanted);
    if (wanted > held + units->spare_registers) return BLOCKED;
    units->spare_registers += held - wanted;
    own->registers = wanted;
    return NEXT;
}

static Handler *decode_registers(Decoder *decoder, const void *detail) {
    decoder->in->mode = take_choice(decoder, "dec|inc");
    return take_whole_warp(decoder) && take(decoder, "u32") ? set_registers : NULL;
}

/* A cluster is one block here, so the only rank's address is the block's own. */
static Flow map_to_rank(Warp *warp, const Instr *in, uint32_t lanes) {
    uint64_t addresses[LANES];
    FOR_LANES (lane) addresses[lane] = address_in(warp, &in->operands[1], lane);
    FOR_EACH_LANE (lane, lanes) {
        const uint32_t rank = source(warp, in, 2)[lane];
        if (rank) fault(warp, in, lane, "mapa names block %u of a cluster of one", rank);
    }
    put_wide(warp, &in->operands[0], addresses, lanes);
    return NEXT;
}

static Handler *decode_map(Decoder *decoder, const void *detail) {
    take_space(decoder);
    return take_type(decoder) ? map_to_rank : NULL;
}

const Opcode unit_opcodes[] = {{"setmaxnreg", decode_registers, NULL}, {"mapa", decode_map, NULL}, {0}};
