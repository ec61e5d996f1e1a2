// The tensor maps through which the sm_90a kernels read their operands. Both count in bytes along a row.
#pragma once

#include "pipeline.cuh"

namespace moe_detail::sm90 {

struct tensor_maps {
    CUtensorMap weights, tokens;
};

using map_encoder = decltype(&cuTensorMapEncodeTiled);

// The runtime hands out the driver's function, so nothing links to the driver library. Code built with any CUDA 12 may
// be loaded beside a runtime older than 12.5, which lacks the call that takes a version.
static inline moe_status find_encoder(map_encoder *encode) {
    void **address = reinterpret_cast<void **>(encode);
#if CUDART_VERSION >= 13000
    MOE_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", address, 12000, cudaEnableDefault));
#else
    MOE_TRY(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", address, cudaEnableDefault));
#endif
    return *encode ? cudaSuccess : cudaErrorSymbolNotFound;
}

struct map_dimension {
    int64_t size, stride_bytes;
    int box;
};

// The driver's errors have the runtime's numbers.
static inline moe_status encode_map(map_encoder encode, CUtensorMap *map, const char *start,
                                    const map_dimension (&dimensions)[4]) {
    cuuint64_t sizes[4], strides[4];
    cuuint32_t box[4];
    const cuuint32_t every_element[] = {1, 1, 1, 1};
    for (int i = 0; i < 4; i++) {
        sizes[i] = dimensions[i].size, box[i] = dimensions[i].box;
        strides[i] = sizes[i] > 1 ? dimensions[i].stride_bytes : vector_bytes; // one that is never used may be huge
    }
    return encode(map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 4, const_cast<char *>(start), sizes, strides + 1, box,
                  every_element, CU_TENSOR_MAP_INTERLEAVE_NONE,
                  box[0] == line_bytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// TMA cannot gather. The rows of a whole tile belong to its expert, so it reads none that it should not.
template <typename Kernel>
MOE_INLINE bool has_token_map(const projection &p) {
    return Kernel::tokens_by_tma && !p.row_to_token && p.in_row_bytes < MOE_MOST_EXPERT_BYTES;
}

// The weights are [expert, half, column, byte]: one box is a whole stage, and it sorts interleaved rows into halves.
// Transposed, they are [expert, k, byte], and a box is a panel.
template <typename Kernel>
static moe_status encode_maps(const projection &p, tensor_maps *maps) {
    const weight_matrix &w = p.weights;
    map_encoder encode = nullptr;
    MOE_TRY(find_encoder(&encode));
    const map_dimension panels[] = {{2 * w.columns, 1, line_bytes},
                                    {p.in_width, w.row_bytes, group_columns},
                                    {1, 0, 1},
                                    {p.experts, w.expert_bytes, 1}};
    const map_dimension lines[] = {{w.k_bytes, 1, Kernel::layout::weight_line_bytes},
                                   {w.columns, w.rows.column_step * w.row_bytes, tile_columns(p)},
                                   {w.halves, w.rows.half_step * w.row_bytes, w.halves},
                                   {p.experts, w.expert_bytes, 1}};
    MOE_TRY(encode_map(encode, &maps->weights, w.codes, Kernel::Types::transposed ? panels : lines));
    if (!has_token_map<Kernel>(p)) return MOE_OK;
    return encode_map(encode, &maps->tokens, p.in,
                      {{p.in_width * int64_t(sizeof(typename Kernel::Types::In)), 1, line_bytes},
                       {p.rows, p.in_row_bytes, Kernel::most_rows},
                       {1, 0, 1},
                       {1, 0, 1}});
}

} // namespace moe_detail::sm90
