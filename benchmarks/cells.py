"""One contender on one row. This runs in workers, which keep what they compiled until it has been timed."""

import contextlib
import fcntl
import functools
import importlib.metadata
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import torch

import codegen
from benchmarks import files, peers
from benchmarks.row_benchmark import RowBenchmark
from benchmarks.rows import COMPILED, PEERS, Row
from codegen.runtime.executors import cache
from codegen.runtime.workers import describe
from codegen.tuner.benchmark import Function
from codegen.tuner.card import Card
from codegen.tuner.worker_api import WorkerApi


def prepare(api: WorkerApi) -> None:
    api.open_card()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False


def versions() -> dict[str, str]:
    return {"torch": torch.__version__, "triton": importlib.metadata.version("triton"), "cuda": str(torch.version.cuda)}


@contextlib.contextmanager
def gpu_lock(kind: int) -> Iterator[None]:
    with (cache.folder() / "benchmarks.lock").open("a") as file:
        fcntl.flock(file, kind)
        yield


@functools.cache
def prepare_inductor() -> None:
    import torch._dynamo
    import torch._functorch.config
    from torch._inductor.runtime.benchmarking import benchmarker

    # All rows of an op are one function to Dynamo, which gives up on a function after 8 compilations.
    torch._dynamo.config.recompile_limit = 256
    # A backward is timed again and again on one forward's saved values, so it may not overwrite them.
    torch._functorch.config.donated_buffer = False
    # Inductor times its own candidates. With other workers on the GPU it would pick poor ones, which would flatter us.
    untouched: Callable[..., float] = benchmarker.benchmark_gpu
    vars(benchmarker)["benchmark_gpu"] = gpu_lock(fcntl.LOCK_EX)(untouched)


@functools.cache
def _function(op: str, path: str, contender: str, emulate: bool) -> Function:
    if contender == "eager":
        return peers.eager(op)
    if contender in COMPILED:
        prepare_inductor()
        return torch.compile(peers.formula(op), mode=COMPILED[contender], dynamic=False, fullgraph=True)
    target, _, untuned = contender.partition("-")
    return codegen.load(path, target=target, emulate=emulate, tuned=not untuned)


def _contender(card: Card, row: Row, name: str) -> Function:
    if name == "file-cuda":
        return files.CFunction(files.c_library(row.op, card), row.job.call, card)
    if name == "file-triton":
        return files.triton_function(row.op, card.number is None)
    return _function(row.op, str(row.job.path), name, card.number is None)


def build(api: WorkerApi, op: str) -> str | None:
    """Puts the op's C library in the disk cache, or says why not."""
    try:
        files.c_library(op, api.open_card())
    except Exception as error:
        return describe(error)
    return None


def warm(api: WorkerApi, row: Row, name: str) -> str | None:
    """Compiles a contender by running it once, and says why if that fails.

    For "eager" the reference runs instead, which loads PyTorch's libraries while the other workers do the same. cuDNN
    picks its algorithm by timing the first call, so that waits for a quiet GPU.
    """
    card, failure = api.open_card(), None
    try:
        _run_once(card, row, name)
    except torch.OutOfMemoryError:
        pass  # the workers share the card now, and this one will have it alone
    except Exception as error:
        failure = describe(error)
    card.release()  # after a fault on the device this raises, and the worker is replaced
    return failure


def _run_once(card: Card, row: Row, name: str) -> None:
    with gpu_lock(fcntl.LOCK_SH):
        benchmark = RowBenchmark(card, row, most_sets=1)
        if name == "eager":
            _ = benchmark.reference
        card.release()
    if name != "eager":
        benchmark.results(_contender(card, row, name))


@functools.lru_cache(maxsize=1)
def _benchmark(api: WorkerApi, row: Row) -> RowBenchmark:
    return RowBenchmark(api.open_card(), row)


def measure(api: WorkerApi, row: Row, name: str, last: bool) -> dict[str, Any]:
    """After the `last` of this worker's contenders, the row's memory is free for the next worker."""
    card = api.open_card()
    try:
        cell = _check_and_time(_benchmark(api, row), _contender(card, row, name), name not in PEERS)
    except Exception as error:
        cell = {"failure": describe(error)}
    if last or not (name in PEERS or cell.get("correct")):  # a wrong kernel may have written over the inputs
        _benchmark.cache_clear()
    card.release()  # after a fault on the device this raises, and the worker is replaced
    return cell


def _check_and_time(benchmark: RowBenchmark, function: Function, is_ours: bool) -> dict[str, Any]:
    error = benchmark.check(function, is_ours)
    return {**asdict(benchmark.time(function)), "error": min(error, 1e30), "correct": error <= benchmark.tolerance}
