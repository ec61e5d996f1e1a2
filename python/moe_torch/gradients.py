"""The operators' backward passes. A backward operator takes the forward one's arguments under the same names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .fakes import parameter_names

Values = dict[str, Any]
Wanted = set[str]  # the arguments that need a gradient
ops = torch.ops.moe

EXPERT_INPUTS = ["x", "up", "up_bias", "down", "down_bias"]


def call_by_name(operator: str, values: Values) -> Any:
    return getattr(ops, operator)(*(values[name] for name in parameter_names(operator)))


def flags(names: list[str], wanted: Wanted) -> Values:
    return {f"want_{name}": name in wanted for name in names}


def gate(kept: Values, wanted: Wanted, weight_grads: Tensor, _: Tensor) -> Values:
    return {"logits": call_by_name("gate_backward", kept | {"weight_grads": weight_grads})}


def router(kept: Values, wanted: Wanted, logit_grads: Tensor) -> Values:
    names = ["x", "router", "router_bias"]
    grads = ops.router_backward(*(kept[name] for name in names), logit_grads, *(name in wanted for name in names))
    return dict(zip(names, grads, strict=True))


def router_losses(kept: Values, wanted: Wanted, loss_grads: Tensor) -> Values:
    return {"logits": call_by_name("router_losses_backward", kept | {"loss_grads": loss_grads})}


def permute(kept: Values, wanted: Wanted, row_grads: Tensor) -> Values:
    return {"x": ops.gather(row_grads, kept["slot_to_row"], None)}


def gather(kept: Values, wanted: Wanted, out_grad: Tensor) -> Values:
    grads = call_by_name("gather_backward", kept | {"out_grad": out_grad, "want_rows": "rows" in wanted})
    return dict(zip(["rows", "weights"], grads, strict=True))


def reorder_chunks(kept: Values, wanted: Wanted, out_grad: Tensor, _: Tensor) -> Values:
    return {"rows": ops.restore_chunks(out_grad, kept["row_map"])}


def restore_chunks(kept: Values, wanted: Wanted, out_grad: Tensor) -> Values:
    return {"rows": ops.permute(out_grad, kept["row_map"][:, None])}


def project(kept: Values, wanted: Wanted, out_grad: Tensor, _: Tensor) -> Values:
    grads = call_by_name("project_backward", kept | {"out_grad": out_grad} | flags(EXPERT_INPUTS, wanted))
    by_name = dict(zip(EXPERT_INPUTS, grads, strict=True))
    if "x" in wanted and kept["slot_to_row"] is not None:
        by_name["x"] = ops.gather(by_name["x"], kept["slot_to_row"], None)
    return by_name


def layer_forward(kept: Values, wanted: Wanted, out_grad: Tensor, _: Tensor) -> Values:
    names = [*EXPERT_INPUTS, "weights"]
    given = {"out_grad": out_grad, "top_k": kept["ids"].size(-1)} | flags(names, wanted)
    return dict(zip(names, call_by_name("layer_backward", kept | given), strict=True))


def register_backward(
    operator: str,
    backward: Callable[..., Values],
    results: tuple[str | None, ...] = (),
    unused: Callable[[Wanted], set[str]] = lambda wanted: set(),
    once: bool = True,
) -> None:
    """Keeps the arguments, but for the `unused` ones, and the results that have a name. Those have no gradient."""
    names = parameter_names(operator)

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.wanted = {name for name, needed in zip(names, ctx.needs_input_grad, strict=False) if needed}
        named_results = {name: output[i] for i, name in enumerate(results) if name}
        values = dict(zip(names, inputs, strict=True)) | named_results | dict.fromkeys(unused(ctx.wanted))
        ctx.tensor_names = [name for name, value in values.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*(values.pop(name) for name in ctx.tensor_names))
        ctx.settings = values
        ctx.mark_non_differentiable(*named_results.values())
        # Otherwise autograd fills a tensor of zeros for each of those, and the pre-activations are large.
        ctx.set_materialize_grads(False)

    def differentiate(ctx: Any, *result_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        if all(grad is None for grad in result_grads):
            return (None,) * len(names)
        kept = ctx.settings | dict(zip(ctx.tensor_names, ctx.saved_tensors, strict=True))
        grads = backward(kept, ctx.wanted, *result_grads)
        return tuple(grads.get(name) if name in ctx.wanted else None for name in names)

    formula = once_differentiable(differentiate) if once else differentiate
    torch.library.register_autograd(f"moe::{operator}", formula, setup_context=keep)


def register() -> None:
    register_backward("gate", gate, (None, "ids"), lambda _: {"select_bias", "given_ids"})
    register_backward("router", router)
    register_backward("router_losses", router_losses)
    register_backward("permute", permute, unused=lambda _: {"x"}, once=False)
    register_backward("gather", gather, unused=lambda wanted: set() if "weights" in wanted else {"rows"})
    register_backward("reorder_chunks", reorder_chunks, (None, "row_map"), lambda _: {"rows"}, once=False)
    register_backward("restore_chunks", restore_chunks, unused=lambda _: {"rows"}, once=False)
    register_backward("project", project, (None, "pre_activation"))
    register_backward("layer_forward", layer_forward, (None, "saved"))
