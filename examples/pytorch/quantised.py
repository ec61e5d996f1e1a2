"""Quantised matrices as checkpoints store them: how to tell their format, and what their weights are."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from moe_torch.transformers import UnsupportedModelError
from torch import Tensor

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_FIELDS = [0, 4, 1, 5, 2, 6, 3, 7]  # of a word's eight outputs
SCALE_TYPES = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.uint8: "e8m0",
    torch.float8_e4m3fn: "e4m3",
}

# What a matrix's name is followed by, in the names of its tensors. Stacked FP8 codes have the bare name.
PARTS = {
    "codes": ".weight .weight_packed .qweight _blocks",
    "scales": ".weight_scale_inv .weight_scale .scale .scales _scales _scale_inv",
    "zeros": ".weight_zero_point .qzeros",
    "global_scale": ".weight_scale_2",
    "global_divisor": ".weight_global_scale",
    "order": ".g_idx .weight_g_idx",
    "shape": ".weight_shape",
}
PART_OF_SUFFIX = {suffix: part for part, suffixes in PARTS.items() for suffix in suffixes.split()}


def unpack(words: Tensor, bits: int, dim: int = -1) -> Tensor:
    """The unsigned fields of little-endian words or bytes, along that dimension."""
    octets = words.movedim(dim, -1).contiguous().view(torch.uint8).int()
    fields = octets if bits == 8 else torch.stack([octets & 15, octets >> 4], -1).flatten(-2)
    return fields.movedim(-1, dim)


def spread(values: Tensor, count: int, size: int, dim: int) -> Tensor:
    """Each value for `count` neighbours, or for them all if that is 0."""
    return values.repeat_interleave(count or size, dim).narrow(dim, 0, size)


@dataclass(frozen=True)
class Quantised:
    """One matrix or a stack of them, in the words of docs/cases.md."""

    format: str
    group: int
    codes: Tensor
    scales: Tensor
    zeros: Tensor | None = None
    global_scale: Tensor | None = None
    bits: int = 4

    @property
    def is_transposed(self) -> bool:
        return self.format in ("gptq", "gptq_v2", "awq")

    def steps(self) -> tuple[Tensor, Tensor | int]:
        """The codes' values, and the zero point of each group."""
        if self.format.startswith("fp8"):
            return self.codes.float(), 0
        if self.format.endswith("fp4"):
            return E2M1[unpack(self.codes, 4)], 0
        if self.zeros is None:
            return unpack(self.codes, self.bits), 2 ** (self.bits - 1)
        if self.format == "awq":
            codes, zeros = (unpack(words, 4).unflatten(-1, (-1, 8)) for words in (self.codes, self.zeros))
            return codes[..., AWQ_FIELDS].flatten(-2).mT, zeros[..., AWQ_FIELDS].flatten(-2).mT
        if self.is_transposed:
            zeros = (unpack(self.zeros, self.bits) + (self.format == "gptq")) % 2**self.bits
            return unpack(self.codes, self.bits, -2).mT, zeros.mT
        return unpack(self.codes, self.bits), unpack(self.zeros, self.bits, -2)

    def expanded(self) -> Tensor:
        """[..., out, in] in f32."""
        codes, zeros = self.steps()
        rows, columns = codes.shape[-2:]
        if isinstance(zeros, Tensor):
            zeros = spread(zeros[..., :rows, :], self.group, columns, -1)
        scales = torch.exp2(self.scales - 127.0) if self.scales.dtype == torch.uint8 else self.scales.float()
        scales = scales.mT if self.is_transposed else scales
        if self.format.endswith("block"):
            scales = spread(scales, rows // 2 if rows <= 128 and scales.size(-2) == 2 else 128, rows, -2)
        if self.global_scale is not None:
            scales = scales * self.global_scale
        return (codes - zeros) * spread(scales, self.group, columns, -1)

    def files(self, name: str) -> dict[str, Tensor | None]:
        return {
            f"{name}.codes": self.codes,
            f"{name}.scales.{SCALE_TYPES[self.scales.dtype]}": self.scales,
            f"{name}.zeros": self.zeros,
            f"{name}.global.f32": self.global_scale,
        }


def combine(matrices: list[Quantised], stack: bool) -> Quantised:
    """Stacks experts, or joins a gate and an up along their outputs."""
    first = matrices[0]
    if len({(m.format, m.group, m.bits, m.scales.dtype, m.zeros is None) for m in matrices}) > 1:
        raise UnsupportedModelError("the layer's experts are quantised in several ways")
    arrays = {}
    for name, value in vars(first).items():
        if isinstance(value, Tensor):
            parts = [getattr(matrix, name) for matrix in matrices]
            arrays[name] = torch.stack(parts) if stack else torch.cat(parts, -1 if first.is_transposed else 0)
    return replace(first, **arrays)


def recognise_fp8(codes: Tensor, scales: Tensor, settings: dict[str, Any]) -> Quantised:
    rows, columns = codes.shape[-2:]
    blocks = (-(-rows // 128), -(-columns // 128))
    if scales.numel() == 1 and codes.dim() == 2 and not settings.get("weight_block_size"):
        return Quantised("fp8_tensor", 0, codes, scales.reshape(1, 1), bits=8)
    if scales.shape in ((rows,), (rows, 1)):
        return Quantised("fp8_channel", 0, codes, scales.reshape(rows, 1), bits=8)
    # Transformers quantises a stacked gate and up as one matrix, but never with one row of scales.
    if scales.shape[-2:] == blocks or (codes.dim() == 3 and scales.shape[-2:] == (2, blocks[1]) and rows <= 128):
        fused = codes.dim() == 3 and rows > 128
        return Quantised("fp8_fused_block" if fused else "fp8_block", 128, codes, scales, bits=8)
    raise UnsupportedModelError(f"FP8 weights of {list(codes.shape)} have scales of {list(scales.shape)}")


def recognise_packed(parts: dict[str, Tensor], settings: dict[str, Any]) -> Quantised:
    codes, scales, zeros = parts["codes"], parts["scales"], parts.get("zeros")
    method = settings.get("quant_method")
    if method not in ("gptq", "awq"):
        columns = int(parts["shape"][-1])
        bits = 32 * codes.size(-1) // columns
        matrix = Quantised(f"int{bits}", columns // scales.size(-1), codes, scales, zeros, bits=bits)
    elif method == "awq" and str(settings.get("version", "gemm")).lower() != "gemm":
        raise UnsupportedModelError(f"AWQ's version is '{settings['version']}', and only 'gemm' is supported")
    else:
        name = "gptq_v2" if settings.get("checkpoint_format") == "gptq_v2" else str(method)
        matrix = Quantised(name, max(settings["group_size"], 0), codes, scales, zeros, bits=settings["bits"])
    if matrix.bits not in (4, 8):
        raise UnsupportedModelError(f"the weights have {matrix.bits} bits, and only 4 and 8 are supported")
    if "order" in parts and (parts["order"].diff() < 0).any():
        raise UnsupportedModelError("the weights are in act-order (desc_act), which is not supported")
    return matrix


def recognise(parts: dict[str, Tensor], settings: dict[str, Any]) -> Quantised:
    """`settings` is the model's quantization_config."""
    codes, scales = parts["codes"], parts["scales"]
    if scales.dtype == torch.float8_e8m0fnu:
        scales = scales.view(torch.uint8)
    if codes.dtype == torch.float8_e4m3fn:
        return recognise_fp8(codes, scales, settings)
    if codes.dtype == torch.int32:
        return recognise_packed(parts, settings)
    if codes.dtype == torch.uint8 and scales.dtype == torch.float8_e4m3fn:
        factor = parts["global_scale"] if "global_scale" in parts else 1 / parts["global_divisor"]
        return Quantised("nvfp4", 16, codes, scales, global_scale=factor.float().reshape(1))
    # DeepSeek-V4 calls its E2M1 pairs int8, and may store their power-of-two scales in f32.
    if codes.dtype == torch.int8 and scales.dtype == torch.float32 and settings.get("quant_method") == "fp8":
        fractions, exponents = scales.frexp()
        scales = (exponents + 126).byte() if (fractions == 0.5).all() else scales
    if codes.element_size() == 1 and scales.dtype == torch.uint8:
        return Quantised("mxfp4", 32, codes.view(torch.uint8).reshape(*scales.shape[:-1], -1), scales)
    raise UnsupportedModelError(f"no format has codes of {codes.dtype} with scales of {scales.dtype}")


def split_checkpoint(
    tensors: dict[str, Tensor], settings: dict[str, Any]
) -> tuple[dict[str, Quantised], dict[str, Tensor]]:
    """The quantised matrices by name, and the other tensors."""
    groups: dict[str, dict[str, str]] = {}
    for key in tensors:
        suffix = max((suffix for suffix in PART_OF_SUFFIX if key.endswith(suffix)), key=len, default="")
        groups.setdefault(key.removesuffix(suffix), {})[PART_OF_SUFFIX.get(suffix, "codes")] = key
    matrices, rest = {}, dict(tensors)
    for name, keys in groups.items():
        if "codes" in keys and "scales" in keys:
            matrices[name] = recognise({part: rest.pop(key) for part, key in keys.items()}, settings)
    return matrices, rest
