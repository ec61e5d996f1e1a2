"""Moving rows, and quantising them."""

import torch
from torch import Tensor

from .library import call, ops
from .routing import Plan


def permute(x: Tensor, plan: Plan) -> Tensor:
    """Copies each token of x [..., width] to its rows, [rows, width]. Unused rows hold anything."""
    return call(ops.permute.default, x, plan.slot_to_row)


def gather(rows: Tensor, plan: Plan, weights: Tensor | None = None) -> Tensor:
    """Sums each token's rows, times weights [..., top_k], into [..., width]."""
    return call(ops.gather.default, rows, plan.slot_to_row, weights)


def reorder_chunks(rows: Tensor, sizes: Tensor, order: Tensor) -> tuple[Tensor, Tensor]:
    """Cuts rows into chunks of these sizes, and puts chunk order[j] in place j. Also returns where each row went."""
    return call(ops.reorder_chunks.default, rows, sizes, order)


def restore_chunks(rows: Tensor, row_map: Tensor) -> Tensor:
    """The inverse of reorder_chunks."""
    return call(ops.restore_chunks.default, rows, row_map)


def quant(
    x: Tensor, dtype: torch.dtype = torch.float8_e4m3fn, group: int = 128, power_of_two: bool = False
) -> tuple[Tensor, Tensor]:
    """FP8 or int8 codes [..., width], and f32 scales [..., groups]. A group of 0 is a whole row. No gradient."""
    return call(ops.quant.default, x.detach(), str(dtype), group, power_of_two)


def dequant(codes: Tensor, scales: Tensor, dtype: torch.dtype = torch.bfloat16, group: int = 128) -> Tensor:
    """The inverse of quant. No gradient."""
    return call(ops.dequant.default, codes.detach(), str(dtype), group, scales.detach())
