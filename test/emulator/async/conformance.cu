#include "instructions.cuh"
#include "kernels.h"

#include <cudaTypedefs.h>

// The loads here have four dimensions, and the stores two.
static moe_status map_of(boxed_matrix m, cuuint32_t rank, CUtensorMap *map) {
    PFN_cuTensorMapEncodeTiled_v12000 encode = nullptr;
#if CUDART_VERSION >= 13000
    MOE_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault));
#else
    MOE_TRY(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", (void **)&encode, cudaEnableDefault));
#endif
    const cuuint64_t all = cuuint64_t(m.rows) * m.row_bytes, strides[] = {cuuint64_t(m.row_bytes), all, all};
    const cuuint64_t sizes[] = {cuuint64_t(m.row_bytes), cuuint64_t(m.rows), 1, 1};
    const cuuint32_t box[] = {cuuint32_t(m.span), cuuint32_t(m.box_rows), 1, 1}, steps[] = {1, 1, 1, 1};
    return encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT8, rank, m.data, sizes, strides, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapSwizzle(__builtin_ctz(m.span / 16)),
                  CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

MOE_DEVICE void init_for_block(mbarrier &barrier, int arrivals) {
    if (threadIdx.x == 0) mbarrier_init(barrier, arrivals);
    fence_mbarrier_init();
    __syncthreads();
}

static __global__ void move_box_kernel(const __grid_constant__ CUtensorMap from, const __grid_constant__ CUtensorMap to,
                                       int row, int byte, int bytes, uint8_t *as_shared) {
    __shared__ alignas(1024) uint8_t box[4096];
    __shared__ mbarrier full;
    init_for_block(full, 1);
    if (elect_one()) {
        mbarrier_arrive_expect_tx(full, bytes);
        load_box(box, from, byte, row, full);
    }
    mbarrier_wait(full, 0);
    for (int i = lane_index(); i < bytes; i += warp_size) as_shared[i] = box[i];
    if (elect_one()) store_box(to, byte, row, box);
    wait_for_stores();
}

moe_status move_box(boxed_matrix from, boxed_matrix to, int row, int byte, uint8_t *as_shared) {
    CUtensorMap maps[2];
    MOE_TRY(map_of(from, 4, &maps[0]));
    MOE_TRY(map_of(to, 2, &maps[1]));
    return launch_kernel(move_box_kernel, {1, warp_size}, {}, maps[0], maps[1], row, byte, from.box_rows * from.span,
                         as_shared);
}

template <wgmma_type Type>
static __global__ void product_kernel(const __grid_constant__ CUtensorMap a_map,
                                      const __grid_constant__ CUtensorMap b_map, int span, float *d) {
    __shared__ alignas(1024) char a[PRODUCT_ROWS * PRODUCT_BYTES];
    __shared__ alignas(1024) char b[PRODUCT_COLUMNS * PRODUCT_BYTES];
    __shared__ mbarrier full;
    init_for_block(full, 1);
    if (threadIdx.x == 0) {
        mbarrier_arrive_expect_tx(full, sizeof a + sizeof b);
        for (int byte = 0; byte < PRODUCT_BYTES; byte += span) {
            load_box(a + byte * PRODUCT_ROWS, a_map, byte, 0, full);
            load_box(b + byte * PRODUCT_COLUMNS, b_map, byte, 0, full);
        }
    }
    mbarrier_wait(full, 0);
    float sums[8] = {};
    pin_sums(sums);
    wgmma_fence();
#pragma unroll
    for (int byte = 0; byte < PRODUCT_BYTES; byte += 32) {
        const int box = byte / span * span;
        const uint64_t a_rows = describe(a + box * PRODUCT_ROWS + byte % span, span, span * PRODUCT_ROWS);
        const uint64_t b_rows = describe(b + box * PRODUCT_COLUMNS + byte % span, span, span * PRODUCT_COLUMNS);
        if (Type == WGMMA_F16) SUBTRACT_PRODUCT("k16.f32.f16.f16", ", 0, 0", sums, a_rows, b_rows);
        if (Type == WGMMA_BF16) SUBTRACT_PRODUCT("k16.f32.bf16.bf16", ", 0, 0", sums, a_rows, b_rows);
        if (Type == WGMMA_E4M3) SUBTRACT_PRODUCT("k32.f32.e4m3.e4m3", "", sums, a_rows, b_rows);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_sums(sums);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const int row = 16 * warp_index() + i / 2 % 2 * 8 + lane_index() / 4;
        d[row * PRODUCT_COLUMNS + i / 4 * 8 + lane_index() % 4 * 2 + i % 2] = sums[i];
    }
}

moe_status negated_product(wgmma_type type, boxed_matrix a, boxed_matrix b, float *d) {
    CUtensorMap maps[2];
    MOE_TRY(map_of(a, 4, &maps[0]));
    MOE_TRY(map_of(b, 4, &maps[1]));
    const decltype(&product_kernel<WGMMA_F16>) kernels[] = {product_kernel<WGMMA_F16>, product_kernel<WGMMA_BF16>,
                                                            product_kernel<WGMMA_E4M3>};
    return launch_kernel(kernels[type], {1, 4 * warp_size}, {}, maps[0], maps[1], a.span, d);
}

#define WIDE_PRODUCT(a, transposes, ...)                                                                               \
    asm volatile(                                                                                                      \
        "wgmma.mma_async.sync.aligned.m64n72k16.f32.bf16.bf16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, "          \
        "%11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "         \
        "%31, %32, %33, %34, %35}, " a ", %36, 0, 1, 1, " transposes ";"                                               \
        : TWELVE_SUMS(0), TWELVE_SUMS(12), TWELVE_SUMS(24)                                                             \
        : "l"(b_descriptor), __VA_ARGS__)
#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define TWELVE_SUMS(i) FOUR_SUMS(i), FOUR_SUMS((i) + 4), FOUR_SUMS((i) + 8)
#define FRAGMENTS "{%37, %38, %39, %40}"

template <operand_form A, operand_form B>
static __global__ void laid_out_kernel(laid_out_operand a, laid_out_operand b, float *d) {
    __shared__ alignas(1024) uint32_t images[2][IMAGE_BYTES / 4];
    for (unsigned i = threadIdx.x; i < IMAGE_BYTES / 4; i += blockDim.x)
        images[0][i] = a.image[i], images[1][i] = b.image[i];
    fence_proxy_async();
    __syncthreads();
    const uint64_t a_descriptor = a.descriptor | shared_address(images[0]) / 16;
    const uint64_t b_descriptor = b.descriptor | shared_address(images[1]) / 16;
    const int row = 16 * warp_index() + lane_index() / 4, place = lane_index() % 4;
    uint32_t f[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
        f[i] = images[0][(row + i % 2 * 8) * 8 + i / 2 * 4 + place];
        asm volatile("" : "+r"(f[i]) : : "memory");
    }
    float sums[WIDE_COLUMNS / 2] = {};
    pin_sums(sums);
    wgmma_fence();
    if (A == IN_REGISTERS && B == K_MAJOR) WIDE_PRODUCT(FRAGMENTS, "0", "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]));
    if (A == IN_REGISTERS && B == MN_MAJOR) WIDE_PRODUCT(FRAGMENTS, "1", "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]));
    if (A == MN_MAJOR && B == K_MAJOR) WIDE_PRODUCT("%37", "1, 0", "l"(a_descriptor));
    if (A == K_MAJOR && B == MN_MAJOR) WIDE_PRODUCT("%37", "0, 1", "l"(a_descriptor));
    wgmma_commit();
    wgmma_wait<0>();
    pin_sums(sums);
#pragma unroll
    for (int i = 0; i < WIDE_COLUMNS / 2; i++)
        d[(row + i / 2 % 2 * 8) * WIDE_COLUMNS + i / 4 * 8 + place * 2 + i % 2] = sums[i];
}

moe_status laid_out_product(laid_out_operand a, laid_out_operand b, float *d) {
    const auto kernel = a.form == MN_MAJOR  ? laid_out_kernel<MN_MAJOR, K_MAJOR>
                        : a.form == K_MAJOR ? laid_out_kernel<K_MAJOR, MN_MAJOR>
                        : b.form == K_MAJOR ? laid_out_kernel<IN_REGISTERS, K_MAJOR>
                                            : laid_out_kernel<IN_REGISTERS, MN_MAJOR>;
    return launch_kernel(kernel, {1, 4 * warp_size}, {}, a, b, d);
}

// These take generic addresses, and go by the state that an arrival gives rather than by parity.
MOE_DEVICE void arrive_and_wait(mbarrier &barrier) {
    asm volatile("{ .reg .b64 state; .reg .pred over; mbarrier.arrive.b64 state, [%0];\n"
                 "again: mbarrier.test_wait.b64 over, [%0], state; @!over bra again; }"
                 :
                 : "l"(&barrier)
                 : "memory");
}

static __global__ void relay_kernel(const uint32_t *from, uint32_t *to) {
    constexpr int third = RELAYED_WORDS / 3;
    __shared__ alignas(16) uint32_t words[RELAYED_WORDS];
    __shared__ alignas(16) uint32_t reversed[RELAYED_WORDS];
    __shared__ mbarrier barrier;
    const unsigned t = threadIdx.x;
    init_for_block(barrier, third);

    cp_async<4>(shared_address(words + t), from + t);
    cp_async_mbarrier_arrive(barrier);
    mbarrier_wait(barrier, 0);

    cp_async<4>(shared_address(words + third + t), from + third + t);
    asm volatile("cp.async.mbarrier.arrive.b64 [%0];" : : "l"(&barrier) : "memory");
    arrive_and_wait(barrier);

    if (t == 0) {
        asm volatile("mbarrier.expect_tx.relaxed.cta.b64 [%0], %1;" : : "l"(&barrier), "n"(4 * third) : "memory");
        load_range(words + 2 * third, from + 2 * third, 4 * third, barrier);
    }
    arrive_and_wait(barrier);

    for (unsigned i = t; i < RELAYED_WORDS; i += third) reversed[i] = words[RELAYED_WORDS - 1 - i];
    fence_proxy_async();
    __syncthreads();
    if (t != 0) return;
    asm volatile("mbarrier.inval.b64 [%0];" : : "l"(&barrier) : "memory");
    store_range(to, reversed, sizeof reversed);
    wait_for_stores();
}

moe_status relay_in_reverse(const uint32_t *from, uint32_t *to) {
    return launch_kernel(relay_kernel, {1, RELAYED_WORDS / 3}, {}, from, to);
}
