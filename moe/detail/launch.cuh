// The one way in which kernels are launched.
#pragma once

#include "device.cuh"
#include "ptx/pdl.cuh"

namespace moe_detail {

struct grid_shape {
    int64_t blocks;
    int threads;
    size_t shared_bytes = 0;  // dynamic
    bool cooperative = false; // all the blocks are resident at once, so they may meet at a grid barrier
};

// The current device. A launcher asks once, and passes the answer down.
struct chip {
    int architecture; // 90 for sm_90
    int multiprocessors;
    int shared_bytes; // the most that a block may opt in to
    bool cooperative_launch;
};

static inline moe_status query_chip(chip *chip) {
    int device = 0, major = 0, minor = 0, cooperative = 0;
    MOE_TRY(cudaGetDevice(&device));
    MOE_TRY(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    MOE_TRY(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
    MOE_TRY(cudaDeviceGetAttribute(&chip->multiprocessors, cudaDevAttrMultiProcessorCount, device));
    MOE_TRY(cudaDeviceGetAttribute(&chip->shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
    MOE_TRY(cudaDeviceGetAttribute(&cooperative, cudaDevAttrCooperativeLaunch, device));
    chip->architecture = 10 * major + minor;
    chip->cooperative_launch = cooperative != 0;
    return MOE_OK;
}

static inline moe_status device_attribute(cudaDeviceAttr attribute, int *value) {
    int device = 0;
    MOE_TRY(cudaGetDevice(&device));
    return cudaDeviceGetAttribute(value, attribute, device);
}

static inline moe_status multiprocessor_count(int *count) {
    return device_attribute(cudaDevAttrMultiProcessorCount, count);
}

// The layer's mark on the launches of its stages: it has already learnt that this file's kernels
// wait. It is many bits, so that no caller's stray flag passes for it.
constexpr uint32_t launch_code_waits = 0x5A170000;

// For a stage's second kernel. In a layer it overlaps the first, whatever the caller asked for that one.
static inline moe_launch after_own_kernel(moe_launch launch) {
    if (launch.flags & launch_code_waits) launch.flags |= MOE_LAUNCH_PDL;
    return launch;
}

// Every launcher starts here, so that a call with nothing to do is held to the same rules.
static inline moe_status check_call(const void *params, moe_launch launch) {
    if (!params) return MOE_NULL_PARAMS;
    const uint32_t others = launch.flags & ~uint32_t(MOE_LAUNCH_PDL);
    return others && others != launch_code_waits ? MOE_BAD_LAUNCH_FLAGS : moe_status(MOE_OK);
}

// Older PTX holds no wait, even when a newer chip runs it.
static inline bool waits_for_predecessor(const cudaFuncAttributes &compiled) { return compiled.ptxVersion >= 90; }

// `overlaps` is for a kernel that is known to wait.
template <typename... Parameters, typename... Arguments>
static moe_status enqueue(void (*kernel)(Parameters...), grid_shape grid, cudaStream_t stream, bool overlaps,
                          const Arguments &...arguments) {
    if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(unsigned(grid.blocks));
    config.blockDim = dim3(unsigned(grid.threads));
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = stream;
    config.attrs = attributes;
    if (overlaps) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.cooperative) {
        attributes[config.numAttrs].id = cudaLaunchAttributeCooperative;
        attributes[config.numAttrs++].val.cooperative = 1;
    }
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Always the chip's whole allowance: another thread may be launching this kernel with a larger size.
template <typename Kernel>
static moe_status allow_shared_bytes(Kernel *kernel, const cudaFuncAttributes &compiled, int allowance) {
    return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                allowance - int(compiled.sharedSizeBytes));
}

// For a launcher that has already asked for the chip and for the kernel's attributes. An empty grid succeeds with no
// launch.
template <typename... Parameters, typename... Arguments>
static moe_status launch_compiled(void (*kernel)(Parameters...), const cudaFuncAttributes &compiled, const chip &chip,
                                  grid_shape grid, moe_launch launch, const Arguments &...arguments) {
    if (grid.blocks == 0) return MOE_OK;
    if (grid.shared_bytes > size_t(compiled.maxDynamicSharedSizeBytes))
        MOE_TRY(allow_shared_bytes(kernel, compiled, chip.shared_bytes));
    const bool overlaps = launch.flags & MOE_LAUNCH_PDL && waits_for_predecessor(compiled);
    return enqueue(kernel, grid, launch.stream, overlaps, arguments...);
}

// The same, asking the runtime only what this launch needs.
template <typename... Parameters, typename... Arguments>
static moe_status launch_kernel(void (*kernel)(Parameters...), grid_shape grid, moe_launch launch,
                                const Arguments &...arguments) {
    // A kernel has 48 KB by default, and none that takes dynamic shared memory has 32 KB of static.
    constexpr size_t shared_bytes_without_asking = size_t(16) * 1024;
    if (grid.blocks == 0) return MOE_OK;
    const bool pdl = launch.flags & MOE_LAUNCH_PDL;
    if (grid.shared_bytes <= shared_bytes_without_asking && (!pdl || launch.flags & launch_code_waits))
        return enqueue(kernel, grid, launch.stream, pdl, arguments...);

    cudaFuncAttributes compiled = {};
    chip chip = {};
    MOE_TRY(cudaFuncGetAttributes(&compiled, kernel));
    if (grid.shared_bytes > size_t(compiled.maxDynamicSharedSizeBytes))
        MOE_TRY(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, &chip.shared_bytes));
    return launch_compiled(kernel, compiled, chip, grid, launch, arguments...);
}

} // namespace moe_detail
