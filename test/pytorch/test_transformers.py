"""Whole models with our experts."""

import copy

import moe_torch
import pytest
import reference
import torch
import transformers_experts
from families import random_model
from moe_torch.transformers import FAMILIES, UnsupportedModelError, experts_modules, fuse_blocks
from transformers import AutoModelForCausalLM

# Llama-4's experts have no interface.
SWITCHABLE = [family for family in FAMILIES if family != "llama4_text"]


def model_and_tokens(family, dtype=torch.float16, **settings):
    model = random_model(family, **settings).to(moe_torch.device(), dtype)
    return model, torch.randint(256, (2, 12), device=moe_torch.device())


@pytest.mark.parametrize(
    ("family", "dtype", "settings"),
    [(family, torch.bfloat16, {}) for family in SWITCHABLE]
    + [
        ("deepseek_v4", torch.float16, {"swiglu_limit": 0.5}),
        ("mixtral", torch.float16, {"hidden_act": "gelu"}),
        ("nemotron_h", torch.float16, {"moe_latent_size": 32}),
        ("gpt_oss", torch.float16, {}),
    ],
    ids=str,
)
def test_logits_are_as_good_as_the_stock_ones(family, dtype, settings, monkeypatch):
    calls, run_experts = [], moe_torch.run_experts
    monkeypatch.setattr(moe_torch, "run_experts", lambda *arguments: calls.append(1) or run_experts(*arguments))
    ours, stock = transformers_experts.compare(*model_and_tokens(family, dtype, **settings))
    assert calls
    assert ours.isfinite().all()
    assert ours.median() <= 1.25 * stock.median()
    assert ours.max() <= 1.5 * stock.max() <= 16 * torch.finfo(dtype).eps


def test_one_wrong_token_shows(monkeypatch):
    run_experts = moe_torch.run_experts

    def spoil_the_last(*arguments):
        out = run_experts(*arguments)
        out[-1] *= 0.9
        return out

    monkeypatch.setattr(moe_torch, "run_experts", spoil_the_last)
    ours, stock = transformers_experts.compare(*model_and_tokens("mixtral"))
    assert ours.argmax() == len(ours) - 1
    assert ours.max() > 1.5 * stock.max()


def test_a_checkpoint_generates_the_stock_tokens_and_is_saved_unchanged(tmp_path):
    stock, prompt = model_and_tokens("gpt_oss")
    stock.save_pretrained(tmp_path / "stock")
    ours = AutoModelForCausalLM.from_pretrained(tmp_path / "stock", experts_implementation="moe").to(prompt.device)
    ours.save_pretrained(tmp_path / "before")
    with torch.inference_mode():
        assert torch.equal(*(model.generate(prompt, max_new_tokens=4, do_sample=False) for model in (ours, stock)))
    assert ours(prompt).logits.isfinite().all()
    ours.save_pretrained(tmp_path / "after")
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("before", "after")}) == 1


@pytest.mark.parametrize(
    ("family", "settings", "message"),
    [("llama4_text", {}, "no experts whose implementation"), ("mixtral", {"hidden_act": "mish"}, "MishActivation")],
)
def test_unsupported_models_are_refused(family, settings, message):
    with pytest.raises(UnsupportedModelError, match=message):
        transformers_experts.compare(*model_and_tokens(family, **settings))


def test_an_f32_model_is_refused():
    with pytest.raises(TypeError, match=r"torch\.float32"):
        transformers_experts.compare(*model_and_tokens("mixtral", torch.float32))


def test_the_example():
    transformers_experts.main([])


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_gradients_are_as_close_to_f32_as_the_stock_ones(family):
    """Every expert takes every token's slot, so that no rounding can change the routing."""
    model, tokens = model_and_tokens(family, torch.bfloat16, experts=4, top_k=4)

    def gradients(model, implementation):
        model.set_experts_implementation(implementation)
        grads = torch.autograd.grad(model(tokens, labels=tokens).loss, list(model.parameters()))
        # The error of a bias of four elements is mostly luck, so the vectors count as one.
        return [grad for grad in grads if grad.dim() > 1] + [torch.cat([grad for grad in grads if grad.dim() == 1])]

    exact = gradients(copy.deepcopy(model).float(), "eager")
    ours, stock = (
        torch.stack(
            [(got - want).norm() / want.norm() for got, want in zip(gradients(model, name), exact, strict=True)]
        )
        for name in ("moe", "eager")
    )
    assert ours.mean() <= 1.1 * stock.mean()
    assert (ours <= 1.5 * stock).all()


def test_f32_weights_train_under_autocast():
    model, tokens = model_and_tokens("mixtral", torch.float32, experts=2)
    model.set_experts_implementation("moe")
    optimiser, losses = torch.optim.SGD(model.train().parameters(), 0.1), []
    for _ in range(2):
        with torch.autocast(tokens.device.type, torch.bfloat16):
            losses.append(model(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimiser.step()
    assert losses[1] < losses[0]
    assert model.model.layers[0].mlp.experts.down_proj.grad.count_nonzero()


@pytest.mark.parametrize("family", SWITCHABLE)
@torch.no_grad()
def test_a_fused_block_is_one_operator_with_the_stock_result(family):
    model, tokens = model_and_tokens(family, torch.bfloat16)
    exact = copy.deepcopy(model).float()
    names = [name.rpartition(".")[0] for name in experts_modules(model)]
    assert fuse_blocks(model) == len(names)
    model.half().bfloat16()  # which moves every parameter
    x = torch.randn(1, 2, 64, device=tokens.device).bfloat16()
    ids = [tokens[:1, :2]] if family == "deepseek_v4" else []
    for name in names:
        got, want = model.get_submodule(name)(x, *ids), exact.get_submodule(name)(x.float(), *ids)
        reference.expect_close(*((got[0], want[0]) if family == "gpt_oss" else (got, want)), 3)
    with torch.profiler.profile() as profile:
        model.get_submodule(names[0])(x, *ids)
    assert [event.name for event in profile.events() if event.cpu_parent is None] == ["moe::layer"]


@pytest.mark.parametrize("family", ["gpt_oss", "qwen2_moe"])
def test_a_copy_of_a_fused_model_follows_new_weights(family, tmp_path):
    (old, tokens), (new, _) = (model_and_tokens(family, torch.bfloat16, num_hidden_layers=1) for _ in range(2))
    fuse_blocks(old), fuse_blocks(new)
    new.save_pretrained(tmp_path)
    model = copy.deepcopy(old)
    model.load_state_dict(AutoModelForCausalLM.from_pretrained(tmp_path).to(tokens.device).state_dict(), assign=True)
    with torch.inference_mode():
        assert torch.equal(model(tokens[:1, :2]).logits, new(tokens[:1, :2]).logits)


@pytest.mark.parametrize("fused", [False, True])
@torch.no_grad()
def test_a_whole_model_compiles(fused):
    model, tokens = model_and_tokens("qwen2_moe", torch.bfloat16, num_hidden_layers=1)
    model.set_experts_implementation("moe")
    if fused:
        fuse_blocks(model)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert torch.equal(compiled(tokens, use_cache=False).logits, model(tokens, use_cache=False).logits)
