// One call of an operator: its arguments in the schema's order, its scratch, its launches and its results.
#pragma once

#include "tensor.h"

#include <functional>
#include <optional>

class call;

// Defining one at file scope adds torch.ops.moe.<its name>.
struct operation {
    operation(const char *schema, void (*body)(call &));

    struct parameter {
        std::string name;
        bool is_tensor, is_string, optional;
    };
    std::string name;
    const char *schema;
    void (*body)(call &);
    std::vector<parameter> parameters;
};

class call {
  public:
    call(const operation &op, boxed *stack);
    call(const call &) = delete;
    call &operator=(const call &) = delete;
    ~call();

    // Each takes the next argument.
    tensor next_tensor();
    int32_t next_int();
    std::optional<int32_t> next_optional_int();
    float next_float();
    bool next_bool();
    int next_word(words choices); // its index, or -1 for None

    // The next tensor, checked, and copied unless it is contiguous and aligned. `{}` allows any shape but a scalar's.
    tensor next_input(dtypes allowed, const shape &wanted = {}) { return input(next_tensor(), allowed, wanted); }
    tensor input(const tensor &t, dtypes allowed, const shape &wanted = {});
    // The same, converted to the first of the types.
    tensor next_converted(dtypes allowed, const shape &wanted = {});
    // A copy with each row on a multiple of `row_unit` elements.
    tensor copy(const tensor &t, dtype type, int64_t row_unit = 1);
    tensor dense(const tensor &t, size_t alignment = 16);

    // Results, in the schema's order.
    tensor output(dtype type, const shape &sizes);
    tensor output_copy(const tensor &t);
    void output_optional_copy(const void *data, dtype type, const shape &sizes, int64_t row_stride);
    void output_word(const char *word);
    void output_number(int64_t number) { results.push_back(boxed(number)); }

    tensor scratch(dtype type, const shape &sizes);
    void *scratch_bytes(size_t bytes) { return scratch(dtype::uint8, {int64_t(bytes)}).data; }

    // Queues work on the current stream of the tensors' device, and raises any status but MOE_OK.
    void run(const std::function<moe_status(moe_launch)> &work);
    template <typename Params>
    void run(launcher<Params> launch_one, const Params &p) {
        run([&](moe_launch launch) { return launch_one(&p, launch); });
    }
    void check(moe_status status) const;

    void finish(); // the results go to PyTorch when the call ends

  private:
    tensor view(AtenTensorOpaque *handle, const char *name);
    tensor allocate(int32_t type_code, const shape &sizes, int64_t row_unit, const char *name);
    AtenTensorOpaque *share(const tensor &t);
    void check_device(const tensor &t);

    const operation &op;
    boxed *stack;
    size_t next = 0;
    bool finished = false;
    std::vector<bool> absent;
    std::vector<AtenTensorOpaque *> owned;
    std::vector<std::pair<char *, char *>> spans; // on the emulator: the bytes that kernels may touch
    std::vector<boxed> results;
    std::vector<size_t> tensor_results; // still in `owned`
    tensor first;                       // whose device the others must share
    int32_t device_type = 0, device_index = 0;
};
