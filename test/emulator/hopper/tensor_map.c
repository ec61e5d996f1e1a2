/* Tiled tensor maps: the driver's encoder, which the runtime hands out, and the boxes that they describe. */
#include "hopper/units.h"
#include "runtime/runtime.h"

#include <cuda.h>

enum { MOST_RANK = 5, MOST_BOX = 256, MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128, MAP_MARK = 0x70616D54 };

/* The innermost size and box count bytes. */
typedef struct {
    uint64_t start;
    uint64_t sizes[MOST_RANK], strides[MOST_RANK];
    uint16_t box[MOST_RANK];
    uint8_t rank, element_bytes, span;
    uint32_t mark;
} TensorMap;
_Static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap), "it lies in a CUtensorMap");

static bool is_valid(const TensorMap *map) {
    for (int i = 0; i < map->rank; i++) {
        const uint64_t unit = i ? 1 : map->element_bytes;
        if (!map->sizes[i] || map->sizes[i] / unit > 1ULL << 32 || !map->box[i] || map->box[i] / unit > MOST_BOX)
            return false;
        if (i && (map->strides[i] % GRANULE || map->strides[i] >= 1ULL << 40)) return false;
    }
    return map->start && map->start % GRANULE == 0 && map->start < 1ULL << 57 && map->box[0] % GRANULE == 0 &&
           (map->span == GRANULE || map->box[0] <= map->span);
}

static CUresult encode_tiled(CUtensorMap *to, CUtensorMapDataType type, cuuint32_t rank, void *start,
                             const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                             const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                             CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill outside) {
    static const uint8_t element_bytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    if (settings()->chip.arch < 90) return CUDA_ERROR_NOT_SUPPORTED;
    if ((uintptr_t)to % MAP_ALIGNMENT || !rank || rank > MOST_RANK) return CUDA_ERROR_INVALID_VALUE;
    if (type >= COUNT_OF(element_bytes) || interleave || outside || swizzle > CU_TENSOR_MAP_SWIZZLE_128B)
        stop("unsupported type, interleave, fill or swizzle in a tensor map");

    TensorMap map = {(uintptr_t)start, .rank = rank, element_bytes[type], GRANULE << swizzle, MAP_MARK};
    for (uint32_t i = 0; i < rank; i++) {
        if (steps[i] != 1) stop("unsupported element stride in a tensor map");
        const uint32_t unit = i ? 1 : map.element_bytes;
        map.sizes[i] = sizes[i] * unit;
        map.strides[i] = i ? strides[i - 1] : 1;
        map.box[i] = MIN(box[i], MOST_BOX + 1U) * unit;
    }
    if (!is_valid(&map)) return CUDA_ERROR_INVALID_VALUE;
    if (swizzle && map.box[0] != map.span)
        stop("unsupported tensor map: a swizzled box must be as wide as its swizzle");
    memset(to, 0, sizeof *to);
    memcpy(to, &map, sizeof map);
    return CUDA_SUCCESS;
}

EXPORT cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr, unsigned cudaVersion,
                                                    unsigned long long flags,
                                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
    *funcPtr = strcmp(symbol, "cuTensorMapEncodeTiled") == 0 ? (void *)encode_tiled : NULL;
    if (driverStatus) *driverStatus = *funcPtr ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **funcPtr, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *driverStatus) {
    return cudaGetDriverEntryPointByVersion(symbol, funcPtr, CUDART_VERSION, flags, driverStatus);
}

static TensorMap map_at(const Warp *warp, const Instr *in, uint32_t lane, uint64_t address) {
    const Launch *launch = warp->block->launch;
    const uint64_t offset = address - window_of(PARAM);
    const Allocation *allocation = find_allocation(address);
    TensorMap map = {0};
    if (space_of(address) == PARAM && offset + sizeof(CUtensorMap) <= launch->program->param_bytes)
        memcpy(&map, launch->params + offset, sizeof map);
    else if (allocation && holds(allocation, address, sizeof(CUtensorMap)))
        memcpy(&map, (const void *)address, sizeof map);
    if (map.mark != MAP_MARK || map.rank != in->mode || address % MAP_ALIGNMENT)
        fault(warp, in, lane, "no tensor map of rank %u at 0x%lx, in a parameter or in global memory", in->mode,
              address);
    return map;
}

Pieces box_pieces(const Warp *warp, const Instr *in, uint32_t lane, const Operand *tensor, uint32_t shared) {
    const TensorMap map = map_at(warp, in, lane, address_in(warp, tensor, lane));
    const bool is_store = tensor == in->operands;
    int64_t corner[MOST_RANK] = {0};
    uint32_t rows = 1;
    for (int i = 0; i < map.rank; i++) {
        corner[i] = (int32_t)warp->slots[item(tensor->items, i)->slot][lane] * (int64_t)(i ? 1 : map.element_bytes);
        if (is_store && corner[i] < 0) fault(warp, in, lane, "a tensor store starts at a negative coordinate");
        if (i) rows *= map.box[i];
    }
    if (is_store && map.sizes[0] % GRANULE)
        fault(warp, in, lane, "a tensor store writes whole 16 bytes, which would pass the end of these rows");
    if (shared % BOX_ALIGNMENT || corner[0] % GRANULE)
        fault(warp, in, lane, "misaligned box: at shared address 0x%x, from byte %ld of a row", shared, corner[0]);

    Pieces pieces = {0};
    for (uint32_t row = 0; row < rows; row++) {
        uint64_t start = map.start;
        bool inside = true;
        for (uint32_t i = 1, rest = row; i < map.rank; rest /= map.box[i++]) {
            const uint64_t coordinate = corner[i] + rest % map.box[i];
            inside &= coordinate < map.sizes[i];
            start += coordinate * map.strides[i];
        }
        for (uint32_t at = 0; at < map.box[0]; at += GRANULE, shared += GRANULE) {
            const uint64_t byte = corner[0] + at;
            const uint64_t bytes = inside && byte < map.sizes[0] ? MIN(map.sizes[0] - byte, (uint64_t)GRANULE) : 0;
            *APPEND(pieces) = (Piece){bytes ? start + byte : 0, swizzled(shared, map.span), GRANULE - bytes};
        }
    }
    return pieces;
}
