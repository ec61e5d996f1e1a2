/* With these in place of the emulator's, a call does all its work on the host and runs no kernel. */
#include <cuda_runtime_api.h>

cudaError_t __wrap_cudaLaunchKernelExC(void) { return cudaSuccess; }
cudaError_t __wrap_cudaHostRegister(void) { return cudaSuccess; }
cudaError_t __wrap_cudaHostUnregister(void) { return cudaSuccess; }
