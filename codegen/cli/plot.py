"""The chart of `codegen bench --plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def draw(results: Sequence[dict[str, Any]], card: str, path: Path) -> None:
    """A bar for each contender and pass. Shares of the limit put small and large workloads on one scale."""
    bars = {
        (f"{each['op']} {each['workload']} {each['dtype']}, {stage}", each["contender"]): each[stage]
        for each in results
        for stage in ("forward", "backward")
        if stage in each
    }
    rows, contenders = (list(dict.fromkeys(names)) for names in zip(*bars, strict=True))
    figure = Figure(figsize=(10, 1.5 + 0.22 * len(rows) * (len(contenders) + 1)), layout="constrained")
    axes, height = figure.subplots(), 1 / (len(contenders) + 1)
    for place, contender in enumerate(contenders):
        mine = {at: bars[row, contender] for at, row in enumerate(rows) if (row, contender) in bars}
        shift = (place - (len(contenders) - 1) / 2) * height
        shares = [100 * stage["share_of_limit"] for stage in mine.values()]
        drawn = axes.barh([at + shift for at in mine], shares, height, label=contender.replace("$", r"\$"))
        axes.bar_label(drawn, [f"{stage['microseconds']:.1f} µs" for stage in mine.values()], padding=3, fontsize=8)
    axes.axvline(100, color="black", linestyle="--", linewidth=1, label="limit")
    axes.set_yticks(range(len(rows)), rows)
    axes.set(xlabel="% of the measured limit", title=card)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    figure.legend(loc="outside lower center", ncols=len(contenders) + 1, frameon=False)
    figure.savefig(path)
