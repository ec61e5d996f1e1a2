"""Runs a whole MoE block as one layer call: its router, its experts and its shared expert."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

import moe_torch

from ..settings import FP8_BLOCK, Router, Routing, SharedExpert, Weights, kind_of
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


class FusedForward:
    """Stands in for a block's forward, and leaves the block its modules, its parameters and their names."""

    def __init__(self, block: nn.Module, routing: Routing) -> None:
        self.block, self.stock, self.routing = block, block.forward, routing
        self.router, self.shared = child(block, "gate", "router"), child(block, "shared_expert", "shared_experts")
        self.shared_gate = child(block, "shared_expert_gate")
        self.gather_parameters()

    def addresses(self) -> list[int]:
        return [parameter.data_ptr() for parameter in self.parameters]

    def gather_parameters(self) -> None:
        """The settings are views. They follow changes in place, and are made again once a parameter moves."""
        block = self.block
        store_rows_contiguously(block.experts)
        self.experts = experts_of(block.experts)
        if self.shared is not None:
            up = [self.shared._modules[name] for name in ("gate_proj", "up_proj") if name in self.shared._modules]
            down = [self.shared.down_proj]
            if all(arrays_of(linear) and arrays_of(linear) == arrays_of(up[0]) for linear in up + down) and (
                self.shared_gate is None or arrays_of(self.shared_gate) == ["weight"]
            ):
                gate = None if self.shared_gate is None else self.shared_gate.weight.detach()[0]
                shared = SharedExpert(joined_weights(up), joined_weights(down), gate=gate)
                if kind_of(shared.up) == kind_of(self.experts.up):
                    self.experts = replace(self.experts, shared=shared)
        self.parameters = list(block.parameters())
        self.gathered_at = self.addresses()

    def __call__(self, hidden_states: Tensor, input_ids: Tensor | None = None) -> Any:
        block, router, x = self.block, self.router, hidden_states
        records_logits = getattr(block.experts.config, "output_router_logits", False)
        if torch.is_grad_enabled() or block.training or records_logits or x.dtype == torch.float32:
            return self.stock(x) if input_ids is None else self.stock(x, input_ids)
        if not torch.compiler.is_compiling() and self.addresses() != self.gathered_at:
            self.gather_parameters()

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
    # Not with a projection between the router and the experts, an adapter, or a quantised router.
    direct = isinstance(child(block, "fc1_latent_proj"), nn.Identity | None)
    return direct and "weight" in router._parameters and router.weight.element_size() > 1


def fuse_blocks(model: nn.Module) -> int:
    """Makes each MoE block one call, and for up to 8 tokens one launch. Returns how many blocks that is.

    With gradients on, in training mode, or with the config's output_router_logits, a block runs as it did before.
    """
    blocks = list(filter(can_fuse, model.modules()))
    if not blocks:
        raise UnsupportedModelError(f"{type(model).__name__} has no MoE block that can be fused")
    for block in blocks:
        if not isinstance(block.forward, FusedForward):
            block.forward = FusedForward(block, FAMILIES[block.experts.config.model_type](block.experts.config))
    return len(blocks)
