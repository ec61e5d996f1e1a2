// Matrix instructions of a warpgroup, which is four neighbouring warps. Only code built for sm_90a has them.
#pragma once

#include "../element8.cuh"
#include "../warp.cuh"
#include "cp_async.cuh"
#include "pin.cuh"
#include "swizzle.cuh"

namespace moe_detail {

// With -G the compiler copies the sums about while a wgmma owns them, which PTX leaves undefined.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) && __CUDA_ARCH__ == 900 && !defined(__CUDACC_DEBUG__)
constexpr bool has_wgmma = true;
#else
constexpr bool has_wgmma = false;
#endif

// An instruction takes 32 bytes of every row. `address` is where they would be in the first row, were it not swizzled.
constexpr int instruction_bytes = 32;
struct operand {
    uint32_t address_in_chunks;
};

// The whole warp calls it. ptxas keeps the result in a uniform register, and does not work it out again at each use.
MOE_DEVICE operand operand_at(const void *rows) {
    return {uint32_t(warp_uniform(int(shared_address(rows) / chunk_bytes)))};
}
MOE_DEVICE operand operator+(operand start, int bytes) { return {start.address_in_chunks + bytes / chunk_bytes}; }

MOE_DEVICE uint64_t descriptor(operand rows) {
    constexpr uint64_t stride = swizzle_rows * operand_row_bytes / chunk_bytes, swizzle_128_bytes = 1;
    return swizzle_128_bytes << 62 | stride << 32 | rows.address_in_chunks;
}

// A thread's part of 64 x 128 sums. Each warp has 16 of the rows, laid out like 16 results of mma.sync side by side.
constexpr int wgmma_sums = 64;

// A batch of instructions lies between these two. Its sums and operands are off limits until wgmma_wait.
MOE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MOE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of this warp's batches but the latest Pending.
template <int Pending>
MOE_DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

#define MOE_FIRST_64                                                                                                   \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "                                           \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "                                 \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "                                 \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define MOE_SECOND_64                                                                                                  \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "                                 \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "                                 \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "                     \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define MOE_4_SUMS(x, i) "+f"((x)[i]), "+f"((x)[(i) + 1]), "+f"((x)[(i) + 2]), "+f"((x)[(i) + 3])
#define MOE_16_SUMS(x, i) MOE_4_SUMS(x, i), MOE_4_SUMS(x, (i) + 4), MOE_4_SUMS(x, (i) + 8), MOE_4_SUMS(x, (i) + 12)
#define MOE_64_SUMS(x) MOE_16_SUMS(x, 0), MOE_16_SUMS(x, 16), MOE_16_SUMS(x, 32), MOE_16_SUMS(x, 48)
#define MOE_WIDE_WGMMA(type)                                                                                           \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %130, 0;\n"                                                       \
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " {" MOE_FIRST_64 ", " MOE_SECOND_64     \
                 "}, %128, %129, add, 1, 1, 0, 0; }"                                                                   \
                 : MOE_64_SUMS(sums[0]), MOE_64_SUMS(sums[1])                                                          \
                 : "l"(descriptor(a)), "l"(descriptor(b)), "r"(uint32_t(add)))

// sums[64 x 256] = a[64 x 16] . b[256 x 16], plus what they held if `add`.
template <typename T>
MOE_DEVICE void multiply_16_bit(float (&sums)[2][wgmma_sums], operand a, operand b, bool add) {
    if constexpr (is_same<T, __half>)
        MOE_WIDE_WGMMA("f16");
    else
        MOE_WIDE_WGMMA("bf16");
}

// sums[64 x 128] = a[64 x 32] . b[128 x 32], plus what they held if `add`. These sums keep only about 14 bits.
MOE_DEVICE void multiply_e4m3(float (&sums)[wgmma_sums], operand a, operand b, bool add) {
    asm volatile("{ .reg .pred add; setp.ne.u32 add, %66, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3 {" MOE_FIRST_64 "}, %64, %65, add, 1, 1; }"
                 : MOE_64_SUMS(sums)
                 : "l"(descriptor(a)), "l"(descriptor(b)), "r"(uint32_t(add)));
}

#undef MOE_FIRST_64
#undef MOE_SECOND_64
#undef MOE_4_SUMS
#undef MOE_16_SUMS
#undef MOE_64_SUMS
#undef MOE_WIDE_WGMMA

// The reverse of ldmatrix.
MOE_DEVICE void stmatrix(uint32_t address, const uint32_t (&words)[4]) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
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
