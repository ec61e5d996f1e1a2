// How `Copiers` threads fill a stage's tokens and scales with cp.async. What lies outside the operands arrives as
// zeros.
#pragma once

#include "../ptx/cp_async.cuh"
#include "stage.cuh"

namespace moe_detail {

// Copies a vector of a row that has `bytes_left` from there on. Only an FP8 row can end half way through one.
template <typename Element>
MOE_DEVICE void copy_vector(uint32_t destination, const char *source, int bytes_left, bool live) {
    if constexpr (is_same<Element, __nv_fp8_e4m3>)
        cp_async_part<vector_bytes>(destination, source, live ? min(max(bytes_left, 0), vector_bytes) : 0);
    else
        cp_async<vector_bytes>(destination, source, live && bytes_left > 0);
}

// The rows of `in` behind a tile's rows `first`, first + Spacing and so on; -1 past its last.
template <int Spacing, int Count>
MOE_DEVICE void find_sources(const projection &p, const expert_tile &tile, int first, int (&sources)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i++) {
        const int row = tile.first_row + first + i * Spacing;
        sources[i] = first + i * Spacing < tile.rows ? row : -1;
        if (p.row_to_token && sources[i] >= 0) sources[i] = p.row_to_token[row];
    }
}

// Eight neighbouring threads copy a line, so each has the same place in rows that lie `spacing` apart. Rows are filled
// up to a multiple of RowUnit.
template <typename Types, int Copiers, int MostRows, int RowUnit>
struct token_loader {
    using layout = stage_layout<Types>;
    using In = typename Types::In;
    static constexpr int spacing = Copiers / line_vectors;

    int sources[MostRows / spacing];
    int scale_sources[(MostRows + Copiers - 1) / Copiers]; // with FP8 tokens

    __device__ __forceinline__ void start(const projection &p, const expert_tile &tile, int thread) {
        find_sources<spacing>(p, tile, thread / line_vectors, sources);
        if constexpr (Types::fp8_tokens) find_sources<Copiers>(p, tile, thread, scale_sources);
    }

    // Tokens for widened weights land with each octet's four lanes side by side, ready for reorder_tokens.
    MOE_DEVICE int source_vector(int place) {
        return Types::widened ? place % 4 * vector_octets<typename Types::Weight> + place / 4 : place;
    }

    __device__ __forceinline__ void copy_rows(const projection &p, int rows, int step, uint32_t stage,
                                              int thread) const {
#pragma unroll
        for (int i = 0; i < MostRows / spacing; i++) {
            if (i * spacing / RowUnit * RowUnit >= rows) break;
#pragma unroll
            for (int line = 0; line < layout::token_lines; line++) {
                const int place = line * line_vectors + thread % line_vectors;
                const int byte = step * layout::token_lines * line_bytes + source_vector(place) * vector_bytes;
                const uint32_t destination = stage + layout::token_offset(thread / line_vectors, place);
                copy_vector<In>(destination + i * spacing * layout::token_lines * line_bytes,
                                in_address(p, sources[i]) + byte, p.in_width * int(sizeof(In)) - byte,
                                is_source(p, sources[i]));
            }
        }
    }

    __device__ __forceinline__ void copy_scales(const projection &p, int step, uint32_t stage, int thread) const {
#pragma unroll
        for (int i = 0; i * Copiers < MostRows; i++) {
            const int row = thread + i * Copiers;
            if (Types::fp8_tokens && row < MostRows)
                cp_async<4>(stage + layout::token_scales + 4 * row, in_scale_address(p, scale_sources[i]) + step,
                            is_source(p, scale_sources[i]));
        }
    }
};

// A word for each 8 rows. The last scale may end its buffer inside a word.
template <typename Types>
MOE_DEVICE void copy_block_scales(const projection &p, const expert_tile &tile, int step, uint32_t stage, int thread) {
    using layout = stage_layout<Types>;
    const weight_matrix &w = p.weights;
    if (w.scales_columns || thread >= layout::scale_words) return;
    const int line = thread * layout::rows_per_word, half = line / half_columns;
    const int column = first_column(p, tile, half) + line % half_columns;
    const int64_t offset = scales_offset(w, tile.expert, column, matrix_half(p, half)) +
                           step * layout::block_k / MOE_SCALE_BLOCK * w.scale_bytes;
    cp_async_part<4>(stage + layout::scales + 4 * thread, w.scales + word_offset(offset),
                     column < w.columns ? int(offset % 4) + w.scale_bytes : 0);
}

// A word for each vector or line. A thread's rows are a multiple of 8 apart, so their words are a fixed distance apart.
template <typename Types, int Copiers>
MOE_DEVICE void copy_group_scales(const projection &p, const tiling &tiling, const expert_tile &tile, int step,
                                  uint32_t stage, int thread) {
    using layout = stage_layout<Types>;
    using format = format<typename Types::Weight>;
    const weight_matrix &w = p.weights;
    const int words = line_words<Types>(tiling);
    const int line = words == 1 ? thread : thread / layout::words_per_row;
    const int spacing = words == 1 ? Copiers : Copiers / layout::words_per_row;
    const int vector = step * layout::words_per_row + (thread & (words - 1));
    const int group = format::group_of(w, vector), row_words = spacing * w.rows.column_step * w.groups;
    if (Copiers > half_columns && line >= half_columns) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int column = first_column(p, tile, half) + line;
        const int columns_left = vector * vector_bytes < w.k_bytes ? w.columns - column : 0;
        const auto copy_words = [&](int offset, const char *source, int source_step) {
            const uint32_t first =
                stage + offset + scale_word_offset<Types>(tiling, half * half_columns, 0) + 4 * thread;
#pragma unroll
            for (int i = 0; i < layout::scale_words / 2 / Copiers; i++, source += source_step) {
                if (i * spacing >= half_columns) break;
                cp_async<4>(first + 4 * Copiers * i, source, i * spacing < columns_left);
            }
        };
        const int64_t offset =
            word_offset(scales_offset(w, tile.expert, column, matrix_half(p, half)) + group * w.scale_bytes);
        copy_words(layout::scales, w.scales + offset, row_words * w.scale_bytes);
        if (format::scale_words == 1 || !(w.zeros || w.shifts)) continue;
        const int64_t zeros = zeros_offset(w, tile.expert, column, matrix_half(p, half), format::bits) + 4 * group;
        copy_words(tiling.last_words, w.zeros ? w.zeros + zeros : w.shifts + offset,
                   w.zeros ? row_words * format::bits / 8 : row_words * w.scale_bytes);
    }
}

template <typename Types, int Copiers>
MOE_DEVICE void copy_weight_scales(const projection &p, const tiling &tiling, const expert_tile &tile, int step,
                                   uint32_t stage, int thread) {
    if constexpr (stage_layout<Types>::block_scaled)
        copy_block_scales<Types>(p, tile, step, stage, thread);
    else if constexpr (Types::widened)
        copy_group_scales<Types, Copiers>(p, tiling, tile, step, stage, thread);
}

} // namespace moe_detail
