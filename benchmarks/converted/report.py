"""A run as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.converted.rows import PAIR
from codegen.cli.reporting import table

Results = Mapping[str, Mapping[str, Mapping[str, Any]]]  # by case and contender
MOST_RATIO = 1.1
LEGEND = (
    "Microseconds for both passes (for the forward). The errors are the written spec's against PyTorch in float32, "
    "and the converted spec's against the written one. MB is the peak beyond the inputs."
)


def _error(cell: Mapping[str, Any]) -> str:
    return f"{max(cell['errors'].values()):.1e}" if "errors" in cell else "-"


def _notes(results: Results) -> Iterator[str]:
    for case, cells in results.items():
        for name, cell in cells.items():
            if cell.get("kernels"):
                yield f"- {case}, {name}: " + ", ".join(f"{k[-40:]} {time:.0f}" for k, time in cell["kernels"].items())
            if "failure" in cell:
                yield f"- {case}, {name}: {' '.join(cell['failure'].split())[:300]}"
            if not cell.get("correct", True):
                yield f"- {case}, {name} is wrong: {cell.get('errors', 'not finite')}"


def _pairs(results: Results) -> Iterator[list[str]]:
    yield [*PAIR, "converted/written", f"at most {MOST_RATIO}", "errors", "op"]
    for case, cells in results.items():
        if pair := [cells[name] for name in PAIR if name in cells]:
            times = [f"{cell['both']:.1f} ({cell['forward']:.1f})" if "both" in cell else "failed" for cell in pair]
            ratio = pair[1]["both"] / pair[0]["both"] if all(cell.get("correct") for cell in pair) else None
            verdict = ["-", "-"] if ratio is None else [f"{ratio:.3f}", "met" if ratio <= MOST_RATIO else "missed"]
            yield [*times, *verdict, ", ".join(map(_error, pair)), case]


def _penalties(results: Results) -> Iterator[list[str]]:
    yield ["microseconds", "MB", "MB, PyTorch in float32", "value", "error", "case"]
    for case, cells in results.items():
        if "both" in (cell := cells.get("penalty", {})):
            peaks = [f"{cell[key] / 1e6:.0f}" if key in cell else "-" for key in ("peak_bytes", "plain_peak_bytes")]
            yield [f"{cell['both']:.0f}", *peaks, f"{cell['value']:.6g}", _error(cell), case]


def text(results: Results) -> str:
    tables = [table(lines) for lines in (list(_pairs(results)), list(_penalties(results))) if len(lines) > 1]
    return "\n".join([*_notes(results), LEGEND, "\n\n".join(tables)])
