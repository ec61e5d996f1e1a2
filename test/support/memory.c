#include "support/memory.h"

#include "support/expect.h"

#include <stdlib.h>
#include <string.h>

static struct buffer {
    void *host, *device;
    struct buffer *next;
} *buffers;

static void remember(void *host, void *device) {
    struct buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) abort();
    *buffer = (struct buffer){host, device, buffers};
    buffers = buffer;
}

void *host_filled(size_t bytes, int byte) {
    void *host = malloc(bytes + 1);
    if (!host) abort();
    remember(host, NULL);
    return memset(host, byte, bytes);
}

void *device_unwritten(size_t bytes) {
    void *device = NULL;
    expect_cuda(cudaMalloc(&device, bytes));
    remember(NULL, device);
    return device;
}

void *device_filled(size_t bytes, int byte) {
    void *device = device_unwritten(bytes);
    if (bytes) expect_cuda(cudaMemset(device, byte, bytes));
    return device;
}

void overwrite_device(void *device, const void *host, size_t bytes) {
    if (bytes) expect_cuda(cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice));
}

void *to_device(const void *host, size_t bytes) {
    void *device = device_unwritten(bytes);
    overwrite_device(device, host, bytes);
    return device;
}

void *to_host(const void *device, size_t bytes) {
    void *host = host_filled(bytes, POISON);
    expect_cuda(cudaDeviceSynchronize());
    if (bytes) expect_cuda(cudaMemcpy(host, device, bytes, cudaMemcpyDeviceToHost));
    return host;
}

void release_buffers(void) {
    while (buffers) {
        struct buffer *buffer = buffers;
        buffers = buffer->next;
        free(buffer->host);
        if (buffer->device) expect_cuda(cudaFree(buffer->device));
        free(buffer);
    }
}

void allow_global_races(void) { setenv("MOE_EMULATE_GLOBAL_RACES", "0", 1); }
