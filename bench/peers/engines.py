"""The specialised peers, each called as its own project calls it. A package is imported only if it is installed.

Written against vLLM 0.36, SGLang 1.0 with sglang-kernel 0.4, FlashInfer 0.7, Transformer Engine 2, SonicMoE 0.1,
DeepGEMM 2 and Liger 0.8. Those that take ids and weights get them from their own router, or else from PyTorch's,
compiled.
"""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace

import pytorch
import torch
from harness import EMULATED, peer
from problem import BLOCK, Call, Problem
from torch import Tensor


def routing_buffers(p: Problem) -> tuple[Tensor, Tensor]:
    return torch.empty_like(p["weights"]), torch.empty_like(p["ids"])


def compiled_routing(p: Problem) -> tuple[Tensor, Tensor]:
    weights, ids = pytorch.compiled_compute(replace(p, op="gating"), pytorch.experts_grouped)
    return weights, ids.int()


def vllm_routing(p: Problem) -> tuple[Tensor, Tensor]:
    from vllm import _custom_ops as ops

    if p.groups:
        return ops.grouped_topk(p["logits"], p.groups, p.top_groups, p.top_k, True, 1.0, p.bias, 1)
    weights, ids = routing_buffers(p)
    kernel = ops.topk_softmax if p.softmax else ops.topk_sigmoid
    kernel(weights, ids, torch.empty_like(ids), p["logits"], True, p.bias)
    return weights, ids


@peer("vllm", "gating", "dispatch", "layer")
def vllm_routed(p: Problem) -> Call | None:
    from vllm.model_executor.layers.fused_moe.config import fp8_w8a8_moe_quant_config
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts
    from vllm.model_executor.layers.fused_moe.moe_permute_unpermute import moe_permute
    from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

    def dispatch() -> tuple[Tensor, ...]:
        x, scales = per_token_group_quant_fp8(p["x"], BLOCK, use_ue8m0=False) if p.fp8 else (p["x"], None)
        return moe_permute(x, scales, vllm_routing(p)[1], p.experts)

    if not (p.softmax or p.score == "sigmoid") or (p.fp8 and p.hidden % BLOCK):
        return None
    if p.op != "layer":
        return dispatch if p.op == "dispatch" else lambda: vllm_routing(p)
    w_up, w_down, config = p.per_expert("w_up"), p.per_expert("w_down"), None
    if p.fp8:
        scales = p.per_expert("w_up_scales"), p.per_expert("w_down_scales")
        config = fp8_w8a8_moe_quant_config(*scales, block_shape=[BLOCK, BLOCK])
    return lambda: (fused_experts(p["x"], w_up, w_down, *vllm_routing(p), quant_config=config),)


@peer("vllm", "plan")
def vllm_plan(p: Problem) -> Call:
    from vllm.model_executor.layers.fused_moe.moe_align_block_size import moe_align_block_size

    return lambda: moe_align_block_size(p["ids"], 16, p.experts)


@peer("vllm", "quant")
def vllm_quant(p: Problem) -> Call | None:
    from vllm.model_executor.layers.quantization.utils.fp8_utils import per_token_group_quant_fp8

    return None if p.hidden % BLOCK else lambda: per_token_group_quant_fp8(p["x"], BLOCK, use_ue8m0=False)


@peer("vllm", "gather")
def vllm_gather(p: Problem) -> Call | None:
    from vllm.model_executor.layers.fused_moe.moe_permute_unpermute import moe_unpermute

    out = torch.empty_like(p["out"])

    def call() -> tuple[Tensor, ...]:
        moe_unpermute(out, p["rows"], p["weights"], p["slot_to_row"].flatten())
        return (out,)

    return None if p.fp8 else call


