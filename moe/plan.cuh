// Plan: expert ids, or a mask, to counts, offsets and the maps between slots and rows. See docs/plan.md.
#pragma once

#include "detail/plan/place.cuh"

// Sorts slots into rows by expert, then by slot, and writes every output that is not null, whole. Id is int32_t or
// int64_t, or uint8_t for a mask. Any id is safe: one outside [0, experts) is skipped.
//
// One launch where moe_plan_workspace_bytes() is 0, and two otherwise.
template <typename Id = int32_t>
static moe_status moe_plan(const moe_plan_params *p, moe_launch launch) {
    MOE_TRY(moe_detail::check_call(p, launch));
    MOE_TRY(moe_plan_check(p, sizeof(Id)));
    return moe_detail::plan::launch_plan<Id>(moe_detail::plan::make_job(*p), launch);
}
