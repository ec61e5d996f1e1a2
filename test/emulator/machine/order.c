/* The happens-before edges that the race check follows. Between warps they are kept for whole warps, so one lane's
 * release or acquire counts for its neighbours too: that can hide a race, but never invents one. */
#include "machine/machine.h"

static void merge(VectorClock *restrict into, const VectorClock *restrict from) {
    for (int agent = 0; agent < AGENTS; agent++) into->time[agent] = MAX(into->time[agent], from->time[agent]);
    into->grid_time = MAX(into->grid_time, from->grid_time);
    into->trips = MAX(into->trips, from->trips);
}

void order_release(Warp *warp, VectorClock *into) {
    keep_order_of_trips(warp);
    merge(into, &warp->seen);
    into->time[warp->index] = ++warp->block->time;
}

void order_acquire(Warp *warp, const VectorClock *from) { merge(&warp->seen, from); }

void order_lanes(Warp *warp, uint32_t lanes) {
    uint32_t now = ++warp->block->time;
    if (warp->repeaters & lanes) warp->repeaters |= lanes;
    if (!(warp->live & ~lanes)) {
        warp->seen.time[warp->index] = now;
        return;
    }
    if (!warp->has_lane_seen) memset(warp->lane_seen, 0, sizeof warp->lane_seen);
    warp->has_lane_seen = true;
    Lanes joint = {0};
    FOR_EACH_LANE (member, lanes)
        FOR_LANES (lane) joint[lane] = MAX(joint[lane], warp->lane_seen[member][lane]);
    FOR_EACH_LANE (member, lanes) joint[member] = now;
    FOR_EACH_LANE (member, lanes) memcpy(warp->lane_seen[member], joint, sizeof joint);
}

void order_fence(Warp *warp) {
    if (!warp->has_fenced) warp->fenced = warp->seen;
    warp->has_fenced = warp->has_unpublished_fence = true;
    order_release(warp, &warp->fenced);
}

/* All the flags of a block share one clock. */
void order_strong_store(Warp *warp) {
    if (!warp->has_fenced) return;
    merge(&warp->block->published, &warp->fenced);
    warp->block->has_published = true;
}

void order_strong_load(Warp *warp) {
    if (warp->block->has_published) order_acquire(warp, &warp->block->published);
}
