"""Finds the tuning constants, each of which follows a comment that ends in `Sweep:` and the values to try."""

import re
from collections import defaultdict
from pathlib import Path

CONSTANT = re.compile(r"Sweep:([\w ]+?) *(?:\*/)?\n#ifndef (MOE_TUNE_([A-Z]+)_\w+)\n#define \w+ (\w+)")
CASES = "--model qwen3-30b,deepseek-v3-shard --tokens 1,16,64,128,256,512,4096,8192,16384 --routing balanced"


def runs(headers: Path) -> list[str]:
    """Options for scripts/bench: one run for each operation, with every value but the default."""
    settings: dict[str, list[str]] = defaultdict(list)
    for header in sorted(path for path in headers.rglob("*") if path.is_file()):
        for values, name, op, default in CONSTANT.findall(header.read_text()):
            settings[op.lower()] += [f"{name}={value}" for value in values.split() if value != default]
    return [f"--op {op} --tune {','.join(each)} {CASES}" for op, each in sorted(settings.items())]
