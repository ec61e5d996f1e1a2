// The load-balancing loss and the z-loss: a warp for each token, then a sum over the blocks in a fixed order.
//
// With scores n, their shares p = n / sum(n), and costs c = experts * counts / sum(counts), a token's balance loss is
// b = sum(c * p). Its slope along logit e is p[e] * (c[e] - b) * dlog(n[e])/dx. That of the z-loss, the square of
// l = logsumexp(x), is 2 * l * softmax(x)[e].
#pragma once

#include "../gating/score.cuh"
#include "../launch.cuh"
#include "../ordered_sum.cuh"

namespace moe_detail::balance {

constexpr int loss_warps = 8;

struct scored {
    float term;  // of the softmax: exp(x - largest)
    float score; // n
    float slope; // dlog(n)/dx
};

// NaN gives zeros.
MOE_DEVICE scored score_logit(moe_score score, float x, float largest) {
    x = min_or_nan(max_or_nan(x, -FLT_MAX), FLT_MAX);
    const float term = saturate(approximate_exp2(multiply(subtract(x, largest), log2_e)));
    scored result = {term, term, 1.0F};
    if (score == MOE_SCORE_SIGMOID) result = {term, sigmoid(x), sigmoid(negate(x))};
    if (score == MOE_SCORE_SQRT_SOFTPLUS) {
        const float softplus = gating::softplus<float>(x);
        result = {term, approximate_sqrt(softplus), multiply(divide(sigmoid(x), softplus), 0.5F)};
    }
    return result.score > 0 ? result : scored{term, 0.0F, 0.0F};
}

MOE_DEVICE float reciprocal_or_zero(float sum) { return sum > 0 ? divide(1.0F, sum) : 0.0F; }

// Adds one token's losses to `totals`, and writes its gradients.
template <typename Logit>
MOE_DEVICE void weigh_token(const moe_router_losses_params &p, int token, float (&totals)[MOE_LOSSES]) {
    const float weight = p.token_weights ? p.token_weights[token] : divide(1.0F, float(p.tokens));
    const int readable = __float_as_uint(weight) << 1 ? p.experts : 0;
    const Logit *logits = static_cast<const Logit *>(p.logits) + token * p.logits_stride;
    const int64_t first_count = int64_t(token / p.sequence_length) * p.experts;
    const auto count = [&](int expert) { return p.counts ? float(p.counts[first_count + expert]) : 0.0F; };

    float largest = -FLT_MAX;
    for (int e = lane_index(); e < readable; e += warp_size) largest = max_of_numbers(largest, to_f32(logits[e]));
    largest = min_or_nan(value_of_key(__reduce_max_sync(all_lanes, key_of(largest))), FLT_MAX);

    float terms = 0, scores = 0, counts = 0, counted_scores = 0;
    for (int e = lane_index(); e < readable; e += warp_size) {
        const scored s = score_logit(p.score, to_f32(logits[e]), largest);
        terms = add(terms, s.term), scores = add(scores, s.score), counts = add(counts, count(e));
        counted_scores = multiply_add(count(e), s.score, counted_scores);
    }
    terms = sum_over_lanes(terms);
    const float per_score = reciprocal_or_zero(sum_over_lanes(scores));
    const float cost_per_count = multiply(float(p.experts), reciprocal_or_zero(sum_over_lanes(counts)));
    const float balance = multiply(multiply(sum_over_lanes(counted_scores), per_score), cost_per_count);
    const float logsumexp = terms > 0 ? multiply_add(approximate_log2(terms), 1 / log2_e, largest) : 0.0F;
    totals[MOE_BALANCE_LOSS] = multiply_add(weight, balance, totals[MOE_BALANCE_LOSS]);
    totals[MOE_Z_LOSS] = multiply_add(weight, multiply(logsumexp, logsumexp), totals[MOE_Z_LOSS]);
    if (!p.logit_grads) return;

    const auto upstream = [&](int loss) { return p.loss_grads ? multiply(weight, p.loss_grads[loss]) : weight; };
    const float by_balance = multiply(upstream(MOE_BALANCE_LOSS), p.balance_coefficient);
    const float by_z = multiply(multiply(upstream(MOE_Z_LOSS), p.z_coefficient), logsumexp);
    const float by_term = multiply(add(by_z, by_z), reciprocal_or_zero(terms));
    Logit *grads = static_cast<Logit *>(p.logit_grads) + token * p.logit_grads_stride;
    for (int e = lane_index(); e < p.experts; e += warp_size) {
        float grad = p.add ? to_f32(grads[e]) : 0.0F;
        if (readable) {
            const scored s = score_logit(p.score, to_f32(logits[e]), largest);
            const float excess = multiply(multiply_add(count(e), cost_per_count, negate(balance)), by_balance);
            const float share_slope = multiply(multiply(s.score, per_score), s.slope);
            grad = multiply_add(share_slope, excess, multiply_add(s.term, by_term, grad));
        }
        grads[e] = from_f32<Logit>(grad);
    }
}

template <typename Logit>
static __global__ void __launch_bounds__(loss_warps *warp_size) losses_kernel(const moe_router_losses_params p) {
    __shared__ float by_warp[loss_warps][MOE_LOSSES];
    wait_for_predecessor();
    float totals[MOE_LOSSES] = {};
    for (unsigned token = blockIdx.x * loss_warps + warp_index(); token < unsigned(p.tokens);
         token += gridDim.x * loss_warps)
        weigh_token<Logit>(p, int(token), totals);
    if (!p.losses) return;

    if (lane_index() == 0) memcpy(by_warp[warp_index()], totals, sizeof totals);
    __syncthreads();
    if (threadIdx.x >= MOE_LOSSES) return;
    float total = 0;
    for (const auto &warp : by_warp) total = add(total, warp[threadIdx.x]);
    static_cast<float *>(p.workspace)[blockIdx.x * MOE_LOSSES + threadIdx.x] = total;
}

// A warp for each loss.
template <typename Logit>
static __global__ void __launch_bounds__(MOE_LOSSES *warp_size)
    sum_losses_kernel(const float *by_block, int blocks, float *losses) {
    wait_for_predecessor();
    float total = 0;
    for (int block = lane_index(); block < blocks; block += warp_size)
        total = add(total, by_block[block * MOE_LOSSES + warp_index()]);
    total = sum_over_lanes(total);
    if (lane_index() == 0) losses[warp_index()] = total;
}

// The grid follows from the tokens alone, as it fixes the order of the sums.
template <typename Logit>
static moe_status launch_losses(moe_router_losses_params p, moe_launch launch) {
    p.logits_stride = moe_stride(p.logits_stride, p.experts);
    p.logit_grads_stride = moe_stride(p.logit_grads_stride, p.experts);
    if (!p.sequence_length) p.sequence_length = p.tokens;
    const int blocks = int(moe_min(moe_ceil_div(p.tokens, loss_warps), MOE_LOSSES_MOST_BLOCKS));
    MOE_TRY(launch_kernel(losses_kernel<Logit>, {blocks, loss_warps * warp_size}, launch, p));
    return launch_kernel(sum_losses_kernel<Logit>, {p.losses ? 1 : 0, MOE_LOSSES * warp_size}, launch,
                         static_cast<const float *>(p.workspace), blocks, p.losses);
}

} // namespace moe_detail::balance
