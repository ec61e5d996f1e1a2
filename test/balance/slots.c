/* The operations on ids: counts, the bias update, and the capacity. */
#include "instances/balance.h"
#include "reference/balance.h"
#include "support/expect.h"
#include "support/memory.h"
#include "support/random.h"
#include "support/schedule.h"

/* Skewed towards expert 0, with some ids on either side of the range. */
static int32_t random_id(int experts) { return one_in(3) ? 0 : random_between(-2, experts + 1); }

UNDER_SEVERAL_SCHEDULES(counts) {
    for (int seed = first_seed; seed < first_seed + 8; seed++) {
        random_seed(seed);
        describe_case("seed %d", seed);
        const int length = seed % 4 ? random_between(1, 40) : 1500, experts = RANDOM_CHOICE(((int[]){1, 7, 300}));
        const int tokens = length * random_between(1, 3), top_k = random_between(3, 5), stride = top_k + seed % 3;
        moe_expert_counts_params p = {tokens,          experts, top_k, one_in(2) ? length : 0, .ids_stride = stride,
                                      .add = one_in(2)};
        const bool wide = seed % 2, masked = one_in(2);
        const size_t bytes = (size_t)moe_sequences(tokens, p.sequence_length) * experts * 4;
        int64_t *ids64 = host_zeros(tokens * stride * 8);
        int32_t *ids32 = host_zeros(tokens * stride * 4), *want = host_filled(bytes, p.add ? 1 : 0);
        bool *finished = host_zeros(tokens);
        for (int t = 0; t < tokens; t++) {
            finished[t] = masked && one_in(3);
            for (int i = t * stride; i < t * stride + top_k; i++) {
                ids32[i] = random_id(experts), ids64[i] = ids32[i] + (wide && one_in(9) ? (int64_t)1 << 32 : 0);
                if (!finished[t] && ids64[i] >= 0 && ids64[i] < experts)
                    want[(p.sequence_length ? t / length * experts : 0) + ids64[i]]++;
            }
        }
        p.ids = wide ? to_device(ids64, tokens * stride * 8) : to_device(ids32, tokens * stride * 4);
        p.finished = masked ? to_device(finished, tokens) : NULL;
        p.counts = device_filled(bytes, 1);
        expect_ok((wide ? expert_counts_i64 : expert_counts_i32)(&p, default_launch));
        expect_same_bytes(to_host(p.counts, bytes), want, bytes);
        release_buffers();
    }
}

Test(counts, no_tokens_give_zeros) {
    const moe_expert_counts_params p = {.experts = 3, .top_k = 2, .counts = device_poisoned(12)};
    expect_ok(expert_counts_i32(&p, default_launch));
    expect_same_bytes(to_host(p.counts, 12), host_zeros(12), 12);
}

Test(update_bias, moves_each_expert_towards_the_exact_mean) {
    enum { EXPERTS = 99 };
    int32_t counts[EXPERTS];
    float want[EXPERTS];
    for (int e = 0; e < EXPERTS; e++) counts[e] = INT32_MAX - e % 3, want[e] = (float)e;
    const moe_update_bias_params p = {EXPERTS, to_device(counts, sizeof counts), to_device(want, sizeof want), 0.25F};
    for (int e = 0; e < EXPERTS; e++) want[e] += 0.25F * (float)(e % 3 - 1);
    expect_ok(update_bias(&p, default_launch));
    expect_same_bytes(to_host(p.select_bias, sizeof want), want, sizeof want);
}

static double random_weight(bool ties) {
    if (one_in(30)) return RANDOM_CHOICE(((double[]){NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-39}));
    return ties ? random_between(-1, 2) : random_normal();
}

static void *ids_of_size(size_t size, int32_t *ids, int count) {
    int64_t *wide = host_zeros(count * sizeof *wide);
    for (int i = 0; i < count; i++) wide[i] = ids[i];
    return size == sizeof *wide ? (void *)wide : ids;
}

UNDER_SEVERAL_SCHEDULES(capacity) {
    for (int seed = first_seed; seed < first_seed + 10; seed++) {
        random_seed(seed);
        describe_case("seed %d", seed);
        const int tokens = seed % 10 ? random_between(1, 400) : 3000, top_k = 3, slots = tokens * top_k;
        const int experts = random_between(1, 6), stride = top_k + seed % 2;
        const number_type type = one_in(2) ? F32 : BF16;
        const bool ties = one_in(2);
        int32_t *ids = host_zeros(tokens * stride * 4), *kept = host_zeros(slots * 4);
        void *weights = host_zeros(tokens * stride * number_size(type));
        double *values = host_zeros(slots * sizeof *values);
        for (int slot = 0; slot < slots; slot++) {
            const int place = slot / top_k * stride + slot % top_k;
            kept[slot] = ids[place] = random_id(experts);
            number_store(type, weights, place, random_weight(ties));
            values[slot] = number_load(type, weights, place);
        }
        moe_capacity_params p = {tokens, experts, top_k, random_between(1, slots / 3), .stride = stride};
        const size_t id_size = type == F32 ? 4 : 8, id_bytes = tokens * stride * id_size;
        p.ids = to_device(ids_of_size(id_size, ids, tokens * stride), id_bytes);
        p.weights = to_device(weights, tokens * stride * number_size(type));
        p.workspace = device_unwritten(p.workspace_bytes = moe_capacity_workspace_bytes(&p));
        expect_ok((type == F32 ? capacity_f32 : capacity_bf16)(&p, default_launch));

        reference_capacity(kept, values, slots, experts, p.capacity);
        for (int slot = 0; slot < slots; slot++) ids[slot / top_k * stride + slot % top_k] = kept[slot];
        expect_same_bytes(to_host(p.ids, id_bytes), ids_of_size(id_size, ids, tokens * stride), id_bytes);
        release_buffers();
    }
}
