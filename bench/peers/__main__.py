"""Runs the benchmark with its peers. scripts/bench starts it as `python bench/peers LIBRARY PEERS [OPTIONS]`."""

import importlib.util
import sys

import backward  # noqa: F401 - registers its peers
import engines  # noqa: F401 - likewise
import pytorch  # noqa: F401 - likewise
from harness import PEERS, Bench

# The specialists first, and last those that spend the longest on compiling.
ORDER = (
    "vllm",
    "marlin",
    "sonicmoe",
    "deepgemm",
    "sglang",
    "flashinfer",
    "transformer-engine",
    "torch-grouped-mm",
    "liger",
    "torch-eager",
    "torch-compile",
)
ABSENT = 3  # the exit status when none of the chosen peers is installed

library, asked, *options = sys.argv[1:]
names = ORDER if asked in ("installed", "all") else asked.split(",")
if unknown := [name for name in names if name not in ORDER]:
    sys.exit(f"bench: --peers is '{unknown[0]}'; it takes {', '.join(ORDER)}, or all")
chosen = [peer for name in names for peer in PEERS if peer.name == name]
peers = [peer for peer in chosen if importlib.util.find_spec(peer.package)]
if absent := {peer.name: peer.package for peer in chosen if peer not in peers}:
    print("bench: absent peers:", ", ".join(absent), file=sys.stderr)
if not peers:
    sys.exit(ABSENT)
if asked != "installed":
    ops, dtypes = {op for peer in peers for op in peer.ops}, {dtype for peer in peers for dtype in peer.dtypes}
    for option, values in ("--op", ops), ("--dtype", dtypes):
        if "--cases" in options and option not in options:
            options += [option, ",".join(sorted(values))]
sys.exit(Bench(library, peers).run(options))
