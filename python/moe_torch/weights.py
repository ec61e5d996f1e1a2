"""Making expert weights at load time: in another format, from another layout, or for a tensor-parallel rank."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor

from .library import call, ops
from .settings import Experts, Format, GateLayout, Quantized, Weights, weights_arguments

RESULTS_A_PROJECTION = 8


def weights_and_bias(results: Sequence[Any]) -> tuple[Weights, Tensor | None]:
    data, bias, scales, zeros, shifts, global_scales, format, group = results
    if format is None:
        return data, bias
    signed = format.endswith("_signed")
    return Quantized(format.removesuffix("_signed"), data, scales, group, zeros, shifts, global_scales, signed), bias


def map_projections(experts: Experts, change: Callable[[Weights, GateLayout], Weights]) -> Experts:
    shared = experts.shared
    if shared is not None:
        shared = replace(shared, up=change(shared.up, experts.gate_up), down=change(shared.down, "none"))
    return replace(experts, up=change(experts.up, experts.gate_up), down=change(experts.down, "none"), shared=shared)


def half_type(*candidates: Weights | None) -> str:
    dtype = next((tensor.dtype for tensor in candidates if isinstance(tensor, Tensor)), torch.bfloat16)
    if dtype not in (torch.bfloat16, torch.float16):
        raise TypeError(f"experts has tensors of {dtype}; they must be torch.bfloat16 or torch.float16")
    return str(dtype)


@torch.no_grad()
def quantize(
    experts: Experts, format: Format, group: int = 0, scale_dtype: torch.dtype | None = None, zero_points: bool = False
) -> Experts:
    """Rounds to nearest. `group` and `zero_points` are for the integer formats, whose scales default to 16 bits."""

    def change(weights: Weights, gate_up: GateLayout) -> Weights:
        dtype = half_type(weights)
        scales = str(scale_dtype) if scale_dtype else dtype if format in ("int4", "int8") else None
        source = *weights_arguments(weights, None), gate_up, dtype
        return weights_and_bias(call(ops.quantize_weights.default, *source, format, group, scales, zero_points))[0]

    return map_projections(experts, change)


def dequantize(experts: Experts, dtype: torch.dtype = torch.bfloat16) -> Experts:
    """Weights that are not quantised stay as they are."""

    def change(weights: Weights, gate_up: GateLayout) -> Weights:
        if not isinstance(weights, Quantized):
            return weights
        with torch.no_grad():
            return call(ops.dequantize_weights.default, *weights_arguments(weights, None), gate_up, str(dtype))

    return map_projections(experts, change)


@torch.no_grad()
def convert(
    layout: Literal["gptq", "gptq_v2", "awq", "q8_0", "q4_k"],
    codes: Tensor,
    scales: Tensor | None = None,
    zeros: Tensor | None = None,
    bits: int = 0,
    group: int = 0,
    g_idx: Tensor | None = None,
) -> Quantized:
    """A projection from stacked tensors, as moe/api/weights.h lists them. GGUF's are [experts, out, bytes]."""
    act_order = False
    if g_idx is not None:
        inputs = torch.arange(g_idx.size(-1), device=g_idx.device)
        act_order = bool((g_idx != inputs // (group or len(inputs))).any())
    weights, _ = weights_and_bias(
        call(ops.convert_weights.default, layout, codes, bits, group, act_order, scales, zeros)
    )
    return weights


@torch.no_grad()
def shard(experts: Experts, rank: int, ranks: int) -> Experts:
    """A tensor-parallel rank's share of every expert's channels. The ranks' results add up to the whole layer's."""

    def cut(whole: Any) -> Any:
        both = *weights_arguments(whole.up, whole.up_bias), *weights_arguments(whole.down, whole.down_bias)
        dtype = half_type(whole.up, whole.up_bias, whole.down_bias)
        results = call(ops.shard_weights.default, *both, experts.gate_up, dtype, rank, ranks)
        up, up_bias = weights_and_bias(results[:RESULTS_A_PROJECTION])
        down, down_bias = weights_and_bias(results[RESULTS_A_PROJECTION:])
        return replace(whole, up=up, down=down, up_bias=up_bias, down_bias=down_bias)

    return replace(cut(experts), shared=None if experts.shared is None else cut(experts.shared))
