"""Quantised weights and rows."""

from dataclasses import replace

import moe_torch
import pytest
import reference
import torch
from moe_torch import RefusalError, Routing
from reference import expect_close, random_experts, random_shared, unpack, values

pytestmark = pytest.mark.usefixtures("on_device")
ROUTING = Routing(2, renormalize=True)

# Each with its options, and a bound on its relative error.
FORMATS = [
    ("fp8_block", {}, 0.04),
    ("fp8_fused_block", {"scale_dtype": torch.float8_e8m0fnu}, 0.04),
    ("fp8_row", {"scale_dtype": torch.bfloat16}, 0.04),
    ("fp8_tensor", {}, 0.04),
    ("mxfp4", {}, 0.15),
    ("nvfp4", {}, 0.12),
    ("int4", {"group": 32}, 0.12),
    ("int4", {"group": 32, "zero_points": True}, 0.1),
    ("int8", {}, 0.01),
]


@pytest.mark.parametrize(("format", "options", "bound"), FORMATS, ids=str)
def test_each_format(format, options, bound):
    plain = random_experts(3, shared=random_shared(32), weight_only=True)
    experts = moe_torch.quantize(plain, format, **options)
    assert (values(experts.up, 2) - plain.up).norm() < bound * plain.up.double().norm()
    expect_close(moe_torch.dequantize(experts).up, values(experts.up, 2), 1)
    for tokens in 2, 11:
        x, logits = torch.randn(tokens, 64).bfloat16(), torch.randn(tokens, 3)
        expect_close(moe_torch.layer(x, logits, ROUTING, experts), reference.layer(x, logits, ROUTING, experts), 3)


def test_a_batch_of_fp8_tokens():
    """From sm_89 on the tokens and activations are rounded to FP8 too, each by up to a sixteenth."""
    experts = moe_torch.quantize(random_experts(3, 128, 128), "fp8_block")
    x, logits = torch.randn(20, 128).bfloat16(), torch.randn(20, 3)
    got, want = moe_torch.layer(x, logits, ROUTING, experts), reference.layer(x, logits, ROUTING, experts)
    assert ((got - want).norm(dim=-1) < want.norm(dim=-1) / 16).all()


def test_a_16_bit_shared_expert_beside_quantised_ones():
    experts = replace(moe_torch.quantize(random_experts(3), "int4", 32), shared=random_shared())
    x, logits = torch.randn(4, 64).bfloat16(), torch.randn(4, 3)
    expect_close(moe_torch.layer(x, logits, ROUTING, experts), reference.layer(x, logits, ROUTING, experts), 3)


def test_fp8_rows_that_are_not_whole_vectors():
    experts = moe_torch.quantize(random_experts(3, 40, 24), "fp8_row")
    x, logits = torch.randn(4, 40).bfloat16(), torch.randn(4, 3)
    expect_close(moe_torch.layer(x, logits, ROUTING, experts), reference.layer(x, logits, ROUTING, experts), 3)


def test_gradients_pass_through_quantised_experts_without_keeping_them_expanded():
    experts = moe_torch.quantize(random_experts(3), "mxfp4")
    x, logits = torch.randn(9, 64).bfloat16(), torch.randn(9, 3)
    reference.expect_same_passes(moe_torch.layer, reference.layer, x, logits, ROUTING, experts)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.dim()) or tensor, lambda t: t):
        moe_torch.layer(x.requires_grad_(), logits, ROUTING, experts)
    assert 3 not in kept


def test_tokens_changed_in_place_are_not_differentiated_silently():
    experts = moe_torch.quantize(random_experts(3), "mxfp4")
    x = torch.randn(9, 64).bfloat16().requires_grad_() * 1
    x += moe_torch.layer(x, torch.randn(9, 3), ROUTING, experts)
    with pytest.raises(RuntimeError, match="inplace"):
        x.sum().backward()


