// An MoE layer around a GEMM of your own: gate, plan, quantise, permute, multiply, gather. The rows are laid out as
// DeepGEMM's contiguous grouped GEMM takes them: FP8, experts aligned to 128 rows, column-major scales.
#include "support/fail.h"

#include <math.h>
#include <moe/gather.cuh>
#include <moe/gating.cuh>
#include <moe/permute_rows.cuh>
#include <moe/plan.cuh>
#include <moe/quant.cuh>

using bf16 = __nv_bfloat16;
using e4m3 = __nv_fp8_e4m3;

constexpr int tokens = 24, experts = 4, top_k = 2, inputs = 256, outputs = 64, group = 128;

template <typename T>
static T *array_of(size_t count) {
    return static_cast<T *>(allocate(count * sizeof(T)));
}

// Spread evenly over [-1, 1], and the same on every run.
template <typename T>
static T *random_array(size_t count) {
    T *array = array_of<T>(count);
    for (size_t i = 0; i < count; i++) array[i] = T(float(2 * drand48() - 1));
    return array;
}

// Stands in for a fast GEMM. A block takes a row, and a thread one of its outputs.
static __global__ void plain_gemm(const e4m3 *rows, const float *scales, int64_t scale_stride,
                                  const int32_t *row_to_expert, const float *matrices, bf16 *out) {
    const int64_t row = blockIdx.x, expert = row_to_expert[row];
    if (expert < 0) return;
    const float *weights = matrices + (expert * outputs + threadIdx.x) * inputs;
    float sum = 0;
    for (int i = 0; i < inputs; i++)
        sum += float(rows[row * inputs + i]) * scales[i / group * scale_stride + row] * weights[i];
    out[row * outputs + threadIdx.x] = __float2bfloat16(sum);
}

// The relative L2 error against the same layer on the host, with no quantisation.
static double error_of(const bf16 *out, const bf16 *in, const float *matrices, const int32_t *ids,
                       const float *weights) {
    double error = 0, size = 0;
    for (int64_t token = 0; token < tokens; token++)
        for (int output = 0; output < outputs; output++) {
            double want = 0;
            for (int64_t slot = token * top_k; slot < (token + 1) * top_k; slot++)
                for (int i = 0; i < inputs; i++)
                    want += weights[slot] * __bfloat162float(in[token * inputs + i]) *
                            matrices[(ids[slot] * outputs + output) * inputs + i];
            error += pow(__bfloat162float(out[token * outputs + output]) - want, 2);
            size += want * want;
        }
    return sqrt(error / size);
}

int main() {
    const moe_launch launch = {};
    const bf16 *in = random_array<bf16>(size_t(tokens) * inputs);
    const float *matrices = random_array<float>(size_t(experts) * outputs * inputs);
    int32_t *ids = array_of<int32_t>(size_t(tokens) * top_k);
    float *weights = array_of<float>(size_t(tokens) * top_k);

    moe_gating_params gating = {};
    gating.tokens = tokens, gating.experts = experts, gating.top_k = top_k;
    gating.logits = random_array<float>(size_t(tokens) * experts);
    gating.ids = ids, gating.weights = weights;
    must(moe_gating<float, experts>(&gating, launch));

    moe_plan_params plan = {};
    plan.tokens = tokens, plan.experts = experts, plan.top_k = top_k, plan.ids = ids;
    plan.alignment = 128;
    const int64_t rows = moe_plan_rows(&plan);
    plan.counts = array_of<int32_t>(experts);
    plan.offsets = array_of<int32_t>(experts + 1);
    plan.slot_to_row = array_of<int32_t>(moe_plan_slots(&plan));
    plan.row_to_token = array_of<int32_t>(rows);
    plan.row_to_expert = array_of<int32_t>(rows);
    plan.workspace_bytes = moe_plan_workspace_bytes(&plan);
    plan.workspace = allocate(plan.workspace_bytes);
    must(moe_plan(&plan, launch));

    // Each token is quantised once, before it is copied to its experts.
    moe_quant_params quant = {};
    quant.rows = tokens, quant.width = inputs;
    quant.in = in, quant.out = array_of<e4m3>(size_t(tokens) * inputs);
    quant.scales.group = group;
    quant.scales.data = allocate(moe_scales_bytes(&quant.scales, 1, tokens, inputs));
    must(moe_quant<bf16, e4m3>(&quant, launch));

    moe_permute_params permute = {};
    permute.map = moe_plan_row_map(&plan), permute.width = inputs;
    permute.in = quant.out, permute.in_scales = quant.scales;
    permute.out = array_of<e4m3>(rows * inputs);
    permute.out_scales.group = group, permute.out_scales.layout = MOE_SCALES_COLUMN_MAJOR;
    permute.out_scales.stride = moe_round_up(rows, 4);
    permute.out_scales.data = allocate(moe_scales_bytes(&permute.out_scales, 1, rows, inputs));
    must(moe_permute<e4m3>(&permute, launch));

    bf16 *products = array_of<bf16>(rows * outputs), *out = array_of<bf16>(size_t(tokens) * outputs);
    plain_gemm<<<rows, outputs>>>(static_cast<const e4m3 *>(permute.out),
                                  static_cast<const float *>(permute.out_scales.data), permute.out_scales.stride,
                                  plan.row_to_expert, matrices, products);
    must(cudaGetLastError());

    moe_gather_params gather = {};
    gather.map = permute.map, gather.width = outputs;
    gather.weights.data = weights;
    gather.in = products, gather.out = out;
    must(moe_gather<bf16>(&gather, launch));
    must(cudaDeviceSynchronize());

    const double error = error_of(out, in, matrices, ids, weights), bound = 0.04; // E4M3 has three bits of mantissa
    printf("%d tokens through %d of %d experts: relative error %.4f (bound %.2f)\n", tokens, top_k, experts, error,
           bound);
    return error <= bound ? EXIT_SUCCESS : EXIT_FAILURE;
}
