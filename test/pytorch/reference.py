"""The layer in f64, in plain PyTorch, and each format's values from its definition."""

from dataclasses import fields, is_dataclass, replace

import torch
from moe_torch import Experts, Quantized, SharedExpert
from torch.nn import functional

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
FUNCTIONS = {"silu": functional.silu, "gelu": functional.gelu, "relu2": lambda x: x.relu().square()}


def random_experts(count=6, hidden=64, intermediate=32, dtype=torch.bfloat16, halves=2, **settings):
    up = torch.randn(count, halves * intermediate, hidden) * hidden**-0.5
    down = torch.randn(count, hidden, intermediate) * intermediate**-0.5
    biases = torch.randn(up.shape[:2]) / 4, torch.randn(down.shape[:2]) / 4
    return Experts(*(tensor.to(dtype) for tensor in (up, down, *biases)), **settings)


def random_shared(intermediate=96, **settings):
    one = random_experts(1, intermediate=intermediate)
    return SharedExpert(one.up, one.down, one.up_bias, one.down_bias, (torch.randn(64) / 8).bfloat16(), **settings)


def map_tensors(change, value):
    """Over the floating-point tensors in nested lists and settings, but for quantised ones."""
    if isinstance(value, list | tuple):
        return [map_tensors(change, item) for item in value]
    if is_dataclass(value) and not isinstance(value, Quantized):
        return replace(value, **{f.name: map_tensors(change, getattr(value, f.name)) for f in fields(value)})
    return change(value) if isinstance(value, torch.Tensor) and value.is_floating_point() else value


def leaves(value, dtype=None):
    """A copy whose tensors need gradients, and those tensors."""
    tensors = []

    def leaf(tensor):
        tensors.append(tensor.detach().to(dtype or tensor.dtype).requires_grad_())
        return tensors[-1]

    return map_tensors(leaf, value), tensors


def unpack(words, bits, dim=-1):
    shifts = torch.arange(0, 8 * words.element_size(), bits)
    codes = (words.movedim(dim, -1).long()[..., None] >> shifts) & (2**bits - 1)
    return codes.flatten(-2).movedim(-1, dim)


def values(w, halves=1):
    if not isinstance(w, Quantized):
        return w.double()
    count, out = w.codes.shape[:2]
    scales = 2 ** (w.scales.double() - 127) if w.scales.dtype == torch.uint8 else w.scales.double()
    if w.format.startswith("fp8"):
        rows, half = torch.arange(out), out // halves
        by_half = rows // half * -(half // -128) + rows % half // 128
        row = {"block": by_half, "fused_block": rows // 128, "row": rows, "tensor": rows // half}[w.format[4:]]
        scales = torch.atleast_3d(scales)[:, row]
        return w.codes.double() * (scales[..., torch.arange(w.codes.size(2)) // 128] if "block" in w.format else scales)
    bits = 8 if w.format == "int8" else 4
    codes = unpack(w.codes, bits)
    group = torch.arange(codes.size(2)) // ({"mxfp4": 32, "nvfp4": 16}.get(w.format) or w.group or codes.size(2))
    if w.format.endswith("fp4"):
        overall = (
            1 if w.global_scales is None else w.global_scales.view(count, -1, 1).repeat_interleave(out // halves, 1)
        )
        return torch.tensor(E2M1 + [-value for value in E2M1])[codes] * scales[..., group] * overall
    if w.signed_codes:
        codes = codes ^ 2 ** (bits - 1)
    zeros = 2 ** (bits - 1) if w.zeros is None else unpack(w.zeros, bits, 1)[..., group]
    return (codes - zeros) * scales[..., group] + (0 if w.shifts is None else w.shifts[..., group])


def every_expert(x, weights, settings):
    """x [..., 1 or experts, hidden] through each expert of `weights`."""

    def linear(rows, matrices, biases):
        return (matrices @ rows[..., None]).squeeze(-1) + (0 if biases is None else biases)

    function, gated = FUNCTIONS[settings.activation], settings.gate_up != "none"
    up = linear(x, values(weights.up, 1 + gated), weights.up_bias)
    if gated:
        gate, up = up.chunk(2, -1) if settings.gate_up == "concat" else (up[..., ::2], up[..., 1::2])
    return linear(function(gate) * up if gated else function(up), values(weights.down), weights.down_bias)


def routed(x, ids, weights, experts):
    """On one rank, where no token names an expert twice."""
    x, count = x.double(), values(experts.down).size(0)
    chosen = (ids[..., None] == torch.arange(count)).double()
    dense = (chosen * weights.double()[..., None]).sum(-2)
    dense = dense + experts.shared_weight * (torch.arange(count) >= count - experts.shared_experts)
    if experts.weight_input:
        out = (every_expert(x[..., None, :] * dense[..., None], experts, experts) * (dense != 0)[..., None]).sum(-2)
    else:
        out = (every_expert(x[..., None, :], experts, experts) * dense[..., None]).sum(-2)
    if experts.shared is None:
        return out
    factor = 1 if experts.shared.gate is None else (x @ experts.shared.gate.double()).sigmoid()[..., None]
    return out + factor * every_expert(x[..., None, :], experts.shared, experts).squeeze(-2)


def layer(x, logits, routing, experts):
    """With a softmax that is renormalized."""
    if not isinstance(logits, torch.Tensor):
        logits = functional.linear(x.double(), *map_tensors(torch.Tensor.double, [logits.weight, logits.bias]))
    scores, ids = logits.double().softmax(-1).topk(routing.top_k)
    return routed(x, ids, scores / scores.sum(-1, keepdim=True), experts)


def expect_close(got, want, roundings=2):
    """Every element, to so many units in the last place of the largest."""
    largest = float(want.detach().abs().max()) if want.numel() else 0
    eps = torch.finfo(torch.bfloat16 if got.dtype == torch.float32 else got.dtype).eps
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=roundings * eps * largest / 2)


def expect_same_passes(ours, theirs, *inputs):
    (ours_in, ours_leaves), (theirs_in, theirs_leaves) = leaves(inputs), leaves(inputs, torch.float64)
    got, want = ours(*ours_in), theirs(*theirs_in)
    expect_close(got, want, 3)
    out_grad = torch.randn_like(got)
    grads = torch.autograd.grad(got, ours_leaves, out_grad), torch.autograd.grad(want, theirs_leaves, out_grad.double())
    for got_grad, want_grad in zip(*grads, strict=True):
        expect_close(got_grad, want_grad, 4)
