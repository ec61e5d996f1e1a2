// A row's way into registers or shared memory. Whatever lies past its end reads as NaN, which never displaces an
// expert: NaN ranks last, and ties go to the lower id.
#pragma once

#include "../ptx/shared.cuh"
#include "job.cuh"

namespace moe_detail::gating {

template <typename T>
using run_of = packed<T, run_length>;

// One lane's addresses in its warp's scratch.
struct scratch {
    uint32_t runs, bests;  // its own
    uint32_t list, scores; // its team's
    uint32_t bias;         // the warp's
};

MOE_DEVICE scratch scratch_of(const job &j, const team &t, uint32_t warp_address) {
    const uint32_t scores = pinned(warp_address + t.index * j.list_bytes);
    return {warp_address + lane_index() * quad_bytes, warp_address + j.bests_start + lane_index() * j.bests_bytes,
            scores + j.lists_start, scores, warp_address + j.lists_start};
}

MOE_DEVICE uint32_t warp_address(const job &j, const void *block_scratch) {
    return pinned(shared_address(block_scratch) + warp_index() * j.warp_bytes);
}

// As global memory, which the compiler could no longer tell once it is pinned.
template <typename Logit>
MOE_DEVICE const Logit *row_of(const moe_gating_params &p, int token) {
    const Logit *row = static_cast<const Logit *>(p.logits) + token * p.logits_stride;
    return static_cast<const Logit *>(__cvta_global_to_generic(pinned(__cvta_generic_to_global(row))));
}

// The first expert of one of this lane's runs.
MOE_DEVICE int first_of_run(const team &t, int run) { return ((run << t.lane_bits) + t.member) * run_length; }

// Of a key from the start of its run.
MOE_DEVICE uint32_t key_offset(unsigned place) {
    return place / quad_words * line_bytes + place % quad_words * word_bytes;
}

// One word, one quad, or two quads that lie Step apart.
template <typename T, int N = run_length, int Step = line_bytes>
MOE_DEVICE packed<T, N> read_shared(uint32_t address) {
    packed<T, N> result;
    if constexpr (sizeof result == word_bytes)
        result.words[0] = load_shared(address);
    else
        load_shared_quad(address, result.words);
    if constexpr (sizeof result > quad_bytes) load_shared_quad<Step>(address, result.words + quad_words);
    return result;
}

template <int Step = line_bytes, typename T, int N>
MOE_DEVICE void write_shared(uint32_t address, const packed<T, N> &source) {
    if constexpr (sizeof source == word_bytes)
        store_shared(address, source.words[0]);
    else
        store_shared_quad(address, source.words);
    if constexpr (sizeof source > quad_bytes) store_shared_quad<Step>(address, source.words + quad_words);
}

// All ones is NaN in every type.
template <typename T>
MOE_DEVICE run_of<T> run_of_nan() {
    run_of<T> run;
#pragma unroll
    for (uint32_t &word : run.words) word = ~0U;
    return run;
}

// `whole` promises an aligned run that lies wholly inside or outside its row.
template <typename T>
MOE_DEVICE run_of<T> load_padded(const T *source, int remaining, bool whole) {
    run_of<T> run = run_of_nan<T>();
    if (whole) {
        if (remaining > 0) run = load_run<true, run_length>(source);
    } else if constexpr (sizeof(T) == word_bytes) {
#pragma unroll
        for (int i = 0; i < run_length; i++)
            if (i < remaining) run.words[i] = __float_as_uint(source[i]);
    } else {
        uint16_t halves[run_length];
#pragma unroll
        for (int i = 0; i < run_length; i++)
            halves[i] = i < remaining ? reinterpret_cast<const uint16_t *>(source)[i] : 0xFFFF;
        memcpy(run.words, halves, sizeof halves);
    }
    return run;
}

// Of the `count` elements at `row`, the run at `first` and every `spacing`th element after it, up to `end`. They go to
// `address` and every `step` bytes after it, with a run's quads Step apart.
template <int Step, typename T>
MOE_DEVICE void stage_runs(uint32_t address, int step, const T *row, int count, int first, int spacing, int end,
                           bool whole) {
    if (whole) {
#pragma unroll 1
        for (; first < count; first += spacing, address += step) {
            cp_async_cached(address, row + first);
            if constexpr (sizeof(run_of<T>) > quad_bytes) cp_async_cached(address + Step, row + first + quad_words);
        }
    }
#pragma unroll 1
    for (; first < end; first += spacing, address += step)
        write_shared<Step>(address, load_padded(row + first, count - first, whole));
}

// All of a row's copies are in flight at once, in no registers. `readable` is 0 for a row that must not be read.
template <typename Logit>
MOE_DEVICE void stage_row(const job &j, const team &t, const scratch &s, const Logit *row, int readable) {
    const int spacing = t.lanes * run_length, end = j.runs_per_lane * spacing;
    stage_runs<line_bytes>(s.runs, run_step, row, readable, first_of_run(t, 0), spacing, end, j.whole_runs);
    if (j.p.select_bias) {
        constexpr int bytes = sizeof(run_of<float>);
        stage_runs<quad_bytes>(s.bias + lane_index() * bytes, warp_size * bytes, j.p.select_bias, j.p.experts,
                               lane_index() * run_length, warp_size * run_length, end, j.whole_runs);
    }
    cp_async_commit();
    cp_async_wait<0>();
    __syncwarp();
}

} // namespace moe_detail::gating
