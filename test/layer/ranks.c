/* Every way to shard a layer. The ranks' outputs must sum to the reference of one rank that holds everything. */
#include "instances/weights.h"
#include "layer/fixture.h"
#include "support/memory.h"
#include "support/random.h"

#include <string.h>

TestSuite(ranks, .init = shrink_chip);

enum { EXPERTS = 6 };

typedef struct all_reduce {
    layer_fixture whole;
    double *sums, *bounds;
} all_reduce;

static all_reduce begin(layer_case c) {
    const size_t bytes = sizeof(double) * c.gating.tokens * c.hidden;
    return (all_reduce){make_layer(c), host_zeros(bytes), host_zeros(bytes)};
}

/* `rank` has its host params. Each rank rounds on its own, so the bounds add up too. */
static void add_rank(all_reduce *total, layer_fixture rank, bool routed) {
    upload_layer(&rank);
    if (routed) {
        const moe_routed_layer_params p = routed_params(&rank);
        expect_ok(layer_instances[rank.is.precision].routed(&p, default_launch));
    } else {
        expect_ok(call_layer(&rank, default_launch));
    }
    const void *out = to_host(rank.device.out, layer_out_bytes(&rank));
    const double *bounds = reference_of(&rank).bounds;
    for (int i = 0; i < rank.is.gating.tokens * rank.is.hidden; i++) {
        total->sums[i] += number_load(layer_type(&rank.is), out, i);
        total->bounds[i] += bounds[i];
    }
}

static void expect_whole_layer(const all_reduce *total) {
    const double *want = reference_of(&total->whole).values;
    for (int i = 0; i < total->whole.is.gating.tokens * total->whole.is.hidden; i++)
        expect(is_close(total->sums[i], want[i], total->bounds[i]), "element %d sums to %.7g, not %.7g within %.3g", i,
               total->sums[i], want[i], total->bounds[i]);
    release_buffers();
}

/* The parts of `array` for `count` experts, and then for the fused shared ones. */
static const void *parts_of(const void *array, size_t bytes, const int32_t *experts, int count, int shared) {
    char *parts = array ? host_zeros(bytes * (count + shared)) : NULL;
    for (int i = 0; array && i < count + shared; i++)
        memcpy(parts + i * bytes, (const char *)array + (i < count ? experts[i] : EXPERTS + i - count) * bytes, bytes);
    return parts;
}

static void keep_experts(moe_expert_weights *w, weights_shape shape, const int32_t *experts, int count, int shared) {
    const weights_layout layout = weights_layout_of(w, shape);
    w->data = parts_of(w->data, layout.expert_stride * layout.bits / 8, experts, count, shared);
    w->scales = parts_of(w->scales, layout.scale_rows * layout.groups * layout.scale_bytes, experts, count, shared);
    w->bias = parts_of(w->bias, shape.out * sizeof(uint16_t), experts, count, shared);
}

static layer_fixture holding(layer_fixture rank, const int32_t *experts, int count) {
    moe_layer_params *p = &rank.host;
    const number_type type = layer_type(&rank.is);
    const int shared = p->gating.shared_experts;
    keep_experts(&p->up, up_weights_shape(type, 1, p->hidden, p->intermediate, p->activation.gate), experts, count,
                 shared);
    keep_experts(&p->down, down_weights_shape(type, 1, p->hidden, p->intermediate), experts, count, shared);
    p->gating.local_experts = count;
    return rank;
}

/* The bits of `variant` choose the options. */
enum { VARIANTS = 16 };
static layer_case block_with_everything(int variant) {
    layer_case c = small_layer(variant & 1 ? LAYER_FP8 : LAYER_BF16, variant & 2 ? 5 : 13, EXPERTS, 3);
    c.hidden = 32, c.gating.scale = 1.5F, c.gating.shared_experts = 1, c.weight_input = variant & 4;
    c.shared.intermediate = 48, c.shared.gate = c.residual = c.bias = true, c.router = ROUTER_16_BIT;
    return c;
}
static bool is_routed(int variant) { return variant & 8; }

Test(ranks, ranges) {
    static const int32_t in_order[EXPERTS] = {0, 1, 2, 3, 4, 5}, starts[] = {0, 1, 4, EXPERTS};
    for (int variant = 0; variant < VARIANTS; variant++) {
        all_reduce total = begin(block_with_everything(variant));
        for (int r = 0; r + 1 < COUNT(starts); r++) {
            layer_fixture rank = holding(total.whole, in_order + starts[r], starts[r + 1] - starts[r]);
            rank.host.gating.first_expert = starts[r];
            add_rank(&total, rank, is_routed(variant));
        }
        expect_whole_layer(&total);
    }
}

