// What call.cpp and library.cpp share.
#pragma once

#include "stable_abi.h"

#include <stdexcept>

extern stable_abi torch;

inline constexpr const char *dtype_names[] = {"float32", "bfloat16", "float16", "float8_e4m3fn", "int64",
                                              "int32",   "int8",     "uint8",   "bool",          "float64"};

// Only the emulator defines this.
extern "C" [[gnu::weak, gnu::visibility("hidden")]] void moe_emulator_counts();
inline bool is_emulated() { return moe_emulator_counts; }

// PyTorch has logged the reason.
inline void torch_try(int32_t error, const char *task = "use a tensor") {
    if (error) throw std::runtime_error(std::string("PyTorch could not ") + task);
}
