#include "call.h"

#include "library.h"

#include <algorithm>
#include <cstring>
#include <cuda_runtime_api.h>
#include <memory>
#include <mutex>

template <typename Pointee>
static Pointee *unbox(boxed value) {
    return reinterpret_cast<Pointee *>(value);
}

// The kernel owns its arguments, read or not.
call::call(const operation &op, boxed *stack) : op(op), stack(stack), absent(op.parameters.size()) {
    owned.reserve(32);
    for (size_t i = 0; i < op.parameters.size(); i++) {
        if (op.parameters[i].optional) {
            const std::unique_ptr<boxed> inner(unbox<boxed>(stack[i]));
            absent[i] = !inner;
            if (!inner) continue;
            stack[i] = *inner;
        }
        if (op.parameters[i].is_tensor) owned.push_back(unbox<AtenTensorOpaque>(stack[i]));
    }
}

call::~call() {
    for (size_t i = 0; i < op.parameters.size(); i++)
        if (op.parameters[i].is_string && !absent[i]) torch.torch_delete_string(unbox<StringOpaque>(stack[i]));
    for (AtenTensorOpaque *handle : owned) torch.aoti_torch_delete_tensor_object(handle);
    if (finished) std::copy(results.begin(), results.end(), stack);
}

void call::finish() {
    for (const size_t i : tensor_results)
        owned.erase(std::find(owned.begin(), owned.end(), unbox<AtenTensorOpaque>(results[i])));
    finished = true;
}

tensor call::view(AtenTensorOpaque *handle, const char *name) {
    tensor t = {name, handle};
    torch_try(torch.aoti_torch_get_data_ptr(handle, &t.data) | torch.aoti_torch_get_dim(handle, &t.dim) |
              torch.aoti_torch_get_sizes(handle, &t.sizes) | torch.aoti_torch_get_strides(handle, &t.strides) |
              torch.aoti_torch_get_dtype(handle, &t.type_code));
    t.type =
        dtype(std::find(std::begin(torch.dtype_codes), std::end(torch.dtype_codes), t.type_code) - torch.dtype_codes);
    t.element_bytes = int32_t(torch.aoti_torch_dtype_element_size(t.type_code));
    if (is_emulated() && t.elements()) {
        int64_t extent = 1;
        for (int axis = 0; axis < t.dim; axis++) extent += (t.sizes[axis] - 1) * t.strides[axis];
        spans.emplace_back(t.as<char>(), t.as<char>() + extent * t.element_bytes);
    }
    return t;
}

void call::check_device(const tensor &t) {
    int32_t type = 0, index = 0;
    torch_try(torch.aoti_torch_get_device_type(t.handle, &type) | torch.aoti_torch_get_device_index(t.handle, &index));
    if (is_emulated() && type != torch.aoti_torch_device_type_cpu())
        raise_value_error(std::string(t.name) + " is not on the CPU, where the emulator takes its tensors");
    if (!is_emulated() && type != torch.aoti_torch_device_type_cuda())
        raise_value_error(std::string(t.name) + " is not on a CUDA device");
    if (!first) first = t, device_type = type, device_index = index;
    if (index != device_index && !is_emulated())
        raise_value_error(std::string(t.name) + " is on cuda:" + std::to_string(index) + ", and " + first.name +
                          " on cuda:" + std::to_string(device_index));
}

tensor call::next_tensor() {
    const size_t i = next++;
    if (absent[i]) return {op.parameters[i].name.c_str()};
    const tensor t = view(unbox<AtenTensorOpaque>(stack[i]), op.parameters[i].name.c_str());
    check_device(t);
    return t;
}

int32_t call::next_int() { return next_optional_int().value_or(0); }

std::optional<int32_t> call::next_optional_int() {
    const size_t i = next++;
    if (absent[i]) return std::nullopt;
    return narrow(op.parameters[i].name.c_str(), " is ", int64_t(stack[i]));
}

float call::next_float() {
    double value = 0;
    std::memcpy(&value, &stack[next++], sizeof value);
    return float(value);
}

bool call::next_bool() { return stack[next++] & 1; }

int call::next_word(words choices) {
    const size_t i = next++;
    if (absent[i]) return -1;
    const char *word = nullptr;
    torch_try(torch.torch_string_c_str(unbox<StringOpaque>(stack[i]), &word));
    for (const char *const &choice : choices)
        if (!std::strcmp(word, choice)) return int(&choice - choices.begin());
    std::string names;
    for (const char *choice : choices) names += (names.empty() ? "" : ", ") + std::string(choice);
    raise_value_error(op.parameters[i].name + " is '" + word + "'; it must be one of " + names);
}

static shape strides_of(const shape &sizes, int64_t row_stride) {
    shape strides(sizes.size(), 1);
    for (int axis = int(sizes.size()) - 2; axis >= 0; axis--) {
        strides[axis] = moe_max(row_stride, 1);
        row_stride *= sizes[axis];
    }
    return strides;
}

tensor call::allocate(int32_t type_code, const shape &sizes, int64_t row_unit, const char *name) {
    const shape strides = strides_of(sizes, moe_round_up(sizes.back(), row_unit));
    AtenTensorOpaque *handle = nullptr;
    torch_try(torch.aoti_torch_empty_strided(int64_t(sizes.size()), sizes.data(), strides.data(), type_code,
                                             device_type, device_index, &handle),
              "allocate a tensor: out of memory?");
    owned.push_back(handle);
    return view(handle, name);
}

