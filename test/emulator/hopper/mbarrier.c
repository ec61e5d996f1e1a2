/* mbarrier. The copies that signal one land only when a thread waits for their phase. */
#include "hopper/units.h"

enum { BARRIER_BYTES = 8, MOST_COUNTED = (1 << 20) - 1 };

static Mbarrier *barrier_at(Block *block, uint32_t address) {
    Units *units = units_of(block);
    for (uint32_t i = 0; i < units->barriers.count; i++)
        if (units->barriers.items[i].address == address) return &units->barriers.items[i];
    return NULL;
}

/* Each use counts as a read of what mbarrier.init wrote, so a missing barrier after that shows as a race. */
static Mbarrier *use_barrier(Warp *warp, const Instr *in, uint32_t lane, uint32_t address) {
    Mbarrier *barrier = barrier_at(warp->block, address);
    if (!barrier || !barrier->expected) fault(warp, in, lane, "no mbarrier is initialised at address 0x%x", address);
    shared_check_read(warp, shared_stamp(warp, in, STRONG), lane, address, BARRIER_BYTES, low_bits(BARRIER_BYTES));
    return barrier;
}

static Flow initialise(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_EACH_LANE (lane, lanes) {
        const uint32_t address = shared_address_in(warp, in, 0, lane), count = source(warp, in, 1)[lane];
        if (address % BARRIER_BYTES) fault(warp, in, lane, "misaligned mbarrier at address 0x%x", address);
        if (!count || count > MOST_COUNTED) fault(warp, in, lane, "an mbarrier cannot count %u arrivals", count);
        shared_check_write(warp, shared_stamp(warp, in, WEAK), lane, address, BARRIER_BYTES, false);
        Mbarrier *barrier = barrier_at(warp->block, address);
        if (!barrier) barrier = APPEND(units_of(warp->block)->barriers);
        *barrier = (Mbarrier){.address = address, .expected = count, .pending = count};
    }
    return NEXT;
}

static Flow invalidate(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_EACH_LANE (lane, lanes) use_barrier(warp, in, lane, shared_address_in(warp, in, 0, lane))->expected = 0;
    return NEXT;
}

static void count_off(Mbarrier *barrier, Issuer by, uint32_t arrivals, int32_t bytes) {
    if (arrivals && barrier->unseen)
        fault(by.warp, by.in, by.lane, "mbarrier arrival in phase %u, before any wait has seen phase %u end",
              barrier->phase, barrier->phase - 1);
    if (arrivals > barrier->pending)
        fault(by.warp, by.in, by.lane, "mbarrier has more than its %u arrivals in one phase", barrier->expected);
    barrier->pending -= arrivals;
    barrier->bytes += bytes;
    if (abs(barrier->bytes) > MOST_COUNTED)
        fault(by.warp, by.in, by.lane, "an mbarrier cannot count %d bytes", barrier->bytes);
    by.warp->block->launch->progressed = true;
    if (barrier->pending || barrier->bytes) return;
    barrier->phase++;
    barrier->pending = barrier->expected;
    barrier->completed = barrier->arriving;
    barrier->unseen = true;
}

enum { EXPECTS_BYTES = 1, RELAXED = 2, NO_INCREMENT = 4 };

static Flow arrive(Warp *warp, const Instr *in, uint32_t lanes) {
    uint64_t phases[LANES] = {0};
    FOR_EACH_LANE (lane, lanes) {
        Mbarrier *barrier = use_barrier(warp, in, lane, shared_address_in(warp, in, 1, lane));
        const uint32_t count = in->count > 2 ? source(warp, in, 2)[lane] : 1;
        const bool expects = in->flags & EXPECTS_BYTES;
        phases[lane] = barrier->phase;
        if (!(in->flags & RELAXED)) order_release(warp, &barrier->arriving);
        count_off(barrier, (Issuer){warp, in, lane}, expects ? 1 : count, expects ? (int32_t)count : 0);
    }
    put_wide(warp, &in->operands[0], phases, lanes);
    return NEXT;
}

static Flow expect_bytes(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_EACH_LANE (lane, lanes) {
        Mbarrier *barrier = use_barrier(warp, in, lane, shared_address_in(warp, in, 0, lane));
        count_off(barrier, (Issuer){warp, in, lane}, 0, (int32_t)source(warp, in, 1)[lane]);
    }
    return NEXT;
}

Landing *add_landing(Warp *warp, const Instr *in, uint32_t lane, uint32_t address) {
    Mbarrier *barrier = use_barrier(warp, in, lane, address);
    if (!barrier->agent) barrier->agent = ++units_of(warp->block)->agents;
    Landing *landing = APPEND(barrier->landings);
    landing->by = (Issuer){warp, in, lane};
    landing->trips = warp->trips.issued + warp->trips.loaded;
    warp->block->launch->progressed = true;
    return landing;
}

