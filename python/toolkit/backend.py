"""The build backend: meson-python's, which also asks PyPI for nvcc where the machine has none."""

from typing import Any

import mesonpy
from find import find_nvcc
from mesonpy import build_sdist, build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    toolkit = [] if find_nvcc() else ["cuda-toolkit[nvcc,crt,nvvm,cudart,cccl]==13.0.2"]
    return mesonpy.get_requires_for_build_wheel(config_settings) + toolkit


# An sdist is configured too.
get_requires_for_build_sdist = get_requires_for_build_wheel
