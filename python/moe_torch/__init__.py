"""Mixture-of-Experts kernels as PyTorch operators. See docs/pytorch.md."""

from .balance import drop_over_capacity, expert_counts, router_losses, update_bias
from .experts import layer, project, run_experts
from .library import RefusalError, device
from .routing import Plan, gate, plan, router_logits
from .rows import dequant, gather, permute, quant, reorder_chunks, restore_chunks
from .settings import Experts, Quantized, Router, Routing, SharedExpert
from .weights import convert, dequantize, quantize, shard

__all__ = [
    "Experts",
    "Plan",
    "Quantized",
    "RefusalError",
    "Router",
    "Routing",
    "SharedExpert",
    "convert",
    "dequant",
    "dequantize",
    "device",
    "drop_over_capacity",
    "expert_counts",
    "gate",
    "gather",
    "layer",
    "permute",
    "plan",
    "project",
    "quant",
    "quantize",
    "reorder_chunks",
    "restore_chunks",
    "router_logits",
    "router_losses",
    "run_experts",
    "shard",
    "update_bias",
]
