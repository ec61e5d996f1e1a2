/* A layer on random operands, held against reference/layer.h. Most tests need only check_layer. */
#pragma once

#include "instances/layer.h"
#include "support/capture.h"
#include "support/expect.h"
#include "support/weights.h"

/* The instantiations. T is bf16 unless the name says f16. */
typedef enum layer_precision {
    LAYER_BF16,
    LAYER_F16,
    LAYER_FP8,
    LAYER_F16_FP8,
    LAYER_MXFP4,
    LAYER_NVFP4,
    LAYER_F16_INT4,
    LAYER_INT8,
    LAYER_PRECISIONS,
} layer_precision;

typedef moe_status layer_launcher(const moe_layer_params *, moe_launch);

typedef struct layer_instance {
    number_type type;
    moe_weight_format format, shared_format;
    layer_launcher *gated, *routed; /* the second may be null */
    size_t id_size;                 /* of the routed one */
} layer_instance;

extern const layer_instance layer_instances[LAYER_PRECISIONS];

typedef struct layer_case {
    layer_precision precision;
    moe_gating_params
        gating; /* sizes and options. Of the arrays only expert_map, finished and live_tokens: the host's */
    int hidden, intermediate;
    moe_activation activation;
    weights_recipe recipe; /* the format's options; `precision` gives the format, and `bias` the bias */
    bool weight_input, batch_invariant, weight_only, bias, select_bias, addend, addend_factors, residual;
    enum { GIVEN_LOGITS, ROUTER_16_BIT, ROUTER_F32 } router; /* with a bias if the experts have one */
    struct {
        int intermediate;
        bool gate, sliced;
    } shared;
    bool returns_routing; /* ids and weights are the caller's */
    bool skewed;          /* with given logits, every token prefers the same few experts */
    bool repeats_ids;     /* given ids, from only two experts */
    int nan_tokens;       /* the last ones: all NaN, as a graph's padding may be */
    int gap;              /* elements after each row of in, out, addend and residual */
    uint32_t launch_flags;
} layer_case;

/* The params twice, with host and with device pointers. Only the device's have outputs and a workspace. */
typedef struct layer_fixture {
    layer_case is;
    moe_layer_params host, device;
} layer_fixture;

static inline number_type layer_type(const layer_case *c) { return layer_instances[c->precision].type; }

/* 64 x 32 wide, with renormalized softmax routing. */
layer_case small_layer(layer_precision precision, int tokens, int experts, int top_k);

/* Every option at random. */
layer_case random_layer(layer_precision precision, int tokens);

layer_fixture make_layer(layer_case c);

/* For a test that has changed `host`, or made its own: a fresh copy of everything on the device. */
void upload_layer(layer_fixture *layer);

/* New logits and tokens in the same buffers. It also poisons the output and the workspace. */
void renew_inputs(layer_fixture *layer);

moe_status call_layer(const layer_fixture *layer, moe_launch launch);
capture capture_layer(const layer_fixture *layer);

/* The routed call that should give the same output, in the same `out`: global ids, and weights that are not scaled. */
moe_routed_layer_params routed_params(const layer_fixture *layer);

/* The whole of `out`, gaps and all. */
size_t layer_out_bytes(const layer_fixture *layer);

/* Both [tokens, hidden]. A right output is within `bounds` of `values`. */
typedef struct layer_reference {
    int32_t *ids;
    float *weights;
    double *values, *bounds;
} layer_reference;

layer_reference reference_of(const layer_fixture *layer);

/* The output, and any routing that the layer returns, against the reference, element by element. */
void expect_reference_layer(const layer_fixture *layer);

/* All of those; then it releases every buffer. */
capture check_layer(layer_case c);

/* A small emulated chip gives each block several tiles, in a small layer. For a suite's `init`. */
void shrink_chip(void);
int chip_architecture(void);
