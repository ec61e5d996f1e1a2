"""Prints what calls cost on the host. `scripts/pytorch host_time` runs it with the launches stubbed out."""

import timeit
from collections.abc import Callable

import moe_torch
import torch
from moe_torch import Experts, Router, Routing


def microseconds(call: Callable[[], object], calls: int = 20) -> float:
    """The best of many short runs, as a busy machine interrupts long ones."""
    return min(timeit.repeat(call, number=calls, repeat=300)) / calls * 1e6


@torch.inference_mode()
def main() -> None:
    count, hidden, intermediate, routing = 128, 256, 128, Routing(8, renormalize=True)
    up, down = torch.zeros(count, 2 * intermediate, hidden), torch.zeros(count, hidden, intermediate)
    experts = Experts(up.bfloat16(), down.bfloat16())
    fp8 = moe_torch.quantize(experts, "fp8_block")
    x, batch = torch.zeros(1, hidden).bfloat16(), torch.zeros(64, hidden).bfloat16()
    logits, router = torch.zeros(1, count), Router(torch.zeros(count, hidden).bfloat16())
    ids, weights = moe_torch.gate(logits, routing)
    calls = {
        "torch.add, for comparison": lambda: torch.add(x, x),
        "gate": lambda: moe_torch.gate(logits, routing),
        "run_experts, 1 token": lambda: moe_torch.run_experts(x, ids, weights, experts),
        "layer, 1 token": lambda: moe_torch.layer(x, logits, routing, experts),
        "layer with its router, FP8, 1 token": lambda: moe_torch.layer(x, router, routing, fp8),
        "layer with its router, 64 tokens": lambda: moe_torch.layer(batch, router, routing, experts),
    }
    for name, call in calls.items():
        print(f"{microseconds(call):6.1f} us  {name}")


if __name__ == "__main__":
    main()
