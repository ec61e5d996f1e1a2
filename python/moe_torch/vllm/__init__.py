"""A plugin for vLLM, which calls register() in each of its processes."""

import os
from collections.abc import Callable
from typing import Any


def with_ours_first(classes_of: Callable[[Any], list[type]], ours: type) -> Callable[[Any], list[type]]:
    return lambda backend: ([ours] if backend.name == "TRITON" else []) + classes_of(backend)


def register() -> None:
    """vLLM's list of backends is closed. Its Triton backend leaves the weights as stored, so ours joins that one."""
    if os.environ.get("MOE_TORCH_VLLM") != "1":
        return
    from vllm.model_executor.layers.fused_moe.oracle import fp8, unquantized

    from .experts import MoeExperts

    for oracle, backends in (fp8, fp8.Fp8MoeBackend), (unquantized, unquantized.UnquantizedMoeBackend):
        if MoeExperts not in oracle.backend_to_kernel_cls(backends.TRITON):
            oracle.backend_to_kernel_cls = with_ours_first(oracle.backend_to_kernel_cls, MoeExperts)
