/* cp.async.bulk, of plain ranges and of a tensor's boxes. A load ends with its mbarrier's phase, a store at the wait
 * for its group. */
#include "hopper/units.h"

/* `mode` is the tensor's rank, and 0 for a plain range, which has its size as a third operand. */
static Pieces pieces_of(const Warp *warp, const Instr *in, uint32_t lane, int shared_operand) {
    const Operand *global = &in->operands[1 - shared_operand];
    const uint32_t shared = shared_address_in(warp, in, shared_operand, lane), rank = in->mode;
    if (rank) return box_pieces(warp, in, lane, global, shared);
    const uint64_t start = address_in(warp, global, lane);
    const uint32_t bytes = source(warp, in, 2)[lane];
    if ((start | shared | bytes) % GRANULE || !start || bytes > warp->block->launch->shared_end)
        fault(warp, in, lane, "misaligned or oversized bulk copy of %u bytes between 0x%lx and shared address 0x%x",
              bytes, start, shared);
    Pieces pieces = {0};
    for (uint32_t at = 0; at < bytes; at += GRANULE) *APPEND(pieces) = (Piece){start + at, shared + at};
    return pieces;
}

/* Checks and counts the global side as a whole warp's accesses, made on behalf of one lane. */
static void check_global(Warp *warp, const Instr *in, uint32_t lane, Direction direction, Pieces pieces) {
    warp->on_behalf_of = 1U << lane;
    for (uint32_t first = 0; first < pieces.count; first += LANES) {
        Access access;
        access_init(&access, warp, &in->operands[0], direction, GLOBAL, GRANULE);
        uint32_t inside = 0;
        for (uint32_t i = 0; i < MIN(pieces.count - first, (uint32_t)LANES); i++) {
            access.addresses[i] = pieces.items[first + i].global;
            inside |= (uint32_t)!pieces.items[first + i].clipped << i;
        }
        if (inside) access_locate(&access, warp, in, inside);
    }
    for (const Piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
        for (uint32_t at = 0; piece->clipped && at < GRANULE - piece->clipped; at++) {
            Access access;
            access_init(&access, warp, &in->operands[0], direction, GLOBAL, 1);
            access.addresses[0] = piece->global + at;
            access_locate(&access, warp, in, 1);
        }
    }
    warp->on_behalf_of = 0;
}

static Flow load(Warp *warp, const Instr *in, uint32_t lanes) {
    Stamp stamp = shared_stamp(warp, in, WEAK);
    stamp.time = IN_FLIGHT;
    FOR_EACH_LANE (lane, lanes) {
        const Pieces pieces = pieces_of(warp, in, lane, 0);
        check_global(warp, in, lane, LOAD, pieces);
        for (const Piece *piece = pieces.items; piece < pieces.items + pieces.count; piece++) {
            shared_check_write(warp, stamp, lane, piece->shared, GRANULE, false);
            memset(warp->block->shared + piece->shared, 0, GRANULE);
            if (piece->global)
                memcpy(warp->block->shared + piece->shared, (const void *)piece->global, GRANULE - piece->clipped);
        }
        Landing *landing = add_landing(warp, in, lane, shared_address_in(warp, in, in->mode ? 2 : 3, lane));
        landing->bytes = pieces.count * GRANULE;
        *APPEND(landing->writes) = (Extent){shared_address_in(warp, in, 0, lane), landing->bytes};
        free(pieces.items);
    }
    return NEXT;
}

static Flow store(Warp *warp, const Instr *in, uint32_t lanes) {
    WarpUnits *own = own_units(warp);
    FOR_EACH_LANE (lane, lanes) {
        const Pieces pieces = pieces_of(warp, in, lane, 1);
        const AsyncRead read = begin_reads(warp, in, lane, WEAK, "a bulk store");
        for (uint32_t i = 0; i < pieces.count; i++)
            if (pieces.items[i].global) start_read(&read, pieces.items[i].shared);
        *APPEND(own->stores) = (BulkStore){{warp, in, lane}, own->store_groups[lane], read.since, pieces};
    }
    return NEXT;
}

static Flow commit(Warp *warp, const Instr *in, uint32_t lanes) {
    WarpUnits *own = own_units(warp);
    FOR_LANES (lane) own->store_groups[lane] += lanes >> lane & 1;
    return NEXT;
}

static void finish_store(Warp *warp, const BulkStore *pending) {
    AsyncRead read = begin_reads(warp, pending->by.in, pending->by.lane, WEAK, "a bulk store");
    read.since = pending->since;
    check_global(warp, read.in, read.lane, STORE, pending->pieces);
    for (uint32_t i = 0; i < pending->pieces.count; i++) {
        const Piece piece = pending->pieces.items[i];
        if (!piece.global) continue;
        end_read(&read, piece.shared);
        memcpy((void *)piece.global, warp->block->shared + piece.shared, GRANULE);
    }
    free(pending->pieces.items);
    warp->block->launch->progressed = true;
}

static Flow wait_for_groups(Warp *warp, const Instr *in, uint32_t lanes) {
    WarpUnits *own = own_units(warp);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < own->stores.count; i++) {
        const BulkStore pending = own->stores.items[i];
        const uint32_t lane = pending.by.lane;
        if (lanes >> lane & 1 && own->store_groups[lane] - pending.group > in->operands[0].offset)
            finish_store(warp, &pending);
        else
            own->stores.items[kept++] = pending;
    }
    own->stores.count = kept;
    return NEXT;
}

/* Like any prefetch, it may name memory that does not exist. */
static Flow prefetch_range(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_EACH_LANE (lane, lanes) {
        const uint64_t start = address_in(warp, &in->operands[0], lane);
        const uint32_t bytes = source(warp, in, 1)[lane];
        if ((start | bytes) % GRANULE)
            fault(warp, in, lane, "misaligned bulk prefetch of %u bytes at 0x%lx", bytes, start);
    }
    return NEXT;
}

static Handler *decode_bulk(Decoder *decoder, const void *detail) {
    Instr *in = decoder->in;
    if (!take(decoder, "async") || !take(decoder, "bulk")) return NULL;
    if (take(decoder, "commit_group")) return commit;
    if (take(decoder, "wait_group")) {
        take(decoder, "read");
        return wait_for_groups;
    }
    if (take(decoder, "tensor")) {
        in->mode = 1 + take_choice(decoder, "1d|2d|3d|4d|5d");
        take(decoder, "tile");
    }
    take_cache_hints(decoder);
    in->space = SHARED;
    const Space to = take_space(decoder), from = take_space(decoder);
    if (take(decoder, "prefetch")) return !take(decoder, "L2") ? NULL : in->mode ? do_nothing : prefetch_range;
    if (to == SHARED && from == GLOBAL && take(decoder, "mbarrier::complete_tx::bytes")) return load;
    return to == GLOBAL && from == SHARED && take(decoder, "bulk_group") ? store : NULL;
}

const Opcode bulk_copy_opcodes[] = {{"cp", decode_bulk, NULL}, {0}};
