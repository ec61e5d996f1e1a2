// Tensors as the operators see them, and the checks that C cannot make.
#pragma once

#include "../kernels/launchers.h"
#include "stable_abi.h"

#include <initializer_list>
#include <string>
#include <vector>

using shape = std::vector<int64_t>;
using dtypes = std::initializer_list<dtype>;
using words = std::initializer_list<const char *>;

constexpr int64_t any = -1; // in a wanted shape
constexpr dtypes halves = {dtype::bfloat16, dtype::float16};
constexpr dtypes floats = {dtype::float32, dtype::bfloat16, dtype::float16};
constexpr dtypes integers = {dtype::int64, dtype::int32};

inline shape operator+(shape sizes, int64_t last) {
    sizes.push_back(last);
    return sizes;
}

// A view of a tensor that its call owns. An optional that was left out is false, and its data is null.
struct tensor {
    const char *name = "";
    AtenTensorOpaque *handle = nullptr;
    void *data = nullptr;
    int64_t dim = 0, *sizes = nullptr, *strides = nullptr;
    dtype type = dtype::other;
    int32_t type_code = 0, element_bytes = 0;

    explicit operator bool() const { return handle; }
    shape all() const { return {sizes, sizes + dim}; }
    shape leading() const { return {sizes, sizes + dim - 1}; }
    shape per_row() const { return dim > 1 ? leading() : shape{1}; }
    int64_t elements() const;
    // These refuse what does not fit the C API's counts.
    int32_t size(int axis) const; // from the end if negative
    int32_t rows() const;         // all axes but the last

    template <typename Element>
    Element *as() const {
        return static_cast<Element *>(data);
    }
};

[[noreturn]] void raise_type_error(const std::string &message);
[[noreturn]] void raise_value_error(const std::string &message);
[[noreturn]] void raise_shape_error(const tensor &t, const shape &wanted);
std::string name_of(dtype type);

void expect_type(const tensor &t, dtypes allowed);
void expect_shape(const tensor &t, const shape &wanted);

int32_t narrow(const char *name, const char *what, int64_t value);

// `name` is that of the argument whose type it is.
const expert_launchers &expert_launchers_for(const char *name, dtype type);
const row_launchers &row_launchers_for(const char *name, dtype type);
