"""The shapes and types of the operators' results, for torch.compile and meta tensors."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

Arguments = SimpleNamespace  # by their names in the schema


def parameter_names(operator: str) -> list[str]:
    return [parameter.name for parameter in getattr(torch.ops.moe, operator).default._schema.arguments]


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    return like.new_empty(shape or like.shape, dtype=dtype)


def empty_if(wanted: bool, like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    return empty(like, *(shape if wanted else [0]), dtype=dtype)


def dtype_named(name: str) -> torch.dtype:
    return getattr(torch, name.removeprefix("torch."))


def gate(a: Arguments) -> tuple[Tensor, ...]:
    return tuple(empty(a.logits, *a.logits.shape[:-1], a.top_k, dtype=dtype) for dtype in (torch.float32, torch.int64))


def plan(a: Arguments) -> tuple[Tensor, ...]:
    return tuple(empty(a.ids, *shape, dtype=torch.int32) for shape in ([a.experts + 1], a.ids.shape, [a.ids.numel()]))


def gather_backward(a: Arguments) -> tuple[Tensor, ...]:
    rows = empty_if(a.want_rows, a.out_grad, a.slot_to_row.numel(), a.out_grad.size(-1))
    return rows, empty_if(a.rows is not None, a.slot_to_row, dtype=torch.float32)


def quant(a: Arguments) -> tuple[Tensor, ...]:
    groups = (a.x.size(-1) + a.group - 1) // a.group if a.group else 1
    return empty(a.x, dtype=dtype_named(a.dtype)), empty(a.x, *a.x.shape[:-1], groups, dtype=torch.float32)


def layer_forward(a: Arguments) -> tuple[Tensor, ...]:
    # As saved_bytes in operators/layer.cpp.
    slots = math.prod(a.x.shape[:-1]) * (a.ids.size(-1) + a.shared_experts)
    return empty(a.x), empty(a.x, slots * (2 * a.up.size(1) + 20) + 4 * a.up.size(0) + 4096, dtype=torch.uint8)


def expert_grads(a: Arguments) -> tuple[Tensor, ...]:
    up = empty_if(a.want_up, a.up), empty_if(a.want_up_bias, a.up, *a.up.shape[:2])
    return *up, empty_if(a.want_down, a.down), empty_if(a.want_down_bias, a.down, *a.down.shape[:2])


def layer_backward(a: Arguments) -> tuple[Tensor, ...]:
    weight_grads = empty_if(a.want_weights, a.x, *a.x.shape[:-1], a.top_k, dtype=torch.float32)
    return empty_if(a.want_x, a.x), *expert_grads(a), weight_grads


def project(a: Arguments) -> tuple[Tensor, ...]:
    rows = (a.x if a.row_to_token is None else a.row_to_token).size(0)
    return empty(a.x, rows, a.x.size(-1)), empty_if(a.keep, a.x, rows, a.up.size(1))


def router_backward(a: Arguments) -> tuple[Tensor, ...]:
    return empty_if(a.want_x, a.x), empty_if(a.want_router, a.router), empty_if(a.want_bias, a.router, a.router.size(0))


def expert_counts(a: Arguments) -> Tensor:
    sequences = [math.prod(a.ids.shape[:-1]) // a.sequence_length] if a.sequence_length else []
    return empty(a.ids, *sequences, a.experts, dtype=torch.int32)


def dequantize_weights(a: Arguments) -> Tensor:
    experts, out, packed = a.weights.shape
    width = packed * a.weights.element_size() * (2 if "4" in a.weights_format else 1)
    return empty(a.weights, experts, out, width, dtype=dtype_named(a.dtype))


# The operators that quantise, convert and shard weights run once, at load time, and have none.
FAKES: dict[str, Callable[[Arguments], Any]] = {
    "dequant": lambda a: empty(a.codes, dtype=dtype_named(a.dtype)),
    "dequantize_weights": dequantize_weights,
    "drop_over_capacity": lambda a: empty(a.ids, dtype=torch.int64),
    "expert_counts": expert_counts,
    "gate": gate,
    "gate_backward": lambda a: empty(a.logits, dtype=torch.float32),
    "gather": lambda a: empty(a.rows, *a.slot_to_row.shape[:-1], a.rows.size(1)),
    "gather_backward": gather_backward,
    "layer": lambda a: empty(a.x),
    "layer_backward": layer_backward,
    "layer_forward": layer_forward,
    "permute": lambda a: empty(a.x, a.slot_to_row.numel(), a.x.size(-1)),
    "plan": plan,
    "project": project,
    "project_backward": lambda a: (empty_if(a.want_x, a.out_grad), *expert_grads(a)),
    "quant": quant,
    "reorder_chunks": lambda a: (empty(a.rows), empty(a.rows, a.rows.size(0), dtype=torch.int32)),
    "restore_chunks": lambda a: empty(a.rows),
    "routed_layer": lambda a: empty(a.x),
    "router": lambda a: empty(a.x, *a.x.shape[:-1], a.router.size(0), dtype=torch.float32),
    "router_backward": router_backward,
    "router_losses": lambda a: empty(a.logits, 2, dtype=torch.float32),
    "router_losses_backward": lambda a: empty(a.logits, dtype=torch.float32),
    "update_bias": lambda a: None,
}


def register_fake(operator: str, fake: Callable[[Arguments], Any]) -> None:
    names = parameter_names(operator)

    def checked(*values: Any) -> Any:
        arguments = dict(zip(names, values, strict=False))  # the dispatcher leaves out trailing defaults
        # One meta tensor brings a real call here, as when weights are offloaded.
        (first, device), *others = [(name, t.device) for name, t in arguments.items() if isinstance(t, Tensor)]
        for name, other in others:
            if other != device:
                raise ValueError(f"{name} is on {other}, and {first} on {device}")
        return fake(Arguments(**arguments))

    torch.library.register_fake(f"moe::{operator}", checked)


def register() -> None:
    for operator, fake in FAKES.items():
        register_fake(operator, fake)
