/* Barriers and fences. */
#include "machine/registers.h"
#include "ptx/decode.h"

enum { SYNC, ARRIVE, COUNT_VOTES, ALL_VOTED, ANY_VOTED };

static void release_if_complete(Block *block, Barrier *barrier) {
    if (!barrier->arrived || barrier->arrived < (barrier->expected ? barrier->expected : block->live_warps)) return;
    for (Warp *warp = block->warps; warp < block->warps + block->launch->warps; warp++) {
        if (warp->barrier != barrier || warp->released) continue;
        order_acquire(warp, &barrier->clock);
        warp->released = true;
        if (!barrier->expected) warp->repeaters = 0;
        warp->voters = barrier->voters;
        warp->votes = barrier->votes;
    }
    *barrier = (Barrier){0};
    block->launch->counts.barriers++;
}

void barriers_after_exit(Block *block) {
    for (int i = 0; i < BARRIERS; i++) release_if_complete(block, &block->barriers[i]);
}

static void arrive(Warp *warp, const Instr *in, uint32_t lanes) {
    const uint32_t lane = first_lane(lanes), number = source(warp, in, in->outputs)[lane];
    const bool counted = in->count > 1 + 2 * in->outputs;
    const uint32_t threads = counted ? source(warp, in, in->outputs + 1)[lane] : 0;
    if (number >= BARRIERS) fault(warp, in, lane, "there is no barrier %u", number);
    if (threads % LANES) fault(warp, in, lane, "a barrier of %u threads, which is not whole warps", threads);
    Barrier *barrier = &warp->block->barriers[number];
    if (barrier->arrived && barrier->expected && threads && barrier->expected != threads / LANES)
        fault(warp, in, lane, "barrier %u is for %u threads here, but for %u in a warp that has arrived", number,
              threads, barrier->expected * LANES);
    barrier->expected = threads / LANES;
    barrier->arrived++;
    if (in->outputs) {
        barrier->voters += __builtin_popcount(lanes);
        barrier->votes += __builtin_popcount(lanes & true_lanes(warp, &in->operands[in->count - 1]));
    }
    order_release(warp, &barrier->clock);
    if (in->mode != ARRIVE) warp->barrier = barrier;
    release_if_complete(warp->block, barrier);
}

/* A warp that has to wait runs this again once it is released. */
static Flow block_barrier(Warp *warp, const Instr *in, uint32_t lanes) {
    if (!warp->barrier) arrive(warp, in, lanes);
    if (in->mode == ARRIVE) return NEXT;
    if (!warp->released) return BLOCKED;
    warp->barrier = NULL;
    warp->released = false;
    uint32_t result = in->mode == COUNT_VOTES ? warp->votes
                      : in->mode == ALL_VOTED ? warp->votes == warp->voters
                                              : warp->votes > 0;
    if (in->outputs) put_uniform(warp, &in->operands[0], result, lanes);
    return NEXT;
}

static Flow warp_barrier(Warp *warp, const Instr *in, uint32_t lanes) {
    for (uint32_t left = lanes, party; left; left &= ~party) {
        party = warp->slots[in->members][first_lane(left)] & lanes;
        order_lanes(warp, party);
    }
    return NEXT;
}

static Handler *decode_barrier(Decoder *decoder, const void *detail) {
    Instr *in = decoder->in;
    if (take(decoder, "warp")) {
        set_members(in, &in->operands[0]);
        return take(decoder, "sync") ? warp_barrier : NULL;
    }
    take(decoder, "cta");
    in->aligned = take(decoder, "aligned") || detail;
    in->outputs = take(decoder, "red") && take_type(decoder);
    in->members = SLOT_ONES;
    int mode = take_choice(decoder, "sync|arrive|popc|and|or");
    in->mode = mode;
    return mode < 0 ? NULL : block_barrier;
}

static Flow fence(Warp *warp, const Instr *in, uint32_t lanes) {
    order_fence(warp);
    return NEXT;
}

static Handler *decode_fence(Decoder *decoder, const void *detail) {
    take_ordering(decoder);
    return fence;
}

const Opcode barrier_opcodes[] = {{"bar", decode_barrier, "aligned"},
                                  {"barrier", decode_barrier, NULL},
                                  {"fence", decode_fence, NULL},
                                  {"membar", decode_fence, NULL},
                                  {0}};
