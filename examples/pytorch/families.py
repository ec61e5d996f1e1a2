"""A small random model of each family."""

from typing import Any

import torch
from moe_torch.transformers import UnsupportedModelError
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel


def small_config(family: str, experts: int, top_k: int, hidden: int, intermediate: int) -> dict[str, Any]:
    """Each size under every name that a family may have for it."""
    sizes = {
        "num_experts num_local_experts n_routed_experts": experts,
        "num_experts_per_tok": top_k,
        "hidden_size": hidden,
        "intermediate_size moe_intermediate_size intermediate_size_mlp": intermediate,
        "shared_expert_intermediate_size moe_shared_expert_intermediate_size": intermediate,
        "vocab_size": 256,
        "head_dim q_lora_rank kv_lora_rank o_lora_rank v_head_dim index_head_dim": 16,
        "qk_nope_head_dim qk_rope_head_dim linear_key_head_dim linear_value_head_dim": 16,
        "num_hidden_layers num_attention_heads num_key_value_heads o_groups index_n_heads": 2,
        "linear_num_key_heads linear_num_value_heads": 2,
        "n_shared_experts n_group topk_group": 1,
        "first_k_dense_replace": 0,
        "pad_token_id bos_token_id eos_token_id": None,
    }
    particular: dict[str, dict[str, Any]] = {
        "deepseek_v4": {"mlp_layer_types": ["moe", "hash_moe"], "partial_rotary_factor": 0.5},
        "nemotron_h": {"layers_block_type": ["full_attention", "moe"]},
        "qwen3_5_moe_text": {"layer_types": ["full_attention"] * 2},
        "qwen3_next": {"layer_types": ["full_attention"] * 2},
    }
    known = vars(AutoConfig.for_model(family))
    small = {name: size for names, size in sizes.items() for name in names.split() if name in known}
    return small | particular.get(family, {})


def random_model(
    family: str, experts: int = 8, top_k: int = 2, hidden: int = 64, intermediate: int = 32, **settings: Any
) -> PreTrainedModel:
    """Two layers in f32, with weights large enough that every part shows in the result. `settings` go to the config."""
    if top_k > experts:
        raise ValueError(f"top_k is {top_k}, and there are {experts} experts")
    for name in settings:
        if not hasattr(AutoConfig.for_model(family), name):
            raise UnsupportedModelError(f"the config of {family} has no setting '{name}'")
    config = AutoConfig.for_model(family, **small_config(family, experts, top_k, hidden, intermediate) | settings)
    model = AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
    for name, weight in model.state_dict().items():
        if name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif name.endswith("tid2eid"):
            weight.copy_(torch.rand(len(weight), experts).argsort()[:, :top_k])
        elif weight.dim() > 1:
            weight.normal_(0, hidden**-0.5)
    # A direction that all tokens share makes the load uneven, as it is in trained models.
    embeddings = model.get_input_embeddings().weight.detach()
    embeddings.normal_().add_(0.5 * torch.randn(hidden))
    return model
