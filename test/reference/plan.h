/* The plan in plain C, by a comparison sort. */
#pragma once

#include <moe/api.h>

/* The lengths of slot_to_row and of the maps from rows. */
int64_t reference_plan_slots(const moe_plan_params *p);
int64_t reference_plan_rows(const moe_plan_params *p);

/* Takes checked params whose pointers are the host's, and writes every output that is not null. `id_size` is 4 or 8, or
 * 1 for a mask. */
void reference_plan(const moe_plan_params *p, size_t id_size);
