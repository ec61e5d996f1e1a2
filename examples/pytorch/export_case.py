"""Exports one MoE layer of a Transformers model as a case for scripts/demo, with what its own block computes in f32."""

import argparse
import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from checkpoints import RANDOM_FORMATS, read_quantised, save_random_checkpoint
from families import random_model
from moe_torch.transformers import FAMILIES, UnsupportedModelError, experts_of
from quantised import Quantised
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    DeepseekV3Config,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import cached_file

TYPES = {".bf16": torch.bfloat16, ".f32": torch.float32, ".i32": torch.int32}
SIZES = ["experts", "top_k", "hidden", "intermediate"]


def find_block(model: PreTrainedModel, layer: int | None) -> tuple[int, nn.Module]:
    """The MoE block of that layer, or the first. A case cannot hold hashed routing or a latent projection."""
    if getattr(model.config, "moe_latent_size", None):
        raise UnsupportedModelError("a layer with latent projections (moe_latent_size) does not fit a case")
    blocks = {
        index: block
        for index, decoder_layer in enumerate(model.model.layers)
        for block in decoder_layer.children()
        if hasattr(block, "experts") and not getattr(block, "is_hash", False)
    }
    layer = min(blocks, default=0) if layer is None else layer
    if layer not in blocks:
        raise UnsupportedModelError(f"layer {layer} has no experts with a learned router; these do: {list(blocks)}")
    return layer, blocks[layer]


def load_config(name: str) -> tuple[PreTrainedConfig, dict[str, Any] | None]:
    """The text model's config, and apart from it how the checkpoint is quantised."""
    stored, _ = PreTrainedConfig.get_config_dict(name)
    if stored.get("model_type") == "kimi_k2":  # DeepSeek-V3 under another name
        config = DeepseekV3Config.from_dict(stored | {"model_type": "deepseek_v3"})
    else:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    text_config = config.get_text_config()
    if text_config.model_type not in FAMILIES:
        raise UnsupportedModelError(f"{name} is a '{config.model_type}' model; supported: {', '.join(FAMILIES)}")
    quantisation = vars(text_config).pop("quantization_config", None) or stored.get("quantization_config")
    if not quantisation and cached_file(name, "hf_quant_config.json", _raise_exceptions_for_missing_entries=False):
        quantisation = {"quant_method": "modelopt"}
    return text_config, quantisation


