"""The layer's backward pass, through autograd. The forward pass runs once, outside the timing."""

from collections.abc import Callable
from dataclasses import replace

import pytorch
import torch
from harness import peer
from problem import Call, Problem
from torch import Tensor

LEAVES = ("x", "logits", "w_up", "w_down")  # x's gradient is compared with ours


def differentiate(p: Problem, forward: Callable[[Problem], Tensor]) -> Call:
    leaves = {name: p[name].detach().requires_grad_() for name in LEAVES}
    with torch.enable_grad():
        out = forward(replace(p, op="layer", buffers=p.buffers | leaves))
    return lambda: torch.autograd.grad(out, list(leaves.values()), p["out_grad"], retain_graph=True)


@peer("torch-grouped-mm", "backward", dtypes=("bf16", "f16"))
def grouped(p: Problem) -> Call:
    return differentiate(p, lambda q: pytorch.compute(q, pytorch.experts_grouped)[0])


@peer("sonicmoe", "backward", dtypes=("bf16", "f16"))
def sonicmoe(p: Problem) -> Call:
    from sonicmoe import moe_general_routing_inputs
    from sonicmoe.enums import ActivationType

    def forward(q: Problem) -> Tensor:
        w_up, w_down = q.per_expert("w_up").permute(1, 2, 0), q.per_expert("w_down").permute(1, 2, 0)
        tokens = torch.arange(q.tokens, dtype=torch.int32, device=w_up.device).repeat_interleave(q.top_k)
        weights, ids = pytorch.gating(q)
        routing, stream = (weights.flatten(), tokens, ids.int().flatten()), torch.cuda.current_stream().cuda_stream
        out: Tensor = moe_general_routing_inputs(
            q["x"], *routing, w_up, None, w_down, None, q.experts, stream, ActivationType.SWIGLU, False, True
        )[0]
        return out

    return differentiate(p, forward)
