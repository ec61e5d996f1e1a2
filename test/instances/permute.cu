#include "instances/permute.h"

#ifdef FAST_MATH
#include <moe/permute_rows.cuh>

const permute_instance fast_math_permute = {{sizeof(float), F32, F32}, true, 0, moe_permute<float>, nullptr, nullptr};
#else
#include <moe/permute.cuh>

template <typename T, typename Weight, typename Index>
static constexpr permute_instance instance(number_type number, number_type weight) noexcept {
    return {{sizeof(T), number, weight},
            number < E4M3,
            sizeof(Index),
            moe_permute<T, Weight>,
            moe_reorder_chunks<T, Index, Weight>,
            moe_restore_chunks<T, Weight>};
}

const permute_instance permute_instances[] = {
    instance<__nv_bfloat16, float, int32_t>(BF16, F32),
    instance<__nv_fp8_e4m3, float, int64_t>(E4M3, F32),
    instance<__half, __half, int64_t>(F16, F16),
    instance<float, __nv_bfloat16, int32_t>(F32, BF16),
    instance<__nv_fp8_e5m2, __nv_bfloat16, int32_t>(E5M2, BF16),
    instance<int8_t, __half, int32_t>(INT8, F16),
    instance<double, float, int64_t>(E4M3, F32),
    instance<uint4, float, int32_t>(E4M3, F32),
};
#endif
