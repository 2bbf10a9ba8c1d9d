"""A run as Markdown."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.attention.rows import CONTENDERS, OURS, ROWS

Results = Mapping[str, Mapping[str, Mapping[str, Any]]]  # by row, then by contender


def _cell(cell: Mapping[str, Any] | None) -> str:
    if cell is None or "both" not in cell:
        return "" if cell is None else "failed"
    forward = f" ({cell['forward']:.0f})" * (cell["backward"] is not None)
    return f"{cell['both']:.0f}{forward}, {cell['extra_bytes'] / 1e6:.0f} MB" + ", wrong" * (not cell["correct"])


def _notes(results: Results) -> Iterator[str]:
    for case, cells in results.items():
        for name, cell in cells.items():
            if cell.get("kernels"):
                yield f"- {case}, {name}: " + ", ".join(f"{k[:48]} {time:.0f}" for k, time in cell["kernels"].items())
            if "failure" in cell:
                yield f"- {case}, {name}: {' '.join(cell['failure'].split())[:240]}"
            if not cell.get("correct", True):
                yield f"- {case}, {name} is off by: " + ", ".join(f"{k} {e:.2g}" for k, e in cell["errors"].items())


def _against_flex(results: Results, name: str) -> Iterator[str]:
    """Only right results of ours count."""
    training = [row.case for row in ROWS if row.family == "training" and row.case in results]
    ratios = {
        case: results[case]["flex"]["both"] / results[case][name]["both"]
        for case in training
        if results[case].get(name, {}).get("correct") and "both" in results[case].get("flex", {})
    }
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        counted = f"{len(ratios)} of {len(training)} training rows"
        yield f"{name} against flex, on {counted}: geometric mean {mean:.2f}x, least {ratios[worst]:.2f}x ({worst})"


def markdown(results: Results) -> str:
    names = [name for name in CONTENDERS if any(name in cells for cells in results.values())]
    table = [["Row", *names], ["---"] * (1 + len(names))]
    table += [[case, *(_cell(cells.get(name)) for name in names)] for case, cells in results.items()]
    blocks = [
        ["Microseconds for both passes (for the forward), and memory beyond the inputs, outputs and gradients."],
        [f"| {' | '.join(line)} |" for line in table],
        [*_notes(results)],
        [line for name in OURS for line in _against_flex(results, name)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)
