// What the forward pass keeps for the backward pass.
#pragma once

#include "../backward/rows.cuh"

namespace moe_detail::training {

using backward::at_offset;

struct saved_buffers {
    int32_t rows, slots;
    int32_t *choices; // global ids [tokens, top_k]
    float *weights;   // [slots]
    int32_t *offsets, *slot_to_row, *row_to_token, *row_to_slot;
    void *pre_activation;
};

static inline saved_buffers saved_buffers_of(const moe_layer_forward_params &p) {
    const moe_saved_layout at = moe_saved_lay_out(&p);
    return {at.rows,
            at.slots,
            at_offset<int32_t>(p.saved, at.choices),
            at_offset<float>(p.saved, at.weights),
            at_offset<int32_t>(p.saved, at.offsets),
            at_offset<int32_t>(p.saved, at.slot_to_row),
            at_offset<int32_t>(p.saved, at.row_to_token),
            at_offset<int32_t>(p.saved, at.row_to_slot),
            at_offset(p.saved, at.pre_activation)};
}

} // namespace moe_detail::training
