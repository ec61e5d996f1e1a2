"""Exported cases, judged by the demo."""

import json
import re
import subprocess
from pathlib import Path

import export_case
import pytest
import torch
from checkpoints import random_matrix, save_random_checkpoint
from families import random_model
from moe_torch.transformers import FAMILIES
from quantised import recognise
from safetensors.torch import load_file, save_file
from transformers import GPT2Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

ROOT = Path(__file__).parents[2]
RECIPES = [line.split() for line in (ROOT / "examples/cases/recipes.txt").read_text().splitlines()[1:]]


def export(*arguments):
    export_case.main([str(argument) for argument in arguments])


def expect_agreement(folder):
    demo = subprocess.run([ROOT / "scripts/demo", folder], capture_output=True, text=True)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "within bounds" in demo.stdout


def test_every_family_over_the_last_ones_files(tmp_path):
    for family in FAMILIES:
        print(family)
        export(family, tmp_path, "--tokens", 11, "--top-k", 3)
        expect_agreement(tmp_path)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe[1])
def test_the_recipes_make_the_fixtures(recipe, tmp_path):
    family, folder, *options = recipe
    export(family, tmp_path, *options)
    assert (tmp_path / "config").read_text() == (ROOT / folder / "config").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in (ROOT / folder).iterdir()}
    expect_agreement(tmp_path)


@pytest.mark.parametrize(
    ("family", "layer"),
    [("gpt_oss", 0), ("glm4_moe", 1), ("llama4_text", 0), ("nemotron_h", 1), ("deepseek_v4", 0), ("granitemoe", 1)],
)
def test_a_saved_checkpoint(family, layer, tmp_path):
    model = random_model(family)
    model.save_pretrained(tmp_path / "model")
    export(tmp_path / "model", tmp_path / "case", "--layer", layer)
    expect_agreement(tmp_path / "case")
    written = torch.frombuffer(bytearray((tmp_path / "case/w_down.bf16").read_bytes()), dtype=torch.bfloat16)
    saved = export_case.find_block(model, layer)[1].experts.down_proj.bfloat16()
    assert torch.equal(written.sort().values, saved.flatten().sort().values)


# Each family from the tensors that it is published in, and each layout that a tool writes.
PUBLISHED = [
    ("gpt_oss", "mxfp4"),
    ("deepseek_v4", "mxfp4"),
    ("deepseek_v3", "int4"),
    ("deepseek_v3", "fp8_block"),
    ("minimax_m2", "fp8_block"),
    ("qwen3_next", "fp8_block"),
    ("qwen3_5_moe_text", "fp8_block"),
    ("llama4_text", "fp8_channel"),
    ("glm4_moe", "fp8_channel"),
    ("mixtral", "fp8_tensor"),
    ("nemotron_h", "nvfp4"),
    ("qwen3_moe", "nvfp4"),
    ("qwen2_moe", "gptq"),
    ("deepseek_v2", "awq"),
    ("olmoe", "int8"),
]


@pytest.mark.parametrize(("family", "format"), PUBLISHED)
def test_a_quantised_checkpoint_keeps_its_bytes(family, format, tmp_path):
    save_random_checkpoint(random_model(family, experts=4, hidden=64, intermediate=160), format, tmp_path / "model")
    export("mixtral", tmp_path / "case")
    export(tmp_path / "model", tmp_path / "case", "--tokens", 11)
    expect_agreement(tmp_path / "case")
    assert not (tmp_path / "case/w_down.bf16").exists()
    first_expert = re.compile(r".*\.experts\.(0\.(down_proj|w2)\.(q?weight|weight_packed)|down_proj_blocks)")
    tensors = load_file(tmp_path / "model/model.safetensors")
    stored = tensors[min(filter(first_expert.fullmatch, tensors))].view(torch.uint8).numpy().tobytes()
    assert (tmp_path / "case/w_down.codes").read_bytes().startswith(stored)


def rewrite(folder, change, **settings):
    tensors = load_file(folder / "model.safetensors")
    save_file(change({key: tensor.clone() for key, tensor in tensors.items()}), folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | settings))


def test_kimi_k2_from_only_the_files_that_it_needs(tmp_path):
    folder = tmp_path / "model"
    save_random_checkpoint(random_model("deepseek_v3"), "int4", folder)
    rewrite(folder, dict, model_type="kimi_k2")
    places = {key: "absent" if ".layers.1." in key else "first" for key in load_file(folder / "model.safetensors")}
    (folder / "model.safetensors").rename(folder / "first")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    export(folder, tmp_path / "case")
    expect_agreement(tmp_path / "case")


