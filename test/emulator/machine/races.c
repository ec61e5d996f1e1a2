/* Races between blocks in global memory. Each 32-byte sector remembers who wrote its bytes in this launch, and a few
 * who read them.
 *
 * A block publishes what it has done with a fence and then a strong store or an atomic. All flags share one clock,
 * `grid_time`: a strong load or an atomic acquires whatever has been published so far. That can hide a race, but never
 * invents one. */
#include "machine/access.h"

enum { MOST_READS = 4, ALWAYS_WATCHED_BYTES = 1 << 20 };

typedef struct {
    uint32_t next;  /* 0 ends the list */
    uint32_t block; /* its place in the order of starting */
    uint32_t bytes; /* a bit for each */
    uint32_t grid_time;
    Stamp stamp;
} Record;

struct SectorHistory {
    uint32_t writes, reads;
};

typedef struct {
    uint32_t grid_time;
    uint32_t covered[MAX_WARPS]; /* what each of the block's warps did before this time */
} Publication;

typedef struct {
    uint32_t id[3];
    LIST(Publication) publications;
} StartedBlock;

static LIST(Record) records;
static LIST(StartedBlock) started;

void races_start_block(Block *block) {
    block->place = started.count;
    memcpy(APPEND(started)->id, block->id, sizeof block->id);
}

void races_end_launch(void) {
    for (uint32_t i = 0; i < started.count; i++) free(started.items[i].publications.items);
    started.count = records.count = 0;
}

static void publish(Warp *warp) {
    StartedBlock *own = &started.items[warp->block->place];
    if (!warp->has_unpublished_fence) return;
    warp->has_unpublished_fence = false;
    Publication *publication = APPEND(own->publications);
    publication->grid_time = warp->block->launch->grid_time;
    memcpy(publication->covered, warp->fenced.time, sizeof publication->covered);
}

void races_order(const Access *access, Warp *warp) {
    warp->block->launch->grid_time++;
    if (access->direction != LOAD) publish(warp);
    if (access->direction != STORE) warp->seen.grid_time = warp->block->launch->grid_time;
}

/* An atomic needs no fence to be seen: so the last block to count itself in may clear the counters. */
static bool happened_before(const Warp *warp, const Record *earlier) {
    if (earlier->stamp.strength == STRONG && earlier->grid_time <= warp->seen.grid_time) return true;
    const StartedBlock *block = &started.items[earlier->block];
    for (uint32_t i = block->publications.count; i-- > 0;) {
        const Publication *publication = &block->publications.items[i];
        if (publication->grid_time <= warp->seen.grid_time &&
            earlier->stamp.time < publication->covered[earlier->stamp.thread / LANES])
            return true;
    }
    return false;
}

/* Lanes from `first` on, side by side in memory, as far as they lie in one sector. */
typedef struct {
    const Access *access;
    const Warp *warp;
    const Instr *in;
    uint32_t first;
    uint64_t sector_start;
    Record now;
} Visit;

static uint32_t lane_at(const Visit *visit, uint64_t address) {
    return visit->first + (uint32_t)(address - visit->access->addresses[visit->first]) / visit->access->bytes;
}

static bool changes_nothing(const Visit *visit, uint32_t bytes) {
    const Access *access = visit->access;
    if (!access->data) return false;
    FOR_EACH_LANE (byte, bytes) {
        const uint64_t address = visit->sector_start + byte;
        if (*(const uint8_t *)address != access->data[lane_at(visit, address)][address % access->bytes]) return false;
    }
    return true;
}

/* Many blocks may write one value, and each may then read it. */
static void check_against(Visit *visit, const Record *earlier, bool was_write) {
    Record *now = &visit->now;
    const uint32_t common = earlier->bytes & now->bytes;
    if (!common || earlier->block == now->block) return;
    if (earlier->stamp.strength == STRONG && now->stamp.strength == STRONG) return;
    if (earlier->stamp.strength == REPEATED && visit->access->direction == LOAD) return;
    if (happened_before(visit->warp, earlier)) return;
    if (changes_nothing(visit, common)) {
        now->stamp.strength = REPEATED;
        return;
    }
    const Launch *launch = visit->warp->block->launch;
    const uint64_t address = visit->sector_start + first_lane(common);
    const uint32_t *id = started.items[earlier->block].id;
    fault(
        visit->warp, visit->in, lane_at(visit, address),
        "global memory race: %s at address 0x%lx with no grid barrier after the %s\n  by block (%u,%u,%u) in the warp "
        "of %s at %s\n  (if the input is meant to be garbage, set MOE_EMULATE_GLOBAL_RACES=0)",
        access_verb(visit->access), address, was_write ? "write" : "read", id[0], id[1], id[2],
        describe_thread(launch, earlier->stamp.thread),
        describe_location(launch->program, launch->program->code.items[earlier->stamp.pc].location));
}

