"""Runs the benchmark with its peers. scripts/bench starts it as `python bench/peers LIBRARY PEERS [OPTIONS]`."""

import importlib.util
import sys

# Each peer's package. The specialists come first, and last those that spend the longest on compiling.
PACKAGES = {
    "vllm": "vllm",
    "marlin": "vllm",
    "sonicmoe": "sonicmoe",
    "deepgemm": "deep_gemm",
    "sglang": "sglang",
    "flashinfer": "flashinfer",
    "transformer-engine": "transformer_engine",
    "torch-grouped-mm": "torch",
    "liger": "liger_kernel",
    "torch-eager": "torch",
    "torch-compile": "torch",
}
ABSENT = 3  # the exit status when none of the chosen peers is installed


def run(library: str, names: list[str], options: list[str], narrow: bool) -> int:
    # Importing PyTorch takes seconds, which an absent peer should not cost.
    import backward  # noqa: F401 - registers its peers
    import engines  # noqa: F401 - likewise, and PyTorch's
    from harness import PEERS, Bench

    peers = [peer for name in names for peer in PEERS if peer.name == name]
    ops, dtypes = {op for peer in peers for op in peer.ops}, {dtype for peer in peers for dtype in peer.dtypes}
    for option, values in ("--op", ops), ("--dtype", dtypes):
        if narrow and option not in options:
            options += [option, ",".join(sorted(values))]
    return Bench(library, peers).run(options)


library, asked, *options = sys.argv[1:]
names = list(PACKAGES) if asked in ("installed", "all") else asked.split(",")
if unknown := [name for name in names if name not in PACKAGES]:
    sys.exit(f"bench: --peers is '{unknown[0]}'; it takes {', '.join(PACKAGES)}, or all")
present = [name for name in names if importlib.util.find_spec(PACKAGES[name])]
if present != names:
    print("bench: absent peers:", ", ".join(name for name in names if name not in present), file=sys.stderr)
sys.exit(run(library, present, options, asked != "installed" and "--cases" in options) if present else ABSENT)
