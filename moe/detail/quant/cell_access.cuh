// Two ways for a few lanes to share a cell. Each loads a lane's run of neighbouring elements, activated if the job says
// so, and stores its codes. The whole warp calls both.
#pragma once

#include "../access.cuh"
#include "../ptx/cp_async.cuh"
#include "fused_activation.cuh"
#include "job.cuh"
#include "quantiser.cuh"

namespace moe_detail::quant {

MOE_INLINE bool is_gated(const row_job &job) { return job.activate && job.activation.gate != MOE_GATE_NONE; }
MOE_INLINE bool is_interleaved(const row_job &job) { return job.activation.gate == MOE_GATE_INTERLEAVED; }

// Eight elements a lane, straight to registers. Short runs finish a small batch soonest. Plain promises aligned runs
// and no activation.
template <typename In, bool Plain>
struct direct_access {
    static constexpr int run = 8, lanes = 16, cell_width = lanes * run, most_threads = 1024;

    static MOE_HOST_MEMBER __host__ __device__ int slot_bytes(const row_job &) { return 0; }

    MOE_DEVICE packed<In, run> load(const row_job &job, const cell &at) {
        const int offset = int(threadIdx.x % lanes) * run, spread = !Plain && is_interleaved(job) ? 2 : 1;
        const int remaining = (at.remaining - offset) * spread;
        const In *source = in_row<In>(job, at) + (at.column + offset) * spread;
        const packed<In, run> first = load_run<Plain, run>(source, remaining);
        if (Plain || !job.activate) return first;

        packed<In, run> second = {};
        if (is_gated(job))
            second = load_run<false, run>(source + (spread == 2 ? run : job.width), remaining - (spread - 1) * run);
        return activate_run(job.activation, first, second);
    }

    template <typename Code>
    MOE_DEVICE void store(const row_job &job, const cell &at, const packed<Code, run> &codes) {
        const int offset = int(threadIdx.x % lanes) * run;
        store_run<Plain>(out_row<Code>(job, at) + at.column + offset, codes, at.remaining - offset);
    }
};

// Long runs, over which the cost of addresses and of a scale is spread: 128 bytes if Plain, which promises no
// activation, or else 32 results. A lane that fetched such a run itself would use half of each sector it asks for. So
// the four lanes of a cell move 64 neighbouring bytes at a time, and swap them through a slot for each lane in shared
// memory. Rows must be made of aligned runs of 16 elements.
template <typename In, bool Plain>
struct staged_access {
    static constexpr int run = Plain ? 128 / sizeof(In) : 32, lanes = 4, cell_width = lanes * run;
    static constexpr int run_bytes = run * sizeof(In), most_threads = 32 * 1024 / run_bytes;

    // An odd number of accesses, so that neighbouring slots start in different banks.
    static MOE_HOST_MEMBER __host__ __device__ int slot_bytes(const row_job &job) {
        return (!Plain && is_gated(job) ? 2 : 1) * run_bytes + widest_access;
    }

    MOE_DEVICE char *slot_of(const row_job &job, unsigned thread) {
        return dynamic_shared<char>() + thread * slot_bytes(job);
    }

    // Lane i's slot gets the run at source + i * spacing, with zeros from `remaining` elements on.
    MOE_DEVICE void fetch(const row_job &job, const In *source, int spacing, int remaining, int slot_offset) {
        constexpr int piece = widest_access / sizeof(In);
        const unsigned lane = threadIdx.x % lanes;
        const uint32_t slots = shared_address(slot_of(job, threadIdx.x - lane)) + lane * widest_access + slot_offset;
        source += lane * piece, remaining -= int(lane) * piece;
#pragma unroll
        for (int owner = 0; owner < lanes; owner++)
#pragma unroll
            for (int i = 0; i < run; i += lanes * piece)
                cp_async<widest_access>(slots + owner * slot_bytes(job) + i * sizeof(In), source + owner * spacing + i,
                                        owner * spacing + i < remaining);
    }

    // Results replace the start of the slot, behind what is still to be read.
    MOE_DEVICE void activate_slot(const row_job &job, In *slot) {
        const int spread = is_interleaved(job) ? 2 : 1, to_second = spread == 2 ? 8 : is_gated(job) ? run : 0;
#pragma unroll 1
        for (int i = 0; i < run; i += 8)
            store_run<true>(slot + i, activate_run(job.activation, load_run<true, 8>(slot + i * spread),
                                                   load_run<true, 8>(slot + i * spread + to_second)));
    }

    MOE_DEVICE packed<In, run> load(const row_job &job, const cell &at) {
        const int spread = !Plain && is_interleaved(job) ? 2 : 1, remaining = at.remaining * spread;
        const In *source = in_row<In>(job, at) + at.column * spread;
        __syncwarp(); // the last cell has left the slots
        fetch(job, source, run * spread, remaining, 0);
        if (!Plain && is_gated(job))
            fetch(job, source + (spread == 2 ? run : job.width), run * spread, remaining - (spread - 1) * run,
                  run_bytes);
        cp_async_commit();
        cp_async_wait<0>();
        __syncwarp();

        In *slot = reinterpret_cast<In *>(slot_of(job, threadIdx.x));
        if (!Plain && job.activate) activate_slot(job, slot);
        return load_run<true, run>(slot);
    }

    template <typename Code>
    MOE_DEVICE void store(const row_job &job, const cell &at, const packed<Code, run> &codes) {
        store_run<true>(reinterpret_cast<Code *>(slot_of(job, threadIdx.x)), codes);
        __syncwarp();

        const unsigned lane = threadIdx.x % lanes, offset = lane * widest_access;
        const char *staged = slot_of(job, threadIdx.x - lane + offset / run) + offset % run;
        Code *destination = out_row<Code>(job, at) + (at.column + offset);
        const int remaining = at.remaining - int(offset);
#pragma unroll
        for (int i = 0; i < cell_width; i += lanes * widest_access) {
            const Code *source = reinterpret_cast<const Code *>(staged + i / run * slot_bytes(job));
            if (i < remaining) store_run<true>(destination + i, load_run<true, widest_access>(source));
        }
    }
};

} // namespace moe_detail::quant