static void check_placement(const int32_t *placement, int places, int ranks, int replica_maps) {
    for (int variant = 0; variant < VARIANTS; variant++) {
        all_reduce total = begin(block_with_everything(variant));
        for (int first = 0; first < places; first += places / ranks) {
            layer_fixture rank = holding(total.whole, placement + first, places / ranks);
            int32_t *map = host_zeros(sizeof(int32_t[EXPERTS]) * (replica_maps + 1));
            rank.host.gating.expert_map = map, rank.host.gating.replica_maps = replica_maps;
            expect_ok(moe_fill_expert_map(&rank.host.gating, placement, places, first, map));
            add_rank(&total, rank, is_routed(variant));
        }
        expect_whole_layer(&total);
    }
}

Test(ranks, maps) { check_placement((const int32_t[]){5, 1, 3, 4, 0, 2}, 6, 2, 0); }

/* Expert 0, whose rank adds the residual, has two copies. */
Test(ranks, replicas) { check_placement((const int32_t[]){5, 1, 3, 0, 4, 0, 2, 3}, 8, 2, 2); }

/* Through the device, as an engine would at load time. It gives the rank's width. */
static int32_t slice(const layer_fixture *layer, int experts, int32_t width, moe_expert_weights *up,
                     moe_expert_weights *down, int rank, int ranks) {
    const number_type type = layer_type(&layer->is);
    const int hidden = layer->host.hidden;
    const moe_gate_layout gate = layer->host.activation.gate;
    moe_shard_weights_params p = {experts,
                                  hidden,
                                  width,
                                  gate,
                                  weights_to_device(up, up_weights_shape(type, experts, hidden, width, gate)),
                                  weights_to_device(down, down_weights_shape(type, experts, hidden, width)),
                                  .rank = rank,
                                  .ranks = ranks};
    p.out_bytes = moe_shard_weights_bytes(&p);
    p.out = device_poisoned(p.out_bytes);
    expect_ok(shard_weights(&p, default_launch));
    const moe_shard shard = moe_shard_weights_result(&p);
    *up = weights_to_host(&shard.up, up_weights_shape(type, experts, hidden, shard.intermediate, gate));
    *down = weights_to_host(&shard.down, down_weights_shape(type, experts, hidden, shard.intermediate));
    return shard.intermediate;
}

static void slice_shared_expert(layer_fixture *layer, int rank, int ranks) {
    moe_shared_expert *shared = &layer->host.shared;
    shared->intermediate = slice(layer, 1, shared->intermediate, &shared->up, &shared->down, rank, ranks);
    shared->sliced = true;
}

/* The cuts fall inside blocks and groups. Ranks would quantise activations in other blocks than one rank does, so FP8
 * is weight-only here. */
Test(ranks, tensor_parallel_slices_in_every_format) {
    for (int i = 0; i < 2 * LAYER_PRECISIONS; i++) {
        random_seed(i);
        layer_case c = small_layer(i / 2, i % 2 ? 3 : 10, 3, 2);
        c.recipe = random_weights_recipe(layer_instances[c.precision].format);
        c.hidden = 32, c.intermediate = 288, c.shared.intermediate = 160;
        c.shared.gate = c.residual = c.bias = c.weight_only = true;
        all_reduce total = begin(c);
        for (int r = 0; r < 4; r++) {
            layer_fixture rank = total.whole;
            rank.host.intermediate = slice(&rank, 3, c.intermediate, &rank.host.up, &rank.host.down, r, 4);
            slice_shared_expert(&rank, r, 4);
            if (r > 0) rank.host.residual = NULL;
            add_rank(&total, rank, false);
        }
        expect_whole_layer(&total);
    }
}

/* As vLLM runs DeepSeek: whole routed experts, and a slice of the shared one, on each rank. */
Test(ranks, ranges_beside_a_sliced_shared_expert) {
    static const int32_t in_order[EXPERTS] = {0, 1, 2, 3, 4, 5};
    for (int variant = 0; variant < VARIANTS; variant += 2) {
        all_reduce total = begin(block_with_everything(variant));
        for (int r = 0; r < 2; r++) {
            layer_fixture rank = holding(total.whole, in_order + 3 * r, 3);
            rank.host.gating.first_expert = 3 * r;
            slice_shared_expert(&rank, r, 2);
            add_rank(&total, rank, is_routed(variant));
        }
        expect_whole_layer(&total);
    }
}

Test(ranks, a_map_with_shared_experts_must_say_how_many_are_local) {
    layer_fixture layer = make_layer(block_with_everything(0));
    moe_routed_layer_params routed = routed_params(&layer);
    routed.gating.expert_map = layer.device.gating.expert_map = device_filled(sizeof(int32_t[EXPERTS]), 0);
    expect_refusal(call_layer(&layer, default_launch), "local_experts");
    expect_refusal(routed_layer_bf16(&routed, default_launch), "local_experts");
}
