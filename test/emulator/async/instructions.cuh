// The instructions that these kernels need beyond the product's own.
#pragma once

#include <moe/detail/launch.cuh>
#include <moe/detail/ptx/tma.cuh>
#include <moe/detail/ptx/wgmma.cuh>

using namespace moe_detail;

MOE_DEVICE void load_range(void *to, const void *from, int bytes, mbarrier &barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&barrier))
                 : "memory");
}

MOE_DEVICE void store_range(void *to, const void *from, int bytes) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
                 :
                 : "l"(to), "r"(shared_address(from)), "r"(bytes)
                 : "memory");
}

MOE_DEVICE void load_box(void *to, const CUtensorMap &map, int byte, int row, mbarrier &barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %4}], [%5];"
                 :
                 : "r"(shared_address(to)), "l"(&map), "r"(byte), "r"(row), "r"(0), "r"(shared_address(&barrier))
                 : "memory");
}

MOE_DEVICE void store_box(const CUtensorMap &map, int byte, int row, const void *from) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3]; cp.async.bulk.commit_group;"
        :
        : "l"(&map), "r"(byte), "r"(row), "r"(shared_address(from))
        : "memory");
}

MOE_DEVICE void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// With no swizzle, 8 rows of 16 bytes lie together and a row's next 16 are `leading` bytes on.
MOE_DEVICE uint64_t describe(const void *start, int span, int leading) {
    const uint64_t mode = span == 128 ? 1 : span == 64 ? 2 : span == 32 ? 3 : 0;
    return mode << 62 | uint64_t(8 * span / 16) << 32 | uint64_t(leading / 16) << 16 | shared_address(start) / 16;
}

// d[64 x 16] -= a . b
#define SUBTRACT_PRODUCT(shape_and_types, transposes, d, a, b)                                                         \
    asm volatile("wgmma.mma_async.sync.aligned.m64n16" shape_and_types                                                 \
                 " {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, -1, 1" transposes ";"                                  \
                 : "+f"((d)[0]), "+f"((d)[1]), "+f"((d)[2]), "+f"((d)[3]), "+f"((d)[4]), "+f"((d)[5]), "+f"((d)[6]),   \
                   "+f"((d)[7])                                                                                        \
                 : "l"(a), "l"(b))

template <int Count>
MOE_DEVICE void pin_sums(float (&d)[Count]) {
#pragma unroll
    for (float &sum : d) asm volatile("" : "+f"(sum) : : "memory");
}
