/* Launches, and questions about kernels. A launch that hardware would refuse stops the run. */
#include "runtime/runtime.h"

#define REFUSE_LAUNCH(launch, format, ...)                                                                             \
    stop("invalid launch: " format "\n  in kernel %s", __VA_ARGS__, demangled((launch)->program->name))

static int shared_allowance(void) { return settings()->chip.shared_per_sm - RESERVED_SHARED; }

static void check_shape(const Launch *launch) {
    static const uint32_t most_blocks[] = {INT32_MAX, 65535, 65535}, most_threads[] = {MAX_THREADS, MAX_THREADS, 64};
    const Program *program = launch->program;
    for (int i = 0; i < 3; i++) {
        if (launch->grid[i] - 1 >= most_blocks[i])
            REFUSE_LAUNCH(launch, "gridDim.%c is %u, but must be 1 to %u", 'x' + i, launch->grid[i], most_blocks[i]);
        if (launch->block[i] - 1 >= most_threads[i])
            REFUSE_LAUNCH(launch, "blockDim.%c is %u, but must be 1 to %u", 'x' + i, launch->block[i], most_threads[i]);
        if (program->required_block[i] && launch->block[i] != program->required_block[i])
            REFUSE_LAUNCH(launch, "blockDim.%c is %u, but the kernel requires %u", 'x' + i, launch->block[i],
                          program->required_block[i]);
    }
    uint32_t threads = launch->block[0] * launch->block[1] * launch->block[2];
    if (threads > program->max_threads)
        REFUSE_LAUNCH(launch, "a block of %u threads, over the limit of %u", threads, program->max_threads);
    uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    uint64_t resident =
        (uint64_t)blocks_per_multiprocessor(program, threads, launch->dynamic_bytes) * settings()->chip.multiprocessors;
    if (launch->cooperative && !settings()->cooperative)
        REFUSE_LAUNCH(launch, "%s", "a cooperative launch, on a device that has none");
    if (launch->cooperative && blocks > resident)
        REFUSE_LAUNCH(launch, "%lu cooperative blocks, but only %lu fit on the chip at once", blocks, resident);
}

static void check_shared(const Launch *launch, size_t dynamic_bytes, int dynamic_limit) {
    size_t total = dynamic_bytes + launch->program->shared_bytes;
    if (total > (size_t)shared_allowance() || total < dynamic_bytes)
        REFUSE_LAUNCH(launch, "%zu bytes of shared memory, over the %d that sm_%s gives a block", total,
                      shared_allowance(), settings()->chip.id);
    if ((int)dynamic_bytes > dynamic_limit)
        REFUSE_LAUNCH(
            launch,
            "%zu bytes of dynamic shared memory, over the kernel's limit of %d (see cudaFuncAttributeMaxDynamicSharedMemorySize)",
            dynamic_bytes, dynamic_limit);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **arguments) {
    const Kernel *kernel = find_kernel(function);
    if (!kernel) return refuse(cudaErrorInvalidDeviceFunction);
    Work work = {.type = cudaGraphNodeTypeKernel, .function = function};
    Launch *launch = &work.launch;
    *launch = (Launch){.program = kernel->program,
                       .grid = {config->gridDim.x, config->gridDim.y, config->gridDim.z},
                       .block = {config->blockDim.x, config->blockDim.y, config->blockDim.z},
                       .dynamic_bytes = (uint32_t)config->dynamicSmemBytes};
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const cudaLaunchAttributeValue *value = &config->attrs[i].val;
        const cudaLaunchAttributeID id = config->attrs[i].id;
        if (id == cudaLaunchAttributeProgrammaticStreamSerialization)
            launch->programmatic = value->programmaticStreamSerializationAllowed && settings()->chip.arch >= 90;
        if (id == cudaLaunchAttributeCooperative) launch->cooperative = value->cooperative;
        if (id == cudaLaunchAttributeClusterDimension &&
            value->clusterDim.x * value->clusterDim.y * value->clusterDim.z > 1)
            stop("%s is launched in clusters, which are not emulated", demangled(kernel->name));
    }
    check_shared(launch, config->dynamicSmemBytes, kernel->dynamic_limit);
    check_shape(launch);

    const Extents *params = &kernel->program->functions.items[0].params;
    launch->params = zeroed(round_up(kernel->program->param_bytes, 16));
    for (uint32_t i = 0; i < params->count; i++)
        memcpy(launch->params + params->items[i].offset, arguments[i], params->items[i].bytes);
    cudaError_t status = submit(config->stream, &work);
    free(launch->params);
    return status;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
    return cudaLaunchKernelExC(&(cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0}, function, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block, void **arguments, size_t shared,
                                        cudaStream_t stream) {
    cudaLaunchAttribute together = {.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    return cudaLaunchKernelExC(&(cudaLaunchConfig_t){grid, block, shared, stream, &together, 1}, function, arguments);
}

EXPORT cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                                      cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

/* A stack, since the arguments of one launch may make another. */
static _Thread_local LIST(cudaLaunchConfig_t) configurations;

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    *APPEND(configurations) = (cudaLaunchConfig_t){grid, block, shared, stream, NULL, 0};
    return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    if (!configurations.count) return refuse(cudaErrorMissingConfiguration);
    const cudaLaunchConfig_t *top = &configurations.items[--configurations.count];
    *grid = top->gridDim;
    *block = top->blockDim;
    *shared = top->dynamicSmemBytes;
    *stream = top->stream;
    return cudaSuccess;
}

cudaError_t cudaFuncGetName(const char **name, const void *function) {
    const Kernel *kernel = find_kernel(function);
    if (!kernel) return refuse(cudaErrorInvalidDeviceFunction);
    *name = kernel->name;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
    const Kernel *kernel = find_kernel(function);
    if (!kernel) return refuse(cudaErrorInvalidDeviceFunction);
    const Program *program = kernel->program;
    *attributes = (struct cudaFuncAttributes){.sharedSizeBytes = program->shared_bytes,
                                              .localSizeBytes = program->functions.items[0].frame_bytes,
                                              .maxThreadsPerBlock = (int)program->max_threads,
                                              .numRegs = (int)first_registers(program),
                                              .ptxVersion = kernel->module->arch,
                                              .binaryVersion = settings()->chip.arch,
                                              .maxDynamicSharedSizeBytes = kernel->dynamic_limit,
                                              .preferredShmemCarveout = cudaSharedmemCarveoutDefault};
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute attribute, int value) {
    Kernel *kernel = find_kernel(function);
    if (!kernel) return refuse(cudaErrorInvalidDeviceFunction);
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (value < 0 || value > shared_allowance() - (int)kernel->program->shared_bytes)
        return refuse(cudaErrorInvalidValue);
    kernel->dynamic_limit = value;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function, int threads,
                                                          size_t shared) {
    const Kernel *kernel = find_kernel(function);
    if (!kernel) return refuse(cudaErrorInvalidDeviceFunction);
    *blocks = shared > (size_t)kernel->dynamic_limit ? 0 : blocks_per_multiprocessor(kernel->program, threads, shared);
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *function, int threads,
                                                                   size_t shared, unsigned flags) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared);
}
