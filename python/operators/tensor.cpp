#include "tensor.h"

#include "library.h"

#include <algorithm>

// PyTorch turns this exception into a ValueError, and library.py knows the prefixes.
void raise_value_error(const std::string &message) { throw std::invalid_argument(message); }
void raise_type_error(const std::string &message) { raise_value_error("TypeError: " + message); }

static std::string text_of(const shape &sizes) {
    std::string text;
    for (const int64_t size : sizes) text += (text.empty() ? "" : ", ") + (size == any ? "any" : std::to_string(size));
    return "[" + text + "]";
}

void raise_shape_error(const tensor &t, const shape &wanted) {
    raise_value_error(std::string(t.name) + " has the shape " + text_of(t.all()) + "; it must be " + text_of(wanted));
}

std::string name_of(dtype type) {
    return type == dtype::other ? "of another type" : std::string("torch.") + dtype_names[int(type)];
}

void expect_type(const tensor &t, dtypes allowed) {
    if (!t || std::count(allowed.begin(), allowed.end(), t.type)) return;
    std::string names;
    for (const dtype type : allowed) names += (names.empty() ? "" : " or ") + name_of(type);
    raise_type_error(std::string(t.name) + " is " + name_of(t.type) + "; it must be " + names);
}

void expect_shape(const tensor &t, const shape &wanted) {
    if (!t) return;
    if (t.dim == 0) raise_value_error(std::string(t.name) + " is a scalar");
    const auto fits = [](int64_t want, int64_t size) { return want == any || want == size; };
    if (!wanted.empty() && !std::equal(wanted.begin(), wanted.end(), t.sizes, t.sizes + t.dim, fits))
        raise_shape_error(t, wanted);
}

int32_t narrow(const char *name, const char *what, int64_t value) {
    if (value != int32_t(value))
        raise_value_error(std::string(name) + what + std::to_string(value) + ", which does not fit 32 bits");
    return int32_t(value);
}

static int64_t product(const int64_t *sizes, int64_t count) {
    int64_t result = 1;
    for (int64_t axis = 0; axis < count; axis++) result *= sizes[axis];
    return result;
}

int64_t tensor::elements() const { return product(sizes, dim); }
int32_t tensor::size(int axis) const { return narrow(name, " has a size of ", sizes[axis < 0 ? dim + axis : axis]); }
int32_t tensor::rows() const { return narrow(name, " has a count of rows of ", product(sizes, dim - 1)); }

const expert_launchers &expert_launchers_for(const char *name, dtype type) {
    const auto launchers = type == dtype::bfloat16 ? bfloat16_launchers : float16_launchers;
    if (!launchers)
        raise_type_error(std::string(name) + " is " + name_of(type) + ", which -Dtypes left out of the build");
    return launchers();
}

const row_launchers &row_launchers_for(const char *name, dtype type) {
    return type == dtype::float32 ? float32_launchers() : expert_launchers_for(name, type).rows;
}
