"""Quantised checkpoints keep their experts' codes, and compute what their expanded weights do."""

import json

import moe_torch
import pytest
import reference
import torch
from checkpoints import save_random_checkpoint
from families import random_model
from moe_torch import Quantized
from moe_torch.transformers import experts_modules, experts_of, fuse_blocks
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, FineGrainedFP8Config
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer


def compressed_tensors(format, type, num_bits, strategy, **more):
    weights = {"type": type, "num_bits": num_bits, "strategy": strategy} | more
    group = {"targets": ["re:.*experts.*"], "weights": weights, "format": format}
    method = {"quant_method": "compressed-tensors", "quantization_status": "compressed"}
    return method | {"config_groups": {"group_0": group}, "format": format}


DENSE = ["lm_head", ".*self_attn.*"]
CHECKPOINTS = {
    "fp8_block": ("qwen3_moe", {"modules_to_not_convert": DENSE}),
    "mxfp4": ("gpt_oss", {}),
    "int4": ("qwen3_moe", compressed_tensors("pack-quantized", "int", 4, "group", group_size=32)),
    "int8": ("mixtral", compressed_tensors("pack-quantized", "int", 8, "group", group_size=32, symmetric=False)),
    "fp8_channel": ("mixtral", compressed_tensors("float-quantized", "float", 8, "channel")),
    "fp8_tensor": ("qwen3_moe", compressed_tensors("float-quantized", "float", 8, "tensor")),
    "mxfp4 by expert": ("qwen3_moe", compressed_tensors("mxfp4-pack-quantized", "float", 4, "group", group_size=32)),
    "nvfp4": ("qwen3_moe", compressed_tensors("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16)),
}


def as_compressed_tensors(format, key, tensor):
    """From the tensors of ModelOpt, whose global scale multiplies, and of DeepSeek."""
    name, _, last = key.rpartition(".")
    if last == "weight_scale_2":
        return f"{name}.weight_global_scale", 1 / tensor.view(1)
    if last == "scale":
        return f"{name}.weight_scale", tensor.view(torch.uint8)
    if last == "weight" and "fp4" in format and ".experts." in name:
        return f"{key}_packed", tensor.view(torch.uint8)
    return key, torch.atleast_1d(tensor)


def save(format, folder):
    family, settings = CHECKPOINTS[format]
    model = random_model(family, experts=4, hidden=128, intermediate=128).bfloat16()
    save_random_checkpoint(model, format.split()[0], folder)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    tensors = load_file(folder / "model.safetensors").items()
    save_file(dict(as_compressed_tensors(format, *item) for item in tensors), folder / "model.safetensors")


def stored_values(format, tensors, name):
    """Where Transformers cannot expand them itself, as it keeps only codes, scales and shapes."""
    parts = {key.rpartition(".weight")[2]: tensor[None] for key, tensor in tensors.items() if name in key}
    if format == "int8":
        return reference.values(Quantized(format, parts["_packed"], parts["_scale"], 32, parts["_zero_point"]))[0]
    overall = parts.get("_global_scale", 1)
    return (reference.values(Quantized(format.split()[0], parts["_packed"], parts["_scale"])) / overall)[0]


def expanded(format, folder):
    """Expert 3 of layer 1, up and down."""
    if format in ("int8", "nvfp4", "mxfp4 by expert"):
        names = ["w1", "w3", "w2"] if format == "int8" else ["gate_proj", "up_proj", "down_proj"]
        tensors = {key: value for key, value in load_file(folder / "model.safetensors").items() if "layers.1." in key}
        gate, up, down = (stored_values(format, tensors, f"experts.3.{name}.") for name in names)
        return torch.cat([gate, up]), down
    options = {"quantization_config": FineGrainedFP8Config(dequantize=True)} if format == "fp8_block" else {}
    stock = AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager", **options)
    experts = experts_of(stock.model.layers[1].mlp.experts)
    return experts.up[3], experts.down[3]


@pytest.mark.parametrize("format", CHECKPOINTS)
@torch.no_grad()
def test_a_checkpoint_runs_as_it_is_stored(format, tmp_path, monkeypatch):
    save(format, tmp_path)
    want = expanded(format, tmp_path)
    # As on a GPU of sm_89 or newer.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    model, info = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moe", output_loading_info=True)
    assert not info["missing_keys"] and not info["unexpected_keys"]
    module = list(experts_modules(model).values())[1]
    assert sum(parameter.nbytes for parameter in module.parameters()) < 1.15 * 4 * 3 * 128 * 128
    experts = experts_of(module)
    reference.expect_close(want[0].bfloat16(), reference.values(experts.up, 2)[3])
    reference.expect_close(want[1].bfloat16(), reference.values(experts.down)[3])

    model.to(moe_torch.device())
    tokens = torch.randint(256, (1, 2), device=moe_torch.device())
    logits = model(tokens).logits
    assert logits.isfinite().all()
    assert fuse_blocks(model) == 2
    reference.expect_close(model(tokens).logits, logits, 8)

    model.save_pretrained(tmp_path / "again")
    before, after = (load_file(folder / "model.safetensors") for folder in (tmp_path, tmp_path / "again"))
    assert before.keys() == after.keys()
    assert all(
        torch.equal(before[key].flatten().view(torch.uint8), after[key].flatten().view(torch.uint8)) for key in before
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a machine where Transformers expands FP8")
@torch.no_grad()
def test_fp8_experts_stay_as_stored_while_the_rest_is_expanded(tmp_path):
    save_random_checkpoint(random_model("qwen3_moe", 2, hidden=128, intermediate=128).bfloat16(), "fp8_block", tmp_path)
    tensors, name = load_file(tmp_path / "model.safetensors"), "model.layers.0.self_attn.v_proj.weight"
    tensors |= {name: (8 * tensors[name]).to(torch.float8_e4m3fn), f"{name}_scale_inv": torch.full([1, 1], 1 / 8)}
    save_file(tensors, tmp_path / "model.safetensors")
    ours, stock = (AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation=i) for i in ("moe", "eager"))
    assert [model.model.layers[1].mlp.experts.down_proj.element_size() for model in (ours, stock)] == [1, 2]
    tokens = torch.randint(256, (1, 3))
    reference.expect_close(ours(tokens).logits, stock(tokens).logits, 8)
    with pytest.raises(ValueError, match="not serializable"):
        ours.save_pretrained(tmp_path / "again")


@pytest.mark.parametrize("family", ["deepseek_v3", "qwen2_moe"])
@torch.no_grad()
def test_a_16_bit_shared_expert_joins_the_fused_blocks_sum(family, tmp_path):
    save_random_checkpoint(random_model(family, 2, hidden=128, intermediate=128).bfloat16(), "int4", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= CHECKPOINTS["int4"][1] | {"ignore": ["re:.*shared_expert.*"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moe").to(moe_torch.device())
    block, x = model.model.layers[0].mlp, torch.randn(1, 2, 128, device=moe_torch.device()).bfloat16()
    want = block(x)
    fuse_blocks(model)
    reference.expect_close(block(x), want, 4)
