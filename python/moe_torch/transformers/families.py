"""How the model families of Transformers route."""

from collections.abc import Callable
from dataclasses import replace

from transformers import PreTrainedConfig

from ..settings import Routing


class UnsupportedModelError(ValueError):
    pass


def softmax_routing(config: PreTrainedConfig) -> Routing:
    return Routing(config.num_experts_per_tok, renormalize=config.norm_topk_prob)


def deepseek_v2_routing(config: PreTrainedConfig) -> Routing:
    routing = Routing(config.num_experts_per_tok, scale=config.routed_scaling_factor)
    grouped = config.topk_method == "group_limited_greedy"
    return replace(routing, groups=config.n_group, top_groups=config.topk_group) if grouped else routing


def deepseek_v3_routing(config: PreTrainedConfig) -> Routing:
    routing = Routing(config.num_experts_per_tok, "sigmoid", config.norm_topk_prob, config.routed_scaling_factor)
    return replace(routing, groups=config.n_group, top_groups=config.topk_group, group_score="top2")


def deepseek_v4_routing(config: PreTrainedConfig) -> Routing:
    if config.scoring_func != "sqrtsoftplus":
        raise UnsupportedModelError(f"scoring_func is '{config.scoring_func}', and only 'sqrtsoftplus' is supported")
    return Routing(config.num_experts_per_tok, "sqrt_softplus", True, config.routed_scaling_factor)


# By model_type. A selection bias is a weight, so it is not here.
FAMILIES: dict[str, Callable[[PreTrainedConfig], Routing]] = {
    "deepseek_v2": deepseek_v2_routing,
    "deepseek_v3": deepseek_v3_routing,
    "deepseek_v4": deepseek_v4_routing,
    "dots1": deepseek_v3_routing,
    "glm4_moe": deepseek_v3_routing,
    "glm4_moe_lite": deepseek_v3_routing,
    "gpt_oss": lambda config: Routing(config.num_experts_per_tok, "topk_softmax"),
    "granitemoe": lambda config: Routing(config.num_experts_per_tok, "topk_softmax"),
    "llama4_text": lambda config: Routing(config.num_experts_per_tok, "sigmoid"),
    "minimax": lambda config: Routing(config.num_experts_per_tok, renormalize=True),
    "minimax_m2": lambda config: Routing(config.num_experts_per_tok, "sigmoid", renormalize=True),
    "mixtral": lambda config: Routing(config.num_experts_per_tok, renormalize=True),
    "nemotron_h": deepseek_v3_routing,
    "olmoe": softmax_routing,
    "qwen2_moe": softmax_routing,
    "qwen3_5_moe_text": lambda config: Routing(config.num_experts_per_tok, renormalize=True),
    "qwen3_moe": softmax_routing,
    "qwen3_next": softmax_routing,
}