@pytest.mark.parametrize("format", [None, "fp8_block", "int4"])
def test_tensor_parallel_ranks_add_up(format):
    experts = random_experts(3, intermediate=96)
    experts = moe_torch.quantize(experts, format, 32 * (format == "int4")) if format else experts
    x, logits = torch.randn(4, 64).bfloat16(), torch.randn(4, 3)
    shares = [moe_torch.layer(x, logits, ROUTING, moe_torch.shard(experts, rank, 2)) for rank in range(2)]
    expect_close(shares[0] + shares[1], reference.layer(x, logits, ROUTING, experts), 3)


@pytest.mark.parametrize("layout", ["gptq_v2", "awq"])
def test_gptq_and_awq(layout):
    def words(*shape):
        return torch.randint(-(2**31), 2**31, shape, dtype=torch.int32)

    def by_output(packed):
        codes = unpack(packed, 4).unflatten(-1, (-1, 8))
        return (codes[..., [0, 4, 1, 5, 2, 6, 3, 7]] if layout == "awq" else codes).flatten(-2)

    codes, scales, zeros = (
        words(2, 64, 2) if layout == "awq" else words(2, 8, 16),
        torch.rand(2, 2, 16).half(),
        words(2, 2, 2),
    )
    got = moe_torch.convert(layout, codes, scales, zeros, group=32, g_idx=torch.arange(64) // 32)
    unpacked, group = by_output(codes) if layout == "awq" else unpack(codes, 4, 1), torch.arange(64) // 32
    assert torch.equal(values(got), ((unpacked - by_output(zeros)[:, group]) * scales.double()[:, group]).mT)
    with pytest.raises(RefusalError, match="act_order"):
        moe_torch.convert(layout, codes, scales, zeros, group=32, g_idx=torch.arange(64) % 2)


def test_gguf():
    scales, codes = torch.rand(2, 8, 2, 1).half(), torch.randint(-128, 128, (2, 8, 2, 32), dtype=torch.int8)
    blocks = torch.cat([scales.view(torch.uint8), codes.view(torch.uint8)], -1).flatten(2)
    assert torch.equal(values(moe_torch.convert("q8_0", blocks)), (codes * scales.double()).flatten(2))


@pytest.mark.parametrize(("dtype", "largest"), [(torch.float8_e4m3fn, 448), (torch.int8, 127)], ids=str)
@pytest.mark.parametrize("group", [0, 32])
def test_rows(dtype, largest, group):
    x = torch.randn(2, 3, 96).bfloat16()
    codes, scales = moe_torch.quant(x, dtype, group)
    torch.testing.assert_close(scales, x.unflatten(-1, (-1, group or 96)).float().abs().amax(-1) / largest)
    spread = scales.repeat_interleave(group or 96, -1)
    torch.testing.assert_close(codes.float(), x / spread, rtol=2**-4 if largest == 448 else 0, atol=0.501)
    torch.testing.assert_close(moe_torch.dequant(codes, scales, torch.float32, group), codes.float() * spread)


def test_bad_weights_are_named():
    with pytest.raises(TypeError, match=r"experts has tensors of torch\.float32"):
        moe_torch.quantize(random_experts(dtype=torch.float32), "int4")
    experts = moe_torch.quantize(random_experts(3), "int4", 32, zero_points=True)
    wrong = {
        "up_scales has the shape": {"scales": experts.up.scales.mT},
        "up_scales is torch.float64": {"scales": experts.up.scales.double()},
        "up_zeros has the shape": {"zeros": experts.up.zeros[:2]},
        "up is torch.float32": {"codes": experts.up.codes.view(torch.float32)},
        "up_format is 'int3'": {"format": "int3"},
        "up.signed_codes|up.zeros": {"signed_codes": True},
    }
    for message, change in wrong.items():
        with pytest.raises((TypeError, ValueError), match=message):
            spoilt = replace(experts, up=replace(experts.up, **change))
            moe_torch.layer(torch.zeros(1, 64).bfloat16(), torch.zeros(1, 3), ROUTING, spoilt)