@peer("marlin", "layer", dtypes=("mxfp4", "int4"))
def marlin(p: Problem) -> Call | None:
    from vllm import _custom_ops as ops
    from vllm.model_executor.layers.fused_moe.experts.marlin_moe import fused_marlin_moe
    from vllm.model_executor.layers.quantization.utils import marlin_utils, marlin_utils_fp4
    from vllm.scalar_type import scalar_types

    def from_int4(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        """As GPTQ stores them, a row's eight codes in a word are ours."""
        out, width = codes.shape[1], 2 * codes.shape[2]
        words, columns = codes.view(torch.int32).mT.contiguous(), scales.mT.contiguous()
        return (
            ops.gptq_marlin_moe_repack(words, width, out, 4),
            marlin_utils.marlin_moe_permute_scales(columns, width, out, BLOCK),
        )

    if not (p.softmax or p.score == "sigmoid") or p.hidden % BLOCK or p.intermediate % BLOCK:
        return None
    up, down, up_scales, down_scales = map(p.per_expert, ("w_up", "w_down", "w_up_scales", "w_down_scales"))
    if p.dtype == "mxfp4":
        kind, layer = scalar_types.float4_e2m1f, SimpleNamespace(params_dtype=p["x"].dtype)
        up, down, up_scales, down_scales, _, _ = marlin_utils_fp4.prepare_moe_mxfp4_layer_for_marlin(
            layer, up, down, up_scales, down_scales, None, None
        )
    else:
        kind = scalar_types.uint4b8
        (up, up_scales), (down, down_scales) = from_int4(up, up_scales), from_int4(down, down_scales)
    locks = marlin_utils.marlin_make_workspace_new(up.device, marlin_utils.MARLIN_MAX_BLOCKS_PER_SM)
    weights = up, down, None, None, up_scales, down_scales
    return lambda: (fused_marlin_moe(p["x"], *weights, *vllm_routing(p), kind.id, workspace=locks),)


@peer("deepgemm", "experts", dtypes=("bf16", "fp8"))
def deepgemm(p: Problem) -> Call | None:
    """Its two GEMMs alone. Gathering the tokens and the activation between them, which we do too, are not timed."""
    import deep_gemm

    if p.hidden % BLOCK or p.intermediate % BLOCK:
        return None
    offsets, tokens = p["offsets"][0].long(), p["row_to_token"][0].long()
    counts, block = offsets.diff(), deep_gemm.get_mk_alignment_for_contiguous_layout()
    room = (counts + block - 1) // block * block
    experts = torch.repeat_interleave(counts)
    places = torch.arange(len(tokens), device=tokens.device) + (room.cumsum(0) - room - offsets[:-1])[experts]
    rows = int(room.sum())
    layout = p["offsets"].new_full((rows,), -1).index_put_((places,), experts.int())

    def padded(name: str) -> Tensor:
        source = p[name].view(torch.uint8)
        return source.new_zeros(rows, source.shape[1]).index_put_((places,), source[tokens]).view(p[name].dtype)

    def gemm(weights: str, out: Tensor, codes: Tensor, scales: Tensor | None = None) -> Callable[[], object]:
        w = p.per_expert(weights)
        if scales is None:
            return lambda: deep_gemm.m_grouped_bf16_gemm_nt_contiguous(codes, w, out, layout)
        a, b = (codes, deep_gemm.get_mn_major_tma_aligned_tensor(scales)), (w, p.per_expert(weights + "_scales"))
        return lambda: deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, out, layout)

    projected, out = p["rows"].new_zeros(rows, 2 * p.intermediate), p["rows"].new_zeros(rows, p.hidden)
    up = gemm("w_up", projected, padded("x"), padded("x_scales") if p.fp8 else None)
    up()
    activated = pytorch.swiglu(projected)
    down = gemm("w_down", out, *(pytorch.quant(activated) if p.fp8 else [activated]))

    def call() -> tuple[Tensor, ...]:
        up()
        down()
        return out, places

    return call


@peer("sglang", "gating")
def sglang_gating(p: Problem) -> Call:
    from sglang.kernels.ops.moe.moe_fused_gate import moe_fused_gate

    score = "softmax" if p.softmax else p.score.replace("-", "")
    groups = {"num_expert_group": p.groups, "topk_group": p.top_groups} if p.groups else {}
    return lambda: moe_fused_gate(p["logits"], p.bias, p.top_k, score, **groups)


@peer("sglang", "plan")
def sglang_plan(p: Problem) -> Call:
    from sglang.srt.layers.moe.moe_runner.triton_utils.moe_align_block_size import moe_align_block_size

    return lambda: moe_align_block_size(p["ids"], 16, p.experts)


@peer("sglang", "quant")
def sglang_quant(p: Problem) -> Call | None:
    from sglang.kernels.ops.quantization.fp8_kernel import sglang_per_token_group_quant_fp8

    return None if p.hidden % BLOCK else lambda: sglang_per_token_group_quant_fp8(p["x"], BLOCK)


@peer("sglang", "permute", "gather")
def sglang_rows(p: Problem) -> Call | None:
    from sgl_kernel import apply_shuffle_mul_sum, shuffle_rows

    if p.op == "permute":
        matrices = [p["x"], p["x_scales"]] if p.fp8 else [p["x"]]
        return lambda: tuple(shuffle_rows(m, p["row_to_token"][0], (p["ids"].numel(), m.shape[1])) for m in matrices)
    out, weights = torch.empty_like(p["out"]), p["weights"].to(p["out"].dtype).flatten()

    def call() -> tuple[Tensor, ...]:
        apply_shuffle_mul_sum(p["rows"], out, p["slot_to_row"].flatten(), weights)
        return (out,)

    return None if p.fp8 else call