def test_transformers_fused_fp8_scales(tmp_path):
    model = random_model("qwen3_moe", experts=2, intermediate=192)
    model.save_pretrained(tmp_path / "model", save_original_format=False)

    def quantise(tensors):
        for key in [key for key in tensors if ".experts." in key]:
            experts, rows, columns = tensors[key].shape
            tensors[key] = (512 * tensors[key]).clamp(-448, 448).to(torch.float8_e4m3fn)
            tensors[f"{key}_scale_inv"] = (0.5 + torch.rand(experts, -(-rows // 128), -(-columns // 128))) / 512
        return tensors

    rewrite(tmp_path / "model", quantise, quantization_config={"quant_method": "fp8"})
    export(tmp_path / "model", tmp_path / "case")
    assert "format=fp8_fused_block" in (tmp_path / "case/config").read_text()
    expect_agreement(tmp_path / "case")


def test_weights_are_expanded_as_transformers_expands_them():
    codes, scales = random_matrix("mxfp4", 8, 64).values()
    parts = {"codes": codes.view(torch.uint8).view(1, 8, 2, 16), "scales": scales.view(torch.uint8)[None]}
    assert torch.equal(recognise(parts, {}).expanded().mT, convert_moe_packed_tensors(*parts.values()).float())

    fp8_codes, fp8_scales = random_matrix("fp8_block", 256, 384).values()
    exponents = torch.randint(110, 120, fp8_scales.shape, dtype=torch.uint8)
    for pair in [(codes, scales), (codes, scales.float())] + [
        (fp8_codes, stored) for stored in (fp8_scales, fp8_scales.bfloat16(), exponents)
    ]:
        ours = recognise({"codes": pair[0], "scales": pair[1]}, {"quant_method": "fp8"}).expanded()
        assert torch.equal(ours, Fp8Dequantize(None)._dequantize_one(*pair, torch.float32))


def expect_refusal(capsys, message, model, folder, *options):
    with pytest.raises(SystemExit) as stop:
        export(model, folder, *options)
    assert stop.value.code
    assert message in capsys.readouterr().err
    assert not folder.exists()


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("none of these: deepseek_v2", "bert"),
        ("these do: [0, 1]", "mixtral --layer 2"),
        ("these do: [0]", "deepseek_v4 --layer 1"),
        ("no setting 'hiden_act'", "mixtral --set hiden_act=gelu"),
        ("MishActivation", "mixtral --set hidden_act=mish"),
        ("moe_latent_size", "nemotron_h --set moe_latent_size=32"),
        ("--tokens", "mixtral --tokens 0"),
        ("top_k", "mixtral --top-k 9"),
        ("is no folder", "./nowhere"),
        ("multiples of 8", "mixtral --hidden 36"),
        ("fails with {'n_group': 3}", "deepseek_v3 --set n_group=3"),
        ("multiples of 32", "mixtral --format int4 --hidden 48"),
        ("has no layout for nvfp4", "gpt_oss --format nvfp4"),
        ("tokenizer", "mixtral --text hello"),
    ],
)
def test_bad_options(message, arguments, tmp_path, capsys):
    family, *options = arguments.split()
    expect_refusal(capsys, message, family, tmp_path / "case", *options)


def test_bad_checkpoints(tmp_path, capsys):
    folder, case = tmp_path / "model", tmp_path / "case"
    GPT2Config().save_pretrained(folder)
    expect_refusal(capsys, "'gpt2' model; supported: deepseek_v2", folder, case)

    random_model("mixtral").save_pretrained(folder)
    expect_refusal(capsys, "its own sizes", folder, case, "--experts", 4)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    expect_refusal(capsys, "lacks weights", folder, case, "--layer", 2)


def test_bad_quantised_checkpoints(tmp_path, capsys):
    folder, case = tmp_path / "model", tmp_path / "case"
    expert = "model.layers.0.block_sparse_moe.experts.1.w1"
    save_random_checkpoint(random_model("mixtral"), "gptq", folder)
    rewrite(folder, lambda tensors: tensors | {f"{expert}.g_idx": torch.arange(64) % 2})
    expect_refusal(capsys, "act-order", folder, case)
    rewrite(folder, lambda tensors: {key: tensor for key, tensor in tensors.items() if not key.startswith(expert)})
    expect_refusal(capsys, "only some matrices", folder, case)
    rewrite(folder, dict, quantization_config={"quant_method": "gptq", "bits": 3, "group_size": 32})
    expect_refusal(capsys, "3 bits", folder, case)
    rewrite(folder, dict, quantization_config={"quant_method": "bitsandbytes"})
    expect_refusal(capsys, "bitsandbytes", folder, case)
