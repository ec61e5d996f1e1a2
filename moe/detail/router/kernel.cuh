// The router's kernel: a GEMM whose N is small, and whose M may be too. Split-K stays inside a block, so it needs no
// workspace and no atomics.
#pragma once

#include "../launch.cuh"
#include "mma.cuh"

namespace moe_detail::router {

// Where a warp works inside its block's tile.
struct warp_origin {
    int token, expert, split;
};

template <typename Tile>
MOE_DEVICE warp_origin origin_of_warp() {
    const int warp = warp_index();
    return {warp % Tile::warps_m * Tile::warp_m, warp / Tile::warps_m % Tile::warps_n * Tile::warp_n,
            warp / (Tile::warps_m * Tile::warps_n)};
}

template <typename Tile, typename T, typename Weight>
MOE_DEVICE void mainloop(const moe_router_params &p, int first_token, int first_expert, accum_tiles<Tile> &accum) {
    using layout = stage_layout<Tile, T, Weight>;
    const row_copier<Tile, T, Tile::block_m> tokens(static_cast<const T *>(p.in) + first_token * p.in_stride,
                                                    p.in_stride, p.tokens - first_token, p.hidden);
    const row_copier<Tile, Weight, Tile::block_n> weights(static_cast<const Weight *>(p.weights.data) +
                                                              first_expert * p.weights.row_stride,
                                                          p.weights.row_stride, p.experts - first_expert, p.hidden);
    const char *const smem = dynamic_shared<char>();
    const auto fetch = [&](int stage, int k) {
        if (k < p.hidden) {
            tokens.copy(shared_address(smem) + stage * layout::bytes, k);
            weights.copy(shared_address(smem) + stage * layout::bytes + layout::weights, k);
        }
        cp_async_commit();
    };
#pragma unroll
    for (int stage = 0; stage < layout::stages - 1; stage++) fetch(stage, stage * Tile::block_k);

    const warp_origin warp = origin_of_warp<Tile>();
    const char *const warp_tokens = smem + warp.token * row_pitch<Tile, T> + warp.split * warp_k * sizeof(T);
    const char *const warp_weights =
        smem + layout::weights + warp.expert * row_pitch<Tile, Weight> + warp.split * warp_k * sizeof(Weight);
    for (int k = 0, stage = 0, drained = layout::stages - 1; k < p.hidden; k += Tile::block_k) {
        cp_async_wait<layout::stages - 2>();
        __syncthreads(); // `stage` has arrived, and every warp is done with the one before it
        fetch(drained, k + (layout::stages - 1) * Tile::block_k);
#pragma unroll
        for (int i = 0; i < warp_k; i += 16)
            multiply_k16<Tile, T>(shared_address(warp_tokens) + stage * layout::bytes + i * int(sizeof(T)),
                                  reinterpret_cast<const Weight *>(warp_weights + stage * layout::bytes) + i, accum);
        drained = stage;
        stage = stage + 1 == layout::stages ? 0 : stage + 1;
    }
}

// The accums meet in shared memory, as [split_k][block_m][accum_pitch]. A thread then finishes one expert's logits.
template <typename Tile, typename Logit>
MOE_DEVICE void epilogue(const moe_router_params &p, int first_token, int first_expert, float bias,
                         const accum_tiles<Tile> &accum) {
    constexpr int pitch = Tile::accum_pitch;
    float *const smem = dynamic_shared<float>();
    const warp_origin warp = origin_of_warp<Tile>();
    float *const lane_pair = smem + (warp.split * Tile::block_m + warp.token + lane_index() / 4) * pitch + warp.expert +
                             lane_index() % 4 * 2;
    __syncthreads(); // no warp still reads a stage
#pragma unroll
    for (int m = 0; m < Tile::warp_m / 8; m++)
#pragma unroll
        for (int n = 0; n < Tile::warp_n / 8; n++)
            *reinterpret_cast<float2 *>(lane_pair + m * 8 * pitch + n * 8) =
                make_float2(accum[m / 2][n][m % 2 * 2], accum[m / 2][n][m % 2 * 2 + 1]);
    __syncthreads();

    const int expert = int(threadIdx.x) % Tile::block_n, tokens = min(Tile::block_m, p.tokens - first_token);
    if (expert >= p.experts - first_expert) return;
    Logit *const logits = static_cast<Logit *>(p.logits) + first_token * p.logits_stride + first_expert + expert;
#pragma unroll 4
    for (int first = 0; first < Tile::block_m; first += block_threads / Tile::block_n) {
        const int token = first + int(threadIdx.x) / Tile::block_n;
        float sum = bias;
#pragma unroll
        for (int split = 0; split < Tile::split_k; split++)
            sum = add(sum, smem[(split * Tile::block_m + token) * pitch + expert]);
        if (token < tokens) logits[token * p.logits_stride] = from_f32<Logit>(sum);
    }
}

// Strides are resolved. Neighbouring blocks share tokens, which are the larger operand.
template <typename Tile, typename T, typename Weight, typename Logit>
static __global__ void __launch_bounds__(block_threads, 1) router_kernel(const moe_router_params p, int expert_tiles) {
    wait_for_predecessor();
    const int first_token = int(blockIdx.x / expert_tiles) * Tile::block_m;
    const int first_expert = int(blockIdx.x % expert_tiles) * Tile::block_n;
    const int expert = first_expert + int(threadIdx.x) % Tile::block_n;
    // Only the end needs it, but there nothing would hide its latency.
    Weight bias = {};
    if (p.weights.bias && expert < p.experts) bias = static_cast<const Weight *>(p.weights.bias)[expert];

    accum_tiles<Tile> accum = {};
    mainloop<Tile, T, Weight>(p, first_token, first_expert, accum);
    epilogue<Tile, Logit>(p, first_token, first_expert, to_f32(bias), accum);
}

template <typename Tile>
static int64_t block_count(const moe_router_params &p) {
    return moe_ceil_div(p.tokens, Tile::block_m) * moe_ceil_div(p.experts, Tile::block_n);
}

// The rows of shared memory that the busiest multiprocessor fills, for each element of K.
template <typename Tile>
static int64_t rows_filled(const moe_router_params &p, const chip &chip) {
    return moe_ceil_div(block_count<Tile>(p), chip.multiprocessors) * (Tile::block_m + Tile::block_n);
}

template <typename Tile, typename T, typename Weight, typename Logit>
static moe_status launch_tiles(const moe_router_params &p, moe_launch launch) {
    using layout = stage_layout<Tile, T, Weight>;
    return launch_kernel(router_kernel<Tile, T, Weight, Logit>,
                         {block_count<Tile>(p), block_threads, size_t(layout::stages) * layout::bytes}, launch, p,
                         int(moe_ceil_div(p.experts, Tile::block_n)));
}

// The tile fixes the order of the sums, so a batch-invariant call keeps to the one in the middle.
template <typename T, typename Weight, typename Logit>
static moe_status launch_best_tiles(const moe_router_params &p, const chip &chip, moe_launch launch) {
    const int64_t small = rows_filled<small_tile>(p, chip), medium = rows_filled<medium_tile>(p, chip),
                  large = rows_filled<large_tile>(p, chip);
    if (p.batch_invariant || (medium < small && medium <= large))
        return launch_tiles<medium_tile, T, Weight, Logit>(p, launch);
    return small <= large ? launch_tiles<small_tile, T, Weight, Logit>(p, launch)
                          : launch_tiles<large_tile, T, Weight, Logit>(p, launch);
}

// `p` has passed its check.
template <typename T, typename Logit>
static moe_status launch_router(moe_router_params p, const chip &chip, moe_launch launch) {
    static_assert(is_same<T, __nv_bfloat16> || is_same<T, __half>, "T is __nv_bfloat16 or __half");
    p.weights.row_stride = moe_stride(p.weights.row_stride, p.hidden);
    p.in_stride = moe_stride(p.in_stride, p.hidden);
    p.logits_stride = moe_stride(p.logits_stride, p.experts);
    return p.weights.f32 ? launch_best_tiles<T, float, Logit>(p, chip, launch)
                         : launch_best_tiles<T, T, Logit>(p, chip, launch);
}

} // namespace moe_detail::router
