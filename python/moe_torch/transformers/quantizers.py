"""Loads quantised experts as they are stored, where Transformers would repack or expand them.

With any other experts implementation, these quantizers do just what Transformers' own do.
"""

import copy
import re
from collections import defaultdict
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.integrations.compressed_tensors import get_experts_scheme
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.quantizers.base import HfQuantizer
from transformers.quantizers.quantizer_compressed_tensors import CompressedTensorsHfQuantizer
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer
from transformers.quantizers.quantizer_mxfp4 import Mxfp4HfQuantizer
from transformers.quantizers.quantizers_utils import should_convert_module

from ..settings import FP8_BLOCK, Format
from .families import UnsupportedModelError
from .modules import experts_modules, up_name

FIRST_EXPERT = re.compile(r"layers\.(\d+)\..*\bexperts\.0\.(down_proj|w2|up_proj|w3)\.weight(\w*)")


def declare(module: nn.Module, name: str, tensors: dict[str, Tensor]) -> None:
    """In place of a projection, a parameter for the loader to fill for each suffix of its name."""
    delattr(module, name)
    for suffix, tensor in tensors.items():
        module.register_parameter(name + suffix, nn.Parameter(tensor, requires_grad=False))
    module._is_hf_initialized = True


class Fp8Quantizer(FineGrainedFP8HfQuantizer):
    """With no GPU of sm_89 or newer, Transformers expands the whole model. This leaves the experts out of that."""

    keeps_experts = must_expand = False

    def validate_environment(self, *arguments: Any, **options: Any) -> None:
        asked = self.quantization_config.dequantize
        super().validate_environment(*arguments, **options)
        self.must_expand = self.quantization_config.dequantize and not asked

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **options: Any) -> None:
        super()._process_model_before_weight_loading(model, **options)
        if not self.must_expand or model.config._experts_implementation != "moe":
            return
        as_stored = copy.copy(self.quantization_config)
        as_stored.dequantize = False
        for path, module in experts_modules(model).items():
            if should_convert_module(path, self.modules_to_not_convert):
                alone = nn.ModuleDict({"block": nn.ModuleDict({"experts": module})})
                alone.config = model.config
                model.set_submodule(path, replace_with_fp8_linear(alone, None, as_stored, True).block.experts)
                self.keeps_experts = True

    def update_weight_conversions(self, conversions: list[Any]) -> list[Any]:
        def stacks_experts(conversion: Any) -> bool:
            return hasattr(conversion, "operations") and all("experts" in name for name in conversion.source_patterns)

        kept = list(filter(stacks_experts, conversions)) if self.keeps_experts else []
        return kept + super().update_weight_conversions([c for c in conversions if all(c is not k for k in kept)])

    def postprocess_model(self, model: PreTrainedModel, **options: Any) -> Any:
        if self.keeps_experts:
            self.quantization_config.dequantize = False  # or the model would pass for a 16-bit one
        return super().postprocess_model(model, **options)

    def is_serializable(self) -> bool:
        """No config describes the mixture."""
        return not self.keeps_experts


