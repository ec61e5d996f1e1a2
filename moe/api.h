/* The whole API in C99, with no CUDA header: each operation's params, checks and workspace sizes. */
#ifndef MOE_API_H
#define MOE_API_H

#include "api/activation.h"
#include "api/backward.h"
#include "api/balance.h"
#include "api/core.h"
#include "api/dispatch.h"
#include "api/experts.h"
#include "api/formats.h"
#include "api/gather.h"
#include "api/gating.h"
#include "api/layer.h"
#include "api/permute.h"
#include "api/plan.h"
#include "api/quant.h"
#include "api/router.h"
#include "api/router_backward.h"
#include "api/scales.h"
#include "api/shard.h"
#include "api/training.h"
#include "api/weights.h"

#define MOE_REFUSAL_CASE(name, number, message)                                                                        \
    case name: return message;

static inline const char *moe_status_message(moe_status status) {
    switch (status) {
        MOE_CORE_REFUSALS(MOE_REFUSAL_CASE)
        MOE_ACTIVATION_REFUSALS(MOE_REFUSAL_CASE)
        MOE_GATING_REFUSALS(MOE_REFUSAL_CASE)
        MOE_EXPERTS_REFUSALS(MOE_REFUSAL_CASE)
        MOE_PLAN_REFUSALS(MOE_REFUSAL_CASE)
        MOE_ROW_MAP_REFUSALS(MOE_REFUSAL_CASE)
        MOE_PERMUTE_REFUSALS(MOE_REFUSAL_CASE)
        MOE_GATHER_REFUSALS(MOE_REFUSAL_CASE)
        MOE_QUANT_REFUSALS(MOE_REFUSAL_CASE)
        MOE_SCALES_REFUSALS(MOE_REFUSAL_CASE)
        MOE_DISPATCH_REFUSALS(MOE_REFUSAL_CASE)
        MOE_ROUTER_REFUSALS(MOE_REFUSAL_CASE)
        MOE_LAYER_REFUSALS(MOE_REFUSAL_CASE)
        MOE_BACKWARD_REFUSALS(MOE_REFUSAL_CASE)
        MOE_BALANCE_REFUSALS(MOE_REFUSAL_CASE)
        MOE_ROUTER_BACKWARD_REFUSALS(MOE_REFUSAL_CASE)
        MOE_TRAINING_REFUSALS(MOE_REFUSAL_CASE)
        MOE_WEIGHTS_REFUSALS(MOE_REFUSAL_CASE)
        MOE_SHARD_REFUSALS(MOE_REFUSAL_CASE)
    case MOE_OK: return "success";
    default: return status > 0 ? "a CUDA error: pass the status to cudaGetErrorString" : "not a moe_status";
    }
}

#endif
