// Numbers the parts of all experts' rows without gaps, from counts on the device and with no scratch, so that skewed
// routing leaves no one idle. parts_in(rows) says how many parts so many rows make. Whole warps call these.
#pragma once

#include "warp.cuh"

namespace moe_detail {

struct row_span {
    int first, count;
};

// A warp's view of 32 neighbouring experts, one in each lane. Start it as {}.
struct expert_cursor {
    int next_expert; // the first one past the view
    int parts_end;   // the parts of all the experts before next_expert
    int lane_end;    // those up to and including this lane's expert
    row_span lane_rows;
};

// Moves the view forward to the one that holds `part`, or past the last expert. rows_of(expert) is empty for those
// past the last, and is asked for Views views in each trip to memory.
template <int Views, typename RowsOf, typename PartsIn>
MOE_DEVICE void seek_part(expert_cursor &cursor, int part, int experts, RowsOf rows_of, PartsIn parts_in) {
    while (part >= cursor.parts_end && cursor.next_expert < experts) {
        row_span views[Views];
#pragma unroll
        for (int i = 0; i < Views; i++) views[i] = rows_of(cursor.next_expert + i * warp_size + lane_index());
        int start = 0;
#pragma unroll
        for (const row_span &view : views) {
            const int parts = __reduce_add_sync(all_lanes, parts_in(view.count));
            if (part < cursor.parts_end) continue;
            start = cursor.parts_end;
            cursor.lane_rows = view;
            cursor.parts_end += parts;
            cursor.next_expert += warp_size;
        }
        cursor.lane_end = start + warp_inclusive_sum(parts_in(cursor.lane_rows.count));
    }
}

struct expert_parts {
    int expert;
    row_span rows;
    int first_part, parts;
};

// Of a part that the view holds.
template <typename PartsIn>
MOE_DEVICE expert_parts owner_of_part(const expert_cursor &cursor, int part, PartsIn parts_in) {
    const int lane = __popc(__ballot_sync(all_lanes, cursor.lane_end <= part));
    const row_span rows = {__shfl_sync(all_lanes, cursor.lane_rows.first, lane),
                           __shfl_sync(all_lanes, cursor.lane_rows.count, lane)};
    const int parts = parts_in(rows.count);
    return {cursor.next_expert - warp_size + lane, rows, __shfl_sync(all_lanes, cursor.lane_end, lane) - parts, parts};
}

} // namespace moe_detail
