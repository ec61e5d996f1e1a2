"""Whole models with our experts."""

import moe_torch
import pytest
import torch
import transformers_experts
from families import FAMILIES, UnsupportedModelError, random_model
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
