"""Reads a quantised checkpoint's experts as they are stored, and makes small random checkpoints in the same layouts."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from moe_torch.transformers import UnsupportedModelError
from quantised import Quantised, combine, split_checkpoint
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import cached_file

METHODS = ["awq", "compressed-tensors", "fp8", "gptq", "modelopt", "mxfp4"]
PROJECTIONS = {"gate_proj": "gate", "w1": "gate", "up_proj": "up", "w3": "up", "down_proj": "down", "w2": "down"}
ONE_EXPERT = re.compile(rf"(.*\.experts)\.(\d+)\.({'|'.join(PROJECTIONS)})")


def layer_of(key: str) -> int:
    """-1 for what belongs to no layer."""
    found = re.search(r"\blayers\.(\d+)\.", key)
    return int(found[1]) if found else -1


def read_tensors(name: str, last_layer: int) -> dict[str, Tensor]:
    """Fetches only the files that hold some of the layers up to that one."""
    index = cached_file(name, "model.safetensors.index.json", _raise_exceptions_for_missing_entries=False)
    places = json.loads(Path(index).read_text())["weight_map"] if index else {"": "model.safetensors"}
    tensors: dict[str, Tensor] = {}
    for file_name in sorted({file_name for key, file_name in places.items() if layer_of(key) <= last_layer}):
        with safe_open(cached_file(name, file_name), "pt") as file:
            keys = file.keys()
            tensors |= {key: file.get_tensor(key) for key in keys if layer_of(key) <= last_layer}
    return tensors


def stack_experts(matrices: dict[str, Quantised]) -> dict[str, tuple[Quantised, Quantised]]:
    """Up and down of each module of experts, by its name."""
    apart: dict[str, dict[int, dict[str, Quantised]]] = {}
    stacks = {}
    for name, matrix in matrices.items():
        module, _, last = name.rpartition(".")
        if found := ONE_EXPERT.fullmatch(name):
            apart.setdefault(found[1], {}).setdefault(int(found[2]), {})[PROJECTIONS[found[3]]] = matrix
        elif module.endswith(".experts") and last in ("gate_up_proj", "up_proj") and f"{module}.down_proj" in matrices:
            stacks[module] = matrix, matrices[f"{module}.down_proj"]
    for module, by_number in apart.items():
        experts = [by_number.get(number, {}) for number in range(max(by_number) + 1)]
        if any(parts.keys() != experts[0].keys() | {"up", "down"} for parts in experts):
            raise UnsupportedModelError(f"only some matrices of {module} are quantised")
        ups = [combine([parts[half] for half in ("gate", "up") if half in parts], stack=False) for parts in experts]
        stacks[module] = combine(ups, stack=True), combine([parts["down"] for parts in experts], stack=True)
    return stacks


def read_quantised(
    name: str, layer: int, family: str, settings: dict[str, Any]
) -> tuple[dict[str, Tensor], tuple[Quantised, Quantised] | None]:
    """The tensors of an unquantised twin, up to that layer; and that layer's experts, if they are quantised."""
    method = settings.get("quant_method", "modelopt")
    if method not in METHODS:
        raise UnsupportedModelError(f"{name} is quantised by '{method}'; supported: {', '.join(METHODS)}")
    matrices, tensors = split_checkpoint(read_tensors(name, layer), settings)
    for key, matrix in matrices.items():
        weight = matrix.expanded()
        if weight.dim() == 2:
            tensors[f"{key}.weight"] = weight
        else:
            tensors[key] = weight.mT if family == "gpt_oss" else weight  # whose 16-bit experts are [in, out]
    stacks = stack_experts(matrices)
    if family == "llama4_text":
        # Its experts are stored apart only when they are quantised, so Transformers has no rule that joins them.
        for module, (up, _) in stacks.items():
            gate, linear, down = (
                torch.stack([tensors.pop(f"{module}.{e}.{half}_proj.weight").T for e in range(len(up.codes))])
                for half in ("gate", "up", "down")
            )
            tensors |= {f"{module}.gate_up_proj": torch.cat([gate, linear], -1), f"{module}.down_proj": down}
    return tensors, next((pair for module, pair in stacks.items() if layer_of(module) == layer), None)


