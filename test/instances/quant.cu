#include "instances/quant.h"

#include <moe/quant.cuh>

template <typename Wide, typename Code>
static const quant_instance *instance(number_type wide, number_type code) {
    static const quant_instance operations = {wide,
                                              code,
                                              moe_quant<Wide, Code>,
                                              moe_dequant<Code, Wide>,
                                              moe_quant_blocks<Wide, Code>,
                                              moe_dequant_blocks<Code, Wide>};
    return &operations;
}

#ifdef FAST_MATH

const quant_instance *fast_math_quant_instance(void) { return instance<float, __nv_fp8_e4m3>(F32, E4M3); }

#else

template <typename Wide>
static const quant_instance *with_code(number_type wide, number_type code) {
    if (code == E4M3) return instance<Wide, __nv_fp8_e4m3>(wide, code);
    return code == E5M2 ? instance<Wide, __nv_fp8_e5m2>(wide, code) : instance<Wide, int8_t>(wide, code);
}

const quant_instance *quant_instance_for(number_type wide, number_type code) {
    if (wide == F32) return with_code<float>(wide, code);
    return wide == F16 ? with_code<__half>(wide, code) : with_code<__nv_bfloat16>(wide, code);
}

uint8_t toolkit_narrow(number_type code, float value) {
    return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, code == E4M3 ? __NV_E4M3 : __NV_E5M2);
}

float toolkit_widen(number_type code, uint8_t bits) {
    return __half2float(__nv_cvt_fp8_to_halfraw(bits, code == E4M3 ? __NV_E4M3 : __NV_E5M2));
}

#endif