/* The barrier takes over the lane's copies: from here on only a wait for its phase ends their flight. */
static Flow arrive_after_copies(Warp *warp, const Instr *in, uint32_t lanes) {
    FOR_EACH_LANE (lane, lanes) {
        const uint32_t address = shared_address_in(warp, in, 0, lane);
        Landing *landing = add_landing(warp, in, lane, address);
        landing->arrivals = 1;
        barrier_at(warp->block, address)->pending += !(in->flags & NO_INCREMENT);
        for (uint32_t i = 0; i < warp->copies.count; i++) {
            PendingCopy *copy = &warp->copies.items[i];
            if (!(copy->lanes >> lane & 1)) continue;
            *APPEND(landing->writes) = (Extent){copy->addresses[lane], copy->bytes};
            landing->trips = MAX(landing->trips, copy->trips);
            copy->lanes &= ~(1U << lane);
        }
    }
    complete_copies(warp, 0, 0); /* drops the copies that have no lanes left */
    return NEXT;
}

/* In the order of issue, and no further than the end of the phase: bytes that it did not expect stay in flight. */
static void land(Block *block, Mbarrier *barrier) {
    uint32_t done = 0;
    for (const uint32_t phase = barrier->phase; done < barrier->landings.count && phase == barrier->phase; done++) {
        Landing *landing = &barrier->landings.items[done];
        const uint32_t agent = (landing->bytes ? BULK_AGENTS : COPY_AGENTS) + barrier->agent % BARRIER_AGENTS;
        for (uint32_t i = 0; i < landing->writes.count; i++) {
            const Extent write = landing->writes.items[i];
            for (uint32_t at = 0; at < write.bytes; at += GRANULE)
                shared_complete_write(block, agent * LANES, write.offset + at, MIN(write.bytes, (uint32_t)GRANULE));
        }
        free(landing->writes.items);
        barrier->arriving.time[agent] = ++block->time;
        barrier->arriving.trips = MAX(barrier->arriving.trips, landing->trips);
        count_off(barrier, landing->by, landing->arrivals, -(int32_t)landing->bytes);
    }
    barrier->landings.count -= done;
    if (done)
        memmove(barrier->landings.items, barrier->landings.items + done, barrier->landings.count * sizeof(Landing));
}

static bool phase_is_over(Warp *warp, const Instr *in, uint32_t lane, uint32_t address, uint32_t parity) {
    Mbarrier *barrier = use_barrier(warp, in, lane, address);
    if (barrier->phase % 2 == parity) land(warp->block, barrier);
    if (barrier->phase % 2 == parity) {
        warp->polled = true;
        return false;
    }
    barrier->unseen = false;
    if (!(in->flags & RELAXED)) order_acquire(warp, &barrier->completed);
    return true;
}

/* The state that an arrival gives is its phase, so it stands in for a parity. */
static Flow test_phase(Warp *warp, const Instr *in, uint32_t lanes) {
    const uint32_t *addresses = source(warp, in, 1), *phases = source(warp, in, 2);
    Lanes over = {0};
    for (uint32_t left = lanes; left;) {
        const uint32_t first = first_lane(left);
        const uint32_t alike = left & lanes_equal(addresses, addresses[first]) & lanes_equal(phases, phases[first]);
        if (phase_is_over(warp, in, first, shared_address_in(warp, in, 1, first), phases[first] % 2))
            FOR_LANES (lane) over[lane] |= alike >> lane & 1;
        left &= ~alike;
    }
    put(warp, in->slot[0], over, lanes);
    return NEXT;
}

static Handler *decode_barrier(Decoder *decoder, const void *detail) {
    static Handler *const handlers[] = {NULL, initialise, invalidate, arrive, test_phase, test_phase};
    Instr *in = decoder->in;
    in->space = take_space(decoder);
    in->flags = take_ordering(decoder) == RELAXED_ACCESS ? RELAXED : 0;
    if (take(decoder, "expect_tx")) in->flags |= EXPECTS_BYTES;
    take(decoder, "parity");
    Handler *handler = handlers[1 + take_choice(decoder, "init|inval|arrive|test_wait|try_wait")];
    if (!handler && in->flags & EXPECTS_BYTES) handler = expect_bytes;
    return take(decoder, "b64") ? handler : NULL;
}

static Handler *decode_copy_arrival(Decoder *decoder, const void *detail) {
    if (!take(decoder, "async") || !take(decoder, "mbarrier") || !take(decoder, "arrive")) return NULL;
    decoder->in->flags = take(decoder, "noinc") ? NO_INCREMENT : 0;
    decoder->in->space = take_space(decoder);
    return take(decoder, "b64") ? arrive_after_copies : NULL;
}

const Opcode mbarrier_opcodes[] = {{"mbarrier", decode_barrier, NULL}, {"cp", decode_copy_arrival, NULL}, {0}};
