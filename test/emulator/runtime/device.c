/* The one device, as the program sees it. It has no clock rates, so that nothing can mistake it for a timing. */
#include "runtime/runtime.h"

#include <stdio.h>

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    if (device) return refuse(cudaErrorInvalidDevice);
    const Chip *chip = &settings()->chip;
    *properties = (struct cudaDeviceProp){
        .major = chip->arch / 10,
        .minor = chip->arch % 10,
        .multiProcessorCount = chip->multiprocessors,
        .totalGlobalMem = (size_t)chip->memory_gib << 30,
        .totalConstMem = 64 << 10,
        .l2CacheSize = chip->l2_bytes,
        .warpSize = LANES,
        .maxThreadsPerBlock = MAX_THREADS,
        .maxThreadsDim = {MAX_THREADS, MAX_THREADS, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .maxThreadsPerMultiProcessor = chip->threads_per_sm,
        .maxBlocksPerMultiProcessor = chip->blocks_per_sm,
        .regsPerBlock = 65536,
        .regsPerMultiprocessor = 65536,
        .sharedMemPerBlock = DEFAULT_SHARED_LIMIT,
        .sharedMemPerBlockOptin = chip->shared_per_sm - RESERVED_SHARED,
        .sharedMemPerMultiprocessor = chip->shared_per_sm,
        .reservedSharedMemPerBlock = RESERVED_SHARED,
        .memPitch = INT32_MAX,
        .textureAlignment = 512,
        .unifiedAddressing = 1,
        .managedMemory = 1,
        .concurrentManagedAccess = 1,
        .canMapHostMemory = 1,
        .hostRegisterSupported = 1,
        .canUseHostPointerForRegisteredMem = 1,
        .cooperativeLaunch = settings()->cooperative,
        .memoryPoolsSupported = 1,
    };
    snprintf(properties->name, sizeof properties->name, "%s", chip->name);
    return cudaSuccess;
}

/* What is not listed is 0: a feature that this device lacks. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    struct cudaDeviceProp p;
    if (cudaGetDeviceProperties(&p, device)) return cudaErrorInvalidDevice;
    if (attribute <= 0 || attribute >= cudaDevAttrMax) return refuse(cudaErrorInvalidValue);
    const int values[cudaDevAttrMax] = {
        [cudaDevAttrComputeCapabilityMajor] = p.major,
        [cudaDevAttrComputeCapabilityMinor] = p.minor,
        [cudaDevAttrMultiProcessorCount] = p.multiProcessorCount,
        [cudaDevAttrTotalConstantMemory] = (int)p.totalConstMem,
        [cudaDevAttrL2CacheSize] = p.l2CacheSize,
        [cudaDevAttrWarpSize] = p.warpSize,
        [cudaDevAttrMaxThreadsPerBlock] = p.maxThreadsPerBlock,
        [cudaDevAttrMaxBlockDimX] = p.maxThreadsDim[0],
        [cudaDevAttrMaxBlockDimY] = p.maxThreadsDim[1],
        [cudaDevAttrMaxBlockDimZ] = p.maxThreadsDim[2],
        [cudaDevAttrMaxGridDimX] = p.maxGridSize[0],
        [cudaDevAttrMaxGridDimY] = p.maxGridSize[1],
        [cudaDevAttrMaxGridDimZ] = p.maxGridSize[2],
        [cudaDevAttrMaxThreadsPerMultiProcessor] = p.maxThreadsPerMultiProcessor,
        [cudaDevAttrMaxBlocksPerMultiprocessor] = p.maxBlocksPerMultiProcessor,
        [cudaDevAttrMaxRegistersPerBlock] = p.regsPerBlock,
        [cudaDevAttrMaxRegistersPerMultiprocessor] = p.regsPerMultiprocessor,
        [cudaDevAttrMaxSharedMemoryPerBlock] = (int)p.sharedMemPerBlock,
        [cudaDevAttrMaxSharedMemoryPerBlockOptin] = (int)p.sharedMemPerBlockOptin,
        [cudaDevAttrMaxSharedMemoryPerMultiprocessor] = (int)p.sharedMemPerMultiprocessor,
        [cudaDevAttrReservedSharedMemoryPerBlock] = (int)p.reservedSharedMemPerBlock,
        [cudaDevAttrMaxPitch] = (int)p.memPitch,
        [cudaDevAttrTextureAlignment] = (int)p.textureAlignment,
        [cudaDevAttrUnifiedAddressing] = p.unifiedAddressing,
        [cudaDevAttrManagedMemory] = p.managedMemory,
        [cudaDevAttrConcurrentManagedAccess] = p.concurrentManagedAccess,
        [cudaDevAttrCanMapHostMemory] = p.canMapHostMemory,
        [cudaDevAttrHostRegisterSupported] = p.hostRegisterSupported,
        [cudaDevAttrCanUseHostPointerForRegisteredMem] = p.canUseHostPointerForRegisteredMem,
        [cudaDevAttrCooperativeLaunch] = p.cooperativeLaunch,
        [cudaDevAttrMemoryPoolsSupported] = p.memoryPoolsSupported,
    };
    *value = values[attribute];
    return cudaSuccess;
}

static cudaError_t answer(int *result, int value) {
    if (result) *result = value;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) { return answer(count, 1); }
cudaError_t cudaGetDevice(int *device) { return answer(device, 0); }
cudaError_t cudaDriverGetVersion(int *version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int *version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    return answer(least, 0), answer(greatest, 0);
}
cudaError_t cudaSetDevice(int device) { return device ? refuse(cudaErrorInvalidDevice) : cudaSuccess; }

/* Calls that only advise, or tune what is not emulated. Their arguments differ between toolkits, and are not read. */
static cudaError_t succeed(void) { return cudaSuccess; }
#define IGNORED(name) EXPORT cudaError_t ignore_##name(void) __asm__(#name) __attribute__((alias("succeed")));
IGNORED(cudaDeviceReset)
IGNORED(cudaSetDeviceFlags)
IGNORED(cudaDeviceSetLimit)
IGNORED(cudaDeviceSetCacheConfig)
IGNORED(cudaFuncSetCacheConfig)
IGNORED(cudaMemAdvise)
IGNORED(cudaMemPrefetchAsync)
IGNORED(cudaStreamAttachMemAsync)
IGNORED(cudaStreamSetAttribute)
IGNORED(cudaCtxResetPersistingL2Cache)
IGNORED(cudaDeviceGetDefaultMemPool)
IGNORED(cudaMemPoolSetAttribute)
IGNORED(cudaGraphUpload)
IGNORED(cudaProfilerStart)
IGNORED(cudaProfilerStop)
