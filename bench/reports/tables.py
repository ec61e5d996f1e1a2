"""Timings as Markdown."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from results import Pair, Result, best_peers, is_ours, pairs, shape_of


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A heading that ends in a colon is of a column of numbers."""
    rule = "".join("|--:" if heading.endswith(":") else "|---" for heading in headings) + "|"
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in ([h.rstrip(":") for h in headings], *rows)]
    return "\n".join([lines[0], rule, *lines[1:]]) + "\n"


def time_of(result: Result) -> str:
    us = result["median_us"]
    return f"{us:.0f}" if us >= 100 else f"{us:.1f}" if us >= 10 else f"{us:.2f}"


def source_of(results: list[Result]) -> str:
    """Which code ran where."""
    sources = sorted({(r["version"], r["device"]) for r in results if is_ours(r)})
    return "; ".join(f"moe {version} on one {device}" for version, device in sources)


def against_peers(best: list[Pair], named: str) -> str:
    def row(pair: Pair) -> tuple[object, ...]:
        ours, ratio = pair.ours, f"{pair.ratio:.2f}"
        name = shape_of(ours) if ours["op"] == named.lower() else f"{ours['op']}, {shape_of(ours)}"
        peer = pair.other["implementation"] + (f" ({pair.other['note']})" if pair.other.get("note") else "")
        return (
            name,
            ours["tokens"],
            time_of(ours),
            f"{time_of(pair.other)} {peer}",
            f"**{ratio}**" if float(ratio) < 1 else ratio,
        )

    versions = ", ".join(sorted({pair.ours["version"] for pair in best}))
    return table((named, "Tokens:", f"moe {versions}:", "Best peer", "Ratio:"), map(row, best))


def published(results: list[Result]) -> str:
    """The part of docs/performance.md that is generated. Single projections are in the plot alone."""
    best = best_peers(results)
    layers = [pair for pair in best if pair.ours["op"] == "layer"]
    stages = [pair for pair in best if pair.ours["op"] not in ("layer", "up", "down")]
    return against_peers(layers, "Layer") + "\n" + against_peers(stages, "Stage")


def timings(results: list[Result]) -> str:
    def row(r: Result) -> tuple[object, ...]:
        spread = (r["p90_us"] - r["p10_us"]) / r["median_us"]
        target = r.get("target_us")
        verdict = "" if not target else f"{target:g}" if r["median_us"] <= target else f"**{target:g}, missed**"
        shape = r["model"] if r["op"] == "yardsticks" else shape_of(r)
        figures = time_of(r), f"{spread:.0%}", f"{r['share']:.0%}", r.get("host_us", ""), verdict
        return r["op"], shape, r["tokens"], *figures

    headings = "Operation", "Shape", "Tokens:", "µs:", "Spread:", "Share of floor:", "Host µs:", "H100 target:"
    return table(headings, map(row, results))


def tunings(results: list[Result]) -> str:
    ratios = defaultdict(list)
    for pair in pairs(results):
        if pair.other.get("tuning"):
            ratios[pair.other["tuning"]].append(pair.ratio)
    rows = [(f"`{name}`", len(r), *(f"{f(r):.3f}" for f in (geometric_mean, min, max))) for name, r in ratios.items()]
    return table(("Setting", "Cases:", "Geometric mean:", "Best:", "Worst:"), rows)


def report(parts: dict[str, list[Result]]) -> str:
    """All that one visit to a GPU measured."""
    everything = [result for results in parts.values() for result in results]
    timed = [r for r in parts["bench"] if "median_us" in r]
    troubled = [r for r in everything if r["note"] not in ("", "correct") and "median_us" not in r]
    sections = {
        "Targets": timings([r for r in timed if "target_us" in r]),
        "The best peer's time over ours": against_peers(best_peers(parts["peers"]), "Operation"),
        "Not measured": table(
            ("Operation", "Shape", "Tokens:", "Seed:", "Of", "Why"),
            ((r["op"], shape_of(r), r["tokens"], r["seed"] or "", r["implementation"], r["note"]) for r in troubled),
        ),
        "A setting's time over the default's": tunings(parts["sweep"]),
        "Other timings": timings([r for r in timed if "target_us" not in r]),
    }
    rehearsed = any(r["device"].startswith("emulator") for r in everything)
    lead = "**A rehearsal on the emulator: these times mean nothing.**" if rehearsed else f"Of {source_of(everything)}."
    return f"# Timings\n\n{lead}\n" + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())
