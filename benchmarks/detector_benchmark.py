"""The detector's contenders, their checks and their clock."""

import contextlib
import functools
import importlib.util
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from benchmarks.detector_cases import BATCHES, TARGETS, Case
from codegen.tuner.card import gpu
from examples.detector.backend import Backend, CupyBackend, TorchBackend
from examples.detector.frames import Batch
from examples.detector.plain_torch import TorchTrainer, match_on_host

Step = Callable[[], Any]  # gives the loss, on the device
Row = dict[str, Any]

BASELINE, ON_HOST, WITH_CUPY = "PyTorch", "PyTorch, matching on the host", "cuda, CuPy"
SPEEDUP = 5  # over the baseline, without a graph
ROUNDS, WARMING, COMPARED = 7, 3, 8
TOLERANCES = {"float32": 1e-3, "float64": 1e-6}


class Benchmark:
    def __init__(self, steps: int, emulate: bool) -> None:
        self.steps, self.emulate = steps, emulate
        self.card, self.device = ("the CPU, emulated", "cpu") if emulate else (gpu().name, gpu().device)

    def follow(self, expected: Mapping[Case, list[float]]) -> dict[str, Row]:
        """Holds each target's losses against PyTorch's."""
        rows: dict[str, Row] = {}
        for case, losses in expected.items():
            for target in TARGETS:
                with _noting(rows.setdefault(f"{target}, {case.model}, {self.steps} steps in float64", {})) as row:
                    trainer = case.trainer(TorchBackend(target, self.emulate))
                    _compare(row, case, self._losses(trainer, case), losses)
        return rows

    def torch_losses(self, case: Case) -> list[float]:
        return self._losses(TorchTrainer(case.settings, case.state.weights, self.device), case)

    def _losses(self, trainer: Any, case: Case) -> list[float]:
        batches = [self._put(case.batch(seed)) for seed in range(BATCHES)]
        return [float(trainer.step(batches[at % BATCHES])) for at in range(self.steps)]

    def _put(self, batch: Batch) -> Batch:
        return Batch(*[torch.from_numpy(part).to(self.device) for part in batch])

    def race(self, case: Case) -> dict[str, Row]:
        """Graphs come last, since a capture that fails can leave the device unusable."""

        def ours(backend: Backend) -> Step:
            trainer = case.trainer(backend)
            return functools.partial(trainer.step, trainer.put(case.batch(0)))

        def theirs(**options: Any) -> Step:
            trainer = TorchTrainer(case.settings, case.state.weights, self.device, **options)
            return functools.partial(trainer.step, self._put(case.batch(0)))

        targets = {target: functools.partial(ours, TorchBackend(target, self.emulate)) for target in TARGETS}
        eager: dict[str, Callable[[], Step]] = {
            BASELINE: theirs,
            "PyTorch, fused Adam": lambda: theirs(fused=True),
            ON_HOST: lambda: theirs(match=match_on_host),
            **targets,
            WITH_CUPY: lambda: ours(CupyBackend("cuda")),
        }
        graphed = {"PyTorch, fused Adam": functools.partial(theirs, fused=True, capturable=True), **targets}
        graphs = {f"{name}, graph": make for name, make in graphed.items()}
        rows: dict[str, Row] = {name: {} for name in eager | graphs}
        for name in (WITH_CUPY, *graphs) if self.emulate else ():
            rows[name]["skipped"] = "needs a GPU"
        if not importlib.util.find_spec("cupy"):
            rows[WITH_CUPY]["skipped"] = "needs CuPy"
        reference = theirs()
        expected = [float(reference()) for _ in range(COMPARED)]
        for contenders in (eager, graphs):
            steps: dict[str, Step] = {}
            for name in [name for name in contenders if "skipped" not in rows[name]]:
                with _noting(rows[name]) as row:
                    step = contenders[name]()
                    losses = [float(step()) for _ in range(WARMING)]
                    step = _captured(step) if name in graphs else step
                    _compare(row, case, losses + [float(step()) for _ in range(COMPARED - WARMING)], expected)
                    if name in eager and name != WITH_CUPY and not self.emulate:
                        row["synchronises"] = _synchronises(step)
                        # The matching on the host must be caught, or the check proves nothing.
                        if name in (*TARGETS, ON_HOST) and row["synchronises"] != (name == ON_HOST):
                            row["failure"] = "it synchronises" if name in TARGETS else "its wait was not noticed"
                    steps[name] = step
            self._time(steps, rows)
        for name, row in rows.items():
            if "microseconds" in row and "microseconds" in rows[BASELINE]:
                row["speedup"] = rows[BASELINE]["microseconds"] / row["microseconds"]
                if name in TARGETS:
                    row["target"] = f"{SPEEDUP}x {'met' if row['speedup'] >= SPEEDUP else 'missed'}"
        return rows

    def _time(self, steps: Mapping[str, Step], rows: Mapping[str, Row]) -> None:
        """The median of rounds that the contenders take in turns. A round ends when the device has caught up."""
        wait: Step = (lambda: None) if self.emulate else torch.cuda.synchronize
        for _ in range(1 if self.emulate else ROUNDS):
            for name, step in steps.items():
                with _noting(rows[name]) as row:
                    wait()
                    start = time.perf_counter()
                    for _ in range(self.steps):
                        step()
                    wait()
                    row.setdefault("rounds", []).append((time.perf_counter() - start) / self.steps * 1e6)
                    row["microseconds"] = statistics.median(row["rounds"])


@contextlib.contextmanager
def _noting(row: Row) -> Iterator[Row]:
    """One contender's failure leaves the others' figures."""
    try:
        yield row
    except Exception as error:
        row |= {"failure": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()}


def _compare(row: Row, case: Case, losses: list[float], expected: list[float]) -> None:
    row["error"] = float(np.abs(np.divide(losses, expected) - 1).max())
    if not row["error"] <= TOLERANCES[case.dtype]:
        row |= {"failure": "its losses are not PyTorch's", "losses": losses, "expected": expected}


def _captured(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        loss = step()

    def replay(held: Step = step) -> Any:  # the graph uses the step's memory
        graph.replay()
        return loss

    return replay


def _synchronises(step: Step) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False
