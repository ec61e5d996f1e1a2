// An instance is compiled once for each dtype, with WIDE and ELEMENT defined: see meson.build.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <moe/api/formats.h>

using Wide = WIDE;       // of tokens and logits
using Element = ELEMENT; // of weights, or of rows where there are none
