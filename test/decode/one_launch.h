/* Checks of a layer that also hold it to one launch. */
#pragma once

#include "layer/fixture.h"

bool is_one_launch(capture captured);
void check_one_launch(layer_case c);

/* The gated call, and the routed one where there is an instance of it. Above 8 tokens, neither may be one launch. */
void check_both_calls(layer_case c);
