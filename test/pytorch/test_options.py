"""The layer's options, in inference and in training, which take different operators."""

from dataclasses import replace

import moe_torch
import pytest
import reference
import torch
from moe_torch import Router, Routing
from reference import expect_close, expect_same_passes, random_experts, random_shared

pytestmark = pytest.mark.usefixtures("on_device")
ROUTING = Routing(2, renormalize=True)
both_paths = pytest.mark.parametrize("tokens", [3, 21], ids=["decode", "tiles"])

VARIANTS = {
    "plain": random_experts,
    "interleaved": lambda: random_experts(gate_up="interleaved", activation="gelu"),
    "no gate": lambda: random_experts(halves=1, gate_up="none", activation="relu2"),
    "weighted input": lambda: random_experts(weight_input=True),
    "shared": lambda: random_experts(shared=random_shared()),
    "shared slots": lambda: random_experts(8, shared_experts=2, shared_weight=0.5),
}


def batch(*shape, dtype=torch.bfloat16):
    return torch.randn(*shape, 64).to(dtype), torch.randn(*shape, 6)


def random_router(dtype=torch.bfloat16):
    return Router((torch.randn(6, 64) / 8).to(dtype), torch.randn(6).to(dtype))


@both_paths
@pytest.mark.parametrize("variant", VARIANTS)
def test_inference_with_a_router_and_a_residual(variant, tokens):
    (x, _), router, experts = batch(tokens), random_router(), VARIANTS[variant]()
    got = moe_torch.layer(x, router, ROUTING, experts, residual=x)
    expect_close(got, reference.layer(x, router, ROUTING, experts) + x)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_gradient(variant):
    expect_same_passes(
        lambda x, logits, experts: moe_torch.layer(x, logits, ROUTING, experts, residual=x),
        lambda x, logits, experts: reference.layer(x, logits, ROUTING, experts) + x,
        *batch(2, 9),
        VARIANTS[variant](),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients_of_the_router(dtype):
    expect_same_passes(
        moe_torch.layer, reference.layer, batch(2, 9)[0], random_router(dtype), ROUTING, random_experts()
    )


@pytest.mark.parametrize("shape", [(7,), (), (0,)], ids=str)
def test_gradients_in_f16_of_any_shape(shape):
    x, logits = batch(*shape, dtype=torch.float16)
    expect_same_passes(moe_torch.layer, reference.layer, x, logits, ROUTING, random_experts(dtype=torch.float16))


def test_frozen_experts_and_a_learned_logit_bias():
    (x, logits), experts = batch(9), random_experts()
    expect_same_passes(
        lambda x, bias: moe_torch.layer(x, logits, replace(ROUTING, soft_cap=2.0, logit_bias=bias), experts),
        lambda x, bias: reference.layer(x, 2 * (logits / 2).tanh() + bias, ROUTING, experts),
        x,
        torch.randn(6),
    )


def test_gradients_through_the_stages():
    def stages(x, logits, routing, experts):
        ids, weights = moe_torch.gate(logits, routing)
        plan = moe_torch.plan(ids, 6)
        return moe_torch.gather(moe_torch.project(x, experts, plan), plan, weights)

    expect_same_passes(stages, reference.layer, *batch(2, 5), ROUTING, random_experts())


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("by", ["range", "map"])
def test_ranks_add_up_with_the_common_terms_once(by, trains):
    (x, logits), whole = batch(5), random_experts(shared=random_shared())
    ids, weights = moe_torch.gate(logits, ROUTING)

    def rank(held):
        local = torch.full([6], -1).index_put([torch.tensor(held)], torch.arange(len(held)))
        arrays = {name: getattr(whole, name)[held] for name in ("up", "down", "up_bias", "down_bias")}
        return replace(whole, **arrays, **({"first_expert": held[0]} if by == "range" else {"expert_map": local}))

    ranks = [rank(held) for held in ([[0, 1], [2, 3, 4, 5]] if by == "range" else [[5, 2], [1, 0, 3, 4]])]
    want = reference.layer(x, logits, ROUTING, whole) + x
    x.requires_grad_(trains)
    expect_close(sum(moe_torch.layer(x, logits, ROUTING, own, residual=x).double() for own in ranks).float(), want)
    expect_close(sum(moe_torch.run_experts(x, ids, weights, own, residual=x).double() for own in ranks).float(), want)


@pytest.mark.parametrize("trains", [False, True])
def test_skipped_tokens_visit_no_expert(trains):
    (x, logits), experts = batch(6), random_experts(shared=random_shared())
    skips = {"finished": torch.arange(6) == 1, "live_tokens": torch.tensor([4], dtype=torch.int32)}
    want = reference.layer(x, logits, ROUTING, experts) * torch.tensor([1, 0, 1, 1, 0, 0])[:, None]
    expect_close(moe_torch.layer(x.requires_grad_(trains), logits, ROUTING, experts, **skips), want)


def test_given_ids():
    (x, logits), experts, ids = batch(4), random_experts(), torch.rand(4, 6).argsort()[:, :2]
    got = moe_torch.layer(x, logits, Routing(2, "sigmoid", given_ids=ids), experts)
    expect_close(got, reference.routed(x, ids, logits.sigmoid().gather(1, ids), experts))


def test_a_capacity_keeps_the_heaviest_slots():
    (x, logits), experts = batch(20), random_experts()
    ids, weights = moe_torch.gate(logits, ROUTING)
    heavier = ((ids.flatten() == ids[..., None]) & (weights.flatten() > weights[..., None])).sum(-1)
    kept = ids.masked_fill(heavier >= 3, -1)
    assert torch.equal(moe_torch.drop_over_capacity(ids, weights, 6, 3), kept)
    expect_close(moe_torch.layer(x, logits, ROUTING, experts, capacity=3), reference.routed(x, kept, weights, experts))


@pytest.mark.parametrize("length", [0, 4])
def test_router_losses_and_their_gradient(length):
    logits = torch.randn(3, 4, 6, requires_grad=True)
    ids, _ = moe_torch.gate(logits, ROUTING)
    counts = moe_torch.expert_counts(ids, 6, length)
    chosen = torch.nn.functional.one_hot(ids, 6)
    assert torch.equal(counts.long(), chosen.sum((1, 2) if length else (0, 1, 2)))

    load = (counts / counts.sum(-1, keepdim=True)).view(-1, 1, 6)
    want = 6 * (load * logits.softmax(-1)).sum(-1).mean(), logits.logsumexp(-1).square().mean()
    got = moe_torch.router_losses(logits, counts)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(2 * balance + 3 * z, logits) for balance, z in (got, want)))


