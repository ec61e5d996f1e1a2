// Warp-wide matrix instructions. Lane l is in row l / 4 of a fragment, at place l % 4.
#pragma once

#include "../element.cuh"

#include <cuda_fp8.h>

namespace moe_detail {

// Four matrices of 8 rows of 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8, and gets word l % 4 of
// row l / 4 of each.
MOE_DEVICE void ldmatrix(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

// The same, with each matrix transposed: lane l gets elements 2 * (l % 4) and the next of column l / 4.
MOE_DEVICE void ldmatrix_trans(uint32_t (&words)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
}

// The reverse of ldmatrix, on sm_90 and newer.
MOE_DEVICE void stmatrix(uint32_t address, const uint32_t (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// The same, with each matrix transposed on its way.
MOE_DEVICE void stmatrix_trans(uint32_t address, const uint32_t (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
}

// Whether the code being compiled can multiply this type. Launchers refuse E4M3 in code older than sm_89.
template <typename Operand>
#if __CUDA_ARCH__ >= 890
constexpr bool has_mma = true;
#else
constexpr bool has_mma = !is_same<Operand, __nv_fp8_e4m3>;
#endif

#define MOE_MMA(shape, type)                                                                                           \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                                       \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                     \
                 : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])                                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// accum[16 x 8] += a[16 x 32 bytes] . b[8 x 32 bytes]. `a` holds a word of each of: the top 8 rows' first 16 bytes, the
// bottom rows' first, the top rows' last, the bottom rows' last. The four sums are two neighbours in a top row, then
// the two 8 rows below.
template <typename Operand>
MOE_DEVICE void mma_sync(float *accum, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    if constexpr (is_same<Operand, __nv_bfloat16>) {
        MOE_MMA("m16n8k16", "bf16");
    } else if constexpr (is_same<Operand, __half>) {
        MOE_MMA("m16n8k16", "f16");
    } else {
        static_assert(is_same<Operand, __nv_fp8_e4m3>, "tensor cores take bf16, f16 or E4M3 here");
#if __CUDA_ARCH__ >= 890
        MOE_MMA("m16n8k32", "e4m3");
#else
        __trap();
#endif
    }
}

#undef MOE_MMA

} // namespace moe_detail
