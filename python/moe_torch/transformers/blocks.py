"""Runs a whole MoE block as one layer call: its router, its experts and its shared expert."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

import moe_torch

from ..settings import FP8_BLOCK, Router, SharedExpert, Weights, kind_of
from .families import FAMILIES, UnsupportedModelError
from .modules import experts_of, fine_grained, store_rows_contiguously


def child(module: nn.Module, *names: str) -> Any:
    return next((module._modules[name] for name in names if name in module._modules), None)


def arrays_of(linear: nn.Module) -> list[str]:
    """The parameters of a layer that the kernels can read, or none."""
    if getattr(linear, "bias", None) is not None or hasattr(linear, "quantization_scheme"):
        return []
    if type(linear).__name__ == "FP8Linear" and tuple(linear.block_size or ()) == (FP8_BLOCK, FP8_BLOCK):
        return ["weight", "weight_scale_inv"]
    return ["weight"] if type(linear) is nn.Linear else []


def join(linears: list[nn.Module], name: str) -> Tensor:
    """Their parameters of that name as one matrix [1, rows, columns], of which each becomes a view."""
    parameters = [getattr(linear, name) for linear in linears]
    with torch.inference_mode(parameters[0].is_inference()):
        joined = torch.cat([parameter.data for parameter in parameters])
        for parameter, view in zip(parameters, joined.chunk(len(parameters)), strict=True):
            parameter.data = view
    return joined[None]


def joined_weights(linears: list[nn.Module]) -> Weights:
    weights, *scales = (join(linears, name) for name in arrays_of(linears[0]))
    return fine_grained(linears[0], weights, scales[0], len(linears)) if scales else weights


def shared_expert_of(mlp: nn.Module, gate: nn.Module | None) -> SharedExpert | None:
    """None if the kernels cannot read it."""
    up, down = [mlp._modules[name] for name in ("gate_proj", "up_proj") if name in mlp._modules], [mlp.down_proj]
    if not all(arrays_of(linear) and arrays_of(linear) == arrays_of(up[0]) for linear in up + down):
        return None
    if gate is not None and arrays_of(gate) != ["weight"]:
        return None
    return SharedExpert(joined_weights(up), joined_weights(down), gate=None if gate is None else gate.weight[0])


def addresses(module: nn.Module) -> list[Any]:
    """Of all its parameters. It runs on every call, where module.parameters() is too slow."""
    own = [parameter.data_ptr() for parameter in module._parameters.values() if parameter is not None]
    return own + [addresses(inner) for inner in module._modules.values() if inner is not None]


class FusedForward:
    """Stands in for a block's forward, and leaves the block its modules, its parameters and their names."""

    def __init__(self, block: nn.Module) -> None:
        self.block, self.stock, self.config = block, block.forward, block.experts.config
        self.routing = FAMILIES[self.config.model_type](self.config)
        self.take_views()

    @torch.no_grad()
    def take_views(self) -> None:
        """They follow changes in place, and are taken again once a parameter is moved, replaced or added."""
        block = self.block
        self.fused = can_fuse(block)
        if self.fused:
            self.router, self.shared = child(block, "gate", "router"), child(block, "shared_expert", "shared_experts")
            self.shared_gate = child(block, "shared_expert_gate")
            store_rows_contiguously(block.experts)
            self.experts = experts_of(block.experts)
            shared = None if self.shared is None else shared_expert_of(self.shared, self.shared_gate)
            if shared is not None and kind_of(shared.up) == kind_of(self.experts.up):
                self.experts = replace(self.experts, shared=shared)
        self.addresses = addresses(block)

    def __call__(self, hidden_states: Tensor, input_ids: Tensor | None = None) -> Any:
        block, x = self.block, hidden_states
        infers = not (torch.is_grad_enabled() or block.training or getattr(self.config, "output_router_logits", False))
        if infers and not torch.compiler.is_compiling() and addresses(block) != self.addresses:
            self.take_views()
        if not infers or not self.fused or x.dtype == torch.float32:
            return self.stock(x) if input_ids is None else self.stock(x, input_ids)

        router = self.router
        routing, owner = self.routing, block if "e_score_correction_bias" in block._buffers else router
        if "tid2eid" in router._buffers:
            routing = replace(routing, given_ids=router.tid2eid[input_ids])
        elif "e_score_correction_bias" in owner._buffers:
            routing = replace(routing, select_bias=owner.e_score_correction_bias)
        residual = None
        if self.shared is not None and self.experts.shared is None:
            residual = self.shared(x) if self.shared_gate is None else self.shared_gate(x).sigmoid() * self.shared(x)
        out = moe_torch.layer(
            x, Router(router.weight, router._parameters.get("bias")), routing, self.experts, residual=residual
        )
        return (out, None) if type(block).__name__ == "GptOssMLP" else out


def can_fuse(block: nn.Module) -> bool:
    experts, router = child(block, "experts"), child(block, "gate", "router")
    if not hasattr(experts, "is_transposed") or experts.config.model_type not in FAMILIES:
        return False
    # Not with a projection between the router and the experts, or a router that is adapted, quantised or offloaded.
    direct = isinstance(child(block, "fc1_latent_proj"), nn.Identity | None)
    return direct and "weight" in router._parameters and router.weight.element_size() > 1 and not router.weight.is_meta


def fuse_blocks(model: nn.Module) -> int:
    """Makes each MoE block one call, and for up to 8 tokens one launch. Returns how many blocks that is.

    With gradients on, in training mode, or with the config's output_router_logits, a block runs as it did before.
    """
    blocks = list(filter(can_fuse, model.modules()))
    if not blocks:
        raise UnsupportedModelError(f"{type(model).__name__} has no MoE block that can be fused")
    for block in blocks:
        if isinstance(block.forward, FusedForward):
            block.forward.take_views()
        else:
            block.forward = FusedForward(block)
    return len(blocks)
