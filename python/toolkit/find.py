"""Prints a line each for the build: nvcc, its version, its headers, its static runtime, and the cards to build for."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST_CUDA, OLDEST_CARD = (12, 4), 80


def output_of(*command: str | Path) -> str:
    try:
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def version_of(nvcc: Path) -> tuple[int, ...]:
    release = re.search(r"release (\d+)\.(\d+)", output_of(nvcc, "--version"))
    return tuple(map(int, release.groups())) if release else ()


def find_nvcc() -> Path | None:
    """The machine's own, if it is new enough and knows the cards present, or else PyPI's."""
    candidates = [shutil.which("nvcc"), Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin/nvcc")]
    candidates += [Path(folder, "nvidia/cu13/bin/nvcc") for folder in sys.path]
    new_enough = (Path(nvcc) for nvcc in candidates if nvcc and version_of(Path(nvcc)) >= OLDEST_CUDA)
    cards = {f"sm_{card}" for card in cards_present()}
    return next((nvcc for nvcc in new_enough if cards <= set(output_of(nvcc, "--list-gpu-code").split())), None)


def toolkit_file(nvcc: Path, name: str) -> Path:
    # The nvcc on PATH may be a wrapper, so it is asked where its toolkit is. Debian's keeps its files under /usr.
    top = re.findall(r"#\$ TOP=(.*)", output_of(nvcc, "--dryrun", "-E", "-x", "cu", os.devnull))
    folders = ["include", "lib64", "lib", "targets/*/include", "targets/*/lib", "lib/*-linux-gnu"]
    paths = (path for root in [*top, "/usr"] for folder in folders for path in Path(root).glob(f"{folder}/{name}"))
    return (next(paths, None) or sys.exit(f"the toolkit of {nvcc} has no {name}")).resolve()


def cards_present() -> list[str]:
    listed = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader")
    cards = {int(major + minor) for major, minor in re.findall(r"^(\d+)\.(\d)$", listed, re.M)}
    return [str(card) for card in sorted(cards) if card >= OLDEST_CARD]


def main() -> None:
    nvcc = find_nvcc() or sys.exit("no nvcc of CUDA 12.4 or newer knows these cards: put one on PATH, or set CUDA_HOME")
    print(nvcc)
    print(*version_of(nvcc), sep=".")
    print(toolkit_file(nvcc, "cuda_runtime_api.h").parent)
    print(toolkit_file(nvcc, "libcudart_static.a"))
    print(*cards_present() or [f"compute_{OLDEST_CARD}"])


if __name__ == "__main__":
    main()
