"""What the scripts do with the benchmark's JSON."""

import argparse
import re
import sys
from pathlib import Path

import budgets
import sweep
import tables
from results import Result, as_json, read

ROOT = Path(__file__).resolve().parents[2]
RECORDED = ROOT / "bench/results"


def counts_in(folder: Path) -> list[Result]:
    return [result for path in sorted(folder.glob("counts-*.json")) for result in read(path)]


def timings_in(folder: Path, part: str) -> list[Result]:
    return read(path) if (path := folder / f"{part}.json").exists() else []


def manual_page() -> str:
    generated = f"<!-- scripts/performance -->\n{tables.published(timings_in(RECORDED, 'peers'))}<!-- end -->"
    page = (ROOT / "docs/performance.md").read_text()
    return re.sub(r"(?s)<!-- scripts/performance -->.*<!-- end -->", lambda _: generated, page)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("what", choices=("array", "budgets", "report", "page", "plot", "sweep"))
parser.add_argument("source", type=Path, nargs="?", default=RECORDED)
parser.add_argument("--to", type=Path, help="the plot's file")
asked = parser.parse_args()
match asked.what:
    case "array":
        print(as_json(read(asked.source)), end="")
    case "budgets":
        sys.exit(not budgets.check(counts_in(asked.source), counts_in(RECORDED)))
    case "report":
        parts = {part: timings_in(asked.source, part) for part in ("bench", "peers", "stress", "sweep")}
        print(tables.report(parts), end="")
    case "page":
        print(manual_page(), end="")
    case "sweep":
        print(*sweep.runs(ROOT / "moe"), sep="\n")
    case "plot":
        import plot  # only this needs Matplotlib

        plot.draw(timings_in(asked.source, "peers"), asked.to)
