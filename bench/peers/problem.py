"""A case as the peers see it, and how their results are compared with ours."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

BLOCK = 128

# One call of a peer. It returns what OUTPUTS names and the case has, in that order, and then whatever it likes.
# Experts whose rows are padded return the place of each of ours as well.
Call = Callable[[], tuple[Tensor, ...]]

OUTPUTS = {
    "gating": ("weights", "ids"),
    "plan": ("row_to_slot",),
    "permute": ("rows", "row_scales"),
    "quant": ("rows", "row_scales"),
    "gather": ("out",),
    "experts": ("rows",),
    "dispatch": ("rows", "row_scales"),
    "layer": ("out",),
    "backward": ("x_grad",),
}


@dataclass
class Problem:
    op: str
    tokens: int
    experts: int
    top_k: int
    hidden: int
    intermediate: int
    dtype: str
    score: str
    groups: int
    top_groups: int
    buffers: dict[str, Tensor]  # the benchmark's own memory, all two-dimensional

    def __getitem__(self, name: str) -> Tensor:
        return self.buffers[name]

    @property
    def bias(self) -> Tensor | None:
        return self["select_bias"][0] if "select_bias" in self.buffers else None

    @property
    def fp8(self) -> bool:
        return self.dtype == "fp8"

    @property
    def softmax(self) -> bool:
        """A renormalized softmax and a softmax over the winners are the same function."""
        return "softmax" in self.score and self.bias is None and not self.groups

    def per_expert(self, name: str) -> Tensor:
        return self[name].unflatten(0, (self.experts, -1))


def dequantised(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.float() * scales.repeat_interleave(BLOCK, -1)[..., : codes.shape[-1]]


def break_ties(p: Problem) -> None:
    """Lowers each logit that loses to an equal one. Our result stays the same, and every peer must now agree."""
    if "logits" in p.buffers and p.bias is None:
        ranked, order = p["logits"].sort(descending=True, stable=True)
        tied = ranked[:, p.top_k :] == ranked[:, p.top_k - 1 : p.top_k]
        p["logits"].scatter_(1, order[:, p.top_k :], ranked[:, p.top_k :] - tied.to(ranked.dtype) / 16)


def canonical(p: Problem, outputs: tuple[Tensor, ...]) -> Tensor:
    """A form that does not depend on what implementations may do differently."""
    first, *rest = outputs
    if p.op == "gating" and rest:
        return first.new_zeros(p.tokens, p.experts).scatter_(1, rest[0].long(), first).float()
    if p.op == "plan":
        slots = first[first < p.tokens * p.top_k].long()
        return torch.cat([p["ids"].flatten()[slots], slots.sort().values]).double()
    return dequantised(first, rest[0]) if rest else first.float()


def disagreement(p: Problem, outputs: tuple[Tensor, ...]) -> str:
    """Empty if the outputs match ours."""
    if p.op == "experts" and len(outputs) == 2:
        outputs = (outputs[0][outputs[1]],)
    expected = tuple(p[name] for name in OUTPUTS[p.op] if name in p.buffers)
    ours, theirs = canonical(p, expected), canonical(p, tuple(outputs[: len(expected)]))
    if ours.shape != theirs.shape:
        return f"its result has the shape {tuple(theirs.shape)}, not {tuple(ours.shape)}"
    tolerance = 0 if p.op in ("plan", "permute") else 0.1 if p.fp8 and "w_up" in p.buffers else 0.02
    error = float((theirs - ours).norm() / ours.norm().clamp_min(1e-30))
    return "" if error <= tolerance else f"its result differs from ours by {error:.2g}"
