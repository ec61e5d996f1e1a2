"""What keeps a router balanced in training. moe/api/balance.h has the formulas."""

import torch
from torch import Tensor

from .library import call, ops
from .settings import Score


def expert_counts(ids: Tensor, experts: int, sequence_length: int = 0, finished: Tensor | None = None) -> Tensor:
    """How many of ids [..., top_k] name each expert: int32 [experts], or [sequences, experts] given their length."""
    return call(ops.expert_counts.default, ids, experts, sequence_length, finished)


def router_losses(
    logits: Tensor, counts: Tensor, score: Score = "softmax", token_weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The load-balancing loss, which is 1 for an even load, and the z-loss. Only the logits get a gradient."""
    return call(ops.router_losses.default, logits, counts, score, token_weights).unbind()


@torch.no_grad()
def update_bias(select_bias: Tensor, counts: Tensor, rate: float) -> None:
    """Moves the f32 select_bias against the load, in place."""
    call(ops.update_bias.default, select_bias, counts, rate)


def drop_over_capacity(ids: Tensor, weights: Tensor, experts: int, capacity: int) -> Tensor:
    """The ids, with -1 for all but each expert's `capacity` heaviest slots."""
    return call(ops.drop_over_capacity.default, ids, weights.detach(), experts, capacity)