def test_the_bias_moves_against_the_load():
    bias = torch.ones(3)
    moe_torch.update_bias(bias, torch.tensor([1, 5, 9]), 0.25)
    assert bias.tolist() == [1.25, 1, 0.75]


@pytest.mark.parametrize("trains", [False, True])
def test_bad_options_are_named(trains):
    (x, logits), experts = batch(5), random_experts()
    x.requires_grad_(trains)
    wrong = {
        "logits has the shape": {"logits": torch.randn(5, 7)},
        "router has the shape": {"logits": Router(torch.zeros(6, 32))},
        "router_bias is torch.bfloat16": {"logits": Router(torch.zeros(6, 64), x[0, :6].detach())},
        "residual is torch.float32": {"residual": x.float()},
        "residual has the shape": {"residual": x[0]},
        "finished has the shape": {"finished": torch.ones(4, dtype=torch.bool)},
        "live_tokens is torch.float32": {"live_tokens": torch.ones(1)},
        "down has no experts": {"experts": random_experts(0, first_expert=0)},
        "capacity": {"capacity": -1},
        "first_expert": {"experts": replace(experts, first_expert=-1)},
        "expert_map is torch.float32": {"experts": replace(experts, expert_map=torch.zeros(6))},
        "down has the shape": {"experts": replace(experts, shared=replace(random_shared(), down=experts.down[0]))},
    }
    for message, change in wrong.items():
        with pytest.raises((TypeError, ValueError), match=message):
            moe_torch.layer(**{"x": x, "logits": logits, "routing": ROUTING, "experts": experts} | change)
