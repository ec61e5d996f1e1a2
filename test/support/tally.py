"""Prints how many tests passed and how many failed, from Meson's testlog.json."""

import json
import re
import sys
from pathlib import Path

passed = failed = 0
for run in map(json.loads, Path(sys.argv[1]).read_text().splitlines()):
    # A suite that ran in one process gives its own tally ahead of Criterion's.
    tally = re.search(r"Passing: (\d+)\W+Failing: (\d+)", run.get("stdout", "") + run.get("stderr", ""))
    passing, failing = map(int, tally.groups()) if tally else (0, 0)
    passed += passing
    failed += failing or run["result"] != "OK"
print(passed, failed)
