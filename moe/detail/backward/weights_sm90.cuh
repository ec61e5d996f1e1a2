// The weights' gradients on wgmma. One warpgroup fills a ring of stages, and two each sum 64 outputs by 256 inputs.
//
//     producer   wait empty[s] -> TMA and cp.async -> full[s]      (128 threads' copies, and one count of bytes)
//     consumers  wait full[s]  -> wgmma            -> empty[s]     (8 warps, once the next step's wgmma has begun)
//
// A tile rides with its first stage, so the producer runs ahead into the next tile during an epilogue.
#pragma once

#include "../experts/sm90/tensor_maps.cuh"
#include "../ptx/cache.cuh"
#include "../ptx/wgmma.cuh"
#include "weight_store.cuh"

namespace moe_detail::backward::sm90 {

constexpr int BLOCK_K = 64, stages = 4, consumer_warps = 8, threads = 3 * group_threads;
constexpr int producer_registers = 72, consumer_registers = 216; // shared out anew, from 168 each
using stage = weight_stage<BLOCK_K>;

struct storage {
    stage ring[stages];
    warp_staging staging[consumer_warps];
    weight_tile tiles[stages], next[2];
    mbarrier full[stages], empty[stages];
};

// [row, byte], for an operand with no row_to_token. A box is a panel.
struct operand_maps {
    CUtensorMap out_grad, in;
};

// Steps are numbered through all of a block's tiles.
MOE_DEVICE unsigned slot_of(unsigned step) { return step % stages; }
MOE_DEVICE unsigned phase_of(unsigned step) { return step / stages % 2; }

// An expert with no rows multiplies one stage of zeros, which carries its tile.
MOE_DEVICE int stages_of(const weight_tile &tile) { return max(steps_of<BLOCK_K>(tile), 1); }

template <int Panels>
MOE_DEVICE void load_panels(char (&panels)[Panels][stage::panel_bytes], const CUtensorMap &map, int first_column,
                            int first_row, mbarrier &full) {
#pragma unroll
    for (int panel = 0; panel < Panels; panel++)
        tma_load(shared_address(panels[panel]), map, {2 * first_column + panel * line_bytes, first_row, 0, 0}, full);
}

// TMA takes an operand's whole steps unless it is gathered. The rows after an expert's last must read as zeros.
MOE_DEVICE void produce_tile(const moe_weights_backward_params &p, const operand_maps &maps, const weight_tile &tile,
                             storage &smem, bool leads, unsigned &turn) {
    row_copier<BLOCK_K, group_threads> out_grad, in;
    look_up(out_grad, p.out_grad, tile.rows, 0), look_up(in, p.in, tile.rows, 0);
#pragma unroll 1
    for (int step = 0; step < stages_of(tile); step++, turn++) {
        const bool whole = step < tile.rows.count / BLOCK_K;
        const bool boxes_out_grad = whole && !p.out_grad.row_to_token, boxes_in = whole && !p.in.row_to_token;
        stage &to = smem.ring[slot_of(turn)];
        mbarrier &full = smem.full[slot_of(turn)];
        mbarrier_wait(smem.empty[slot_of(turn)], phase_of(turn) ^ 1);
        if (leads && elect_one()) {
            const int first_row = tile.rows.first + step * BLOCK_K;
            if (step == 0) smem.tiles[slot_of(turn)] = tile;
            mbarrier_arrive_expect_tx(full, (boxes_out_grad ? sizeof to.out_grad : 0) + (boxes_in ? sizeof to.in : 0));
            if (boxes_out_grad) load_panels(to.out_grad, maps.out_grad, tile.first_out, first_row, full);
            if (boxes_in) load_panels(to.in, maps.in, tile.first_in, first_row, full);
        }
        if (!boxes_out_grad) copy_rows(out_grad, to.out_grad, p.out_grad, tile.first_out, p.out_width);
        if (!boxes_in) copy_rows(in, to.in, p.in, tile.first_in, p.in_width);
        cp_async_mbarrier_arrive(full);
        look_up(out_grad, p.out_grad, tile.rows, step + 1), look_up(in, p.in, tile.rows, step + 1);
    }
}

// The tile past the last is sent too, as an empty one, to stop the consumers.
MOE_DEVICE void produce(const weights_job &job, const operand_maps &maps, storage &smem, bool leads) {
    setmaxnreg_dec<producer_registers>();
    weight_scheduler scheduler = start_scheduler(job);
    for (unsigned visit = 0, turn = 0;; visit++) {
        if (leads) {
            const weight_tile next = next_tile(job, scheduler);
            if (lane_index() == 0) smem.next[visit % 2] = next;
        }
        bar_sync(1, group_threads);
        weight_tile tile = smem.next[visit % 2];
        tile.rows = {warp_uniform(tile.rows.first), warp_uniform(tile.rows.count)};
        tile.first_out = warp_uniform(tile.first_out), tile.first_in = warp_uniform(tile.first_in);
        produce_tile(job.p, maps, tile, smem, leads, turn);
        if (warp_uniform(tile.expert) < 0) return cp_async_commit(), cp_async_wait<0>();
    }
}

// So that the epilogue finds what it adds to in L2.
MOE_DEVICE void prefetch_held(const moe_weights_backward_params &p, const weight_tile &tile) {
    const int out = tile.first_out + int(threadIdx.x);
    if (!p.grads.add || threadIdx.x >= BLOCK_OUT || out >= p.out_width) return;
    prefetch_range(static_cast<float *>(p.grads.data) + tile.expert * p.grads.expert_stride + out * p.grads.row_stride +
                       tile.first_in,
                   min(p.in_width - tile.first_in, BLOCK_IN) * sizeof(float));
}

template <typename T>
MOE_DEVICE void consume(const moe_weights_backward_params &p, storage &smem, int warp) {
    constexpr int instruction_k = 16, panel_vectors = stage::panel_bytes / vector_bytes;
    const uint32_t first_stage = warp_uniform(int(shared_address(smem.ring) / vector_bytes));
    const auto panels_at = [](uint32_t vector) { return smem_descriptor(vector, swizzle_bytes, stage::panel_bytes); };
    setmaxnreg_inc<consumer_registers>();
    float accum[BLOCK_IN / 2] = {};
    for (unsigned turn = 0;;) {
        mbarrier_wait(smem.full[slot_of(turn)], phase_of(turn));
        const weight_tile tile = smem.tiles[slot_of(turn)];
        if (warp_uniform(tile.expert) < 0) return;
        prefetch_held(p, tile);
        const int steps = warp_uniform(stages_of(tile));
#pragma unroll 1
        for (int step = 0; step < steps; step++, turn++) {
            mbarrier_wait(smem.full[slot_of(turn)], phase_of(turn));
            fence_proxy_async();
            const uint32_t from = first_stage + slot_of(turn) * (sizeof(stage) / vector_bytes);
            wgmma_fence();
#pragma unroll
            for (int k = 0; k < BLOCK_K; k += instruction_k)
                wgmma<BLOCK_IN, T, true, true>(accum, panels_at(from + warp / 4 * panel_vectors + k * line_vectors),
                                               panels_at(from + offsetof(stage, in) / vector_bytes + k * line_vectors),
                                               k || step);
            wgmma_commit();
            wgmma_wait<1>();
            if (step) mbarrier_arrive_as_warp(smem.empty[slot_of(turn - 1)]);
        }
        wgmma_wait<0>();
        mbarrier_arrive_as_warp(smem.empty[slot_of(turn - 1)]);
        pin(accum);
        store_fragments<T, BLOCK_IN>(p, accum, tile.expert, tile.first_out + warp * fragment_rows, tile.first_in,
                                     smem.staging[warp]);
    }
}

// Built for any other target the kernel is empty, and its launch bound says so to the host.
template <typename T>
static __global__ void __launch_bounds__(has_wgmma ? threads : warp_size, 1)
    weights_wgmma_kernel(const __grid_constant__ weights_job job, const __grid_constant__ operand_maps maps) {
    if constexpr (has_wgmma) {
        storage &smem = swizzled_shared<storage>();
        if (threadIdx.x < stages) {
            mbarrier_init(smem.full[threadIdx.x], group_threads + 1);
            mbarrier_init(smem.empty[threadIdx.x], consumer_warps);
            fence_mbarrier_init();
        }
        __syncthreads();
        wait_for_predecessor();
        const int warp = warp_uniform(warp_index());
        warp < consumer_warps ? consume<T>(job.p, smem, warp) : produce(job, maps, smem, warp == consumer_warps);
    }
}

static inline moe_status encode_operand(const moe_row_source &source, int width, CUtensorMap *map) {
    if (source.row_to_token || source.tokens < BLOCK_K) return MOE_OK;
    moe_detail::sm90::map_encoder encode = nullptr;
    MOE_TRY(moe_detail::sm90::find_encoder(&encode));
    return moe_detail::sm90::encode_map(
        encode, map, static_cast<const char *>(source.data),
        {{2 * width, 1, line_bytes}, {source.tokens, 2 * source.stride, BLOCK_K}, {1, 0, 1}, {1, 0, 1}});
}

// The attributes are those of the very code that the driver would run, so the answer holds in any mix of flags. Unless
// that is sm_90a code, `launched` stays false.
template <typename T>
static moe_status launch_weights(const weights_job &job, const chip &chip, int64_t blocks, moe_launch launch,
                                 bool *launched) {
    cudaFuncAttributes compiled = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, weights_wgmma_kernel<T>));
    if (compiled.maxThreadsPerBlock < threads) return MOE_OK;
    if (compiled.numRegs < 168) return cudaErrorLaunchOutOfResources; // the consumers would wait for theirs for ever
    *launched = true;
    operand_maps maps = {};
    MOE_TRY(encode_operand(job.p.out_grad, job.p.out_width, &maps.out_grad));
    MOE_TRY(encode_operand(job.p.in, job.p.in_width, &maps.in));
    return launch_compiled(weights_wgmma_kernel<T>, compiled, chip, {blocks, threads, sizeof(storage)}, launch, job,
                           maps);
}

} // namespace moe_detail::backward::sm90
