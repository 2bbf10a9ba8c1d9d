"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

import codegen
from benchmarks import files
from benchmarks.attention import peers
from benchmarks.attention.rows import BY_INDUCTOR
from benchmarks.cells import prepare_inductor
from benchmarks.contest import RowContest
from benchmarks.rows import Row
from codegen.build.files import render
from codegen.frontend import read_spec
from codegen.runtime.executors import cache
from codegen.runtime.workers import describe
from codegen.tuner.arrays import relative_error
from codegen.tuner.card import Card
from codegen.tuner.contest import Function, Tensors
from codegen.tuner.lab import Lab

Cell = dict[str, Any]
PROFILED_CALLS = 5


class PairsContest(RowContest):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row, most_sets)
        self._row = row
        for tensors in self._sets if row.op == "documents" else ():
            tensors["document"].copy_(peers.documents(row.job.call.symbols["T"], card.device))

    @functools.cached_property
    def reference(self) -> Tensors:
        return peers.reference(self._row, self._sets[0])


@functools.cache
def _generated(path: Path, emulate: bool) -> Function:
    (text,) = render(read_spec(path), ["triton"]).values()
    return files.function_in(cache.text_file(text, ".py"), path.stem, emulate)


@functools.cache
def _contender(lab: Lab, row: Row, name: str) -> Function:
    card = lab.open_card()
    if name in BY_INDUCTOR:
        prepare_inductor()
        plain = peers.flex(row, card.device) if name == "flex" else peers.OVER_PAIRS[row.op]
        return torch.compile(plain, dynamic=False, fullgraph=True)
    if name == "load":
        return codegen.load(row.job.path, tuned=False)
    if name == "cuda":
        return codegen.load(row.job.path, "cuda", emulate=card.number is None, tuned=False)
    if name == "file":
        return _generated(row.job.path, card.number is None)
    return peers.cudnn if name == "cudnn" else peers.OVER_PAIRS[row.op]


def warm(card: Card, row: Row, function: Function) -> Cell:
    """Compiles by running once."""
    # The workers share the card now, and each will have it alone.
    with contextlib.suppress(torch.OutOfMemoryError):
        PairsContest(card, row, most_sets=1).results(function)
    return {}


def measure(card: Card, row: Row, function: Function) -> Cell:
    contest = PairsContest(card, row)
    found = contest.results(function)
    errors = {name: min(relative_error(result, contest.reference[name]), 1e30) for name, result in found.items()}
    result_bytes = sum(result.nbytes for result in found.values())
    del found, contest.reference
    card.release()
    times = contest.time(function)
    checked = {"errors": errors, "correct": max(errors.values()) <= contest.tolerance}
    return asdict(times) | checked | {"extra_bytes": max(times.peak_bytes - result_bytes, 0)}


def profile(card: Card, row: Row, function: Function) -> Cell:
    """Microseconds in each kernel during a forward and its backward, in the order of their launches."""
    contest, kernels = PairsContest(card, row, most_sets=1), defaultdict[str, float](float)
    with torch.profiler.profile() as trace:
        for _ in range(PROFILED_CALLS):
            contest.results(function)
        card.release()
    for event in sorted(trace.events() or [], key=lambda event: event.time_range.start):
        if event.device_type.name == "CUDA":
            kernels[event.name] += event.time_range.elapsed_us() / PROFILED_CALLS
    return {"kernels": dict(kernels)}


def attempt(step: Callable[[Card, Row, Function], Cell], lab: Lab, row: Row, name: str) -> Cell:
    card = lab.open_card()
    try:
        cell = step(card, row, _contender(lab, row, name))
    except Exception as error:
        cell = {"failure": describe(error)}
    card.release()  # after a fault on the device this raises, and the worker is replaced
    return cell
