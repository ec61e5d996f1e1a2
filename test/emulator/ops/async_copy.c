/* cp.async. A copy's bytes are in flight until the wait that covers it, and touching them sooner is a fault. */
#include "machine/access.h"
#include "machine/registers.h"
#include "ptx/decode.h"

enum { WHOLE, SOURCE_SIZE, IGNORE_SOURCE };

static Flow start_copy(Warp *warp, const Instr *in, uint32_t lanes) {
    const uint32_t bytes = (uint32_t)in->operands[2].offset, *limit = source(warp, in, 3), mode = in->mode;
    Lanes sizes;
    FOR_LANES (lane) {
        const bool ignored = mode == IGNORE_SOURCE && limit[lane] & 1;
        sizes[lane] = mode == SOURCE_SIZE ? limit[lane] : ignored ? 0 : bytes;
    }
    const uint32_t reading = lanes & ~lanes_equal(sizes, 0), partial = reading & ~lanes_equal(sizes, bytes);
    FOR_EACH_LANE (lane, partial)
        if (sizes[lane] > bytes)
            fault(warp, in, lane, "cp.async of %u bytes with a source size of %u", bytes, sizes[lane]);

    uint8_t data[LANES][GRANULE];
    if (lanes != reading || partial) memset(data, 0, sizeof data);
    Access access;
    access_init(&access, warp, &in->operands[1], LOAD, GLOBAL, bytes);
    access.lengths = partial ? sizes : NULL;
    if (reading) access_locate(&access, warp, in, reading);
    FOR_EACH_LANE (lane, reading & ~partial) copy_bytes(data[lane], access.host[lane], bytes);
    FOR_EACH_LANE (lane, partial) memcpy(data[lane], access.host[lane], sizes[lane]);

    access_init(&access, warp, &in->operands[0], STORE, SHARED, bytes);
    access.data = data;
    access.in_flight = true;
    access_locate(&access, warp, in, lanes);
    PendingCopy *copy = APPEND(warp->copies);
    copy->lanes = lanes;
    copy->bytes = bytes;
    copy->trips = warp->trips.issued + (reading != 0);
    FOR_LANES (lane) copy->addresses[lane] = (uint32_t)access.addresses[lane];
    memcpy(copy->groups, warp->copy_groups, sizeof copy->groups);
    return NEXT;
}

static Flow commit(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_LANES (lane) warp->copy_groups[lane] += lanes >> lane & 1;
    return NEXT;
}

void complete_copies(Warp *warp, uint32_t lanes, int32_t pending_groups) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < warp->copies.count; i++) {
        PendingCopy *copy = &warp->copies.items[i];
        uint32_t done = 0;
        FOR_LANES (lane)
            done |= (uint32_t)((int32_t)(warp->copy_groups[lane] - copy->groups[lane]) > pending_groups) << lane;
        done &= lanes & copy->lanes;
        FOR_EACH_LANE (lane, done)
            shared_complete_write(warp->block, warp->index * LANES + lane, copy->addresses[lane], copy->bytes);
        if (done) warp->seen.trips = MAX(warp->seen.trips, copy->trips);
        copy->lanes &= ~done;
        if (copy->lanes) warp->copies.items[kept++] = *copy;
    }
    warp->copies.count = kept;
}

static Flow wait_for_groups(Warp *warp, const Instr *in, uint32_t lanes) {
    complete_copies(warp, lanes, in->count ? (int32_t)in->operands[0].offset : -1);
    return NEXT;
}

static Handler *decode_copy(Decoder *decoder, const void *detail) {
    Instr *in = decoder->in;
    if (!take(decoder, "async") || take(decoder, "bulk")) return NULL;
    if (take(decoder, "commit_group")) return commit;
    if (take(decoder, "wait_group|wait_all")) return wait_for_groups;
    if (!take(decoder, "ca|cg") || take_space(decoder) != SHARED || take_space(decoder) != GLOBAL) return NULL;
    bool has_policy = take(decoder, "L2::cache_hint");
    take_cache_hints(decoder);
    in->mode = in->count - has_policy == 3 ? WHOLE : in->operands[3].is_predicate ? IGNORE_SOURCE : SOURCE_SIZE;
    return start_copy;
}

const Opcode async_copy_opcodes[] = {{"cp", decode_copy, NULL}, {0}};
