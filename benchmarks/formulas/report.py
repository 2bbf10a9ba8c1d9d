"""A run as a compact table for each family, with the worst row first."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from benchmarks.formulas.rows import CONTENDERS, FAMILIES, OURS, PEERS, SHORT
from benchmarks.rows import Row
from codegen.cli.reporting import table

Cells = Mapping[str, Mapping[str, Any]]  # by contender
LEGEND = (
    "Microseconds for both passes (for the forward), and MB beyond the inputs, outputs and gradients. "
    "Ratios are against the faster peer. *: from an earlier run. !: outside the tolerance. "
    "h: with the host's share, since it waits for the device."
)


def ratio(cells: Cells, name: str) -> float | None:
    """Only right results of ours count. A peer counts even if it rounds more than the tolerance allows."""
    peers = [cells[peer]["both"] for peer in PEERS if "both" in cells.get(peer, {})]
    return min(peers) / cells[name]["both"] if peers and cells.get(name, {}).get("correct") else None


def _cell(cell: Mapping[str, Any]) -> str:
    if "both" not in cell:
        return "failed" if "failure" in cell else "skipped" if "skipped" in cell else "-"
    forward = f" ({cell['forward']:.0f})" * (cell["backward"] is not None)
    marks = "*" * ("earlier" in cell) + "!" * (not cell["correct"]) + "h" * cell.get("waits", False)
    return f"{cell['both']:.0f}{forward} {cell['extra_bytes'] / 1e6:.0f}M{marks}"


def _notes(results: Mapping[str, Cells]) -> Iterator[str]:
    for case, cells in results.items():
        for name, cell in cells.items():
            if cell.get("kernels"):
                yield f"- {case}, {name}: " + ", ".join(
                    f"{k.removeprefix(case)} {time:.0f}" for k, time in cell["kernels"].items()
                )
            if "failure" in cell and not cell["failure"].startswith("no time left"):
                yield f"- {case}, {name}: {' '.join(cell['failure'].split())[:200]}"
            if "skipped" in cell:
                yield f"- {case}, {name} was skipped: {cell['skipped']}"
            if cell.get("library"):
                yield f"- {case}, {name} is {cell['library']}"
            if name in OURS and not cell.get("correct", True):
                yield f"- {case}, {name} is off by: " + ", ".join(f"{k} {e:.2g}" for k, e in cell["errors"].items())


def _family(family: str, results: Mapping[str, Cells]) -> Iterator[str]:
    names = [name for name in CONTENDERS if any(name in cells for cells in results.values())]
    ratios = {
        name: {case: found for case, cells in results.items() if (found := ratio(cells, name))}
        for name in names
        if name in OURS
    }
    lines = [[*(f"{name} x" for name in ratios), *names, family]]
    for case in sorted(results, key=lambda case: min((each.get(case, 0) for each in ratios.values()), default=0)):
        shown = [f"{each[case]:.3f}" if case in each else "-" for each in ratios.values()]
        lines.append([*shown, *(_cell(results[case].get(name, {})) for name in names), case])
    yield table(lines)
    for name, each in ratios.items():
        if each:
            mean, worst = statistics.geometric_mean(each.values()), min(each, key=each.__getitem__)
            both = sum(all("both" in results[case].get(peer, {}) for peer in PEERS) for case in each)
            counted = f"{len(each)} of {len(results)} rows, {both} with both peers"
            yield f"{family}, {name}, on {counted}: geometric mean {mean:.2f}x, least {each[worst]:.3f}x ({worst})"


def _scaling(rows: Sequence[Row], results: Mapping[str, Cells]) -> Iterator[str]:
    """Our times against the memory limit's, and against those at a tenth of the length."""
    by_case = {row.case: row for row in rows}
    for case, row in by_case.items():
        timed = {name: cell for name, cell in results[case].items() if name in OURS and cell.get("correct")}
        if limits := [cell["limit"] for cell in timed.values() if "limit" in cell]:
            shares = ", ".join(f"{name} {cell['both'] / min(limits):.2f}" for name, cell in timed.items())
            yield f"{case}, times the memory limit's {min(limits):.0f}: {shares}"
        if short := by_case.get(case + SHORT):
            before = {name: cell["both"] for name, cell in results[short.case].items() if cell.get("correct")}
            growth = [f"{name} {cell['both'] / before[name]:.1f}" for name, cell in timed.items() if name in before]
            longer = row.job.call.symbols["T"] / short.job.call.symbols["T"]
            yield f"{case}, growth of the time for {longer:.1f} times the length: {', '.join(growth) or '-'}"


def text(rows: Sequence[Row], results: Mapping[str, Cells]) -> str:
    lines = [*_notes(results), LEGEND]
    for family in FAMILIES:
        if mine := {row.case: results[row.case] for row in rows if row.family == family}:
            lines += ["", *_family(family, mine)]
    return "\n".join([*lines, *_scaling(rows, results)])
