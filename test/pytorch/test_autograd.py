"""Gating, permute and gather, forward and backward, against PyTorch in f64."""

import autograd
import moe_torch
import pytest
import torch
from moe_torch import Routing

pytestmark = pytest.mark.usefixtures("on_device")
every_type = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
every_shape = pytest.mark.parametrize("shape", [(37,), (3, 5), (), (0,), (2, 0)], ids=str)

SCORES = {
    "softmax": lambda logits: logits.softmax(-1),
    "topk_softmax": torch.exp,
    "sigmoid": torch.sigmoid,
    "sqrt_softplus": lambda logits: torch.nn.functional.softplus(logits).sqrt(),
}


def strided(*shape, dtype):
    """Neither contiguous nor aligned."""
    return torch.randn(*shape[:-1], 2 * shape[-1] + 1).to(dtype)[..., 1::2].requires_grad_()


def expect_rounded(got, want):
    """One rounding to the result's type, after sums in f32."""
    torch.testing.assert_close(got.double(), want.double(), rtol=torch.finfo(got.dtype).eps, atol=1e-5)


def expect_same_function(ours, theirs, *inputs):
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    got, want = ours(*inputs), theirs(*exact)
    expect_rounded(got, want)
    gradient = strided(*got.shape, dtype=got.dtype).detach()
    pairs = zip(torch.autograd.grad(got, inputs, gradient), torch.autograd.grad(want, exact, gradient), strict=True)
    for got_gradient, want_gradient in pairs:
        expect_rounded(got_gradient, want_gradient)


def check_gating(logits, routing):
    ids, _ = moe_torch.gate(logits, routing)
    keys = logits.double()
    if routing.select_bias is not None:
        keys = SCORES[routing.score](keys) + routing.select_bias
    assert torch.equal(ids, keys.argsort(descending=True, stable=True)[..., : routing.top_k])

    def reference(logits):
        scores = SCORES[routing.score](logits).gather(-1, ids)
        sums_to_one = routing.renormalize or routing.score == "topk_softmax"
        return routing.scale * scores / (scores.sum(-1, keepdim=True) if sums_to_one else 1)

    expect_same_function(lambda logits: moe_torch.gate(logits, routing)[1], reference, logits)


@every_type
@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("renormalize", [False, True])
def test_gating_modes(dtype, score, renormalize):
    check_gating(strided(19, 45, dtype=dtype), Routing(4, score, renormalize, scale=2.5))


@every_shape
def test_gating_shapes_with_a_bias(shape):
    check_gating(strided(*shape, 24, dtype=torch.float32), Routing(3, "sigmoid", select_bias=torch.randn(24).half()))


def test_the_bias_may_be_updated_before_the_backward_pass():
    logits, bias = torch.randn(5, 8, requires_grad=True), torch.randn(8)
    _, weights = moe_torch.gate(logits, Routing(2, "sigmoid", select_bias=bias))
    (before,) = torch.autograd.grad(weights.sum(), logits, retain_graph=True)
    bias.add_(1)
    assert before.any() and torch.equal(torch.autograd.grad(weights.sum(), logits)[0], before)


def routed(shape, experts=6, top_k=3):
    """A plan with repeated and skipped ids, each live slot's place in `ids.flatten()` by row, and the live slots."""
    ids = torch.randint(-1, experts + 1, (*shape, top_k), dtype=torch.int32)
    live = (ids >= 0) & (ids < experts)
    slots = ids.masked_fill(~live, experts).flatten().argsort(stable=True)[: live.sum()]
    plan = moe_torch.plan(ids, experts)
    assert plan.offsets.tolist() == [int((ids[live] < expert).sum()) for expert in range(experts + 1)]
    return plan, slots


@every_type
@every_shape
def test_permute(dtype, shape):
    plan, slots = routed(shape)
    expect_same_function(
        lambda x: moe_torch.permute(x, plan)[: len(slots)],
        lambda x: x.reshape(-1, 21)[slots // 3],
        strided(*shape, 21, dtype=dtype),
    )


@every_type
@every_shape
@pytest.mark.parametrize("learned", ["rows", "weights", "both"])
def test_gather(dtype, shape, learned):
    plan, slots = routed(shape)
    given = {"rows": strided(len(slots), 21, dtype=dtype), "weights": strided(*shape, 3, dtype=torch.float32)}
    names = list(given) if learned == "both" else [learned]

    def operands(inputs):
        return (
            {name: tensor.detach() for name, tensor in given.items()} | dict(zip(names, inputs, strict=True))
        ).values()

    def ours(*inputs):
        rows, weights = operands(inputs)
        unused = rows.new_full((plan.rows - len(slots), 21), torch.nan)
        return moe_torch.gather(torch.cat([rows, unused]), plan, weights)

    def theirs(*inputs):
        rows, weights = operands(inputs)
        by_slot = torch.zeros(plan.rows, 21, dtype=torch.float64).index_copy(0, slots, rows.double())
        return (by_slot.view(*shape, 3, 21) * weights[..., None]).sum(-2)

    expect_same_function(ours, theirs, *(given[name] for name in names))


def test_a_plan_that_needs_a_workspace():
    plan, slots = routed((3000,))
    assert torch.equal(plan.row_to_token[: len(slots)].long(), slots // 3)


def test_chunks_go_and_come_back():
    rows, sizes, order = strided(10, 7, dtype=torch.float32), [3, 0, 5, 2], [2, 3, 1, 0]
    out, row_map = moe_torch.reorder_chunks(rows, torch.tensor(sizes), torch.tensor(order))
    assert torch.equal(out, torch.cat([rows.split(sizes)[chunk] for chunk in order]))
    assert torch.equal(moe_torch.restore_chunks(out, row_map), rows)


def test_the_example():
    autograd.main()
