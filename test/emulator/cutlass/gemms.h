/* NVIDIA's own GEMMs, which are known to work on hardware, as witnesses for the emulator. */
#pragma once

#include <moe/api/core.h>

/* out[m, n] in bf16 is the sum over k of a[m, k] * b[n, k]. Everything is dense and row-major, but that
 * hopper_bf16 takes a and b transposed. */
typedef struct witness_gemm {
    const void *a, *b;
    void *out;
    int m, n, k;
    const float *a_scales; /* only hopper_e4m3: [k / 128, m] */
    const float *b_scales; /* only hopper_e4m3: [k / 128, n / 128] */
} witness_gemm;

/* Each returns a cutlass::Status, which is 0 for success. */
MOE_C_LINKAGE int witness_ampere_bf16(const witness_gemm *gemm);
MOE_C_LINKAGE int witness_ada_e4m3(const witness_gemm *gemm);
MOE_C_LINKAGE int witness_hopper_bf16(const witness_gemm *gemm);
MOE_C_LINKAGE int witness_hopper_e4m3(const witness_gemm *gemm);
