"""A run as text."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from benchmarks.llama.contenders import OURS
from codegen.cli.reporting import table

Cells = Mapping[str, Mapping[str, Any]]  # by contender
MOST_ERROR = 0.2  # of a gradient against eager's. Both are rounded to bfloat16 in every layer.
SHOWN = 20  # kernels


def passed(document: Mapping[str, Any]) -> bool:
    ours = [cell for part in ("steps", "training") for name, cell in document[part].items() if name in OURS]
    return all(
        "failure" not in cell
        and cell.get("gradient_error", 0) <= MOST_ERROR
        and np.isfinite(cell.get("losses", cell.get("loss"))).all()
        for cell in ours
    )


def _steps(cells: Cells) -> Iterator[str]:
    timed = {name: cell for name, cell in cells.items() if "ms" in cell}
    peers = [name for name in ("eager", "liger") if name in timed]
    lines = [["ms", "spread", "GB", *(f"x {name}" for name in peers), "loss", "gradient error", "contender"]]
    for name, cell in timed.items():
        costs = [f"{cell['ms']:.1f}", f"{np.ptp(cell['all_ms']):.1f}", f"{cell['peak_bytes'] / 1e9:.2f}"]
        ratios = [f"{timed[peer]['ms'] / cell['ms']:.3f}" for peer in peers]
        error = f"{cell['gradient_error']:.3f}" if "gradient_error" in cell else "-"
        lines.append([*costs, *ratios, f"{cell['loss']:.4f}", error, name])
    if timed:
        yield table(lines)


def _kernels(cells: Cells) -> Iterator[str]:
    for name, cell in cells.items():
        if kernels := sorted(cell.get("kernels", {}).items(), key=lambda each: -each[1]):
            yield f"{name}, {sum(time for _, time in kernels) / 1e3:.1f} ms in kernels:"
            yield from (f"{time / 1e3:8.2f}  {kernel[:90]}" for kernel, time in kernels[:SHOWN])


def _training(cells: Cells) -> Iterator[str]:
    curves = {name: np.array(cell["losses"]) for name, cell in cells.items() if "losses" in cell}
    for name, curve in curves.items():
        line = f"{name}: loss {curve[0]:.4f} to {curve[-1]:.4f} in {len(curve)} steps"
        if name != "eager" and "eager" in curves:
            gaps = abs(curve - curves["eager"])
            line += f"; gap to eager {gaps.max():.4f} at most (step {gaps.argmax() + 1}), {gaps.mean():.4f} on average"
        yield line


def text(document: Mapping[str, Any]) -> str:
    steps, training = document["steps"], document["training"]
    failures = [f"- {n}: {c['failure'][:400]}" for n, c in [*steps.items(), *training.items()] if "failure" in c]
    return "\n".join([*_kernels(steps), *failures, document.get("card", ""), *_steps(steps), *_training(training)])
