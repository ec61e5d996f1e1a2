"""The experts modules of Transformers, as Experts."""

import torch
from torch import Tensor, nn
from transformers.integrations.moe import _default_apply_gate

from ..settings import FP8_BLOCK, Experts, Format, Function, GateLayout, Quantized, Weights, block_fp8
from .families import UnsupportedModelError

GPT_OSS_ALPHA = 1.702

FUNCTIONS: dict[str, Function] = {
    "silu": "silu",
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "ReLUSquaredActivation": "relu2",
}


def activation_of(module: nn.Module) -> tuple[Function, GateLayout, float]:
    kind, gated = type(module).__name__, up_name(module) == "gate_up_proj"
    if kind == "GptOssExperts":
        return "gpt_oss", "interleaved", module.limit
    if kind == "FP8Experts" and module.swiglu_alpha == GPT_OSS_ALPHA:
        return "gpt_oss", "concat", module.limit
    own_gate = getattr(type(module), "_apply_gate", _default_apply_gate) is not _default_apply_gate
    if own_gate and kind != "DeepseekV4Experts" and (kind != "FP8Experts" or module.swiglu_alpha is not None):
        raise UnsupportedModelError(f"{kind} has a gate function of its own")
    name = getattr(module.act_fn, "__name__", type(module.act_fn).__name__)
    if name not in FUNCTIONS:
        raise UnsupportedModelError(f"the activation of {kind} is {name}, which the kernels lack")
    return FUNCTIONS[name], "concat" if gated else "none", (module.limit or 0.0) if own_gate and gated else 0.0


def experts_modules(model: nn.Module) -> dict[str, nn.Module]:
    return {name: module for name, module in model.named_modules() if hasattr(module, "is_transposed")}


def up_name(module: nn.Module) -> str:
    return "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj"


def fine_grained(module: nn.Module, codes: Tensor, scales: Tensor, halves: int) -> Quantized:
    """From Transformers' own FP8 modules, whose experts may be FP4."""
    if codes.dtype == torch.int8:
        return Quantized("mxfp4", codes, scales)
    if module.block_size is None:
        return Quantized("fp8_tensor", codes, scales)
    if tuple(module.block_size) != (FP8_BLOCK, FP8_BLOCK):
        raise UnsupportedModelError(f"FP8 blocks of {list(module.block_size)} are not supported, only of {FP8_BLOCK}")
    return block_fp8(codes, scales, halves)


def compressed(module: nn.Module, name: str, format: Format, group: int) -> Quantized:
    """From the tensors that quantizers.py declares."""
    packed = getattr(module, f"{name}_packed", None)
    codes, scales = getattr(module, name) if packed is None else packed, getattr(module, f"{name}_scale")
    zeros, overall = getattr(module, f"{name}_zero_point", None), getattr(module, f"{name}_global_factor", None)
    return Quantized(format, codes, scales, group, zeros, None, overall, signed_codes=codes.dtype == torch.int8)


def weights_of(module: nn.Module, name: str) -> Weights:
    stored = module._parameters
    if f"{name}_scales" in stored:
        return Quantized("mxfp4", stored[f"{name}_blocks"].flatten(2), stored[f"{name}_scales"])
    if f"{name}_scale" in stored:
        return compressed(module, name, *module.moe_format)
    weights = getattr(module, name)
    if f"{name}_scale_inv" in stored and weights.element_size() == 1:
        return fine_grained(module, weights, stored[f"{name}_scale_inv"], 2 if name == "gate_up_proj" else 1)
    return weights.mT if type(module).__name__ == "Llama4TextExperts" or module.is_transposed else weights


def experts_of(module: nn.Module) -> Experts:
    """Views of the module's parameters."""
    up = up_name(module)
    up_bias, down_bias = getattr(module, f"{up}_bias", None), getattr(module, "down_proj_bias", None)
    return Experts(weights_of(module, up), weights_of(module, "down_proj"), up_bias, down_bias, *activation_of(module))


def store_rows_contiguously(module: nn.Module) -> None:
    """The kernels read [out, in]. This reorders the memory once, and leaves shapes and values as they were."""
    if module.is_transposed and not torch.compiler.is_compiling():
        for name in up_name(module), "down_proj":
            weight = module._parameters.get(name)
            if weight is not None and not weight.mT.is_contiguous():
                with torch.inference_mode(weight.is_inference()):
                    weight.data = weight.data.mT.contiguous().mT
