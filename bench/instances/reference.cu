// The experts with a thread for each output. It shares no code with the kernels that it checks.
#include "reference.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace {

constexpr int step = 8; // weights that are read together, and always share a scale

struct matrix {
    moe_expert_weights w;
    int halves, out, in, bits, group; // `out` is of one half
    bool f16;
};

__device__ float e4m3(unsigned code) { return __half2float(__nv_cvt_fp8_to_halfraw(uint8_t(code), __NV_E4M3)); }

__device__ float e2m1(unsigned code) {
    const float size = code & 6 ? float((2 + (code & 1)) << (code >> 1 & 3)) / 4 : float(code & 1) / 2;
    return code & 8 ? -size : size;
}

__device__ int groups_of(const matrix &m) { return (m.in + m.group - 1) / m.group; }

// Rows are numbered through all experts.
__device__ float scale_of(const matrix &m, int64_t row, int group) {
    const int64_t at = row * groups_of(m) + group, half = row / m.out;
    const uint8_t *bytes = static_cast<const uint8_t *>(m.w.scales);
    switch (m.w.format) {
    case MOE_FORMAT_16_BIT: return 1;
    case MOE_FORMAT_FP8:
        return static_cast<const float *>(
            m.w.scales)[(half * ((m.out + 127) / 128) + row % m.out / 128) * groups_of(m) + group];
    case MOE_FORMAT_MXFP4: return ldexpf(1, bytes[at] - 127);
    case MOE_FORMAT_NVFP4: return e4m3(bytes[at]) * m.w.global_scales[half];
    default: return __bfloat162float(static_cast<const __nv_bfloat16 *>(m.w.scales)[at]);
    }
}

__device__ int zero_of(const matrix &m, int64_t row, int group) {
    if (!m.w.zeros) return 1 << (m.bits - 1);
    const uint32_t word = static_cast<const uint32_t *>(m.w.zeros)[row * m.bits / 32 * groups_of(m) + group];
    return int(word >> row * m.bits % 32 & ((1U << m.bits) - 1));
}

// The sum over one step of each code's value times its input.
__device__ float sum_step(const matrix &m, int64_t index, int zero, const float *in) {
    float sum = 0;
    if (m.bits == 16) {
        const uint4 vector = static_cast<const uint4 *>(m.w.data)[index];
        const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
        for (int i = 0; i < step; i++) {
            const uint16_t code = uint16_t(words[i / 2] >> i % 2 * 16);
            sum += in[i] * (m.f16 ? __half2float(__ushort_as_half(code)) : __uint_as_float(uint32_t(code) << 16));
        }
    } else if (m.bits == 8) {
        const uint64_t codes = static_cast<const uint64_t *>(m.w.data)[index];
        for (int i = 0; i < step; i++) {
            const int code = uint8_t(codes >> 8 * i);
            sum += in[i] * (m.w.format == MOE_FORMAT_FP8 ? e4m3(code) : float(code - zero));
        }
    } else {
        const uint32_t codes = static_cast<const uint32_t *>(m.w.data)[index];
        for (int i = 0; i < step; i++) {
            const int code = int(codes >> 4 * i & 15);
            sum += in[i] * (m.w.format == MOE_FORMAT_INT4 ? float(code - zero) : e2m1(code));
        }
    }
    return sum;
}

__device__ float sum_row(const matrix &m, int64_t row, const float *in) {
    float sum = 0;
    for (int group = 0; group < groups_of(m); group++) {
        const int zero = zero_of(m, row, group), end = min(m.in, (group + 1) * m.group);
        float part = 0;
        for (int k = group * m.group; k < end; k += step) part += sum_step(m, (row * m.in + k) / step, zero, in + k);
        sum += part * scale_of(m, row, group);
    }
    return sum;
}

__global__ void project_kernel(matrix m, const int32_t *experts, const float *in, int rows_per_input, float *out) {
    const int64_t row = blockIdx.x;
    const int column = int(blockIdx.y * blockDim.x + threadIdx.x);
    if (column >= m.out) return;
    float result = 1;
    for (int half = 0; half < m.halves; half++) {
        const int64_t weights_row = (int64_t(experts[row]) * m.halves + half) * m.out + column;
        const float sum = sum_row(m, weights_row, in + row / rows_per_input * m.in);
        result *= half + 1 < m.halves ? sum / (1 + expf(-sum)) : sum;
    }
    out[row * m.out + column] = result;
}

void project(const reference_params *p, bool up, cudaStream_t stream) {
    constexpr int threads = 128;
    const moe_expert_weights &w = up ? p->up : p->down;
    const int out = up ? p->intermediate : p->hidden, in = up ? p->hidden : p->intermediate;
    const matrix m = {w, up ? 2 : 1, out, in, moe_format_bits(w.format), moe_group_of(&w, in), p->f16};
    project_kernel<<<dim3(p->rows, (out + threads - 1) / threads), threads, 0, stream>>>(
        m, p->experts, up ? p->in : p->activated, up ? p->rows_per_input : 1, up ? p->activated : p->out);
}

} // namespace

extern "C" moe_status bench_reference(const reference_params *p, moe_launch launch) {
    project(p, true, launch.stream);
    project(p, false, launch.stream);
    return cudaGetLastError();
}
