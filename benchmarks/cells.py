"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import fcntl
import functools
import importlib.metadata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import torch

import codegen
from benchmarks import peers
from benchmarks.rows import COMPILED, Row
from codegen.runtime.executors import cache
from codegen.runtime.workers import describe
from codegen.tuner.card import Card
from codegen.tuner.contest import Contest, Function, Tensors
from codegen.tuner.lab import Lab


def prepare(lab: Lab) -> None:
    lab.open_card()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def versions() -> dict[str, str]:
    return {"torch": torch.__version__, "triton": importlib.metadata.version("triton"), "cuda": str(torch.version.cuda)}


@contextlib.contextmanager
def _gpu_lock(kind: int) -> Iterator[None]:
    with (cache.folder() / "benchmarks.lock").open("a") as file:
        fcntl.flock(file, kind)
        yield


@functools.cache
def _prepare_inductor() -> None:
    import torch._dynamo
    import torch._functorch.config
    from torch._inductor.runtime.benchmarking import benchmarker

    # All rows of an op are one function to Dynamo, which gives up on a function after 8 compilations.
    torch._dynamo.config.recompile_limit = 256
    # A backward is timed again and again on one forward's saved values, so it may not overwrite them.
    torch._functorch.config.donated_buffer = False
    # Inductor times its own candidates. With other workers on the GPU it would pick poor ones, which would flatter us.
    untouched: Callable[..., float] = benchmarker.benchmark_gpu
    vars(benchmarker)["benchmark_gpu"] = _gpu_lock(fcntl.LOCK_EX)(untouched)


@functools.cache
def _function(op: str, path: str, contender: str, emulate: bool) -> Function:
    if contender == "eager":
        return peers.eager(op)
    if contender in COMPILED:
        _prepare_inductor()
        return torch.compile(peers.formula(op), mode=COMPILED[contender], dynamic=False, fullgraph=True)
    target, _, untuned = contender.partition("-")
    return codegen.load(path, target=target, emulate=emulate, tuned=not untuned)


def _contender(card: Card, row: Row, name: str) -> Function:
    return _function(row.op, str(row.job.path), name, card.number is None)


def _reference(contest: Contest, row: Row) -> Tensors:
    torch.backends.cudnn.benchmark = False
    try:
        return contest.results(peers.reference(row.op), in_float64=True)
    finally:
        torch.backends.cudnn.benchmark = True


def warm(lab: Lab, row: Row, contenders: Sequence[str]) -> dict[str, str]:
    """Compiles the contenders by running each once, and says which of them failed.

    Eager PyTorch is left out: cuDNN picks its algorithm by timing the first call, so that waits for a quiet GPU.
    """
    card, failures = lab.open_card(), {}
    with _gpu_lock(fcntl.LOCK_SH):
        contest = Contest(card, row.job, most_sets=1)
        if "eager" in contenders:
            _reference(contest, row)  # loads PyTorch's libraries while the other workers do the same
        card.release()
    for name in contenders:
        try:
            if name != "eager":
                contest.results(_contender(card, row, name))
        except Exception as error:
            failures[name] = describe(error)
    del contest
    card.release()
    return failures


@functools.lru_cache(maxsize=1)
def _contest(lab: Lab, row: Row) -> tuple[Contest, Tensors]:
    contest = Contest(lab.open_card(), row.job)
    return contest, _reference(contest, row)


def measure(lab: Lab, row: Row, name: str, last: bool) -> dict[str, Any]:
    """After the `last` of this worker's contenders, the row's memory is free for the next worker."""
    card = lab.open_card()
    try:
        cell = _check_and_time(*_contest(lab, row), _contender(card, row, name))
    except Exception as error:
        cell = {"failure": describe(error)}
    if last:
        _contest.cache_clear()
    card.release()  # after a fault on the device this raises, and the worker is replaced
    return cell


def _check_and_time(contest: Contest, expected: Tensors, function: Function) -> dict[str, Any]:
    error = contest.error(function, expected)
    return {**asdict(contest.time(function)), "error": min(error, 1e30), "correct": error <= contest.tolerance}
