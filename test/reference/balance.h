/* The router's losses and the capacity in plain C. */
#pragma once

#include <moe/api.h>

/* One token's two losses, from its logits and its sequence's counts, which may be null. */
void reference_token_losses(moe_score score, const double *logits, const int32_t *counts, int experts,
                            double losses[MOE_LOSSES]);

/* Sets the ids of the dropped slots to -1. Both arrays are [slots]. */
void reference_capacity(int32_t *ids, const double *weights, int slots, int experts, int capacity);
