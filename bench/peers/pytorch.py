"""Every operation in plain PyTorch: eager, under torch.compile, and with its grouped GEMM."""

from collections.abc import Callable
from dataclasses import replace

import torch
from harness import EMULATED, peer
from problem import BLOCK, OUTPUTS, Call, Problem, dequantised
from torch import Tensor
from torch.nn import functional

FORWARD_OPS = [op for op in OUTPUTS if op != "backward"]

Outputs = tuple[Tensor, ...]
Experts = Callable[[Problem, Tensor, Tensor], Tensor]


def gating(p: Problem) -> tuple[Tensor, Tensor]:
    logits = p["logits"]
    if p.softmax:
        best, ids = logits.topk(p.top_k)
        return best.softmax(-1, dtype=torch.float32), ids
    if "softmax" in p.score:
        scores = logits.softmax(-1, dtype=torch.float32)
    else:
        scores = logits.float().sigmoid() if p.score == "sigmoid" else functional.softplus(logits.float()).sqrt()
    keys = logits if p.bias is None else scores + p.bias
    if p.groups:
        keys = keys.unflatten(1, (p.groups, -1))
        worst = keys.topk(2).values.sum(-1).topk(p.groups - p.top_groups, largest=False).indices
        keys = keys.scatter(1, worst[..., None].expand(-1, -1, keys.shape[2]), -torch.inf).flatten(1)
    ids = keys.topk(p.top_k).indices
    weights = scores.gather(1, ids)
    return weights / weights.sum(-1, keepdim=True), ids


def plan(p: Problem, ids: Tensor) -> Outputs:
    """row_to_slot, row_to_token, slot_to_row and offsets."""
    experts, row_to_slot = ids.flatten().sort(stable=True)
    slot_to_row = torch.empty_like(row_to_slot).scatter_(0, row_to_slot, torch.arange(ids.numel(), device=ids.device))
    starts = torch.arange(p.experts + 1, device=ids.device, dtype=ids.dtype)
    return row_to_slot, row_to_slot // p.top_k, slot_to_row, torch.searchsorted(experts, starts, out_int32=True)


def permute(row_to_token: Tensor, *matrices: Tensor) -> Outputs:
    return tuple(matrix.index_select(0, row_to_token) for matrix in matrices)


def quant(x: Tensor) -> Outputs:
    width = x.shape[1]
    groups = (functional.pad(x, (0, -width % BLOCK)) if width % BLOCK else x).unflatten(1, (-1, BLOCK)).float()
    amax = groups.abs().amax(-1, keepdim=True).clamp_min(1e-10)
    return (groups * (448 / amax)).flatten(1)[:, :width].to(torch.float8_e4m3fn), amax[..., 0] / 448


def gather(p: Problem, rows: Tensor, slot_to_row: Tensor, weights: Tensor) -> Tensor:
    chosen = rows.index_select(0, slot_to_row.flatten()).view(p.tokens, p.top_k, -1)
    return (chosen.float() * weights[..., None]).sum(1).to(p["out"].dtype)


def swiglu(projected: Tensor) -> Tensor:
    gate, up = projected.chunk(2, -1)
    return functional.silu(gate) * up


def experts_in_turn(p: Problem, rows: Tensor, offsets: Tensor) -> Tensor:
    w_up, w_down, parts = p.per_expert("w_up"), p.per_expert("w_down"), rows.split(offsets.diff().tolist())
    return torch.cat([swiglu(part @ w_up[e].T) @ w_down[e].T for e, part in enumerate(parts) if len(part)])


def experts_grouped(p: Problem, rows: Tensor, offsets: Tensor) -> Tensor:
    activated = swiglu(functional.grouped_mm(rows, p.per_expert("w_up").mT, offs=offsets[1:]))
    return functional.grouped_mm(activated, p.per_expert("w_down").mT, offs=offsets[1:])


def compute(p: Problem, experts: Experts) -> Outputs:
    match p.op:
        case "gating":
            return gating(p)
        case "plan":
            return plan(p, p["ids"])
        case "permute":
            return permute(p["row_to_token"][0], p["x"], *([p["x_scales"]] if p.fp8 else []))
        case "quant":
            return quant(p["x"])
        case "gather":
            return (gather(p, p["rows"], p["slot_to_row"], p["weights"]),)
        case "experts":
            return (experts(p, permute(p["row_to_token"][0], p["x"])[0], p["offsets"][0]),)
    weights, ids = gating(p)
    row_to_slot, row_to_token, slot_to_row, offsets = plan(p, ids)
    if p.op == "dispatch":
        # The routing is returned too, or the compiler would leave it out.
        rows = permute(row_to_token, *(quant(p["x"]) if p.fp8 else [p["x"]]))
        return *rows, weights, row_to_slot, slot_to_row, offsets
    return (gather(p, experts(p, permute(row_to_token, p["x"])[0], offsets), slot_to_row, weights),)


def in_bf16(p: Problem) -> Problem:
    """PyTorch has no grouped GEMM with block scales, so its users expand an FP8 checkpoint."""
    if not p.fp8 or "w_up" not in p.buffers:
        return p
    expanded = dict(p.buffers)
    for name, matrices in ("w_up", 2 * p.experts), ("w_down", p.experts):
        codes, scales = (p[each].unflatten(0, (matrices, -1)) for each in (name, name + "_scales"))
        expanded[name] = torch.cat(
            [
                dequantised(c, s.repeat_interleave(BLOCK, 0)[: len(c)]).bfloat16()
                for c, s in zip(codes, scales, strict=True)
            ]
        )
    if "x_scales" in p.buffers:
        expanded["x"] = dequantised(p["x"], p["x_scales"]).bfloat16()
    return replace(p, buffers=expanded)


@peer("torch-eager", *FORWARD_OPS)
def eager(p: Problem) -> Call:
    p = in_bf16(p)
    return lambda: compute(p, experts_in_turn)


@peer("torch-grouped-mm", "experts", "layer")
def grouped(p: Problem) -> Call:
    p = in_bf16(p)
    return lambda: compute(p, experts_grouped)


# A rehearsal traces the graph, and spares the minutes that compiling it for a CPU would take.
compiled_compute = torch.compile(
    compute, dynamic=False, fullgraph=True, backend="aot_eager" if EMULATED else "inductor"
)


@peer("torch-compile", *FORWARD_OPS)
def compiled(p: Problem) -> Call | None:
    # The compiler knows the grouped GEMM in bf16 only.
    if "w_up" in p.buffers and p.dtype == "f16":
        return None
    p = in_bf16(p)
    return lambda: compiled_compute(p, experts_grouped)
