"""Spreads a layer's experts over local ranks, and checks that they give one rank's result and gradients."""

import argparse
import os
import tempfile
from collections.abc import Callable

import moe_torch
import torch
import torch.distributed as dist
from moe_torch import Experts, Routing
from torch import Tensor
from torch.distributed.nn.functional import all_to_all_single


def exchange(rows: Tensor, send: list[int], receive: list[int]) -> Tensor:
    """Its backward pass sends the gradients the other way."""
    return all_to_all_single(rows.new_empty(sum(receive), rows.size(1)), rows, receive, send)


def parallel_layer(x: Tensor, logits: Tensor, routing: Routing, own: Experts, batch_invariant: bool = False) -> Tensor:
    """x and logits are this rank's tokens, and `own` its equal share of the experts. Every rank runs both passes."""
    ranks, local = dist.get_world_size(), own.count
    if logits.size(-1) != ranks * local:
        raise ValueError(f"the logits name {logits.size(-1)} experts, and {ranks} ranks hold {local} each")

    # Rows in the experts' order are in the order of the ranks too.
    ids, weights = moe_torch.gate(logits, routing)
    plan = moe_torch.plan(ids, ranks * local)
    sent = plan.offsets.diff().view(ranks, local)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent)
    send, receive = torch.stack([sent, received]).sum(2).tolist()
    rows = exchange(moe_torch.permute(x, plan), send, receive)

    # They arrive by rank and then by expert, and the projections want them by expert.
    order = torch.arange(ranks * local, device=x.device).view(ranks, local).T.flatten()
    rows, row_map = moe_torch.reorder_chunks(rows, received.flatten(), order)
    offsets = torch.nn.functional.pad(received.sum(0).cumsum(0), (1, 0)).int()
    rows = moe_torch.restore_chunks(moe_torch.project(rows, own, offsets, batch_invariant), row_map)

    return moe_torch.gather(exchange(rows, receive, send), plan, weights)


def both_passes(layer: Callable[..., Tensor], routing: Routing, tensors: list[Tensor]) -> list[Tensor]:
    """The result, and then the gradients of the tokens, the logits, up and down."""
    *inputs, out_grad = tensors
    x, logits, up, down = inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    out = layer(x, logits, routing, Experts(up, down), batch_invariant=True)
    return [out, *torch.autograd.grad(out, inputs, out_grad)]


def compare(tokens: list[int], experts_a_rank: int = 4, top_k: int = 2) -> None:
    """Every rank makes the same layer and batch, and takes its share of both."""
    rank, ranks, hidden, intermediate = dist.get_rank(), len(tokens), 64, 32
    count, routing = experts_a_rank * ranks, Routing(top_k, renormalize=True)
    torch.manual_seed(0)
    shapes = [
        (sum(tokens), hidden),
        (sum(tokens), count),
        (count, 2 * intermediate, hidden),
        (count, hidden, intermediate),
        (sum(tokens), hidden),
    ]
    x, logits, up, down, out_grad = (torch.randn(shape).to(moe_torch.device(), torch.bfloat16) for shape in shapes)
    whole = [x, logits, up * hidden**-0.5, down * intermediate**-0.5, out_grad]

    def share(tensor: Tensor) -> Tensor:
        """Of the experts' weights, or else of the tokens."""
        return tensor.chunk(ranks)[rank] if tensor.dim() == 3 else tensor.split(tokens)[rank]

    out, *grads = both_passes(parallel_layer, routing, [share(tensor) for tensor in whole])
    want_out, *want_grads = both_passes(moe_torch.layer, routing, whole)
    torch.testing.assert_close(out, share(want_out), rtol=0, atol=0)
    # The ranks weight a row's gradient before the GEMMs, and the layer after, so they round differently.
    for grad, want in zip(grads, want_grads, strict=True):
        largest = float(want.abs().max()) if want.numel() else 0
        torch.testing.assert_close(grad, share(want), rtol=0, atol=2 * torch.finfo(want.dtype).eps * largest)


def run_rank(rank: int, batches: list[list[int]], folder: str) -> None:
    on_gpu = moe_torch.device().type == "cuda"
    if on_gpu:
        torch.cuda.set_device(rank)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", f"file://{folder}/ranks", rank=rank, world_size=len(batches[0])
    )
    for tokens in batches:
        compare(tokens)
    dist.destroy_process_group()


def run_ranks(batches: list[list[int]]) -> None:
    """A batch is a count of tokens for each rank."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (batches, folder), nprocs=len(batches[0]))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="expert_parallel", description=__doc__)
    parser.add_argument("tokens", type=int, nargs="*", default=[40, 25], help="for each rank (default: 40 25)")
    tokens = parser.parse_args(arguments).tokens
    if min(tokens) < 0:
        parser.error("a count of tokens is negative")
    if moe_torch.device().type == "cuda" and len(tokens) > torch.cuda.device_count():
        parser.error(f"{len(tokens)} ranks need a GPU each, and there are {torch.cuda.device_count()}")
    run_ranks([tokens])
    print(f"{len(tokens)} ranks, with {tokens} tokens, match one rank: results bit for bit, gradients to rounding.")


if __name__ == "__main__":
    main()
