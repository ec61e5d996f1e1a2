"""Runs a Transformers model with these kernels as its experts, and compares its logits with the stock model's."""

import argparse
import copy
from contextlib import ExitStack
from functools import partial

import moe_torch
import torch
from families import random_model
from moe_torch.transformers import FAMILIES, UnsupportedModelError, experts_modules
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

PROMPT = "A mixture of experts sends each token to a few of many small networks, and adds up what they make of it."


def logits_with(model: PreTrainedModel, implementation: str, token_ids: Tensor) -> Tensor:
    model.set_experts_implementation(implementation)
    return model(token_ids, use_cache=False).logits.float()


def relative_errors(got: Tensor, want: Tensor) -> Tensor:
    return ((got - want).norm(dim=-1) / want.norm(dim=-1)).flatten()


@torch.no_grad()
def compare(model: PreTrainedModel, token_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's error in its logits: ours, and the stock experts'. Both are against the stock model in f32.

    Any rounding can tip a token to another expert, which would swamp its error. So both take the f32 model's routing.
    """
    if not experts_modules(model):
        raise UnsupportedModelError(f"{type(model).__name__} has no experts whose implementation can be chosen")
    exact_model, routings = copy.deepcopy(model).float(), []
    for module in experts_modules(exact_model).values():
        module.register_forward_pre_hook(lambda _, arguments: routings.append(arguments[1:]))
    exact = logits_with(exact_model, "eager", token_ids)

    def reroute(routing: tuple[Tensor, Tensor], _: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return arguments[0], routing[0], routing[1].to(arguments[2].dtype)

    with ExitStack() as hooks:
        for module, routing in zip(experts_modules(model).values(), routings, strict=True):
            hooks.enter_context(module.register_forward_pre_hook(partial(reroute, routing)))
        stock = logits_with(model, "eager", token_ids)
        ours = logits_with(model, "moe", token_ids)
    return relative_errors(ours, exact), relative_errors(stock, exact)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="transformers_experts", description=__doc__)
    parser.add_argument("model", nargs="?", default="qwen3_moe", help="a family, or a checkpoint's name or folder")
    parser.add_argument("--text", default=PROMPT, help="the prompt, for a checkpoint")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    try:
        if options.model in FAMILIES:
            model, token_ids = random_model(options.model).bfloat16(), torch.randint(256, (2, 24))
        else:
            token_ids = AutoTokenizer.from_pretrained(options.model)(options.text, return_tensors="pt").input_ids
            model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
        ours, stock = compare(model.to(moe_torch.device()), token_ids.to(moe_torch.device()))
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")

    print(f"{type(model).__name__} in bf16: error of each token's logits against f32 (relative L2)")
    for name, errors in ("moe", ours), ("stock", stock):
        print(f"  {name:6} median {errors.median():.1e}, worst {errors.max():.1e}")
    if not ours.max() <= 2 * stock.max():
        parser.exit(1, "error: the logits are further off than the stock model's\n")


if __name__ == "__main__":
    main()
