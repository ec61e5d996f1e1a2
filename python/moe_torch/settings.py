"""What describes a layer. The names are those of moe/api/, and the words those of a case's config.

Each `arguments` method follows a piece of the operators' schemas: see operators/settings.h.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

Score = Literal["softmax", "topk_softmax", "sigmoid", "sqrt_softplus"]
Function = Literal["silu", "gelu", "gelu_tanh", "relu2", "gpt_oss", "situ"]
GateLayout = Literal["concat", "interleaved", "none"]
Format = Literal["fp8_block", "fp8_fused_block", "fp8_row", "fp8_tensor", "mxfp4", "nvfp4", "int4", "int8"]


@dataclass(frozen=True)
class Routing:
    top_k: int
    score: Score = "softmax"
    renormalize: bool = False
    scale: float = 1.0
    groups: int = 1
    top_groups: int = 1
    group_score: Literal["max", "top2"] = "max"
    select_bias: Tensor | None = None  # [experts]
    epsilon: float = 0.0  # added to the sum that renormalizes
    soft_cap: float = 0.0
    logit_bias: Tensor | None = None  # [experts]; unlike select_bias, it reaches the weights
    given_ids: Tensor | None = None  # [..., top_k], in place of a selection

    def __post_init__(self) -> None:
        if self.scale == 0:
            raise ValueError("scale must not be 0, which the library would take for 1")

    def arguments(self) -> tuple[Any, ...]:
        scoring = self.top_k, self.score, self.renormalize, self.scale, self.epsilon, self.soft_cap, self.logit_bias
        return *scoring, self.groups, self.top_groups, self.group_score, self.select_bias, self.given_ids


@dataclass(frozen=True)
class Router:
    """In place of logits. Both tensors have the tokens' type, or both are f32. The logits are f32."""

    weight: Tensor  # [experts, hidden]
    bias: Tensor | None = None


def as_bytes(tensor: Tensor) -> Tensor:
    """PyTorch's stable ABI has no names for these two types."""
    return tensor.view(torch.uint8) if tensor.dtype in (torch.float8_e8m0fnu, torch.float4_e2m1fn_x2) else tensor


@dataclass(frozen=True)
class Quantized:
    """A projection of every expert, as moe/api/formats.h lays it out. It has no gradient."""

    format: Format
    codes: Tensor  # [experts, out, in]: float8_e4m3fn, or else packed into bytes or int32, the first code lowest
    scales: Tensor  # [experts, rows of scales, groups]. Bytes are E8M0, or in NVFP4 E4M3
    group: int = 0  # the integer formats: inputs that share a scale, or 0 for a whole row
    zeros: Tensor | None = None  # int32 [experts, out * bits / 32, groups]
    shifts: Tensor | None = None  # like scales
    global_scales: Tensor | None = None  # NVFP4: f32 [experts, 2] for a gate and up, else [experts]
    signed_codes: bool = False  # two's complement, in place of a zero of 8 or 128


Weights: TypeAlias = Tensor | Quantized
FP8_BLOCK = 128


def block_fp8(codes: Tensor, scales: Tensor, halves: int) -> Quantized:
    """The rows of scales tell whether gate and up were quantised apart, or as one matrix."""
    apart = scales.size(1) == halves * -(codes.size(1) // halves // -FP8_BLOCK)
    return Quantized("fp8_block" if apart else "fp8_fused_block", codes, scales)


def weights_arguments(weights: Weights, bias: Tensor | None) -> tuple[Any, ...]:
    if not isinstance(weights, Quantized):
        return weights, bias, None, None, None, None, None, 0
    arrays = as_bytes(weights.codes), bias, as_bytes(weights.scales), weights.zeros, weights.shifts
    return *arrays, weights.global_scales, weights.format + "_signed" * weights.signed_codes, weights.group


@dataclass(frozen=True)
class SharedExpert:
    """An expert of its own width that every token visits, with the activation of the others."""

    up: Weights  # as in Experts, with a first axis of 1
    down: Weights
    up_bias: Tensor | None = None
    down_bias: Tensor | None = None
    gate: Tensor | None = None  # [hidden]: the result is times sigmoid(gate . token)
    sliced: bool = False  # each rank holds a slice of its width. Otherwise only the rank with expert 0 adds it

    def arguments(self) -> tuple[Any, ...]:
        up, down = weights_arguments(self.up, self.up_bias), weights_arguments(self.down, self.down_bias)
        return *up, *down, self.gate, self.sliced


@dataclass(frozen=True)
class Experts:
    up: Weights  # [experts, 2 * intermediate, hidden], or half the rows with no gate
    down: Weights  # [experts, hidden, intermediate]
    up_bias: Tensor | None = None
    down_bias: Tensor | None = None
    activation: Function = "silu"
    gate_up: GateLayout = "concat"
    limit: float = 0.0

    # With either, these are some of the model's experts, and a layer gives this rank's share of the sum.
    first_expert: int | None = None
    expert_map: Tensor | None = None  # [the model's experts], or a row for each replica: a local id, or -1

    shared: SharedExpert | None = None
    shared_experts: int = 0  # or so many of the last experts here, which every token visits with shared_weight
    shared_weight: float = 1.0
    weight_input: bool = False  # the routing weight multiplies an expert's input (Llama-4)
    weight_only: bool = False  # FP8 weights meet unquantised tokens at any batch size

    def __post_init__(self) -> None:
        if self.shared_weight == 0:
            raise ValueError("shared_weight must not be 0, which the library would take for 1")

    @property
    def count(self) -> int:
        """Of the routed experts here."""
        return (self.down.codes if isinstance(self.down, Quantized) else self.down).size(0) - self.shared_experts

    def arguments(self) -> tuple[Any, ...]:
        up, down = weights_arguments(self.up, self.up_bias), weights_arguments(self.down, self.down_bias)
        return *up, *down, self.activation, self.gate_up, self.limit

    def placement(self) -> tuple[Any, ...]:
        shared_weight = self.shared_weight if self.shared_experts else 0.0
        return self.first_expert, self.expert_map, self.shared_experts, shared_weight, self.weight_input


def kind_of(weights: Weights) -> str | None:
    """Weights of one kind share their kernels."""
    return weights.format.partition("_")[0] if isinstance(weights, Quantized) else None


def needs_grad(*inputs: Weights | None) -> bool:
    return torch.is_grad_enabled() and any(isinstance(tensor, Tensor) and tensor.requires_grad for tensor in inputs)
