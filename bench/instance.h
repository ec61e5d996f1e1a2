/* Kernels are built one operation and dtype at a time, from instances/, so that a run compiles only what it calls. */
#pragma once

#include "case.h"

/* "OPERATION-DTYPE" or "OPERATION-DTYPE-TUNING", which is a target of meson.build. */
const char *instance_name(const bench_case *c);

/* Instances lie in the folder that MOE_INSTANCES names. */
void load_instance(const bench_case *c);

/* Calls a C entry point of the instance that was loaded last. */
moe_status call(const char *entry, const void *params, moe_launch launch);

/* The same for any instance. This one checks the experts. */
#define REFERENCE_INSTANCE "reference-bf16"
moe_status call_in(const char *instance, const char *entry, const void *params, moe_launch launch);
