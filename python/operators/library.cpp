// Finds PyTorch's functions, and registers every operation with its dispatcher.
#include "library.h"

#include "call.h"

#include <array>
#include <dlfcn.h>
#include <sstream>
#include <utility>

stable_abi torch;

static std::vector<const operation *> &operations() {
    static std::vector<const operation *> all;
    return all;
}

operation::operation(const char *schema, void (*body)(call &)) : schema(schema), body(body) {
    const std::string text = schema;
    const size_t open = text.find('('), close = text.find(") ->");
    name = text.substr(0, open);
    std::istringstream list(text.substr(open + 1, close - open - 1));
    for (std::string type, rest; list >> type >> std::ws && std::getline(list, rest, ',');)
        parameters.push_back({rest.substr(0, rest.find('=')), type.rfind("Tensor", 0) == 0, type.rfind("str", 0) == 0,
                              type.back() == '?'});
    operations().push_back(this);
}

static void run_operation(size_t index, boxed *stack) {
    const operation &op = *operations()[index];
    call c(op, stack);
    op.body(c);
    c.finish();
}

// A boxed kernel is a bare function, so each operation needs one of its own.
template <size_t... Index>
static auto boxed_kernels(std::index_sequence<Index...>) {
    return std::array<boxed_kernel, sizeof...(Index)>{
        [](boxed *stack, uint64_t, uint64_t) { run_operation(Index, stack); }...};
}

template <typename Function>
static void look_up(const char *library, const std::string &name, Function *&function) {
    void *const loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    function = loaded ? reinterpret_cast<Function *>(dlsym(loaded, name.c_str())) : nullptr;
    if (!function) throw std::runtime_error("PyTorch 2.10 or newer is needed: no " + name + " in " + library);
}

static void find_functions(bool with_cuda) {
    const char *const core = "libtorch_cpu.so";
#define LOOK_UP(name, ...) look_up(core, #name, torch.name);
    TORCH_STABLE_FUNCTIONS(LOOK_UP)
    LOOK_UP(aoti_torch_dtype_element_size)
    for (int type = 0; type < int(dtype::other); type++) {
        int32_t (*code)() = nullptr;
        look_up(core, std::string("aoti_torch_dtype_") + dtype_names[type], code);
        torch.dtype_codes[type] = code();
    }
    if (with_cuda)
        look_up("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream", torch.aoti_torch_get_current_cuda_stream);
}

// One kernel serves every device, so that a tensor on the wrong one is refused by name.
static void register_operations() {
    const auto kernels = boxed_kernels(std::make_index_sequence<48>());
    const char *const task = "register an operator";
    TorchLibraryOpaque *schemas = nullptr, *bodies = nullptr;
    torch_try(torch.aoti_torch_library_init_def("moe", "moe_torch", 0, &schemas), task);
    torch_try(torch.aoti_torch_library_init_impl("moe", "CompositeExplicitAutograd", "moe_torch", 0, &bodies), task);
    for (size_t i = 0; i < operations().size(); i++) {
        torch_try(torch.aoti_torch_library_def(schemas, operations()[i]->schema), task);
        torch_try(torch.torch_library_impl(bodies, operations()[i]->name.c_str(), kernels.at(i), torch_abi_version),
                  task);
    }
}

// Returns null, or what went wrong.
extern "C" [[gnu::visibility("default")]] const char *moe_torch_register(bool with_cuda) {
    static std::string message;
    try {
        find_functions(with_cuda);
        register_operations();
        return nullptr;
    } catch (const std::exception &error) {
        message = error.what();
        return message.c_str();
    }
}

extern "C" [[gnu::visibility("default")]] bool moe_torch_is_emulated() { return is_emulated(); }
