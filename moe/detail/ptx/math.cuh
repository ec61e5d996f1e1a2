// f32 arithmetic that compiler flags cannot alter. --use_fast_math flushes subnormals even in __fmul_rn and in
// comparisons, and ptxas may fuse a plain multiply and add. Both leave these alone.
#pragma once

#include "../device.cuh"

namespace moe_detail {

#define MOE_F32_UNARY(name, opcode)                                                                                    \
    MOE_DEVICE float name(float a) {                                                                                   \
        float result;                                                                                                  \
        asm(opcode ".f32 %0, %1;" : "=f"(result) : "f"(a));                                                            \
        return result;                                                                                                 \
    }
#define MOE_F32_BINARY(name, opcode)                                                                                   \
    MOE_DEVICE float name(float a, float b) {                                                                          \
        float result;                                                                                                  \
        asm(opcode ".f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));                                                \
        return result;                                                                                                 \
    }

MOE_F32_BINARY(add, "add.rn")
MOE_F32_BINARY(subtract, "sub.rn")
MOE_F32_BINARY(multiply, "mul.rn")
MOE_F32_BINARY(divide, "div.rn")
MOE_F32_BINARY(min_or_nan, "min.NaN")
MOE_F32_BINARY(max_or_nan, "max.NaN")
MOE_F32_BINARY(max_of_numbers, "max")  // NaN only if both are
MOE_F32_UNARY(saturate, "cvt.sat.f32") // into [0, 1]; NaN gives 0
MOE_F32_UNARY(magnitude, "abs")
MOE_F32_UNARY(negate, "neg")

// One instruction each, good to about two units in the last place. Subnormals count as zero.
MOE_F32_UNARY(approximate_exp2, "ex2.approx.ftz")
MOE_F32_UNARY(approximate_log2, "lg2.approx.ftz")
MOE_F32_UNARY(approximate_reciprocal, "rcp.approx.ftz")
MOE_F32_UNARY(approximate_sqrt, "sqrt.approx.ftz")

#undef MOE_F32_UNARY
#undef MOE_F32_BINARY

MOE_DEVICE float multiply_add(float a, float b, float c) {
    float result;
    asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(result) : "f"(a), "f"(b), "f"(c));
    return result;
}

constexpr float log2_e = 1.44269504F;

MOE_DEVICE float sigmoid(float x) { return approximate_reciprocal(add(1.0F, approximate_exp2(multiply(x, -log2_e)))); }

} // namespace moe_detail