tensor call::scratch(dtype type, const shape &sizes) {
    return allocate(torch.dtype_codes[int(type)], sizes, 1, "scratch");
}

tensor call::copy(const tensor &t, dtype type, int64_t row_unit) {
    const tensor result =
        allocate(type == t.type ? t.type_code : torch.dtype_codes[int(type)], t.all(), row_unit, t.name);
    torch_try(torch.aoti_torch_copy_(result.handle, t.handle, 0), "copy a tensor");
    return result;
}

tensor call::dense(const tensor &t, size_t alignment) {
    bool ready = moe_is_aligned(t.data, alignment);
    for (int64_t axis = t.dim - 1, stride = 1; axis >= 0; stride *= t.sizes[axis--])
        ready = ready && (t.sizes[axis] == 1 || t.strides[axis] == stride);
    return ready ? t : copy(t, t.type);
}

tensor call::input(const tensor &t, dtypes allowed, const shape &wanted) {
    expect_type(t, allowed);
    expect_shape(t, wanted);
    return dense(t);
}

tensor call::next_converted(dtypes allowed, const shape &wanted) {
    const tensor t = next_tensor();
    expect_type(t, allowed);
    expect_shape(t, wanted);
    return !t || t.type == *allowed.begin() ? dense(t) : copy(t, *allowed.begin());
}

AtenTensorOpaque *call::share(const tensor &t) {
    AtenTensorOpaque *handle = nullptr;
    torch_try(torch.aoti_torch_new_tensor_handle(t.handle, &handle));
    return handle;
}

// Unlike scratch it goes through the dispatcher, so that in deterministic mode even its unwritten parts are fixed.
tensor call::output(dtype type, const shape &sizes) {
    StableListOpaque *list = nullptr;
    torch_try(torch.torch_new_list_reserve_size(sizes.size(), &list));
    for (const int64_t size : sizes) torch_try(torch.torch_list_push_back(list, boxed(size)));
    boxed arguments[6] = {boxed(share(first)), boxed(list), boxed(new boxed(torch.dtype_codes[int(type)]))};
    torch_try(torch.torch_call_dispatcher("aten::new_empty", "", arguments, torch_abi_version),
              "allocate a tensor: out of memory?");
    owned.push_back(unbox<AtenTensorOpaque>(arguments[0]));
    tensor_results.push_back(results.size());
    results.push_back(arguments[0]);
    return view(owned.back(), "result");
}

tensor call::output_copy(const tensor &t) {
    const tensor result = output(t.type, t.all());
    torch_try(torch.aoti_torch_copy_(result.handle, t.handle, 0), "copy a tensor");
    return result;
}

void call::output_optional_copy(const void *data, dtype type, const shape &sizes, int64_t row_stride) {
    if (!data) return output_number(0);
    const shape strides = strides_of(sizes, moe_stride(row_stride, sizes.back()));
    AtenTensorOpaque *source = nullptr;
    torch_try(torch.aoti_torch_create_tensor_from_blob(const_cast<void *>(data), int64_t(sizes.size()), sizes.data(),
                                                       strides.data(), 0, torch.dtype_codes[int(type)], device_type,
                                                       device_index, &source));
    owned.push_back(source);
    results.push_back(boxed(new boxed(boxed(share(copy(view(source, "result"), type))))));
}

void call::output_word(const char *word) {
    if (!word) return output_number(0);
    StringOpaque *string = nullptr;
    torch_try(torch.torch_new_string_handle(word, std::strlen(word), &string));
    results.push_back(boxed(new boxed(boxed(string))));
}

void call::check(moe_status status) const {
    if (status > 0) throw std::runtime_error(op.name + ": " + cudaGetErrorString(cudaError_t(status)));
    if (status == MOE_TORCH_FORMAT_NOT_BUILT)
        raise_value_error("RefusalError: " + op.name + ": -Dformats left this weight format out of the build");
    if (status < 0) raise_value_error("RefusalError: " + op.name + ": " + moe_status_message(status));
}

// Emulated kernels may touch these tensors' bytes, and no others.
static moe_status run_emulated(std::vector<std::pair<char *, char *>> spans,
                               const std::function<moe_status(moe_launch)> &work) {
    std::sort(spans.begin(), spans.end());
    size_t merged = 0;
    for (const auto &span : spans)
        if (merged && span.first < spans[merged - 1].second)
            spans[merged - 1].second = std::max(spans[merged - 1].second, span.second);
        else
            spans[merged++] = span;
    spans.resize(merged);

    static std::mutex one_call;
    const std::lock_guard lock(one_call);
    for (const auto &[start, end] : spans) cudaHostRegister(start, size_t(end - start), 0);
    const moe_status status = work({});
    for (const auto &span : spans) cudaHostUnregister(span.first);
    return status;
}

void call::run(const std::function<moe_status(moe_launch)> &work) {
    if (is_emulated()) return check(run_emulated(spans, work));
    DeviceGuardOpaque *guard = nullptr;
    void *stream = nullptr;
    torch_try(torch.aoti_torch_get_current_cuda_stream(device_index, &stream), "give its stream");
    torch_try(torch.aoti_torch_create_device_guard(device_index, &guard), "choose the device");
    // The guard may put off binding a context to this thread, and our runtime is not PyTorch's.
    moe_status status = cudaSetDevice(device_index);
    if (status == MOE_OK) status = work({static_cast<cudaStream_t>(stream), 0});
    torch.aoti_torch_delete_device_guard(guard);
    check(status);
}
