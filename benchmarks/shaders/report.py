"""The table of a run."""

import statistics
from collections.abc import Mapping
from typing import Any

from benchmarks.shaders.rows import CONTENDERS, SHADERS
from codegen.cli.reporting import table

Cells = Mapping[str, Mapping[str, Any]]  # by target

SLOW = 4  # times CUDA's time
STAGES = ("forward", "backward")


def faults(rows: Mapping[str, Cells]) -> list[str]:
    """A row that the adapter has no room for is no fault."""
    return [
        f"{case} {name}: {cell.get('failure') or 'wrong, by ' + str(cell['errors'])}"
        for case, cells in rows.items()
        for name, cell in cells.items()
        if cell.get("correct") is False or ("failure" in cell and not cell.get("refused"))
    ]


def _ratio(cells: Cells, name: str, stages: tuple[str, ...] = STAGES) -> float | None:
    ours, cuda = (sum(cells[each].get(stage) or 0 for stage in stages) for each in (name, "cuda"))
    return ours / cuda if ours and cuda else None


def _times(cell: Mapping[str, Any]) -> str:
    times = " + ".join(f"{cell[stage]:.1f}" for stage in STAGES if cell.get(stage))
    return (times or "-") + " WRONG" * (cell.get("correct") is False)


def text(document: Mapping[str, Any]) -> str:
    rows: Mapping[str, Cells] = document["rows"]
    lines, notes = [["forward + backward, µs", *CONTENDERS, *(f"{name}/cuda" for name in SHADERS)]], []
    for case, cells in rows.items():
        ratios = [_ratio(cells, name) for name in SHADERS]
        lines.append([case, *(_times(cells[name]) for name in CONTENDERS), *(f"{r:.2f}x" if r else "" for r in ratios)])
        for name in SHADERS:
            if cells[name].get("refused"):
                notes.append(f"{case} {name} is left out: {cells[name]['failure']}")
            elif any((_ratio(cells, name, (stage,)) or 0) > SLOW for stage in STAGES):
                kernels = ", ".join(f"{kernel} {time:.1f}" for kernel, time in cells[name]["kernels"].items())
                notes.append(f"{case} {name} has a pass over {SLOW}x: {kernels}")
    for name in SHADERS:
        if timed := [ratio for cells in rows.values() if (ratio := _ratio(cells, name))]:
            mean = statistics.geometric_mean(timed)
            notes.append(f"{name} takes {mean:.2f}x CUDA's time (geometric mean of {len(timed)} of {len(rows)} rows)")
    return "\n".join([f"{document['adapter']}, beside CUDA on {document['card']}", table(lines), *notes, *faults(rows)])
