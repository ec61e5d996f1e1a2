// The sm_90a kernel's other orientation, for FP8 tokens with many rows an expert. It has the same producer.
#pragma once

#include "../sm90/kernel.cuh"
#include "epilogue.cuh"

namespace moe_detail::sm90_fp8 {

// With fewer rows or a shorter K, weights as the A operand are faster. Pre-activations are left to that kernel too.
static inline bool suits(const projection &p) {
    return rows_per_expert(p) > 2 * group_rows && p.in_width > 2 * MOE_SCALE_BLOCK && !p.pre_activation &&
           !p.batch_invariant;
}

template <typename T>
struct tokens_as_a {
    using Types = operand_types<T, __nv_fp8_e4m3, __nv_fp8_e4m3>;
    using layout = stage_layout<Types>;
    static constexpr int most_rows = 2 * group_rows, row_unit = group_rows;
    static constexpr bool relayed = true, tokens_by_tma = true;
    static constexpr int producer_registers = 56;

    MOE_DEVICE void consume(consumer c) {
        static_assert(sm90::consumer_warps * slab_rows * line_bytes <= staging_bytes, "each warp stages 16 lines");
        for (;;) {
            const expert_tile tile = sm90::next_tile(c.smem, c.smem.full, c.at);
            if (tile.rows == 0) return;
            if (tile.rows <= c.group() * group_rows) {
                skip_steps(c);
                continue;
            }
            half_accum accum[2];
            mainloop<Types>(c, find_word_places<Types>(c.p, tile, 0), accum);

            const int skipped = c.warp * slab_rows;
            if (skipped >= tile.rows) continue;
            quarter quarters[4];
#pragma unroll
            for (int i = 0; i < half_columns; i++)
                quarters[i / quarter_places::count][i % quarter_places::count] = accum[i / 64][i % 64];
            const warp_slab slab = {tile.expert,
                                    {tile.first_row + skipped, tile.rows - skipped},
                                    shared_address(c.smem.staging) + skipped * line_bytes,
                                    int(thread_index_after(tile.rows) % warp_size)};
            finish_slab<Types>(c.p, slab, first_column(c.p, tile, 0), quarters);
        }
    }
};

} // namespace moe_detail::sm90_fp8
