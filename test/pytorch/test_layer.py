"""The layer on ordinary tensors, and what it says to wrong ones."""

import re
from dataclasses import replace
from pathlib import Path

import moe_torch
import pytest
import torch
from moe_torch import Experts, RefusalError, Routing

pytestmark = pytest.mark.usefixtures("on_device")
ROUTING = Routing(2, renormalize=True)


def make_layer(shape=(5,), dtype=torch.bfloat16, hidden=48):
    """No tensor is contiguous."""
    x, logits = torch.randn(*shape, hidden + 3).to(dtype)[..., 3:], torch.randn(*shape, 12).to(dtype)[..., ::2]
    up, down = (torch.randn(6, hidden, 64) / 7).to(dtype).mT, (torch.randn(6, 32, hidden) / 6).to(dtype).mT
    return x, logits, Experts(up, down, torch.randn(64, 6).to(dtype).T, torch.randn(hidden, 6).to(dtype).T)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("shape", [(70,), (2, 3), (), (0,), (2, 0)], ids=str)
def test_against_pytorch(dtype, shape):
    x, logits, experts = make_layer(shape, dtype)
    ids, weights = moe_torch.gate(logits, ROUTING)

    def linear(rows, matrices, biases):
        return (matrices[ids].double() @ rows.double()[..., None]).squeeze(-1) + biases[ids]

    gate, up = linear(x[..., None, :], experts.up, experts.up_bias).chunk(2, -1)
    want = (linear(gate * gate.sigmoid() * up, experts.down, experts.down_bias) * weights[..., None]).sum(-2)
    for got in moe_torch.layer(x, logits, ROUTING, experts), moe_torch.run_experts(x, ids, weights, experts):
        assert (got.shape, got.dtype) == (x.shape, dtype)
        assert ((got - want).norm(dim=-1) <= torch.finfo(dtype).eps * want.norm(dim=-1)).all()


@pytest.mark.parametrize(
    ("name", "spoil", "error", "message"),
    [
        ("x", lambda x: x.float(), TypeError, "x is torch.float32; it must be torch.bfloat16 or torch.float16"),
        ("x", lambda x: x.half(), TypeError, "down is torch.bfloat16; it must be torch.float16"),
        ("x", lambda x: x.to("meta"), ValueError, "x on meta"),
        ("experts", lambda e: replace(e, up=e.up.to("meta")), ValueError, "up is on meta"),
        ("x", lambda x: x[0, 0], ValueError, "x is a scalar"),
        ("x", lambda x: x[:, :40], ValueError, r"down has the shape \[6, 48, 32\]; it must be \[6, 40, 32\]"),
        ("logits", lambda logits: logits[:4], ValueError, r"logits has the shape \[4, 6\]; it must be \[5, any\]"),
        ("logits", lambda logits: logits.double(), TypeError, "logits is torch.float64"),
        ("routing", lambda r: replace(r, top_k=7), RefusalError, "layer: top_k must be from 1 to experts"),
        ("routing", lambda r: replace(r, top_k=2**32 + 2), ValueError, "top_k is 4294967298"),
        ("routing", lambda r: replace(r, groups=4), RefusalError, "groups must divide experts"),
        ("routing", lambda r: replace(r, scale=0), ValueError, "scale must not be 0"),
        ("routing", lambda r: replace(r, score="tanh"), ValueError, "score is 'tanh'; it must be one of softmax, "),
        ("routing", lambda r: replace(r, select_bias=torch.zeros(5)), ValueError, "select_bias has the shape"),
        ("experts", lambda e: replace(e, gate_up="none"), ValueError, "up has the shape"),
        ("experts", lambda e: replace(e, up_bias=e.down_bias), ValueError, "up_bias has the shape"),
        ("experts", lambda e: replace(e, limit=-1), RefusalError, "activation.limit"),
    ],
)
def test_bad_arguments_to_the_layer(name, spoil, error, message):
    arguments = dict(zip(["x", "logits", "experts"], make_layer(), strict=True), routing=ROUTING)
    with pytest.raises(error, match=message):
        moe_torch.layer(**arguments | {name: spoil(arguments[name])})


def test_bad_arguments_to_the_stages():
    x, logits, experts = make_layer()
    ids, weights = moe_torch.gate(logits, ROUTING)
    plan = moe_torch.plan(ids, 6)
    rows = moe_torch.permute(x, plan)
    calls = {
        "top_k must be": lambda: moe_torch.gate(logits, Routing(-1)),
        "ids is torch.float32": lambda: moe_torch.plan(weights, 6),
        "experts must be": lambda: moe_torch.plan(ids, -3),
        "x has the shape": lambda: moe_torch.permute(x[1:], plan),
        "rows has the shape": lambda: moe_torch.gather(rows[1:], plan),
        "weights has the shape": lambda: moe_torch.gather(rows, plan, logits),
        "offsets has the shape": lambda: moe_torch.project(rows, experts, plan.offsets[1:]),
        "order has the shape": lambda: moe_torch.reorder_chunks(rows, ids[0], ids[:, 0]),
        "row_map has the shape": lambda: moe_torch.restore_chunks(rows, plan.offsets),
        "hidden must be a multiple of 8": lambda: moe_torch.run_experts(
            x[:, :44], ids, weights, make_layer(hidden=44)[2]
        ),
    }
    for message, call in calls.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_the_code_in_the_docs():
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/pytorch.md").read_text(), re.S)
    names = {}
    exec(code, names)
    assert names["out"].shape == (2, 10, 64)
    assert names["out"].isfinite().all()
