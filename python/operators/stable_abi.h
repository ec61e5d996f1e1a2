// The part of PyTorch's stable C ABI that the operators use, as of 2.10: torch/csrc/stable/c/shim.h and what it
// includes. It is declared here and looked up at import, so that pip need not fetch gigabytes of PyTorch to build.
#pragma once

#include <cstddef>
#include <cstdint>

struct AtenTensorOpaque;
struct DeviceGuardOpaque;
struct StableListOpaque;
struct StringOpaque;
class TorchLibraryOpaque;

// An argument or a result: a number's bits, a handle, or for an optional a pointer from `new`, or null.
using boxed = uint64_t;
using boxed_kernel = void (*)(boxed *stack, uint64_t arguments, uint64_t results);

constexpr uint64_t torch_abi_version = uint64_t(2) << 56 | uint64_t(10) << 48;

// X(name, parameters...). Those that give no constant return 0 for success.
#define TORCH_STABLE_FUNCTIONS(X)                                                                                      \
    X(aoti_torch_library_init_def, const char *, const char *, uint32_t, TorchLibraryOpaque **)                        \
    X(aoti_torch_library_init_impl, const char *, const char *, const char *, uint32_t, TorchLibraryOpaque **)         \
    X(aoti_torch_library_def, TorchLibraryOpaque *, const char *)                                                      \
    X(torch_library_impl, TorchLibraryOpaque *, const char *, boxed_kernel, uint64_t)                                  \
    X(torch_call_dispatcher, const char *, const char *, boxed *, uint64_t)                                            \
    X(torch_new_list_reserve_size, size_t, StableListOpaque **)                                                        \
    X(torch_list_push_back, StableListOpaque *, boxed)                                                                 \
    X(torch_new_string_handle, const char *, size_t, StringOpaque **)                                                  \
    X(torch_string_c_str, StringOpaque *, const char **)                                                               \
    X(torch_delete_string, StringOpaque *)                                                                             \
    X(aoti_torch_new_tensor_handle, AtenTensorOpaque *, AtenTensorOpaque **)                                           \
    X(aoti_torch_delete_tensor_object, AtenTensorOpaque *)                                                             \
    X(aoti_torch_get_data_ptr, AtenTensorOpaque *, void **)                                                            \
    X(aoti_torch_get_dim, AtenTensorOpaque *, int64_t *)                                                               \
    X(aoti_torch_get_sizes, AtenTensorOpaque *, int64_t **)                                                            \
    X(aoti_torch_get_strides, AtenTensorOpaque *, int64_t **)                                                          \
    X(aoti_torch_get_dtype, AtenTensorOpaque *, int32_t *)                                                             \
    X(aoti_torch_get_device_type, AtenTensorOpaque *, int32_t *)                                                       \
    X(aoti_torch_get_device_index, AtenTensorOpaque *, int32_t *)                                                      \
    X(aoti_torch_empty_strided, int64_t, const int64_t *, const int64_t *, int32_t, int32_t, int32_t,                  \
      AtenTensorOpaque **)                                                                                             \
    X(aoti_torch_create_tensor_from_blob, void *, int64_t, const int64_t *, const int64_t *, int64_t, int32_t,         \
      int32_t, int32_t, AtenTensorOpaque **)                                                                           \
    X(aoti_torch_copy_, AtenTensorOpaque *, AtenTensorOpaque *, int32_t)                                               \
    X(aoti_torch_create_device_guard, int32_t, DeviceGuardOpaque **)                                                   \
    X(aoti_torch_delete_device_guard, DeviceGuardOpaque *)                                                             \
    X(aoti_torch_device_type_cpu, void)                                                                                \
    X(aoti_torch_device_type_cuda, void)

// In the order of their names in library.h. Only `other` has none.
enum class dtype { float32, bfloat16, float16, float8_e4m3fn, int64, int32, int8, uint8, boolean, float64, other };

struct stable_abi {
#define TORCH_FUNCTION_POINTER(name, ...) int32_t (*name)(__VA_ARGS__);
    TORCH_STABLE_FUNCTIONS(TORCH_FUNCTION_POINTER)
    size_t (*aoti_torch_dtype_element_size)(int32_t);
    int32_t (*aoti_torch_get_current_cuda_stream)(int32_t, void **); // null on the emulator
    int32_t dtype_codes[int(dtype::other)];
};
