// Matrix instructions of a warpgroup, which is four neighbouring warps. Only code built for sm_90a has them.
#pragma once

#include "../element8.cuh"
#include "pin.cuh"
#include "swizzle.cuh"

namespace moe_detail {

// With -G the compiler copies the sums about while a wgmma owns them, which PTX leaves undefined. With -rdc ptxas
// ignores setmaxnreg, so the kernels would spill and run their wgmma one at a time.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && __CUDA_ARCH__ == 900 && !defined(__CUDACC_DEBUG__) && !defined(__CUDACC_RDC__)
constexpr bool has_wgmma = true;
#else
constexpr bool has_wgmma = false;
#endif

// An instruction takes 32 bytes of every row.
constexpr int wgmma_k_bytes = 32;

// Of swizzled lines in shared memory, whose groups of 8 are `stride_bytes` apart. `vector` is the address, over 16,
// that the first line's part would have were it not swizzled. Derive it from a value that ptxas knows to be uniform.
MOE_DEVICE uint64_t smem_descriptor(uint32_t vector, int stride_bytes = swizzle_bytes, int leading_bytes = 0) {
    constexpr uint64_t swizzle_128_bytes = 1;
    return swizzle_128_bytes << 62 | uint64_t(stride_bytes / vector_bytes) << 32 |
           uint32_t(leading_bytes / vector_bytes) << 16 | vector;
}

// A group of instructions lies between these two. Its sums and operands are off limits until wgmma_wait.
MOE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MOE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of this warp's groups but the latest Pending.
template <int Pending>
MOE_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

// For each N: the N / 2 sums as asm operands, and the numbers of the operands that follow them.
// clang-format off
#define MOE_REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define MOE_REGISTERS_32 MOE_REGISTERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define MOE_REGISTERS_48 MOE_REGISTERS_32 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define MOE_REGISTERS_64 MOE_REGISTERS_48 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define MOE_REGISTERS_80 MOE_REGISTERS_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define MOE_REGISTERS_96 MOE_REGISTERS_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define MOE_REGISTERS_112 MOE_REGISTERS_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define MOE_REGISTERS_128 MOE_REGISTERS_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define MOE_REGISTERS_144 MOE_REGISTERS_128 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define MOE_REGISTERS_160 MOE_REGISTERS_144 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define MOE_REGISTERS_256 MOE_REGISTERS_160 \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MOE_FOUR(i) "+f"(accum[i]), "+f"(accum[(i) + 1]), "+f"(accum[(i) + 2]), "+f"(accum[(i) + 3])
#define MOE_EIGHT(i) MOE_FOUR(i), MOE_FOUR((i) + 4)
#define MOE_ACCUM_16 MOE_EIGHT(0)
#define MOE_ACCUM_32 MOE_ACCUM_16, MOE_EIGHT(8)
#define MOE_ACCUM_48 MOE_ACCUM_32, MOE_EIGHT(16)
#define MOE_ACCUM_64 MOE_ACCUM_48, MOE_EIGHT(24)
#define MOE_ACCUM_80 MOE_ACCUM_64, MOE_EIGHT(32)
#define MOE_ACCUM_96 MOE_ACCUM_80, MOE_EIGHT(40)
#define MOE_ACCUM_112 MOE_ACCUM_96, MOE_EIGHT(48)
#define MOE_ACCUM_128 MOE_ACCUM_112, MOE_EIGHT(56)
#define MOE_ACCUM_144 MOE_ACCUM_128, MOE_EIGHT(64)
#define MOE_ACCUM_160 MOE_ACCUM_144, MOE_EIGHT(72)
#define MOE_ACCUM_256 MOE_ACCUM_160, MOE_EIGHT(80), MOE_EIGHT(88), MOE_EIGHT(96), MOE_EIGHT(104), MOE_EIGHT(112), MOE_EIGHT(120)
#define MOE_EVERY_N(X, ...) \
    X(16, "%8", "%9", "%10", "%11", "%12", "%13", __VA_ARGS__) \
    X(32, "%16", "%17", "%18", "%19", "%20", "%21", __VA_ARGS__) \
    X(48, "%24", "%25", "%26", "%27", "%28", "%29", __VA_ARGS__) \
    X(64, "%32", "%33", "%34", "%35", "%36", "%37", __VA_ARGS__) \
    X(80, "%40", "%41", "%42", "%43", "%44", "%45", __VA_ARGS__) \
    X(96, "%48", "%49", "%50", "%51", "%52", "%53", __VA_ARGS__) \
    X(112, "%56", "%57", "%58", "%59", "%60", "%61", __VA_ARGS__) \
    X(128, "%64", "%65", "%66", "%67", "%68", "%69", __VA_ARGS__) \
    X(144, "%72", "%73", "%74", "%75", "%76", "%77", __VA_ARGS__) \
    X(160, "%80", "%81", "%82", "%83", "%84", "%85", __VA_ARGS__) \
    X(256, "%128", "%129", "%130", "%131", "%132", "%133", __VA_ARGS__)

#define MOE_WGMMA(n, add, k_and_types, a, b, modifiers, ...) \
    if constexpr (N == n) \
        asm volatile("{ .reg .pred add; setp.ne.u32 add, " add ", 0;\n" \
                     "wgmma.mma_async.sync.aligned.m64n" #n k_and_types " {" MOE_REGISTERS_##n "}, " a ", " b \
                     ", add, 1, 1" modifiers "; }" \
                     : MOE_ACCUM_##n : "r"(uint32_t(accumulate)), __VA_ARGS__);
#define MOE_16_BIT(n, add, a, b, transpose_a, transpose_b, unused, types) \
    MOE_WGMMA(n, add, "k16.f32." types, a, b, ", " transpose_a ", " transpose_b, \
              "l"(a_descriptor), "l"(b_descriptor), "n"(int(TransposeA)), "n"(int(TransposeB)))
#define MOE_8_BIT(n, add, a, b, unused, unused_too, unused_as_well, types) \
    MOE_WGMMA(n, add, "k32.f32." types, a, b, "", "l"(a_descriptor), "l"(b_descriptor))
#define MOE_FROM_REGISTERS(n, add, a0, a1, a2, a3, b, types) \
    MOE_WGMMA(n, add, "k16.f32." types, "{" a0 ", " a1 ", " a2 ", " a3 "}", b, ", 0", \
              "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b_descriptor))
// clang-format on

template <int N>
constexpr bool is_wgmma_n = (N % 16 == 0 && N > 0 && N <= 160) || N == 256;

// accum[64 x N] = a[64 x 32 bytes] . b[N x 32 bytes], plus what it held if `accumulate`. Each warp has 16 of the rows,
// laid out like N / 8 results of mma_sync side by side. In E4M3 the sums keep only about 14 bits. A transposed operand,
// which must be 16-bit, has its K along lines' numbers.
template <int N, typename Operand, bool TransposeA = false, bool TransposeB = false>
MOE_DEVICE void wgmma(float *accum, uint64_t a_descriptor, uint64_t b_descriptor, bool accumulate) {
    static_assert(is_wgmma_n<N>, "add this N to the lists above");
    if constexpr (is_same<Operand, __nv_bfloat16>) {
        MOE_EVERY_N(MOE_16_BIT, "bf16.bf16")
    } else if constexpr (is_same<Operand, __half>) {
        MOE_EVERY_N(MOE_16_BIT, "f16.f16")
    } else {
        MOE_EVERY_N(MOE_8_BIT, "e4m3.e4m3")
    }
}

// In bf16, with each warp's part of A in registers, as mma_sync takes it.
template <int N>
MOE_DEVICE void wgmma(float *accum, const uint32_t (&a)[4], uint64_t b_descriptor, bool accumulate) {
    static_assert(is_wgmma_n<N>, "add this N to the lists above");
    MOE_EVERY_N(MOE_FROM_REGISTERS, "bf16.bf16")
}

// A warpgroup hands registers to its block, or waits to get them from it. Each count is a thread's new total.
template <int Count>
MOE_DEVICE void setmaxnreg_dec() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Count));
}

template <int Count>
MOE_DEVICE void setmaxnreg_inc() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Count));
}

} // namespace moe_detail