def load_checkpoint(name: str, layer: int | None) -> tuple[PreTrainedModel, tuple[Quantised, Quantised] | None]:
    """Only the layers up to the wanted one, in f32; and that layer's experts as stored, if they are quantised."""
    config, quantisation = load_config(name)
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(config)
    layer, _ = find_block(outline, layer)
    config.num_hidden_layers = layer + 1
    tensors, experts = read_quantised(name, layer, config.model_type, quantisation) if quantisation else (None, None)
    model, report = type(outline).from_pretrained(
        None if quantisation else name,
        config=config,
        state_dict=tensors,
        dtype=torch.float32,
        experts_implementation="eager",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise UnsupportedModelError(f"{name} lacks weights, such as {min(report['missing_keys'])}")
    return model, experts


def call_seen_by(module: nn.Module, outer: nn.Module, *inputs: Tensor, **options: Any) -> tuple[Any, Any]:
    """The arguments and the result of `module`, while `outer` runs."""
    calls = []
    with module.register_forward_hook(lambda _, arguments, result: calls.append((arguments, result))):
        outer(*inputs, **options)
    return calls[0]


def run_block(block: nn.Module, x: Tensor) -> Tensor:
    result = block(x[None])
    return (result[0] if isinstance(result, tuple) else result).reshape(x.shape)


def format_keys(up: Quantised, down: Quantised) -> dict[str, Any]:
    if up.format.startswith("int") and up.scales.size(-1) == down.scales.size(-1) == 1:
        up, down = replace(up, group=0), replace(down, group=0)
    # Down has no halves, so its blocks are the same whether or not up's are fused.
    if len({(matrix.format.replace("fused_", ""), matrix.group, matrix.bits) for matrix in (up, down)}) > 1:
        raise UnsupportedModelError("up and down are quantised in different ways, which a case cannot hold")
    return {"format": up.format, "group": up.group} | ({"bits": up.bits} if up.is_transposed else {})


@torch.no_grad()
def make_case(
    model: PreTrainedModel, layer: int | None, token_ids: Tensor, stored: tuple[Quantised, Quantised] | None = None
) -> tuple[dict[str, Any], dict[str, Tensor | None]]:
    """The config, and the arrays by file name."""
    _, block = find_block(model, layer)
    router = block.gate if hasattr(block, "gate") else block.router
    select_bias = getattr(router, "e_score_correction_bias", getattr(block, "e_score_correction_bias", None))
    routing = replace(FAMILIES[model.config.model_type](model.config), select_bias=select_bias)
    experts = experts_of(block.experts)
    count, *widths = cast(Tensor, experts.down).shape
    if any(width % 8 for width in widths):
        raise UnsupportedModelError(f"hidden and intermediate are {widths}, not multiples of 8")
    weight_input = model.config.model_type == "llama4_text"

    # The block computes in f32, but from the values that the files hold.
    for name, weight in block.experts.named_parameters():
        if not stored or name.endswith("bias"):
            weight.copy_(weight.bfloat16())
    (x, *_), _ = call_seen_by(block, model.model, token_ids[None], use_cache=False)
    x = x.reshape(len(token_ids), -1).bfloat16().float()

    if weight_input:
        weights, ids = router(x)[0].topk(routing.top_k)
    else:
        (_, ids, weights), _ = call_seen_by(block.experts, block, x[None])
    ids, order = ids.sort()
    # With the routed experts silenced, what remains is the shared ones' output.
    with block.experts.register_forward_hook(lambda _, arguments, result: torch.zeros_like(result)):
        shared = run_block(block, x)

    config = {"tokens": len(x), "experts": count, "hidden": x.size(1), "intermediate": widths[1]}
    keys = ["top_k", "score", "renormalize", "scale", "groups", "top_groups", "group_score"]
    config |= {key: (vars(routing) | vars(experts))[key] for key in [*keys, "activation", "gate_up", "limit"]}
    config["weight_input"] = weight_input
    matrices = {"w_up.bf16": experts.up, "w_down.bf16": experts.down}
    if stored:
        config |= format_keys(*stored)
        matrices = stored[0].files("w_up") | stored[1].files("w_down")
    return config, matrices | {
        "x.bf16": x,
        "logits.f32": nn.functional.linear(x, router.weight, getattr(router, "bias", None)),
        "select_bias.f32": routing.select_bias,
        "b_up.bf16": experts.up_bias,
        "b_down.bf16": experts.down_bias,
        "shared.bf16": shared if shared.any() else None,
        "expected/ids.i32": ids,
        "expected/weights.f32": weights.gather(1, order),
        "expected/output.f32": run_block(block, x),
    }


def write_case(folder: Path, config: dict[str, Any], arrays: dict[str, Tensor | None]) -> None:
    (folder / "expected").mkdir(parents=True, exist_ok=True)
    lines = (f"{key}={int(value) if isinstance(value, bool) else value}\n" for key, value in config.items())
    (folder / "config").write_text("".join(lines))
    # An array left by an earlier case would be read as this one's.
    for path in folder.iterdir():
        if path.name in arrays or re.fullmatch(r"w_(up|down)\.(bf16|codes|zeros|global\.f32|scales\.\w+)", path.name):
            path.unlink()
    for name, array in arrays.items():
        if array is not None:
            typed = array.detach().to(TYPES.get(Path(name).suffix, array.dtype))
            typed.contiguous().view(torch.uint8).numpy().tofile(folder / name)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def setting(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def export(options: argparse.Namespace) -> None:
    torch.manual_seed(options.seed)
    settings = {size: getattr(options, size) for size in SIZES if getattr(options, size)} | dict(options.set)
    if options.model in FAMILIES:
        if options.text:
            raise ValueError("--text needs a checkpoint's tokenizer")
        model, stored = random_model(options.model, **settings), None
        if options.format:
            with tempfile.TemporaryDirectory() as folder:
                save_random_checkpoint(model, options.format, Path(folder))
                model, stored = load_checkpoint(folder, options.layer)
    elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", options.model) and not Path(options.model).is_dir():
        raise UnsupportedModelError(f"'{options.model}' is no folder, and none of these: {', '.join(FAMILIES)}")
    elif settings or options.format:
        raise ValueError("a checkpoint has its own sizes, settings and format")
    else:
        model, stored = load_checkpoint(options.model, options.layer)

    if options.text:
        token_ids = torch.tensor(AutoTokenizer.from_pretrained(options.model)(options.text).input_ids)
    else:
        token_ids = torch.randint(model.config.vocab_size, (options.tokens,))
    write_case(options.folder, *make_case(model, options.layer, token_ids, stored))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="export_case", description=__doc__, epilog=f"Families: {', '.join(FAMILIES)}")
    parser.add_argument("model", help="a family, for a small random model; or a checkpoint's name or folder")
    parser.add_argument("folder", type=Path, help="where the case goes")
    parser.add_argument("--layer", type=int, help="default: the first with experts")
    parser.add_argument("--seed", type=int, default=0)
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--tokens", type=positive, default=32, help="how many random tokens (default: 32)")
    prompt.add_argument("--text", help="a prompt, for a checkpoint")
    random = parser.add_argument_group("for a random model")
    for size in SIZES:
        random.add_argument(f"--{size.replace('_', '-')}", type=positive)
    random.add_argument("--format", choices=RANDOM_FORMATS, help="of its experts (default: bf16)")
    random.add_argument(
        "--set", type=setting, nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="of its config"
    )
    options = parser.parse_args(arguments)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        export(options)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    except Exception as error:
        # Transformers meets a bad setting with an error of any kind, some as late as the forward pass.
        if not options.set:
            raise
        parser.exit(1, f"error: the model fails with {dict(options.set)}: {type(error).__name__}: {error}\n")
    print(f"Wrote {options.folder}. Run it with: scripts/demo {options.folder}")


if __name__ == "__main__":
    main()
