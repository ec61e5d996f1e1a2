#pragma once

#include "launchers.h"

#include <moe/gather.cuh>
#include <moe/quant.cuh>

template <typename T>
static row_launchers row_launchers_of() {
    return {moe_gather<T>,        moe_gather_backward<T>,        moe_quant<T, __nv_fp8_e4m3>,
            moe_quant<T, int8_t>, moe_dequant<__nv_fp8_e4m3, T>, moe_dequant<int8_t, T>};
}