# Each format's quantization_config, and the root mean square of its random codes.
RANDOM_FORMATS: dict[str, tuple[dict[str, Any], float]] = {
    "fp8_block": ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 64),
    "fp8_channel": ({"quant_method": "compressed-tensors"}, 64),
    "fp8_tensor": ({"quant_method": "fp8"}, 64),
    "mxfp4": ({"quant_method": "mxfp4"}, 2.9),
    "nvfp4": ({"quant_method": "modelopt"}, 2.9),
    "int4": ({"quant_method": "compressed-tensors"}, 4.6),
    "int8": ({"quant_method": "compressed-tensors"}, 105),
    "gptq": ({"quant_method": "gptq", "bits": 4, "group_size": 32}, 6.5),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32}, 6.5),
}


def random_matrix(format: str, rows: int, columns: int) -> dict[str, Tensor]:
    """By the last word of each tensor's name. int4 is symmetric, as Kimi's is, and int8 has zero points."""

    def octets(*shape: int) -> Tensor:
        return torch.randint(256, shape, dtype=torch.uint8)

    def words(rows: int, columns: int) -> Tensor:
        return octets(rows, 4 * columns).view(torch.int32)

    def scales(*shape: int) -> Tensor:
        return (0.5 + torch.rand(shape)) / (RANDOM_FORMATS[format][1] * columns**0.5)

    if format.startswith("fp8"):
        weight = (64 * torch.randn(rows, columns)).clamp(-448, 448).to(torch.float8_e4m3fn)
        if format == "fp8_block":
            return {"weight": weight, "weight_scale_inv": scales(-(-rows // 128), -(-columns // 128))}
        return {"weight": weight, "weight_scale": scales(rows, 1).bfloat16() if format == "fp8_channel" else scales()}
    group = 16 if format == "nvfp4" else 32
    if columns % group:
        raise ValueError(f"{format} needs widths that are multiples of {group}")
    groups = columns // group
    if format == "mxfp4":
        exponents = (scales(rows, groups).log2().round() + 127).byte()
        return {"weight": octets(rows, columns // 2).view(torch.int8), "scale": exponents.view(torch.float8_e8m0fnu)}
    if format == "nvfp4":
        block_scales = (64 * (0.5 + torch.rand(rows, groups))).to(torch.float8_e4m3fn)
        return {"weight": octets(rows, columns // 2), "weight_scale": block_scales, "weight_scale_2": scales() / 64}
    if format in ("gptq", "awq"):
        codes = words(columns // 8, rows) if format == "gptq" else words(columns, rows // 8)
        return {"qweight": codes, "scales": scales(groups, rows).half(), "qzeros": words(groups, rows // 8)}
    return {
        "weight_packed": words(rows, columns // (8 if format == "int4" else 4)),
        "weight_scale": scales(rows, groups).bfloat16(),
        "weight_shape": torch.tensor([rows, columns]),
    } | ({"weight_zero_point": words(rows // 4, groups)} if format == "int8" else {})


def random_experts(family: str, format: str, key: str, weight: Tensor) -> dict[str, Tensor]:
    """What stands for that tensor in a quantised checkpoint: itself, unless it holds experts."""
    name = key.removesuffix(".weight")
    if ONE_EXPERT.fullmatch(name):
        return {f"{name}.{part}": tensor for part, tensor in random_matrix(format, *weight.shape).items()}
    if weight.dim() != 3 or not re.search(r"\.(experts\.\w+_proj|(in|out)put_linear)$", name):
        return {key: weight}
    experts, columns, rows = weight.shape
    if (family, format) == ("gpt_oss", "mxfp4"):
        codes, scales = (part.view(torch.uint8) for part in random_matrix(format, experts * rows, columns).values())
        return {f"{key}_blocks": codes.view(experts, rows, -1, 16), f"{key}_scales": scales.view(experts, rows, -1)}
    if family != "llama4_text":
        raise UnsupportedModelError(f"{family} stores its experts stacked, and has no layout for {format}")
    module, _, last = key.rpartition(".")
    halves = last.split("_")[:-1]
    return {
        f"{module}.{expert}.{half}_proj.{part}": tensor
        for expert in range(experts)
        for half in halves
        for part, tensor in random_matrix(format, rows // len(halves), columns).items()
    }


def save_random_checkpoint(model: PreTrainedModel, format: str, folder: Path) -> None:
    """The model under its published names, with random quantised experts in place of its own."""
    model.save_pretrained(folder)
    tensors: dict[str, Tensor] = {}
    for key, weight in load_file(folder / "model.safetensors").items():
        tensors |= random_experts(model.config.model_type, format, key, weight.clone())
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": RANDOM_FORMATS[format][0]}))
