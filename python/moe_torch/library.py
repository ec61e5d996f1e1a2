"""Loads the compiled operators into torch.ops.moe, and gives their errors their types."""

import ctypes
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import fakes, gradients

ops = torch.ops.moe


class RefusalError(ValueError):
    """The library refused a call, and launched nothing."""


def library_path() -> Path:
    if "MOE_TORCH_LIBRARY" in os.environ:
        return Path(os.environ["MOE_TORCH_LIBRARY"])
    cuda, emulated = (Path(__file__).with_name(f"libmoe_{name}.so") for name in ("cuda", "emulated"))
    if not emulated.exists():
        return cuda
    if os.environ.get("MOE_EMULATE") or not torch.cuda.device_count():  # is_available() would break forked workers
        return emulated
    warnings.warn(
        "moe_torch was built for no particular card, so it is slow to start and may not run at full speed. "
        "Install it again on this machine, with --no-cache-dir.",
        stacklevel=1,
    )
    return cuda


def load(path: Path) -> str:
    """Returns the type of device that the library takes."""
    library = ctypes.CDLL(str(path))
    library.moe_torch_is_emulated.restype = ctypes.c_bool
    library.moe_torch_register.restype = ctypes.c_char_p
    emulated = library.moe_torch_is_emulated()
    if error := library.moe_torch_register(ctypes.c_bool(not emulated and torch.backends.cuda.is_built())):
        raise ImportError(f"moe_torch: {error.decode()}")
    fakes.register()
    gradients.register()
    return "cpu" if emulated else "cuda"


# A checkout has no library. Its settings classes still describe layers.
PATH = library_path()
DEVICE_TYPE = load(PATH) if PATH.exists() else None


def device() -> torch.device:
    """Where tensors must be: on a GPU, or on the CPU for the emulator."""
    if DEVICE_TYPE is None:
        raise RuntimeError(f"{PATH} is missing: install moe_torch with pip, or run this through scripts/pytorch")
    return torch.device(DEVICE_TYPE)


def call(operator: Callable[..., Any], *arguments: Any) -> Any:
    """An operator can raise only a ValueError, so it names any other type in its message."""
    try:
        return operator(*arguments)
    except ValueError as error:
        kind, _, message = str(error).partition(": ")
        if kind == "TypeError":
            raise TypeError(message) from None
        if kind == "RefusalError":
            raise RefusalError(message) from None
        raise
