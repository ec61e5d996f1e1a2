/* What every operation shares: its status, how it is launched, and how it gets a C entry point. */
#ifndef MOE_API_CORE_H
#define MOE_API_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MOE_VERSION_MAJOR 0
#define MOE_VERSION_MINOR 2
#define MOE_VERSION_PATCH 0

/* MOE_OK: the work is queued. Negative: refused, with nothing launched; moe_status_message() names the field at fault.
 * Positive: a cudaError_t. */
typedef int moe_status;
enum { MOE_OK = 0 };

typedef struct moe_launch {
    struct CUstream_st *stream; /* a cudaStream_t */
    uint32_t flags;
} moe_launch;

enum {
    /* Programmatic dependent launch: kernels start while their predecessor drains, and wait for it before they touch
     * memory. Code built for a chip older than sm_90 has no such wait, so it keeps plain stream order. */
    MOE_LAUNCH_PDL = 1
};

/* Each header lists its refusals as X(name, number, message), with a hundred numbers to itself. */
#define MOE_REFUSAL_CODE(name, number, message) name = -(number),

#define MOE_CORE_REFUSALS(X)                                                                                           \
    X(MOE_NULL_PARAMS, 1, "params is null")                                                                            \
    X(MOE_BAD_LAUNCH_FLAGS, 2, "launch.flags holds an unknown flag")
enum { MOE_CORE_REFUSALS(MOE_REFUSAL_CODE) };

#ifdef __cplusplus
#define MOE_C_LINKAGE extern "C"
#else
#define MOE_C_LINKAGE extern
#endif

/* MOE_DECLARE(engine_gating, gating); declares a C function. In one .cu file,
 * MOE_DEFINE(engine_gating, gating, __nv_bfloat16, 256) makes it call moe_gating<__nv_bfloat16, 256>. */
#define MOE_DECLARE(name, operation) MOE_C_LINKAGE moe_status name(const moe_##operation##_params *p, moe_launch launch)
#define MOE_DEFINE(name, operation, ...)                                                                               \
    MOE_DECLARE(name, operation) { return moe_##operation<__VA_ARGS__>(p, launch); }

/* Passes on any status but MOE_OK. */
#define MOE_TRY(call)                                                                                                  \
    do {                                                                                                               \
        const moe_status moe_tried = (moe_status)(call);                                                               \
        if (moe_tried != MOE_OK) return moe_tried;                                                                     \
    } while (0)

#ifdef __CUDACC__
#define MOE_INLINE static inline __host__ __device__
#else
#define MOE_INLINE static inline
#endif

MOE_INLINE int64_t moe_ceil_div(int64_t count, int64_t unit) { return (count + unit - 1) / unit; }
MOE_INLINE int64_t moe_round_up(int64_t count, int64_t unit) { return moe_ceil_div(count, unit) * unit; }
MOE_INLINE int64_t moe_min(int64_t a, int64_t b) { return a < b ? a : b; }
MOE_INLINE int64_t moe_max(int64_t a, int64_t b) { return a > b ? a : b; }
MOE_INLINE bool moe_is_aligned(const void *pointer, size_t bytes) { return (uintptr_t)pointer % bytes == 0; }

/* Strides count elements. Zero means rows that lie back to back; any other stride must hold a whole row. */
MOE_INLINE int64_t moe_stride(int64_t stride, int64_t width) { return stride ? stride : width; }
MOE_INLINE bool moe_stride_fits(int64_t stride, int64_t width) { return stride == 0 || stride >= width; }

/* No address space is near this size, and byte offsets below it cannot overflow. */
#define MOE_MOST_ELEMENTS ((int64_t)1 << 56)

/* As moe_stride_fits, and all `rows` rows together stay below MOE_MOST_ELEMENTS. */
MOE_INLINE bool moe_rows_fit(int64_t rows, int64_t stride, int64_t width) {
    return moe_stride_fits(stride, width) && moe_stride(stride, width) <= MOE_MOST_ELEMENTS / moe_max(rows, 1);
}

/* The elements from the first of such rows to the end of the last. */
MOE_INLINE int64_t moe_extent(int64_t rows, int64_t stride, int64_t width) {
    return rows > 0 ? (rows - 1) * moe_stride(stride, width) + width : 0;
}

/* Adds a buffer to a layout that ends at `end`, and returns where it starts. */
static inline size_t moe_reserve(size_t *end, int64_t bytes) {
    const size_t start = *end;
    *end += (size_t)moe_round_up(bytes, 128);
    return start;
}

/* Whether two buffers share a byte. A null one shares none. */
MOE_INLINE bool moe_overlap(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
    return a && b && a_bytes > 0 && b_bytes > 0 &&
           ((uintptr_t)b - (uintptr_t)a < (uint64_t)a_bytes || (uintptr_t)a - (uintptr_t)b < (uint64_t)b_bytes);
}

#endif
