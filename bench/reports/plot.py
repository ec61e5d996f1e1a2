"""The best peer's time over ours, for every case that has both."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from results import Result, best_peers, shape_of
from tables import source_of

AHEAD, BEHIND = "#2a6fb0", "#c8501e"
PANELS = {"Layer": ("layer",), "Projections": ("up", "down", "experts")}


def draw(results: list[Result], path: Path) -> None:
    def panel_of(op: str) -> str:
        return next((title for title, ops in PANELS.items() if op in ops), "Stages")

    best = best_peers(results)
    titles = list(dict.fromkeys(panel_of(pair.ours["op"]) for pair in best)) or ["No peer was timed"]
    panels = [[pair for pair in best if panel_of(pair.ours["op"]) == title] for title in titles]
    matplotlib.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "moe"})
    figure = Figure(figsize=(9, 1.5 + 0.16 * len(best)), layout="constrained")
    figure.suptitle(f"The best peer's time over ours: {source_of(results)}")
    heights = [len(panel) + 2 for panel in panels]
    for axes, title, panel in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0], titles, panels, strict=True
    ):
        ratios = [pair.ratio for pair in panel]
        names = [f"{p.ours['op']}, {shape_of(p.ours)}, T={p.ours['tokens']}".removeprefix("layer, ") for p in panel]
        # Long bars are cut short, so that the close cases can be told apart.
        lengths = [min(max(ratio, 0.5), 2) - 1 for ratio in ratios]
        bars = axes.barh(range(len(panel)), lengths, left=1, color=[AHEAD if r >= 1 else BEHIND for r in ratios])
        axes.bar_label(bars, [f"{p.ratio:.2f} {p.other['implementation']}" for p in panel], padding=3)
        axes.set_yticks(range(len(panel)), names)
        axes.set_xscale("log")
        axes.set_xticks([0.5, 0.7, 1, 1.4, 2], ["0.5", "0.7", "1", "1.4", "2 or more"])
        axes.minorticks_off()
        axes.set(xlim=(0.3, 4.6), ylim=(len(panel), -1), title=title)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
