"""The experts' projections, and the whole layer.

A layer is one operator where it can be. Where gradients are needed, it is put together from those that have them.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .library import call, ops
from .routing import Plan, gate, router_logits
from .settings import Experts, Router, Routing, SharedExpert, kind_of, needs_grad
from .weights import dequantize


class Batch(NamedTuple):
    finished: Tensor | None
    live_tokens: Tensor | None
    batch_invariant: bool


def learns(experts: Experts) -> bool:
    shared = experts.shared
    if shared is not None and needs_grad(shared.up, shared.down, shared.up_bias, shared.down_bias, shared.gate):
        return True
    return needs_grad(experts.up, experts.down, experts.up_bias, experts.down_bias)


def with_16_bit_weights(
    compute: Callable[[Experts], Tensor], experts: Experts, x: Tensor, *others: Tensor | None
) -> Tensor:
    """Only 16-bit kernels have a backward pass. Others' weights are expanded for each pass, and not kept between.

    `compute` reads x and the others. They are named, so that autograd notices if one has changed in place.
    """
    if kind_of(experts.up) is None and kind_of(experts.down) is None:
        return compute(experts)
    return checkpoint(
        lambda *_: compute(dequantize(experts, x.dtype)), x, *others, use_reentrant=False, preserve_rng_state=False
    )


def project(x: Tensor, experts: Experts, rows: Plan | Tensor, batch_invariant: bool = False) -> Tensor:
    """Up, activation and down, into [rows, hidden].

    With a plan, x holds the tokens. With offsets [experts + 1], it holds rows that are already in the experts' order.
    """
    if experts.shared is not None or experts.shared_experts or experts.weight_input:
        raise ValueError("experts has shared experts or weight_input, which need a layer")
    maps = (rows.offsets, rows.row_to_token, rows.slot_to_row) if isinstance(rows, Plan) else (rows, None, None)
    trains = needs_grad(x) or learns(experts)

    def compute(experts: Experts) -> Tensor:
        return call(ops.project.default, x, *maps, *experts.arguments(), batch_invariant, trains)[0]

    if trains:
        return with_16_bit_weights(compute, experts, x, *maps)
    with torch.no_grad():  # quantised tensors may ask for gradients, and get none
        return compute(experts)


def fits_one_call(experts: Experts) -> bool:
    return experts.shared is None or kind_of(experts.shared.up) == kind_of(experts.up)


def inference_arguments(experts: Experts, batch: Batch, residual: Tensor | None) -> tuple[object, ...]:
    shared = () if experts.shared is None else experts.shared.arguments()
    return *experts.arguments(), *experts.placement(), *batch, experts.weight_only, residual, *shared


def on_first_rank(term: Tensor, experts: Experts) -> Tensor:
    """So that it counts once in the sum over ranks. That rank holds expert 0. The others get gradients of zero."""
    if experts.expert_map is None:
        return term.masked_fill(term.new_ones((), dtype=torch.bool), 0) if experts.first_expert else term
    local_id = experts.expert_map.flatten()[0]
    return term.masked_fill((local_id < 0) | (local_id >= experts.count), 0)


def run_shared(x: Tensor, shared: SharedExpert, experts: Experts, batch: Batch) -> Tensor:
    ids = x.new_zeros(*x.shape[:-1], 1, dtype=torch.int64)
    if shared.gate is None:
        weights = torch.ones_like(ids, dtype=torch.float32)
    else:
        weights = router_logits(x, Router(shared.gate[None]), batch.batch_invariant).sigmoid()
    activation = experts.activation, experts.gate_up, experts.limit
    alone = Experts(
        shared.up, shared.down, shared.up_bias, shared.down_bias, *activation, weight_only=experts.weight_only
    )
    out = run_routed(x, ids, weights, alone, batch, None, 0)
    return out if shared.sliced else on_first_rank(out, experts)


def run_routed(
    x: Tensor, ids: Tensor, weights: Tensor, experts: Experts, batch: Batch, residual: Tensor | None, capacity: int
) -> Tensor:
    trains = capacity != 0 or (torch.is_grad_enabled() and (needs_grad(x, weights, residual) or learns(experts)))
    if not trains and fits_one_call(experts):
        return infer(ops.routed_layer.default, x, ids, weights, *inference_arguments(experts, batch, residual))
    if experts.shared is not None:
        out = run_routed(x, ids, weights, replace(experts, shared=None), batch, residual, capacity)
        return out + run_shared(x, experts.shared, experts, batch)

    def compute(experts: Experts) -> Tensor:
        settings = *experts.arguments(), *experts.placement(), *batch, capacity
        return call(ops.layer_forward.default, x, ids, weights, *settings)[0]

    out = with_16_bit_weights(compute, experts, x, ids, weights, batch.finished, batch.live_tokens)
    if residual is None:
        return out
    if residual.dtype != x.dtype:
        raise TypeError(f"residual is {residual.dtype}; it must be {x.dtype}")
    if residual.shape != x.shape:
        raise ValueError(f"residual has the shape {list(residual.shape)}; it must be {list(x.shape)}")
    return out + on_first_rank(residual, experts)


def infer(operator: Callable[..., Tensor], *arguments: object) -> Tensor:
    """Quantised tensors and select_bias may ask for gradients, and get none."""
    if not torch.is_grad_enabled():
        return call(operator, *arguments)
    with torch.no_grad():
        return call(operator, *arguments)


def run_experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    experts: Experts,
    batch_invariant: bool = False,
    *,
    residual: Tensor | None = None,
    finished: Tensor | None = None,
    live_tokens: Tensor | None = None,
    capacity: int = 0,
) -> Tensor:
    """The layer after a router of your own: x [..., hidden], ids and weights [..., top_k]. See layer() for more."""
    return run_routed(x, ids, weights, experts, Batch(finished, live_tokens, batch_invariant), residual, capacity)


def layer(
    x: Tensor,
    logits: Tensor | Router,
    routing: Routing,
    experts: Experts,
    batch_invariant: bool = False,
    *,
    residual: Tensor | None = None,
    finished: Tensor | None = None,
    live_tokens: Tensor | None = None,
    capacity: int = 0,
) -> Tensor:
    """The whole layer: x [..., hidden], and logits [..., experts] or the router that makes them.

    `residual` is like x. Tokens visit no expert if `finished` (bool [...]) says so, or if they come after the first
    `live_tokens` (int32 [1]). With a `capacity`, each expert keeps only so many of its heaviest slots.
    """
    batch = Batch(finished, live_tokens, batch_invariant)
    source = (None, logits.weight, logits.bias) if isinstance(logits, Router) else (logits, None, None)
    trains = torch.is_grad_enabled() and (needs_grad(x, *source, routing.logit_bias, residual) or learns(experts))
    if not trains and not capacity and fits_one_call(experts):
        return infer(
            ops.layer.default, x, *source, *routing.arguments(), *inference_arguments(experts, batch, residual)
        )

    if isinstance(logits, Router):
        logits = router_logits(x, logits, batch_invariant)
    check_logits(x, logits, experts)
    return run_routed(x, *gate(logits, routing), experts, batch, residual, capacity)


def check_logits(x: Tensor, logits: Tensor, experts: Experts) -> None:
    """Apart from gating, the experts would skip ids that are too large."""
    count = experts.count
    if experts.expert_map is not None:
        count = experts.expert_map.size(-1)
    elif experts.first_expert is not None:
        count = max(experts.first_expert + count, logits.size(-1))
    if logits.shape != (*x.shape[:-1], count):
        raise ValueError(f"logits has the shape {list(logits.shape)}; it must be {[*x.shape[:-1], count]}")
