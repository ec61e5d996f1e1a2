#pragma once

#include "instances/weights.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/weights.h"

/* The library's statement of a shape, from the reference's. */
moe_weights_shape library_shape(weights_shape shape);

/* [experts, out, in], by the reference, from weights on the host. */
double *expanded(const moe_expert_weights *w, weights_shape shape);

/* Two experts of a random projection, gate and type. */
weights_shape random_shape(int32_t channels, int32_t in);

static inline int64_t weight_count(weights_shape shape) { return (int64_t)shape.experts * shape.out * shape.in; }