@peer("flashinfer", "gating")
def flashinfer_gating(p: Problem) -> Call | None:
    from flashinfer.fused_moe import fused_topk_deepseek

    if p.score != "sigmoid" or p.bias is None or p.top_k > 8 or p.experts > 384:
        return None
    logits, (weights, ids) = p["logits"], routing_buffers(p)
    bias, weights = p.bias.to(logits.dtype), weights.to(logits.dtype)

    def call() -> tuple[Tensor, ...]:
        fused_topk_deepseek(logits, bias, p.groups or 1, p.top_groups or 1, p.top_k, 1.0, weights, ids)
        return weights, ids

    return call


@peer("flashinfer", "layer")
def flashinfer_layer(p: Problem) -> Call:
    from flashinfer.fused_moe import cutlass_fused_moe

    def up_first(name: str) -> Tensor:
        gate, up = p.per_expert(name).chunk(2, 1)
        return torch.cat([up, gate], 1)

    x, w_up, w_down, out = p["x"], up_first("w_up"), p.per_expert("w_down"), torch.empty_like(p["out"])
    scales = [up_first("w_up_scales"), p.per_expert("w_down_scales")] if p.fp8 else []

    def call() -> tuple[Tensor, ...]:
        weights, ids = compiled_routing(p)
        cutlass_fused_moe(
            x, ids, weights, w_up, w_down, x.dtype, scales, output=out, use_deepseek_fp8_block_scale=p.fp8
        )
        return (out,)

    return call


@peer("transformer-engine", "gating", "dispatch", "gather")
def transformer_engine(p: Problem) -> Call | None:
    from transformer_engine.pytorch.permutation import moe_permute, moe_unpermute
    from transformer_engine.pytorch.router import fused_topk_with_score_function

    def route() -> tuple[Tensor, Tensor]:
        score = "softmax" if p.softmax else p.score.replace("-", "")
        groups = p.groups or None, p.top_groups or None
        return fused_topk_with_score_function(p["logits"], p.top_k, False, *groups, None, score, p.bias)

    slots = p.tokens * p.top_k
    if p.fp8:
        return None
    if p.op == "gating":
        return lambda: route()[:1]
    if p.op == "dispatch":
        return lambda: moe_permute(p["x"], route()[1], slots)
    _, row_id_map = moe_permute(p["out"], p["ids"], slots, map_type="index")
    return lambda: (moe_unpermute(p["rows"], row_id_map, p["weights"], map_type="index"),)


@peer("sonicmoe", "plan")
def sonicmoe_plan(p: Problem) -> Call:
    from sonicmoe.functional.triton_kernels import TC_topk_router_metadata_triton

    counts, offsets = p["ids"].new_empty(p.experts), p["ids"].new_empty(p.experts + 1)
    row_to_token, row_to_slot, slot_to_row = p["ids"].new_empty(3, p["ids"].numel())

    def call() -> tuple[Tensor, ...]:
        TC_topk_router_metadata_triton(p["ids"], p.experts, counts, offsets, row_to_token, row_to_slot, slot_to_row)
        return (row_to_slot,)

    return call


@peer("sonicmoe", "layer", dtypes=("bf16", "f16"))
def sonicmoe_layer(p: Problem) -> Call:
    from sonicmoe import moe_general_routing_inputs
    from sonicmoe.enums import ActivationType

    w_up, w_down = p.per_expert("w_up").permute(1, 2, 0), p.per_expert("w_down").permute(1, 2, 0)
    tokens = torch.arange(p.tokens, dtype=torch.int32, device=w_up.device).repeat_interleave(p.top_k)

    def call() -> tuple[Tensor, ...]:
        weights, ids = compiled_routing(p)
        routing, stream = (weights.flatten(), tokens, ids.flatten()), torch.cuda.current_stream().cuda_stream
        return moe_general_routing_inputs(
            p["x"], *routing, w_up, None, w_down, None, p.experts, stream, ActivationType.SWIGLU, True, True
        )

    return call


@peer("liger", "plan", "gather", "layer", dtypes=("bf16", "f16", "f32"))
def liger(p: Problem) -> Call:
    from liger_kernel.ops.fused_moe import LigerFusedMoEFunction, _token_aggregation, compute_routing_metadata

    def layer() -> tuple[Tensor, ...]:
        weights, ids = compiled_routing(p)
        return (LigerFusedMoEFunction.apply(p["x"], p.per_expert("w_up"), p.per_expert("w_down"), ids, weights),)

    if EMULATED:
        # Triton's interpreter, which a rehearsal uses, has no bf16.
        p = replace(p, buffers={k: v.half() if v.dtype == torch.bfloat16 else v for k, v in p.buffers.items()})
    if p.op == "plan":
        return lambda: compute_routing_metadata(p["ids"], p.experts)[3:]
    if p.op == "layer":
        return layer
    weights, slot_to_row = p["weights"].flatten(), p["slot_to_row"].flatten()
    return lambda: (_token_aggregation(p["rows"], weights, slot_to_row, p.tokens, p.top_k, p.hidden),)
