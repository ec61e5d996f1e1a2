// The portable tile kernel's main loops: a warp's share of one tile, from the pipeline's stages into registers.
#pragma once

#include "../ptx/mma.cuh"
#include "tile_pipeline.cuh"

namespace moe_detail::portable {

// One mma covers a slab by 8 columns, and a step of 32 bytes along the rows.
constexpr int step_bytes = 32, stage_steps = line_bytes / step_bytes;
constexpr int pair_columns = 16, half_pairs = warp_columns / pair_columns; // one ldmatrix feeds a pair of them

using half_sums = float[slab_rows * warp_columns / warp_size];
using slab_sums = half_sums[2];
using warp_sums = slab_sums[warp_slabs];

using in_fragment = uint32_t[4];
using weight_fragments = uint32_t[half_pairs][4];

// The chunks whose addresses a lane gives to ldmatrix, for the first slab or columns at the first step.
struct lane_places {
    uint32_t in, weights;
};

// Short of registers, the compiler would work a lane's place out afresh after every barrier, with the tensor cores
// idle. It cannot repeat a shuffle.
MOE_DEVICE uint32_t kept_in_register(uint32_t value) { return __shfl_xor_sync(all_lanes, value, 0); }

MOE_DEVICE lane_places places_in_a_stage() {
    const int lane = lane_index();
    return {kept_in_register(offsetof(stage, in) + swizzled_offset(warp_slab_row(0) + lane % 16, lane / 16)),
            kept_in_register(offsetof(stage, weights) +
                             swizzled_offset(warp_column() + lane / 16 * 8 + lane % 8, lane / 8 % 2))};
}

MOE_DEVICE lane_places operator+(uint32_t stage_address, lane_places places) {
    return {stage_address + places.in, stage_address + places.weights};
}

MOE_DEVICE void load_in(in_fragment &fragment, lane_places at, int slab, int step) {
    ldmatrix(fragment, (at.in ^ step * step_bytes) + slab * warps_down * slab_rows * line_bytes);
}

MOE_DEVICE void load_weights(weight_fragments &fragments, lane_places at, int half, int step) {
#pragma unroll
    for (int pair = 0; pair < half_pairs; pair++)
        ldmatrix(fragments[pair],
                 (at.weights ^ step * step_bytes) + (half * half_columns + pair * pair_columns) * line_bytes);
}

template <typename Weight>
MOE_DEVICE void multiply_fragments(half_sums &sums, const in_fragment &in, const weight_fragments &weights) {
#pragma unroll
    for (int i = 0; i < 2 * half_pairs; i++)
        mma_sync<Weight>(sums + 4 * i, in, weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
}

struct step_fragments {
    in_fragment in[warp_slabs];
    weight_fragments weights[2];
};

template <typename Weight>
MOE_DEVICE void multiply_slab(warp_sums &sums, const step_fragments &fragments, int slab) {
#pragma unroll
    for (int half = 0; half < 2; half++)
        multiply_fragments<Weight>(sums[slab][half], fragments.in[slab], fragments.weights[half]);
}

// 16 bits. The multiplies run a step behind ldmatrix, so the tensor cores have work across each barrier too. A step's
// other work is dealt out among its slabs, in pieces that the scheduler's other warp can cover.
template <typename Weight>
MOE_DEVICE void multiply_tile(pipeline<Weight> &loads, lane_places places, warp_sums &sums, int slabs) {
    static_assert(warp_slabs == 4, "the pieces are dealt out by hand");
    step_fragments fragments[2] = {};
#pragma unroll 1
    for (int i = 0; i < stages_per_tile<Weight>(loads.p); i++) {
        const lane_places at = loads.acquire() + places;
#pragma unroll
        for (int step = 0; step < stage_steps; step++) {
            step_fragments &next = fragments[step % 2];
#pragma unroll
            for (int slab = 0; slab < warp_slabs; slab++) {
                if (slab < 2 && slabs > 0) load_weights(next.weights[slab], at, slab, step);
                if (slab < 3 && slab < slabs) load_in(next.in[slab], at, slab, step);
                if (slab == 2 && slabs == 4) load_in(next.in[3], at, 3, step);
                if (slab == 3 && step < stage_parts) loads.copy_part(step);
                if (slab == 3 && step == stage_parts) loads.close_stage();
                if (slab < slabs && (step > 0 || i > 0)) multiply_slab<Weight>(sums, fragments[1 - step % 2], slab);
            }
        }
    }
#pragma unroll
    for (int slab = 0; slab < warp_slabs; slab++)
        if (slab < slabs) multiply_slab<Weight>(sums, fragments[1], slab);
}

// Block FP8. A stage is one scale block: its products start from zero, and join the sums in f32 as they are scaled.
MOE_DEVICE void multiply_tile(pipeline<__nv_fp8_e4m3> &loads, lane_places places, warp_sums &sums, int slabs) {
#pragma unroll 1
    for (int i = 0; i < stages_per_tile<__nv_fp8_e4m3>(loads.p); i++) {
        const uint32_t stage_address = loads.acquire();
        const lane_places at = stage_address + places;
        const float *scales = static_cast<const stage *>(__cvta_shared_to_generic(stage_address))->scales;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            weight_fragments weights[stage_steps];
#pragma unroll
            for (int step = 0; step < stage_steps; step++) load_weights(weights[step], at, half, step);
            const float weight_scale = scales[tile_rows + half];
#pragma unroll
            for (int slab = 0; slab < warp_slabs; slab++) {
                const int part = (half * warp_slabs + slab) / 2;
                if (slab % 2 == 1 && part < stage_parts) loads.copy_part(part);
                if (slab >= slabs) continue;
                half_sums products = {};
#pragma unroll
                for (int step = 0; step < stage_steps; step++) {
                    in_fragment in;
                    load_in(in, at, slab, step);
                    multiply_fragments<__nv_fp8_e4m3>(products, in, weights[step]);
                }
                const float *row_scales = scales + warp_slab_row(slab);
                const float factors[] = {multiply(row_scales[slab_row(0)], weight_scale),
                                         multiply(row_scales[slab_row(1)], weight_scale)};
#pragma unroll
                for (int j = 0; j < int(sizeof products / sizeof(float)); j++)
                    sums[slab][half][j] = multiply_add(products[j], factors[j / 2 % 2], sums[slab][half][j]);
            }
        }
        loads.close_stage();
    }
}

} // namespace moe_detail::portable