/* Records that have been unlinked wait for reuse in a list that starts at record 0. */
static void unlink_record(uint32_t *link) {
    const uint32_t index = *link;
    *link = records.items[index].next;
    records.items[index].next = records.items[0].next;
    records.items[0].next = index;
}

/* Accesses that one warp makes between two releases are as one. */
static void push(uint32_t *list, const Record *now) {
    Record *head = &records.items[*list];
    if (*list && head->block == now->block && !memcmp(&head->stamp, &now->stamp, sizeof now->stamp)) {
        head->bytes |= now->bytes;
        return;
    }
    uint32_t index = records.items[0].next;
    if (!index) index = records.count, (void)APPEND(records);
    records.items[0].next = records.items[index].next;
    records.items[index] = *now;
    records.items[index].next = *list;
    *list = index;
}

static void overwrite(Visit *visit, uint32_t *link, bool was_write) {
    while (*link) {
        Record *earlier = &records.items[*link];
        check_against(visit, earlier, was_write);
        earlier->bytes &= ~visit->now.bytes;
        if (earlier->bytes)
            link = &earlier->next;
        else
            unlink_record(link);
    }
}

static void visit_sector(Visit *visit, SectorHistory *history) {
    if (visit->access->direction != LOAD) {
        overwrite(visit, &history->writes, true);
        overwrite(visit, &history->reads, false);
        push(&history->writes, &visit->now);
        return;
    }
    for (uint32_t at = history->writes; at; at = records.items[at].next) check_against(visit, &records.items[at], true);
    /* A block that reads again takes no more room, so that another's read is still there when it comes to write. */
    uint32_t *link = &history->reads;
    for (int kept = 1; *link;) {
        Record *earlier = &records.items[*link];
        if (earlier->block == visit->now.block) earlier->bytes &= ~visit->now.bytes;
        if (earlier->bytes && kept++ < MOST_READS)
            link = &earlier->next;
        else
            unlink_record(link);
    }
    push(&history->reads, &visit->now);
}

/* Large inputs, such as weights, cost nothing until a kernel has written to their allocation. */
static bool is_watched(Allocation *allocation, const Launch *launch, Direction direction) {
    allocation->stored_to |= direction != LOAD;
    if (!allocation->stored_to && allocation->bytes > ALWAYS_WATCHED_BYTES) return false;
    return launch->watches_races;
}

void races_check(const Access *access, Warp *warp, const Instr *in, Allocation *allocation, uint32_t first,
                 uint32_t bytes) {
    if (!access->used || !is_watched(allocation, warp->block->launch, access->direction)) return;
    if (!allocation->history) allocation->history = zeroed((allocation->bytes / SECTOR + 2) * sizeof(SectorHistory));
    if (!records.count) (void)APPEND(records);
    const Record now = {.block = warp->block->place,
                        .grid_time = warp->block->launch->grid_time,
                        .stamp = shared_stamp(warp, in, access->strength == WEAK ? WEAK : STRONG)};
    const uint32_t used =
        access->used * (uint32_t)(UINT32_MAX / low_bits(access->bytes)); /* for each lane of a sector */
    const uint64_t start = access->addresses[first], end = start + bytes;
    for (uint64_t at = start; at < end; at = (at | (SECTOR - 1)) + 1) {
        Visit visit = {access, warp, in, first, at / SECTOR * SECTOR, now};
        visit.now.bytes = (uint32_t)(low_bits((unsigned)MIN(end - at, (uint64_t)SECTOR)) << at % SECTOR) & used;
        visit_sector(&visit, &allocation->history[at / SECTOR - allocation->start / SECTOR]);
    }
}
