"""The chart of docs/performance.md: each row's speed-up over the fastest peer."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.rows import OURS, SHORT
from benchmarks.tables import TITLES
from benchmarks.targets import Results, measured

TICKS = (0.8, 1, 1.5, 2, 3, 5, 10)


def draw(results: Results, card: str, path: Path) -> None:
    rows = [each for family in TITLES for each in measured(results, family) if not math.isnan(each.speedup(OURS))]
    figure = Figure(figsize=(9, 1.6 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for family, title in TITLES.items():
        if gains := {at: each.speedup(OURS) for at, each in enumerate(rows) if each.row.family == family}:
            bars = axes.barh(list(gains), [gain - 1 for gain in gains.values()], left=1, label=title)
            axes.bar_label(bars, [f"{gain:.2f}" for gain in gains.values()], padding=2, fontsize=7)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.set_yticks(range(len(rows)), [f"{e.row.op} {e.row.case} {SHORT[e.row.dtype]}" for e in rows], fontsize=7)
    axes.set(title=f"Speed-up over the fastest peer, forward plus backward\n{card}", xlim=(0.7, None))
    axes.set_ylim(len(rows), -1)
    axes.axvline(1, color="black", linewidth=1)
    figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)
