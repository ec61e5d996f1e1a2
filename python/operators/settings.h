// The runs of arguments that several operators share. Each macro is a piece of a schema, with its reader beside it.
// PyTorch allows 64 arguments, and the layer has 63.
#pragma once

#include "call.h"

// clang-format off
#define SCORING "int top_k, str score, bool renormalize, float scale, float epsilon, float soft_cap, Tensor? logit_bias"
#define ROUTING SCORING ", int groups, int top_groups, str group_score, Tensor? select_bias, Tensor? given_ids"

#define WEIGHTS(name, Tensor, None, zero) \
    Tensor " " name None ", Tensor? " name "_bias" None ", Tensor? " name "_scales" None ", Tensor? " name "_zeros" None \
    ", Tensor? " name "_shifts" None ", Tensor? " name "_global_scales" None ", str? " name "_format" None \
    ", int " name "_group" zero
#define PROJECTION(name) WEIGHTS(name, "Tensor", "", "")
#define OPTIONAL_PROJECTION(name) WEIGHTS(name, "Tensor?", "=None", "=0")
#define EXPERTS PROJECTION("up") ", " PROJECTION("down") ", str activation, str gate_up, float limit"
// clang-format on

constexpr words score_words = {"softmax", "topk_softmax", "sigmoid", "sqrt_softplus"};
constexpr words gate_words = {"concat", "interleaved", "none"};

// `gating` has its count of experts already.
void read_scoring(call &c, moe_gating_params &gating);
// The layer's given_ids are int32, and gating's own int64.
void read_routing(call &c, moe_gating_params &gating, const shape &tokens, dtypes id_types);

// A PROJECTION's arguments, not yet checked against any shape.
struct stored_weights {
    tensor data, bias, scales, zeros, shifts, global_scales;
    moe_expert_weights format; // with no pointers

    int32_t in() const;
};
stored_weights read_weights(call &c);
// `type` is that of the tokens. A down projection is like an up projection with no gate.
moe_expert_weights checked_weights(call &c, const stored_weights &stored, moe_weights_shape sizes, dtype type);

struct expert_weights {
    int32_t count, hidden, intermediate;
    moe_expert_weights up, down;
    moe_activation activation;

    int32_t projected() const { return int32_t(moe_activation_inputs(activation, intermediate)); }
};
expert_weights checked_experts(call &c, const stored_weights &up, const stored_weights &down, moe_activation activation,
                               int32_t hidden, dtype type);
expert_weights read_experts(call &c, const tensor &x);

// Gradients that are not wanted come back as tensors of no elements.
#define WANTED "bool want_x, bool want_up, bool want_up_bias, bool want_down, bool want_down_bias"
tensor output_if(call &c, bool wanted, dtype type, const shape &sizes);
// Takes two of WANTED's flags, and gives two results.
moe_expert_grads output_grads(call &c, dtype type, int32_t experts, int32_t out, int32_t in);
