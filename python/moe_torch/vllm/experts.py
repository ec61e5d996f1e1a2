"""An experts class for the modular MoE interface of vLLM 0.36: 16-bit and FP8 weights, whole or a rank's share."""

from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.fused_moe import modular_kernel
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.platforms import current_platform

import moe_torch

from ..settings import Experts, Function, GateLayout, Quantized, Weights, block_fp8

ACTIVATIONS: dict[MoEActivation, tuple[Function, GateLayout]] = {
    MoEActivation.SILU: ("silu", "concat"),
    MoEActivation.GELU: ("gelu", "concat"),
    MoEActivation.GELU_TANH: ("gelu_tanh", "concat"),
    MoEActivation.SWIGLUOAI: ("gpt_oss", "interleaved"),
    MoEActivation.SILU_NO_MUL: ("silu", "none"),
    MoEActivation.GELU_NO_MUL: ("gelu", "none"),
    MoEActivation.GELU_TANH_NO_MUL: ("gelu_tanh", "none"),
    MoEActivation.RELU2_NO_MUL: ("relu2", "none"),
}
GPT_OSS_LIMIT = 7.0
WEIGHT_KEYS = None, quant_utils.kFp8Static128BlockSym, quant_utils.kFp8StaticChannelSym, quant_utils.kFp8StaticTensorSym


class MoeExperts(modular_kernel.FusedMoEExpertsModular):
    """Takes tokens unquantised, and gives their weighted sums."""

    @staticmethod
    def activation_format() -> Any:
        return modular_kernel.FusedMoEActivationFormat.Standard

    @staticmethod
    def _supports_current_device() -> bool:
        emulated = moe_torch.device().type == "cpu"
        return not current_platform.is_cuda() if emulated else current_platform.has_device_capability(80)

    @staticmethod
    def _supports_quant_scheme(weight_key: Any, activation_key: Any) -> bool:
        return weight_key in WEIGHT_KEYS

    @staticmethod
    def _supports_activation(activation: MoEActivation) -> bool:
        return activation in ACTIVATIONS

    @staticmethod
    def _supports_parallel_config(moe_parallel_config: Any) -> bool:
        # These exchanges quantise the tokens on their way.
        return not moe_parallel_config.use_all2all_kernels

    @staticmethod
    def _supports_shape(hidden_dim: int) -> bool:
        return hidden_dim % 16 == 0

    _supports_no_act_and_mul = _supports_expert_bias = _supports_batch_invariance = staticmethod(lambda: True)

    @property
    def expects_unquantized_inputs(self) -> bool:
        return True

    def router_weight_application(self) -> Any:
        return modular_kernel.RouterWeightApplication.GEMM1

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceNoOP()

    def workspace_shapes(self, M: int, N: int, K: int, *_: Any) -> tuple[tuple[int, ...], ...]:
        """The operator takes its own workspace from PyTorch's allocator."""
        return (0,), (0,), (M, K)

    def weights_of(self, codes: Tensor, scales: Tensor | None, halves: int) -> Weights:
        if scales is None:
            return codes
        if self.block_shape:
            return block_fp8(codes, scales, halves)
        if scales.numel() == codes.size(0) * codes.size(1):
            return Quantized("fp8_row", codes, scales)
        return Quantized("fp8_tensor", codes, scales.view(codes.size(0), -1).expand(-1, halves))

    def limit_of(self, activation: MoEActivation) -> float:
        if activation == MoEActivation.SWIGLUOAI:
            return self.activation_config.clamp_limit or GPT_OSS_LIMIT
        return (self.activation_config.clamp_limit or 0.0) if activation == MoEActivation.SILU else 0.0

    @torch.no_grad()
    def apply(
        self,
        output: Tensor,
        hidden_states: Tensor,
        w1: Tensor,
        w2: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        activation: MoEActivation,
        global_num_experts: int,
        expert_map: Tensor | None,
        a1q_scale: Tensor | None,
        a2_scale: Tensor | None,
        workspace13: Tensor,
        workspace2: Tensor,
        expert_tokens_meta: Any,
        apply_router_weight_on_input: bool,
    ) -> None:
        up, down = self.weights_of(w1, self.w1_scale, 1 + activation.is_gated), self.weights_of(w2, self.w2_scale, 1)
        experts = Experts(
            *(up, down, self.w1_bias, self.w2_bias, *ACTIVATIONS[activation], self.limit_of(activation)),
            expert_map=expert_map,
            weight_input=apply_router_weight_on_input,
            weight_only=self.quant_dtype is None,
        )
        output.copy_(moe_torch.run_experts(hidden_states, topk_ids, topk_weights, experts, envs.VLLM_BATCH_INVARIANT))
