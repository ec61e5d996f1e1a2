"""Importing this registers the implementation: from_pretrained(name, experts_implementation="moe")."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

import moe_torch

from . import quantizers
from .blocks import fuse_blocks
from .families import FAMILIES, UnsupportedModelError
from .modules import experts_modules, experts_of, store_rows_contiguously

__all__ = ["FAMILIES", "UnsupportedModelError", "experts_modules", "experts_of", "fuse_blocks"]


def experts_forward(module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    store_rows_contiguously(module)
    experts, device = experts_of(module), hidden_states.device.type
    # Under autocast, the norm before may hand over f32, and the weights may be f32 too.
    dtype = experts.up.dtype if isinstance(experts.up, Tensor) else hidden_states.dtype
    if dtype == torch.float32 and torch.is_autocast_enabled(device):
        dtype = torch.get_autocast_dtype(device)
        arrays = {name: getattr(experts, name) for name in ("up", "down", "up_bias", "down_bias")}
        experts = replace(experts, **{name: a.to(dtype) for name, a in arrays.items() if isinstance(a, Tensor)})
    return moe_torch.run_experts(hidden_states.to(dtype), top_k_index, top_k_weights, experts).to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register("moe", experts_forward)
ALL_FP8_EXPERTS_FUNCTIONS.register("moe", experts_forward)
quantizers.register()