class Mxfp4Quantizer(Mxfp4HfQuantizer):
    """Sees the model's config only after it has checked for Triton, so that check waits until then."""

    keeps_experts = False

    def validate_environment(self, *arguments: Any, **options: Any) -> None:
        self.environment = options

    def update_tp_plan(self, config: PreTrainedConfig) -> PreTrainedConfig:
        as_stored = self.pre_quantized and not self.quantization_config.dequantize
        self.keeps_experts = as_stored and config._experts_implementation == "moe"
        if not self.keeps_experts:
            super().validate_environment(**self.environment)
        return super().update_tp_plan(config)

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **options: Any) -> None:
        if not self.keeps_experts:
            super()._process_model_before_weight_loading(model, **options)
            return
        for module in experts_modules(model).values():
            for name in "gate_up_proj", "down_proj":
                count, width, out = getattr(module, name).shape
                scales = torch.empty(count, out, width // 32, dtype=torch.uint8, device="meta")
                declare(module, name, {"_blocks": scales.new_empty(*scales.shape, 16), "_scales": scales})

    def get_weight_conversions(self) -> list[Any]:
        return [] if self.keeps_experts else super().get_weight_conversions()


def format_of(weights: Any) -> tuple[Format, int]:
    """And the group, from compressed-tensors' description of the weights."""
    kind, strategy = (weights.type, weights.num_bits), weights.strategy
    act_order = getattr(weights, "actorder", None) in ("group", "dynamic")
    fp8: dict[str, Format] = {"tensor": "fp8_tensor", "channel": "fp8_row", "block": "fp8_block"}
    if kind == ("float", 8) and strategy in fp8 and weights.block_structure in (None, [FP8_BLOCK, FP8_BLOCK]):
        return fp8[strategy], 0
    if kind == ("float", 4) and weights.group_size in (16, 32):
        return "nvfp4" if weights.group_size == 16 else "mxfp4", 0
    if kind in (("int", 4), ("int", 8)) and strategy in ("group", "channel") and not act_order:
        return "int4" if weights.num_bits == 4 else "int8", weights.group_size if strategy == "group" else 0
    raise UnsupportedModelError(f"the kernels have no format for experts quantised as {weights}")


def first_experts(files: list[str]) -> dict[tuple[int, bool], dict[str, Tensor]]:
    """By layer and by whether it is down: the shapes and types of expert 0's tensors, by their suffixes."""
    found: dict[tuple[int, bool], dict[str, Tensor]] = defaultdict(dict)
    for path in filter(lambda path: str(path).endswith(".safetensors"), files):
        with safe_open(path, "pt") as file:
            for key in filter(FIRST_EXPERT.search, file.keys()):
                layer, projection, suffix = FIRST_EXPERT.findall(key)[0]
                found[int(layer), projection in ("down_proj", "w2")][suffix] = file.get_tensor(key).to("meta")
    return {place: tensors for place, tensors in found.items() if "_scale" in tensors}


class CompressedTensorsQuantizer(CompressedTensorsHfQuantizer):
    """The model's own conversions stack `weight_scale` and the rest as they do `weight`, and keep the suffix."""

    keeps_experts = False

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **options: Any) -> None:
        super()._process_model_before_weight_loading(model, **options)
        if model.config._experts_implementation != "moe" or self.quantization_config.dequantize:
            return
        stored = first_experts(options.get("checkpoint_files") or [])
        for path, module in experts_modules(model).items():
            layer = int(re.findall(r"\d+", path)[-1])
            if (layer, True) not in stored or module.is_transposed:
                continue
            self.keeps_experts = True
            module.moe_format = format_of(get_experts_scheme(self.quantization_config.quantization_config).weights)
            count = module.down_proj.size(0)
            for name in up_name(module), "down_proj":
                halves = 2 if name == "gate_up_proj" else 1
                one = {
                    suffix: torch.atleast_1d(tensor) for suffix, tensor in stored[layer, name == "down_proj"].items()
                }
                declare(module, name, {s: t.new_empty(count, halves * len(t), *t.shape[1:]) for s, t in one.items()})

    def update_weight_conversions(self, conversions: list[Any]) -> list[Any]:
        if self.keeps_experts:
            return HfQuantizer.update_weight_conversions(self, conversions)
        return super().update_weight_conversions(conversions)

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **options: Any) -> None:
        super()._process_model_after_weight_loading(model, **options)
        # It divides by NVFP4's global scale, and the kernels multiply.
        for module in experts_modules(model).values():
            for name, scale in module.named_parameters(recurse=False):
                if name.endswith("_global_scale"):
                    module.register_buffer(name.replace("_scale", "_factor"), 1 / scale.float(), persistent=False)


def register() -> None:
    AUTO_QUANTIZER_MAPPING["fp8"] = Fp8Quantizer
    AUTO_QUANTIZER_MAPPING["mxfp4"] = Mxfp4Quantizer
    AUTO_QUANTIZER_MAPPING["compressed-tensors"] = CompressedTensorsQuantizer
