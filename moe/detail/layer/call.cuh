// What the steps of one call on the general path share: its params, its workspace, the chip, and the order of launches.
#pragma once

#include "../launch.cuh"

namespace moe_detail::layer {

// In training: buffers that outlive the call, in place of the workspace's. All or none are set.
struct kept_buffers {
    int32_t *offsets, *slot_to_row, *row_to_token, *row_to_slot;
    void *pre_activation;
};

struct call {
    const moe_layer_params &p; // has passed its check, and has tokens
    moe_layer_layout at;
    moe_detail::chip chip;
    moe_launch next_launch = {};
    kept_buffers kept = {};

    template <typename Element = char>
    MOE_HOST_MEMBER Element *buffer(size_t offset) const {
        return reinterpret_cast<Element *>(static_cast<char *>(p.workspace) + offset);
    }

    // The caller's flag says whether the first kernel may overlap its predecessor. The others follow our own kernels.
    MOE_HOST_MEMBER moe_launch take_launch() {
        const moe_launch launch = next_launch;
        next_launch = after_own_kernel(launch);
        return launch;
    }
};

// `kernel` is any of the layer's: they are compiled together, so it tells whether all of them wait.
template <typename Kernel>
static moe_status chain_launches(call &c, Kernel *kernel, moe_launch launch) {
    cudaFuncAttributes compiled = {};
    if (c.chip.architecture >= 90) MOE_TRY(cudaFuncGetAttributes(&compiled, kernel));
    c.next_launch = {launch.stream, waits_for_predecessor(compiled) ? launch.flags | launch_code_waits : 0};
    return MOE_OK;
}

} // namespace moe_detail::layer
