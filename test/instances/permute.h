/* Permute and chunk reordering, for every element size, weight type and index type. */
#pragma once

#include "reference/permute.h"

typedef struct permute_instance {
    permute_types types;
    bool is_float;
    size_t index_size;
    moe_status (*permute)(const moe_permute_params *, moe_launch);
    moe_status (*reorder)(const moe_reorder_chunks_params *, moe_launch);
    moe_status (*restore)(const moe_restore_chunks_params *, moe_launch);
} permute_instance;

enum { PERMUTE_BF16, PERMUTE_E4M3, PERMUTE_F16, PERMUTE_INSTANCES = 8 };
/* NOLINTBEGIN(bugprone-dynamic-static-initializers): the initialisers are constants. */
MOE_C_LINKAGE const permute_instance permute_instances[PERMUTE_INSTANCES];

/* f32 throughout, with no chunk reordering. */
MOE_C_LINKAGE const permute_instance fast_math_permute;
/* NOLINTEND(bugprone-dynamic-static-initializers) */
