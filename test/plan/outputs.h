/* A plan's outputs as a set, for the tests of the plan and of dispatch. */
#pragma once

#include <moe/api.h>

/* Some kernels serve only the outputs that the other stages read, and some all but row_id_map. */
enum { ALL_PLAN_OUTPUTS = 0x7FFF, OWN_PLAN_OUTPUTS = 0x401F, RANKED_PLAN_OUTPUTS = 0x7F7F };

/* Gives `p` the outputs whose bits are set in `chosen`, in the order of their fields, on the device and full of a value
 * that is never right. `shape` is `p`, or for dispatch the plan that it stands for. */
void add_plan_outputs(moe_plan_params *p, const moe_plan_params *shape, int chosen);

/* Holds the outputs of `device` against the reference's for `host`: the same params, with their input on the host. */
void expect_reference_plan(const moe_plan_params *device, moe_plan_params host, size_t id_size);

/* Random alignment, capacity, masked layout and row limit, for params whose input is set. */
void choose_plan_layout(moe_plan_params *p);
