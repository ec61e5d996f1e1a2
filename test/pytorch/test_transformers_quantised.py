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
    return {"config_groups": {"group_0": group}, "format": format, "quantization_status": "compressed"}


DENSE = ["lm_head", ".*self_attn.*"]
CHECKPOINTS = {
    "fp8_block": ("qwen3_moe", {"modules_to_not_convert": DENSE}),
    "mxfp4": ("gpt_oss", {}),
    "int4": ("qwen3_moe", compressed_tensors("pack-quantized", "int", 4, "group", group_size=32)),
    "int8": ("mixtral", compressed_tensors("pack-quantized", "int", 8, "group", group_size=32, symmetric=False)),
    "fp8_channel": ("mixtral", compressed_tensors("float-quantized", "float", 8, "channel")),
    "nvfp4": ("qwen3_moe", compressed_tensors("nvfp4-pack-quantized", "float", 4, "tensor_group", group_size=16)),
}


def save(format, folder):
    family, settings = CHECKPOINTS[format]
    save_random_checkpoint(random_model(family, experts=4, hidden=128, intermediate=128).bfloat16(), format, folder)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    if format == "nvfp4":  # from ModelOpt's names, and its global scale that multiplies
        config["quantization_config"]["quant_method"] = "compressed-tensors"
        tensors = load_file(folder / "model.safetensors")
        for name in [key.removesuffix("_scale_2") for key in tensors if key.endswith("_scale_2")]:
            tensors[f"{name}_global_scale"] = 1 / tensors.pop(f"{name}_scale_2").view(1)
            tensors[f"{name}_packed"] = tensors.pop(name)
        save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def stored_values(format, tensors, name):
    """Where Transformers cannot expand them itself: it drops zero points and global scales."""
    parts = {key.rpartition(".weight")[2]: tensor[None] for key, tensor in tensors.items() if name in key}
    if format == "int8":
        return reference.values(Quantized(format, parts["_packed"], parts["_scale"], 32, parts["_zero_point"]))[0]
    return reference.values(Quantized(format, parts["_packed"], parts["_scale"]))[0] / parts["_global_scale"][0]


def expanded(format, folder):
    """Expert 3 of layer 1, up and down."""
    if format in ("int8", "nvfp4"):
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
