"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import functools
import math
from dataclasses import asdict

import torch

import codegen
from benchmarks import files
from benchmarks.attention import peers
from benchmarks.attention.rows import BY_INDUCTOR, OURS, contenders_of
from benchmarks.cells import prepare_inductor
from benchmarks.row_benchmark import RowBenchmark
from benchmarks.rows import Row
from benchmarks.suites import Cell, Suite, kernel_times
from codegen.tuner.arrays import relative_error
from codegen.tuner.benchmark import Function, Tensors
from codegen.tuner.card import Card

PROFILED_CALLS = 5


class PairsBenchmark(RowBenchmark):
    def __init__(self, card: Card, row: Row, most_sets: int | None = None) -> None:
        super().__init__(card, row, most_sets)
        self._row = row
        for tensors in self._sets if row.op == "documents" else ():
            tensors["document"].copy_(peers.documents(row.job.call.symbols["T"], card.device))

    @functools.cached_property
    def reference(self) -> Tensors:
        return peers.reference(self._row, self._sets[0])


@functools.cache
def _contender(device: str, row: Row, name: str) -> Function:
    if name in BY_INDUCTOR:
        prepare_inductor()
        plain = peers.flex(row, device) if name == "flex" else peers.OVER_PAIRS[row.op]
        return torch.compile(plain, dynamic=False, fullgraph=True)
    if name == "load":
        return codegen.load(row.job.path, tuned=False)
    if name == "cuda":
        return codegen.load(row.job.path, "cuda", emulate=device == "cpu", tuned=False)
    if name == "file":
        return files.built_afresh(row.job.path, device == "cpu")
    return peers.cudnn if name == "cudnn" else peers.OVER_PAIRS[row.op]


def _function(card: Card, row: Row, name: str) -> Function:
    return files.c_function_for(row, card) if name == "c-api" else _contender(card.device, row, name)


def warm(card: Card, row: Row, name: str) -> Cell:
    """Compiles by running once."""
    # The workers share the card now, and each will have it alone.
    with contextlib.suppress(torch.OutOfMemoryError):
        PairsBenchmark(card, row, most_sets=1).results(_function(card, row, name))
    return {}


def measure(card: Card, row: Row, name: str) -> Cell:
    benchmark, function = PairsBenchmark(card, row), _function(card, row, name)
    found = benchmark.results(function)
    errors = {name: min(relative_error(result, benchmark.reference[name]), 1e30) for name, result in found.items()}
    result_bytes = sum(result.nbytes for result in found.values())
    del found, benchmark.reference
    card.release()
    times = benchmark.time(function)
    checked = {"errors": errors, "correct": max(errors.values()) <= benchmark.tolerance}
    return asdict(times) | checked | {"extra_bytes": max(times.peak_bytes - result_bytes, 0)}


def profile(card: Card, row: Row, name: str) -> Cell:
    benchmark = PairsBenchmark(card, row, most_sets=1)
    return kernel_times(card, lambda: benchmark.results(_function(card, row, name)), PROFILED_CALLS)


# The slowest to compile start first.
SUITE = Suite(contenders_of, OURS, BY_INDUCTOR, warm, measure, profile, 0.6, math.inf)
