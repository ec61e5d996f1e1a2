"""The router, gating and the plan."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .library import call, ops
from .settings import Router, Routing, needs_grad


def router_logits(x: Tensor, router: Router, batch_invariant: bool = False) -> Tensor:
    """From x [..., hidden] to f32 logits [..., experts]."""
    return call(ops.router.default, x, router.weight, router.bias, batch_invariant)


def gate(logits: Tensor, routing: Routing) -> tuple[Tensor, Tensor]:
    """From logits [..., experts] to int64 ids and f32 weights [..., top_k], best first."""
    if needs_grad(routing.logit_bias):
        # The kernel gives no gradient for the bias.
        logits = logits.float()
        capped = routing.soft_cap * torch.tanh(logits / routing.soft_cap) if routing.soft_cap else logits
        logits, routing = capped + routing.logit_bias, replace(routing, soft_cap=0.0, logit_bias=None)
    weights, ids = call(ops.gate.default, logits, *routing.arguments())
    return ids, weights


@dataclass(frozen=True)
class Plan:
    """A row for each slot, in the order of the experts. Skipped slots leave the rows from offsets[-1] on unused."""

    offsets: Tensor  # [experts + 1]
    slot_to_row: Tensor  # [..., top_k]
    row_to_token: Tensor  # [rows]

    @property
    def token_shape(self) -> torch.Size:
        return self.slot_to_row.shape[:-1]

    @property
    def rows(self) -> int:
        return self.slot_to_row.numel()


def plan(ids: Tensor, experts: int) -> Plan:
    """Sorts the slots of ids [..., top_k] by expert. Ids outside [0, experts) are skipped."""
    return Plan(*call(ops.plan.default, ids, experts))
