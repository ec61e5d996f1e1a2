/* How TMA and wgmma read shared memory. They see an ordinary write only if a fence.proxy.async lies on the path that
 * leads from it to them, and they may go on reading until their wait. */
#include "hopper/units.h"

static Flow fence_proxy(Warp *warp, const Instr *in, uint32_t lanes) {
    order_release(warp, APPEND(own_units(warp)->proxy_fences));
    return NEXT;
}

/* Each warp's latest fence that this one has seen covers all that warp's earlier ones. */
static VectorClock fenced_for(const Warp *warp) {
    VectorClock fenced = {0};
    for (uint32_t other = 0; other < warp->block->launch->warps; other++) {
        const WarpUnits *units = &units_of(warp->block)->warps[other];
        const VectorClock *fences = units->proxy_fences.items;
        uint32_t count = units->proxy_fences.count;
        while (count && other != warp->index && fences[count - 1].time[other] > warp->seen.time[other]) count--;
        for (int agent = 0; count && agent < AGENTS; agent++)
            fenced.time[agent] = MAX(fenced.time[agent], fences[count - 1].time[agent]);
    }
    return fenced;
}

AsyncRead begin_reads(Warp *warp, const Instr *in, uint32_t lane, Strength strength, const char *unit) {
    const uint32_t now = ++warp->block->time;
    return (AsyncRead){warp, in, lane, now, unit, shared_stamp(warp, in, strength), fenced_for(warp)};
}

static _Noreturn void blame_write(const AsyncRead *read, Stamp write, uint32_t address, const char *what) {
    const Launch *launch = read->warp->block->launch;
    fault(read->warp, read->in, read->lane, "%s reads shared address 0x%x %s\n  by %s at %s", read->unit, address, what,
          describe_thread(launch, write.thread),
          describe_location(launch->program, launch->program->code.items[write.pc].location));
}

void start_read(const AsyncRead *read, uint32_t address) {
    if (shared_check_read(read->warp, read->stamp, read->lane, address, GRANULE, low_bits(GRANULE)))
        fault(read->warp, read->in, read->lane, "%s reads uninitialised shared memory at address 0x%x", read->unit,
              address);
    const Stamp write = shared_last_write(read->warp->block, address);
    const uint32_t agent = write.thread / LANES;
    if (agent < BULK_AGENTS && write.time >= read->fenced.time[agent])
        blame_write(read, write, address, "with no fence.proxy.async after the write");
}

/* A write that has come since shows here. One that comes later must be ordered after this wait. */
void end_read(const AsyncRead *read, uint32_t address) {
    const Stamp write = shared_last_write(read->warp->block, address);
    if (write.time >= read->since) blame_write(read, write, address, "until its wait, but it was overwritten");
    shared_check_read(read->warp, read->stamp, read->lane, address, GRANULE, low_bits(GRANULE));
}

/* Proxies of global memory are not checked, and a cluster is one block, so the other kinds order nothing here. */
static Handler *decode_fence(Decoder *decoder, const void *detail) {
    if (take(decoder, "mbarrier_init")) return take_ordering(decoder) ? do_nothing : NULL;
    if (!take(decoder, "proxy") || !take(decoder, "async")) return NULL;
    return take_space(decoder) == GLOBAL ? do_nothing : fence_proxy;
}

const Opcode proxy_opcodes[] = {{"fence", decode_fence, NULL}, {0}};
