/* Stands in for examples/layer_instance.cu, with the kernels that the layer's suite has compiled anyway. */
#include "instances/layer.h"

MOE_DECLARE(run_layer, layer) { return (p->up.format == MOE_FORMAT_FP8 ? layer_bf16_fp8 : layer_bf16)(p, launch); }
