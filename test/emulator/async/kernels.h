/* Small kernels for mbarrier, TMA and wgmma. Pointers are to device memory. */
#pragma once

#include <moe/api.h>

/* A dense matrix of bytes, and a box of it. A `span` of 32, 64 or 128 bytes is its width and its swizzle; 16 has none.
 */
typedef struct boxed_matrix {
    void *data;
    int rows, row_bytes, box_rows, span;
} boxed_matrix;

/* Loads the box at (row, byte) of `from`, shows how it lies in shared memory, and stores it at that place in `to`. */
MOE_C_LINKAGE moe_status move_box(boxed_matrix from, boxed_matrix to, int row, int byte, uint8_t *as_shared);

/* d[64][PRODUCT_COLUMNS] = -a . b over whole rows of 128 bytes, in boxes of their span. */
enum { PRODUCT_ROWS = 64, PRODUCT_COLUMNS = 16, PRODUCT_BYTES = 128 };
typedef enum wgmma_type { WGMMA_F16, WGMMA_BF16, WGMMA_E4M3 } wgmma_type;
MOE_C_LINKAGE moe_status negated_product(wgmma_type type, boxed_matrix a, boxed_matrix b, float *d);

/* d[64][WIDE_COLUMNS] = a . b in one bf16 instruction. An operand is an image of shared memory with a descriptor that
 * lacks its address; for registers, the image is plain rows. A is in registers, or else one operand is MN-major. */
enum { WIDE_COLUMNS = 72, IMAGE_BYTES = 16 << 10 };
typedef enum operand_form { K_MAJOR, MN_MAJOR, IN_REGISTERS } operand_form;
typedef struct laid_out_operand {
    operand_form form;
    const uint32_t *image;
    uint64_t descriptor;
} laid_out_operand;
MOE_C_LINKAGE moe_status laid_out_product(laid_out_operand a, laid_out_operand b, float *d);

/* Three phases of one mbarrier each bring in a third of `from`: by cp.async with either kind of arrival, and in bulk.
 * A bulk store then writes all of it to `to`, word for word in reverse. */
enum { RELAYED_WORDS = 3 * 64 };
MOE_C_LINKAGE moe_status relay_in_reverse(const uint32_t *from, uint32_t *to);

/* Each fault, and what its report says. */
#define ASYNC_FAULTS(X)                                                                                                \
    X(barrier_not_initialised, "no mbarrier is initialised")                                                           \
    X(no_barrier_after_init, "shared memory race: read")                                                               \
    X(too_many_arrivals, "more than its 1 arrivals")                                                                   \
    X(phase_never_seen, "before any wait has seen phase 0 end")                                                        \
    X(too_many_bytes_expected, "deadlock")                                                                             \
    X(too_few_bytes_expected, "before the wait for an asynchronous write")                                             \
    X(wrong_parity, "before the wait for an asynchronous write")                                                       \
    X(one_warp_skips_the_wait, "shared memory race: read")                                                             \
    X(load_out_of_bounds, "global read out of bounds")                                                                 \
    X(load_misaligned, "misaligned or oversized bulk copy")                                                            \
    X(no_fence_before_wgmma, "wgmma reads shared address")                                                             \
    X(no_wgmma_fence, "wgmma with no wgmma.fence")                                                                     \
    X(sum_changed_after_fence, "wgmma with no wgmma.fence")                                                            \
    X(sum_used_before_wait, "a sum is used before the wait")                                                           \
    X(fragment_written_after_fence, "no wgmma.fence after the last write to its fragment")                             \
    X(fragment_written_before_wait, "a fragment of A is overwritten")                                                  \
    X(fragment_moved_in_before_wait, "a fragment of A is overwritten")                                                 \
    X(wait_leaves_the_group, "a sum is used before the wait")                                                          \
    X(stage_overwritten_before_wait, "until its wait, but it was overwritten")                                         \
    X(stage_overwritten_unordered, "shared memory race: write")                                                        \
    X(no_fence_before_store, "with no fence.proxy.async after the write")                                              \
    X(source_overwritten_before_wait, "until its wait, but it was overwritten")                                        \
    X(store_never_waited_for, "the block ends with no wait for this bulk store")                                       \
    X(registers_never_freed, "deadlock")

#define ASYNC_FAULT_NAME(name, report) name,
typedef enum async_fault { no_fault, ASYNC_FAULTS(ASYNC_FAULT_NAME) } async_fault;

/* One kernel that loads, multiplies and stores, correctly but for `planted`. */
MOE_C_LINKAGE void run_pipeline(async_fault planted);
