"""The experts class inside vLLM's own modular kernel. It runs only where vLLM is installed."""

from dataclasses import replace

import moe_torch
import pytest
import reference
import torch

pytest.importorskip("vllm")
from moe_torch.vllm import register
from moe_torch.vllm.experts import MoeExperts
from vllm.model_executor.layers.fused_moe import config, modular_kernel
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.oracle import fp8, unquantized
from vllm.model_executor.layers.fused_moe.prepare_finalize.no_dp_ep import MoEPrepareAndFinalizeNoDPEPModular
from vllm.v1.worker.workspace import init_workspace_manager

pytestmark = pytest.mark.usefixtures("on_device")


def layer_config():
    routing, alone = config.RoutingMethodType.Renormalize, config.FusedMoEParallelConfig.make_no_parallel()
    return config.FusedMoEConfig(
        6, 2, 64, 32, 6, 6, MoEActivation.SILU, moe_torch.device(), routing, alone, torch.bfloat16
    )


@pytest.mark.parametrize("format", [None, "fp8_block", "fp8_row", "fp8_tensor"])
@pytest.mark.parametrize("weight_input", [False, True])
def test_a_ranks_share(format, weight_input, monkeypatch):
    experts = reference.random_experts(3, weight_input=weight_input)
    w1, w2, quant = experts.up, experts.down, config.biased_moe_quant_config(experts.up_bias, experts.down_bias)
    if format:
        experts = moe_torch.quantize(experts, format)
        w1, w2, scales = experts.up.codes, experts.down.codes, [experts.up.scales, experts.down.scales]
        if format == "fp8_tensor":  # vLLM has one scale for gate and up
            scales = [tensor[:, 0, 0].contiguous() for tensor in scales]
            experts = replace(experts, up=replace(experts.up, scales=experts.up.scales[:, [0, 0]]))
        options = {"fp8_block": {"block_shape": [128, 128]}, "fp8_row": {"per_out_ch_quant": True}}.get(format, {})
        quant = config.fp8_w8a8_moe_quant_config(*scales, w1_bias=experts.up_bias, w2_bias=experts.down_bias, **options)

    monkeypatch.setattr(torch.accelerator, "empty_cache", lambda: None)  # which fails with no GPU
    init_workspace_manager(moe_torch.device())
    kernel = modular_kernel.FusedMoEKernel(MoEPrepareAndFinalizeNoDPEPModular(), MoeExperts(layer_config(), quant))
    x, (weights, ids) = torch.randn(5, 64).bfloat16(), torch.rand(5, 6).topk(2)
    local = torch.tensor([2, -1, -1, 0, 1, -1], dtype=torch.int32)
    got = kernel.apply(x, w1, w2, weights, ids.int(), MoEActivation.SILU, 6, local, weight_input)
    reference.expect_close(got, reference.routed(x, local[ids], weights, experts), 3)


def test_the_plugin_joins_the_triton_backend_only_when_asked(monkeypatch):
    def classes():
        return unquantized.backend_to_kernel_cls(unquantized.UnquantizedMoeBackend.TRITON)

    register()
    assert MoeExperts not in classes()
    monkeypatch.setenv("MOE_TORCH_VLLM", "1")
    register(), register()
    assert classes().index(MoeExperts) == 0 and classes().count(MoeExperts) == 1
    assert fp8.backend_to_kernel_cls(fp8.Fp8MoeBackend.TRITON)[0] is MoeExperts
    standard = modular_kernel.FusedMoEActivationFormat.Standard
    assert MoeExperts.is_supported_config(MoeExperts, layer_config(), None, None, standard) == (True, None)
